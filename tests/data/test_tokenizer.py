"""Stored models depend on every token and bucket, so these are compared with their definitions."""

import re
import unicodedata
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from starflow import Bags, Tokenizer
from starflow.data.names import as_names
from starflow.model.vocabulary import Vocabulary, ngram_namespace

ALONE = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]|[^\pL\pM\pN_])"
AWKWARD = "aAIJ_1.'’ \t\n\x1c\x00\x85\xa0\u2003\u0301\u0307\u030c¨éßΣǅﬁ½中かｶกั한😀𠀀\U000e0100"
texts = st.lists(st.text(AWKWARD, max_size=12) | st.text(max_size=8), max_size=5)


def folded(run):
    run = unicodedata.normalize("NFKC", run.encode().lower().decode()).casefold()
    return run.translate(str.maketrans("‘’“”–—", "''\"\"--"))


def naive_words(text, normalize="casefold"):
    runs = re.findall(r"[^ \t-\r]+", text)
    runs = as_names([*map(folded, runs)] if normalize == "casefold" else runs)
    parts = pc.utf8_split_whitespace(pc.replace_substring_regex(runs, ALONE, r" \1 "))
    return [word for word in pc.list_flatten(parts).to_pylist() if word]


def word_hash(word):
    signed = np.frombuffer(word.encode(), np.int8).tolist()
    value = reduce(lambda total, byte: (total ^ byte) * 16777619 % 2**32, signed, 2166136261)
    return value - (value >> 31 << 32)


def character_hash(character):
    value = ord(character)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        value = (value ^ value >> 29) * factor % 2**64
    return value ^ value >> 31


def naive_buckets(words, tokenizer):
    def ngrams(values, n):
        return [values[i : i + n] for i in range(len(values) - n + 1)]

    sizes = range(2, tokenizer.ngrams + 1)
    grams = [gram for n in sizes for gram in ngrams([*map(word_hash, words)], n)]
    for word in words:
        if 0 < tokenizer.char_ngrams < len(word) + 2:
            grams += ngrams([*map(character_hash, f"<{word}>")], tokenizer.char_ngrams)
    sums = [reduce(lambda total, value: total * 116049371 + value, gram) for gram in grams]
    return [total % 2**64 % tokenizer.buckets for total in sums]


def listed(lists):
    return [part.tolist() for part in np.split(lists.items, lists.offsets[1:])[:-1]]


@given(texts, st.sampled_from(["casefold", "none"]))
def test_training_and_queries_get_the_defined_words(texts, normalize):
    tokenizer, expected = Tokenizer(normalize=normalize), [naive_words(t, normalize) for t in texts]
    assert tokenizer(as_names(texts)).to_arrow().to_pylist() == expected
    assert Bags.of_words(tokenizer.tokenize(texts)).to_arrow().to_pylist() == expected


def test_characters_of_every_plane_split_as_defined():
    points = [*range(0x3100), *range(0x3100, 0xD800, 7), *range(0xE000, 0x110000, 53)]
    text = "a".join(map(chr, points))
    found = Bags.of_words(Tokenizer(normalize="none").tokenize([text]))
    assert found.to_arrow().to_pylist() == [naive_words(text, "none")]


@given(texts, st.integers(1, 8), st.integers(0, 8), st.sampled_from([1, 97, 128]), st.randoms())
def test_a_text_becomes_the_rows_of_its_known_words_and_buckets(
    texts, ngrams, char_ngrams, buckets, random
):
    tokenizer = Tokenizer(ngrams=ngrams, char_ngrams=char_ngrams, buckets=buckets)
    words = [naive_words(text) for text in texts]
    grams = [naive_buckets(each, tokenizer) for each in words]
    assert listed(tokenizer.ngram_buckets(tokenizer(as_names(texts)))) == grams
    known = sorted({word for each in words for word in each})[::2]
    filled = sorted(random.sample(range(buckets), buckets // 3))
    spaces = {"label": as_names(["x"]), "word": as_names(known)}
    spaces[ngram_namespace("word", tokenizer)] = pa.array(filled, pa.int64())
    rows = {name: row for row, name in enumerate([*known, *filled], 1)}
    found = Vocabulary(spaces).text("word", tokenizer.tokenize(texts), tokenizer)
    expected = [[rows[n] for n in w + g if n in rows] for w, g in zip(words, grams, strict=True)]
    assert listed(found) == expected

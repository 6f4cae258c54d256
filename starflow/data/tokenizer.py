"""From text to bags of words, and from words to n-grams. A model keeps its tokenizers."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import ALONE, JOINS, SPACE, Strings, Words
from starflow.data.bags import Bag, Bags
from starflow.data.names import Names, as_names, composed, encode, from_buffers, rewrite, to_numpy
from starflow.data.vectors import spelt, vector_bags
from starflow.options import Options

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
"""A regular expression that matches a decimal number."""
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}"
# Scripts that are written without spaces go by the character, as do punctuation and symbols.
_STANDS_ALONE = rf"[{UNSPACED}]|[^\pL\pM\pN_]"
_ASCII_KINDS = bytes(
    SPACE if c.isspace() else JOINS if c.isalnum() or c == "_" else ALONE
    for c in map(chr, range(128))
)
_TYPOGRAPHY = str.maketrans("‘’“”–—", "''\"\"--")


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = text.encode().lower().decode()
    return unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY)


@cache
def _kinds(planes: int) -> bytes:
    """What each character of Unicode's first planes does to words. A plane takes some 10 ms."""
    points = np.arange(planes << 16, dtype="<u4").tobytes().decode("utf-32-le", "replace")
    data = np.frombuffer(points.encode(), np.uint8)
    characters = from_buffers(data, np.append(np.flatnonzero(data >> 6 != 2), len(data)))
    kinds = np.where(to_numpy(pc.match_substring_regex(characters, _STANDS_ALONE)), ALONE, JOINS)
    return np.where(to_numpy(pc.utf8_is_space(characters)), SPACE, kinds).astype("u1").tobytes()


def _split_into_words(texts: Iterable[str]) -> Words:
    given = Strings.of(texts)
    if given.data.isascii():
        return Words.split(given, _ASCII_KINDS)
    highest = np.frombuffer(given.data, np.uint8).max()  # a first byte bounds the code point
    return Words.split(given, _kinds(1 if highest < 0xF0 else 4 if highest == 0xF0 else 17))


def split_at_spaces(texts: Names) -> Bags:
    """Each text as a bag of the tokens between its spaces, unchanged."""
    return Bags.of_arrow(pc.ascii_split_whitespace(texts), exact=True)


class Tokenizer(Options):
    """Turns text into bags of tokens. Call it on an Arrow array, or `bags` on plain values."""

    tokens: Literal["unicode", "space", "whole", "vector"] = "unicode"
    """`space` splits text at spaces. `unicode` also splits off punctuation, and splits scripts
    without spaces, such as Chinese, into characters. `whole` keeps each text as one token.
    `vector` reads it as the numbers of a vector, and is chosen for a column of arrays."""
    normalize: Literal["casefold", "compose", "starspace", "none"] = "casefold"
    """`casefold` ignores case and Unicode variants. `compose` only unifies how accents are encoded.
    `starspace` is the original StarSpace's `-normalizeText`."""
    ngrams: Annotated[int, Field(ge=1, le=8)] = 1
    """Adds word n-grams up to this length as features; 1 uses single words only."""
    char_ngrams: Annotated[int, Field(ge=0, le=8)] = 0
    """Adds each word's character n-grams of this length as features; 0 adds none."""
    buckets: Annotated[int, Field(ge=1, le=2**28)] = 2**22
    """N-grams are hashed into this many buckets. Only buckets seen in training get a vector."""
    weights: bool = False
    """Whether to read `token:0.5` as a token with a weight. Such a token is not split further."""
    weight_separator: Annotated[str, Field(min_length=1, max_length=1)] = ":"
    """The character between a token and its weight."""

    def __call__(self, texts: Names) -> Bags:
        return vector_bags(texts) if self.tokens == "vector" else self.refine(self.split(texts))

    def tokenize(self, texts: list[str]) -> Words:
        """The same tokens as a call gives, at a cost that is small for a single text too."""
        if self.tokens != "unicode" or self.weights or self.normalize not in ("casefold", "none"):
            return self(as_names(texts)).to_words()
        # Here no rule looks at the runs between spaces, so they need not be found first.
        if self.normalize == "none":
            return _split_into_words(texts)
        return _split_into_words(map(str.lower if all(map(str.isascii, texts)) else _folded, texts))

    @property
    def gives_words(self) -> bool:
        """As against features with real values."""
        return not self.weights and self.tokens != "vector"

    def split(self, texts: Names) -> Bags:
        if self.tokens == "whole":
            return Bags(Ragged.singles(np.arange(len(texts))), texts)
        return split_at_spaces(texts)

    def bags(self, given: Iterable[Bag]) -> Bags:
        """From plain values, as a query would be: a string is a text, and the rest hold tokens."""
        if self.tokens == "vector":
            return vector_bags(spelt(given))
        given = list(given)
        texts = [bag for bag in given if isinstance(bag, str)]
        chunks = iter(self.split(as_names(texts)).to_arrow().to_pylist())
        return self.refine(Bags.of(next(chunks) if isinstance(bag, str) else bag for bag in given))

    def refine(self, chunks: Bags) -> Bags:
        """From the runs between spaces to words. The work is on distinct runs, which are few."""
        bags, weighted = self.weigh(chunks)
        names = self._normalized(bags.names)
        if self.tokens != "unicode":
            as_typed = self.normalize in ("starspace", "none")
            return Bags(bags.lists, names, chunks.names if as_typed else None)
        used = bags.counts() > 0
        compound = used & ~weighted & ~to_numpy(pc.ascii_is_alnum(names))
        if not compound.any():
            return Bags(bags.lists, names)
        parts = Bags.of_words(_split_into_words(names.filter(compound).to_pylist()))
        distinct, (codes,) = encode([parts.names])
        parts = Bags(replace(parts.lists, items=codes), distinct)
        both = Bags.stacked([Bags(Ragged.singles(np.arange(len(names))), names), parts])
        words = both.lists.take(
            np.where(compound, len(names) + np.cumsum(compound) - 1, range(len(names)))
        )
        if (words.sizes == 1).all():
            return Bags(bags.lists.relabel(words.items), both.names)
        return Bags(bags.lists.expand(words), both.names)

    def weigh(self, chunks: Bags) -> tuple[Bags, Array]:
        """Takes the weights off the names, and says which names had one."""
        if not self.weights:
            return chunks, np.zeros(len(chunks.names), bool)
        pattern = rf"(?s)^(?P<name>.+)\x{{{ord(self.weight_separator):x}}}(?P<weight>{NUMBER})$"
        parts = pc.extract_regex(chunks.names, pattern)
        numbers = pc.struct_field(parts, "weight").cast(pa.float32()).fill_null(np.inf)
        weighted = np.isfinite(to_numpy(numbers))
        names = pc.if_else(weighted, pc.struct_field(parts, "name"), chunks.names)
        weights = np.where(weighted, to_numpy(numbers), np.float32(1))[chunks.lists.items]
        return Bags(replace(chunks.lists, weights=weights), names), weighted

    def _normalized(self, names: Names) -> Names:
        if self.normalize == "none":
            return names
        if self.normalize == "starspace":
            numeric = pc.match_substring_regex(names, r"^[^A-Za-z\x{80}-\x{10ffff}]*$")
            zeroed = pc.replace_substring_regex(names, "[0-9]", "0")
            return pc.if_else(numeric, zeroed, pc.ascii_lower(names))
        foreign = ~to_numpy(pc.string_is_ascii(names))
        if self.normalize == "compose":
            return rewrite(names, foreign, composed)
        return rewrite(pc.ascii_lower(names), foreign, _folded)

    @property
    def has_ngrams(self) -> bool:
        return self.ngrams > 1 or self.char_ngrams > 0

    def ngram_buckets(self, bags: Bags | Words) -> Ragged:
        """The bucket of each n-gram of each bag: those of words, and then those of characters."""
        words = bags.to_words() if isinstance(bags, Bags) else bags
        return words.ngram_buckets(self.ngrams, self.char_ngrams, self.buckets)


def at_spaces() -> Tokenizer:
    """The tokenizer of data that names none: it keeps tokens as they are."""
    return Tokenizer(tokens="space", normalize="compose")

"""From text to bags of words, and from words to n-grams. A model keeps its tokenizers."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.data.bags import Bag, Bags
from starflow.data.names import Names, as_names, composed, hashes, rewrite, to_numpy
from starflow.options import Options

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
"""A regular expression that matches a decimal number."""
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}"
# Scripts that are written without spaces go by the character, as do punctuation and symbols.
_STANDS_ALONE = rf"([{UNSPACED}]|[^\pL\pM\pN_])"
_TYPOGRAPHY = str.maketrans("‘’“”–—", "''\"\"--")
_NGRAM_FACTOR = np.uint64(116049371)  # the original StarSpace's, so that its models load


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY)


def split_at_spaces(texts: Names) -> Bags:
    """Each text as a bag of the tokens between its spaces, unchanged."""
    return Bags.of_arrow(pc.ascii_split_whitespace(texts), exact=True)


class Tokenizer(Options):
    """Turns text into bags of tokens. Call it on an Arrow array, or `bags` on plain values."""

    tokens: Literal["unicode", "space", "whole"] = "unicode"
    """`space` splits text at spaces. `unicode` also splits off punctuation, and splits scripts
    without spaces, such as Chinese, into characters. `whole` keeps each text as one token."""
    normalize: Literal["casefold", "compose", "starspace", "none"] = "casefold"
    """`casefold` ignores case and Unicode variants. `compose` only unifies how accents are encoded.
    `starspace` is the original StarSpace's `-normalizeText`."""
    ngrams: Annotated[int, Field(ge=1, le=8)] = 1
    """Adds word n-grams up to this length as features; 1 uses single words only."""
    buckets: Annotated[int, Field(ge=1, le=2**28)] = 2**22
    """N-grams are hashed into this many buckets. Only buckets seen in training get a vector."""
    weights: bool = False
    """Whether to read `token:0.5` as a token with a weight. Such a token is not split further."""
    weight_separator: Annotated[str, Field(min_length=1, max_length=1)] = ":"
    """The character between a token and its weight."""

    def __call__(self, texts: Names) -> Bags:
        return self.refine(self.split(texts))

    def split(self, texts: Names) -> Bags:
        if self.tokens == "whole":
            return Bags(Ragged.singles(np.arange(len(texts))), texts)
        return split_at_spaces(texts)

    def bags(self, given: Iterable[Bag]) -> Bags:
        """From plain values, as a query would be: a string is a text, and the rest hold tokens."""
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
        mixed = used & ~weighted & ~to_numpy(pc.ascii_is_alnum(names))
        if not mixed.any():
            return Bags(bags.lists, names)
        spaced = pc.replace_substring_regex(names.filter(mixed), _STANDS_ALONE, r" \1 ")
        parts = Bags.of_arrow(pc.utf8_split_whitespace(spaced), exact=True)
        both = Bags.stacked([Bags(Ragged.singles(np.arange(len(names))), names), parts])
        words = both.lists.take(
            np.where(mixed, len(names) + np.cumsum(mixed) - 1, range(len(names)))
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

    def ngram_buckets(self, bags: Bags) -> Ragged:
        """The bucket of each n-gram of each bag."""
        spelled = bags.names if bags.spellings is None else bags.spellings
        words = hashes(spelled).take(bags.lists.items)
        sizes, ends = bags.lists.sizes, bags.lists.offsets[1:]
        grams = Ragged.of_sizes(np.zeros(len(bags), np.int64), np.empty(0))
        running, whole = words, np.ones(len(words), bool)
        for n in range(1, self.ngrams):
            running = running[:-1] * _NGRAM_FACTOR
            running += words[n:]
            whole[ends[sizes >= n] - n] = False  # n + 1 words from here pass the bag's end
            buckets = (running % np.uint64(self.buckets)).astype(np.int32)[whole[: len(running)]]
            longer = Ragged.of_sizes(np.maximum(sizes - n, 0), buckets)
            grams = grams.join(longer) if n > 1 else longer
        return grams


def at_spaces() -> Tokenizer:
    """The tokenizer of data that names none: it keeps tokens as they are."""
    return Tokenizer(tokens="space", normalize="compose")

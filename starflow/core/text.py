"""Texts to words, n-grams and rows. One text costs microseconds, so queries come this way too."""

from typing import NamedTuple

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core.calls import ids, lists_of, pointer, require, room
from starflow.core.strings import Strings

JOINS, ALONE, SPACE = lib.SF_JOINS, lib.SF_ALONE, lib.SF_SPACE
_FILLED = np.dtype([("flags", "u4"), ("row", "i4")])


class Words:
    """Lists of codes into `names`. They are checked once, for all the calls that they go to."""

    def __init__(self, lists: Ragged, names: Strings, spellings: Strings | None = None) -> None:
        require(spellings is None or spellings.count == names.count, "too few spellings")
        self.lists, self.names, self.spellings = lists, names, spellings or names
        self.count, self.size = len(lists), len(lists.items)
        self.offsets = lists_of(lists.offsets, self.count, self.size)
        self.codes = ids(lists.items, self.size, names.count)

    @classmethod
    def split(cls, texts: Strings, kinds: bytes) -> "Words":
        """`kinds` has JOINS, ALONE or SPACE for each code point. Repeats are not merged."""
        size = len(texts.data)
        (data, c_data), (offsets, c_offsets) = room(size, "u1"), room(size + 1, "i8")
        lists, c_lists = room(texts.count + 1, "i8")
        count = lib.sf_split(
            *texts.pointers, texts.count, kinds, len(kinds), c_data, c_offsets, c_lists
        )
        names = Strings(data[: offsets[count]], offsets[: count + 1], (c_data, c_offsets))
        return cls(Ragged(lists, np.arange(count, dtype=np.int32)), names)

    def ngram_buckets(self, words: int, characters: int, buckets: int) -> Ragged:
        """The bucket of each n-gram of each list: those of words, and then those of characters."""
        require(1 <= words <= 8 and 0 <= characters <= 8 and 0 < buckets < 2**31, "wrong n-grams")
        ngrams, names = ffi.new("sf_ngrams *", (words, characters, buckets)), self.names.pointers
        out, c_out = room(lib.sf_ngram_room(ngrams, names[1], self.codes, self.size), "i4")
        lists, c_lists = room(self.count + 1, "i8")
        given = *names, *self.spellings.pointers, self.offsets, self.codes, self.count
        return Ragged(lists, out[: lib.sf_ngram_buckets(ngrams, *given, c_lists, c_out)])

    def rows(self, places: Array, first_row: int, grams: "Grams | None" = None) -> Ragged:
        """Each name's row is `first_row` plus its place. Those whose place is -1 drop out, as do
        n-grams whose bucket has no row."""
        most, buckets = self.size, (ffi.NULL, ffi.NULL, ffi.NULL, 0)
        if grams is not None:
            most += (size := len(grams.buckets.items))
            offsets = lists_of(grams.buckets.offsets, self.count, size)
            buckets = offsets, pointer(grams.buckets.items, "i4", size), *grams.rows.filled
        (lists, c_lists), (rows, c_rows) = room(self.count + 1, "i8"), room(most, "i4")
        weights, c_weights = (None, ffi.NULL) if self.lists.weights is None else room(most, "f4")
        given = self.offsets, self.codes, pointer(self.lists.weights, "f4", self.size), self.count
        found = pointer(places, "i4", self.names.count), first_row
        size = lib.sf_rows(*given, *found, *buckets, c_lists, c_rows, c_weights)
        return Ragged(lists, rows[:size], None if weights is None else weights[:size])


class BucketRows:
    """The rows of the `filled` buckets, which ascend. At two bits a bucket it stays in cache."""

    def __init__(self, filled: Array, first_row: int) -> None:
        groups = np.zeros(filled.max(initial=0) // 32 + 1, _FILLED)
        flags = np.zeros(32 * len(groups), bool)
        flags[filled] = True
        groups["flags"] = np.packbits(flags, bitorder="little").view("<u4")
        counts = np.bitwise_count(groups["flags"])
        groups["row"] = first_row + np.cumsum(counts, dtype=np.int64) - counts
        self.filled = ffi.from_buffer("sf_filled[]", groups), len(groups)


class Grams(NamedTuple):
    buckets: Ragged
    rows: BucketRows

"""Codes for names that come in batches. Arrow's own tables cannot be kept from one to the next."""

from secrets import randbits

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.core.calls import ids
from starflow.errors import StarflowError

MOST_NAMES = 2**30
_STEP = 2**20  # names at a time, since room is made as if all were new


def _grown(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.zeros(size + size // 2, array.dtype)
    larger[: len(array)] = array
    return larger


class NameIndex:
    """Distinct strings, numbered in order of first sight. Strings are given as their bytes and
    offsets, from a valid Arrow array."""

    def __init__(self) -> None:
        self._bytes, self._offsets = np.zeros(1, np.uint8), np.zeros(1, np.int64)
        self._cells = np.zeros(1, np.uint64)
        # A secret seed, so that no file can be made to collide. The codes do not depend on it.
        self._index = ffi.new("sf_index *", {"seed": randbits(64)})
        self._fit(0, 0)

    def __len__(self) -> int:
        return self._index.count

    def _fit(self, more: int, size: int) -> None:
        index, count, old = self._index, len(self) + more, self._cells
        if len(self) > MOST_NAMES:
            raise StarflowError("there are more names than the limit of 2^30")
        self._bytes = _grown(self._bytes, int(self._offsets[len(self)]) + size)
        self._offsets = _grown(self._offsets, count + 1)
        if (cells := 1 << (count * 3 // 2).bit_length()) > len(old):
            self._cells = np.zeros(cells, np.uint64)
        index.bytes = ffi.from_buffer("uint8_t[]", self._bytes)
        index.offsets = ffi.from_buffer("int64_t[]", self._offsets)
        index.cells, index.size = ffi.from_buffer("sf_cell[]", self._cells), len(self._cells)
        if self._cells is not old:
            lib.sf_rehash(index, ffi.from_buffer("sf_cell[]", old), len(old))

    def codes(self, data: Array, offsets: Array, add: bool) -> Array:
        """A new name is added or, without `add`, has the code -1."""
        codes = np.empty(len(offsets) - 1, np.int32)
        for first in range(0, len(codes), _STEP):
            starts, out = offsets[first : first + _STEP + 1], codes[first : first + _STEP]
            if add:
                self._fit(len(out), int(starts[-1] - starts[0]))
            given = ffi.from_buffer("uint8_t[]", data), ffi.from_buffer("int64_t[]", starts)
            lib.sf_find(self._index, *given, len(out), add, ffi.from_buffer("int32_t[]", out))
        return codes

    def code(self, name: str) -> int:
        """One name's code, or -1, without the cost of making arrays."""
        data, found = name.encode(), ffi.new("int32_t *")
        lib.sf_find(self._index, data, [0, len(data)], 1, False, found)
        return found[0]

    def buffers(self) -> tuple[Array, Array]:
        offsets = self._offsets[: len(self) + 1]
        return self._bytes[: offsets[-1]], offsets


def hash_strings(data: Array, offsets: Array) -> Array:
    """The original StarSpace's hash of each string in a buffer of bytes."""
    count = len(offsets) - 1
    out = np.empty(count, np.uint64)
    lib.sf_hash(
        ffi.from_buffer("int8_t[]", data),
        ids(offsets, count + 1, data.nbytes + 1, dtype="i8"),
        count,
        ffi.from_buffer("uint64_t[]", out),
    )
    return out

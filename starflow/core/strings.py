"""Strings as C takes them, and codes for those that come in batches."""

import os
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.core.calls import lists_of, room
from starflow.errors import StarflowError

MOST_NAMES = 2**30
_STEP = 2**20  # names at a time, since room is made as if all were new


class Strings:
    """Bytes of UTF-8, and where each string starts in them: Arrow's layout, without its costs."""

    def __init__(self, data: Any, offsets: Any, pointers: tuple[Any, Any] | None = None) -> None:
        """The offsets are checked, unless whoever made them gives the `pointers` too."""
        self.data, self.offsets, self.count = data, offsets, len(offsets) - 1
        if pointers is None:
            pointers = ffi.from_buffer("uint8_t[]", data), lists_of(offsets, self.count, len(data))
        self.pointers = pointers

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Strings":
        encoded = list(map(str.encode, texts))
        data, offsets = b"".join(encoded), [0, *accumulate(map(len, encoded))]
        return cls(data, offsets, (data, ffi.new("int64_t[]", offsets)))

    def hashes(self) -> Array:
        """The original StarSpace's hash of each."""
        out, c_out = room(self.count, "u8")
        lib.sf_hash(*self.pointers, self.count, c_out)
        return out


def _grown(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.zeros(size + size // 2, array.dtype)
    larger[: len(array)] = array
    return larger


class NameIndex:
    """Distinct strings, numbered in order of first sight. Arrow's own tables cannot be kept from
    one batch to the next."""

    def __init__(self) -> None:
        self._bytes, self._offsets = np.zeros(1, np.uint8), np.zeros(1, np.int64)
        self._cells = np.zeros(1, np.uint64)
        # A secret seed, so that no file can be made to collide. The codes do not depend on it.
        self._index = ffi.new("sf_index *", {"seed": int.from_bytes(os.urandom(8))})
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
        """For a valid Arrow array's buffers. A new name is added or, without `add`, gets -1."""
        codes = np.empty(len(offsets) - 1, np.int32)
        for first in range(0, len(codes), _STEP):
            starts, out = offsets[first : first + _STEP + 1], codes[first : first + _STEP]
            if add:
                self._fit(len(out), int(starts[-1] - starts[0]))
            given = ffi.from_buffer("uint8_t[]", data), ffi.from_buffer("int64_t[]", starts)
            lib.sf_find(self._index, *given, len(out), add, ffi.from_buffer("int32_t[]", out))
        return codes

    def find(self, names: Strings) -> Array:
        """Each name's code, or -1."""
        codes, c_codes = room(names.count, "i4")
        lib.sf_find(self._index, *names.pointers, names.count, False, c_codes)
        return codes

    def code(self, name: str) -> int:
        """One name's code, or -1, without the cost of making arrays."""
        data, found = name.encode(), ffi.new("int32_t *")
        lib.sf_find(self._index, data, [0, len(data)], 1, False, found)
        return found[0]

    def buffers(self) -> tuple[Array, Array]:
        offsets = self._offsets[: len(self) + 1]
        return self._bytes[: offsets[-1]], offsets

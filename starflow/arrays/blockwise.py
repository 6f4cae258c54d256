"""Arrays that may not fit in memory.

A large array lies in a file, and is mapped read-only: to its users it is a numpy array like any
other. Code that walks it in `blocks` holds one block at a time. A small array is one block, in
memory, so both sizes take the same path.
"""

import math
import mmap
import os
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""Any numpy array."""
Columns = Sequence[Array]

BLOCK = 2**22  # rows of a column at a time
LARGE = 2**26  # bytes past which a growing array moves to disk
_maps: "weakref.WeakValueDictionary[int, mmap.mmap]" = weakref.WeakValueDictionary()


def scratch() -> str | None:
    """The folder for large temporary files. /tmp is often memory, and /var/tmp is not."""
    return None if "TMPDIR" in os.environ or not os.access("/var/tmp", os.W_OK) else "/var/tmp"


def mapped(file: IO[bytes]) -> Array:
    """A whole file's bytes, which outlive its closing and its name."""
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _maps[id(pages)] = pages
    return np.frombuffer(pages, np.uint8)


def is_mapped(array: Array) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(getattr(owner, "obj", None), mmap.mmap)


def release() -> None:
    """Hands back the pages read so far. The system still caches them while it has room."""
    for reference in _maps.valuerefs():
        if (pages := reference()) is not None:
            pages.madvise(mmap.MADV_DONTNEED)


def blocks(count: int, width: int = 1) -> Iterator[slice]:
    """Runs of `count` rows, and always one. A table's rows have a `width` in numbers."""
    step = BLOCK if width == 1 else max(4 * BLOCK // width, 1)
    for first in range(0, max(count, 1), step):
        yield slice(first, min(first + step, count))
        if count > step:
            release()


def blocks_of(array: Array) -> Iterator[slice]:
    return blocks(len(array), max(math.prod(array.shape[1:]), 1))


def pieces(array: Array) -> Iterator[Array]:
    return (np.ascontiguousarray(array[rows]) for rows in blocks_of(array))


def loaded(array: Array) -> Array:
    """A copy in memory."""
    copy = np.empty_like(array)
    for rows in blocks_of(array):
        copy[rows] = array[rows]
    return copy


class Growing:
    """An array that is made by appending to it."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._parts: list[Array] = []
        self._file: IO[bytes] | None = None
        self._bytes = 0

    def append(self, part: Array) -> None:
        self._parts.append(part)
        self._bytes += part.nbytes
        if self._bytes > LARGE:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder or scratch())  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            kind = self._parts[0].dtype
            for piece in (piece for held in self._parts for piece in pieces(held)):
                self._file.write(piece.astype(kind, copy=False).reshape(-1).data)
            self._parts = [np.empty((0, *part.shape[1:]), kind)]

    def array(self) -> Array:
        first = self._parts[0]
        if self._file is None:
            return (
                first if len(self._parts) == 1 else np.concatenate(self._parts, dtype=first.dtype)
            )
        self._file.flush()
        return mapped(self._file).view(first.dtype).reshape(-1, *first.shape[1:])


def joined(batches: Iterable[Columns]) -> list[Array]:
    """Each column of one or more batches, whole, with the type that it has in the first."""
    columns: list[Growing] = []
    for batch in batches:
        columns = columns or [Growing() for _ in batch]
        for column, part in zip(columns, batch, strict=True):
            column.append(part)
    return [column.array() for column in columns]


def apply(work: Callable[..., Array], *columns: Array) -> Array:
    """`work` on the columns, a block at a time."""
    parts = ([work(*(column[rows] for column in columns))] for rows in blocks(len(columns[0])))
    return joined(parts)[0]


def partitioned(batches: Iterable[tuple[Array, Columns]], count: int) -> Iterator[list[Array]]:
    """Each of `count` bins' rows, in their order. A batch is its rows' bins, and its columns."""
    if count == 1:
        yield joined(columns for _, columns in batches)
        return
    offsets: list[Array] = []

    def ordered() -> Iterator[Columns]:
        for bins, columns in batches:
            small = bins.astype(np.min_scalar_type(count - 1))  # which numpy sorts by radix
            order, sizes = np.argsort(small, kind="stable"), np.bincount(small, minlength=count)
            offsets.append(np.cumsum(np.append(offsets[-1][-1] if offsets else 0, sizes)))
            yield [column[order] for column in columns]

    whole = joined(ordered())
    for i in range(count):
        rows = joined([column[at[i] : at[i + 1]] for column in whole] for at in offsets)
        release()
        yield rows


def bins_for(count: int) -> int:
    """How many bins leave each about a block of these rows."""
    return max(-(-count // BLOCK), 1)


def take(table: Array, rows: Array) -> Array:
    """`table[rows]`. A mapped table is read in order, a block at a time."""
    if not is_mapped(table):
        return table[rows]
    order, found = np.argsort(rows), np.empty((len(rows), *table.shape[1:]), table.dtype)
    rows, step = rows[order], next(blocks_of(table)).stop
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows // step)) + 1):
        found[order[run]] = table[rows[run]]
        if len(table) > step:
            release()
    return found


def counts(values: Array, size: int = 0) -> Array:
    """`np.bincount`, with at least `size` counts."""
    size = max(size, *(int(piece.max(initial=-1)) + 1 for piece in pieces(values)))
    counts = np.zeros(size, np.int64)
    for piece in pieces(values):
        np.add.at(counts, piece, 1)
    return counts


def crc(array: Array, total: int = 0) -> int:
    for piece in pieces(array):
        total = zlib.crc32(piece.reshape(-1).view(np.uint8).data, total)
    return total

"""The embedding table, and the vectors of bags of its rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core.calls import (
    MEMORY_COST,
    MOST_ROWS,
    call,
    ids,
    pointer,
    ragged,
    require,
    scoring_struct,
    useful,
)
from starflow.core.objective import Scoring


def stride_of(dim: int) -> int:
    return -(-dim // lib.SF_ALIGN) * lib.SF_ALIGN


def zeros(rows: int, dim: int) -> Array:
    """A table as the core wants it: rows padded with zeros, each starting on a cache line."""
    size = rows * stride_of(dim)
    memory = np.zeros(size + lib.SF_ALIGN, np.float32)
    start = -int(ffi.cast("uintptr_t", ffi.from_buffer(memory))) // 4 % lib.SF_ALIGN
    return memory[start : start + size].reshape(rows, stride_of(dim))


class EmbeddingTable:
    """One vector a name, or two when the sides have a table each; and the names' features."""

    def __init__(self, vectors: Array, dim: int, rows: int, features: Ragged | None = None) -> None:
        require(len(vectors) in (rows, 2 * rows) and len(vectors) <= MOST_ROWS, "a wrong table")
        require(dim >= 1, "no dimensions")
        self.vectors, self.dim, self.rows, self.features = vectors, dim, rows, features
        self.right, self.stride = len(vectors) - rows, stride_of(dim)
        self.on_disk = blockwise.is_mapped(vectors)
        require(not self.on_disk or features is None, "features for a table on disk")
        self.struct = {
            "vectors": pointer(vectors, "f4", len(vectors), self.stride),
            "rows": rows,
            "right": self.right,
            "dim": dim,
            "stride": self.stride,
            "features": ragged(features, rows, rows),
        }
        self._table = ffi.new("sf_table *", self.struct)

    def __reduce__(self) -> tuple[Any, ...]:
        return EmbeddingTable, (self.vectors, self.dim, self.rows, self.features)

    def embed(
        self,
        sides: Ragged,
        scoring: Scoring,
        threads: int,
        relations: Array | None = None,
        right: bool = False,
    ) -> Array:
        """The vector that each list of names competes with, padded as the table is."""
        if self.on_disk:
            return blockwise.joined(
                [self._embed_from_disk(sides, rows, scoring, threads, relations, right)]
                for rows in blockwise.blocks(len(sides), self.stride)
            )[0]
        count, job = len(sides), ffi.new("sf_embedding *")
        out = zeros(count, self.dim)
        # Each pointer is to an array that outlives the call.
        job.table, job.scoring = self._table[0], scoring_struct(scoring)
        job.count, job.sides, job.right = count, ragged(sides, count, self.rows), right
        job.relations, job.out = ids(relations, count, self.rows), pointer(out, "f4", *out.shape)
        work = MEMORY_COST * (len(sides.items) + count) * self.stride
        call(lib.sf_embed, job, useful(threads, work / 8), work)
        return out

    def _embed_from_disk(
        self,
        sides: Ragged,
        rows: slice,
        scoring: Scoring,
        threads: int,
        relations: Array | None,
        right: bool,
    ) -> Array:
        """Through a small table of only the names that these sides use."""
        sides = sides.take(np.arange(rows.start, rows.stop))
        used = sides.items if relations is None else np.append(sides.items, relations[rows])
        table = blockwise.take(
            self.vectors[self.right if right else 0 :][: self.rows], names := np.unique(used)
        )
        items, turning = np.split(names.searchsorted(used).astype(np.int32), [len(sides.items)])
        return EmbeddingTable(table, self.dim, len(table)).embed(
            replace(sides, items=items),
            scoring,
            threads,
            None if relations is None else turning,
            right,
        )

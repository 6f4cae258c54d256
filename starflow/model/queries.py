"""Queries as arrays of rows, and their search by the vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import run_starts
from starflow.arrays.ragged import Ragged
from starflow.core import Scoring

_QUERY_FLOATS = 2**23  # queries are embedded so many numbers at a time


@dataclass(frozen=True)
class Queries:
    """A batch of queries, encoded for ranking."""

    sides: Ragged
    relations: Array | None = None
    excluded: Array | None = None
    known: core.Runs | None = None

    def take(self, rows: Array) -> "Queries":
        relations, excluded = (
            None if c is None else c[rows] for c in (self.relations, self.excluded)
        )
        known = self.known
        if known is not None:
            known = known._replace(starts=known.starts[rows], ends=known.ends[rows])
        return Queries(self.sides.take(rows), relations, excluded, known)

    def search(
        self,
        table: core.EmbeddingTable,
        scoring: Scoring,
        candidates: Array,
        threads: int,
        answers: Ragged | None = None,
        **wanted: Any,
    ) -> core.Ranking:
        """`core.rank_vectors`, in batches, so that the queries' vectors take bounded memory."""
        count, step = len(self.sides), _QUERY_FLOATS // table.stride + 1
        if count <= step:
            vectors = table.embed(self.sides, scoring, threads, self.relations)
            return core.rank_vectors(
                vectors,
                candidates,
                threads,
                excluded=self.excluded,
                known=self.known,
                answers=answers,
                **wanted,
            )
        parts = []
        for first in range(0, count, step):
            rows = np.arange(first, min(count, first + step))
            right = None if answers is None else answers.take(rows)
            parts.append(
                self.take(rows).search(table, scoring, candidates, threads, right, **wanted)
            )
        return core.Ranking(*map(np.concatenate, zip(*parts, strict=True)))


def group_answers(query: Array, places: Array) -> tuple[Array, Array, Ragged]:
    """For the answers that have a place: their rows, the first row of each query, and lists."""
    rows = np.flatnonzero(places >= 0)
    rows = rows[np.argsort(query[rows], kind="stable")]
    firsts = np.flatnonzero(run_starts(query[rows]))
    return rows, rows[firsts], Ragged(np.append(firsts, len(rows)), places[rows].astype(np.int32))

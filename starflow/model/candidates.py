"""The names that compete to answer a query."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.pairs import packed
from starflow.arrays.ragged import Ragged, spans
from starflow.core import Scoring


@dataclass(frozen=True)
class Candidates:
    """Some rows of one namespace, in rising order. A candidate's place is its index in `rows`."""

    namespace: str
    rows: Array

    @cached_property
    def base(self) -> int | None:
        """The first row, if the rows follow one another without a gap."""
        whole = len(self.rows) and self.rows[-1] - self.rows[0] + 1 == len(self.rows)
        return int(self.rows[0]) if whole else None

    def __len__(self) -> int:
        return len(self.rows)

    def places(self, rows: Array) -> Array:
        """The place of each row, or -1."""
        if not len(self):
            return np.full(len(rows), -1, np.int32)
        if self.base is None:
            places = self.rows.searchsorted(rows).astype(np.int32)
            places[self.rows.take(places, mode="clip") != rows] = -1
        else:
            places = (rows - self.base).astype(np.int32, copy=False)
            places[places.view(np.uint32) >= len(self.rows)] = -1
        return places

    def at(self, places: Array) -> Array:
        """The row at each place; -1 stays."""
        return self._padded.take(places)

    @cached_property
    def _padded(self) -> Array:
        return np.concatenate([self.rows, [-1]], dtype=np.int32)

    def runs(self, rows: core.Runs) -> core.Runs:
        """Runs of rows as runs of places."""
        if self.base is not None:
            return core.Runs(rows.values, rows.starts, rows.ends, self.base)
        sizes = rows.ends - rows.starts
        places = self.places(rows.values[spans(rows.starts, sizes)])
        return runs_of(Ragged.of_sizes(sizes, places).keep(places >= 0))

    def vectors(self, table: core.EmbeddingTable, scoring: Scoring, threads: int) -> Array:
        if self.base is not None and scoring.similarity == "dot":
            return table.vectors[table.right + self.base :][: len(self)]
        return table.embed(Ragged.singles(self.rows), scoring, threads, right=True)


def lists_of(runs: core.Runs | None, count: int, candidates: int) -> Ragged:
    """The places in each of `count` runs."""
    if runs is None:
        return Ragged.of_sizes(np.zeros(count, np.int64), np.empty(0))
    sizes = runs.ends - runs.starts
    places = runs.values[spans(runs.starts, sizes)] - runs.base
    return Ragged.of_sizes(sizes, places).keep((places >= 0) & (places < candidates))


def runs_of(lists: Ragged) -> core.Runs:
    """Lists of places, sorted for the ranker."""
    ordered = np.sort(packed(lists.owners, lists.items))
    return core.Runs(ordered.astype(np.int32), lists.offsets[:-1], lists.offsets[1:])

"""The names that compete to answer a query, and the best of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from starflow import core
from starflow.lists import Array, Lists, spans
from starflow.names import Names
from starflow.options import Scoring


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
        places = self.rows.searchsorted(rows) if self.base is None else rows - self.base
        inside = self.rows.take(places, mode="clip") == rows
        return np.where(inside, places, -1).astype(np.int32, copy=False)

    def runs(self, rows: core.Runs) -> core.Runs:
        """Runs of rows as runs of places."""
        if self.base is not None:
            return rows._replace(base=self.base)
        sizes = rows.ends - rows.starts
        places = self.places(rows.values[spans(rows.starts, sizes)])
        return runs_of(Lists.of_sizes(sizes, places).keep(places >= 0))

    def vectors(self, space: core.Space, scoring: Scoring, threads: int) -> Array:
        if self.base is not None and scoring.similarity == "dot":
            return space.vectors[space.right + self.base :][: len(self)]
        return space.embed(Lists.singles(self.rows), scoring, threads, right=True)


def runs_of(lists: Lists) -> core.Runs:
    """Lists of places, sorted for the ranker."""
    ordered = np.sort(lists.owners.astype(np.int64) << 32 | lists.items)
    return core.Runs(ordered.astype(np.int32), lists.offsets[:-1], lists.offsets[1:])


class Prediction(NamedTuple):
    """One answer. `probability` and `label` are None unless the model has them."""

    name: str
    score: float
    probability: float | None = None
    label: str | None = None


@dataclass(frozen=True)
class Answers:
    """For each query, places in `names`, best first and padded with -1."""

    names: Names
    places: Array
    scores: Array
    probabilities: Array | None = None
    labels: Names | None = None

    def of(self, query: int) -> list[Prediction]:
        found = self.places[query] >= 0
        places, chances = self.places[query][found].tolist(), self.probabilities
        columns = [[self.names[at].as_py() for at in places], self.scores[query][found].tolist()]
        columns.append([None] * len(places) if chances is None else chances[query][found].tolist())
        if self.labels is not None:
            columns.append([self.labels[at].as_py() or None for at in places])
        return [Prediction(*row) for row in zip(*columns, strict=False)]

    def table(self) -> Any:
        """Columns query, rank, name and score. A query without answers has one row of nulls."""
        count, k = self.places.shape
        found = np.zeros((count, max(k, 1)), bool)
        found[:, :k] = self.places >= 0
        listed = found.copy()
        listed[:, 0] |= ~found.any(axis=1)
        query, rank = np.nonzero(listed)
        rows = pa.array(query * k + rank, mask=~found[query, rank])
        places = pa.array(self.places.ravel()).take(rows)
        columns = {
            "query": query,
            "rank": pa.array(rank + 1, mask=~found[query, rank]),
            "name": self.names.take(places),
        }
        if self.labels is not None:
            columns["label"] = self.labels.take(places)
        columns["score"] = pa.array(self.scores.ravel()).take(rows)
        if self.probabilities is not None:
            columns["probability"] = pa.array(self.probabilities.ravel()).take(rows)
        return pa.table(columns)

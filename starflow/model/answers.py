"""Answers by name: for one query as a list, and for many as a table."""

from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from starflow.arrays.blockwise import Array
from starflow.data.names import TEXT, Names, as_names

_FEW = 100


class _Fields(NamedTuple):
    name: str
    score: float
    probability: float | None = None
    label: str | None = None


class Prediction(_Fields):
    """One answer: the tuple (name, score, probability, label). The last two are None unless the
    model has them. Beside these, `note` says what was amiss with the query, if anything."""

    note: str | None = None


@dataclass(frozen=True)
class Answers:
    """For each query, places in `names`, best first and padded with -1."""

    names: Names
    places: Array
    scores: Array
    probabilities: Array | None = None
    labels: Names | None = None
    notes: list[str | None] | None = None  # one a query

    @classmethod
    def none(cls, notes: list[str | None]) -> "Answers":
        shape = len(notes), 0
        return cls(as_names([]), np.empty(shape, np.int32), np.empty(shape, "f4"), notes=notes)

    def best(self, k: int, wanted: Array) -> "Answers":
        """Each query's first `k` of those `wanted`."""
        wanted = wanted & (self.places >= 0)
        order = np.arange(len(wanted))[:, None], np.argsort(~wanted, kind="stable")[:, :k]
        return replace(
            self,
            places=np.where(wanted, self.places, -1)[order],
            scores=self.scores[order],
            probabilities=None if self.probabilities is None else self.probabilities[order],
        )

    def of(self, query: int) -> list[Prediction]:
        names, labels, places = self.names, self.labels, self.places[query].tolist()
        shares = repeat(None) if self.probabilities is None else self.probabilities[query].tolist()
        predictions = [
            Prediction._make(
                (names[at].as_py(), score, share, labels and (labels[at].as_py() or None))
            )
            for at, score, share in zip(places, self.scores[query].tolist(), shares, strict=False)
            if at >= 0
        ]
        if self.notes and self.notes[query]:
            for each in predictions:
                each.note = self.notes[query]
        return predictions

    def table(self) -> Any:
        """Columns query, rank, name and score. A query without answers has one row of nulls."""
        count, k = self.places.shape
        found = np.zeros((count, max(k, 1)), bool)
        found[:, :k] = self.places >= 0
        listed = found.copy()
        listed[:, 0] |= ~found.any(axis=1)
        query, rank = np.nonzero(listed)
        missing = ~found[query, rank]

        def column(values: Array) -> Any:
            padded = values if k else np.zeros((count, 1), values.dtype)
            return pa.array(padded[query, rank], mask=missing)

        places = column(self.places)
        columns = {"query": query, "rank": pa.array(rank + 1, mask=missing)}
        columns["name"] = _taken(self.names, places)
        if self.labels is not None:
            columns["label"] = _taken(self.labels, places)
        columns["score"] = column(self.scores)
        if self.probabilities is not None:
            columns["probability"] = column(self.probabilities)
        if self.notes and any(self.notes):
            columns["note"] = pa.array(self.notes, TEXT).take(query)
        return pa.table(columns)


def _taken(names: Names, places: Any) -> Names:
    """Arrow's `take` loads all its functions, which is a tenth of the time of a command."""
    if len(places) > _FEW:
        return names.take(places)
    return pa.array([at if at is None else names[at].as_py() for at in places.to_pylist()], TEXT)

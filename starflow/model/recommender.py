"""Queries for recommendations: users, the items that they like, or both."""

from functools import cached_property

import numpy as np

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import combine, is_among
from starflow.arrays.ragged import Ragged
from starflow.model.candidates import Candidates, lists_of
from starflow.model.fold_in import EmbeddedQueries, FoldIn
from starflow.model.known import NO_RELATION, KnownFacts
from starflow.model.link_predictor import LinkPredictor
from starflow.model.queries import Queries


class Recommender:
    """For a task on ratings. Users are rows of the table, and a new one is -1."""

    def __init__(self, task: LinkPredictor) -> None:
        self.task, self.model = task, task.model

    @classmethod
    def of(cls, task: LinkPredictor) -> "Recommender":
        if task.name not in task.model.recommenders:
            task.model.recommenders[task.name] = cls(task)
        return task.model.recommenders[task.name]

    @cached_property
    def _fold_in(self) -> FoldIn:
        return FoldIn(self.task)

    def _items(self, known: KnownFacts, users: Array) -> Ragged:
        runs = known.runs(users, np.full(len(users), NO_RELATION))
        items = lists_of(runs, len(users), self.model.table.rows)
        return items.keep(self.task.candidates().places(items.items) >= 0)

    def rated(self, users: Array) -> Ragged:
        return self._items(self.model.known, users)

    def queries(self, users: Array, baskets: Ragged) -> Queries:
        learned = baskets.keep(np.zeros(len(baskets.items), bool))
        sides = baskets
        if (users >= 0).any():
            learned = self._items(self.model.known.only_learned, users)
            both = Ragged.stacked([learned, baskets])
            keys = combine(both.owners % len(users), both.items)
            old, new = np.split(keys, [len(learned.items)])
            baskets = baskets.keep(~is_among(new, old))
            sides = learned.join(baskets)
        if self.task.name not in self.model.notes.get("fold_in", ()):
            return Queries(sides)
        return EmbeddedQueries(sides, vectors=self._fold_in.vectors(users, learned, baskets))

    @cached_property
    def _likes(self) -> Array:
        span = self.model.vocabulary.spans[self.task.namespace("head")]
        links = self.model.known.only_learned.links
        counts = blockwise.counts(
            links.where(lambda b: (b.left >= span.start) & (b.left < span.stop)).right
        )
        return np.pad(counts, (0, self.model.table.rows - len(counts)))

    def popular(self, among: Candidates, k: int) -> tuple[Array, Array]:
        """The rows of the items that most users like, and how many do."""
        rows = among.rows[np.argsort(-self._likes[among.rows], kind="stable")[:k]]
        return rows, self._likes[rows].astype(np.float32)

"""Vectors for users that training never saw, or who have liked more items since."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from starflow import core
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import sample
from starflow.arrays.ragged import Ragged
from starflow.core import Scoring
from starflow.model.link_predictor import LinkPredictor
from starflow.model.queries import Queries

_MOST = 20_000  # users, and items, that the covariances are taken from
_SPREAD = 5  # training's regulariser draws users closer together than they are


@dataclass(frozen=True)
class EmbeddedQueries(Queries):
    """Queries whose vectors are given, and not summed from their sides."""

    vectors: Array = field(kw_only=True)

    def search(
        self,
        table: core.EmbeddingTable,
        scoring: Scoring,
        candidates: Array,
        threads: int,
        answers: Ragged | None = None,
        **wanted: Any,
    ) -> core.Ranking:
        return core.rank_vectors(
            self.vectors, candidates, threads, known=self.known, answers=answers, **wanted
        )


class FoldIn:
    """One Newton step on training's softmax loss, from the average user, with the items fixed.

    The prior is the known users' distribution. So one item moves a user only a little way from
    what is popular, and mostly in directions in which tastes really differ.
    """

    def __init__(self, task: LinkPredictor) -> None:
        self._task = task
        span = task.model.vocabulary.spans[task.namespace("head")]
        users = self._users(span.start + sample(len(span), _MOST)).astype(np.float64)
        self._average = users.mean(axis=0)
        prior = np.cov(users.T, bias=True)
        prior += np.eye(len(prior)) * (prior.diagonal().mean() + 1e-12)  # users may be few
        root = np.linalg.cholesky(prior * _SPREAD / 2)

        items = task.vectors(task.candidates())
        scores = items @ self._average.astype(np.float32)
        likeliest = np.sort(np.argsort(-scores)[:_MOST])
        items, odds = blockwise.take(items, likeliest), np.exp(scores[likeliest] - scores.max())
        self._expected = odds @ items / odds.sum()
        spread = (items - self._expected) * np.sqrt(odds / odds.sum())[:, None]
        # In this basis the prior and the loss's Hessian are both diagonal.
        self._curvatures, axes = np.linalg.eigh(root.T @ (spread.T @ spread) @ root)
        self._basis = root @ axes

    def _users(self, rows: Array) -> Array:
        model = self._task.model
        return model.table.embed(Ragged.singles(rows), self._task.spec.scoring, model.threads)

    def _steps(self, baskets: Ragged) -> Array:
        model = self._task.model
        sums = model.table.embed(baskets, Scoring(), model.threads, right=True)
        counts = np.bincount(baskets.owners, baskets.all_weights, len(baskets))[:, None]
        gradients = (sums - counts * self._expected) @ self._basis
        return (gradients / (1 + np.abs(counts) * self._curvatures)) @ self._basis.T

    def vectors(self, users: Array, learned: Ragged, fresh: Ragged) -> Array:
        """A new user, whose row is -1, starts at the average. A known one starts at their own
        vector, and moves by what the `fresh` items add to those `learned`."""
        starts = np.where(users[:, None] < 0, self._average, self._users(users.clip(min=0)))
        if not len(learned.items):
            return (starts + self._steps(fresh)).astype(np.float32)
        return (starts + self._steps(learned.join(fresh)) - self._steps(learned)).astype(np.float32)

"""Metrics, each a few lines over the table of ranks."""

import numpy as np

from starflow import Evaluator, Model, Ranks
from starflow.api import Array, Count


def _with_misses_last(ranks: Ranks) -> Array:
    return np.where(np.isfinite(ranks.rank), ranks.rank, ranks.competitors)


def _by_query(ranks: Ranks, values: Array) -> tuple[Array, Array]:
    """For each query, the sum of its answers' values, and their number."""
    answers = np.bincount(ranks.query)
    return np.bincount(ranks.query, values)[answers > 0], answers[answers > 0]


class Hits(Evaluator):
    """The share of answers that rank k or better."""

    name = "hits"
    k: Count

    def measure(self, model: Model, ranks: Ranks) -> float:
        return (ranks.rank <= self.k).mean()


class MeanRank(Evaluator):
    """The mean rank. A miss ranks last."""

    name = "mean_rank"

    def measure(self, model: Model, ranks: Ranks) -> float:
        return _with_misses_last(ranks).mean()


class MeanReciprocalRank(Evaluator):
    """The mean of 1 / rank."""

    name = "mrr"

    def measure(self, model: Model, ranks: Ranks) -> float:
        return (1 / ranks.rank).mean()


class AdjustedMeanRank(Evaluator):
    """The mean rank over that of chance: 1 is guessing, and lower is better."""

    name = "adjusted_mean_rank"

    def measure(self, model: Model, ranks: Ranks) -> float:
        return np.sum(_with_misses_last(ranks)) / np.sum((ranks.competitors + 1) / 2)


class Precision(Evaluator):
    """The right answers among a query's top k, over k."""

    name = "precision"
    by_query = True
    k: Count

    def measure(self, model: Model, ranks: Ranks) -> float:
        return np.mean(_by_query(ranks, ranks.position <= self.k)[0]) / self.k


class Recall(Evaluator):
    """The share of a query's right answers that are in its top k."""

    name = "recall"
    by_query = True
    k: Count

    def measure(self, model: Model, ranks: Ranks) -> float:
        found, answers = _by_query(ranks, ranks.position <= self.k)
        return (found / answers).mean()


class Ndcg(Evaluator):
    """Normalised discounted cumulative gain in the top k."""

    name = "ndcg"
    by_query = True
    k: Count

    def measure(self, model: Model, ranks: Ranks) -> float:
        gains, answers = _by_query(ranks, (ranks.position <= self.k) / np.log2(ranks.position + 1))
        ideal = np.cumsum(1 / np.log2(np.arange(answers.max()) + 2))
        return np.mean(gains / ideal[answers.clip(max=self.k) - 1])


ALL = [Hits, MeanRank, MeanReciprocalRank, AdjustedMeanRank, Precision, Recall, Ndcg]

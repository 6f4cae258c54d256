"""Measuring a model on held-out data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Annotated, Any, Literal

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.data.dataset import Dataset
from starflow.data.names import TEXT, hashes, whole
from starflow.errors import StarflowError
from starflow.evaluation import intervals
from starflow.evaluation.baselines import popularity, training_answers
from starflow.evaluation.ranks import Evaluator, Ranks
from starflow.evaluation.test_queries import (
    Selection,
    TestQueries,
    known_with,
    test_queries,
)
from starflow.model.embeddings import UNTRACEABLE
from starflow.model.model import Model
from starflow.model.predictor import Predictor
from starflow.options import Count, Listed, Options


class UntraceableError(StarflowError):
    """The model may have learned the data that it was to be measured on."""


class RankingProtocol(Options):
    """Which answers are ranked, and against which candidates."""

    split: Literal["test", "valid", "train"] | None = None
    """The split to measure. By default `test` or, where there is none, `valid`."""
    protocol: Literal["filtered", "raw"] = "filtered"
    """`filtered` removes a query's other true answers from the candidates; `raw` leaves them in."""
    side: Literal["both", "tail", "head"] = "both"
    """Which end of each triple is hidden and predicted."""
    candidates: Literal["all", "typed"] = "all"
    """`typed` ranks each answer among the entities of the right type for its relation. An answer
    that seems to be of another type is a miss."""
    unseen: Literal["skip", "miss"] = "skip"
    """Whether a query with a name that training never saw is skipped, or counts as a miss."""
    by: Annotated[list[Literal["side", "relation"]], Listed] = []
    """Also reports the metrics separately for each side, or for each relation."""
    sample: Count | None = None
    """Ranks each answer among only this many random candidates, without rescoring. That is faster,
    but inflates the figures, so they are labelled `sampled`."""
    trust: bool = False
    """Takes your word that a model with no record of its training data never saw this data."""

    def split_of(self, data: Dataset[Any]) -> str | None:
        wanted = [self.split] if self.split else ["test", "valid"]
        return next((split for split in wanted if len(data.splits.get(split, ()))), None)


@dataclass(frozen=True)
class Evaluation:
    """Where one task's held-out answers rank."""

    model: Model
    predictor: Predictor[Any]
    protocol: RankingProtocol
    queries: list[TestQueries]
    every: Ranks  # a row for each held-out answer
    ranks: Ranks  # those that count
    baselines: dict[str, Ranks]  # the same answers under other rankings
    warnings: list[str]

    def metrics(self, evaluators: Mapping[str, Evaluator]) -> dict[str, Any]:
        """The task's entry in metrics.json. A metric of no queries is null."""

        def measured(ranks: Ranks) -> dict[str, Any]:
            values: dict[str, Any] = dict.fromkeys(evaluators)
            for metric, evaluator in evaluators.items() if len(ranks) else ():
                value = float(evaluator.measure(self.model, ranks))
                values[metric] = value if math.isfinite(value) else None
            return values | {"queries": len(ranks)}

        result = measured(self.ranks) | {
            "skipped": len(self.every) - len(self.ranks),
            "candidates": int(self.every.raw_candidates.max(initial=0)),
            "protocol": self.protocol.protocol + (", sampled" if self.protocol.sample else ""),
        }
        result |= {name: measured(ranks) for name, ranks in self.baselines.items()}
        for column in self.protocol.by:
            groups = self.ranks.groups(column).items()
            result[f"by_{column}"] = {group: measured(ranks) for group, ranks in groups}
        return result

    def bootstrap(self, evaluators: Mapping[str, Evaluator], count: int) -> dict[str, Array]:
        """Each metric on `count` resamples of what was held out: of the facts, each with both its
        sides; or of the queries, for records and for metrics of a whole query."""
        ranks, of_links = self.ranks, self.predictor.spec.kind == "links"
        facts = intervals.fact_numbers(self.every)[self._counted]
        by_fact = {m: each for m, each in evaluators.items() if of_links and not each.by_query}
        by_query = {m: each for m, each in evaluators.items() if m not in by_fact}
        found = intervals.resampled(self.model, ranks, facts, by_fact, count)
        found |= intervals.resampled(self.model, ranks, ranks.query, by_query, count)
        return {metric: found[metric] for metric in evaluators if metric in found}

    def test_set(self, data: Dataset[Any]) -> str:
        """Equal for evaluations that ranked the same answers of `data`, in the same way."""
        table, protocol = data.table(self.protocol.split_of(data) or ""), self.protocol
        way = protocol.model_dump_json(include={"protocol", "side", "candidates", "sample"})
        parts = [hashes(whole(column)) for column in table.columns if column.type == TEXT]
        parts += [self._counted, intervals.in_order_of_appearance(self.every.query)]
        return sha256(way.encode() + b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    @property
    def _counted(self) -> Array:
        return ~self.every.unseen | (self.protocol.unseen == "miss")


def evaluate(
    model: Model,
    data: Dataset[Any],
    protocol: RankingProtocol,
    task: str | None = None,
    *,
    trained_with: bool = False,
) -> Evaluation:
    """Ranks the held-out answers of `data`, leaving out any that the model has learned. Set
    `trained_with` if the model was trained from this `data`, and so already lists its facts."""
    predictor, split = (
        model.tasks.first(task, "rank this data", kind=data.kind),
        protocol.split_of(data),
    )
    if split is None:
        raise StarflowError(f"there is no {protocol.split or 'test or valid'} split")
    if split != "train" and not (protocol.trust or model.knows_what_it_learned(predictor.name)):
        raise UntraceableError(UNTRACEABLE)
    known = None
    if protocol.protocol == "filtered" and data.kind == "links":
        known = model.known if trained_with else known_with(predictor, data)
    selection = Selection(split, known, split != "train" and model.has_known, protocol.side)
    queries, learned = test_queries(data, predictor, selection)
    is_fitted = all(each.is_fitted for each in queries)
    if protocol.candidates == "typed":
        queries = [part for each in queries for part in each.typed(predictor)]
    if protocol.sample:
        queries = [each.sampled(protocol.sample) for each in queries]

    def counted(parts: Iterable[Ranks]) -> tuple[Ranks, Ranks]:
        every = replace(Ranks.stacked(list(parts)), is_raw=protocol.protocol == "raw")
        return every, every.take(~every.unseen) if protocol.unseen == "skip" else every

    baselines, warnings, rescore = {}, [], predictor.rescorer is not None and not protocol.sample
    if rescore and is_fitted:
        rescore = False
        warnings.append(f"the second stage learned from {split} facts, so the vectors rank alone")
    every, ranks = counted(each.ranks(predictor, rescore) for each in queries)
    if learned:
        unit = "facts" if data.kind == "links" else "records"
        warnings.append(f"{learned:,} {split} {unit} were trained on, so do not count")
    if unseen := int(every.unseen.sum()):
        treated = "skipped" if protocol.unseen == "skip" else "counted as misses"
        warnings.append(f"{unseen:,} queries with a name that training lacks were {treated}")
    if len(ranks) and rescore:
        baselines["vectors"] = counted(each.ranks(predictor, rescore=False) for each in queries)[1]
    if len(ranks) and (answers := training_answers(data, predictor)) is not None:
        popular = counted(popularity(each, answers(), model.threads) for each in queries)[1]
        baselines["popularity"] = popular
        if (ours := np.mean(1 / ranks.rank)) <= (theirs := np.mean(1 / popular.rank)):
            warnings.append(
                "the model does not beat popularity, which always gives the commonest answers: "
                f"MRR {ours:.3f} against {theirs:.3f}"
            )
    return Evaluation(model, predictor, protocol, queries, every, ranks, baselines, warnings)

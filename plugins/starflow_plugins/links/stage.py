"""The second stage of a model: it reranks each query's shortlist, and gives probabilities."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self
from weakref import WeakSet

import numpy as np
from pydantic import Field

from starflow.api import (
    NO_RELATION,
    Array,
    FeatureLists,
    LinkPredictor,
    Links,
    Networks,
    Options,
    Positive,
    Queries,
    Ragged,
    Rescorer,
    Shortlists,
    groups,
    path_obstacle,
    spans,
)
from starflow_plugins.links.shortlists import Shortlisted, Shortlister

_PARTS = [(role, part) for role in ("ranker", "prior") for part in Networks._fields]
_warned: WeakSet[LinkPredictor] = WeakSet()


class StageSettings(Options):
    """What a model keeps of its second stage, beside the networks and the rules."""

    by_rules: Annotated[int, Field(ge=0, le=1000)]  # candidates that the rules add to a shortlist
    direct_links: bool
    held_share: Positive  # facts that it was fitted to, for each one learned
    refitted: float = 0  # facts learned since, for each one that it was fitted to


def _notes(predictor: LinkPredictor) -> dict[str, Any]:
    return predictor.model.notes.get("rerank", {})


def log_softmax(scores: Array, offsets: Array) -> Array:
    """Within each list. None may be empty; -inf is padding."""
    sizes, scores = np.diff(offsets), scores.astype(np.float64)
    scores -= np.repeat(np.maximum.reduceat(scores, offsets[:-1]).clip(min=-1e30), sizes)
    sums = np.add.reduceat(np.exp(scores), offsets[:-1])
    return scores - np.repeat(np.log(sums.clip(min=1e-300)), sizes)


def best_first(scores: Array, offsets: Array) -> Array:
    """The rows of each list, in falling order of their scores."""
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    falling = 2**31 - 1 - np.where(bits < 0, bits ^ 2**31 - 1, bits)
    owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return np.argsort(owners << 32 | falling, kind="stable")


def lacking(predictor: LinkPredictor, asked: Links) -> Array:
    """`Types.lacking`, for queries of any relations."""
    found = np.empty(len(asked.left))
    for relation, rows in groups(asked.relation):
        found[rows] = predictor.types.lacking(asked.left[rows], relation)
    return found


class SecondStage(Rescorer):
    """A candidate's log-odds have two terms. The `ranker` says which candidate it would be, if the
    query lacked an answer. The `prior` says whether it lacks one, from its best candidate."""

    gives_probabilities = True

    def __init__(
        self, predictor: LinkPredictor, settings: StageSettings, ranker: Networks, prior: Networks
    ) -> None:
        self.predictor, self.settings, self.ranker, self.prior = predictor, settings, ranker, prior

    @classmethod
    def of(cls, predictor: Any) -> Self | None:
        """The stage that the model keeps for this task, if it can be used."""
        model, name = predictor.model, predictor.name
        if f"{name}/ranker/weights" not in model.arrays:
            return None
        if why := path_obstacle(model, predictor.spec):
            if predictor not in _warned:
                logging.getLogger("starflow").warning(f"ranking by the vectors alone, as {why}")
                _warned.add(predictor)
            return None
        arrays = [model.arrays[f"{name}/{role}/{part}"] for role, part in _PARTS]
        settings = StageSettings.model_validate(_notes(predictor)[name])
        return cls(predictor, settings, Networks(*arrays[:2]), Networks(*arrays[2:]))

    def keep(self) -> None:
        """Makes it part of the model."""
        predictor, model = self.predictor, self.predictor.model
        predictor.graph.keep_rules()
        for role, part in _PARTS:
            model.arrays[f"{predictor.name}/{role}/{part}"] = getattr(getattr(self, role), part)
        model.notes["rerank"] = _notes(predictor) | {predictor.name: self.settings.model_dump()}

    def moved_to(self, predictor: LinkPredictor, refitted: float) -> "SecondStage":
        """For another model of the same graph, which has its own vectors and rules."""

        def directed_names(each: LinkPredictor) -> list[tuple[str, bool]]:
            graph = each.graph
            names = each.relation_names(graph.relation_rows[: graph.forward_count])
            return [(n, turned) for turned in (False, True) for n in names][: len(graph.core.sizes)]

        numbers = {name: i for i, name in enumerate(directed_names(self.predictor))}
        old = np.array([numbers.get(name, -1) for name in directed_names(predictor)])
        settings = self.settings.model_copy(update={"refitted": refitted})
        ranker, prior = self.ranker.for_relations(old), self.prior.for_relations(old)
        return SecondStage(predictor, settings, ranker, prior)

    def carry_over(self, predictor: LinkPredictor) -> None:
        if not path_obstacle(predictor.model, predictor.spec):
            before, after = (each.graph.core.sizes.sum() for each in (self.predictor, predictor))
            refitted = (after / before - 1) / self.settings.held_share
            self.moved_to(predictor, max(refitted, self.settings.refitted)).keep()

    @cached_property
    def shortlister(self) -> Shortlister:
        return Shortlister(self.predictor, self.settings.by_rules, self.settings.direct_links)

    def ranked(
        self, asked: Links, extra: Ragged | None = None
    ) -> Iterator[tuple[Shortlisted, Array]]:
        """Blocks of shortlists, each with the ranker's log-probabilities within the lists."""
        for block in self.shortlister(asked, extra):
            scores = self.ranker.scores(block.lists, self.predictor.model.threads)
            yield block, log_softmax(scores, block.lists.offsets)

    def leaders(self, asked: Links, lists: FeatureLists, best: Array) -> FeatureLists:
        """What the prior sees of each query: the features of its row `best`."""
        bases = np.log(self.settings.held_share * lacking(self.predictor, asked))
        offsets = np.arange(len(best) + 1)
        return FeatureLists(offsets, lists.relations, lists.features[best], bases.astype("f4"))

    def _log_probabilities(self, log_odds: Array) -> Array:
        """After `refit` the facts once held out are known, so a missing fact has fewer others like
        it to hide among: p becomes p / (1 - refitted * p). This is that for small p, and stays
        below 1."""
        log_odds = log_odds + self.settings.refitted * np.logaddexp(0, log_odds)
        return -np.logaddexp(0, -log_odds)

    def shortlists(self, queries: Queries) -> Shortlists:
        """A learned answer comes first, with probability 1."""
        graph, count = self.predictor.graph, len(queries.sides)
        relations = np.full(count, NO_RELATION) if queries.relations is None else queries.relations
        asked = Links.partly(count, head=queries.sides.items, relation=relations.astype(np.int32))
        places, offsets = np.empty(count, np.int64), np.empty(count, np.float32)
        parts, done = [Ragged.of_sizes(np.empty(0, np.int64), np.empty(0), np.empty(0))], 0
        for block, shares in self.ranked(asked):
            lists, rows = block.lists, block.queries
            order = best_first(shares, lists.offsets)
            leaders = self.leaders(asked.take(rows), lists, order[lists.offsets[:-1]])
            priors = self.prior.scores(leaders, self.predictor.model.threads)
            scores = self._log_probabilities(shares[order] + priors[block.entities.owners])
            found = Ragged(lists.offsets, block.entities.items[order], scores.astype(np.float32))
            found = found.keep(found.items >= 0)
            parts.append(Ragged(found.offsets, found.items + graph.span.start, found.weights))
            lowest = np.minimum.reduceat(np.where(scores > -np.inf, scores, 0), lists.offsets[:-1])
            offsets[rows] = lowest - np.nan_to_num(block.cut_offs, posinf=0) - 0.01
            places[rows], done = done + np.arange(len(rows)), done + len(rows)
        answers, starts, ends, _ = graph.learned.runs(asked.left, asked.relation)
        learned = answers[spans(starts, ends - starts)]
        first = Ragged.of_sizes(ends - starts, learned, np.zeros(len(learned)))
        return Shortlists(first.join(Ragged.stacked(parts).take(places)), offsets)

"""Fitting the second stage's networks to held-out facts."""

from typing import NamedTuple

import numpy as np

from starflow.api import (
    Array,
    FeatureLists,
    KnownFacts,
    LinkPredictor,
    Links,
    Networks,
    Ragged,
    Schedule,
    offsets_of,
    sample,
)
from starflow_plugins.links.shortlists import Shortlister
from starflow_plugins.links.stage import (
    SecondStage,
    StageSettings,
    best_first,
    lacking,
    log_softmax,
)

_BY_RULES = 40
_PRIOR = Schedule(batch=64, rate=3e-3, decay=3, relation_decay=3)
_LISTS_SEEN = 90_000  # by a ranker, over all its epochs
_LEADING = 8  # candidates of each query that the prior is fitted on
_SEARCH_WORK = 1.2e12  # a few seconds
_REJECTED = 3  # a fact known to be false counts as so many that are only not known to be true


class Examples(NamedTuple):
    """Shortlists, and which of their rows are held-out facts."""

    asked: Links
    entities: Ragged
    lists: FeatureLists
    right: Array


def _examples(shortlister: Shortlister, asked: Links, held: KnownFacts) -> Examples:
    features, done, blocks = np.empty(0, np.int16), 0, []
    for block in shortlister(asked):  # features are large, so only one block has a second copy
        part = block.lists.features
        if not done:
            features = np.empty((shortlister.sizes(asked).sum(), part.shape[1]), np.int16)
        features[done : done + len(part)], done = part, done + len(part)
        blocks.append((block.queries, block.entities, block.lists.relations, block.lists.bases))
    queries, lists, relations, bases = zip(*blocks, strict=True)
    asked, entities = asked.take(np.concatenate(queries)), Ragged.stacked(lists)
    rows = entities.items + shortlister.predictor.graph.span.start
    right = held.holds(asked.take(entities.owners)._replace(right=rows)) & (entities.items >= 0)
    whole = FeatureLists(entities.offsets, np.hstack(relations), features, np.hstack(bases))
    return Examples(asked, entities, whole, right)


def _reciprocal_ranks(scores: Array, examples: Examples) -> Array:
    """For each query, their sum over its right answers."""
    owners, offsets = examples.entities.owners, examples.entities.offsets
    right = examples.right[best_first(scores, offsets)]
    wrong = np.append(0, np.cumsum(~right))
    ranks = 1 + wrong[1:][right] - wrong[offsets[owners[right]]]
    return np.bincount(owners[right], 1 / ranks, len(offsets) - 1)


def _inclusion(lacks: Array, scale: float) -> Array:
    """Discovery's best facts come from the queries that lack most, so those are drawn most."""
    return np.minimum(1, scale * lacks.clip(0.02, 8) ** 1.25)


def _queries(facts: KnownFacts) -> Links:
    return facts.links.take(np.unique(facts.queries, return_index=True)[1])


class Fitter:
    """Gathers the evidence for held-out `facts`. Call `fit_ranker`, and then `fit_prior`."""

    def __init__(
        self,
        predictor: LinkPredictor,
        facts: Links,
        direct_links: bool,
        random: np.random.Generator,
    ) -> None:
        self._predictor, self._random, self._threads = predictor, random, predictor.model.threads
        graph, self._held = predictor.graph, self._both_ways(facts)
        asked = _queries(self._held)
        most = int(np.clip(_SEARCH_WORK / (2 * len(graph.span) * graph.model.dim), 4000, 25_000))
        self._used = min(1, most / len(asked.left))  # the share of those queries
        self._shortlister = Shortlister(predictor, _BY_RULES, direct_links)
        asked = asked.take(sample(len(asked.left), most))
        self._examples = _examples(self._shortlister, asked, self._held)
        self._scores = self._examples.lists.bases
        held_share = len(self._held) / graph.core.sizes.sum()
        settings = StageSettings(by_rules=0, direct_links=direct_links, held_share=held_share)
        idle = self._untrained(1, self._examples.lists)
        self._stage = SecondStage(predictor, settings, idle, idle)

    def _both_ways(self, facts: Links) -> KnownFacts:
        return KnownFacts.of(
            self._predictor.spec.both_ways(self._predictor.model.vocabulary, facts)
        )

    def _untrained(self, count: int, lists: FeatureLists) -> Networks:
        relations = len(self._predictor.graph.relation_rows)
        return Networks.untrained(count, relations, lists, self._random)

    def _shuffled(self, lists: Array, epochs: int) -> Array:
        return np.concatenate([self._random.permutation(lists) for _ in range(epochs)], dtype="i4")

    def fit_ranker(self) -> tuple[float, float, bool]:
        """Each of its networks leaves out one fold of the queries, and is measured on that. Gives
        the vectors' MRR and the ranker's, and whether the gain is clear enough to keep."""
        examples, count = self._examples, len(self._examples.entities)
        useful = examples.entities.sums(examples.right.astype(int)) > 0
        epochs = int(np.clip(_LISTS_SEEN / max(useful.sum(), 1), 3, 20))
        ranker = self._untrained(4 if count > 8000 else 8, examples.lists)
        folds = self._random.permutation(count).astype(np.int32) % len(ranker.weights)
        learned = (np.flatnonzero(useful & (folds != k)) for k in range(len(ranker.weights)))
        orders = [self._shuffled(lists, epochs) for lists in learned]
        # Few examples take many epochs, and many epochs need more decay.
        schedule = Schedule(32, 2e-3 + epochs / 1e4, epochs / 10, epochs**2 / 40)
        ranker.learn(examples.lists, examples.right, orders, schedule, False, self._threads)
        scores = ranker.scores(examples.lists, self._threads, folds)
        before, after = (_reciprocal_ranks(each, examples) for each in (self._scores, scores))
        if helps := bool((after - before).sum() > np.linalg.norm(after - before)):  # its noise
            self._scores, self._stage.ranker = scores, ranker
            self._stage.settings.by_rules = _BY_RULES
        answers = self._held.counts(examples.asked.left, examples.asked.relation).sum()
        return before.sum() / answers, after.sum() / answers, helps

    def _drawn(self, count: int) -> tuple[Links, float, float]:
        """About `count` of all the queries that could be asked; the scale of `_inclusion`; and the
        share of the entities that they were drawn from."""
        graph, types = self._predictor.graph, self._predictor.types
        heads = sample(len(graph.span), max(100, 2_000_000 // len(graph.relation_rows)))
        share, heads = len(heads) / len(graph.span), heads.astype(np.int32) + graph.span.start
        lacks = np.concatenate([types.lacking(heads, r) for r in graph.relation_rows.tolist()])
        scale = 1e-4
        for _ in range(3):  # the largest saturate
            scale *= count / _inclusion(lacks, scale).sum()
        chosen = np.flatnonzero(self._random.random(len(lacks)) < _inclusion(lacks, scale))
        relation, head = np.divmod(chosen, len(heads))
        asked = Links.partly(len(head), head=heads[head], relation=graph.relation_rows[relation])
        return asked, scale, share

    def _leading(
        self, examples: Examples, scores: Array | None, right: bool, rates: Array | float
    ) -> tuple[Array, Array, Array, Array]:
        """The right or the wrong ones among each query's best candidates, as the prior takes them:
        the sizes of their lists, and the other columns of FeatureLists. Wrong ones were drawn at
        `rates` times the right ones' rate, which shifts the log-odds of both."""
        lists, offsets = examples.lists, examples.lists.offsets
        scores = self._stage.ranker.scores(lists, self._threads) if scores is None else scores
        shares, order = log_softmax(scores, offsets), best_first(scores, offsets)
        leaders = self._stage.leaders(examples.asked, lists, order[offsets[:-1]])
        rows = Ragged(offsets, order)
        wanted = (examples.right[order] == right) & (shares[order] > -np.inf)
        rows = rows.keep(wanted & (rows.positions < _LEADING))
        bases = shares[rows.items] + (leaders.bases - np.log(rates))[rows.owners]
        kept = rows.sizes > 0
        return rows.sizes[kept], leaders.relations[kept], leaders.features[rows.owners], bases

    def fit_prior(self, false: Links) -> SecondStage:
        """Sets the held-out facts against the candidates of queries drawn from the whole graph,
        and against any facts known to be `false`."""
        count = int(np.clip(len(self._examples.entities), 2000, 5000))
        drawn, scale, heads = self._drawn(count)

        def rates(examples: Examples) -> Array:
            return _inclusion(lacking(self._predictor, examples.asked), scale) * heads / self._used

        parts = [self._leading(self._examples, self._scores, True, rates(self._examples))]
        del self._examples  # these are most of the memory in use
        others = _examples(self._shortlister, drawn, self._held)
        parts.append(self._leading(others, None, False, rates(others)))
        if len(false.left):
            rejected = self._both_ways(false.take(sample(len(false.left), count)))
            others = _examples(self._shortlister, _queries(rejected), rejected)
            parts.append(self._leading(others, None, True, 1 / _REJECTED))
        sizes, relations, features, bases = map(np.concatenate, zip(*parts, strict=True))
        lists = FeatureLists(offsets_of(sizes), relations, features, bases.astype(np.float32))
        right = np.arange(len(bases)) < len(parts[0][3])
        prior = self._stage.prior = self._untrained(2, lists)
        orders = [self._shuffled(np.arange(len(sizes)), 6) for _ in prior.weights]
        prior.learn(lists, right, orders, _PRIOR, True, self._threads)
        return self._stage

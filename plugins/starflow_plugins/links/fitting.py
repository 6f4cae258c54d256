"""Fitting the second stage's networks to held-out facts."""

from collections.abc import Callable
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

BY_RULES = 32
_FOLDS = 4
_RANKER = Schedule(batch=32, rate=4e-3, decay=1, relation_decay=1)
_PRIOR = Schedule(batch=64, rate=3e-3, decay=3, relation_decay=3)
_LEADING = 8  # candidates of each query that the prior is fitted on
_SEARCH_WORK = 1.2e12  # a few seconds


class Fitted(NamedTuple):
    stage: SecondStage
    vectors_mrr: float  # these two are of queries that the network in question did not learn
    stage_mrr: float


class Examples(NamedTuple):
    """Shortlists, and which of their rows are held-out facts."""

    asked: Links
    entities: Ragged
    lists: FeatureLists
    right: Array


def _examples(shortlister: Shortlister, asked: Links, held: KnownFacts) -> Examples:
    blocks = list(shortlister(asked))
    asked = asked.take(np.concatenate([block.queries for block in blocks]))
    entities = Ragged.stacked([block.entities for block in blocks])
    relations, bases = (np.concatenate([block.lists[i] for block in blocks]) for i in (1, 3))
    features = np.empty((len(bases), blocks[0].lists.features.shape[1]), np.int16)
    end = len(features)
    while blocks:  # one copy at a time
        part = blocks.pop().lists.features
        features[end - len(part) : end], end = part, end - len(part)
    rows = entities.items + shortlister.predictor.graph.span.start
    right = held.holds(asked.take(entities.owners)._replace(right=rows)) & (entities.items >= 0)
    return Examples(
        asked, entities, FeatureLists(entities.offsets, relations, features, bases), right
    )


def _reciprocal_ranks(scores: Array, examples: Examples) -> Array:
    """For each query, their sum over its right answers."""
    owners, offsets = examples.entities.owners, examples.entities.offsets
    right = examples.right[best_first(scores, offsets)]
    wrong = np.append(0, np.cumsum(~right))
    ranks = 1 + wrong[1:][right] - wrong[offsets[owners[right]]]
    return np.bincount(owners[right], 1 / ranks, len(offsets) - 1)


def _orders(lists: list[Array], epochs: int, random: np.random.Generator) -> list[Array]:
    return [
        np.concatenate([random.permutation(each) for _ in range(epochs)]).astype(np.int32)
        for each in lists
    ]


def _inclusion(weights: Array, scale: float) -> Array:
    """Discovery's best facts come from the queries that lack most, so those are drawn most."""
    return np.minimum(1, scale * weights.clip(0.02, 8) ** 1.25)


def _drawn(
    predictor: LinkPredictor, count: int, random: np.random.Generator
) -> tuple[Links, float, float]:
    """About `count` of all the queries that could be asked; the scale of `_inclusion`; and the
    share of the entities that they were drawn from."""
    graph, types = predictor.graph, predictor.types
    heads = sample(len(graph.span), max(100, 3_000_000 // len(graph.relation_rows)))
    share, heads = len(heads) / len(graph.span), heads.astype(np.int32) + graph.span.start
    weights = np.concatenate([types.lacking(heads, r) for r in graph.relation_rows.tolist()])
    scale = 1e-4
    for _ in range(3):  # the largest weights saturate
        scale *= count / _inclusion(weights, scale).sum()
    chosen = np.flatnonzero(random.random(len(weights)) < _inclusion(weights, scale))
    relation, head = np.divmod(chosen, len(heads))
    asked = Links.partly(len(head), head=heads[head], relation=graph.relation_rows[relation])
    return asked, scale, share


def _leading(
    stage: SecondStage, examples: Examples, scores: Array, right: bool, shifts: Array
) -> tuple[Array, Array, Array, Array]:
    """The prior's examples among each query's best candidates, the right ones or the wrong: the
    sizes of their lists, and the other columns of FeatureLists."""
    offsets = examples.lists.offsets
    shares, order = log_softmax(scores, offsets), best_first(scores, offsets)
    leaders = stage.leaders(examples.asked, examples.lists, order[offsets[:-1]])
    rows = Ragged(offsets, order)
    rows = rows.keep((rows.positions < _LEADING) & (examples.right[order] == right))
    rows = rows.keep(shares[rows.items] > -np.inf)
    kept = np.flatnonzero(rows.sizes)
    rows = rows.take(kept)
    owners = kept[rows.owners]
    bases = (shares[rows.items] + (leaders.bases + shifts)[owners]).astype(np.float32)
    return rows.sizes, leaders.relations[kept], leaders.features[owners], bases


def fit(
    predictor: LinkPredictor,
    facts: Links,
    direct_links: bool,
    random: np.random.Generator,
    progress: Callable[[float], None],
) -> Fitted:
    """`facts` are held out, and not yet turned both ways."""
    model, graph, threads = predictor.model, predictor.graph, predictor.model.threads
    relations = len(graph.relation_rows)
    held = KnownFacts.of(predictor.spec.both_ways(model.vocabulary, facts))
    asked = held.links.take(np.unique(held.queries, return_index=True)[1])
    most = int(np.clip(_SEARCH_WORK / (2 * len(graph.span) * model.dim), 4000, 25_000))
    share, asked = min(1, most / len(asked.left)), asked.take(sample(len(asked.left), most))
    settings = StageSettings(
        by_rules=BY_RULES, direct_links=direct_links, held_share=len(held) / graph.core.sizes.sum()
    )
    shortlister = Shortlister(predictor, BY_RULES, direct_links)
    progress(0.2)

    examples = _examples(shortlister, asked, held)
    progress(0.6)
    folds = random.permutation(len(asked.left)).astype(np.int32) % _FOLDS
    useful = examples.entities.sums(examples.right.astype(int)) > 0
    ranker = Networks.untrained(_FOLDS, relations, examples.lists, random)
    epochs = int(np.clip(40_000 / max(useful.sum(), 1), 3, 8)) + (12 if useful.sum() < 500 else 0)
    learned = [np.flatnonzero(useful & (folds != fold)) for fold in range(_FOLDS)]
    ranker.learn(
        examples.lists, examples.right, _orders(learned, epochs, random), _RANKER, False, threads
    )
    scores = ranker.scores(examples.lists, threads, folds)
    runs = held.runs(asked.left, asked.relation)
    answers = (runs.ends - runs.starts).sum()
    before, after = (
        _reciprocal_ranks(s, examples).sum() / answers for s in (examples.lists.bases, scores)
    )
    if after <= before:
        ranker.weights[:], scores = 0, examples.lists.bases
    progress(0.8)

    stage = SecondStage(predictor, settings, ranker, ranker)
    drawn, scale, heads = _drawn(predictor, int(np.clip(len(asked.left), 2000, 5000)), random)
    others = _examples(shortlister, drawn, held)
    parts = []
    for each, values, right in (
        (examples, scores, True),
        (others, ranker.scores(others.lists, threads), False),
    ):
        shifts = np.log(share / heads / _inclusion(lacking(predictor, each.asked), scale))
        parts.append(_leading(stage, each, values, right, shifts))
    sizes, *columns = map(np.concatenate, zip(*parts, strict=True))
    lists = FeatureLists(offsets_of(sizes), *columns)
    truths = np.arange(len(lists.bases)) < len(parts[0][3])
    stage.prior = Networks.untrained(2, relations, lists, random)
    stage.prior.learn(
        lists, truths, _orders([np.arange(len(sizes))] * 2, 6, random), _PRIOR, True, threads
    )
    return Fitted(stage, before, after)

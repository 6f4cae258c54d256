"""Searches of the whole graph: for its likeliest new facts, and its least believed known ones."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from starflow.api import (
    Array,
    Asked,
    Candidates,
    KnownFacts,
    LinkPredictor,
    Links,
    Probabilities,
    Ragged,
    Shortlists,
    Side,
    combine,
    group_answers,
    groups,
    query_keys,
)
from starflow_plugins.links.stage import SecondStage

_QUERIES = 20_000  # that are answered in full, at least
_SCREENED = 15  # times as many are first put to the rules
_SEARCH_WORK = 2e12  # so many products may be spent on more queries, without a second stage
_BATCH = 10_000  # queries that are shortlisted at a time
_AMPLE = 2  # a fact's lead beyond this shows only that the vectors have it by heart
_EACH = 20  # the fewest answers that a query puts forward


class Field(NamedTuple):
    """Where facts of one relation may lie: among these rows, each in rising order."""

    relation: int
    heads: Array
    tails: Array


def _top(values: Array, k: int) -> Array:
    return np.argsort(-values, kind="stable")[:k]


def _best(predictor: LinkPredictor, facts: Links, scores: Array, k: int) -> tuple[Links, Array]:
    """Each fact once. So is a pair that a symmetric relation joins."""
    order = _top(scores, len(scores))
    left, relation, right = facts.take(order)
    turn = np.isin(relation, predictor.symmetric_relations) & (left > right)
    keys = combine(np.where(turn, right, left), np.where(turn, left, right), relation + 1)
    order = order[np.sort(np.unique(keys, return_index=True)[1])[:k]]
    return facts.take(order), scores[order]


def _rule_scores(stage: SecondStage, asked: Links) -> Array:
    """For each query, the rules' score of the new answer that they favour most."""
    order, scores = np.argsort(asked.left, kind="stable"), np.empty(len(asked.left))
    heads, relations, _ = stage.predictor.graph.numbered(asked.take(order))
    blanks = Ragged.singles(np.full(len(heads), -1))
    found = stage.shortlister.gather(Asked(heads, relations, blanks), stage.predictor.model.threads)
    scores[order] = found.rule_scores
    return scores


def _promising(
    predictor: LinkPredictor, fields: Sequence[Field], count: int
) -> tuple[Links, Array, Array]:
    """The queries that are worth answering, each with its field and with what it may lack: those
    that lack most, and those for which the rules have a good answer."""
    asked, owners, weights = Links.stacked([]), np.empty(0, int), np.empty(0)
    for i, (relation, heads, tails) in enumerate(fields):
        if len(heads) and len(tails):
            more = Links.partly(
                len(heads), head=heads, relation=np.full(len(heads), relation, "i4")
            )
            asked, owners = Links.stacked([asked, more]), np.append(owners, np.full(len(heads), i))
            weights = np.append(weights, predictor.types.lacking(heads, relation))
        if len(weights) > 2 * _SCREENED * count or i == len(fields) - 1:
            kept = _top(weights, _SCREENED * count)
            asked, owners, weights = asked.take(kept), owners[kept], weights[kept]
    kept = np.arange(min(count, len(weights)))
    if len(weights) > count and isinstance(predictor.rescorer, SecondStage):
        promise = _rule_scores(predictor.rescorer, asked) * np.sqrt(weights.clip(0.1, 10))
        promise[: count // 3] = np.inf
        kept = _top(promise, count)
    return asked.take(kept), owners[kept], weights[kept]


def _by_field(
    predictor: LinkPredictor, asked: Links, owners: Array
) -> Iterator[tuple[int, Array, Shortlists | None]]:
    """Some of one field's queries at a time. A head's queries are shortlisted together, whatever
    their fields, so that they share one walk."""
    stage, order = predictor.rescorer, np.argsort(asked.left, kind="stable")
    if stage is None or not predictor.is_reranked:
        yield from ((field, rows, None) for field, rows in groups(owners))
        return
    for first in range(0, len(order), _BATCH):
        batch = order[first : first + _BATCH]
        lists = stage.shortlists(predictor.queries(asked.take(batch), predictor.candidates(), None))
        for field, rows in groups(owners[batch]):
            yield field, batch[rows], Shortlists(lists.best.take(rows), lists.offsets[rows])


def _from_the_doubting_end(
    predictor: LinkPredictor, facts: Links, scores: Array
) -> tuple[Links, Array]:
    """An undirected edge has a score from each end. A search finds the higher, which flatters."""
    turned = Links(facts.right, facts.relation, facts.left)
    others = predictor.score(turned)
    chosen = np.arange(len(scores)) + len(scores) * (others < scores)
    return Links.stacked([facts, turned]).take(chosen), np.minimum(scores, others)


def likeliest(
    predictor: LinkPredictor,
    fields: Sequence[Field],
    known: KnownFacts,
    allowed: Callable[[Links, Array], Array],
    progress: Callable[[float], None],
    k: int,
) -> tuple[Links, Array]:
    """Facts that are not `known` and are `allowed`, best first, and their scores. Without a second
    stage, that is the vectors' log-probability plus the logarithm of what the query lacks."""
    reranked, count = predictor.is_reranked, max(_QUERIES, 4 * k)
    is_two_sided = reranked and predictor.spec.symmetric
    wanted, k = k, 4 * k if is_two_sided else k
    if not reranked:
        widest = max((len(field.tails) for field in fields), default=0)
        count = max(count, int(_SEARCH_WORK / (predictor.model.dim * widest + 1e6)))
    asked, owners, weights = _promising(predictor, fields, count)
    facts, scores, done = Links.stacked([]), np.empty(0), 0
    for i, rows, lists in _by_field(predictor, asked, owners):
        among, each = Candidates(predictor.namespace("tail"), fields[i].tails), 4 * k // len(owners)
        queries = predictor.queries(asked.take(rows), among, known)
        best = predictor.rank(
            queries,
            among,
            k=min(k, max(_EACH, each)),
            rescore=reranked,
            shortlists=lists,
            log_sums=not reranked,
        )
        query, place = np.nonzero(best.top >= 0)
        more = asked.take(rows[query])._replace(right=among.rows[best.top[query, place]])
        found = best.top_scores[query, place]
        if not reranked:
            typed = predictor.typed_candidates(fields[i].relation, "tail")
            if not np.array_equal(typed.rows, among.rows):  # a user's choice changes no score
                queries = predictor.queries(asked.take(rows), typed, None)
                best = predictor.rank(queries, typed, rescore=False, log_sums=True)
            found = found + (np.log(weights[rows]) - best.log_sums)[query]
        kept = np.flatnonzero(found >= (scores[-1] if len(scores) == k else -np.inf))
        kept = kept[allowed(more.take(kept), found[kept])]
        facts, scores = Links.stacked([facts, more.take(kept)]), np.append(scores, found[kept])
        facts, scores = _best(predictor, facts, scores, k)
        progress((done := done + len(rows)) / len(owners))
    if is_two_sided and len(scores):
        facts, scores = _from_the_doubting_end(predictor, facts, scores)
        kept = allowed(facts, scores)
        return _best(predictor, facts.take(kept), scores[kept], wanted)
    return facts, scores


def _margins(stage: SecondStage, facts: Links, side: Side) -> Array:
    """How far each learned fact's `side`, with the fact left out, leads the best new answer. The
    vectors have learned the fact, right or wrong, so the rules' own margin counts as well."""
    graph, links = stage.predictor.graph, stage.predictor.directed(facts, side)
    rows, firsts, extra = group_answers(
        query_keys(links.left, links.relation), links.right - graph.span.start
    )
    members, margins = Ragged(extra.offsets, rows), np.zeros(len(rows))
    for block, shares in stage.ranked(links.take(firsts), extra):
        entities, given = block.entities, members.take(block.queries)
        is_given = entities.positions >= (entities.sizes - given.sizes)[entities.owners]
        for values in (shares, block.lists.column("any_rule")):
            values = values.clip(min=-30)
            best = np.maximum.reduceat(np.where(is_given, -30, values), entities.offsets[:-1])
            margins[given.items] += (values[is_given] - best[given.owners]).clip(max=_AMPLE)
    return margins


def least_believed(predictor: LinkPredictor, facts: Links, k: int) -> tuple[Links, Array]:
    """The vectors pick the suspects, and a second stage weighs the evidence for each."""
    known, sides = predictor.model.known, predictor.spec.sides
    scores = predictor.vector_score(facts) + Probabilities(predictor).crowding(facts, known)
    if isinstance(stage := predictor.rescorer, SecondStage):
        suspects = np.isfinite(scores) & known.holds(facts, learned=True)
        suspects = np.flatnonzero(suspects)[_top(-scores[suspects], max(_QUERIES // 2, 4 * k))]
        facts = facts.take(suspects)
        scores = np.mean([_margins(stage, facts, side) for side in sides], axis=0)
    finite = np.isfinite(scores)
    facts, doubts = _best(predictor, facts.take(finite), -scores[finite], k)
    return facts, -doubts


def most_popular(
    predictor: LinkPredictor, links: Links, relations: Array, known: KnownFacts, k: int
) -> Links:
    """The baseline: the facts that would be commonest if a relation's ends met at random."""
    found, scores, width = [], [], 4 * int(k**0.5) + 10
    for relation in relations:
        related = links.having(relation)
        ends = []
        for column in (related.left, related.right):
            rows, counts = np.unique(column, return_counts=True)
            top = np.argsort(-counts, kind="stable")[:width]
            ends.append((rows[top], counts[top]))
        (heads, above), (tails, beside) = ends
        facts = Links(
            np.repeat(heads, len(tails)),
            np.full(len(heads) * len(tails), relation),
            np.tile(tails, len(heads)),
        )
        new = ~known.holds(facts) & (facts.left != facts.right)
        found.append(facts.take(new))
        scores.append(np.outer(above, beside).ravel()[new] / max(len(related.left), 1))
    return _best(predictor, Links.stacked(found), np.concatenate(scores), k)[0]

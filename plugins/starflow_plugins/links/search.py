"""The likeliest facts that are not known, over all the queries of some relations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from starflow.api import Array, Candidates, KnownFacts, LinkPredictor, Links, Side, combine

# At 1 this undoes the sharing of probability among a query's answers. More also favours the queries
# that have many, whose missing ones are both more numerous and better predicted.
CROWDING = 1.5
_SPARE = 3  # times as many as were asked for pass the rough search, and are then scored exactly
_EACH = 10  # the fewest answers that each query puts forward


class Field(NamedTuple):
    """Where facts of one relation may lie: among these rows, each in rising order."""

    relation: int
    heads: Array
    tails: Array


def _distinct(predictor: LinkPredictor, facts: Links) -> Array:
    ends = [facts.left, facts.right]
    if predictor.spec.symmetric:
        ends = [np.minimum(*ends), np.maximum(*ends)]
    return np.unique(combine(*ends, facts.relation + 1), return_index=True)[1]


def _best(facts: Links, scores: Array, k: int) -> tuple[Links, Array]:
    order = np.argsort(-scores, kind="stable")[:k]
    return facts.take(order), scores[order]


def _rough(
    predictor: LinkPredictor, field: Field, whole: Field, known: KnownFacts, k: int
) -> tuple[Links, Array]:
    """Each query meets only the candidates of the right type, which hold nearly all its weight."""
    ends = {"head": field.heads, "tail": field.tails}
    other: dict[Side, Side] = {"head": "tail", "tail": "head"}
    found, one_way, sums = [], [], {}
    for side in predictor.spec.sides:
        given = ends[other[side]]
        among = Candidates(
            predictor.namespace(side), whole.tails if side == "tail" else whole.heads
        )
        relations = np.full(len(given), field.relation, np.int32)
        asked = Links.partly(len(given), relation=relations, **{other[side]: given})
        each = min(max(_EACH, 4 * k // len(given)), k)
        best = predictor.search(asked, side, each, known, among, log_sums=True)
        sums[side] = best.log_sums
        query, place = np.nonzero(best.top >= 0)
        answers = among.rows[best.top[query, place]]
        fits = np.isin(answers, ends[side])
        found.append(
            asked.take(query)
            ._replace(**{"right" if side == "tail" else "left": answers})
            .take(fits)
        )
        one_way.append((best.top_scores[query, place] - best.log_sums[query])[fits])
    facts = Links.stacked(found)
    facts, _ = _best(
        facts, np.concatenate(one_way) + CROWDING * predictor.crowding(facts, known), 4 * k
    )
    facts = facts.take(_distinct(predictor, facts))
    places = {
        "tail": field.heads.searchsorted(facts.left),
        "head": field.tails.searchsorted(facts.right),
    }
    sides = [
        predictor.raw_scores(facts, side) - sums[side][places[side]]
        for side in predictor.spec.sides
    ]
    return facts, np.mean(sides, axis=0) + CROWDING * predictor.crowding(facts, known)


def likeliest(
    predictor: LinkPredictor,
    fields: Sequence[tuple[Field, Field]],
    known: KnownFacts,
    progress: Callable[[float], None],
    threshold: float | None,
    k: int,
) -> tuple[Links, Array]:
    """Facts and scores, best first. Each field comes with the whole one that it is part of."""
    facts, scores = Links.stacked([]), np.empty(0)
    for i, (field, whole) in enumerate(fields):
        if len(field.heads) and len(field.tails):
            more, found = _rough(predictor, field, whole, known, _SPARE * k)
            if threshold is not None:
                likely = predictor.probabilities(more) >= threshold
                more, found = more.take(likely), found[likely]
            facts, scores = _best(
                Links.stacked([facts, more]), np.append(scores, found), _SPARE * k
            )
        progress((i + 1) / len(fields))
    facts = facts.take(_distinct(predictor, facts))
    return _best(facts, predictor.score(facts) + CROWDING * predictor.crowding(facts, known), k)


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
    facts, score = Links.stacked(found), np.concatenate(scores)
    once = _distinct(predictor, facts)
    return _best(facts.take(once), score[once], k)[0]

"""The hook through which a plugin rescores each query's best candidates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among
from starflow.arrays.pairs import packed
from starflow.arrays.ragged import Ragged
from starflow.model.candidates import Candidates, lists_of, runs_of
from starflow.model.queries import Queries


class Shortlists(NamedTuple):
    """What a rescorer makes of some queries."""

    best: Ragged  # for each query, rows in order; their weights are their new scores
    offsets: Array  # for each query, what is added to the vectors' score of every other candidate


class Rescorer:
    """Reorders each query's best candidates. All others rank below them, in the vectors' order.

    With `gives_probabilities`, its scores are the logarithms of probabilities. They then compare
    across queries, so `Model.score` and discovery use them too.
    """

    gives_probabilities = False

    def shortlists(self, queries: Queries) -> Shortlists:
        """They must not depend on `queries.known`, which is applied afterwards."""
        raise NotImplementedError

    def carry_over(self, predictor: Any) -> None:
        """After `refit`: gives the same task of the new model whatever arrays it needs. Rows may
        have moved, so nothing is copied unasked."""


def merged(
    shortlists: Shortlists,
    queries: Queries,
    among: Candidates,
    answers: Ragged | None,
    k: int,
    search: Callable[[Queries, Ragged | None, int], core.Ranking],
) -> core.Ranking:
    """The ranking that puts the shortlists first. `search` ranks the others, where needed."""
    places, count = among.places(shortlists.best.items), len(queries.sides)
    excluded = np.full(count, -1) if queries.excluded is None else queries.excluded
    listed = replace(shortlists.best, items=places)
    listed = listed.keep((places >= 0) & (places != excluded[listed.owners]))
    known = lists_of(queries.known, count, len(among))
    known_keys = packed(known.owners, known.items)
    shown = listed.keep(~is_among(packed(listed.owners, listed.items), known_keys))

    def others(rows: Array, hidden: Ragged, right: Ragged | None, top: int) -> core.Ranking:
        return search(replace(queries.take(rows), known=runs_of(hidden.take(rows))), right, top)

    k, first = min(k, len(among)), shown.keep(shown.positions < k)
    top, scores = np.full((count, k), -1, np.int32), np.full((count, k), -np.inf, np.float32)
    top[first.owners, first.positions] = first.items
    scores[first.owners, first.positions] = first.all_weights
    if len(short := np.flatnonzero(first.sizes < k)):
        rest = others(short, known.join(shown), None, k)
        row, place = np.nonzero(np.arange(k) >= first.sizes[short, None])
        to, source = (short[row], place), (row, place - first.sizes[short][row])
        top[to], scores[to] = rest.top[source], rest.top_scores[source] + shortlists.offsets[to[0]]
    if answers is None:
        return core.Ranking(np.zeros(0, core.STANDING), top, scores, np.empty(0))

    standings, owners = np.zeros(len(answers.items), core.STANDING), answers.owners
    keys, listed_keys = packed(owners, answers.items), packed(listed.owners, listed.items)
    order = np.argsort(listed_keys)
    inside = is_among(keys, listed_keys[order])
    found = listed.all_weights[order[listed_keys.searchsorted(keys[inside], sorter=order)]]
    standings["score"][inside] = found
    is_known = is_among(keys, known_keys)
    outside = answers.keep(~inside)
    rows = np.flatnonzero(outside.sizes)
    for prefix, lists, hidden in (("raw_", listed, listed), ("", shown, known.join(shown))):
        above, tied = standings[f"{prefix}above"], standings[f"{prefix}tied"]
        above[inside], tied[inside] = _standing(lists, owners[inside], found)
        tied[inside] -= 1 if prefix else ~is_known[inside]
        rest_standings = others(rows, hidden, outside.take(rows), 0).standings
        above[~inside] = rest_standings["above"] + lists.sizes[outside.owners]
        tied[~inside] = rest_standings["tied"]
    standings["score"][~inside] = rest_standings["score"] + shortlists.offsets[outside.owners]
    standings["left_out"] = known.sizes[owners] - is_known
    itself = excluded[owners]
    standings["left_out"] += (itself >= 0) & ~is_among(packed(owners, itself), known_keys)
    return core.Ranking(standings, top, scores, np.empty(0))


def _standing(lists: Ragged, owners: Array, scores: Array) -> tuple[Array, Array]:
    """How many scores of each owner's list, which is in falling order, are higher and equal."""
    ordered, asked = lists.owners - 1j * lists.all_weights, owners - 1j * scores  # sort as pairs
    first = ordered.searchsorted(asked)
    return first - lists.offsets[owners], ordered.searchsorted(asked, "right") - first

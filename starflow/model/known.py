"""The facts that a model knows, so that ranks and predictions can leave them out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from starflow import core
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import run_starts

NO_RELATION = -1
"""Stands in `Links` for the relation of a fact that has none, such as a network's edge."""

ACCEPTED, REJECTED = "accepted", "rejected"
REMOVED = "removed"  # learned once, and since gone from the data


class Links(NamedTuple):
    """Facts as (query, answer) rows of the table. A query for a head uses the reverse relation."""

    left: Array
    relation: Array
    right: Array

    @classmethod
    def stacked(cls, parts: Iterable["Links"]) -> Self:
        return cls(*blockwise.joined(chain([[np.empty(0, np.int32)] * 3], parts)))

    @classmethod
    def partly(cls, count: int, **roles: Array) -> Self:
        """Facts of which only some of head, relation and tail are given; the others are -1."""
        blank = np.empty(count, np.int32)
        blank.fill(NO_RELATION)
        return cls(roles.get("head", blank), roles.get("relation", blank), roles.get("tail", blank))

    def take(self, rows: Array | slice) -> "Links":
        return Links(self.left[rows], self.relation[rows], self.right[rows])

    def blocks(self) -> Iterator["Links"]:
        return map(self.take, blockwise.blocks(len(self.left)))

    def where(self, test: Callable[["Links"], Array]) -> "Links":
        """The facts that pass; `test` gets a block at a time."""
        return Links.stacked(block.take(test(block)) for block in self.blocks())

    def having(self, relation: int) -> "Links":
        return self.where(lambda block: block.relation == relation)


def query_keys(left: Array, relation: Array) -> Array:
    keys = left.astype(np.int64)
    keys <<= 32
    keys |= relation + 1
    return keys


def _sorted(*columns: Array) -> list[Array]:
    """Rows of these columns, in order."""
    lows = [int(column.min(initial=2**31 - 1)) for column in columns]
    widths = [
        (int(c.max(initial=low)) - low).bit_length() for c, low in zip(columns, lows, strict=True)
    ]
    if sum(widths) > 63:
        order = np.lexsort(columns[::-1])
        return [column[order] for column in columns]
    keys = np.zeros(len(columns[0]), np.int64)  # sorting packed numbers is far faster than argsort
    for column, low, width in zip(columns, lows, widths, strict=True):
        keys <<= width
        keys |= column - low
    keys.sort()
    ordered = []
    for low, width in zip(lows[::-1], widths[::-1], strict=True):
        ordered.append((keys & (2**width - 1)).astype(np.int32) + low)
        keys >>= width
    return ordered[::-1]


def _distinct(*columns: Array) -> tuple[Array, Array, Array]:
    """The columns of KnownFacts, from those of Links and a fourth that is 0 for learned facts."""
    left, relation, right, held = _sorted(*columns)
    first = run_starts(left) | run_starts(relation) | run_starts(right)
    return query_keys(left, relation)[first], right[first], held[first] == 0


@dataclass(frozen=True)
class KnownFacts:
    """Distinct facts, sorted by query and then by answer. `learned` flags those trained on.

    `marks` are further sets of facts that a model remembers, true or not, such as the rejected.
    """

    queries: Array
    answers: Array
    learned: Array
    marks: dict[str, "KnownFacts"] = field(default_factory=dict)

    @classmethod
    def of(cls, learned: Links, others: Sequence[Links] = ()) -> Self:
        parts = [learned, *others]
        total = sum(len(part.left) for part in parts)
        count = blockwise.bins_for(total)
        # Each bin is a run of left ends, so sorting the bins one by one sorts the whole.
        some = np.sort(np.concatenate([b.left[::101].copy() for p in parts for b in p.blocks()]))
        bounds = some[np.arange(1, count) * len(some) // count]
        batches = (
            (bounds.searchsorted(block.left), [*block, np.full(len(block.left), i > 0, np.int32)])
            for i, part in enumerate(parts)
            for block in part.blocks()
        )
        bins = blockwise.partitioned(batches, count)
        queries, answers, flags = blockwise.joined(_distinct(*block) for block in bins)
        return cls(queries, answers, flags)

    def __len__(self) -> int:
        return len(self.answers)

    def marked(self, mark: str) -> "KnownFacts":
        return self.marks[mark] if mark in self.marks else KnownFacts.of(Links.stacked([]))

    def mark(self, mark: str, facts: Links) -> None:
        """These take the place of the facts that had the mark."""
        self.marks.pop(mark, None)
        if len(facts.left):
            self.marks[mark] = KnownFacts.of(facts)

    @cached_property
    def links(self) -> Links:
        left = blockwise.apply(lambda keys: (keys >> 32).astype(np.int32), self.queries)
        relation = blockwise.apply(lambda keys: keys.astype(np.int32) - 1, self.queries)
        return Links(left, relation, self.answers)

    def _only(self, learned: bool) -> "KnownFacts":
        def flagged(column: Array) -> Array:
            return blockwise.apply(lambda c, flags: c[flags == learned], column, self.learned)

        return KnownFacts(flagged(self.queries), flagged(self.answers), flagged(self.learned))

    @cached_property
    def only_learned(self) -> "KnownFacts":
        return self if self.learned.all() else self._only(True)

    @cached_property
    def only_held(self) -> "KnownFacts":
        return self._only(False)

    def runs(self, left: Array, relation: Array, base: int = 0) -> core.Runs:
        """The known answers of each query, as the ranker takes them."""
        return core.Runs(self.answers, *self._bounds(query_keys(left, relation)), base)

    def _bounds(self, keys: Array) -> tuple[Array, Array]:
        return self.queries.searchsorted(keys), self.queries.searchsorted(keys, "right")

    def counts(self, left: Array, relation: Array) -> Array:
        """How many known answers each query has."""
        runs = self.runs(left, relation)
        return runs.ends - runs.starts

    def holds(self, links: Links, learned: bool = False) -> Array:
        """Whether each fact is known or, with `learned`, was ever trained on."""
        found = self._holds(links, learned)
        return (
            found | self.marks[REMOVED].holds(links) if learned and REMOVED in self.marks else found
        )

    def _holds(self, links: Links, learned: bool) -> Array:
        if not len(self):
            return np.zeros(len(links.left), bool)
        low, end = self._bounds(query_keys(links.left, links.relation))
        high, last = end, len(self) - 1
        while (open_ := low < high).any():  # one binary search a fact, all side by side
            middle = (low + high) // 2
            before = open_ & (self.answers[middle.clip(max=last)] < links.right)
            low, high = np.where(before, middle + 1, low), np.where(open_ & ~before, middle, high)
        at = low.clip(max=last)
        found = (low < end) & (self.answers[at] == links.right)
        return found & self.learned[at] if learned else found

    def relabel(self, mapping: Array) -> tuple[Links, Links]:
        """The learned facts and the others, in another vocabulary; those it lacks drop out."""
        old = self.links
        related = old.relation != NO_RELATION
        relation = np.where(related, mapping[old.relation], NO_RELATION).astype(np.int32)
        links = Links(mapping[old.left], relation, mapping[old.right])
        whole = (links.left >= 0) & (links.right >= 0) & ((relation >= 0) | ~related)
        return links.take(whole & self.learned), links.take(whole & ~self.learned)

    def moved(self, mapping: Array) -> "KnownFacts":
        """The same, marks and all, in another vocabulary."""
        learned, others = self.relabel(mapping)
        moved = KnownFacts.of(learned, [others])
        moved.marks.update({mark: facts.moved(mapping) for mark, facts in self.marks.items()})
        return moved

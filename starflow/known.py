"""The facts that a model knows, so that ranks and predictions can leave them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from starflow import core
from starflow.lists import Array, run_starts

NO_RELATION = -1


class Links(NamedTuple):
    """Directed facts, as rows: a head-side fact is its reverse twin's tail-side one."""

    left: Array
    relation: Array
    right: Array

    @classmethod
    def stacked(cls, parts: Sequence["Links"]) -> Self:
        empty = np.empty(0, np.int32)
        return cls(*(np.concatenate([empty, *(part[i] for part in parts)]) for i in range(3)))

    def take(self, rows: Array | slice) -> "Links":
        return Links(self.left[rows], self.relation[rows], self.right[rows])


def query_keys(left: Array, relation: Array) -> Array:
    keys = left.astype(np.int64)
    keys <<= 32
    keys |= relation + 1
    return keys


@dataclass(frozen=True)
class Known:
    """Distinct facts, sorted by query and then by answer. `learned` marks those trained on."""

    queries: Array
    answers: Array
    learned: Array

    @classmethod
    def of(cls, learned: Links, others: Sequence[Links] = ()) -> Self:
        links, count = Links.stacked([learned, *others]), len(learned.left)
        low = int(links.relation.min(initial=2**31 - 1))
        np.subtract(links.relation, low, out=links.relation)
        widths = [int(column.max(initial=0)).bit_length() for column in links]
        if sum(widths) < 63:  # sorting one column of packed numbers is far faster than an argsort
            keys = np.zeros(len(links.left), np.int64)
            for column, width in zip(links, widths, strict=True):
                keys <<= width
                keys |= column
            keys <<= 1
            keys[count:] |= 1
            keys.sort()
            held = (keys & 1).astype(bool)
            keys >>= 1
            for column, width in reversed([*zip(links, widths, strict=True)]):
                np.bitwise_and(keys, 2**width - 1, out=column, casting="unsafe")
                keys >>= width
        else:
            order = np.lexsort(links[::-1])
            links, held = links.take(order), order >= count
        first = run_starts(links.left) | run_starts(links.relation) | run_starts(links.right)
        if not first.all():
            links, held = links.take(first), held[first]
        return cls(query_keys(links.left, links.relation + low), links.right, ~held)

    def __len__(self) -> int:
        return len(self.answers)

    @property
    def links(self) -> Links:
        left, relation = self.queries >> 32, (self.queries & 0xFFFFFFFF) - 1
        return Links(left.astype(np.int32), relation.astype(np.int32), self.answers)

    @cached_property
    def only_learned(self) -> "Known":
        own = self.learned
        return self if own.all() else Known(self.queries[own], self.answers[own], own[own])

    def runs(self, left: Array, relation: Array, base: int = 0) -> core.Runs:
        """The known answers of each query, as the ranker takes them."""
        keys = query_keys(left, relation)
        starts, ends = self.queries.searchsorted(keys), self.queries.searchsorted(keys, "right")
        return core.Runs(self.answers, starts, ends, base)

    def holds(self, links: Links, learned: bool = False) -> Array:
        """Whether each fact is known or, with `learned`, was trained on."""
        if not len(self):
            return np.zeros(len(links.left), bool)
        _, low, end, _ = self.runs(links.left, links.relation)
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

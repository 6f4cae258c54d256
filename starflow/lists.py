"""Ragged lists of integers in flat arrays: the shape of bags, records and answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starflow.spill import Array as Array


def offsets_of(sizes: Array) -> Array:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def spans(starts: Array, sizes: Array) -> Array:
    """The runs start, start + 1, ... of the given sizes, one after another."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def run_starts(ordered: Array) -> Array:
    """Whether each value differs from the one before it."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def is_among(values: Array, ordered: Array) -> Array:
    """`np.isin` for a set that is already sorted."""
    found = np.zeros(len(values), bool)
    if len(ordered):
        low = np.flatnonzero(values <= ordered[-1])
        found[low] = ordered[ordered.searchsorted(values[low])] == values[low]
    return found


def mixed(values: Array) -> Array:
    """Scrambles 64-bit numbers, one to one."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = (values ^ values >> 29) * np.uint64(factor)
    return values ^ values >> 31


def combine(*columns: Array) -> Array:
    """One integer a row, equal and ordered as the rows of these non-negative columns are."""
    keys = columns[0].astype(np.int64)
    for column in columns[1:]:
        size = int(column.max(initial=0)) + 1
        if (int(keys.max(initial=0)) + 1) * size >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * size + column
    return keys


def components(count: int, left: Array, right: Array) -> Array:
    """For each of `count` nodes, the lowest node that the edges (left, right) connect it to."""
    roots = np.arange(count)
    while (roots[left] != roots[right]).any():
        ends = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


@dataclass(frozen=True)
class Lists:
    """List i is items[offsets[i]:offsets[i + 1]]. Without `weights`, each item weighs one."""

    cuts: Array | None  # the offsets; None where each list has one item
    items: Array
    weights: Array | None = None

    @classmethod
    def of_sizes(cls, sizes: Array, items: Array, weights: Array | None = None) -> Self:
        return replace(cls.singles(items, weights), cuts=offsets_of(sizes))

    @classmethod
    def singles(cls, items: Array, weights: Array | None = None) -> Self:
        if weights is not None:
            weights = np.ascontiguousarray(weights, np.float32)
        return cls(None, np.ascontiguousarray(items, np.int32), weights)

    @classmethod
    def grouped(cls, owners: Array, count: int, items: Array, weights: Array | None = None) -> Self:
        """`count` lists, each holding the items that it owns, in their order."""
        order = np.argsort(owners, kind="stable")
        sizes = np.bincount(owners, minlength=count)
        return cls.of_sizes(sizes, items[order], None if weights is None else weights[order])

    @classmethod
    def stacked(cls, parts: Sequence["Lists"]) -> Self:
        """The lists of each part, one part after another."""
        weighted = any(part.weights is not None for part in parts)
        return cls.of_sizes(
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.all_weights for part in parts]) if weighted else None,
        )

    def __len__(self) -> int:
        return len(self.items) if self.cuts is None else len(self.cuts) - 1

    @cached_property
    def offsets(self) -> Array:
        return np.arange(len(self) + 1) if self.cuts is None else self.cuts

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Array:
        """The list that each item is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    @property
    def positions(self) -> Array:
        """Each item's place in its list."""
        return np.arange(len(self.items)) - np.repeat(self.offsets[:-1], self.sizes)

    @property
    def all_weights(self) -> Array:
        return np.ones(len(self.items), np.float32) if self.weights is None else self.weights

    def _select(self, offsets: Array | None, chosen: Array) -> "Lists":
        weights = None if self.weights is None else self.weights[chosen]
        return Lists(offsets, self.items[chosen], weights)

    def take(self, lists: Array) -> "Lists":
        if self.cuts is None:
            return self._select(None, lists)
        sizes = self.sizes[lists]
        return self._select(offsets_of(sizes), spans(self.offsets[lists], sizes))

    def keep(self, mask: Array) -> "Lists":
        """The same lists, less the items where `mask` is false."""
        if mask.all():
            return self
        chosen = np.flatnonzero(mask)
        return self._select(np.searchsorted(chosen, self.offsets), chosen)

    def relabel(self, mapping: Array) -> "Lists":
        """Each item i becomes mapping[i], or is dropped where that is negative."""
        items = mapping.astype(np.int32, copy=False).take(self.items)
        return replace(self, items=items).keep(items >= 0)

    def expand(self, parts: "Lists") -> "Lists":
        """Each item i gives way to the items of list i of `parts`; weights multiply."""
        inner = parts.take(self.items)
        weights = inner.weights
        if self.weights is not None:
            weights = inner.all_weights * np.repeat(self.weights, inner.sizes)
        return Lists(inner.offsets[self.offsets], inner.items, weights)

    def join(self, other: "Lists") -> "Lists":
        """Each list followed by its counterpart in `other`."""
        runs = np.column_stack([self.sizes, other.sizes]).ravel()
        own = np.repeat(np.tile([True, False], len(self)), runs)

        def merged(first: Array, second: Array) -> Array:
            values = np.empty(len(own), first.dtype)
            values[own], values[~own] = first, second
            return values

        plain = self.weights is None and other.weights is None
        weights = None if plain else merged(self.all_weights, other.all_weights)
        return Lists(self.offsets + other.offsets, merged(self.items, other.items), weights)

    def fingerprints(self) -> Array:
        """A 64-bit number a list, equal for lists that hold the same items and weights."""
        marks = mixed(self.items.astype(np.uint64) << 32 | self.all_weights.view(np.uint32))
        return self.sums(marks)

    def sums(self, values: Array) -> Array:
        """For each list, the sum of its items' integer `values`."""
        running = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values)])
        return np.diff(running[self.offsets])

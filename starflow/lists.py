"""Ragged lists of integers in flat arrays: the shape of bags, records and answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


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


def combine(*columns: Array) -> Array:
    """One integer a row, equal and ordered as the rows of these non-negative columns are."""
    keys = columns[0].astype(np.int64)
    for column in columns[1:]:
        size = int(column.max(initial=0)) + 1
        if (int(keys.max(initial=0)) + 1) * size >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * size + column
    return keys


@dataclass(frozen=True)
class Lists:
    """List i is items[offsets[i]:offsets[i + 1]]. Without `weights`, each item weighs one."""

    offsets: Array
    items: Array
    weights: Array | None = None

    @classmethod
    def of_sizes(cls, sizes: Array, items: Array, weights: Array | None = None) -> Self:
        if weights is not None:
            weights = weights.astype(np.float32, copy=False)
        return cls(offsets_of(sizes), items.astype(np.int32, copy=False), weights)

    @classmethod
    def singles(cls, items: Array, weights: Array | None = None) -> Self:
        return cls.of_sizes(np.ones(len(items), np.int64), items, weights)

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
        return len(self.offsets) - 1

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

    def _select(self, offsets: Array, chosen: Array) -> "Lists":
        weights = None if self.weights is None else self.weights[chosen]
        return Lists(offsets, self.items[chosen], weights)

    def take(self, lists: Array) -> "Lists":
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
        return Lists(self.offsets, items, self.weights).keep(items >= 0)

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
        mixed = self.items.astype(np.uint64) << 32 | self.all_weights.view(np.uint32)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed = (mixed ^ mixed >> 29) * np.uint64(factor)
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed ^ mixed >> 31)])
        return np.diff(running[self.offsets])

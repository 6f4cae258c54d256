"""Ragged lists of integers in flat arrays: the shape of bags, records and answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import mixed


def offsets_of(sizes: Array) -> Array:
    """Where each list starts, given the lists' sizes, followed by the total."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def spans(starts: Array, sizes: Array) -> Array:
    """The runs start, start + 1, ... of the given sizes, one after another."""
    offsets = offsets_of(sizes)
    return (starts - offsets[:-1]).repeat(sizes) + np.arange(offsets[-1])


@dataclass(frozen=True)
class Ragged:
    """List i is items[offsets[i]:offsets[i + 1]]. Without `weights`, each item weighs one."""

    stored_offsets: Array | None  # None where each list has one item
    items: Array
    weights: Array | None = None

    @classmethod
    def of_sizes(cls, sizes: Array, items: Array, weights: Array | None = None) -> Self:
        plain = cls.singles(items, weights)
        return cls(offsets_of(sizes), plain.items, plain.weights)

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
    def stacked(cls, parts: Sequence["Ragged"]) -> Self:
        """The lists of each part, one part after another."""
        weighted = any(part.weights is not None for part in parts)
        return cls.of_sizes(
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.all_weights for part in parts]) if weighted else None,
        )

    def __len__(self) -> int:
        return len(self.items) if self.stored_offsets is None else len(self.stored_offsets) - 1

    @property
    def offsets(self) -> Array:
        return self._counted if self.stored_offsets is None else self.stored_offsets

    @cached_property
    def _counted(self) -> Array:
        return np.arange(len(self) + 1)

    @cached_property
    def sizes(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Array:
        """The list that each item is in."""
        return np.arange(len(self), dtype=np.int32).repeat(self.sizes)

    @property
    def positions(self) -> Array:
        """Each item's place in its list."""
        return np.arange(len(self.items)) - self.offsets[:-1].repeat(self.sizes)

    @property
    def all_weights(self) -> Array:
        return np.ones(len(self.items), np.float32) if self.weights is None else self.weights

    def _select(self, offsets: Array | None, chosen: Array) -> "Ragged":
        weights = None if self.weights is None else self.weights[chosen]
        return Ragged(offsets, self.items[chosen], weights)

    def take(self, lists: Array) -> "Ragged":
        if self.stored_offsets is None:
            return self._select(None, lists)
        sizes = self.sizes[lists]
        return self._select(offsets_of(sizes), spans(self.offsets[lists], sizes))

    def keep(self, mask: Array) -> "Ragged":
        """The same lists, less the items where `mask` is false."""
        if np.count_nonzero(mask) == len(mask):
            return self
        (chosen,) = mask.nonzero()
        return self._select(chosen.searchsorted(self.offsets), chosen)

    def relabel(self, mapping: Array) -> "Ragged":
        """Each item i becomes mapping[i], or is dropped where that is negative."""
        items = mapping.astype(np.int32, copy=False).take(self.items)
        return Ragged(self.stored_offsets, items, self.weights).keep(items >= 0)

    def expand(self, parts: "Ragged") -> "Ragged":
        """Each item i gives way to the items of list i of `parts`; weights multiply."""
        inner = parts.take(self.items)
        weights = inner.weights
        if self.weights is not None:
            weights = inner.all_weights * np.repeat(self.weights, inner.sizes)
        return Ragged(inner.offsets[self.offsets], inner.items, weights)

    def join(self, other: "Ragged") -> "Ragged":
        """Each list followed by its counterpart in `other`."""
        runs = np.column_stack([self.sizes, other.sizes]).ravel()
        is_first = np.repeat(np.tile([True, False], len(self)), runs)

        def merged(first: Array, second: Array) -> Array:
            values = np.empty(len(is_first), first.dtype)
            values[is_first], values[~is_first] = first, second
            return values

        plain = self.weights is None and other.weights is None
        weights = None if plain else merged(self.all_weights, other.all_weights)
        return Ragged(self.offsets + other.offsets, merged(self.items, other.items), weights)

    def fingerprints(self) -> Array:
        """A 64-bit number a list, equal for lists that hold the same items and weights."""
        marks = mixed(self.items.astype(np.uint64) << 32 | self.all_weights.view(np.uint32))
        return self.sums(marks)

    def sums(self, values: Array) -> Array:
        """For each list, the sum of its items' integer `values`."""
        running = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values)])
        return np.diff(running[self.offsets])

"""Weighted bags of names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import mixed
from starflow.arrays.ragged import Ragged
from starflow.core import Words
from starflow.data.names import (
    TEXT,
    Names,
    as_names,
    encode,
    from_buffers,
    hashes,
    strings,
    to_numpy,
)
from starflow.errors import StarflowError

Bag = str | Iterable[Any] | Mapping[Any, float]


@dataclass(frozen=True)
class Bags:
    """Lists of codes into `names`, which may hold repeats, and names that no bag uses."""

    lists: Ragged
    names: Names
    spellings: Names | None = None  # what n-grams hash in place of the names

    @classmethod
    def of(cls, bags: Iterable[Bag]) -> Self:
        """From plain values. A bag is one name, several, or a mapping of names to weights."""
        names: list[Any] = []
        sizes, weighted = [], []
        for bag in bags:
            start = len(names)
            names.extend([bag] if isinstance(bag, str) or not isinstance(bag, Iterable) else bag)
            sizes.append(len(names) - start)
            if isinstance(bag, Mapping):
                weighted.append((start, list(bag.values())))
        weights = np.ones(len(names), np.float32) if weighted else None
        if weights is not None:
            for start, values in weighted:
                weights[start : start + len(values)] = values
            if not np.isfinite(weights).all():
                raise StarflowError("a weight in a bag is not a finite number")
        distinct, (codes,) = encode([as_names(names)], exact=False)
        return cls(Ragged.of_sizes(np.array(sizes, np.int64), codes, weights), distinct)

    @classmethod
    def of_arrow(cls, column: Any, exact: bool = False) -> "Bags":
        """From an Arrow column of lists of strings. Empty strings are no names."""
        distinct, (codes,) = encode([pc.list_flatten(column).cast(TEXT)], exact)
        sizes = to_numpy(pc.list_value_length(column).fill_null(0))
        bags = cls(Ragged.of_sizes(sizes, codes), distinct)
        return bags.keep(to_numpy(pc.binary_length(distinct)) > 0)

    @classmethod
    def of_words(cls, words: Words) -> "Bags":
        return cls(words.lists, from_buffers(words.names.data, np.asarray(words.names.offsets)))

    def to_words(self) -> Words:
        spellings = None if self.spellings is None else strings(self.spellings)
        return Words(self.lists, strings(self.names), spellings)

    @classmethod
    def stacked(cls, parts: Sequence["Bags"]) -> "Bags":
        if len(parts) == 1:
            return parts[0]
        shifts = np.cumsum([0] + [len(part.names) for part in parts], dtype=np.int32)
        lists = [
            replace(part.lists, items=part.lists.items + shift)
            for part, shift in zip(parts, shifts, strict=False)
        ]
        spellings = [part.spellings for part in parts if part.spellings is not None]
        return cls(
            Ragged.stacked(lists),
            pa.concat_arrays([part.names for part in parts]),
            pa.concat_arrays(spellings) if spellings else None,
        )

    def __len__(self) -> int:
        return len(self.lists)

    def take(self, bags: Array) -> "Bags":
        return replace(self, lists=self.lists.take(bags))

    def keep(self, wanted: Array) -> "Bags":
        """The same bags, less the names where `wanted`, one flag a name, is false."""
        if wanted.all():
            return self
        return replace(self, lists=self.lists.keep(wanted.take(self.lists.items)))

    def counts(self) -> Array:
        """How often each of `names` is in a bag."""
        return np.bincount(self.lists.items, minlength=len(self.names))

    def fingerprints(self) -> Array:
        """A 64-bit number a bag, equal for bags that hold the same names and weights. Model files
        keep these, so they must never change."""
        lists, names = self.lists, hashes(self.names) << 32
        marks = mixed(names[lists.items] | lists.all_weights.view(np.uint32))
        return lists.sums(marks)

    def joined(self, separator: str) -> Names:
        return pc.binary_join(self.to_arrow(), pa.scalar(separator, TEXT))

    def to_arrow(self) -> Any:
        return pa.LargeListArray.from_arrays(self.lists.offsets, self.names.take(self.lists.items))

"""Where held-out answers rank: the table that every evaluator reads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import run_starts
from starflow.arrays.ragged import Ragged
from starflow.data.names import as_names, encode
from starflow.model.model import Model
from starflow.options import Options


@dataclass(frozen=True)
class Ranks:
    """One row for each right answer of each query. Every column is a numpy array.

    A tie is the mean of its best and worst rank. A miss, which could not be ranked, is infinite.
    """

    query: Array  # the same number for the answers of one query
    side: Array  # "tail" or "head"
    relation: Array  # its name, or "" where there is none
    raw: Array  # among all candidates
    filtered: Array  # with the query's other known answers left out
    candidates: Array  # how many competed for `filtered`, the answer included
    raw_candidates: Array
    unseen: Array  # whether the model has no vector for one of the fact's names
    is_raw: bool = False

    def __len__(self) -> int:
        return len(self.query)

    @property
    def rank(self) -> Array:
        """The rank under the chosen protocol."""
        return self.raw if self.is_raw else self.filtered

    @property
    def competitors(self) -> Array:
        """How many competed for `rank`, the answer included."""
        return self.raw_candidates if self.is_raw else self.candidates

    @cached_property
    def position(self) -> Array:
        """The answer's place in the list that a user sees, which holds all the right answers."""
        if self.is_raw:
            return self.raw
        order = np.lexsort([self.filtered, self.query])
        index = np.arange(len(self))
        before = np.empty(len(self))
        before[order] = index - np.maximum.accumulate(index * run_starts(self.query[order]))
        return self.filtered + before

    def _columns(self) -> list[str]:
        return [field.name for field in fields(self) if field.name != "is_raw"]

    def take(self, rows: Array) -> "Ranks":
        return replace(self, **{name: getattr(self, name)[rows] for name in self._columns()})

    def groups(self, column: str) -> dict[str, "Ranks"]:
        """The rows of each side, or of each relation."""
        names, (codes,) = encode([as_names(getattr(self, column).tolist())])
        rows = Ragged.grouped(codes, len(names), np.arange(len(self)))
        parts = zip(names.to_pylist(), np.split(rows.items, rows.offsets[1:-1]), strict=False)
        return {
            name: self.take(members) for name, members in sorted(parts, key=lambda part: part[0])
        }

    @staticmethod
    def stacked(parts: Sequence["Ranks"]) -> "Ranks":
        firsts = np.cumsum([0] + [part.query.max(initial=-1) + 1 for part in parts])
        parts = [replace(p, query=p.query + n) for p, n in zip(parts, firsts, strict=False)]
        columns = [np.concatenate([getattr(p, n) for p in parts]) for n in parts[0]._columns()]
        return replace(parts[0], **dict[str, Any](zip(parts[0]._columns(), columns, strict=True)))


class Evaluator(Options):
    """A metric. With a field `k`, workflows write it as `name@k`."""

    name: ClassVar[str]
    by_query: ClassVar[bool] = False  # whether it needs all of a query's answers together

    @classmethod
    def spelling(cls) -> str:
        return f"{cls.name}@k" if "k" in cls.model_fields else cls.name

    def measure(self, model: Model, ranks: Ranks) -> float:
        """The metric's value for these ranks."""
        raise NotImplementedError(f"the evaluator {self.name} has no `measure` method")

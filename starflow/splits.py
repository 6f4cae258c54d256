"""Data that comes in splits: train and, perhaps, valid and test."""

import copy
from typing import Generic, Self, TypeVar

Rows = TypeVar("Rows")


class SplitData(Generic[Rows]):
    splits: dict[str, Rows]

    def with_splits(self, splits: dict[str, Rows]) -> Self:
        changed = copy.copy(self)
        changed.splits = splits
        return changed

    def as_test(self) -> Self:
        """Data that came in one piece, as held-out data."""
        return self if len(self.splits) > 1 else self.with_splits({"test": self.splits["train"]})

    def training_only(self) -> Self:
        return self.with_splits({"train": self.splits["train"]})

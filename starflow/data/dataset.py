"""What triples and records have in common: rows in splits, which make one task."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

from starflow.arrays.blockwise import Array
from starflow.data.features import Features, Labels

SPLITS = ("train", "valid", "test")
"""The names of the splits."""
DataKind = Literal["links", "records"]


class Rows(Protocol):
    """One split."""

    @property
    def time(self) -> Array | None: ...
    def __len__(self) -> int: ...
    def take(self, rows: Array) -> Self: ...
    def where(self, mask: Array) -> Self: ...


SplitRows = TypeVar("SplitRows", bound=Rows)
DataType = TypeVar("DataType")


class Dataset(ABC, Generic[SplitRows]):
    """Triples or Records: a split `train` and perhaps `valid` and `test`."""

    kind: ClassVar[DataKind]
    namespaces: tuple[str, str]  # of the queries' names, and of the answers'
    splits: dict[str, SplitRows]
    repeats = 0  # rows that were dropped as copies of others

    @abstractmethod
    def merged(self) -> Self:
        """All the splits as one training split."""

    @abstractmethod
    def overlap(self, split: str) -> dict[str, int]:
        """Counts of what a split shares with train. `repeats` is the number of equal rows."""

    @abstractmethod
    def table(self, split: str = "train") -> Any:
        """A split as an Arrow table of names."""

    def with_splits(self, splits: dict[str, SplitRows]) -> Self:
        changed = copy.copy(self)
        changed.splits = splits
        return changed


Data = Dataset[Any] | Features | Labels
"""What an adapter may return."""


def only(kind: type[DataType], data: Mapping[str, object]) -> dict[str, DataType]:
    """The entries of `run.data` that are of one kind."""
    return {name: each for name, each in data.items() if isinstance(each, kind)}


def datasets(data: Mapping[str, object]) -> dict[str, Dataset[Any]]:
    """The entries of `run.data` that are tasks: Triples and Records."""
    return only(Dataset, data)  # type: ignore[type-abstract]

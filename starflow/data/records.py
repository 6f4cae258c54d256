"""Records of bags: labelled text, documents and baskets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among, mixed
from starflow.arrays.ragged import Ragged
from starflow.core import Pairing
from starflow.data.bags import Bag, Bags
from starflow.data.dataset import Dataset
from starflow.data.tokenizer import Tokenizer, at_spaces
from starflow.errors import StarflowError


@dataclass(frozen=True)
class RecordSet:
    """One split. Each record has members and, perhaps, an input that joins every left side.

    Without `groups`, bag i of `members` lists record i's members, each a name such as a label.
    With them, each bag is one member, such as a sentence, and list i of `groups` names record i's.
    """

    members: Bags
    inputs: Bags | None = None
    groups: Ragged | None = None
    weights: Array | None = None
    time: Array | None = None
    source: Any = None  # an Arrow table of the records as they were written

    @classmethod
    def of(
        cls,
        rows: Iterable[tuple[Bag | None, Iterable[Bag] | str]],
        tokenizer: Tokenizer | None = None,
    ) -> Self:
        """From (input, members) pairs of plain values. Members are all names or all bags."""
        tokenizer = tokenizer or at_spaces()
        pairs = [(left, [right] if isinstance(right, str) else list(right)) for left, right in rows]
        inputs = None
        if any(left is not None for left, _ in pairs):
            inputs = tokenizer.bags(() if left is None else left for left, _ in pairs)
        flat = [member for _, members in pairs for member in members]
        if not any(isinstance(member, list | tuple | set | Mapping) for member in flat):
            return cls(Bags.of(members for _, members in pairs), inputs)
        sizes = np.array([len(members) for _, members in pairs])
        return cls(tokenizer.bags(flat), inputs, Ragged.of_sizes(sizes, np.arange(len(flat))))

    @staticmethod
    def stacked(parts: Sequence["RecordSet"]) -> "RecordSet":
        members = Bags.stacked([part.members for part in parts])
        inputs = [part.inputs for part in parts if part.inputs is not None]
        groups = weights = None
        if parts[0].groups is not None:
            sizes = np.concatenate([part.sizes for part in parts])
            groups = Ragged.of_sizes(sizes, np.arange(len(members)))
        if any(part.weights is not None for part in parts):
            weights = np.concatenate(
                [np.ones(len(p), np.float32) if p.weights is None else p.weights for p in parts]
            )
        times = source = None
        if all(part.time is not None for part in parts):
            times = np.concatenate([part.time for part in parts if part.time is not None])
        if all(part.source is not None for part in parts):
            source = pa.concat_tables([part.source for part in parts], promote_options="default")
        return RecordSet(
            members, Bags.stacked(inputs) if inputs else None, groups, weights, times, source
        )

    @property
    def sizes(self) -> Array:
        """How many members each record has."""
        return (self.members.lists if self.groups is None else self.groups).sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: Array) -> "RecordSet":
        columns: list[Any] = [self.inputs, self.weights, self.time, self.source]
        inputs, weights, times, source = (c if c is None else c.take(rows) for c in columns)
        if self.groups is None:
            return RecordSet(self.members.take(rows), inputs, None, weights, times, source)
        groups = self.groups.take(rows)
        renumbered = Ragged.of_sizes(groups.sizes, np.arange(len(groups.items)))
        members = self.members.take(groups.items)
        return RecordSet(members, inputs, renumbered, weights, times, source)

    def where(self, mask: Array) -> "RecordSet":
        return self.take(np.flatnonzero(mask))

    @property
    def contents(self) -> Bags:
        """For each record, the names of all its members."""
        if self.groups is None:
            return self.members
        return replace(self.members, lists=self.groups.expand(self.members.lists))

    def fingerprints(self) -> Array:
        """Equal for records with the same input or, where there is none, the same members."""
        if self.inputs is None:
            return self.contents.fingerprints()
        inputs, has_input = self.inputs.fingerprints(), self.inputs.lists.sizes > 0
        if has_input.all():
            return inputs
        return np.where(has_input, inputs, self.contents.fingerprints())

    def example_fingerprints(self, pairing: Pairing) -> tuple[Array, Array]:
        """A number for each thing that the records teach, and the record that each is from: an
        input with one of its labels or documents or, under other pairings, a whole record."""
        inputs = np.zeros(len(self), np.uint64)
        if self.inputs is not None:
            inputs = mixed(self.inputs.fingerprints())
        if pairing != "input-label":
            return inputs + self.contents.fingerprints(), np.arange(len(self))
        members, lists = self.members, self.groups
        if lists is None:
            lists = members.lists
            members = replace(members, lists=Ragged.singles(np.arange(len(members.names))))
        return inputs[lists.owners] + members.fingerprints()[lists.items], lists.owners

    def repeats(self, fingerprints: Array, pairing: Pairing) -> Array:
        """Which records have an example among these sorted fingerprints."""
        examples, owners = self.example_fingerprints(pairing)
        return np.bincount(owners[is_among(examples, fingerprints)], minlength=len(self)) > 0

    def table(self) -> Any:
        """The records as they were written or, failing that, as their tokens."""
        if self.source is not None:
            return self.source
        columns = {} if self.inputs is None else {"text": self.inputs.joined(" ")}
        if self.groups is None:
            return pa.table(columns | {"label": self.members.joined("|")})
        documents = Bags(self.groups, self.members.joined(" "))
        return pa.table(columns | {"document": documents.joined(" | ")})


class Records(Dataset[RecordSet]):
    """Records, with any given splits, and the pairing that draws examples from them.

    A split is a RecordSet, or an iterable of (input, members) as `RecordSet.of` takes it.

    namespaces: where the inputs' names and the members' names live.
    tokenizer: how inputs, documents and later queries become tokens. By default, at spaces.
    min_count, min_label_count: rarer words and n-grams, and rarer labels, get no vector.
    window: how far the `window` pairing reaches before and after a member.
    subsample: under `window`, members more frequent than this share are often left out.
    words: the weight of a second task that learns each word of the text from its window.
    pool: the documents that a held-out answer is ranked among; by default, the other answers.
    """

    kind = "records"

    def __init__(
        self,
        train: Any,
        *,
        valid: Any = None,
        test: Any = None,
        pairing: Pairing = "input-label",
        namespaces: tuple[str, str] = ("word", "label"),
        tokenizer: Tokenizer | None = None,
        min_count: int = 1,
        min_label_count: int = 1,
        window: tuple[int, int] = (5, 5),
        subsample: float = 0.0,
        words: float = 0.0,
        pool: Bags | None = None,
    ) -> None:
        given = {"train": train, "valid": valid, "test": test}
        self.tokenizer = tokenizer or at_spaces()
        self.splits = {
            split: rows if isinstance(rows, RecordSet) else RecordSet.of(rows, self.tokenizer)
            for split, rows in given.items()
            if rows is not None
        }
        self.pairing, self.namespaces = pairing, namespaces
        self.min_count, self.min_label_count = min_count, min_label_count
        self.window, self.subsample, self.words, self.pool = window, subsample, words, pool
        if pairing == "input-label" and self.splits["train"].inputs is None:
            raise StarflowError("the pairing input-label needs records that have an input")

    @property
    def documents(self) -> bool:
        """Whether the members are bags, not names."""
        return next(iter(self.splits.values())).groups is not None

    def merged(self) -> Self:
        return self.with_splits({"train": RecordSet.stacked([*self.splits.values()])})

    def table(self, split: str = "train") -> Any:
        return self.splits[split].table()

    def overlap(self, split: str) -> dict[str, int]:
        train = self.splits["train"]
        prints = RecordSet.stacked([train, self.splits[split]]).fingerprints()
        return {"repeats": int(np.isin(prints[len(train) :], prints[: len(train)]).sum())}

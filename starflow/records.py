"""Records of bags: labelled text, documents and baskets. And the bags that describe names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from starflow.bags import Bag, Bags
from starflow.errors import StarflowError
from starflow.lists import Array, Lists
from starflow.names import Names, as_names, encode
from starflow.options import Pairing
from starflow.splits import SplitData
from starflow.tokenizer import Tokenizer
from starflow.triples import Triples


@dataclass(frozen=True)
class RecordSet:
    """One split. Each record has members and, perhaps, an input that joins every left side.

    Without `groups`, bag i of `members` lists record i's members, each a name such as a label.
    With them, each bag is one member, such as a sentence, and list i of `groups` names record i's.
    """

    members: Bags
    inputs: Bags | None = None
    groups: Lists | None = None
    weights: Array | None = None

    @classmethod
    def of(cls, rows: Iterable[tuple[Bag | None, Iterable[Bag] | str]]) -> Self:
        """From (input, members) pairs of plain values. Members are all names or all bags."""
        pairs = [(left, [right] if isinstance(right, str) else list(right)) for left, right in rows]
        inputs = None
        if any(left is not None for left, _ in pairs):
            inputs = Bags.of(() if left is None else left for left, _ in pairs)
        flat = [member for _, members in pairs for member in members]
        if not any(isinstance(member, list | tuple | set | Mapping) for member in flat):
            return cls(Bags.of(members for _, members in pairs), inputs)
        sizes = np.array([len(members) for _, members in pairs])
        return cls(Bags.of(flat), inputs, Lists.of_sizes(sizes, np.arange(len(flat))))

    @staticmethod
    def stacked(parts: Sequence["RecordSet"]) -> "RecordSet":
        members = Bags.stacked([part.members for part in parts])
        inputs = [part.inputs for part in parts if part.inputs is not None]
        groups = weights = None
        if parts[0].groups is not None:
            sizes = np.concatenate([part.sizes for part in parts])
            groups = Lists.of_sizes(sizes, np.arange(len(members)))
        if any(part.weights is not None for part in parts):
            weights = np.concatenate(
                [np.ones(len(p), np.float32) if p.weights is None else p.weights for p in parts]
            )
        return RecordSet(members, Bags.stacked(inputs) if inputs else None, groups, weights)

    @property
    def sizes(self) -> Array:
        """How many members each record has."""
        return (self.members.lists if self.groups is None else self.groups).sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: Array) -> "RecordSet":
        inputs = None if self.inputs is None else self.inputs.take(rows)
        weights = None if self.weights is None else self.weights[rows]
        if self.groups is None:
            return RecordSet(self.members.take(rows), inputs, None, weights)
        groups = self.groups.take(rows)
        renumbered = Lists.of_sizes(groups.sizes, np.arange(len(groups.items)))
        return RecordSet(self.members.take(groups.items), inputs, renumbered, weights)

    def fingerprints(self) -> Array:
        """Equal for records with the same input or, where there is none, the same members."""
        if self.inputs is not None and self.inputs.lists.sizes.all():
            return self.inputs.fingerprints()
        if self.groups is None:
            return self.members.fingerprints()
        return replace(self.members, lists=self.groups.expand(self.members.lists)).fingerprints()


class Records(SplitData[RecordSet]):
    """Records, with any given splits, and the pairing that draws examples from them.

    A split is a RecordSet, or an iterable of (input, members) as `RecordSet.of` takes it.

    namespaces: where the inputs' names and the members' names live.
    tokenizer: how the text was split, so that the model can do the same to queries.
    min_count, min_label_count: rarer words and n-grams, and rarer labels, get no vector.
    window: how far the `window` pairing reaches before and after a member.
    subsample: under `window`, members more frequent than this share are often left out.
    words: the weight of a second task that learns each word of the text from its window.
    pool: the documents that a held-out answer is ranked among; by default, the other answers.
    """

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
        self.splits = {
            split: rows if isinstance(rows, RecordSet) else RecordSet.of(rows)
            for split, rows in given.items()
            if rows is not None
        }
        self.pairing, self.namespaces = pairing, namespaces
        self.tokenizer = tokenizer or Tokenizer(tokens="space", normalize="compose")
        self.min_count, self.min_label_count = min_count, min_label_count
        self.window, self.subsample, self.words, self.pool = window, subsample, words, pool
        if pairing == "input-label" and self.splits["train"].inputs is None:
            raise StarflowError("the pairing input-label needs records that have an input")

    @property
    def documents(self) -> bool:
        """Whether the members are bags, not names."""
        return next(iter(self.splits.values())).groups is not None

    def merged(self) -> Self:
        """All the splits as one training split."""
        return self.with_splits({"train": RecordSet.stacked([*self.splits.values()])})

    def overlap(self, split: str) -> dict[str, int]:
        """How many records of a split repeat a training record."""
        train = self.splits["train"]
        prints = RecordSet.stacked([train, self.splits[split]]).fingerprints()
        return {"repeats": int(np.isin(prints[len(train) :], prints[: len(train)]).sum())}


@dataclass(frozen=True)
class Features:
    """A bag of words, tags or attributes for each of some names. A name may come many times.

    A name's vector is its own row plus `weight` times its features' sum over the root of their
    number. With `add_names`, a name that no task has gets a vector from its features alone.
    """

    names: Names
    bags: Bags
    namespaces: tuple[str, str] = ("entity", "word")
    weight: float = 1.0
    tokenizer: Tokenizer = field(
        default_factory=lambda: Tokenizer(tokens="space", normalize="compose")
    )
    min_count: int = 1
    add_names: bool = True

    @classmethod
    def of(cls, bags: Mapping[Any, Bag], **settings: Any) -> Self:
        names, (codes,) = encode([as_names(bags)], exact=False)
        return cls(names.take(codes), Bags.of(bags.values()), **settings)


@dataclass(frozen=True)
class Labels:
    """Readable labels to show beside names, and prefixes that shorten names, as for IRIs."""

    names: Names
    labels: Names
    prefixes: dict[str, str] = field(default_factory=dict)


Data = Triples | Records | Features | Labels

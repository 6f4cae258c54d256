"""Links between named things: the facts of a knowledge graph, ratings, or a network's edges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.errors import StarflowError, did_you_mean
from starflow.lists import Array, combine, run_starts
from starflow.names import TEXT, Names, as_names, encode, find, to_numpy
from starflow.splits import SplitData

ROLES = ("head", "relation", "tail")


@dataclass(frozen=True)
class Facts:
    """One split, as codes. A fact of weight 0 is known, but neither learned nor ranked."""

    head: Array
    tail: Array
    relation: Array | None = None
    weight: Array | None = None
    time: Array | None = None

    def __len__(self) -> int:
        return len(self.head)

    def _columns(self) -> dict[str, Array]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    def take(self, rows: Array) -> "Facts":
        return Facts(**{name: column[rows] for name, column in self._columns().items()})

    @staticmethod
    def stacked(parts: Sequence["Facts"]) -> "Facts":
        """Where only some parts have weights or times, the others' are ones."""
        columns = [part._columns() for part in parts]
        return Facts(**{
            name: np.concatenate([
                own.get(name, np.ones(len(own["head"]), np.float32)) for own in columns
            ])
            for name in set().union(*columns)
        })  # fmt: skip

    @property
    def positive(self) -> "Facts":
        return self if self.weight is None else self.take(self.weight > 0)


def is_blank(names: Names) -> Array:
    return to_numpy(pc.starts_with(names, "_:"))


class Walks(NamedTuple):
    """Random walks over the training edges, drawn anew in each epoch: one from each node."""

    length: int = 40
    window: int = 5


class Triples(SplitData[Facts]):
    """Facts (head, relation, tail), by name, with any given splits.

    A split is an iterable of tuples or of Arrow batches, or an Arrow table. Tuples are (head,
    tail), (head, relation, tail) or (head, relation, tail, weight); tables have such columns, and
    perhaps `time`. A repeated fact counts once, with its weights summed.

    namespaces: where the heads and the tails live.
    symmetric: each link also holds the other way round.
    reverse: heads are learned and ranked too, not only tails.
    pooled: a head is the bag of its tails, as a user may be the bag of their items.
    walks: also learn each node from those near it on random walks.
    target: the relations that splitting, stopping, tuning and metrics serve.
    anonymous: names that start with _: are blank nodes: learned, but never held out or answers.
    exact: keep names byte for byte; otherwise accents are composed, except in IRIs.
    """

    def __init__(
        self,
        train: Any,
        *,
        valid: Any = None,
        test: Any = None,
        namespaces: tuple[str, str] = ("entity", "entity"),
        symmetric: bool = False,
        reverse: bool = True,
        pooled: bool = False,
        walks: Walks | None = None,
        target: Sequence[str] = (),
        anonymous: bool = False,
        exact: bool = False,
    ) -> None:
        self.namespaces, self.symmetric, self.pooled = namespaces, symmetric, pooled
        self.walks, self.anonymous = walks, anonymous
        given = {"train": train, "valid": valid, "test": test}
        tables = {split: _table(rows) for split, rows in given.items() if rows is not None}
        related = any("relation" in table.column_names and len(table) for table in tables.values())
        homes = dict(zip(("head", "tail"), namespaces, strict=True))
        homes |= {"relation": "relation"} if related else {}
        self.reverse = symmetric or (reverse and related)
        if "relation" in namespaces or any(name.startswith("~") for name in namespaces):
            raise StarflowError("the namespace `relation`, and those that start with ~, are taken")
        if (symmetric or walks) and namespaces[0] != namespaces[1]:
            raise StarflowError("undirected links and walks need both ends in one namespace")
        if any(role not in table.column_names for table in tables.values() for role in homes):
            raise StarflowError(f"each split needs the columns {', '.join(homes)}")

        self.names: dict[str, Names] = {}
        columns: dict[str, dict[str, Array]] = {split: {} for split in tables}
        for namespace in dict.fromkeys(homes.values()):
            places = [(s, role) for s in tables for role in homes if homes[role] == namespace]
            names, codes = encode([tables[s][role].cast(TEXT) for s, role in places], exact)
            if pc.min(pc.binary_length(names)).as_py() == 0:
                raise StarflowError(f"a name in the namespace {namespace!r} is empty")
            self.names[namespace] = names
            for (split, role), column in zip(places, codes, strict=True):
                columns[split][role] = column
        self.splits = {
            split: self._distinct(Facts(**columns[split], **_numbers(table)))
            for split, table in tables.items()
        }
        self.repeats = sum(len(tables[split]) - len(self.splits[split]) for split in tables)
        self.target = self._relation_codes(target) if target else None

    def _relation_codes(self, wanted: Sequence[str]) -> Array:
        relations = self.names["relation"] if "relation" in self.names else as_names([])
        codes = find(as_names(wanted), relations)
        if (codes < 0).any():
            name = wanted[int(codes.argmin())]
            hint = did_you_mean(name, relations.to_pylist())
            raise StarflowError(f"the target {name!r} is no relation of this data{hint}")
        return codes

    def _keys(self, facts: Facts, pairs: bool = False) -> Array:
        """Equal for the same fact or, with `pairs`, for the same two ends in either order."""
        ends = [facts.head, facts.tail]
        if self.symmetric or (pairs and self.namespaces[0] == self.namespaces[1]):
            ends = [np.minimum(*ends), np.maximum(*ends)]
        return combine(*ends, *([] if pairs or facts.relation is None else [facts.relation]))

    def _distinct(self, facts: Facts) -> Facts:
        keys = self._keys(facts)
        if run_starts(np.sort(keys)).all():
            return facts
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        if facts.weight is not None:
            facts = replace(facts, weight=np.bincount(group, facts.weight)[group].astype("f4"))
        return facts.take(np.sort(first))

    def merged(self) -> Self:
        """All the splits as one training split."""
        return self.with_splits({"train": self._distinct(Facts.stacked([*self.splits.values()]))})

    def targeted(self, facts: Facts) -> Array:
        """Which facts are to be ranked."""
        wanted = np.ones(len(facts), bool) if facts.weight is None else facts.weight > 0
        if self.target is not None and facts.relation is not None:
            wanted &= np.isin(facts.relation, self.target)
        if self.anonymous:
            blank = is_blank(self.names[self.namespaces[0]])
            wanted &= ~blank[facts.head] & ~blank[facts.tail]
        return wanted

    def overlap(self, split: str) -> dict[str, int]:
        """How many facts of a split repeat a training fact, or join the same two names."""
        size = len(self.splits["train"])
        both, counts = Facts.stacked([self.splits["train"], self.splits[split]]), {}
        for kind in ("repeats", "pairs"):
            keys = self._keys(both, pairs=kind == "pairs")
            seen, held = np.sort(keys[:size]), keys[size:]
            counts[kind] = int((seen.searchsorted(held, "right") > seen.searchsorted(held)).sum())
        return counts

    def table(self, split: str = "train") -> Any:
        """A split as an Arrow table of names."""
        homes = {"head": self.namespaces[0], "relation": "relation", "tail": self.namespaces[1]}
        columns = self.splits[split]._columns()
        named = {r: self.names[homes[r]].take(columns.pop(r)) for r in ROLES if r in columns}
        return pa.table(named | columns)


def _table(rows: Iterable[Any]) -> Any:
    if isinstance(rows, pa.Table):
        return rows
    rows = iter(rows)
    first = next(rows, None)
    if first is None:
        return pa.table(dict.fromkeys(ROLES, as_names([])))
    if isinstance(first, pa.RecordBatch):
        return pa.Table.from_batches(chain([first], rows))
    rows = [first, *rows]
    width = 0 if isinstance(first, str) else len(first)
    roles = {2: ("head", "tail"), 3: ROLES, 4: (*ROLES, "weight")}.get(width, ())
    if not roles or set(map(len, rows)) != {width}:
        at = next((i for i, row in enumerate(rows) if len(row) != width), 0)
        raise StarflowError(f"row {at + 1} is {rows[at]!r}; expected (head, relation, tail)")
    columns = {role: [row[i] for row in rows] for i, role in enumerate(roles)}
    return pa.table({r: c if r == "weight" else as_names(c) for r, c in columns.items()})


def _numbers(table: Any) -> dict[str, Array]:
    numbers = {
        name: to_numpy(table[name].cast(kind, safe=False).fill_null(np.nan))
        for name, kind in (("weight", pa.float32()), ("time", pa.float64()))
        if name in table.column_names
    }
    if "weight" in numbers:
        wrong = ~(np.isfinite(numbers["weight"]) & (numbers["weight"] >= 0))
        if wrong.any():
            raise StarflowError(f"row {wrong.argmax() + 1}: a weight must be a number, 0 or more")
    return numbers

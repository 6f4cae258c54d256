"""Facts as codes, and how rows of names become them, a block at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import mixed
from starflow.core import NameIndex
from starflow.data.names import (
    MISSING,
    Names,
    as_names,
    buffers,
    from_buffers,
    recomposed,
    to_numpy,
)
from starflow.errors import StarflowError

ROLES = ("head", "relation", "tail")
_NAMED = 2**20  # rows named at a time: always so many, so that codes depend on the rows alone


@dataclass(frozen=True)
class Facts:
    """One split of a `Triples`, as parallel arrays with an entry for each fact.

        facts = triples.splits["train"]
        triples.names["entity"].take(facts.head)  # the heads' names

    `head`, `relation` and `tail` are codes: positions in `Triples.names`. A fact of weight 0, such
    as a low rating, is left out of predictions as known, but is neither learned nor measured.
    """

    head: Array
    tail: Array
    relation: Array | None = None
    weight: Array | None = None
    time: Array | None = None

    def __len__(self) -> int:
        return len(self.head)

    def columns(self) -> dict[str, Array]:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in columns.items() if column is not None}

    def _like(self, columns: Iterable[Array]) -> "Facts":
        return Facts(**dict(zip(self.columns(), columns, strict=True)))

    def take(self, rows: Array | slice) -> "Facts":
        return self._like(column[rows] for column in self.columns().values())

    def blocks(self) -> Iterator["Facts"]:
        return map(self.take, blockwise.blocks(len(self)))

    def where(self, mask: Array) -> "Facts":
        return Facts.joined(
            self.take(rows).take(mask[rows]) for rows in blockwise.blocks(len(self))
        )

    @staticmethod
    def joined(parts: Iterable["Facts"]) -> "Facts":
        """One or more parts with the same columns."""
        first = next(parts := iter(parts))
        return first._like(
            blockwise.joined([*part.columns().values()] for part in chain([first], parts))
        )

    @staticmethod
    def stacked(parts: Sequence["Facts"]) -> "Facts":
        """Where only some parts have weights or times, the others' are ones."""
        kinds = {name: block.dtype for part in parts for name, block in part.columns().items()}
        return Facts.joined(
            replace(
                block, **{n: np.ones(len(block), kinds[n]) for n in kinds.keys() - block.columns()}
            )
            for part in parts
            for block in part.blocks()
        )

    @property
    def positive(self) -> "Facts":
        if self.weight is None:
            return self
        return self.where(blockwise.apply(lambda weight: weight > 0, self.weight))

    def bins(self) -> Iterator[tuple[Array, "Facts"]]:
        """About a block of facts at a time, with their rows. The same two ends share a bin."""
        count = blockwise.bins_for(len(self))

        def batch(rows: slice) -> tuple[Array, list[Array]]:
            block = self.take(rows)
            bins = mixed((block.head + block.tail).astype(np.uint64)) % count
            return bins, [np.arange(rows.start, rows.stop), *block.columns().values()]

        for rows, *columns in blockwise.partitioned(map(batch, blockwise.blocks(len(self))), count):
            yield rows, self._like(columns)

    def beside(self, others: "Facts", names: int) -> Iterator[tuple["Facts", "Facts"]]:
        """Bins of the `others` and of these facts. Any two that join the same ends share a bin.
        The ends' codes are below `names`."""
        used = np.zeros(names, bool)
        for block in self.blocks():
            used[block.head] = used[block.tail] = True
        near = Facts.joined(b.take(used[b.head] & used[b.tail]) for b in others.blocks())
        for rows, part in Facts.stacked([near, self]).bins():
            size = rows.searchsorted(len(near))
            yield part.take(slice(size)), part.take(slice(size, None))


def homes_of(namespaces: tuple[str, str]) -> dict[str, str]:
    """Each role's namespace."""
    return {"head": namespaces[0], "tail": namespaces[1], "relation": "relation"}


def encoded(
    splits: dict[str, Any], namespaces: tuple[str, str], exact: bool
) -> tuple[dict[str, Names], dict[str, Facts]]:
    """Each namespace's names, and each split's facts. `Triples` describes the arguments."""
    homes = homes_of(namespaces)
    indexes: dict[str, NameIndex] = defaultdict(NameIndex)

    def coded(rows: Any) -> Iterator[Facts]:
        kinds = set()
        for i, table in enumerate(_blocks(rows)):
            if not {"head", "tail"} <= set(table.column_names):
                raise StarflowError("each split needs the columns head, tail")
            columns = _numbers(table, i * _NAMED)
            for role in (role for role in homes if role in table.column_names):
                if (column := as_names(table[role])).null_count:
                    raise StarflowError(MISSING)
                columns[role] = indexes[homes[role]].codes(*buffers(column), add=True)
            kinds.add(frozenset(columns))
            if len(kinds) > 1:
                raise StarflowError(f"from row {i * _NAMED + 1}, the facts have other columns")
            yield Facts(**columns)

    facts = {split: Facts.joined(coded(rows)) for split, rows in splits.items()}
    for split, each in facts.items():
        if each.time is not None and np.isnan(each.time).all():
            facts[split] = replace(each, time=None)
    if not len(indexes["relation"]):
        del indexes["relation"]
        facts = {split: replace(each, relation=None) for split, each in facts.items()}
    elif any(each.relation is None for each in facts.values()):
        raise StarflowError("each split needs the columns head, tail, relation")

    names = {namespace: from_buffers(*index.buffers()) for namespace, index in indexes.items()}
    for namespace, each in names.items():
        if pc.min(pc.binary_length(each)).as_py() == 0:
            raise StarflowError(f"a name in the namespace {namespace!r} is empty")
        if not exact and (merged := recomposed(each)):
            names[namespace], codes = merged
            for split, old in facts.items():
                roles = [role for role in homes if homes[role] == namespace]
                facts[split] = replace(
                    old, **{role: blockwise.apply(codes.take, getattr(old, role)) for role in roles}
                )
    return names, facts


def _blocks(rows: Any) -> Iterator[Any]:
    """Tables of `_NAMED` rows, and then the rest. There is always one."""
    waiting: list[Any] = []
    size = total = 0
    for table in _tables(rows):
        waiting.append(table)
        size, total = size + len(table), total + len(table)
        while size > _NAMED:
            whole = pa.concat_tables(waiting, promote_options="permissive")
            yield whole[:_NAMED]
            waiting, size = [whole[_NAMED:]], size - _NAMED
    empty = pa.table(dict.fromkeys(ROLES, as_names([])))
    yield pa.concat_tables(waiting, promote_options="permissive") if total else empty


def _tables(rows: Any) -> Iterator[Any]:
    rows = iter([rows] if isinstance(rows, pa.Table) else rows)
    if (first := next(rows, None)) is None:
        return
    rows = chain([first], rows)
    if isinstance(first, pa.RecordBatch | pa.Table):
        yield from (each if isinstance(each, pa.Table) else pa.table(each) for each in rows)
        return
    width, done = 0 if isinstance(first, str) else len(first), 0
    roles = {2: ("head", "tail"), 3: ROLES, 4: (*ROLES, "weight")}.get(width, ())
    while some := list(islice(rows, _NAMED)):
        if not roles or set(map(len, some)) != {width}:
            at = next((i for i, row in enumerate(some) if len(row) != width), 0)
            raise StarflowError(
                f"row {done + at + 1} is {some[at]!r}; expected (head, relation, tail)"
            )
        columns = {role: [row[i] for row in some] for i, role in enumerate(roles)}
        yield pa.table(
            {r: each if r == "weight" else as_names(each) for r, each in columns.items()}
        )
        done += len(some)


def _numbers(table: Any, first: int) -> dict[str, Array]:
    numbers = {
        name: to_numpy(table[name].cast(kind, safe=False).fill_null(np.nan))
        for name, kind in (("weight", pa.float32()), ("time", pa.float64()))
        if name in table.column_names
    }
    if "weight" in numbers:
        wrong = ~(np.isfinite(numbers["weight"]) & (numbers["weight"] >= 0))
        if wrong.any():
            row = first + wrong.argmax() + 1
            raise StarflowError(f"row {row}: a weight must be a number, 0 or more")
    return numbers

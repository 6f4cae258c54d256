"""What reading gives: batches of columns by role, with the layout of their source."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import Array, Names, Reading, concatenated, to_numpy
from starflow_plugins.reading.cells import LIST_SEPARATOR
from starflow_plugins.reading.dialects import Dialect, by_banner, says
from starflow_plugins.reading.lines import Lines
from starflow_plugins.reading.roles import Roles, dialect_of, find_roles
from starflow_plugins.reading.schema import Columns, Row, TableOptions, TableSchema


@dataclass(frozen=True)
class Layout:
    """How one source is read."""

    header: Row | None
    roles: Roles
    sample: Columns
    dialect: Dialect
    banner: str = ""

    @classmethod
    def of(
        cls,
        header: Row | None,
        sample: Columns,
        lines: Lines,
        schema: TableSchema,
        options: TableOptions,
        banner: str = "",
    ) -> Self:
        """From the source's first rows, which are at `lines`."""
        dialect = by_banner(banner) or dialect_of(header or [], sample, schema) or Dialect("")
        try:
            roles = find_roles(header, sample, schema, options, dialect.order)
        except StarflowError as error:
            raise lines.error(0, str(error)) from None
        return cls(header, roles, sample, dialect, banner)

    def headings(self, role: str) -> list[str]:
        """Without a header, the columns' numbers from 1."""
        return [self.header[i] if self.header else str(i + 1) for i in self.roles[role]]

    @cached_property
    def unused(self) -> dict[str, Sequence[str]]:
        """The named columns that have no role, with their first values."""
        taken = set(chain(*self.roles.values()))
        return {n: self.sample[i] for i, n in enumerate(self.header or ()) if n and i not in taken}

    @property
    def directed(self) -> bool:
        return says(self.dialect.directed, self.banner)

    def id_space(self, role: str) -> str | None:
        """Where a file numbers two sets of nodes separately, the set that this role is from."""
        if says(self.dialect.bipartite, self.banner):
            return {"head": "row", "tail": "column"}.get(role)
        found = self.dialect.id_space and re.search(self.dialect.id_space, self.headings(role)[0])
        return found[1] if found else None


@dataclass(frozen=True)
class Table:
    """Some rows. `parts` has each role's columns, and `lines` says where each row came from."""

    parts: dict[str, list[Names]]
    lines: Lines
    layout: Layout

    @cached_property
    def columns(self) -> dict[str, Names]:
        """One for each role. Where a role has several, their cells are joined as a list."""
        return {
            role: parts[0] if len(parts) == 1 else concatenated(parts, LIST_SEPARATOR)
            for role, parts in self.parts.items()
        }

    @staticmethod
    def joined(batches: Iterable["Table"]) -> Iterator["Table"]:
        """A source's batches as one table, or one for each run of them with the same header."""
        for _, run in groupby(batches, lambda table: table.layout.header):
            tables = list(run)
            first = tables[0]
            parts = {
                role: [pa.concat_arrays([t.parts[role][i] for t in tables]) for i in range(len(at))]
                for role, at in first.parts.items()
            }
            yield Table(parts, Lines.whole(table.lines for table in tables), first.layout)

    def __len__(self) -> int:
        return len(self.lines)

    def without(self, unwanted: Array, reading: Reading, reason: str) -> "Table":
        if not unwanted.any():
            return self
        parts = {role: [c.filter(~unwanted) for c in each] for role, each in self.parts.items()}
        return replace(self, parts=parts, lines=self.lines.without(unwanted, reading, reason))

    def rejecting(
        self, bad: Array, options: TableOptions, reading: Reading, reason: str, fault: str
    ) -> "Table":
        """Without the bad rows, if `options` allow any. The first has this `fault`."""
        if bad.any():
            options.reject(reading, reason, 0, self.lines.place(int(bad.argmax())), fault)
        return self.without(bad, reading, reason)

    def empty(self, role: str) -> Array:
        return to_numpy(pc.binary_length(self.columns[role])) == 0

    def numbers(self, role: str) -> Array:
        """Of a role among the schema's `numbers`. NaN where a cell may be empty, and is."""
        return to_numpy(self.columns[role])

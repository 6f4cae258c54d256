"""Tables from any source, with their values checked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import Reading, concatenated, to_numpy
from starflow_plugins.reading import values
from starflow_plugins.reading.cells import as_cells
from starflow_plugins.reading.columns import Batch, parquet_batches, python_batches
from starflow_plugins.reading.files import File, opened
from starflow_plugins.reading.formats import detect_format
from starflow_plugins.reading.json_rows import json_batches
from starflow_plugins.reading.roles import spelt
from starflow_plugins.reading.rows import RowReader
from starflow_plugins.reading.schema import SAMPLE, TableOptions, TableSchema
from starflow_plugins.reading.tables import Layout, Table

_MAY_BE_EMPTY = ("time", "truth", "negated", "direction")
_READ_BY = dict.fromkeys([".rdf", ".ttl", ".jsonld"], "triples")
_READ_BY |= dict.fromkeys([".graphml", ".gexf", ".pajek"], "graph")


@dataclass(frozen=True)
class _Reader:
    schema: TableSchema
    options: TableOptions
    reading: Reading
    gaps: Sequence[str]

    def tables(self, source: Any) -> Iterator[Table]:
        if not isinstance(source, File):
            return self._of_columns(python_batches(source, self.schema))
        form = detect_format(source)
        if form in _READ_BY:
            raise StarflowError(f"{source.source} is no table; it is read by `{_READ_BY[form]}`")
        if form == ".json":  # each batch may have keys of its own
            batches = json_batches(source, self.schema, self.options, self.reading)
            return chain.from_iterable(self._of_columns([batch]) for batch in batches)
        if form == ".parquet":
            return self._of_columns(parquet_batches(source))
        rows = RowReader(self.schema, self.options, self.reading)
        return rows.sheet(source) if form == ".xlsx" else rows.delimited(source)

    def _of_columns(self, batches: Iterable[Batch]) -> Iterator[Table]:
        layout = None
        for named, lines in (batch for batch in batches if len(batch[1])):
            columns = list(named.values())
            if layout is None:
                header = None if all(isinstance(k, int) for k in named) else list(map(str, named))
                sample = [as_cells(column[:SAMPLE]).to_pylist() for column in columns]
                layout = Layout.of(header, sample, lines, self.schema, self.options)
            parts = {role: [as_cells(columns[i]) for i in at] for role, at in layout.roles.items()}
            yield Table(parts, lines, layout)

    def _with_numbers(self, table: Table, role: str) -> Table:
        texts, lowest, layout = table.columns[role], self.schema.numbers[role], table.layout
        numbers = values.as_numbers(texts)
        bad = ~((lowest <= numbers) & (np.abs(numbers) <= np.finfo(np.float32).max))
        bad &= ~table.empty(role)
        table = replace(table, parts=table.parts | {role: [pa.array(numbers)]})
        if not bad.any():
            return table
        text = texts[int(bad.argmax())].as_py()
        fault = f"the {role} {text!r:.40} {values.fault_of(text, lowest)}"
        if role not in self.schema.required:
            others = {r: at for r, at in layout.roles.items() if r != role}
            fault += f"; if the column is no {role}, set {spelt(others, None, len(layout.sample))}"
        return table.rejecting(bad, self.options, self.reading, f"has no usable {role}", fault)

    def checked(self, table: Table) -> Table:
        """With its numbers parsed, its ids in their spaces, and no row that lacks a value."""
        layout, roles, reading = table.layout, list(table.parts), self.reading
        if layout.dialect.mixed:
            table = table.without(table.empty(roles[0]), reading, "is of another kind")
        if layout.dialect.literal and "tail" in roles:
            literal = pc.match_substring_regex(table.columns["tail"], layout.dialect.literal)
            table = table.without(to_numpy(literal), reading, "has a literal for its tail")
        for role in (r for r in roles if r not in (*self.schema.prose, *self.gaps, *_MAY_BE_EMPTY)):
            reason, fault = f"has no {role}", f"the {role} is empty"
            table = table.rejecting(table.empty(role), self.options, reading, reason, fault)
        for role in (role for role in roles if role in self.schema.numbers):
            table = self._with_numbers(table, role)
        spaces = {role: space for role in roles if (space := layout.id_space(role))}
        ids = {r: [concatenated([space, table.columns[r]], ":")] for r, space in spaces.items()}
        return replace(table, parts=table.parts | ids)


def _describe(table: Table, reading: Reading) -> None:
    layout = table.layout
    roles = [
        f"{role} = {'' if layout.header else 'column '}{' + '.join(layout.headings(role)):.60} "
        f"({parts[0][0].as_py()!r:.40})"
        for role, parts in table.parts.items()
    ]
    reading.note(f"{layout.dialect.name or 'the'} roles: {', '.join(roles)}")
    if layout.unused:
        reading.note(f"columns that are not used: {', '.join(layout.unused):.200}")


def read_tables(
    sources: Iterable[Any],
    schema: TableSchema,
    options: TableOptions,
    reading: Reading,
    gaps: Sequence[str] = (),
) -> Iterator[Table]:
    """Batches of rows. An empty field makes a bad row, except in prose, times and `gaps`."""
    reader, last = _Reader(schema, options, reading, gaps), None
    for source in opened(sources):
        for table in filter(len, map(reader.checked, reader.tables(source))):
            layout = table.layout
            differing = layout.roles.keys() ^ (last or layout).roles.keys()
            if last and not schema.rest and differing - {"truth", "negated"}:
                before = ", ".join(last.roles)
                raise table.lines.error(0, f"the rows before had other columns: {before}")
            if not last or (layout.header, layout.roles) != (last.header, last.roles):
                _describe(table, reading)
            last = layout
            yield table

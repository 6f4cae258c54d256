"""Tables from any source, as batches of columns by role."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import Array, Names, Reading, concatenated, to_numpy
from starflow_plugins.reading import dialects, formats, layout, values
from starflow_plugins.reading.dialects import Dialect, says
from starflow_plugins.reading.fields import SPACES, Rows, split
from starflow_plugins.reading.files import File, opened
from starflow_plugins.reading.formats import LIST_SEPARATOR, Batch, as_cells
from starflow_plugins.reading.json_rows import json_batches
from starflow_plugins.reading.lines import Lines, read_lines
from starflow_plugins.reading.roles import Roles, chosen_by, dialect_of, find_roles, spelt
from starflow_plugins.reading.schema import SAMPLE, Columns, Row, TableOptions, TableSchema

_COMMENT = re.compile(r"[#%]([ #%]|$)|sep=.$|\s*$")
_MAY_BE_EMPTY = ("time", "truth", "negated", "direction")
_NO_TABLES = {"triples": ".rdf .ttl .jsonld", "graph": ".graphml .gexf .pajek"}


@dataclass(frozen=True)
class Layout:
    """How one source is read."""

    header: Row | None
    roles: Roles
    sample: Columns
    dialect: Dialect
    banner: str = ""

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

    def empty(self, role: str) -> Array:
        return to_numpy(pc.binary_length(self.columns[role])) == 0

    def numbers(self, role: str) -> Array:
        """Of a role among the schema's `numbers`. NaN where a cell may be empty, and is."""
        return to_numpy(self.columns[role])


@dataclass(frozen=True)
class _Reader:
    schema: TableSchema
    options: TableOptions
    reading: Reading
    gaps: Sequence[str]

    def tables(self, source: Any) -> Iterator[Table]:
        if not isinstance(source, File):
            return self._of_columns(formats.python_batches(source, self.schema))
        form = formats.detect_format(source)
        for adapter in (name for name, forms in _NO_TABLES.items() if form in forms.split()):
            raise StarflowError(f"{source.source} is no table; it is read by `{adapter}`")
        if form == ".json":  # each batch may have keys of its own
            batches = json_batches(source, self.schema, self.options, self.reading)
            return chain.from_iterable(self._of_columns([batch]) for batch in batches)
        if form == ".parquet":
            return self._of_columns(formats.parquet_batches(source))
        if form == ".xlsx":
            return self._of_rows(iter([formats.sheet_rows(source, self.options.sheet)]), "cells")
        return self._delimited(source)

    def _layout(
        self, header: Row | None, sample: Columns, lines: Lines, banner: str = ""
    ) -> Layout:
        dialect = dialects.by_banner(banner) or dialect_of(header or [], sample, self.schema)
        dialect = dialect or Dialect("")
        try:
            roles = find_roles(header, sample, self.schema, self.options, dialect.order)
        except StarflowError as error:
            raise lines.error(0, str(error)) from None
        return Layout(header, roles, sample, dialect, banner)

    def _of_columns(self, batches: Iterable[Batch]) -> Iterator[Table]:
        found = None
        for named, lines in (batch for batch in batches if len(batch[1])):
            columns = list(named.values())
            if found is None:
                header = None if all(isinstance(k, int) for k in named) else list(map(str, named))
                sample = [as_cells(column[:SAMPLE]).to_pylist() for column in columns]
                found = self._layout(header, sample, lines)
            parts = {role: [as_cells(columns[i]) for i in at] for role, at in found.roles.items()}
            yield Table(parts, lines, found)

    def _delimited(self, file: File) -> Iterator[Table]:
        batches, above = read_lines(file, self.options.encoding), []
        for lines in batches:
            while len(lines) and _COMMENT.match(text := lines.texts[0].as_py()):
                self.reading.skip("comment" if text.strip() else "blank", 1, lines.place(0))
                above.append(text)
                lines = lines[1:]
            if len(lines):
                break
        else:
            return
        banner = "\n".join([str(file.source).rpartition("/")[2], *above, lines.texts[0].as_py()])
        if (dialect := dialects.by_banner(banner)) and dialect.size_line:
            lines = lines[1:]
        if not len(first := lines[:SAMPLE]):
            return
        chosen = chosen_by(self.options, self.schema)
        stated = next((text[4:] for text in above if text.startswith("sep=")), None)
        separator = (
            self.options.separator or stated or (dialect and SPACES)
        )  # tabs too, under a banner
        separator = separator or layout.find_separator(first, file.ending, self.schema, chosen)
        sample = next(split([first], separator)).sample()
        width = layout.usual([len(row) for row in sample if any(row)])
        dialect = dialect_of(sample[0], [], self.schema)
        quotes = not (dialect and dialect.literal and separator == "\t")
        rows = split(chain([lines], batches), separator, width, quotes)
        yield from self._of_rows(rows, layout.SEPARATORS.get(separator, repr(separator)), banner)

    def _of_rows(self, batches: Iterator[Rows], between: str, banner: str = "") -> Iterator[Table]:
        first = next(batches)
        sample = first.sample()
        width = layout.usual([len(row) for row in sample if any(row)])
        data = [any(row) and (len(row) == width or row[0][:1] not in ("#", "%")) for row in sample]
        rows = [row for row, is_data in zip(sample, data, strict=True) if is_data]
        lines, header = first.lines[:SAMPLE][np.array(data, bool)], None
        if not rows:
            return
        chosen = chosen_by(self.options, self.schema)
        at = layout.find_header(rows, lines, self.schema, chosen, self.options.header)
        if at is not None:
            start = int(np.flatnonzero(data)[at])
            self.reading.skip("above the header", at, lines.place(0))
            self.reading.skip(
                "blank", start - at, first.lines.place(data.index(False) if start > at else 0)
            )
            header, rows, lines, first = rows[at], rows[at + 1 :], lines[at:], first[start + 1 :]
            width = len(header)
        elif self.schema.uneven and not chosen and not dialects.by_banner(banner):
            lengths = [sum(map(bool, row)) for row in rows]
            if len(set(lengths)) > 2 and lengths.count(layout.usual(lengths)) < 0.9 * len(rows):
                raise lines.error(0, f"the rows differ in length; {self.schema.uneven}")
        columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(width)]
        found = self._layout(header, columns, lines, banner)
        where = f"the header is {lines.place(0)}" if header else f"{lines.source} has no header"
        self.reading.note(f"{where}, with {between} between the fields")
        for batch in chain([first], batches):
            yield self._even(batch, found, between)

    def _even(self, rows: Rows, found: Layout, between: str) -> Table:
        """The rows that have the table's width, less blank ones and any repeated header."""
        cells, lines = pc.utf8_trim_whitespace(rows.fields.values), rows.lines
        offsets = to_numpy(rows.fields.offsets).astype(np.int64)
        starts, sizes, width = offsets[:-1], np.diff(offsets), len(found.sample)
        least = 1 + max(chain(*found.roles.values()), default=0)
        if found.header and not self.schema.prose:
            least = max(least, *(i + 1 for i, heading in enumerate(found.header) if heading))
        if found.header and self.schema.rest and between == "tabs":
            least = 1  # writers of node tables often leave out the empty cells at a row's end
        filled = to_numpy(pc.binary_length(cells)) > 0
        running = np.arange(len(cells) + 1) if filled.all() else np.append(0, np.cumsum(filled))
        blank, long = np.diff(running[offsets]) == 0, sizes > width
        long[long] = running[offsets[1:][long]] > running[starts[long] + width]
        may_be_long = not found.header and not self.schema.prose
        wrong = ~blank & ((sizes < least) | (long & (not may_be_long or not self.options.columns)))
        if (dropped := blank | wrong).any():
            marked = pc.match_substring_regex(lines.texts, "^[#%]").fill_null(False)
            comments = wrong & to_numpy(marked)
            lines.without(blank, self.reading, "blank")
            lines.without(comments, self.reading, "comment")
            if (wrong := wrong & ~comments).any():
                row = int(wrong.argmax())
                fault = (
                    f"expected {width} fields separated by {between}, found {sizes[row]}: "
                    f"{lines.texts[row].as_py()!r:.80}"
                )
                if long[row] and may_be_long:
                    fault += f"; to pass over more fields, set {spelt(found.roles, None, width)}"
                    fault += f"; {self.schema.uneven}" if self.schema.uneven else ""
                reason = "has too few or too many fields"
                self.options.reject(self.reading, reason, wrong.sum(), lines.place(row), fault)
            starts, sizes, lines = starts[~dropped], sizes[~dropped], lines[~dropped]

        def column(i: int) -> Names:
            if (sizes > i).all():
                return cells.take(starts + i)
            self.reading.note(
                f"short rows, as at {lines.place(int(sizes.argmin()))}, end in empty cells"
            )
            return cells.take(pa.array(starts + i, mask=sizes <= i)).fill_null("")

        parts = {role: list(map(column, at)) for role, at in found.roles.items()}
        table = Table(parts, lines, found)
        for role in (role for role in parts if rows.span_lines and role not in self.schema.prose):
            # Two stray quotes may have made one name of several rows.
            joined = to_numpy(pc.match_substring_regex(table.columns[role], r"\n.*[,;|\t]"))
            fault = f"a quote in the {role} runs over the next row"
            table = self._rejected(table, joined, "spans rows", fault)
        if found.header:  # as where files were joined end to end
            same = [to_numpy(pc.equal(table.parts[r][0], found.headings(r)[0])) for r in parts]
            table = table.without(np.all(same, axis=0), self.reading, "repeats the header")
        return table

    def _rejected(self, table: Table, bad: Array, reason: str, fault: str) -> Table:
        """Without the bad rows, of which the first has this fault."""
        if bad.any():
            self.options.reject(
                self.reading, reason, 0, table.lines.place(int(bad.argmax())), fault
            )
        return table.without(bad, self.reading, reason)

    def _with_numbers(self, table: Table, role: str) -> Table:
        texts, lowest, found = table.columns[role], self.schema.numbers[role], table.layout
        numbers = values.as_numbers(texts)
        bad = ~((lowest <= numbers) & (np.abs(numbers) <= np.finfo(np.float32).max))
        bad &= ~table.empty(role)
        table = replace(table, parts=table.parts | {role: [pa.array(numbers)]})
        if not bad.any():
            return table
        text = texts[int(bad.argmax())].as_py()
        fault = f"the {role} {text!r:.40} {values.fault_of(text, lowest)}"
        if role not in self.schema.required:
            others = {r: at for r, at in found.roles.items() if r != role}
            fault += f"; if the column is no {role}, set {spelt(others, None, len(found.sample))}"
        return self._rejected(table, bad, f"has no usable {role}", fault)

    def checked(self, table: Table) -> Table:
        """With its numbers parsed, its ids in their spaces, and no row that lacks a value."""
        found, roles = table.layout, table.parts.keys()
        if found.dialect.mixed:
            table = table.without(
                table.empty(next(iter(roles))), self.reading, "is of another kind"
            )
        if found.dialect.literal and "tail" in roles:
            literal = to_numpy(
                pc.match_substring_regex(table.columns["tail"], found.dialect.literal)
            )
            table = table.without(literal, self.reading, "has a literal for its tail")
        for role in (r for r in roles if r not in (*self.schema.prose, *self.gaps, *_MAY_BE_EMPTY)):
            table = self._rejected(
                table, table.empty(role), f"has no {role}", f"the {role} is empty"
            )
        for role in (role for role in roles if role in self.schema.numbers):
            table = self._with_numbers(table, role)
        spaces = {role: space for role in roles if (space := found.id_space(role))}
        ids = {r: [concatenated([space, table.columns[r]], ":")] for r, space in spaces.items()}
        return replace(table, parts=table.parts | ids)


def _describe(table: Table, reading: Reading) -> None:
    found = table.layout
    roles = [
        f"{role} = {'' if found.header else 'column '}{' + '.join(found.headings(role)):.60} "
        f"({parts[0][0].as_py()!r:.40})"
        for role, parts in table.parts.items()
    ]
    reading.note(f"{found.dialect.name or 'the'} roles: {', '.join(roles)}")
    if found.unused:
        reading.note(f"columns that are not used: {', '.join(found.unused):.200}")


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
            found = table.layout
            if (
                last
                and not schema.rest
                and (found.roles.keys() ^ last.roles.keys()) - {"truth", "negated"}
            ):
                before = ", ".join(last.roles)
                raise table.lines.error(0, f"the rows before had other columns: {before}")
            if not last or (found.header, found.roles) != (last.header, last.roles):
                _describe(table, reading)
            last = found
            yield table

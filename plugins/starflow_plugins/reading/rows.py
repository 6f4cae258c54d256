"""Sources that come as rows of fields, as people save them: delimited text and spreadsheets."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import TEXT, Array, Names, Reading, as_text, to_numpy
from starflow_plugins.extras import needing_extra
from starflow_plugins.reading.dialects import by_banner
from starflow_plugins.reading.fields import SPACES, Rows, split
from starflow_plugins.reading.files import File
from starflow_plugins.reading.layout import SEPARATORS, find_header, find_separator, usual
from starflow_plugins.reading.lines import Lines, read_lines
from starflow_plugins.reading.roles import chosen_by, dialect_of, spelt
from starflow_plugins.reading.schema import SAMPLE, TableOptions, TableSchema
from starflow_plugins.reading.tables import Layout, Table

_COMMENT = re.compile(r"[#%]([ #%]|$)|sep=.$|\s*$")


def _sheet_rows(file: File, sheet: str | None) -> Rows:
    with needing_extra("xlsx", ".xlsx", "openpyxl"):
        import openpyxl
    try:
        book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
        sheets = {each.title: rows for each in book if (rows := list(each.values))}
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError) as error:
        raise StarflowError(f"cannot read {file.source} as a workbook: {error}") from error
    if sheet not in sheets and (sheet or len(sheets) > 1):
        options = " or ".join(f'`sheet: "{title}"`' for title in sheets)
        raise StarflowError(f"{file.source}: say which sheet to read; set {options}")
    rows = sheets[sheet] if sheet else next(iter(sheets.values()), [])
    width = max(map(len, rows), default=0)
    cells = [
        ["" if c is None else as_text(c) for c in row] + [""] * (width - len(row)) for row in rows
    ]
    return Rows(pa.array(cells, pa.list_(TEXT)), Lines.rows(file.source, len(rows)))


@dataclass(frozen=True)
class RowReader:
    """In its methods, `between` is what a message calls the separator, such as "tabs"."""

    schema: TableSchema
    options: TableOptions
    reading: Reading

    def sheet(self, file: File) -> Iterator[Table]:
        return self._tables(iter([_sheet_rows(file, self.options.sheet)]), "cells")

    def delimited(self, file: File) -> Iterator[Table]:
        batches = read_lines(file, self.options.encoding)
        comments, lines = self._after_comments(batches)
        name = str(file.source).rpartition("/")[2]
        banner = "\n".join([name, *comments, *lines.texts[:1].to_pylist()])
        if (dialect := by_banner(banner)) and dialect.size_line:
            lines = lines[1:]
        if not len(first := lines[:SAMPLE]):
            return
        chosen = chosen_by(self.options, self.schema)
        separator = (
            self.options.separator
            or next((text[4:] for text in comments if text.startswith("sep=")), None)
            or (dialect and SPACES)
            or find_separator(first, file.ending, self.schema, chosen)
        )
        sample = next(split([first], separator)).sample()
        width = usual([len(row) for row in sample if any(row)])
        dialect = dialect_of(sample[0], [], self.schema)
        quotes = not (dialect and dialect.literal and separator == "\t")
        rows = split(chain([lines], batches), separator, width, quotes)
        yield from self._tables(rows, SEPARATORS.get(separator, repr(separator)), banner)

    def _after_comments(self, batches: Iterator[Lines]) -> tuple[list[str], Lines]:
        """The comments that open a file, and the rest of the batch in which they end."""
        comments: list[str] = []
        for lines in batches:
            while len(lines) and _COMMENT.match(text := lines.texts[0].as_py()):
                self.reading.skip("comment" if text.strip() else "blank", 1, lines.place(0))
                comments.append(text)
                lines = lines[1:]
            if len(lines):
                return comments, lines
        return comments, Lines.of([])

    def _tables(self, batches: Iterator[Rows], between: str, banner: str = "") -> Iterator[Table]:
        """The first rows settle the layout of all."""
        first = next(batches)
        sample = first.sample()
        width = usual([len(row) for row in sample if any(row)])
        data = [any(row) and (len(row) == width or row[0][:1] not in ("#", "%")) for row in sample]
        rows = [row for row, is_data in zip(sample, data, strict=True) if is_data]
        lines, header = first.lines[:SAMPLE][np.array(data, bool)], None
        if not rows:
            return
        chosen = chosen_by(self.options, self.schema)
        at = find_header(rows, lines, self.schema, chosen, self.options.header)
        if at is not None:
            start = int(np.flatnonzero(data)[at])
            self.reading.skip("above the header", at, lines.place(0))
            if start > at:
                self.reading.skip("blank", start - at, first.lines.place(data.index(False)))
            header, rows, lines, first = rows[at], rows[at + 1 :], lines[at:], first[start + 1 :]
            width = len(header)
        elif self.schema.uneven and not chosen and not by_banner(banner):
            lengths = [sum(map(bool, row)) for row in rows]
            if len(set(lengths)) > 2 and lengths.count(usual(lengths)) < 0.9 * len(rows):
                raise lines.error(0, f"the rows differ in length; {self.schema.uneven}")
        columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(width)]
        layout = Layout.of(header, columns, lines, self.schema, self.options, banner)
        where = f"the header is {lines.place(0)}" if header else f"{lines.source} has no header"
        self.reading.note(f"{where}, with {between} between the fields")
        for batch in chain([first], batches):
            yield self._table(batch, layout, between)

    def _fewest_fields(self, layout: Layout, between: str) -> int:
        if layout.header and self.schema.rest and between == "tabs":
            return 1  # writers of node tables often leave out the empty cells at a row's end
        needed = list(chain(*layout.roles.values()))
        if layout.header and not self.schema.prose:
            needed += [i for i, heading in enumerate(layout.header) if heading]
        return 1 + max(needed, default=0)

    def _fitting(
        self, cells: Names, offsets: Array, lines: Lines, layout: Layout, between: str
    ) -> Array:
        """Which rows have the table's width. The others are blank, comments, or bad rows."""
        starts, sizes, width = offsets[:-1], np.diff(offsets), len(layout.sample)
        filled = to_numpy(pc.binary_length(cells)) > 0
        running = np.arange(len(cells) + 1) if filled.all() else np.append(0, np.cumsum(filled))
        blank, long = np.diff(running[offsets]) == 0, sizes > width
        long[long] = running[offsets[1:][long]] > running[starts[long] + width]  # by a filled cell
        may_be_long = not layout.header and not self.schema.prose
        wrong = sizes < self._fewest_fields(layout, between)
        wrong |= long & (not may_be_long or not self.options.columns)
        if not (dropped := blank | wrong).any():
            return ~dropped
        marked = to_numpy(pc.match_substring_regex(lines.texts, "^[#%]").fill_null(False))
        lines.without(blank, self.reading, "blank")
        lines.without(wrong & ~blank & marked, self.reading, "comment")
        if (bad := wrong & ~blank & ~marked).any():
            row = int(bad.argmax())
            fault = (
                f"expected {width} fields separated by {between}, found {sizes[row]}: "
                f"{lines.texts[row].as_py()!r:.80}"
            )
            if long[row] and may_be_long:
                fault += f"; to pass over more fields, set {spelt(layout.roles, None, width)}"
                fault += f"; {self.schema.uneven}" if self.schema.uneven else ""
            reason = "has too few or too many fields"
            self.options.reject(self.reading, reason, bad.sum(), lines.place(row), fault)
        return ~dropped

    def _table(self, rows: Rows, layout: Layout, between: str) -> Table:
        cells, lines = pc.utf8_trim_whitespace(rows.fields.values), rows.lines
        offsets = to_numpy(rows.fields.offsets).astype(np.int64)
        starts, sizes = offsets[:-1], np.diff(offsets)
        if not (kept := self._fitting(cells, offsets, lines, layout, between)).all():
            starts, sizes, lines = starts[kept], sizes[kept], lines[kept]

        def column(i: int) -> Names:
            if (sizes > i).all():
                return cells.take(starts + i)
            place = lines.place(int(sizes.argmin()))
            self.reading.note(f"short rows, as at {place}, end in empty cells")
            return cells.take(pa.array(starts + i, mask=sizes <= i)).fill_null("")

        parts = {role: list(map(column, at)) for role, at in layout.roles.items()}
        table = Table(parts, lines, layout)
        for role in (role for role in parts if rows.span_lines and role not in self.schema.prose):
            # Two stray quotes may have made one name of several rows.
            joined = to_numpy(pc.match_substring_regex(table.columns[role], r"\n.*[,;|\t]"))
            fault = f"a quote in the {role} runs over the next row"
            table = table.rejecting(joined, self.options, self.reading, "spans rows", fault)
        if layout.header:  # as where files were joined end to end
            same = [to_numpy(pc.equal(table.parts[r][0], layout.headings(r)[0])) for r in parts]
            table = table.without(np.all(same, axis=0), self.reading, "repeats the header")
        return table

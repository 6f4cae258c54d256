"""Tables from delimited files, JSON Lines, Parquet and data frames, as columns of text by role."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import (
    NUMBER,
    TEXT,
    Array,
    Names,
    Reading,
    as_names,
    as_text,
    concatenated,
    encode,
    offsets_of,
    to_numpy,
    whole,
)
from starflow_plugins.reading import layout
from starflow_plugins.reading.files import ending, opened
from starflow_plugins.reading.layout import SPACES, Layout, TableOptions, TableSchema
from starflow_plugins.reading.lines import Lines, TextFile, read_lines

LIST_SEPARATOR = "\x1f"  # between the items of a cell that holds a list
_PARQUET_ROWS = 2**20
_SEPARATOR_NAMES = {"\t": "tabs", SPACES: "spaces", ",": "commas", ";": "semicolons"}


@dataclass(frozen=True)
class Table:
    """Some rows. `lines` says where each came from."""

    columns: dict[str, Names]
    lines: Lines
    headings: dict[str, list[str]]  # of each role's columns; numbers from 1 without a header
    unused: dict[str, bool]  # the named columns without a role, and whether each holds numbers

    @staticmethod
    def whole(tables: Sequence["Table"]) -> "Table":
        columns = {r: pa.concat_arrays([t.columns[r] for t in tables]) for r in tables[0].columns}
        return replace(tables[0], columns=columns, lines=Lines.whole(t.lines for t in tables))

    def __len__(self) -> int:
        return len(self.lines)

    def without(self, unwanted: Array, reading: Reading, reason: str) -> "Table":
        if not unwanted.any():
            return self
        columns = {role: column.filter(~unwanted) for role, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines.without(unwanted, reading, reason))

    def empty(self, role: str) -> Array:
        return to_numpy(pc.binary_length(self.columns[role])) == 0

    def numbers(self, role: str, lowest: float = -np.inf) -> Array:
        """A column of finite numbers, which may have a decimal comma."""
        texts, (codes,) = encode([self.columns[role]])

        def refuse(wrong: Array, why: str) -> None:
            if wrong.any():
                row = int(wrong[codes].argmax())
                raise self.lines.error(row, f"the {role} {texts[codes[row]].as_py()!r} {why}")

        grouped = pc.match_substring_regex(texts, r"^[+-]?[1-9]\d{0,2},\d{3}$")
        refuse(to_numpy(grouped), "has a comma that may mark thousands or decimals; remove it")
        dotted = pc.replace_substring(pc.ascii_lower(texts), ",", ".", max_replacements=1)
        dotted = pc.replace_substring(pc.replace_substring(dotted, "true", "1"), "false", "0")
        refuse(~to_numpy(pc.match_substring_regex(dotted, f"^{NUMBER}$")), "is not a number")
        values = to_numpy(dotted.cast(pa.float64()))
        refuse(np.abs(values) > np.finfo(np.float32).max, "is too large")
        refuse(values < lowest, f"is below {lowest:g}")
        return values[codes]


def _text(values: Any) -> Names:
    """Any column as text; a missing value is empty."""
    if getattr(values, "dtype", None) == np.dtype(object):
        values = (
            values.where(values.notna(), None).tolist()
            if hasattr(values, "notna")
            else values.tolist()
        )
    if isinstance(values, list | tuple) and not set(map(type, values)) <= {str}:
        many = (list, tuple, set, np.ndarray)
        values = [
            LIST_SEPARATOR.join(map(as_text, v)) if isinstance(v, many) else v for v in values
        ]
    elif isinstance(values, pa.ChunkedArray | pa.Array) and pa.types.is_nested(values.type):
        values = whole(values)
        offsets = offsets_of(to_numpy(pc.list_value_length(values).fill_null(0)))
        lists = pa.LargeListArray.from_arrays(offsets, as_names(pc.list_flatten(values)))
        values = pc.binary_join(lists, pa.scalar(LIST_SEPARATOR, TEXT))
    return pc.utf8_trim_whitespace(as_names(values).fill_null(""))


def _by_role(roles: layout.Roles, column: Any) -> dict[str, Names]:
    return {
        role: column(places[0])
        if len(places) == 1
        else concatenated([column(i) for i in places], LIST_SEPARATOR)
        for role, places in roles.items()
    }


def _headings(roles: layout.Roles, header: list[str] | None) -> dict[str, list[str]]:
    named = dict(enumerate(header or ()))
    return {role: [named.get(i, str(i + 1)) for i in places] for role, places in roles.items()}


def _from_columns(
    columns: Mapping[Any, Any],
    schema: TableSchema,
    options: TableOptions,
    lines: Lines | str,
    first: Mapping[Any, Any] | None = None,
) -> Table:
    """The roles follow from the source's `first` batch, where this is a later one."""
    values = list(columns.values())
    header = None if all(isinstance(key, int) for key in columns) else list(map(str, columns))
    sample = [_text(column[: layout.SAMPLE]).to_pylist() for column in (first or columns).values()]
    source = lines if isinstance(lines, str) else lines.source
    if len(set(map(len, values))) > 1:
        raise StarflowError(f"{source}: the columns differ in length")
    try:
        rows = [list(row) for row in zip(*sample, strict=True)]
        roles, _ = layout.roles_of(header, rows, schema, options)
    except StarflowError as error:
        raise StarflowError(f"{source}: {error}") from None
    found = _by_role(roles, lambda i: _text(values[i]))
    if isinstance(lines, str):
        count = len(values[0])
        lines = Lines(lines, pa.nulls(count, TEXT), np.arange(1, count + 1), "row")
    return Table(found, lines, _headings(roles, header), layout.unused_of(header, rows, roles))


def _are_columns(source: Any, schema: TableSchema) -> bool:
    """Whether it is like (texts, labels): a tuple of lists or arrays, or a few long sequences."""
    if not isinstance(source, list | tuple) or not 0 < len(source) <= len(schema.aliases):
        return False
    if any(isinstance(part, str | Mapping) or not isinstance(part, Sized) for part in source):
        return False
    if len(source) < len(schema.required):
        return False
    listed = isinstance(source, tuple) and not any(isinstance(part, tuple) for part in source)
    return listed or len(source[0]) > len(schema.aliases)


def _columns_of(source: Any) -> Mapping[Any, Any]:
    """Of an Arrow table, a data frame, a mapping of columns, or rows that are tuples or dicts."""
    if hasattr(source, "to_arrow"):
        source = source.to_arrow()
    if isinstance(source, pa.Table | pa.RecordBatch):
        return dict(zip(source.column_names, source.columns, strict=True))
    if hasattr(source, "items"):
        return dict(source.items())
    if not hasattr(source, "__iter__"):
        raise StarflowError(
            f"cannot read a {type(source).__name__}; give a path, rows or a data frame"
        )
    rows = source.tolist() if isinstance(source, np.ndarray) else list(source)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))}
    for i, row in enumerate(rows):
        if not isinstance(row, tuple | list) or len(row) != len(rows[0]):
            raise StarflowError(f"the data, row {i + 1}: {row!r:.80} is not a row like the others")
    return {i: [row[i] for row in rows] for i in range(len(rows[0]) if rows else 0)}


def _json_tables(
    source: Path, schema: TableSchema, options: TableOptions, reading: Reading
) -> Iterator[Table]:
    for lines in read_lines(source, options.encoding):
        lines, rows = lines.filled(reading), []
        for i, text in enumerate(lines.texts.to_pylist()):
            try:
                rows.append(json.loads(text, parse_int=str, parse_float=str))
                if not isinstance(rows[-1], dict):
                    raise ValueError("it is no object")
            except (ValueError, RecursionError) as error:
                raise lines.error(
                    i, f"not a JSON object ({getattr(error, 'msg', error)})"
                ) from None
        if rows:
            yield _from_columns(_columns_of(rows), schema, options, lines)


def _parquet_tables(source: Path, schema: TableSchema, options: TableOptions) -> Iterator[Table]:
    import pyarrow.parquet

    first, row = None, 1
    try:
        with opened(source) as file:
            stored = file if source.is_file() else pa.BufferReader(file.read())  # it must seek
            for batch in pyarrow.parquet.ParquetFile(stored).iter_batches(_PARQUET_ROWS):
                numbers = np.arange(row, row := row + len(batch))
                lines = Lines(str(source), pa.nulls(len(batch), TEXT), numbers, "row")
                first = first or _columns_of(batch)
                yield _from_columns(_columns_of(batch), schema, options, lines, first)
    except pa.ArrowException as error:
        raise StarflowError(f"cannot read {source} as Parquet: {error}") from error


def _join_quoted(lines: Lines, separator: str | None) -> Lines:
    """Joins the lines of a quoted field that spans them. A stray quote joins nothing."""
    odd = np.flatnonzero(to_numpy(pc.count_substring(lines.texts, '"')) % 2).tolist()
    kept, joins, done = np.ones(len(lines), bool), {}, -1
    for first, last in pairwise(odd):
        if first <= done:
            continue
        parts = lines.texts[first : last + 1].to_pylist()
        text = "\n".join(parts)
        tabs = {part.count("\t") for part in parts}
        if len(tabs) == 1 and tabs != {0}:  # each line is a whole row by itself
            continue
        for each in [separator] if separator else "\t,;|":
            row = layout.quoted_fields(text, each)
            if (
                row
                and any("\n" in cell for cell in row)
                and re.search(f'(^|{re.escape(each)}) *"', parts[0])
            ):
                joins[first], kept[first + 1 : last + 1], done = text, False, last
                break
    if joins:
        changed = np.isin(np.arange(len(lines)), list(joins))
        texts = pc.replace_with_mask(lines.texts, pa.array(changed), as_names(joins.values()))
        lines = Lines(lines.source, texts.filter(kept), lines.numbers[kept])
    return lines


def _split(texts: Names, found: Layout) -> tuple[Names, Array, Array]:
    """All the fields, trimmed; where each line's start among them; and how many each line has."""
    if found.separator == SPACES:
        lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
    else:
        lists = pc.split_pattern(texts, found.separator)
    cells, offsets = lists.values, to_numpy(lists.offsets).astype(np.int64)
    starts, sizes = offsets[:-1].copy(), np.diff(offsets)
    quoted = np.flatnonzero(to_numpy(pc.match_substring(texts, '"')))
    if len(quoted):
        rows = [
            layout.fields(text, found.separator, found.reach)
            for text in texts.take(quoted).to_pylist()
        ]
        sizes[quoted] = list(map(len, rows))
        starts[quoted] = len(cells) + np.cumsum(sizes[quoted]) - sizes[quoted]
        cells = pa.concat_arrays([cells, as_names(list(chain(*rows)))])
    return pc.utf8_trim_whitespace(cells), starts, sizes


def _rows(lines: Lines, found: Layout, reading: Reading) -> Table:
    cells, starts, sizes = _split(lines.texts, found)
    running = np.concatenate([[0], np.cumsum(to_numpy(pc.binary_length(cells)) > 0)])
    filled = running[starts + sizes] - running[starts]
    beyond = running[starts + sizes] - running[starts + sizes.clip(max=found.reach)]
    wrong = (filled > 0) & ((sizes < found.width) | (beyond > 0))
    comments = wrong & to_numpy(pc.starts_with(lines.texts, "#"))
    if (wrong := wrong & ~comments).any():
        row, between = (
            int(wrong.argmax()),
            _SEPARATOR_NAMES.get(found.separator, repr(found.separator)),
        )
        expected = found.width if sizes[row] < found.width else found.reach
        raise lines.error(
            row,
            f"expected {expected} fields separated by {between}, found {sizes[row]}: "
            f"{lines.texts[row].as_py()!r:.80}; mend the line, or set `separator` or `columns`",
        )
    firsts, headings = starts[(filled > 0) & ~comments], _headings(found.roles, found.header)
    lines = lines.without(comments, reading, "comment").without(
        (filled == 0)[~comments], reading, "blank"
    )
    table = Table(
        _by_role(found.roles, lambda i: cells.take(firsts + i)), lines, headings, found.unused
    )
    if found.header:  # as where files were joined end to end
        same = [
            pc.equal(table.columns[role], LIST_SEPARATOR.join(names))
            for role, names in headings.items()
        ]
        table = table.without(
            np.all([to_numpy(s) for s in same], axis=0), reading, "repeats the header"
        )
    return table


def _delimited(
    source: Path | TextFile, schema: TableSchema, options: TableOptions, reading: Reading
) -> Iterator[Table]:
    batches = read_lines(source, options.encoding)
    if schema.prose:
        batches = iter([_join_quoted(Lines.whole(batches), options.separator)])
    found = None
    for lines in batches:
        if found is None:
            if not len(lines := lines.filled(reading)):
                continue
            found = layout.find_layout(lines, schema, options)
            _describe(found, lines, reading)
            lines = lines[found.start :]
        yield _rows(lines, found, reading)


def _describe(found: Layout, lines: Lines, reading: Reading) -> None:
    reading.skip("comment", len(found.comments), lines.place(0))
    if found.header:
        above = found.start - 1 - len(found.comments)
        reading.skip("above the header", above, lines.place(len(found.comments)))
        roles = [
            f"{r}: {' + '.join(names):.60}"
            for r, names in _headings(found.roles, found.header).items()
        ]
        reading.note(f"the header is {lines.place(found.start - 1)} ({', '.join(roles)})")


def _tables(
    source: Any, schema: TableSchema, options: TableOptions, reading: Reading
) -> Iterator[Table]:
    if isinstance(source, TextFile):
        yield from _delimited(source, schema, options, reading)
    elif not isinstance(source, Path):
        columns = dict(enumerate(source)) if _are_columns(source, schema) else _columns_of(source)
        if columns:
            yield _from_columns(columns, schema, options, "the data")
    elif ending(source) in (".jsonl", ".ndjson"):
        yield from _json_tables(source, schema, options, reading)
    elif ending(source) == ".parquet":
        yield from _parquet_tables(source, schema, options)
    else:
        yield from _delimited(source, schema, options, reading)


def read_tables(
    sources: Sequence[Any],
    schema: TableSchema,
    options: TableOptions,
    reading: Reading,
    gaps: Sequence[str] = (),
) -> Iterator[Table]:
    """Batches of rows. An empty field is an error, except in prose, times and `gaps`."""
    roles = None
    for source in sources:
        for table in _tables(source, schema, options, reading):
            if not len(table):
                continue
            if table.unused:
                reading.note(f"columns that are not used: {', '.join(table.unused):.200}")
            for role in table.columns.keys() - {*schema.prose, *gaps, "time"}:
                if (empty := table.empty(role)).any():
                    raise table.lines.error(int(empty.argmax()), f"the {role} is empty")
            if table.columns.keys() != (roles := roles or table.columns.keys()):
                raise table.lines.error(0, f"the rows before had other columns: {', '.join(roles)}")
            yield replace(table, columns={r: whole(c) for r, c in table.columns.items()})

"""How a table is laid out: what separates its fields, and which row is its header."""

import re
from collections import Counter
from collections.abc import Sequence

from starflow_plugins.reading.fields import SPACES, split
from starflow_plugins.reading.lines import Lines
from starflow_plugins.reading.roles import DOUBTFUL, Chosen, dialect_of, named
from starflow_plugins.reading.schema import Row, TableSchema, plain
from starflow_plugins.reading.values import NUMERIC, all_are

SEPARATORS = {
    "\t": "tabs",
    ",": "commas",
    ";": "semicolons",
    "::": "'::'",
    "|": "'|'",
    " ": "spaces",
}
_TITLE_LINES = 20


def usual(widths: Sequence[int]) -> int:
    """The most common, and of those the largest."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _names_the_roles(row: Row, schema: TableSchema, chosen: Chosen) -> bool:
    """Whether this row, as a header, gives all that is needed. A column's number says nothing."""
    by_name = {role: names for role, names in chosen.items() if not "".join(names).isdecimal()}
    if not by_name:  # a wide row of numbers would be slow to look through
        row = row[:1] + [cell for cell in row[1:] if cell.strip("0123456789+-.e")]
    roles = named(row, [], schema, by_name)
    if len(schema.required) < 2 and not by_name:  # one familiar word proves little
        leads = bool(schema.required) and roles.get(schema.required[0], [1])[0] == 0
        return len(roles) > 1 or leads
    found = roles.keys() | (chosen.keys() - by_name.keys() if by_name else set())
    return found >= {*schema.required, *by_name} or bool(dialect_of(row, [], schema))


def _is_punctuation(mark: str, lines: Lines, rows: list[Row], schema: TableSchema) -> bool:
    """Whether the file has one text a line, in which this mark happens to be."""
    if schema.required != ("text",) or mark == "\t":
        return False
    if any(
        "text" in named(row, [], schema, {}) and len(" ".join(row).split()) <= 2 * len(row) > 2
        for row in rows[:_TITLE_LINES]
    ):
        return False
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(lines.texts.to_pylist()))
    return len(rows) < 2 or len(set(map(len, rows))) > 1 or f"{mark} " in unquoted


def find_separator(lines: Lines, ending: str, schema: TableSchema, chosen: Chosen) -> str:
    """The one that a header shows, or else the only one that gives even rows."""
    text = "\n".join(lines.texts.to_pylist())
    spaced = not schema.prose and len(schema.required) != 1  # else a space is part of the value
    tables = {}
    for mark in (mark for mark in SEPARATORS if mark in text and (spaced or mark != SPACES)):
        rows = [row for row in next(split([lines], mark)).sample() if any(row)]
        if chosen or not _is_punctuation(mark, lines, rows, schema):
            tables[mark] = rows
    even = {}
    for mark, rows in tables.items():
        width = usual([len(row) for row in rows])
        parted = sum(len(row) > 1 if mark == "\t" else len(row) == width for row in rows)
        stated = mark == "\t" or (mark, ending) == (",", ".csv")  # even where a column is missing
        if width >= (2 if stated else max(len(schema.required), 2)) and 2 * parted >= len(rows):
            even[mark] = width
    for mark in sorted(tables, key=lambda mark: mark not in even):
        headers = (row for row in tables[mark][:_TITLE_LINES] if len(row) > 1)
        if (mark != SPACES or even.keys() <= {SPACES}) and any(
            _names_the_roles(row, schema, chosen) for row in headers
        ):
            return mark
    if "\t" in even:
        return "\t"
    if "," in even and ";" in even:  # the commas may be decimal ones
        del even["," if even[";"] >= even[","] else ";"]
    for mark in even.keys() & {",", ";"}:
        even.pop(SPACES, None)
        if ending == ".csv":
            return mark
    if SPACES in even and any(f"{mark} " in text for mark in even if mark != SPACES):
        del even[SPACES]
    if len(even) > 1:
        options = " or ".join(f'`separator: "{mark}"`' for mark in even)
        raise lines.error(0, f"the fields could be separated in several ways; set {options}")
    return next(iter(even or tables), "\t")


def _stands_apart(rows: Sequence[Row], lines: Lines, at: int, schema: TableSchema) -> bool:
    """Whether a row of unfamiliar words is a header: none of them comes again below, and they
    stand above numbers, or name some roles."""
    first, below = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    columns = [(cell, [row[i] for row in below]) for i, cell in enumerate(first) if cell]
    numbers = [all_are(NUMERIC, column) for _, column in columns]
    if [cell for cell, _ in columns] == list(map(str, range(len(columns)))):  # as pandas writes
        return bool(below) and len(columns) > 1 and (not first[0] or not any(numbers[:2]))
    if not below or any(all_are(NUMERIC, [cell]) or cell in column for cell, column in columns):
        return False
    roles = named([cell if len(cell) > 2 else "" for cell in first], [], schema, {})
    worded = all(len(cell.split()) <= 3 for cell in first)  # no heading is a sentence
    if len(roles) > 1 or "text" in roles or not first[0]:
        return True
    if any(numbers) and worded and len(below) > 2:
        return True
    if "relation" in roles and DOUBTFUL.fullmatch(plain(first[roles["relation"][0]])):
        raise lines.error(
            at,
            f"{', '.join(first):.80} could be a fact or a header; "
            "set `header: false` if it is a fact, or `header: true`",
        )
    return "relation" in roles


def find_header(
    rows: list[Row], lines: Lines, schema: TableSchema, chosen: Chosen, header: bool | None
) -> int | None:
    """Its place among the first rows, none of which is blank. Rows above it are a title."""
    if header is False or not rows:
        return None
    full = [i for i, row in enumerate(rows) if sum(map(bool, row)) >= max(len(schema.required), 2)]
    for at, row in enumerate(rows[:_TITLE_LINES]):
        if not _names_the_roles(row, schema, chosen):
            continue
        if header is None and any(len(rows[i]) == len(row) for i in full if i < at):
            raise lines.error(
                at,
                "this looks like a header, but rows of data come before it; "
                "set `header: true` to start here, or `header: false` to read it as data",
            )
        return at
    width = usual([len(row) for row in rows])
    top = next((i for i in full if len(rows[i]) == width), 0)
    return top if header or _stands_apart(rows[top:], lines, top, schema) else None

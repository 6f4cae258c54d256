"""How a table is laid out: its separator, its header, and which column has which role."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Annotated

from pydantic import AfterValidator

from starflow import StarflowError
from starflow.api import NUMBER, Options, Words, did_you_mean, unknown
from starflow_plugins.reading.lines import LONGEST_LINE, Lines

SPACES = " "
SAMPLE = 200  # the lines that the layout is judged by
_SEPARATORS = ("\t", "::", ";", ",", "|", SPACES)
_SPELT = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";", "pipe": "|"}
_TITLE_LINES = 20
_COMMENT = re.compile(r"[#%]([\s#%]|$)|sep=.$")
_NUMERIC = re.compile(rf"({NUMBER}|\d+,\d+|nan|inf|)$", re.IGNORECASE)

Row = list[str]
Roles = dict[str, list[int]]
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise ValueError(f"unknown encoding {name!r}") from None


def _separator(text: str) -> str:
    if not text or '"' in text or "\n" in text:
        raise ValueError("give the text between two fields, or tab or space")
    return _SPELT.get(text.lower(), text)


class TableOptions(Options):
    """For when a table is ambiguous."""

    header: bool | None = None
    """Whether a line names the columns. By default, a line of familiar names is the header."""
    columns: dict[str, Words] | list[str] | None = None
    """Each role's column, by name or by number from 1. Or a list: the roles in the file's order,
    with _ for a column to pass over; or the columns in the roles' order."""
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    """What stands between fields. By default one of tab , ; | :: and spaces, as the file shows."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The text encoding, such as latin-1."""


def _in_order(schema: "TableSchema", rows: Sequence[Row]) -> list[str]:
    return list(schema.required or schema.aliases)


@dataclass(frozen=True)
class TableSchema:
    """What an adapter wants of a table."""

    aliases: Mapping[str, str]  # for each role, in their usual order: its names in a header
    required: tuple[str, ...]
    prose: tuple[str, ...] = ()  # roles that may be empty, span lines, or take several columns
    rest: str | None = None  # the role of the columns that no other role takes
    guess: Callable[["TableSchema", Sequence[Row]], Sequence[str]] = field(default=_in_order)

    def role_of(self, cell: str) -> tuple[str, int] | None:
        """The role that a header's cell names, and how far down the role's names it stands."""
        word = plain(cell)
        for role, names in self.aliases.items():
            spellings = [role, *names.split()]
            for stem in (word, re.sub("(id|ids|name|s)$", "", word)):
                if stem in spellings:
                    return role, 2 * spellings.index(stem) + (stem != word and word[-2:] != "id")
        return None


def plain(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def quoted_fields(text: str, separator: str) -> Row | None:
    """By the rules of CSV, or None where a quote breaks them."""
    if len(separator) > 1:
        text, separator = text.replace(separator, "\0"), "\0"
    elif separator == SPACES:
        text = text.replace("\t", " ").strip()
    for attempt in (text, re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text)):
        try:
            rows = list(
                csv.reader([attempt], delimiter=separator, skipinitialspace=True, strict=True)
            )
            return [cell.strip() for cell in rows[0]]
        except csv.Error:
            continue
    return None


def raw_fields(text: str, separator: str) -> Row:
    return [
        cell.strip() for cell in (text.split() if separator == SPACES else text.split(separator))
    ]


def fields(text: str, separator: str, width: int | None = None) -> Row:
    """A quote that breaks the rules of CSV, or that alone costs the row its width, is text."""
    raw = raw_fields(text, separator)
    quoted = quoted_fields(text, separator) if '"' in text else None
    stray = quoted is None or (len(quoted) != width and len(raw) == width and separator == "\t")
    return raw if stray or quoted is None else quoted


def _extent(row: Row) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)


def _chosen(options: TableOptions, schema: TableSchema) -> dict[str, list[str]]:
    """The columns that the user gave for each role."""
    columns = options.columns or {}
    if isinstance(columns, list):
        if set(schema.required) <= set(columns) <= {*schema.aliases, "_"}:
            return {
                r: [str(i + 1) for i, c in enumerate(columns) if c == r]
                for r in columns
                if r != "_"
            }
        if len(columns) > len(schema.aliases):
            raise StarflowError(f"`columns` lists more than the roles {', '.join(schema.aliases)}")
        return {role: [name] for role, name in zip(schema.aliases, columns, strict=False)}
    for role, names in columns.items():
        if role not in schema.aliases:
            raise unknown("role in `columns`", role, schema.aliases)
        if len(names) != 1 and role not in schema.prose:
            raise StarflowError(f"`columns` must give {role} one column")
    return dict(columns)


def _numbered(chosen: Mapping[str, list[str]]) -> Roles:
    return {
        r: [int(n) - 1 for n in names]
        for r, names in chosen.items()
        if all(map(str.isdecimal, names))
    }


def _named(row: Row, schema: TableSchema, chosen: Mapping[str, list[str]]) -> Roles:
    """The roles that this row, as a header, would place."""
    roles, cells = _numbered(chosen), list(map(plain, row))
    for role, names in chosen.items():
        if role not in roles and all(name in row or plain(name) in cells for name in names):
            roles[role] = [row.index(n) if n in row else cells.index(plain(n)) for n in names]
    taken = {column for columns in roles.values() for column in columns}
    found = [
        (hit, i) for i, cell in enumerate(row) if i not in taken and (hit := schema.role_of(cell))
    ]
    for (role, _), column in sorted(found):
        if role not in chosen and (role not in roles or role in schema.prose[:1]):
            roles[role] = sorted([*roles.get(role, []), column])
    return roles


def _is_header(row: Row, schema: TableSchema, chosen: Mapping[str, list[str]]) -> bool:
    """Whether it names all that is needed. Columns given by number say nothing of it."""
    by_name = {role: names for role, names in chosen.items() if role not in _numbered(chosen)}
    roles = _named(row, schema, by_name)
    found = roles.keys()
    if len(schema.required) < 2 and not by_name:  # one familiar word proves little
        leads = bool(schema.required) and roles.get(schema.required[0], [1])[0] == 0
        return len(found) > 1 or leads
    return {*schema.required, *by_name} <= found | (chosen.keys() if by_name else set())


def _looks_like_header(rows: Sequence[Row], schema: TableSchema) -> bool:
    """Its names are unfamiliar, but none comes again, and they stand above numbers or, for some,
    name a role."""
    first, below = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    columns = [(cell, [row[i] for row in below]) for i, cell in enumerate(first) if cell]
    if not below or any(_NUMERIC.match(cell) or cell in column for cell, column in columns):
        return False
    hits = {hit[0] for cell in first if len(cell) > 2 and (hit := schema.role_of(cell))}
    numbers = any(all(c and _NUMERIC.match(c) for c in column) for _, column in columns)
    numbers = numbers and all(len(cell.split()) <= 3 for cell in first)  # no heading is a sentence
    return (
        len(hits) > 1
        or bool(hits & {"relation", "text"})
        or not first[0]
        or (numbers and len(below) > 2)
    )


def roles_of(
    header: Row | None, rows: Sequence[Row], schema: TableSchema, options: TableOptions
) -> tuple[Roles, int | None]:
    """Each role's columns; and how many may be filled, where they were taken by their order."""
    chosen, width = _chosen(options, schema), max(map(len, [header or [], *rows]))
    roles = _named(header or [], schema, chosen)
    for role, names in chosen.items():
        if role not in roles or not all(0 <= column < width for column in roles[role]):
            near = did_you_mean(names[0], header or ()) or f"; there are {width} columns"
            raise StarflowError(f"there is no column {' or '.join(map(repr, names))}{near}")
    missing = [role for role in schema.required if role not in roles]
    if roles and not missing:
        rest = [
            i
            for i, cell in enumerate(header or ())
            if cell and not any(i in placed for placed in roles.values())
        ]
        if schema.rest and rest and len(chosen.keys() - schema.required) == 0:
            roles[schema.rest] = sorted([*roles.get(schema.rest, []), *rest])
        return roles, None
    used = [
        i
        for i in range(width)
        if any(i < len(row) and row[i] for row in ([header] if header else rows))
    ]
    free = [i for i in used if not any(i in columns for columns in roles.values())]
    if header and roles and len(free) == len(missing):
        return roles | {role: [i] for role, i in zip(missing, free, strict=True)}, None
    example = ", ".join(
        f"{role}: {i}" for i, role in enumerate(schema.required or schema.aliases, 1)
    )
    wanted = f"set `columns`, such as {{{example}}}"
    if not header:  # a stray field in a few rows is those rows' fault, not the layout's
        usual = Counter(map(_extent, rows)).most_common()
        reach = max(extent for extent, count in usual if count == usual[0][1])
        used = [i for i in used if i < reach]
        if len(used) < len(schema.required):
            used = list(range(len(schema.required)))
    order = schema.guess(schema, [[row[i] if i < len(row) else "" for i in used] for row in rows])
    if chosen or (header and roles) or not len(schema.required) <= len(used) <= len(order):
        seen = (
            f"the columns {', '.join(header)}"
            if header
            else f"{len(used)} columns without a header"
        )
        raise StarflowError(f"cannot tell the {' and '.join(missing)} among {seen}; {wanted}")
    roles = {}
    for role, column in zip(order, used, strict=False):
        roles.setdefault(role, []).append(column)
    roles.pop("_", None)
    return roles, used[-1] + 1


def unused_of(header: Row | None, rows: Sequence[Row], roles: Roles) -> dict[str, bool]:
    """The named columns that have no role, and whether each holds numbers."""
    taken = {column for held in roles.values() for column in held}
    cells = {
        i: [row[i] for row in rows if i < len(row) and row[i]]
        for i, name in enumerate(header or ())
        if name and i not in taken
    }
    return {
        (header or [])[i]: bool(held) and all(map(_NUMERIC.match, held))
        for i, held in cells.items()
    }


def _parts_columns(texts: Sequence[str], separator: str, schema: TableSchema) -> bool:
    """Whether a mark stands between columns, and is not the punctuation of one text a line."""
    rows = [fields(text, separator) for text in texts]
    for row in rows[:_TITLE_LINES]:
        named = schema.required[0] in _named(row, schema, {})
        if named and len(row) > 1 and all(len(cell.split()) <= 2 for cell in row):
            return True
    unquoted = (re.sub(r'"[^"]*"', "", text) for text in texts)
    even = len(rows) > 1 and len(set(map(len, rows))) == 1
    return even and not any(f"{separator} " in text for text in unquoted)


def _find_separator(
    texts: Sequence[str], schema: TableSchema, chosen: Mapping[str, list[str]]
) -> str:
    """The one that a header shows; or else one that most lines hold, tabs first and spaces last."""
    present = [s for s in _SEPARATORS if any(s in text for text in texts)]
    if schema.prose and schema.required == schema.prose[:1] and not chosen:  # it may be one column
        present = [s for s in present if s == "\t" or _parts_columns(texts, s, schema)]
    marks = [s for s in present if s != SPACES]
    for text, separator in product(texts[:_TITLE_LINES], marks if schema.prose else present):
        if len(row := fields(text, separator)) > 1 and _is_header(row, schema, chosen):
            return separator
    fits: dict[str, tuple[bool, float, int]] = {}
    for separator in marks:
        widths = Counter(len(fields(text, separator)) for text in texts)
        width, count = max(widths.items(), key=lambda pair: (pair[1], pair[0]))
        if 2 * (len(texts) - widths[1]) >= len(texts):
            if separator == "\t":
                return separator
            fits[separator] = (width >= len(schema.required), count, width)
    best = max(fits, key=lambda s: fits[s], default=None)
    spaced = all(len(fields(text, SPACES)) >= len(schema.required) for text in texts)
    if spaced and not schema.prose and not (best and fits[best][0]):
        return SPACES
    return best or [*marks, "\t" if schema.prose else SPACES][0]


@dataclass(frozen=True)
class Layout:
    separator: str
    comments: list[int]  # these and `start` are places among the sampled lines
    start: int  # of the first row of data
    header: Row | None
    roles: Roles
    width: int  # a row may not have fewer fields
    unused: dict[str, bool]
    reach: int  # nor a filled one beyond so many


def find_layout(lines: Lines, schema: TableSchema, options: TableOptions) -> Layout:
    """`lines` are the first of a file that are not blank."""
    texts, chosen = lines.texts[:SAMPLE].to_pylist(), _chosen(options, schema)
    lead = next((i for i, text in enumerate(texts) if not _COMMENT.match(text)), len(texts))
    separator = options.separator or _find_separator(texts[lead:], schema, chosen)
    usual = Counter(len(fields(text, separator)) for text in texts[lead:]).most_common(1)
    width = usual[0][0] if usual else 0
    rows = {i: fields(text, separator, width) for i, text in enumerate(texts)}
    while lead < len(texts) and texts[lead][0] in "#%" and len(rows[lead]) != width:
        lead += 1
    places = [i for i in rows if i >= lead and any(rows[i])]
    data = [rows[i] for i in places]
    at = None
    if options.header is not False and data:
        at = next(
            (n for n, row in enumerate(data[:_TITLE_LINES]) if _is_header(row, schema, chosen)),
            None,
        )
        full = [
            n for n, row in enumerate(data) if sum(map(bool, row)) >= max(len(schema.required), 2)
        ]
        if (
            at is not None
            and options.header is None
            and sum(len(data[n]) == len(data[at]) for n in full if n < at) > (separator == SPACES)
        ):
            raise lines.error(
                places[at],
                "this looks like a header, but rows of data come before it; "
                "set `header: true` to start here, or `header: false` to read it as data",
            )
        top = next((n for n in full if len(data[n]) == width), 0)
        if at is None and (options.header or _looks_like_header(data[top:], schema)):
            at = top
    header, first = (None, 0) if at is None else (data[at], at + 1)
    body = data[first:]
    try:
        roles, reach = roles_of(header, body, schema, options) if data else ({}, None)
    except StarflowError as error:
        raise lines.error(places[at or 0], str(error)) from None
    needed = max((column + 1 for columns in roles.values() for column in columns), default=0)
    whole = len(header) if header else width
    least = max(needed, _extent(header) if header and not schema.prose else 0)
    start = places[at] + 1 if at is not None else lead
    return Layout(
        separator,
        list(range(lead)),
        start,
        header,
        roles,
        least,
        unused_of(header, body, roles),
        max(reach or whole, least),
    )

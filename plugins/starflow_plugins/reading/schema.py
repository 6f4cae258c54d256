"""What a user may say about a table, and what an adapter wants of it."""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator

from starflow import StarflowError
from starflow.api import Options, Reading, Words
from starflow_plugins.reading.dialects import untyped

SAMPLE = 500  # the rows that a table's layout is judged by
Row = list[str]
Columns = Sequence[Sequence[str]]  # of those rows
_SPELT = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise ValueError(f"unknown encoding {name!r}") from None


def _separator(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValueError("give the text between two fields, or tab or space")
    return _SPELT.get(text.lower(), text)


class TableOptions(Options):
    """Settle how a table is read. A run that needs one of these stops, and prints it."""

    header: bool | None = None
    """Whether the first row names the columns. By default, a row of familiar names does."""
    columns: dict[str, Words] | list[str] | None = None
    """Which column has which role: `{head: drug, tail: 3}`, by name or by number from 1. A list
    gives the roles in the file's order, `[head, tail, _, relation]`, where `_` passes a column
    over; or the columns in the roles' order, `[drug, effect, disease]`."""
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    """What stands between fields, such as `tab`, `space` or `";"`. By default, the one of tab , ;
    | :: and spaces that gives even rows."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The text encoding of the files, such as `latin-1`."""
    sheet: str | None = None
    """The sheet to read, where an .xlsx workbook has several."""
    bad_rows: Literal["error", "skip"] = "error"
    """What to do with a malformed row or RDF statement, or a query with an unknown name: stop at
    the first, or leave them out and report how many there were."""

    def reject(self, reading: Reading, reason: str, count: int, place: str, fault: str) -> None:
        """Counts bad rows, or stops at the first, which is at `place` and has this `fault`."""
        if self.bad_rows == "error":
            raise StarflowError(f"{place}: {fault}; to leave such rows out, set `bad_rows: skip`")
        reading.skip(reason, count, place)


class Guess(NamedTuple):
    """A role for each column, or `_`. Unless it is `sure`, it is only offered to the user."""

    roles: list[str]
    sure: bool


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", untyped(heading).casefold())


@dataclass(frozen=True)
class TableSchema:
    """What an adapter wants of a table."""

    aliases: Mapping[str, str]  # for each role, in their usual order: its headings, best first
    required: tuple[str, ...]
    prose: tuple[str, ...] = ()  # roles that may be empty, span lines, or take several columns
    numbers: Mapping[str, float] = field(default_factory=dict)  # such roles, with their lowest
    holds: Mapping[str, str] = field(default_factory=dict)  # a pattern that a role's values match
    rest: str | None = None  # the role of the named columns that no other role takes
    guess: Callable[[Columns], Guess] | None = None  # for columns without names
    uneven: str | None = None  # what to say if rows differ widely in length

    @property
    def is_of_nodes(self) -> bool:
        return "name" in self.required

    def rank(self, role: str, heading: str) -> int | None:
        """How far down the role's headings this one stands. An id goes before a name."""
        word, known = plain(heading), self.aliases[role].split()
        known = known if role in known else [role, *known]
        for stem in (word, re.sub("(id|ids|name|s)$", "", word)):
            if stem in known:
                return 2 * known.index(stem) + (stem != word and not word.endswith("id"))
        return None

    def guessed(self, columns: Columns) -> Guess:
        if self.guess:
            return self.guess(columns)
        order = list(self.required or self.aliases)
        return Guess(order, len(columns) <= len(order))

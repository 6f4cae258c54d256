"""Delimited text as rows of fields. Python's csv module parses each line that has a quote."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.api import TEXT, Array, Names
from starflow_plugins.reading.lines import LONGEST_LINE, Lines
from starflow_plugins.reading.schema import SAMPLE, Row

SPACES = " "  # as a separator, any run of blanks
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


@dataclass(frozen=True)
class Rows:
    """An Arrow list of fields for each row, and the line that each row starts on."""

    fields: Any
    lines: Lines
    span_lines: bool = False  # whether any row does

    def __getitem__(self, rows: slice | Array) -> "Rows":
        fields = self.fields[rows] if isinstance(rows, slice) else self.fields.filter(rows)
        return Rows(fields, self.lines[rows], self.span_lines)

    def sample(self) -> list[Row]:
        return [[cell.strip() for cell in row] for row in self.fields[:SAMPLE].to_pylist()]


def _unquoted(texts: Names, separator: str) -> Any:
    if separator == SPACES:
        return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
    return pc.split_pattern(texts, separator)


class _Parser:
    """Feeds a csv reader from any line of a batch. An open quote draws on the later batches."""

    def __init__(self, lines: Lines, later: Iterator[Lines], separator: str) -> None:
        self.batches, self.texts, self.end = [lines], lines.texts.to_pylist(), 0
        self._later, self._separator = later, separator
        self._delimiter = separator if len(separator) == 1 else "\0"  # csv takes one character
        self._reader = self._reader_of(self)

    def _reader_of(self, texts: Iterable[str]) -> Iterator[Row]:
        return csv.reader(texts, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self.end == len(self.texts):
            self.batches.append(next(self._later))
            self.texts += self.batches[-1].texts.to_pylist()
        text, self.end = self.texts[self.end], self.end + 1
        if self._separator == SPACES:
            text = text.replace("\t", " ").strip()
        return text.replace(self._separator, self._delimiter) + "\n"

    def row(self, start: int, width: int | None) -> Row | None:
        """The row from line `start` up to line `end`. None if its quotes are stray: they break the
        rules of CSV, or join what are whole rows or fields without them."""
        self.end = start
        try:
            row = next(self._reader)
        except csv.Error:
            self.end = start  # the one liberty allowed: spaces after a closing quote
            tight = re.sub(rf'" +(?={re.escape(self._delimiter)}|$)', '"', next(self))
            try:
                row = next(self._reader_of([tight]))
            except csv.Error:
                return None
        tabs, spans = self._separator == "\t", self.end > start + 1
        if tabs or spans:
            first, last = (self.texts[i].count(self._separator) + 1 for i in (start, self.end - 1))
            if first == width != len(row) or (tabs and spans and first == last > 1):
                return None
        if self._delimiter != self._separator:
            return [cell.replace(self._delimiter, self._separator) for cell in row]
        return row


def _quoted(parser: _Parser, separator: str, width: int | None) -> Rows:
    parsed: dict[int, Row] = {}
    starts, at = [], 0
    while at < len(parser.texts):
        starts.append(at)
        if '"' in parser.texts[at] and (row := parser.row(at, width)):
            parsed[at], at = row, parser.end
        else:
            at += 1
    lines = Lines.whole(parser.batches)
    places = np.arange(len(lines))
    places[list(parsed)] = len(lines) + np.arange(len(parsed))
    both = [_unquoted(lines.texts, separator), pa.array(parsed.values(), pa.list_(TEXT))]
    rows = Rows(pa.concat_arrays(both).take(places), lines, len(starts) < len(lines))
    return rows[np.bincount(starts, minlength=len(lines)) > 0]


def split(
    batches: Iterable[Lines], separator: str, width: int | None = None, quotes: bool = True
) -> Iterator[Rows]:
    """`width` is the usual number of fields in a row, if that is known."""
    for lines in (batches := iter(batches)):
        if quotes and pc.any(pc.match_substring(lines.texts, '"')).as_py():
            yield _quoted(_Parser(lines, batches, separator), separator, width)
        else:
            yield Rows(_unquoted(lines.texts, separator), lines)

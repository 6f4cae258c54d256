"""A text file as batches of numbered lines."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import TEXT, Array, Names, Reading, as_names, to_numpy
from starflow_plugins.reading.files import File, opened

LONGEST_LINE = 2**27  # characters, after decompression
_BLOCK = 2**21


@dataclass(frozen=True)
class Lines:
    """Some lines of one source, without their ends. `unit` is what its numbers count."""

    source: str
    texts: Names
    numbers: Array
    unit: str = "line"

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        texts = as_names(values).fill_null("")
        return cls("the data", texts, np.arange(1, len(texts) + 1), "item")

    @classmethod
    def rows(cls, source: object, count: int, first: int = 1) -> Self:
        """For a source that has rows but no lines of text."""
        return cls(str(source), pa.nulls(count, TEXT), np.arange(first, first + count), "row")

    @classmethod
    def whole(cls, batches: Iterable["Lines"]) -> "Lines":
        """One source's batches as one."""
        parts = list(batches) or [cls.of([])]
        texts, numbers = [p.texts for p in parts], [p.numbers for p in parts]
        return replace(parts[0], texts=pa.concat_arrays(texts), numbers=np.concatenate(numbers))

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.numbers[row]}"

    def error(self, row: int, message: str) -> StarflowError:
        return StarflowError(f"{self.place(row)}: {message}")

    def __getitem__(self, rows: slice | Array) -> "Lines":
        texts = self.texts[rows] if isinstance(rows, slice) else self.texts.filter(rows)
        return Lines(self.source, texts, self.numbers[rows], self.unit)

    def without(self, unwanted: Array, reading: Reading, reason: str) -> "Lines":
        if not unwanted.any():
            return self
        reading.skip(reason, int(unwanted.sum()), self.place(int(unwanted.argmax())))
        return self[~unwanted]

    def filled(self, reading: Reading) -> "Lines":
        blank = pc.or_(pc.utf8_is_space(self.texts), pc.equal(self.texts, ""))
        return self.without(to_numpy(blank), reading, "blank")


def _blocks(file: File, encoding: str) -> Iterator[str]:
    """Whole lines, without the last one's end. Undecodable bytes come as lone surrogates."""
    with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
        pieces, length = [text.read(1).removeprefix("\ufeff")], 0
        while block := text.read(_BLOCK):
            whole, end, rest = block.rpartition("\n")
            if end and len(block) == _BLOCK:  # a short block is the last, and stays in one batch
                yield "".join([*pieces, whole])
                pieces, length = [], 0
            else:
                rest = block
            pieces.append(rest)
            if (length := length + len(rest)) > LONGEST_LINE:
                raise OverflowError
        if last := "".join(pieces):
            yield last.removesuffix("\n")


def read_lines(source: Any, encoding: str = "utf-8") -> Iterator[Lines]:
    """`source` is a path, a File, or strings in Python. CR, LF and CRLF all end a line."""
    for each in opened([source]):
        yield from _decoded(each, encoding) if isinstance(each, File) else [Lines.of(each)]


def _decoded(file: File, encoding: str) -> Iterator[Lines]:
    source, first = file.source, 1
    advice = "set `encoding`, such as latin-1, cp1252 or utf-16, or save the file as UTF-8"
    try:
        for block in _blocks(file, encoding):
            try:
                if "\0" in block:
                    raise UnicodeEncodeError(encoding, block, block.index("\0"), 0, "")
                whole = pa.array([block.encode()], pa.large_binary()).view(TEXT)
            except UnicodeEncodeError as error:
                line = first + block.count("\n", 0, error.start)
                nul = " (it has a NUL byte)" if block[error.start] == "\0" else ""
                raise StarflowError(
                    f"{source}, line {line}: not {encoding} text{nul}; {advice}"
                ) from None
            texts = pc.split_pattern(whole, "\n").values
            yield Lines(str(source), texts, np.arange(first, first + len(texts)))
            first += len(texts)
    except UnicodeError as error:
        raise StarflowError(
            f"{source}, from line {first}: not {encoding} text; {advice}"
        ) from error
    except OverflowError:
        message = f"{source}, line {first}: past the limit of {LONGEST_LINE:,} characters in a line"
        raise StarflowError(message) from None

"""The original's binary and TSV models as starflow models, and starflow's as its TSV."""

import mmap
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, StarflowError, Tokenizer
from starflow.api import (
    Array,
    EmbeddingTable,
    Names,
    RecordSpec,
    Scoring,
    Vocabulary,
    as_names,
    ngram_namespace,
    replacing,
    to_numpy,
    typed,
    zeros,
)
from starflow_plugins.reading import ending
from starflow_plugins.reading.vectors import read_text
from starflow_plugins.starspace.flags import PAIRINGS, Flags
from starflow_plugins.steps import export

MAGIC = b"STARSPACE-2018-2\0"
_PIECE = 2**22  # bytes of a matrix that are parsed at a time


def spec_of(flags: Flags) -> RecordSpec:
    return RecordSpec(
        namespaces=("word", "word" if flags.trainMode == 5 else "label"),
        scoring=Scoring(operator="add", similarity=flags.similarity, power=flags.p),
        tokenizer=typed(Tokenizer, flags.tokenizer()),
        pairing=PAIRINGS[flags.trainMode],
        documents=flags.fileFormat == "labelDoc" and flags.trainMode != 5,
    )


def _model(names: Names, is_label: Array, tables: list[Array], flags: Flags) -> Model:
    """Each table has a row for each name, and then any for n-gram buckets."""
    spec, rows = spec_of(flags), len(tables[0])
    if len(names.unique()) < len(names) or not all(np.isfinite(t).all() for t in tables):
        raise ValueError("a name comes twice, or a number is not finite")
    spaces = {"word": names.filter(~is_label), "label": names.filter(is_label)}
    if rows > len(names):
        spaces[ngram_namespace("word", spec.tokenizer)] = pa.array(np.arange(rows - len(names)))
    order = np.concatenate([np.argsort(is_label, kind="stable"), np.arange(len(names), rows)])
    dim = tables[0].shape[1]
    vectors = zeros(rows * len(tables), dim)
    for i, table in enumerate(tables):
        vectors[i * rows : (i + 1) * rows, :dim] = table[order]
    model = Model(Vocabulary(spaces), EmbeddingTable(vectors, dim, rows), {"text": spec})
    model.notes = {"starspace": flags.saved(), "adapters": {"text": {"text": flags.text()}}}
    return model


class _Reader:
    """Every size in the file is checked against the bytes that are left before it is believed."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, len(MAGIC)

    def numbers(self, form: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f"<{form}", self._data, self._at)
        self._at += struct.calcsize(f"<{form}")
        return found

    def word(self) -> str:
        return self.numbers(f"{min(self.numbers('Q')[0], 99)}s")[0].decode()

    def _find(self, end: bytes) -> int:
        if (at := self._data.find(end, self._at)) < 0:
            raise ValueError("it ends too soon")
        return at

    def entry(self) -> tuple[str, bool]:
        name, _, kind = self.numbers(f"{self._find(bytes(1)) - self._at}sxqb")
        return name.decode(errors="backslashreplace"), kind == 1

    def matrix(self, rows: tuple[int, int], dim: int) -> Array:
        head = re.match(rb"\[(\d{1,10}),(\d{1,10})\]\(\(", self._data[self._at : self._at + 32])
        if not head or int(head[1]) not in rows or int(head[2]) != dim or not int(head[1]) * dim:
            raise ValueError("a matrix does not match the dictionary")
        self._at += head.end()
        end, parts = self._find(b"))"), []
        while self._at < end:
            cut = self._data.find(b",", min(self._at + _PIECE, end), end)
            piece = self._data[self._at : (cut := end if cut < 0 else cut)].translate(None, b"()")
            parts.append(
                to_numpy(pc.split_pattern(pa.array([piece.decode()]), ",").values.cast("f4"))
            )
            self._at = cut + 1
        self._at = end + 2
        return np.concatenate(parts).reshape(int(head[1]), dim)


def read_binary(path: Path) -> Model:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        reader = _Reader(data)
        dim, *effort, ngrams, bucket, mode, shared, weights, separator = reader.numbers("9i??c")
        flagged = ("epoch", "minCount", "minCountLabel", "maxNegSamples", "negSearchLimit")
        saved = {name: max(value, 1) for name, value in zip(flagged, effort, strict=True)} | {
            "shareEmb": shared,
            "ngrams": ngrams,
            "bucket": max(bucket, 1),
            "trainMode": mode,
            "useWeight": weights,
        }
        saved |= {"weightSep": separator.decode("latin-1"), "fileFormat": reader.word()}
        flags = typed(Flags, saved | {"similarity": reader.word()})
        size = reader.numbers("4iq")[1]
        entries = [reader.entry() for _ in range(size)]
        rows = (size + bucket * (ngrams > 1), size)
        tables = [reader.matrix(rows, dim) for _ in range(1 if shared else 2)]
    if not entries or len(tables[-1]) != len(tables[0]) or len(tables[0]) < size:
        raise ValueError("its tables do not match its dictionary")
    names, kinds = zip(*entries, strict=True)
    return _model(as_names(names), np.array(kinds), tables, flags)


def read_tsv(path: Path, flags: Flags) -> Model:
    names, vectors = read_text(path)
    return _model(names, to_numpy(pc.starts_with(names, flags.label)), [vectors], flags)


def load(path: Path, flags: Flags | None = None) -> Model | None:
    """A TSV file says nothing of its settings. Without `flags`, it must have labels to show that
    it is a model, and takes the defaults."""
    with path.open("rb") as file:
        binary = file.read(len(MAGIC)) == MAGIC
    try:
        if binary:
            return read_binary(path)
        if ending(path) != ".tsv":
            return None
        model = read_tsv(path, flags or Flags())
    except (ValueError, struct.error, pa.ArrowException, StarflowError) as error:
        if isinstance(error, StarflowError) and not binary:
            raise
        reason = str(error).partition("\n")[0]
        raise StarflowError(
            f"{path} is damaged, or not a StarSpace model ({reason:.200})"
        ) from error
    return model if flags or model.vocabulary.spans["label"] else None


def write_tsv(model: Model, path: Path) -> None:
    """Words, then labels, each with its left vector."""
    spaces = model.vocabulary.namespaces
    names = pa.concat_arrays([model.vocabulary.names[space] for space in spaces])
    vectors = np.concatenate([model.vectors(namespace=space) for space in spaces])
    with replacing(path) as scratch:
        export.write_rows(scratch, names, vectors, "\t")

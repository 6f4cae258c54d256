"""Vectors in the formats that other tools read."""

import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, Output, Run, StarflowError, Step
from starflow.api import (
    TEXT,
    Array,
    Names,
    blockwise,
    buffers,
    concatenated,
    format_of,
    printable,
    to_numpy,
    write_table,
)

Format = Literal["word2vec", "tsv", "npz", "parquet", "projector"]
_ENDINGS: dict[str, Format] = {
    "txt": "word2vec",
    "vec": "word2vec",
    "tsv": "tsv",
    "npz": "npz",
    "parquet": "parquet",
}
_MOST_PADDING = 10  # times the size of the names and vectors
_TEXT_COST = 16  # a number on its way to text takes the room of so many


def _lists(vectors: Array) -> Names:
    return pa.FixedSizeListArray.from_arrays(
        np.ascontiguousarray(vectors).ravel(), vectors.shape[1]
    )


def write_rows(
    path: Path, names: Names | None, vectors: Array, between: str, first: str = "", threads: int = 1
) -> None:
    """Each number has the fewest digits that read back as the same."""

    def text(rows: slice) -> memoryview:
        numbers = _lists(vectors[rows]).cast(pa.large_list(TEXT))
        parts = [pc.binary_join(numbers, pa.scalar(between, TEXT)), "\n"]
        lines = concatenated(parts if names is None else [names[rows], between, *parts], "")
        return buffers(lines)[0].data

    blocks = iter(blockwise.blocks(len(vectors), threads * _TEXT_COST * vectors.shape[1]))
    with path.open("wb") as file, ThreadPoolExecutor(threads) as pool:
        file.write(first.encode())
        while some := list(islice(blocks, threads)):  # all at once would fill the memory
            file.writelines(pool.map(text, some))


def _write_parquet(path: Path, names: Names, vectors: Array) -> None:
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema({"name": TEXT, "vector": _lists(vectors[:0]).type})
    with ParquetWriter(path, schema, use_dictionary=False, compression="none") as file:
        for rows in blockwise.blocks_of(vectors):
            file.write_table(pa.table([names[rows], _lists(vectors[rows])], schema))


def _write_npz(path: Path, names: Names, vectors: Array) -> None:
    """As `np.savez` would, but a block at a time."""
    longest = pc.max(pc.utf8_length(names)).as_py()
    text, size = f"<U{longest}", 4 * longest * len(names)
    if size > max(_MOST_PADDING * (vectors.nbytes + names.nbytes), 2**26):
        raise StarflowError(
            f"npz pads every name to the longest, of {longest:,} characters, which would take "
            f"{size / 1e9:.1f} GB; export to .parquet"
        )
    spelt = (np.array(names[rows].to_pylist(), text) for rows in blockwise.blocks_of(vectors))
    arrays = {
        "names": (text, (len(names),), spelt),
        "vectors": ("<f4", vectors.shape, blockwise.pieces(vectors)),
    }
    with ZipFile(path, "w") as archive:
        for name, (kind, shape, pieces) in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": kind, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(piece.tobytes() for piece in pieces)


def _spelt(names: Names, form: Format) -> Names:
    """A text format cannot hold its own separators in a name."""
    spelt = printable(names)
    if form == "word2vec":
        spelt = pc.replace_substring_regex(spelt, r"\pZ", "_")
    if changed := int(to_numpy(pc.not_equal(spelt, names)).sum()):
        if len(spelt.unique()) < len(spelt):
            raise StarflowError(f"in {form}, two names would be spelt alike; use npz or parquet")
        message = (
            f"export: {form} cannot hold the spaces or control characters of {changed:,} names"
        )
        logging.getLogger("starflow").warning(
            f"{message}, so they are respelt; npz and parquet keep them"
        )
    return spelt


def _format_of(path: Path) -> Format:
    return _ENDINGS[format_of(path.name, tuple(_ENDINGS))]


def names_file(path: Path) -> Path:
    return path.with_name(f"{path.stem}.names.tsv")


def write(model: Model, path: Path, form: Format | None, namespace: str | None) -> None:
    """For `projector`, this writes the vectors; `write_names` writes its second file."""
    form = form or _format_of(path)
    span = model.vocabulary.span(namespace := namespace or model.namespace)
    vectors = model.table.vectors[span.start : span.stop, : model.dim]
    names = model.vocabulary.names[namespace]
    if form == "parquet":
        _write_parquet(path, names, vectors)
    elif form == "npz":
        _write_npz(path, names, vectors)
    elif form == "word2vec":
        write_rows(
            path, _spelt(names, form), vectors, " ", f"{len(names)} {model.dim}\n", model.threads
        )
    else:
        write_rows(
            path,
            _spelt(names, form) if form == "tsv" else None,
            vectors,
            "\t",
            threads=model.threads,
        )


def write_names(model: Model, path: Path, namespace: str | None) -> None:
    namespace = namespace or model.namespace
    names = model.vocabulary.names[namespace]
    write_table(pa.table({"name": names, "label": model.labels.get(namespace, names)}), path)


class Export(Step):
    """Writes the vectors of one namespace."""

    name = "export"
    needs = ("model",)

    format: Format | None = None
    """By default as the path ends; .txt is word2vec. `projector` also writes STEM.names.tsv."""
    path: Output | None = None
    """By default vectors.txt, .tsv, .npz or .parquet."""
    namespace: str | None = None
    """By default the first task's entities, items or words."""

    @property
    def outputs(self) -> list[str]:
        endings = {"word2vec": "txt", "projector": "tsv", None: "txt"}
        path = self.path or f"vectors.{endings.get(self.format, self.format)}"
        return [path, str(names_file(Path(path)))] if self.format == "projector" else [path]

    def check(self, before: object, registry: object) -> None:
        self.format = self.format or _format_of(Path(self.outputs[0]))

    def run(self, run: Run) -> None:
        with run.output(self.outputs[0]) as path:
            write(run.model, path, self.format, self.namespace)
        for name in self.outputs[1:]:
            with run.output(name) as path:
                write_names(run.model, path, self.namespace)

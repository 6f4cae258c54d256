"""Vectors in the formats that other tools read."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, Output, Run, StarflowError, Step
from starflow.lists import Array
from starflow.names import TEXT, Names, buffers, to_numpy
from starflow.output import format_of, joined, printable, write_table

Format = Literal["word2vec", "tsv", "npz", "parquet", "projector"]
_ENDINGS: dict[str, Format] = {
    "txt": "word2vec",
    "vec": "word2vec",
    "tsv": "tsv",
    "npz": "npz",
    "parquet": "parquet",
}
_NUMBERS = 2**20  # written at a time


def _lists(vectors: Array) -> Names:
    return pa.FixedSizeListArray.from_arrays(
        np.ascontiguousarray(vectors).ravel(), vectors.shape[1]
    )


def write_rows(
    path: Path, names: Names | None, vectors: Array, between: str, first: str = ""
) -> None:
    """Each number has the fewest digits that read back as the same."""
    step = _NUMBERS // vectors.shape[1] + 1
    with path.open("wb") as file:
        file.write(first.encode())
        for at in range(0, len(vectors), step):
            numbers = _lists(vectors[at : at + step]).cast(pa.large_list(TEXT))
            parts = [pc.binary_join(numbers, pa.scalar(between, TEXT)), "\n"]
            lines = joined(parts if names is None else [names[at : at + step], between, *parts], "")
            file.write(buffers(lines)[0].data)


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
    vectors = model.vectors(namespace=namespace)
    names = model.vocabulary.names[namespace or model.namespace]
    if form == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pa.table({"name": names, "vector": _lists(vectors)}), path)
    elif form == "npz":
        with path.open("wb") as file:
            np.savez(file, names=np.array(names.to_pylist()), vectors=vectors)
    elif form == "word2vec":
        write_rows(path, _spelt(names, form), vectors, " ", f"{len(names)} {model.dim}\n")
    else:
        write_rows(path, _spelt(names, form) if form == "tsv" else None, vectors, "\t")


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

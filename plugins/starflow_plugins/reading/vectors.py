"""Vectors in word2vec text, TSV, npz or Parquet, as a model without tasks."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, StarflowError
from starflow.api import NUMBER, Array, Names, Reading, as_names, to_numpy, whole
from starflow_plugins.reading import ending, read_lines

ENDINGS = (".txt", ".vec", ".tsv", ".w2v", ".word2vec", ".emb", ".npz", ".parquet")


def read_text(path: Path) -> tuple[Names, Array]:
    names, parts, dim, promised = [], [], 0, None
    for lines in read_lines(path):
        lines = lines.filled(Reading())
        if not dim and len(lines):
            if sizes := re.fullmatch(r"(\d+) (\d+)\s*", lines.texts[0].as_py()):
                promised, dim, lines = int(sizes[1]), int(sizes[2]), lines[1:]
            between = "\t" if len(lines) and "\t" in lines.texts[0].as_py() else " "
            dim = dim or lines.texts[0].as_py().strip().count(between)
        if not len(lines):
            continue
        rows = pc.split_pattern(pc.ascii_rtrim_whitespace(lines.texts), between)
        wrong = (to_numpy(pc.list_value_length(rows)) != dim + 1) | (dim == 0)
        if wrong.any():
            raise lines.error(int(wrong.argmax()), f"expected a name and {dim or 'its'} numbers")
        numbers = pc.list_flatten(pc.list_slice(rows, 1))
        try:
            parts.append(to_numpy(numbers.cast(pa.float32())).reshape(-1, dim))
        except pa.ArrowInvalid:
            at = int(to_numpy(pc.match_substring_regex(numbers, f"^{NUMBER}$")).argmin())
            raise lines.error(at // dim, f"{numbers[at].as_py()!r:.40} is not a number") from None
        names.append(pc.list_element(rows, 0))
    if not parts or promised not in (None, sum(map(len, parts))):
        raise StarflowError(f"{path} holds no vectors, or not as many as its first line says")
    return pa.concat_arrays(names), np.concatenate(parts)


def _read_binary(path: Path) -> tuple[Names, Array]:
    try:
        if ending(path) == ".npz":
            with np.load(path) as arrays:
                return as_names(arrays["names"].tolist()), arrays["vectors"]
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(path).read()
        return as_names(table["name"]), to_numpy(whole(table["vector"]).flatten()).reshape(
            len(table), -1
        )
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        raise StarflowError(f"{path} is not a file of names and vectors ({error})") from error


def load(path: Path) -> Model | None:
    if ending(path) not in ENDINGS:
        return None
    names, vectors = _read_binary(path) if ending(path) in (".npz", ".parquet") else read_text(path)
    try:
        return Model.of_vectors(names, vectors)
    except StarflowError as error:
        raise StarflowError(f"{path}: {error}") from None

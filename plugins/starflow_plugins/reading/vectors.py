"""Vectors in word2vec's formats, GloVe's, TSV, npz or Parquet, as a model without tasks."""

import logging
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, StarflowError
from starflow.api import NUMBER, Array, Names, Reading, as_names, encode, to_numpy, whole
from starflow_plugins.reading import File, ending, opened, read_lines

ENDINGS = (".txt", ".vec", ".tsv", ".w2v", ".word2vec", ".emb", ".bin", ".npz", ".parquet")
MALFORMED_ARRAYS = (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile)
_BINARY_WORD2VEC = re.compile(rb"(\d+) (\d+)\n(?=[^ \t]* (?![-+.\deE ]{8}|[-+.\deE ]+(\r?\n|$)))")


def read_text(source: Any) -> tuple[Names, Array]:
    names, parts, dim, promised = [], [], 0, None
    path = source.source if isinstance(source, File) else source
    for lines in read_lines(source):
        lines = lines.filled(Reading())
        if not dim and len(lines):
            if sizes := re.fullmatch(r"(\d+) (\d+)\s*", lines.texts[0].as_py()):
                promised, dim, lines = int(sizes[1]), int(sizes[2]), lines[1:]
            between = "\t" if len(lines) and "\t" in lines.texts[0].as_py() else " "
            dim = dim or lines.texts[0].as_py().strip().count(between)
        if not len(lines):
            continue
        # From the right, as some of GloVe's words hold spaces.
        texts = pc.ascii_rtrim_whitespace(lines.texts)
        rows = pc.split_pattern(texts, between, max_splits=dim, reverse=True)
        wrong = (to_numpy(pc.list_value_length(rows)) != dim + 1) | (dim == 0)
        surplus = pc.match_substring_regex(pc.list_element(rows, 0), f"{between}{NUMBER}$")
        wrong |= to_numpy(surplus) & (promised is not None or between == "\t")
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


def _read_word2vec(file: File) -> tuple[Names, Array]:
    """In the binary form, each word is followed by a space and its float32 values."""
    if file.ending == ".tsv" or not (sizes := _BINARY_WORD2VEC.match(file.head)):
        return read_text(file)
    entry = re.compile(rb"\n?([^ ]*) (.{%d})" % min(4 * int(sizes[2]), 2**20), re.DOTALL)
    data, at, names, values = file.read(), sizes.end(), [], bytearray()
    while found := entry.match(data, at):
        names.append(found[1].decode(errors="backslashreplace"))  # word2vec cuts long words
        values += found[2]
        at = found.end()
    if not names or len(names) != int(sizes[1]) or data[at:].strip():
        raise StarflowError(f"{file.source} has not as many vectors as its first line says")
    return as_names(names), np.frombuffer(values, "<f4").reshape(len(names), -1)


def _read_arrays(path: Path) -> tuple[Names, Array]:
    try:
        if ending(path) == ".npz":
            with np.load(path) as arrays:
                return as_names(arrays["names"].tolist()), arrays["vectors"]
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(path).read()
        numbers = to_numpy(whole(table["vector"]).flatten())
        return as_names(table["name"]), numbers.reshape(len(table), -1)
    except (*MALFORMED_ARRAYS, pa.ArrowException) as error:
        raise StarflowError(f"{path} is not a file of names and vectors ({error})") from error


def load(path: Path) -> Model | None:
    if ending(path) not in ENDINGS:
        return None
    if ending(path) in (".npz", ".parquet"):
        names, vectors = _read_arrays(path)
    else:
        names, vectors = next(map(_read_word2vec, opened([path])))
        distinct, (codes,) = encode([names])
        if repeats := len(names) - len(distinct):
            message = f"{path}: {repeats:,} words come again; each keeps its first vector"
            logging.getLogger("starflow").warning(message)
            names, vectors = distinct, vectors[np.unique(codes, return_index=True)[1]]
    try:
        return Model.of_vectors(names, vectors)
    except StarflowError as error:
        raise StarflowError(f"{path}: {error}") from None

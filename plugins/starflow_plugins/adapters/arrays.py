"""Matrices and npz files as tables with a column of vectors."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import StarflowError
from starflow.api import Names, as_names, concatenated
from starflow_plugins.reading import LIST_SEPARATOR, Table
from starflow_plugins.reading.values import NUMERIC, all_are
from starflow_plugins.reading.vectors import MALFORMED_ARRAYS

_SAMPLE = 20  # rows


def _is_matrix(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "fiu"


def _archived(path: Path, other: str) -> tuple[Any, Any]:
    try:
        with np.load(path) as arrays:
            if not _is_matrix(vectors := arrays["vectors"]):
                raise ValueError("`vectors` is not a matrix of numbers")
            return vectors, arrays[other]
    except MALFORMED_ARRAYS as error:
        raise StarflowError(f"{path} needs the arrays `vectors` and `{other}`: {error}") from None


def as_table(source: Any, vectors: str, other: str) -> Any:
    """A matrix and a column, as a pair or in an npz file, become a table with these two headings.
    Any other source stays as it is."""
    if isinstance(source, Path) and source.suffix.lower() == ".npz":
        source = _archived(source, f"{other}s")
    if not isinstance(source, tuple) or sum(map(_is_matrix, source)) != 1 or len(source) != 2:
        return source
    matrix, column = source if _is_matrix(source[0]) else source[::-1]
    if len(matrix) != len(column) or not matrix.size:
        raise StarflowError(f"there are {len(matrix):,} vectors for {len(column):,} {other}s")
    lists = pa.FixedSizeListArray.from_arrays(matrix.astype(np.float32).ravel(), matrix.shape[1])
    return pa.table({other: as_names(column), vectors: lists})


def are_vectors(columns: list[Names]) -> bool:
    """Whether each row has as many numbers, in a list or in several columns. Whole numbers alone
    could be the ids of tokens."""
    rows = concatenated([column[:_SAMPLE] for column in columns], ",").to_pylist()
    lists = [re.split(f" *[,{LIST_SEPARATOR}] *", row.strip("[]")) for row in rows if row]
    numbers = [number for each in lists for number in each]
    is_even = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    return is_even and all_are(NUMERIC, numbers) and not all_are(r"-?\d+", numbers)


def words_or_vectors(table: Table) -> Table:
    """A table that has texts beside their vectors is read for the texts."""
    words = [column for column in table.parts["text"] if not are_vectors([column])]
    return replace(table, parts=table.parts | {"text": words}) if words else table

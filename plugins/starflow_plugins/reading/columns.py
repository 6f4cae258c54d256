"""Sources that come as whole columns: Python's objects, data frames and Parquet."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import StarflowError
from starflow_plugins.reading.files import File
from starflow_plugins.reading.lines import Lines
from starflow_plugins.reading.roles import named
from starflow_plugins.reading.schema import SAMPLE, TableSchema

Batch = tuple[Mapping[Any, Any], Lines]  # columns by name or number, and where their rows are
_PARQUET_ROWS = 2**20


def columns_of(source: Any, name: object = "the data") -> Mapping[Any, Any]:
    """Of an Arrow table, a data frame, a mapping of columns, or rows that are tuples or dicts."""
    if hasattr(source, "to_arrow"):
        source = source.to_arrow()
    if isinstance(source, pa.Table | pa.RecordBatch):
        return dict(zip(source.column_names, source.columns, strict=True))
    if hasattr(source, "items"):
        return dict(source.items())
    if not isinstance(source, Iterable):
        kind = type(source).__name__
        raise StarflowError(f"cannot read a {kind}; give a path, rows or a data frame")
    rows = source.tolist() if isinstance(source, np.ndarray) else list(source)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))}
    for i, row in enumerate(rows):
        if not isinstance(row, tuple | list) or len(row) != len(rows[0]):
            raise StarflowError(f"{name}, row {i + 1}: {row!r:.80} is not a row like the others")
    return {i: [row[i] for row in rows] for i in range(len(rows[0]) if rows else 0)}


def _is_column(values: Any) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str | Mapping)


def _are_columns(source: Any, schema: TableSchema) -> bool:
    """Whether it is like (texts, labels): a tuple of lists or arrays, or a few long sequences."""
    fewest, most = max(len(schema.required), 1), len(schema.aliases)
    if not isinstance(source, list | tuple) or not fewest <= len(source) <= most:
        return False
    if not all(map(_is_column, source)):
        return False
    listed = isinstance(source, tuple) and not any(isinstance(part, tuple) for part in source)
    return listed or len(source[0]) > most


def _like_a_header(keys: Iterable[Any], schema: TableSchema) -> tuple[int, bool]:
    """How many roles these keys name, and whether they are more than row numbers."""
    header = list(map(str, islice(keys, SAMPLE)))
    return len(named(header, [], schema, {})), not all(map(str.isdecimal, header))


def _of_mappings(source: Mapping[Any, Any], schema: TableSchema) -> Mapping[Any, Any]:
    """pandas writes a mapping for each column or, with `orient="index"`, for each row."""
    inner = dict.fromkeys(chain(*source.values()))
    if _like_a_header(source, schema) >= _like_a_header(inner, schema):
        return {key: list(map(column.get, inner)) for key, column in source.items()}
    keys = {"id": list(source)} if schema.is_of_nodes else {}
    return keys | dict(columns_of(source.values()))


def python_batches(source: Any, schema: TableSchema, name: object = "the data") -> Iterator[Batch]:
    columns = dict(enumerate(source)) if _are_columns(source, schema) else columns_of(source, name)
    if columns and all(isinstance(column, Mapping) for column in columns.values()):
        columns = _of_mappings(columns, schema)
    for key in (key for key, column in columns.items() if not _is_column(column)):
        raise StarflowError(f"{name}: {key!r} is not a column of values")
    sizes = set(map(len, columns.values()))
    if len(sizes) > 1:
        raise StarflowError(f"{name}: the columns differ in length")
    yield from ((columns, Lines.rows(name, size)) for size in sizes)


def parquet_batches(file: File) -> Iterator[Batch]:
    import pyarrow.parquet

    path, first = file.source, 1
    seekable = isinstance(path, Path) and path.is_file() and path.suffix.lower() == file.ending
    try:
        stored = pyarrow.parquet.ParquetFile(path if seekable else pa.BufferReader(file.read()))
        for batch in stored.iter_batches(_PARQUET_ROWS):
            yield columns_of(batch), Lines.rows(path, len(batch), first)
            first += len(batch)
    except pa.ArrowException as error:
        raise StarflowError(f"cannot read {path} as Parquet: {error}") from error

"""Telling a file's format, and reading those whose columns a library gives."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sized
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import TEXT, Names, as_names, as_text, offsets_of, to_numpy, whole
from starflow_plugins.reading.fields import Rows
from starflow_plugins.reading.files import File
from starflow_plugins.reading.lines import Lines
from starflow_plugins.reading.schema import TableSchema

LIST_SEPARATOR = "\x1f"  # between the items of a cell that holds a list
Batch = tuple[Mapping[Any, Any], Lines]  # columns by name or number, and where their rows are
_PARQUET_ROWS = 2**20
_COMMENTS = rb"(?:\s|[#%!][^\n]*\n)*+"
_XML = rb"\s*(?:<[?!][^<]*)*+\s*"
_FIRST_BYTES = {
    ".parquet": rb"PAR1[\x15\x19]",
    ".graphml": _XML + rb"<graphml",
    ".gexf": _XML + rb"<gexf",
    ".rdf": _XML + rb"<(\w+:)?RDF\b",
    ".ttl": _COMMENTS + rb"(@prefix|@base|PREFIX|BASE)\s+(\S*:\s*)?<[^>]*>[\s.]*+\S",
    ".pajek": _COMMENTS + rb"(?i:\*(network|vertices))\s",
    ".jsonld": rb'[\s\[]*\{\s*"@(context|graph|id)"',
    ".json": rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:',
}
_ROBOT = "convert it to Turtle, as with `robot convert -i FILE -o FILE.ttl`"
_FOREIGN = {
    _COMMENTS + rb"(format-version:|\[Term\]\s)": f"an OBO ontology; {_ROBOT}",
    _XML + rb"<(\w+:)?Ontology\b": f"OWL/XML; {_ROBOT}",
    _COMMENTS + rb"(Prefix|Ontology)(\(|: +\S*:? *<)": f"OWL in a syntax that is not RDF; {_ROBOT}",
    _COMMENTS + rb"(?i:@relation)\s": "ARFF; convert it to CSV, as with `scipy.io.arff.loadarff`",
    rb"%%MatrixMarket\s+matrix\s+array": "a dense matrix; write it sparse, with `scipy.io.mmwrite`",
    rb"(?i:nodedef>)": "GDF; export it from Gephi as GEXF or CSV",
    rb"\s*(strict\s+)?(di)?graph\s+(\S+\s*)?\{": "Graphviz DOT; convert it with `gv2gml`",
    rb"\xd0\xcf\x11\xe0": "an Excel 97 workbook; save it as .xlsx or CSV",
    rb"SQLite format 3\0": "an SQLite database; export a table as CSV, with `sqlite3 -header -csv`",
    rb"ARROW1\0": "an Arrow file; convert it to Parquet, with `pyarrow.parquet.write_table`",
    rb"\x80[\x02-\x05]|\x93NUMPY": "a pickle or NumPy array; load it in Python, and pass the rows",
    rb"\x89HDF|MATLAB \d": "HDF5 or MATLAB data; load it in Python, and pass the rows",
    rb"\$HDT": "HDT; convert it to N-Triples with `hdt2rdf`",
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a": "an archive; unpack it, or give it its usual ending",
    rb"(?i:\s*<(!doctype )?html)": "a web page; download the raw file instead",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}


def detect_format(file: File) -> str:
    """The usual ending of its format, as its first bytes show, or else its own ending."""
    if file.ending == ".xlsx" and file.head.startswith(b"PK"):
        return ".xlsx"
    for start, what in _FOREIGN.items():
        if re.match(start, file.head):
            raise StarflowError(f"{file.source} is {what}")
    form = next((f for f, start in _FIRST_BYTES.items() if re.match(start, file.head)), file.ending)
    if form == ".json" and file.ending == ".jsonld":
        return file.ending
    return ".json" if form in (".jsonl", ".ndjson") else form


def as_cells(values: Any) -> Names:
    """Any column as text. A missing value is empty."""
    if getattr(values, "dtype", None) == np.dtype(object):
        values = (
            values.where(values.notna(), None) if hasattr(values, "notna") else values
        ).tolist()
    if isinstance(values, list | tuple) and not set(map(type, values)) <= {str}:
        many = (list, tuple, set, np.ndarray)
        values = [
            LIST_SEPARATOR.join(map(as_text, v)) if isinstance(v, many) else v for v in values
        ]
    elif isinstance(values, pa.ChunkedArray | pa.Array) and pa.types.is_nested(values.type):
        values = whole(values)
        if not hasattr(values.type, "value_type") or pa.types.is_nested(values.type.value_type):
            return as_cells(values.to_pylist())
        offsets = offsets_of(to_numpy(pc.list_value_length(values).fill_null(0)))
        lists = pa.LargeListArray.from_arrays(offsets, as_names(pc.list_flatten(values)))
        values = pc.binary_join(lists, pa.scalar(LIST_SEPARATOR, TEXT))
    return pc.utf8_trim_whitespace(as_names(values).fill_null(""))


def columns_of(source: Any, name: object = "the data") -> Mapping[Any, Any]:
    """Of an Arrow table, a data frame, a mapping of columns, or rows that are tuples or dicts."""
    if hasattr(source, "to_arrow"):
        source = source.to_arrow()
    if isinstance(source, pa.Table | pa.RecordBatch):
        return dict(zip(source.column_names, source.columns, strict=True))
    if hasattr(source, "items"):
        return dict(source.items())
    if not hasattr(source, "__iter__"):
        kind = type(source).__name__
        raise StarflowError(f"cannot read a {kind}; give a path, rows or a data frame")
    rows = source.tolist() if isinstance(source, np.ndarray) else list(source)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))}
    for i, row in enumerate(rows):
        if not isinstance(row, tuple | list) or len(row) != len(rows[0]):
            raise StarflowError(f"{name}, row {i + 1}: {row!r:.80} is not a row like the others")
    return {i: [row[i] for row in rows] for i in range(len(rows[0]) if rows else 0)}


def _are_columns(source: Any, schema: TableSchema) -> bool:
    """Whether it is like (texts, labels): a tuple of lists or arrays, or a few long sequences."""
    most = len(schema.aliases)
    if (
        not isinstance(source, list | tuple)
        or not max(len(schema.required), 1) <= len(source) <= most
    ):
        return False
    if any(isinstance(part, str | Mapping) or not isinstance(part, Sized) for part in source):
        return False
    listed = isinstance(source, tuple) and not any(isinstance(part, tuple) for part in source)
    return listed or len(source[0]) > most


def python_batches(source: Any, schema: TableSchema, name: object = "the data") -> Iterator[Batch]:
    columns = dict(enumerate(source)) if _are_columns(source, schema) else columns_of(source, name)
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


def sheet_rows(file: File, sheet: str | None) -> Rows:
    try:
        import openpyxl
    except ImportError:
        raise StarflowError(".xlsx needs the extra `xlsx`: pip install openpyxl") from None
    try:
        book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
        sheets = {each.title: rows for each in book if (rows := list(each.values))}
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError) as error:
        raise StarflowError(f"cannot read {file.source} as a workbook: {error}") from error
    if sheet not in sheets and (sheet or len(sheets) > 1):
        options = " or ".join(f'`sheet: "{title}"`' for title in sheets)
        raise StarflowError(f"{file.source}: say which sheet to read; set {options}")
    rows = sheets[sheet] if sheet else next(iter(sheets.values()), [])
    width = max(map(len, rows), default=0)
    cells = [
        ["" if c is None else as_text(c) for c in row] + [""] * (width - len(row)) for row in rows
    ]
    return Rows(pa.array(cells, pa.list_(TEXT)), Lines.rows(file.source, len(rows)))

"""Writing Arrow tables as text or Parquet. Names stay text in a terminal or a spreadsheet."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from starflow.data.names import TEXT, Names, buffers, rewrite, to_numpy
from starflow.data.tokenizer import NUMBER
from starflow.display import CONTROL, escaped
from starflow.errors import unknown

FORMATS = ("tsv", "csv", "jsonl", "parquet")
"""The file endings that `write_table` can write."""
_BATCH = 2**16


def _where(texts: Names, pattern: str) -> Any:
    return pc.match_substring_regex(texts, pattern).fill_null(False)


def printable(texts: Names) -> Names:
    """The texts with their control characters escaped."""
    return rewrite(texts, to_numpy(_where(texts, CONTROL)), escaped)


def concatenated(columns: list[Any], separator: str) -> Names:
    """Row by row. A column may also be one string."""
    parts = [pa.scalar(c, TEXT) if isinstance(c, str) else c for c in [*columns, separator]]
    return pc.binary_join_element_wise(*parts, null_handling="replace")


def _csv_field(texts: Names) -> Names:
    formula = pc.and_not(_where(texts, r"^\s*[=+@-]|^[\t\r]"), _where(texts, f"^{NUMBER}$"))
    texts = pc.if_else(formula, concatenated(["'", texts], ""), texts)
    quoted = concatenated(['"', pc.replace_substring(texts, '"', '""'), '"'], "")
    return pc.if_else(_where(texts, '[",;\r\n]'), quoted, texts)


def _json_field(texts: Names) -> Names:
    special = rf'["\\]|{CONTROL}'

    def escape(text: str) -> str:
        return re.sub(special, lambda found: json.dumps(found[0])[1:-1], text)

    quoted = rewrite(texts, to_numpy(_where(texts, special)), escape)
    return pc.if_else(texts.is_valid(), concatenated(['"', quoted, '"'], ""), "null")


def _cells(column: Any, form: str) -> Names:
    field = {"tsv": printable, "csv": _csv_field, "jsonl": _json_field}[form]
    if pa.types.is_large_list(column.type) or pa.types.is_list(column.type):
        items, sizes = pc.list_flatten(column), pc.list_value_length(column).fill_null(0)
        offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(sizes.cast(pa.int64()))])
        if form != "jsonl":
            lists = pa.LargeListArray.from_arrays(offsets, items.cast(TEXT))
            return field(pc.binary_join(lists, pa.scalar(" | ", TEXT)))
        lists = pa.LargeListArray.from_arrays(offsets, _cells(items, form))
        return concatenated(["[", pc.binary_join(lists, pa.scalar(", ", TEXT)), "]"], "")
    if pa.types.is_string(column.type) or column.type == TEXT:
        return field(column.cast(TEXT))
    if form != "jsonl":
        return column.cast(TEXT)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    return column.cast(TEXT).fill_null("null")


def _lines(table: Any, form: str, on_screen: bool) -> Iterator[Names]:
    """The table as batches of lines, each with its newline."""
    separator, keys = "\t" if form == "tsv" else ",", table.column_names
    if form != "jsonl":
        yield pa.array([separator.join(keys) + "\n"], TEXT)
    for batch in table.to_batches(_BATCH):
        cells = [_cells(column, form) for column in batch.columns]
        if on_screen:
            cells = list(map(printable, cells))
        if form == "jsonl":
            pairs = [
                concatenated([f"{json.dumps(k)}: ", c], "")
                for k, c in zip(keys, cells, strict=True)
            ]
            yield concatenated(["{", concatenated(pairs, ", "), "}\n"], "")
        else:
            yield concatenated([concatenated(cells, separator), "\n"], "")


def write_text(table: Any, file: BinaryIO, form: str) -> None:
    for batch in _lines(table, form, file.isatty()):
        file.write(buffers(batch)[0].data)


def format_of(name: str, known: tuple[str, ...] = FORMATS) -> str:
    """The format that a file name's ending stands for. Fails unless it is among `known`."""
    form = Path(name).suffix.lower().lstrip(".")
    if form not in known:
        raise unknown("file ending", f".{form}", [f".{each}" for each in known])
    return form


def write_table(table: Any, path: Path) -> None:
    """Writes an Arrow table in the format that the path's ending names."""
    form = format_of(path.name)
    if form == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(table, path)
        return
    with path.open("wb") as file:
        write_text(table, file, form)

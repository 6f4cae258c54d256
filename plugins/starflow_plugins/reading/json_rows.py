"""Rows from JSON Lines, or from one JSON document. Numbers stay as they are written."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from starflow import StarflowError
from starflow.api import Reading
from starflow_plugins.reading.columns import Batch, columns_of, python_batches
from starflow_plugins.reading.files import File
from starflow_plugins.reading.lines import Lines, read_lines
from starflow_plugins.reading.schema import TableOptions, TableSchema

_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode


def _flat(row: Any) -> Any:
    """An object inside a row gives columns such as `start.id`. Its `properties` are its own."""
    if type(row) is not dict or dict not in map(type, row.values()):
        return row
    flat = {key: value for key, value in row.items() if type(value) is not dict}
    for key in (key for key in row if type(row[key]) is dict):
        prefix = "" if key == "properties" else f"{key}."
        flat |= {prefix + k: value for k, value in row[key].items() if prefix + k not in flat}
    return flat


def _table_in(document: Any, is_of_nodes: bool) -> Any:
    """A document is its rows; or it holds them, or its columns as pandas writes them."""
    if isinstance(document, dict):
        lists = {k: v for k, v in document.items() if type(v) is list and v and type(v[0]) is dict}
        wanted = [key for key in lists if key in (["nodes"] if is_of_nodes else ["edges", "links"])]
        if wanted or len(lists) == 1:
            return list(map(_flat, lists[next(iter(wanted or lists))]))
        if document.keys() - {"index"} == {"columns", "data"}:  # orient="split"
            return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
        if set(map(type, document.values())) in ({dict}, {list}):
            return document
    return list(map(_flat, document if isinstance(document, list) else [document]))


def json_batches(
    file: File, schema: TableSchema, options: TableOptions, reading: Reading
) -> Iterator[Batch]:
    batches, is_of_nodes = read_lines(file, options.encoding), schema.is_of_nodes
    leading = list(islice(batches, 2))
    batches, first = chain(leading, batches), Lines.whole(leading).filled(Reading()).texts
    if len(first) == 1 or (len(first) and re.search(r"^\s*\[|[\[{,]\s*$", first[0].as_py())):
        try:
            document = _decode("\n".join(Lines.whole(batches).texts.to_pylist()))
        except (ValueError, RecursionError) as error:
            line, why = getattr(error, "lineno", 1), getattr(error, "msg", "nested too deep")
            raise StarflowError(f"{file.source}, line {line}: not JSON ({why})") from None
        yield from python_batches(_table_in(document, is_of_nodes), schema, file.source)
        return
    other = "relationship" if is_of_nodes else "node"  # APOC writes both in one file
    for lines in batches:
        lines, rows = lines.filled(reading), {}
        for i, text in enumerate(lines.texts.to_pylist()):
            try:
                if not isinstance(row := _flat(_decode(text)), dict):
                    raise ValueError("it is another value")
            except (ValueError, RecursionError) as error:
                fault = f"not a JSON object ({getattr(error, 'msg', error)})"
                options.reject(reading, "is no JSON object", 1, lines.place(i), fault)
                continue
            if row.get("type") == other and row.keys() & {"labels", "start.id"}:
                reading.skip("is of another kind", 1, lines.place(i))
            else:
                rows[i] = row
        if rows:
            yield columns_of(rows.values()), lines[np.isin(np.arange(len(lines)), [*rows])]

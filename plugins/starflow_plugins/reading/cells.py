"""A column of any type as cells of text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.api import NUMBER, TEXT, Names, as_names, as_text, offsets_of, to_numpy, whole

LIST_SEPARATOR = "\x1f"  # between the items of a cell that holds a list
_ITEM = rf"""(?:'([^']*)'|"([^"]*)"|({NUMBER}))[\s,]*"""


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return LIST_SEPARATOR.join(map(_cell, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or type(value).__name__ == "NAType" or value != value:
        return ""
    return as_text(value).encode(errors="replace").decode()  # JSON allows half a surrogate pair


def _in_bulk(values: Any) -> Names | None:
    """None for values that Arrow cannot spell, such as intervals, UUIDs and mixed objects."""
    if isinstance(values, list | tuple) and not set(map(type, values)) <= {str}:
        return None
    try:
        if not (isinstance(values, pa.ChunkedArray | pa.Array) and pa.types.is_nested(values.type)):
            return as_names(values)
        offsets = offsets_of(to_numpy(pc.list_value_length(values).fill_null(0)))
        lists = pa.LargeListArray.from_arrays(offsets, as_names(pc.list_flatten(whole(values))))
        return pc.binary_join(lists, pa.scalar(LIST_SEPARATOR, TEXT))
    except (pa.ArrowException, UnicodeError):
        return None


def as_cells(values: Any) -> Names:
    """A missing value is empty."""
    if getattr(values, "dtype", None) == np.dtype(object):
        values = values.tolist()
    if (texts := _in_bulk(values)) is None:
        values = values.to_pylist() if hasattr(values, "to_pylist") else values
        texts = as_names(list(map(_cell, values)))
    return pc.utf8_trim_whitespace(texts.fill_null(""))


def unbracketed(cells: Names) -> Names:
    """A column of lists as pandas writes them in CSV, `['a', 'b']` or `[0.1 0.2]`, as lists. Any
    other column stays as it is."""
    if not pc.any(pc.starts_with(cells, "[")).as_py():
        return cells
    if not pc.all(pc.match_substring_regex(cells, rf"^(\[\s*({_ITEM})*\])?$")).as_py():
        return cells
    inside = pc.utf8_trim(cells, "[] ")
    items = pc.replace_substring_regex(inside, _ITEM, rf"\1\2\3{LIST_SEPARATOR}")
    return pc.utf8_rtrim(items, LIST_SEPARATOR)

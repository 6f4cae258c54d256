"""Columns of names: Arrow strings, and the codes that stand for them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.core import NameIndex, Strings
from starflow.errors import StarflowError

Names = Any
"""An Arrow array of large strings. pyarrow has no type stubs."""
TEXT = pa.large_string()
"""The Arrow type of `Names`."""
MISSING = "a name is missing (None or NaN)"
_IRI = re.compile(r"<?([a-z][a-z0-9+.-]*://|urn:)\S*$", re.IGNORECASE)


def as_names(values: Iterable[Any]) -> Names:
    """Any column as text, in one piece. A missing value stays null."""
    if hasattr(values, "dtype"):
        values = _from_array(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(whole(values))
    values = values if isinstance(values, list | tuple) else list(values)
    if set(map(type, values)) <= {str}:
        return pa.array(values, TEXT)
    return pa.array([_spell(value) for value in values], TEXT)


def _from_arrow(values: Any) -> Names:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if not pa.types.is_floating(values.type):
        return values if values.type == TEXT else values.cast(TEXT)
    numbers = values.cast(pa.float64())
    is_id = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
    ids = pc.if_else(is_id, numbers, 0).cast(pa.int64(), safe=False).cast(TEXT)
    return pc.if_else(is_id, ids, values.cast(TEXT))  # as `as_text` does


def _from_array(values: Any) -> Any:
    return values.tolist() if values.dtype == object else pa.array(values, from_pandas=True)


def _spell(value: object) -> str | None:
    same: object = value == value  # false of NaN and NaT; of pandas' NA, not even a flag
    is_there = value is not None and isinstance(same, bool | np.bool_) and same
    return as_text(value) if is_there else None


def as_text(value: object) -> str:
    """A value as a name. An id that became a float on its way through an array is the same id."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)  # type: ignore[call-overload]


def whole(column: Names) -> Names:
    """An Arrow column as one array, with its chunks joined."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_numpy(column: Any) -> Array:
    """Numbers or flags without nulls. Arrow's own conversion would import pandas, if installed."""
    column = whole(column)
    if pa.types.is_boolean(column.type):
        return to_numpy(column.cast(pa.uint8())).view(bool)
    if not len(column):
        return np.empty(0, column.type.to_pandas_dtype())
    return np.from_dlpack(column)


def buffers(names: Names) -> tuple[Array, Array]:
    """The names' bytes, and where each name starts in them."""
    if not len(names):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = names.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(names) + 1, 8 * names.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def strings(names: Names) -> Strings:
    return Strings(*buffers(names))


def hashes(names: Names) -> Array:
    """Each name's hash, as the original StarSpace computes it for n-grams."""
    return strings(names).hashes()


def from_buffers(data: Array, offsets: Array) -> Names:
    names = pa.Array.from_buffers(
        TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    )
    names.validate(full=True)
    return names


def rewrite(names: Names, mask: Array, change: Any) -> Names:
    """Applies a Python function to the few names that need it."""
    if not mask.any():
        return names
    changed = as_names([change(name) for name in names.filter(mask).to_pylist()])
    return pc.replace_with_mask(names, pa.array(mask), changed)


def composed(name: str) -> str:
    """One spelling for text that differs only in how its accents are stored. IRIs stay."""
    return name if name.isascii() or _IRI.match(name) else unicodedata.normalize("NFC", name)


def encode(columns: Sequence[Names], exact: bool = True) -> tuple[Names, list[Array]]:
    """The distinct names of all the columns in order of first sight, and each column as codes."""
    chunks = [part for c in columns for part in (c.chunks if hasattr(c, "chunks") else [c])]
    encoded = pa.chunked_array(chunks, chunks[0].type if chunks else TEXT).dictionary_encode()
    if encoded.null_count:
        raise StarflowError(MISSING)
    if not len(encoded):
        return pa.array([], encoded.type.value_type), [np.empty(0, np.int32) for _ in columns]
    names = encoded.chunks[-1].dictionary
    codes = np.concatenate([to_numpy(chunk.indices) for chunk in encoded.chunks])
    if not exact and (merged := recomposed(names)):
        names, codes = merged[0], merged[1][codes]
    return names, np.split(codes, np.cumsum([len(column) for column in columns])[:-1])


def recomposed(names: Names) -> tuple[Names, Array] | None:
    """The distinct names once accents are composed, and each one's code; None if none changes."""
    tidy = rewrite(names, ~to_numpy(pc.string_is_ascii(names)), composed)
    if tidy.equals(names):
        return None
    names, (codes,) = encode([tidy])
    return names, codes


def find(names: Names, among: Names) -> Array:
    """Each name's place among the distinct names `among`, or -1."""
    if len(names) * 8 < len(among):  # hash the few, and scan the many
        few, (codes,) = encode([names.drop_null()])
        hits = pc.index_in(among, value_set=few)
        places = np.full(len(few), -1, np.int32)
        places[to_numpy(hits.drop_null())] = np.flatnonzero(to_numpy(hits.is_valid()))
        found = np.full(len(names), -1, np.int32)
        found[to_numpy(names.is_valid())] = places[codes]
        return found
    if among.type != TEXT or names.null_count:
        return to_numpy(pc.index_in(names, value_set=among).fill_null(-1))
    if (names := as_names(names)).equals(among := whole(among)):
        return np.arange(len(names), dtype=np.int32)
    return indexed(among).codes(*buffers(names), add=False)


def indexed(names: Names) -> NameIndex:
    """It takes a quarter of the memory of Arrow's own table."""
    index = NameIndex()
    index.codes(*buffers(whole(names)), add=True)
    return index

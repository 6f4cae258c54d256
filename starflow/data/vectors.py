"""Vectors from any encoder, as bags with a weighted feature for each dimension."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays.ragged import Ragged
from starflow.data.bags import Bags
from starflow.data.names import TEXT, Names, as_names, to_numpy
from starflow.errors import StarflowError


def vector_bags(texts: Names) -> Bags:
    """Each text lists a vector's numbers. Only the direction counts: weights have a mean square of
    1, as words have, so the same training settings serve."""
    for mark in "[],\x1f":
        texts = pc.replace_substring(texts, mark, " ")
    lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
    numbers = pc.list_flatten(lists)
    filled = to_numpy(pc.binary_length(numbers)) > 0
    try:
        values = to_numpy(numbers.filter(filled).cast(pa.float64()))
    except pa.ArrowInvalid as error:
        raise StarflowError(f"expected vectors, which are lists of numbers. {error}") from None
    if not np.isfinite(values).all():
        raise StarflowError("a vector holds a number that is not finite")
    sizes = to_numpy(pc.list_value_length(lists))
    vectors = Ragged.of_sizes(sizes, np.zeros(len(filled))).keep(filled)
    if len(widths := np.unique(vectors.sizes[vectors.sizes > 0])) > 1:
        raise StarflowError(f"the vectors differ in length: {widths[0]} and {widths[-1]}")
    width = int(widths.max(initial=1))
    scales = np.sqrt(np.mean(values.reshape(-1, width) ** 2, axis=1)).repeat(width)
    weights = values / np.where(scales, scales, 1)
    weighted = Ragged.of_sizes(vectors.sizes, vectors.positions, weights)
    # The width is in each name, so that a vector from another encoder matches nothing.
    return Bags(weighted.keep(values != 0), as_names([f"{i}/{width}" for i in range(width)]))


def spelt(vectors: Iterable[Any]) -> Names:
    """Vectors as the texts that `vector_bags` reads. Texts stay as they are."""
    rows = vectors.to_pylist() if hasattr(vectors, "to_pylist") else list(vectors)
    if all(row is None or isinstance(row, str) for row in rows):
        return as_names(rows)
    try:
        lists = pa.array([np.asarray(row, np.float32) for row in rows], pa.large_list(pa.float32()))
    except (ValueError, TypeError):
        raise StarflowError("expected vectors, which are lists of numbers") from None
    return pc.binary_join(lists.cast(pa.large_list(TEXT)), pa.scalar(" ", TEXT))

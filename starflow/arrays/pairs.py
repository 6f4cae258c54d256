"""Binary relations on numbers below 2^31, each pair as one integer. Sets of them are sorted."""

from collections.abc import Iterable

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among
from starflow.arrays.ragged import spans


def packed(firsts: Array, seconds: Array) -> Array:
    return firsts.astype(np.int64) << 32 | seconds


def unpacked(pairs: Array) -> tuple[Array, Array]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def numbered(values: Array) -> Array:
    """The set that pairs each row with its value."""
    return packed(np.arange(len(values)), values)


def union(parts: Iterable[Array]) -> Array:
    return np.unique(np.concatenate([np.empty(0, np.int64), *parts]))


def turned(pairs: Array) -> Array:
    return np.sort(packed(*unpacked(pairs)[::-1]))


def composed(left: Array, right: Array) -> Array:
    """(a, c) for each (a, b) on the left and (b, c) on the right."""
    firsts, middles = unpacked(left)
    starts = right.searchsorted(middles << 32)
    sizes = right.searchsorted(middles + 1 << 32) - starts
    return np.unique(packed(np.repeat(firsts, sizes), unpacked(right[spans(starts, sizes)])[1]))


def closure(pairs: Array, edges: Array) -> Array:
    """The pairs, and all that any number of steps along `edges` leads to."""
    fresh = pairs
    while len(fresh):
        fresh = composed(fresh, edges)
        fresh = fresh[~is_among(fresh, pairs)]
        pairs = np.insert(pairs, pairs.searchsorted(fresh), fresh)
    return pairs

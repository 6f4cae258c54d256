"""Integer keys, and what sorting them gives."""

from collections.abc import Iterator

import numpy as np

from starflow.arrays.blockwise import Array


def run_starts(ordered: Array) -> Array:
    """Whether each value differs from the one before it."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key, with the rows that have it."""
    if len(keys) == 1:  # a single query comes this way
        return iter([(keys.item(), np.arange(1))])
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(run_starts(keys[order]))
    return zip(keys[order[firsts]].tolist(), np.split(order, firsts[1:]), strict=False)


def scattered_groups(keys: Array, most: int) -> tuple[Array, Array]:
    """An order of the rows, and the starts in it of groups of up to `most` rows with one key. The
    rows of a key are shuffled first, so that a file's order does not choose a row's company."""
    count = len(keys)
    rows = np.arange(count, dtype=np.min_scalar_type(-count))
    shuffle = np.random.default_rng(0).permutation(rows)
    keys = combine(keys[shuffle], rows)  # sorting packed numbers is far faster than argsort
    keys.sort()
    order = shuffle[keys % max(count, 1)]
    keys //= max(count, 1)
    places = rows - np.maximum.accumulate(rows * run_starts(keys))
    return order, np.flatnonzero(places % most == 0)


def is_among(values: Array, ordered: Array) -> Array:
    """`np.isin` for a set that is already sorted."""
    found = np.zeros(len(values), bool)
    if len(ordered):
        low = np.flatnonzero(values <= ordered[-1])
        found[low] = ordered[ordered.searchsorted(values[low])] == values[low]
    return found


def mixed(values: Array) -> Array:
    """Scrambles 64-bit numbers, one to one."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        values = (values ^ values >> 29) * np.uint64(factor)
    return values ^ values >> 31


def combine(*columns: Array) -> Array:
    """One integer a row, equal and ordered as the rows of these non-negative columns are."""
    keys = columns[0].astype(np.int64)
    for column in columns[1:]:
        size = int(column.max(initial=0)) + 1
        if (int(keys.max(initial=0)) + 1) * size >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys *= size
        keys += column
    return keys


def components(count: int, left: Array, right: Array) -> Array:
    """For each of `count` nodes, the lowest node that the edges (left, right) connect it to."""
    roots = np.arange(count)
    while (roots[left] != roots[right]).any():
        ends = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def sample(count: int, most: int | None) -> Array:
    """A fixed choice of at most `most` of `count` rows."""
    if most is None or count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))

"""The values of an attribute as features: categories, lists, numbers, dates and vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Bags
from starflow.api import Array, Names, Ragged, Reading, as_names, concatenated, encode, to_numpy
from starflow_plugins.reading import LIST_SEPARATOR, unbracketed
from starflow_plugins.reading.times import Clock
from starflow_plugins.reading.values import DATE, as_numbers

_BINS = 8
_ORDERED = 0.75  # the share of values that must be numbers or dates; the rest may be `NA` or such


def listed(cells: Names, separator: str) -> Bags:
    """Cells that list names."""
    cells = pc.replace_substring(unbracketed(cells), separator, LIST_SEPARATOR)
    lists = pc.split_pattern(cells, LIST_SEPARATOR)
    trimmed = pc.utf8_trim_whitespace(lists.values)
    return Bags.of_arrow(type(lists).from_arrays(lists.offsets, trimmed))


def merged(parts: Sequence[Bags]) -> Bags:
    """For each row, the bags of all the parts as one."""
    every, count = Bags.stacked(parts), len(parts[0])
    lists = every.lists
    lists = Ragged.grouped(lists.owners % count, count, lists.items, lists.weights)
    return replace(every, lists=lists)


def _as_number(value: float) -> str:
    return f"{value:.12g}"


def _as_date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")


def _magnitudes(texts: Names) -> tuple[Array, Callable[[float], str]]:
    """Numbers, or the times of dates, with NaN for anything else. And how to write one."""
    if pc.all(pc.ascii_is_decimal(texts)).as_py():  # quick, for tables of a thousand flags
        return to_numpy(texts.cast(pa.float64())), _as_number
    dates = to_numpy(pc.match_substring_regex(texts, f"^({DATE})$", ignore_case=True))
    if 2 * dates.sum() <= len(texts):
        return as_numbers(texts), _as_number
    times = np.full(len(texts), np.nan)
    times[dates] = Clock(None, Reading()).times(texts.filter(dates))
    return times, _as_date


def _ranges(key: str, values: Bags, magnitudes: Array, spell: Callable[[float], str]) -> Bags:
    """Each value joins two overlapping ranges of quantiles, so neighbouring values share one."""
    ordered = np.flatnonzero(np.isfinite(magnitudes))
    levels, places = np.unique(magnitudes[ordered], return_inverse=True)
    counts = np.bincount(places, values.counts()[ordered])
    quantiles = ((np.cumsum(counts) - counts / 2) / counts.sum() * _BINS).astype(int)
    _, firsts, bins = np.unique(quantiles, return_index=True, return_inverse=True)
    lows, highs, bins = levels[firsts], levels[np.append(firsts[1:], len(levels)) - 1], bins[places]
    ranges = zip([lows[0], *lows], [*highs, highs[-1]], strict=True)
    names = as_names([f"{key}={spell(low)}..{spell(high)}" for low, high in ranges])
    owners, count = np.tile(ordered, 2), len(values.names)
    joined = Ragged.grouped(owners, count, np.concatenate([bins, bins + 1]).astype(np.int32))
    return Bags(values.lists.expand(joined), names)


def _vectors(key: str, values: Bags, magnitudes: Array) -> Bags:
    """Each dimension is scaled to unit variance. Sparse vectors are not centred, to stay sparse."""
    lists = values.lists
    matrix = magnitudes[lists.items].reshape(-1, lists.sizes.max())
    if 2 * np.count_nonzero(matrix) > matrix.size:
        matrix = (matrix - matrix.mean(axis=0)) * (np.ptp(matrix, axis=0) > 0)
    scales = np.sqrt((matrix**2).sum(axis=0) / np.count_nonzero(matrix, axis=0).clip(min=1))
    weights = (matrix / np.where(scales > 0, scales, 1)).ravel().astype(np.float32)
    scaled = Ragged.of_sizes(lists.sizes, lists.positions.astype(np.int32), weights)
    names = as_names([f"{key}[{i}]" for i in range(matrix.shape[1])])
    return Bags(scaled.keep(weights != 0), names)


def attribute(key: str, cells: Names, separator: str = LIST_SEPARATOR) -> Bags:
    """A bag for each cell. A category is the feature `key=value`; an empty cell gives none."""
    values = listed(cells, separator)
    (magnitudes, spell), sizes = _magnitudes(values.names), values.lists.sizes
    ordered, used = np.isfinite(magnitudes), values.counts() > 0
    is_even = sizes.max(initial=0) > 1 and len(np.unique(sizes[sizes > 0])) == 1
    if is_even and ordered[used].all() and (magnitudes[used] % 1).any():
        return _vectors(key, values, magnitudes)
    named = Bags(values.lists, concatenated([key, values.names], "="))
    # A flag says nothing where it is off. Among other words and with no `yes`, `NO` is Norway.
    if np.isin(magnitudes[ordered], (0, 1)).all() and (ordered[used].all() or 1 in magnitudes):
        return named.keep(magnitudes != 0)
    if ordered.sum() < 3 or ordered[values.lists.items].mean() < _ORDERED:
        return named
    return merged([_ranges(key, values, magnitudes, spell), named.keep(~ordered)])


def attributes(keys: Names, cells: Names) -> Bags:
    """A bag for each (key, cell) pair, as in RDF, where a row may be of any attribute."""
    distinct, (codes,) = encode([keys])
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    parts = [
        attribute(key, cells.take(pa.array(rows)))
        for key, rows in zip(distinct.to_pylist(), groups, strict=True)
    ]
    return Bags.stacked(parts).take(np.argsort(order))

"""Bootstrap intervals: how much a metric would move with another test set of the same size.

The draws depend only on the test set. So two runs that were measured on the same one are resampled
alike, and the differences of their resampled values bootstrap the difference between them.
"""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.evaluation.ranks import Evaluator, Ranks
from starflow.model.model import Model

_MOST_ROWS = 10_000  # in a resample
_FEWEST_UNITS = 10


def in_order_of_appearance(numbers: Array) -> Array:
    """The same grouping, numbered alike whatever ids the model gave the names."""
    _, firsts, groups = np.unique(numbers, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[groups]


def fact_numbers(ranks: Ranks) -> Array:
    """Each side lists the same facts in the same order."""
    is_head = ranks.side == "head"
    return np.where(is_head, is_head.cumsum(), (~is_head).cumsum())


def _draws(ranks: Ranks, units: Ragged, size: int, count: int) -> Iterator[Ranks]:
    random = np.random.default_rng(0)
    for _ in range(count):
        rows = units.take(random.integers(len(units), size=size))
        yield replace(ranks.take(rows.items), query=rows.owners)  # one drawn twice counts twice


def resampled(
    model: Model, ranks: Ranks, units: Array, evaluators: Mapping[str, Evaluator], count: int
) -> dict[str, Array]:
    """Each metric on `count` resamples. Rows with the same number in `units` are drawn together.

    From a large test set it draws fewer, and scales the spread down to suit (m out of n).
    """
    if not evaluators or not count:
        return {}
    units = in_order_of_appearance(units)
    if (total := int(units.max(initial=-1)) + 1) < _FEWEST_UNITS:
        return {}
    size = min(total, max(total * _MOST_ROWS // len(ranks), 200))
    grouped = Ragged.grouped(units, total, np.arange(len(ranks)))

    def measured(some: Ranks) -> list[float]:
        return [float(each.measure(model, some)) for each in evaluators.values()]

    whole = np.array(measured(ranks))
    values = np.array([measured(draw) for draw in _draws(ranks, grouped, size, count)])
    with np.errstate(invalid="ignore"):
        values = whole + (values - whole) * (size / total) ** 0.5
    return {m: v for m, v in zip(evaluators, values.T, strict=True) if np.isfinite(v).all()}


def interval(values: Array) -> tuple[float, float]:
    """The middle 95% of a metric's resampled values."""
    low, high = np.quantile(values, [0.025, 0.975], method="weibull").tolist()
    return low, high


def packed(values: Array) -> str:
    """As one line of metrics.json."""
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def unpacked(text: str) -> Array:
    """A metric's resampled values, from under `bootstrap` in metrics.json."""
    return np.frombuffer(base64.b64decode(text), "<f4").astype(float)

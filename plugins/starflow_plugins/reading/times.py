"""Columns of times: numbers, or dates in the usual spellings."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.api import Array, Names, Options, Reading, encode, to_numpy
from starflow_plugins.reading.schema import SAMPLE

TIMES = "timestamp date datetime ts createdat"  # what a header may call the role `time`
_DATES = ("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
_EITHER_WAY = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_ISO = ""


class TimeOptions(Options):
    time_format: str | None = None
    """How dates are written, as a `strptime` format such as `%d/%m/%Y`. It is needed only where
    they could be read two ways, as 01/02/2024 can."""


def _as_numbers(column: Names) -> Array:
    return to_numpy(pc.if_else(pc.equal(column, ""), "nan", column).cast(pa.float64()))


def _seconds(texts: list[str], form: str) -> tuple[float, ...] | None:
    try:
        times = [datetime.strptime(t, form) if form else datetime.fromisoformat(t) for t in texts]
    except ValueError:
        return None
    return tuple(time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in times)


class Clock:
    """Reads one source's times, batch by batch, in the spellings that all batches so far allow."""

    def __init__(self, time_format: str | None, reading: Reading) -> None:
        usual = [_ISO, *(date + clock for date in (*_DATES, *_EITHER_WAY) for clock in _CLOCKS)]
        self._forms, self._is_given = [time_format] if time_format else usual, bool(time_format)
        self._reading = reading

    def times(self, column: Names) -> Array:
        """NaN where there is none. Only `by: latest` needs times, so they stop nothing else."""
        if not self._is_given:
            with suppress(pa.ArrowInvalid):
                _as_numbers(column[:SAMPLE])  # a cast is slow to fail, so try it on a few first
                return _as_numbers(column)
        distinct, (codes,) = encode([column])
        filled = to_numpy(pc.binary_length(distinct)) > 0
        times = np.full(len(distinct), np.nan)
        if filled.any() and self._forms:
            times[filled] = self._parsed(distinct.filter(filled))
        return times[codes]

    def _parsed(self, distinct: Names) -> Array | float:
        texts = distinct.to_pylist()
        readings = {form: seconds for form in self._forms if (seconds := _seconds(texts, form))}
        if len(set(readings.values())) == 1:
            self._forms = list(readings)
            return np.array(readings[self._forms[0]])
        why = f"could be {' or '.join(readings)}" if readings else "cannot all be read"
        self._reading.note(f"times such as {texts[0]!r} {why}, and are not used; set `time_format`")
        self._forms = []
        return np.nan

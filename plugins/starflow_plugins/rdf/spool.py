"""Arrow tables that may not fit in memory together."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from starflow.api import blockwise


class Spool:
    """Keeps one or more tables, on disk if they are large, to be read again one at a time."""

    def __init__(self, tables: Iterable[Any]) -> None:
        kept, self._ends = blockwise.Growing(), [0]
        for table in tables:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            self._ends.append(self._ends[-1] + sink.tell())
            kept.append(np.frombuffer(sink.getvalue(), np.uint8))
        self._bytes = kept.array()

    def __iter__(self) -> Iterator[Any]:
        for first, end in pairwise(self._ends):
            yield pa.ipc.open_stream(pa.py_buffer(self._bytes[first:end])).read_all()
            blockwise.release()


def in_order(tables: Iterable[Any]) -> Iterator[Any]:
    """The rows of one or more tables, sorted by all their columns, a range of heads at a time."""
    size = blockwise.BLOCK // 8  # rows of text are that much wider than numbers
    runs = Spool(map(_sorted, _gathered(tables, size)))
    step = max(size // 64, 1)
    some = sorted(str(run["head"][i]) for run in runs for i in range(0, len(run), step))
    bounds = some[64::64]
    cuts = [
        [0, *(bisect_left(run["head"], bound, key=str) for bound in bounds), len(run)]
        for run in runs
    ]
    for i in range(len(bounds) + 1):
        yield _sorted(
            pa.concat_tables(run[at[i] : at[i + 1]] for run, at in zip(runs, cuts, strict=True))
        )


def _sorted(table: Any) -> Any:
    return table.sort_by([(column, "ascending") for column in table.column_names])


def _gathered(tables: Iterable[Any], size: int) -> Iterator[Any]:
    """In fewer tables, of about `size` rows."""
    waiting: list[Any] = []
    for table in tables:
        if waiting and sum(map(len, waiting)) >= size:
            yield pa.concat_tables(waiting)
            waiting = []
        waiting.append(table)
    yield pa.concat_tables(waiting)

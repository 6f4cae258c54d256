"""The `ratings` adapter: users and the items that they rated, played or bought."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from starflow import SplitAdapter, StarflowError, Triples
from starflow.api import Array
from starflow_plugins.reading import Table, TableOptions, TableSchema, read_tables
from starflow_plugins.reading.layout import Row, plain
from starflow_plugins.reading.times import TIMES, Clock, TimeOptions


def _guess(schema: TableSchema, rows: Sequence[Row]) -> list[str]:
    """A third column of dates, or of seconds since 1970, is the time."""
    thirds = [row[2] for row in rows if len(row) == 3]
    timed = thirds and all(len(cell) >= 9 and "." not in cell[:2] for cell in thirds)
    return ["user", "item", "time"] if timed else ["user", "item", "rating", "time"]


SCHEMA = TableSchema(
    {
        "user": "customer client member reviewer visitor person account session uid u",
        "item": "movie film product artist track song book article game business isbn asin sku i",
        "rating": "rate score star overall grade value liked like bookrating",
        "count": "weight play playcount quantity view click listen listencount",
        "time": f"{TIMES} unixreviewtime ratedat",
    },
    ("user", "item"),
    guess=_guess,
)


class RatingsAdapter(TimeOptions, TableOptions, SplitAdapter):
    """User, item, and perhaps a rating or count and a time: tables, or a scipy sparse matrix."""

    name = "ratings"

    threshold: float | None = None
    """The least value that counts as liked. By default 4 of 5 stars, 7 of 10, 70 of 100,
    or any count. Other rated items are neither learned nor recommended."""
    users: Literal["id", "items"] = "id"
    """A user has a vector of their own, or is the bag of their items."""
    user_namespace: str = "user"
    """Where the users live."""
    item_namespace: str = "item"
    """Where the items live."""

    def read(self) -> Triples:
        tables = {}
        for split, sources in self.sources.items():
            sources = [_from_matrix(each) if hasattr(each, "tocoo") else each for each in sources]
            parts = list(read_tables(sources, SCHEMA, self, self.reading))
            if not parts:
                raise StarflowError(f"{self.key}: there is no row in {self.describe(split)}")
            tables[split] = parts
        return Triples(
            **{split: self._facts(parts) for split, parts in tables.items()},
            namespaces=(self.user_namespace, self.item_namespace),
            reverse=False,
            pooled=self.users == "items",
        )

    def _facts(self, parts: list[Table]) -> Any:
        roles = parts[0].columns
        columns = {
            end: pa.chunked_array([part.columns[role] for part in parts])
            for end, role in (("head", "user"), ("tail", "item"))
        }
        if role := next((role for role in ("rating", "count") if role in roles), None):
            values = np.concatenate([part.numbers(role) for part in parts])
            if self.threshold is None:
                self.threshold = _threshold(values, role)
                self.reading.note(f"a {role} of {self.threshold:g} or more counts as liked")
            liked = values >= self.threshold
            if not liked.all():
                columns["weight"] = liked.astype(np.float32)
                self.reading.note(f"{(~liked).sum():,} rows are below that: known, not learned")
        elif self.columns is None and (
            numeric := [
                n for n, numbers in parts[0].unused.items() if numbers and plain(n)[-2:] != "id"
            ]
        ):
            raise StarflowError(
                f"{parts[0].lines.source}: cannot tell if {' or '.join(numeric)} is a rating. Set "
                f"`columns: {{rating: {numeric[0]}}}`; or name the user and item in `columns`, and "
                "every row counts as liked"
            )
        if "time" in roles:
            texts = pa.chunked_array([part.columns["time"] for part in parts])
            columns["time"] = Clock(self.time_format, self.reading).times(texts)
        return pa.table(columns)


def _threshold(values: Array, role: str) -> float:
    """Small counts are told from stars by their shape: most of them are the lowest."""
    top, positive = values.max(), values[values > 0]
    if not len(positive):
        return 1.0
    lowest = positive.min()
    if role == "rating" and 10 < top <= 100 and np.median(values) > top / 3:
        return float(min(70, top))
    counted = role == "count" or top > 10 or top <= 1 or values.min() < 0
    if counted or (positive == lowest).mean() > 0.5:
        return float(min(lowest, 1))
    return float(min(4 if top <= 5 else 7, top))


def _from_matrix(matrix: Any) -> dict[str, Array]:
    """Rows are users and columns items, each named by its number."""
    entries = matrix.tocoo()
    stored = entries.data != 0
    return {
        "user": entries.row[stored],
        "item": entries.col[stored],
        "rating": entries.data[stored] * 1,
    }

"""The `ratings` adapter: users and the items that they rated, played or bought."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import SplitAdapter, StarflowError, Triples
from starflow.api import Array, combine, encode, run_starts, to_numpy
from starflow_plugins.reading import (
    Columns,
    Guess,
    Table,
    TableOptions,
    TableSchema,
    read_tables,
    unpacked,
)
from starflow_plugins.reading.roles import spelt
from starflow_plugins.reading.schema import plain
from starflow_plugins.reading.times import TIMES, Clock, TimeOptions
from starflow_plugins.reading.values import NUMERIC, TIME, VERDICT, all_are, mostly

ITEMS = "movie film product artist track song book article game business isbn asin sku i"
_LIKED_FROM = {1: 0.7, 4: 3, 5: 4, 10: 7, 100: 70}  # by the top of the scale
_STRAY = 0.05  # the share of ratings, at either end, that does not set the scale


def _guess(columns: Columns) -> Guess:
    """After the user and the item, numbers are the rating, and times the time."""
    further = [
        "time" if all_are(TIME, c) else "rating" if mostly(f"{NUMERIC}|{VERDICT}", c) else "_"
        for c in columns[2:]
    ]
    roles = [role if role not in further[:i] else "_" for i, role in enumerate(further)]
    if further == ["rating", "rating"]:  # as in MovieLens, in units of time that we do not know
        return Guess(["user", "item", "rating", "time"], False)
    return Guess(["user", "item", *roles], "_" not in roles and not mostly(r"\d\.\d+", columns[1]))


SCHEMA = TableSchema(
    {
        "user": "customer client member reviewer visitor person account session uid u",
        "item": ITEMS,
        "rating": "rate score star overall grade value liked like bookrating",
        "count": "weight play playcount quantity view click listen listencount",
        "time": f"{TIMES} unixreviewtime ratedat",
    },
    ("user", "item"),
    numbers={"rating": -np.inf, "count": -np.inf},
    guess=_guess,
)


class RatingsAdapter(TimeOptions, TableOptions, SplitAdapter):
    """Who rated, played or bought what, for recommending: tables, or a scipy sparse matrix."""

    name = "ratings"

    threshold: float | None = None
    """The lowest rating that counts as liked. By default 4 of 5 stars, 3 of 4, 7 of 10, 70 of 100,
    0.7 of 1, or any count. Items rated lower are neither learned nor recommended to that user."""
    users: Literal["id", "items"] = "id"
    """How a user is represented: `id` learns a vector for each, and `items` takes the sum of the
    items that they liked."""
    user_namespace: str = "user"
    """The set of names that users join. Steps that give the same one share users."""
    item_namespace: str = "item"
    """The set of names that items join. Steps that give the same one share items."""

    def read(self) -> Triples:
        splits, clock = {}, Clock(self.time_format, self.reading)
        for split, sources in unpacked(self.sources).items():
            sources = [_from_matrix(each) if hasattr(each, "tocoo") else each for each in sources]
            parts = list(read_tables(sources, SCHEMA, self, self.reading))
            if not parts:
                raise StarflowError(f"{self.key}: there is no row in {self.describe(split)}")
            splits[split] = self._facts(parts, clock)
        return Triples(
            **splits,
            namespaces=(self.user_namespace, self.item_namespace),
            reverse=False,
            pooled=self.users == "items",
        )

    def _facts(self, parts: list[Table], clock: Clock) -> Any:
        columns = {
            role: pa.chunked_array([part.columns[role] for part in parts])
            for role in parts[0].parts
        }
        facts = {"head": columns["user"], "tail": columns["item"]}
        if "time" in columns:
            facts["time"] = clock.times(columns["time"])
        role = next((role for role in ("rating", "count") if role in columns), None)
        if not self.columns:
            _require_one_reading(parts[0], role, columns["user"])
        if role is None:
            return pa.table(facts)
        values = np.concatenate([part.numbers(role) for part in parts])
        may_be_counts = parts[0].layout.header is None and not self.columns
        if self.threshold is None:
            counted = role == "count" or (may_be_counts and _are_counts(values))
            self.threshold = _any(values) if counted else _threshold(values, may_be_counts)
            self.reading.note(f"a {role} of {self.threshold:g} or more counts as liked")
        kept, liked = np.ones(len(values), bool), values >= self.threshold
        if not liked.all():
            facts["weight"] = liked.astype(np.float32)
            self.reading.note(f"{(~liked).sum():,} rows are below that: known, not learned")
        if role == "rating":
            kept = _latest(facts["head"], facts["tail"], facts.get("time"))
            self.reading.skip("was rated again later", (~kept).sum())
        return pa.table(facts) if kept.all() else pa.table(facts).filter(kept)


def _require_one_reading(table: Table, role: str | None, users: Any) -> None:
    layout, source = table.layout, table.lines.source
    if layout.header is None and len(users) >= 20 and len(users.unique()) == 1:
        option = spelt(layout.roles, None, len(layout.sample))
        raise StarflowError(f"{source}: this gives only one user; set {option}, or another order")
    rated = [
        heading
        for heading, cells in layout.unused.items()
        if mostly(f"{NUMERIC}|{VERDICT}", cells) and not plain(heading).endswith(("id", "index"))
    ]
    if role is None and layout.header and rated:
        rating = {"rating": [layout.header.index(rated[0])]}
        raise StarflowError(
            f"{source}: cannot tell if {' or '.join(rated)} is a rating. If so, set "
            f"{spelt(layout.roles | rating, layout.header, 0)}. If every row counts as liked, set "
            f"{spelt(layout.roles, layout.header, 0)}"
        )


def _latest(users: Any, items: Any, times: Array | None) -> Array:
    """Which rows are a user's last rating of an item: by time, and then by place in the file."""
    pairs = combine(*(encode([names])[1][0] for names in (users, items)))
    ordered, kept = np.sort(pairs), np.ones(len(pairs), bool)
    again = np.flatnonzero(to_numpy(pc.is_in(pairs, pa.array(ordered[~run_starts(ordered)]))))
    keys = [] if times is None else [np.nan_to_num(times[again], nan=-np.inf)]
    again = again[np.lexsort([*keys, pairs[again]])[::-1]]
    kept[again] = run_starts(pairs[again])
    return kept


def _any(values: Array) -> float:
    """The threshold at which any value above 0 is liked."""
    return float(values[values > 0].min(initial=1))


def _are_counts(values: Array) -> bool:
    """Counts have a long tail, which no scale of ratings has."""
    high = np.quantile(values, 1 - _STRAY)
    return bool(high > 100 or (high > 10 and np.median(values) <= high / 3))


def _threshold(values: Array, may_be_counts: bool) -> float:
    low, high = np.quantile(values, [_STRAY / 2, 1 - _STRAY], method="nearest")
    top = values.max()
    if top <= 0 or (top <= 1 and not (values % 1).any()) or (low < 0 and -2 * low >= high):
        return _any(values)  # yes or no; or a scale from dislike to like, round 0
    scale, reached = (min((s for s in _LIKED_FROM if s >= v), default=0) for v in (high, top))
    scale = reached if {scale, reached} <= {4, 5} or (high == low and reached) else scale
    threshold = float(min(_LIKED_FROM.get(scale, 1), top))
    if not scale or (scale == 100 and top <= 50):
        doubt = "are on no usual scale"
        threshold = round(0.7 * high) if np.median(values) > high / 3 else _any(values)
    elif scale != reached:
        doubt = f"seem to end at {scale}, but a few are higher"
    elif may_be_counts and scale > 1 and (values == 1).mean() > 0.5:
        doubt = "are mostly 1, so they may be counts, which need a threshold of 1"
    else:
        return threshold
    raise StarflowError(
        f"the ratings, from {values.min():g} to {top:g}, {doubt}; "
        f"give the lowest that counts as liked, such as `threshold: {threshold:g}`"
    )


def _from_matrix(matrix: Any) -> dict[int, Array]:
    """Rows are users and columns items, each named by its number."""
    entries = matrix.tocoo()
    stored = entries.data != 0
    return dict(enumerate([entries.row[stored], entries.col[stored], entries.data[stored] * 1]))

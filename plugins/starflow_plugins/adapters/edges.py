"""Tables of edges, as `triples` and `graph` read them: their roles, and their false rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from starflow.api import ROLES, Reading, as_names
from starflow_plugins.reading import Columns, Guess, Table, TableSchema
from starflow_plugins.reading.times import TIMES, Clock
from starflow_plugins.reading.values import DATE, NUMERIC, TIME, VERDICT, all_are, mostly

HEADS = "subject src lhs entity1 node1 e1 subj headentity source from left start s h"
TAILS = "object target dst rhs entity2 node2 e2 obj tailentity dest destination to right end o t"
RELATIONS = (
    "predicate rel relationship relationtype edgetype metaedge pred property edge type link p r"
)
NOTHING = pa.table(dict.fromkeys(ROLES, as_names([])))
_TRUTH = {"truth": "label decision verdict istrue correct valid accepted", "negated": ""}
_NUMBERS = {"weight": 0.0, "truth": -np.inf, "negated": -np.inf}
_HOLDS = {"truth": VERDICT}


def _three(columns: Columns) -> Guess:
    """A relation has fewer values than the ends, which tend to share theirs."""
    first, second, third = map(set, columns)
    ids = all(all_are(r"\d+", column) for column in columns)
    if len(third) < len(second) and (
        len(first & second) > len(first & third)
        or (len(columns[0]) >= 10 and 2 * len(third) <= len(second) and not first & third)
        or (ids and 2 * len(third) <= len(second) >= 10)
    ):
        return Guess(["head", "tail", "relation"], False)
    if not ids and len(first) < len(second) and len(second & third) > len(first & third):
        return Guess(["relation", "head", "tail"], False)
    return Guess(list(ROLES), True)


def _further(columns: Columns) -> list[str]:
    """Of the columns after the fact, the first of times is its time."""
    timed = next((i for i, column in enumerate(columns) if all_are(TIME, column)), None)
    return ["time" if i == timed else "_" for i in range(len(columns))]


def _guess_triples(columns: Columns) -> Guess:
    roles, sure = _three(columns[:3])
    if mostly(r"[+-]?\d*\.\d+", columns[2]) and len(set(columns[1])) > len(columns[1]) / 4 > 2:
        sure = False  # more like weighted edges
    further = _further(columns[3:])
    if further == ["_"] and all_are(VERDICT, columns[3]):
        further = ["truth"]
    dated = further == ["time"] and all_are(DATE, columns[3])
    return Guess(roles + further, sure and (dated or not further))


def _guess_edges(columns: Columns) -> Guess:
    """A third column of numbers holds weights. One of a few words holds relations."""
    if len(columns) < 3:
        return Guess(["head", "tail"], True)
    sizes, numeric = [len(set(c)) for c in columns], [mostly(NUMERIC, c) for c in columns]
    if all_are(TIME, columns[2]) and numeric[0] == numeric[1]:
        roles = ["head", "tail", "time"]
    elif numeric[2] and (numeric[1] or not numeric[0]):
        roles = ["head", "tail", "weight"]
        if len(columns) > 3 and any(cell.startswith("-") for cell in columns[2]):
            roles[2] = "_"
    else:
        roles = list(ROLES) if sizes[1] < sizes[2] else ["head", "tail", "relation"]
    further = _further(columns[3:]) if "time" not in roles else ["_"] * len(columns[3:])
    ends = [size for size, role in zip(sizes, roles, strict=False) if role != "relation"]
    few = "relation" not in roles or 2 * sizes[roles.index("relation")] <= max(*ends, 2)
    return Guess(roles + further, few and not further)


TRIPLES = TableSchema(
    {"head": HEADS, "relation": RELATIONS, "tail": TAILS, "weight": "", "time": TIMES, **_TRUTH},
    ROLES,
    numbers=_NUMBERS,
    holds=_HOLDS,
    guess=_guess_triples,
)
DECISIONS = replace(
    TRIPLES,
    required=(*ROLES, "truth"),
    holds={},
    guess=lambda columns: Guess([*ROLES, "truth"], len(columns) == 4),
)
EDGES = TableSchema(
    {
        "head": f"{HEADS} user u node nodea id1",
        "tail": f"{TAILS} friend v neighbor neighbour nodeb id2",
        "relation": RELATIONS,
        "weight": "value strength count",
        "time": TIMES,
        **_TRUTH,
        "direction": "",
    },
    ("head", "tail"),
    numbers=_NUMBERS,
    holds=_HOLDS | {"direction": "directed|undirected|mutual"},
    guess=_guess_edges,
    uneven="if each row lists a node and then its neighbours, set `format: adjacency`",
)


def facts_in(table: Table, clock: Clock) -> Any:
    """An Arrow table with the columns that Triples takes."""
    columns = {role: table.columns[role] for role in (*ROLES, "weight") if role in table.parts}
    if "time" in table.parts:
        columns["time"] = clock.times(table.columns["time"])
    return pa.table(columns)


def true_rows(tables: Iterable[Table], reading: Reading, false: list[Any]) -> Iterator[Table]:
    """The rows that are negated or rejected go to `false`, as Arrow tables."""
    for table in tables:
        if "truth" in table.parts:
            table = table.without(np.isnan(table.numbers("truth")), reading, "has no decision")
        denied = np.zeros(len(table), bool)
        if "truth" in table.parts:
            denied |= table.numbers("truth") <= 0
        if "negated" in table.parts:
            denied |= table.numbers("negated") > 0
        if denied.any():
            roles = [role for role in ROLES if role in table.parts]
            false.append(pa.table({role: table.columns[role] for role in roles}).filter(denied))
        yield table.without(denied, reading, "is marked as false, so it is known but not learned")

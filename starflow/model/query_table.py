"""Many queries at once: a table or a list in, and a table of answers out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.data.bags import Bags
from starflow.data.facts import ROLES
from starflow.data.names import to_numpy
from starflow.data.vectors import spelt
from starflow.errors import StarflowError
from starflow.model.asking import answer
from starflow.model.requests import QUERY_COLUMNS, Columns, Request, column


def _reads_vectors(request: Request) -> bool:
    spec = request.tasks.first(request.task, "predict").spec
    return spec.kind == "records" and spec.tokenizer.tokens == "vector"


def _of_list(request: Request, queries: Sequence[Any]) -> Columns:
    """What a plain list holds is what the model's task takes."""
    if not queries:
        raise StarflowError("there is no query to answer")
    kinds = set(map(type, queries))
    if all(issubclass(kind, Mapping) for kind in kinds):
        return {role: [query.get(role) for query in queries] for role in set().union(*queries)}
    spec = request.tasks.first(request.task, "predict").spec
    several = [issubclass(kind, list | tuple | set | np.ndarray) for kind in kinds]
    if spec.kind == "links" and spec.relations and all(several):
        if {len(query) for query in queries} != {3}:
            raise StarflowError("a query is (head, relation, tail), with None for one of them")
        return dict(zip(ROLES, zip(*queries, strict=True), strict=True))
    if _reads_vectors(request):
        return {"vector": queries}
    if any(several):
        return {"items": queries}
    if spec.kind == "records":
        return {"node" if spec.tokenizer.tokens == "whole" else "text": queries}
    return {"head" if spec.reverse else "user": queries}


def _table(request: Request, queries: Any) -> Any:
    if not isinstance(queries, Mapping) and not hasattr(queries, "columns"):
        queries = [queries] if isinstance(queries, str) else queries
        queries = _of_list(request, getattr(queries, "to_pylist", lambda: list(queries))())
    names = getattr(queries, "column_names", None) or list(queries)
    given = {role: queries[role] for role in QUERY_COLUMNS if role in names}
    if "vector" in names and (not given or _reads_vectors(request)):
        return pa.table({"vector": spelt(queries["vector"])})
    if not given:
        raise StarflowError(f"the queries have none of the columns {', '.join(QUERY_COLUMNS)}")
    if "items" in given:
        baskets = given["items"]
        baskets = baskets.to_pylist() if hasattr(baskets, "to_pylist") else baskets
        given["items"] = Bags.of(() if each is None else each for each in baskets).to_arrow()
    columns = {role: c if role == "items" else column(c) for role, c in given.items()}
    count = max(map(len, columns.values()))
    for role, each in columns.items():
        if isinstance(given[role], str):  # as in a data frame, a lone value fills its column
            columns[role] = pa.repeat(each[0], count)
        elif len(each) != count:
            raise StarflowError(f"the queries have {count} rows, but `{role}` has {len(each)}")
    return pa.table(columns)


def _answers(request: Request, asked: Any) -> Any:
    roles, parts = asked.column_names, []
    shapes = np.zeros(len(asked), int)  # one bit for each role that a row gives
    for bit, role in enumerate(roles):
        filled = role not in ROLES or to_numpy(pc.binary_length(asked[role]).fill_null(0)) > 0
        shapes |= filled << bit
    for shape in np.unique(shapes):
        rows = np.flatnonzero(shapes == shape)
        part = asked if len(rows) == len(asked) else asked.take(rows)
        columns = {r: part[r] for bit, r in enumerate(roles) if shape >> bit & 1}
        if "items" in columns:
            columns["items"] = columns["items"].to_pylist()
        for chosen, answers in answer(request, columns):
            found = answers.table()
            parts.append(found.set_column(0, "query", [rows[chosen][to_numpy(found["query"])]]))
    if not parts:
        raise StarflowError("there is no query to answer")
    if len(parts) == 1:
        return parts[0]
    return pa.concat_tables(parts, promote_options="permissive").sort_by("query")


def answered(request: Request, queries: Any) -> Any:
    """A row for each answer, beside its query."""
    asked = _table(request, queries)
    found = _answers(replace(request, lenient=True), asked)
    if (
        "note" in found.column_names
        and found["note"].null_count == len(found["name"].drop_null()) == 0
    ):
        found = _answers(request, asked)  # nothing is known, so the error says more than the notes
    for place, role in enumerate(asked.column_names, 1):
        if role != "vector":  # which is long, and says nothing to a reader
            found = found.add_column(place, role, asked[role].take(found["query"]))
    return found

"""Every row of a SELECT, or an error: a store that caps its replies is read page by page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import Reading, as_names, concatenated
from starflow_plugins.rdf.results import EndpointError

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint

_PROLOGUE = re.compile(r"(?:\s|#[^\n]*+|(?:PREFIX\s+[^\s:]*:|BASE)\s*<[^>]*>)*+", re.IGNORECASE)
_EXPRESSION = re.compile(r"\([^{]*?\bAS\s+([?$]\w+)\s*\)", re.IGNORECASE)
_LOCAL_BLANK = r"^(_:.{1,8})$"  # a short label, such as b0, is good for one reply only


@dataclass(frozen=True)
class Selection:
    """Leave `distinct` off where rows cannot repeat: it makes each page cost all those before."""

    variables: Sequence[str]
    pattern: str
    distinct: bool = False
    prologue: str = ""

    @property
    def projection(self) -> str:
        return " ".join(f"?{variable}" for variable in self.variables)

    @property
    def query(self) -> str:
        modifier = "DISTINCT " if self.distinct else ""
        return f"SELECT {modifier}{self.projection} WHERE {{ {self.pattern}\n}}"


def users_selection(endpoint: "Endpoint", query: str) -> Selection:
    """A user's SELECT of three variables as a subquery, so that it can be counted and paged."""
    body = _PROLOGUE.sub("", query, count=1)
    prologue, pattern = query.removesuffix(body), f"{{ {body}\n}}"
    if not body.upper().startswith("SELECT"):
        raise StarflowError("`query` must be a SELECT of three variables: head, relation and tail")
    variables = endpoint.select(f"{prologue}SELECT * WHERE {{ {pattern} }} LIMIT 1").column_names
    # SELECT * need not keep the variables' order, so that is taken from the text.
    written = re.findall(r"[?$](\w+)", _EXPRESSION.sub(r"\1", body))
    if len(variables) != 3 or not set(variables) <= set(written):
        raise StarflowError(f"`query` must select three variables, not {', '.join(variables)}")
    return Selection(sorted(variables, key=written.index), pattern, True, prologue)


def row_keys(table: Any) -> Any:
    return as_names(concatenated(table.columns, "\t"))


class _IncompleteError(Exception):
    """The pages do not add up to the count."""


def select_all(endpoint: "Endpoint", selection: Selection, page: int, reading: Reading) -> Any:
    """A table with a column of terms for each variable.

    SPARQL promises no order without ORDER BY, but sorting for every page takes quadratic time, and
    stores mostly keep to the order of an index. So that is tried first, and checked.
    """
    distinct = replace(selection, distinct=True)
    ordered = f"{distinct.query} ORDER BY {selection.projection}"
    # Virtuoso sorts past 10,000 rows only in a subquery, whose order other stores may not keep.
    nested = f"SELECT {selection.projection} WHERE {{ {{ {ordered} }} }}"
    problems: list[Exception] = []
    for counted, query in [(selection, selection.query), (distinct, nested), (distinct, ordered)]:
        try:
            return _pages(endpoint, counted, query, page, reading)
        except _IncompleteError as problem:
            problems.append(problem)
        except EndpointError as error:
            if not problems:
                raise
            raise StarflowError(f"{problems[0]}. When asked for sorted rows, {error}") from None
    raise StarflowError(f"{problems[0]}. Try again, narrow `query`, or read a dump")


def _count(endpoint: "Endpoint", selection: Selection) -> int:
    query = f"SELECT (COUNT(*) AS ?starflow_rows) WHERE {{ {{ {selection.query} }} }}"
    rows = endpoint.select(selection.prologue + query).to_pylist()
    if not rows or not (number := re.match(r'"(\d+)"', rows[0].get("starflow_rows", ""))):
        raise StarflowError(f"{endpoint.url} does not count the rows, so a cut would go unseen")
    return int(number[1])


def _pages(
    endpoint: "Endpoint", selection: Selection, query: str, size: int, reading: Reading
) -> Any:
    """Pages that share no row, and hold as many as were counted, hold every row.

    Rows within a page may look alike, since a store may round the numbers that it prints.
    """
    count, offset = _count(endpoint, selection), 0
    pages = [pa.table(dict.fromkeys(selection.variables, as_names([])))]
    seen: set[int] = set()
    while offset < count:
        page = endpoint.select(f"{selection.prologue}{query} LIMIT {size} OFFSET {offset}")
        if not len(page) or not set(selection.variables) <= set(page.column_names):
            break
        page = page.select(selection.variables)
        if len(page) < count:
            page = _with_blanks_apart(page, offset, reading)
        keys = set(map(hash, row_keys(page).to_pylist()))
        if not seen.isdisjoint(keys):
            break
        seen.update(keys)
        pages.append(page)
        offset += len(page)
    if offset != count:
        raise _IncompleteError(
            f"{endpoint.url} counts {count:,} rows but gave {offset:,}: it cuts its replies short, "
            "or the graph changed meanwhile"
        )
    return pa.concat_tables(pages)


def _with_blanks_apart(page: Any, offset: int, reading: Reading) -> Any:
    columns = [pc.replace_substring_regex(c, _LOCAL_BLANK, rf"\1.{offset}") for c in page.columns]
    renamed = pa.table(columns, page.column_names)
    if not renamed.equals(page):
        reading.note("the endpoint renames blank nodes in each reply, so pages cannot share one")
    return renamed

"""Reading a whole graph from an endpoint, or refusing: a cut-off graph is never given out."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import Reading, as_names, concatenated, find, to_numpy
from starflow_plugins.rdf.options import IRI, EndpointOptions
from starflow_plugins.rdf.terms import COLUMNS, MARKER, scoped

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint

_PROLOGUE = re.compile(r"(?:\s|#[^\n]*+|(?:PREFIX\s+[^\s:]*:|BASE)\s*<[^>]*>)*+", re.IGNORECASE)
_LOCAL_LABEL = re.compile(r"(?:^|\t)_:[^\t]{1,8}(?:\t|$)")  # such as b0: good for one reply only


def spelt(iri: str) -> str:
    """An IRI as a query takes it. One that could break out of its brackets is refused."""
    if not re.fullmatch(IRI, iri):
        raise StarflowError(f"{iri!r} is not an IRI")
    return f"<{iri}>"


def default_query(graphs: Sequence[str] | None, relations: Sequence[str] | None) -> str:
    places = ["", "GRAPH ?g"]
    if graphs is not None:
        places = ["" if graph == "default" else f"GRAPH {spelt(graph)}" for graph in graphs]
    union = " UNION ".join(f"{{ {place} {{ ?s ?p ?o }} }}" for place in places)
    if relations is not None:  # literals come too, for labels and features
        union += f" FILTER (isLiteral(?o) || ?p IN ({', '.join(map(spelt, relations))}))"
    return f"SELECT ?s ?p ?o WHERE {{ {union} }}"


def _table(rows: list[str]) -> Any:
    parts = pc.split_pattern(as_names(rows), "\t")
    return pa.table({role: pc.list_element(parts, i) for i, role in enumerate(COLUMNS)})


def _select_all(endpoint: "Endpoint", query: str, page: int, reading: Reading) -> Any:
    prologue = _PROLOGUE.match(query)[0]  # type: ignore[index]
    body = query[len(prologue) :]
    if not body.upper().startswith("SELECT"):
        raise StarflowError("`query` must be a SELECT of three variables: head, relation and tail")
    # The inner SELECT fixes the variables' order, which SELECT * around it need not keep.
    variables = endpoint.select(f"{prologue}SELECT * WHERE {{ {{ {body}\n}} }} LIMIT 1")[0].split(
        "\t"
    )
    written = re.findall(
        r"[?$](\w+)", re.sub(r"\((?:[^{]*?)\bAS\s+([?$]\w+)\s*\)", r"\1", body, flags=re.I)
    )
    if len(variables) != 3 or not {variable[1:] for variable in variables} <= set(written):
        raise StarflowError(f"`query` must select three variables, not {' '.join(variables)}")
    listed = " ".join(sorted(variables, key=lambda variable: written.index(variable[1:])))
    distinct = f"SELECT DISTINCT {listed} WHERE {{ {{ {body}\n}} }}"
    counted = endpoint.select(f"{prologue}SELECT (COUNT(*) AS ?n) WHERE {{ {{ {distinct} }} }}")
    if not (number := re.match(r'"?(\d+)', counted[-1])):
        raise StarflowError(f"{endpoint.url} does not count the rows, so a cut would go unseen")
    count = int(number[1])
    if count <= page and len(rows := endpoint.select(prologue + distinct)[1:]) == count:
        return _table(rows)
    pages, offset = [], 0
    seen: set[int] = set()
    while offset < count:
        rows = endpoint.select(
            f"{prologue}{distinct} ORDER BY {listed} LIMIT {page} OFFSET {offset}"
        )[1:]
        if not rows:
            break
        if local := any(map(_LOCAL_LABEL.search, rows)):
            reading.note(
                "the endpoint renames blank nodes in each reply, so pages cannot share one"
            )
        pages.append(scoped(_table(rows), offset) if local else _table(rows))
        seen.update(map(hash, _keys(pages[-1]).to_pylist()))
        offset += len(rows)
    if len(seen) != count or offset != count:
        raise StarflowError(
            f"{endpoint.url} counts {count:,} rows but gave {len(seen):,}: it cuts its replies "
            "short, or the graph changed meanwhile. Try again, narrow `query`, or read a dump"
        )
    return pa.concat_tables([_table([]), *pages])


def _keys(table: Any) -> Any:
    return as_names(concatenated([table[role] for role in COLUMNS], "\t"))


def _guesses(endpoint: "Endpoint", page: int) -> Any:
    """The facts that only graphs of predictions hold. A default graph may show them too."""
    marked = f"GRAPH ?g {{ ?g a <{MARKER}> }}"
    if not endpoint.holds(marked):
        return _table([])
    asserted = f"GRAPH ?h {{ ?s ?p ?o }} FILTER NOT EXISTS {{ GRAPH ?h {{ ?h a <{MARKER}> }} }}"
    filters = f"FILTER NOT EXISTS {{ {asserted} }}"
    if not endpoint.holds(f"?g a <{MARKER}>"):
        filters += " FILTER NOT EXISTS { ?s ?p ?o }"
    query = f"SELECT ?s ?p ?o WHERE {{ {marked} GRAPH ?g {{ ?s ?p ?o }} {filters} }}"
    return _select_all(endpoint, query, page, Reading())


class Scope(NamedTuple):
    """What to read from an endpoint. Graphs and relations are whole IRIs."""

    query: str | None
    graphs: Sequence[str] | None
    relations: Sequence[str] | None
    literals: bool
    prefixes: Mapping[str, str]


def read_endpoint(options: EndpointOptions, scope: Scope, page: int, reading: Reading) -> Any:
    assert options.endpoint
    endpoint, prefixes = options.connect(options.endpoint), scope.prefixes
    query = scope.query or default_query(scope.graphs, scope.relations)
    declared = "".join(f"PREFIX {name}: {spelt(iri)}\n" for name, iri in prefixes.items())
    table = _select_all(endpoint, declared + query, page, reading)
    unbound = to_numpy(pc.match_substring_regex(_keys(table), r"^\t|\t\t|\t$"))
    guessed = find(_keys(table), _keys(_guesses(endpoint, page))) >= 0
    reading.skip("has an unbound variable", unbound.sum())
    reading.skip("is in a graph of predictions", guessed.sum())
    return table.filter(~unbound & ~guessed)

"""The statements of an endpoint: all that the options choose, and no prediction among them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import ROLES, Reading, find, to_numpy
from starflow_plugins.rdf.graphs import TRIPLE, Graphs, listed, spelt
from starflow_plugins.rdf.options import EndpointOptions
from starflow_plugins.rdf.selection import Selection, row_keys, select_all, users_selection
from starflow_plugins.rdf.terms import LABELS

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint


_TRIPLES, _QUADS = ("s", "p", "o"), ("s", "p", "o", "g")


class Scope(NamedTuple):
    """What to read from an endpoint. Graphs and relations are whole IRIs."""

    query: str | None
    graphs: Sequence[str] | None
    relations: Sequence[str] | None
    literals: bool
    prefixes: Mapping[str, str]


def read_endpoint(options: EndpointOptions, scope: Scope, page: int, reading: Reading) -> Any:
    """A table of head, relation and tail, sorted: the order of facts moves the vectors, and that of
    a store is its own affair."""
    assert options.endpoint
    with options.connect(options.endpoint) as endpoint:
        if (credentials := endpoint.credentials) and not credentials.are_for(endpoint.url):
            reading.note(f"your credentials are for {credentials.origin}, not for {endpoint.url}")
        graphs = Graphs.of(endpoint, reading)
        selection = _selection(endpoint, graphs, scope)
        table = _distinct_triples(select_all(endpoint, selection, page, reading))
        # A user's query, or a union of all graphs, may show those that are left out.
        if graphs.left_out and (scope.query or (graphs.union and _reads_default(scope))):
            strays = select_all(endpoint, Selection(_QUADS, graphs.strays()), page, Reading())
            stray = find(row_keys(table), row_keys(_distinct_triples(strays))) >= 0
            reading.skip("is only in a graph that is left out", stray.sum())
            table = table.filter(~stray)
    if graphs.predictions:
        reading.note(f"left out the predictions in {', '.join(graphs.predictions)}")
    if graphs.system and scope.graphs is None:
        reading.note(f"left out Virtuoso's system graphs: {', '.join(graphs.system)}")
    unbound = to_numpy(pc.match_substring_regex(row_keys(table), r"^\t|\t\t|\t$"))
    reading.skip("has an unbound variable", unbound.sum())
    return table.filter(~unbound).sort_by([(role, "ascending") for role in ROLES])


def _reads_default(scope: Scope) -> bool:
    return "default" in (scope.graphs or ())


def _selection(endpoint: "Endpoint", graphs: Graphs, scope: Scope) -> Selection:
    if scope.query:
        declared = "".join(f"PREFIX {name}: {spelt(iri)}\n" for name, iri in scope.prefixes.items())
        return users_selection(endpoint, declared + scope.query)
    condition = _relation_filter(scope)
    if scope.graphs is None:
        parts = graphs.everything(endpoint, condition)
    else:
        parts = graphs.chosen(scope.graphs)
    if not parts:
        raise StarflowError("`graphs` names no graph of facts; predictions are never read")
    pattern = " UNION ".join(f"{{ {part} }}" for part in parts) + condition
    variables = _TRIPLES if parts == [TRIPLE] else _QUADS
    return Selection(variables, pattern, distinct=graphs.union and _reads_default(scope))


def _relation_filter(scope: Scope) -> str:
    """Labels come even without `literals`, to be shown beside names."""
    if scope.relations is None:
        return ""
    if scope.literals:
        return f" FILTER (isLiteral(?o) || ?p IN {listed(scope.relations)})"
    return f" FILTER (?p IN {listed(dict.fromkeys([*scope.relations, *LABELS]))})"


def _distinct_triples(rows: Any) -> Any:
    return rows.select([0, 1, 2]).rename_columns(ROLES).group_by(ROLES).aggregate([])

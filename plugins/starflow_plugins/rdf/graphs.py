"""How a store arranges its graphs, and the patterns that find each fact in them once."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starflow import StarflowError
from starflow.api import Reading
from starflow_plugins.rdf.options import IRI
from starflow_plugins.rdf.results import EndpointError
from starflow_plugins.rdf.terms import MARKER, OWN

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint

TRIPLE = "?s ?p ?o"
_QUAD = f"GRAPH ?g {{ {TRIPLE} }}"
_SERVICE = "http://www.w3.org/ns/sparql-service-description#Service"
_VIRTUOSO_SCHEMA = "http://www.openlinksw.com/schemas/virtrdf#"
_VIRTUOSO_GRAPHS = (  # which of them a new database has depends on the version
    _VIRTUOSO_SCHEMA,
    "http://localhost:8890/DAV/",
    "http://www.w3.org/2002/07/owl#",
    "http://www.w3.org/ns/ldp#",
    "urn:activitystreams-owl:map",
    "urn:core:services:sparql",
)


def spelt(iri: str) -> str:
    """An IRI as a query takes it. One that could break out of its brackets is refused."""
    if not re.fullmatch(IRI, iri):
        raise StarflowError(f"{iri!r} is not an IRI")
    return f"<{iri}>"


def listed(iris: Iterable[str]) -> str:
    return f"({', '.join(map(spelt, iris))})"


def _outside(graphs: Sequence[str], variable: str = "?g") -> str:
    """The triples of all named graphs but these."""
    condition = f"FILTER ({variable} NOT IN {listed(graphs)})" if graphs else ""
    return f"GRAPH {variable} {{ {TRIPLE} }} {condition}"


def _inside(graphs: Sequence[str]) -> str:
    return f"VALUES ?g {{ {' '.join(map(spelt, graphs))} }} {_QUAD}"


@dataclass(frozen=True)
class Graphs:
    named: bool = False  # whether the store has any named graph
    union: bool = False  # whether its default graph shows their triples too
    predictions: Sequence[str] = ()
    system: Sequence[str] = ()

    @classmethod
    def of(cls, endpoint: "Endpoint", reading: Reading) -> "Graphs":
        try:
            if not endpoint.holds(_QUAD):
                return cls()
        except EndpointError as error:
            if error.status != 400:  # Blazegraph's answer to GRAPH, where it keeps only triples
                raise
            reading.note("the endpoint refuses GRAPH, so only its default graph is read")
            return cls()
        predictions = _graphs_of_type(endpoint, MARKER)
        # A marker is the surest sample, as nobody copies one into the default graph.
        sample = f"{{ SELECT {TRIPLE} WHERE {{ {_QUAD} }} LIMIT 1 }} {TRIPLE}"
        union = endpoint.holds(f"?g a <{MARKER}>" if predictions else sample)
        return cls(True, union, predictions, _system_graphs(endpoint))

    @property
    def left_out(self) -> list[str]:
        return [*self.predictions, *self.system]

    def everything(self, endpoint: "Endpoint", condition: str) -> list[str]:
        """The patterns whose union has all data that meets `condition`, a FILTER or nothing.

        ?g tells apart the rows of a triple that two graphs hold.
        """
        if not self.named:
            return [TRIPLE]
        default = f"{TRIPLE} FILTER NOT EXISTS {{ {_QUAD} }}" if self.union else TRIPLE
        named = _outside(self.left_out)
        return [default, named] if endpoint.holds(default + condition) else [named]

    def chosen(self, graphs: Sequence[str]) -> list[str]:
        """The patterns for the graphs that a user lists."""
        named = [graph for graph in graphs if graph not in ("default", *self.predictions)]
        patterns = [_inside(named)] if named else []
        return [TRIPLE, *patterns] if "default" in graphs else patterns

    def strays(self) -> str:
        """The triples that only graphs which are left out hold, but statements about facts."""
        pattern = (
            f'{_inside(self.left_out)} FILTER (isBlank(?s) || !STRSTARTS(STR(?s), "{OWN}")) '
            f"FILTER NOT EXISTS {{ {_outside(self.left_out, '?other')} }}"
        )
        return pattern if self.union else f"{pattern} FILTER NOT EXISTS {{ {TRIPLE} }}"


def _graphs_of_type(endpoint: "Endpoint", kind: str) -> list[str]:
    """Those that say so of themselves."""
    found = endpoint.select(f"SELECT ?g WHERE {{ GRAPH ?g {{ ?g a <{kind}> }} }}")
    return sorted(term[1:-1] for term in found["g"].to_pylist() if term.startswith("<"))


def _system_graphs(endpoint: "Endpoint") -> list[str]:
    def exists(graph: str) -> bool:
        return endpoint.holds(f"GRAPH <{graph}> {{ {TRIPLE} }}")

    if not exists(_VIRTUOSO_SCHEMA):
        return []
    # Older versions name their service description after the host.
    return sorted({*filter(exists, _VIRTUOSO_GRAPHS), *_graphs_of_type(endpoint, _SERVICE)})

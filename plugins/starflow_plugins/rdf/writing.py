"""Predicted facts as RDF. Each has a statement node, named after it, that carries its score."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from starflow import Output, Run, StarflowError, Step
from starflow.api import FORMATS, format_of, write_table
from starflow_plugins.rdf.options import IRI, EndpointOptions, Iri, Url
from starflow_plugins.rdf.terms import COLUMNS, MARKER, OWN, PREFIXES, TYPE

RDF_FORMATS = ("ttl", "nq")
_BATCH = 500  # facts in an update
_DOUBLE = "<http://www.w3.org/2001/XMLSchema#double>"


class Guess(NamedTuple):
    """In N-Triples spelling, which Turtle and SPARQL also take."""

    fact: str
    node: str
    about: list[str]


def as_facts(table: Any) -> list[dict[str, Any]]:
    """The rows of `discover`, or of `predict`, where `name` fills the role that was asked for."""
    rows = [row for row in table.to_pylist() if row.get("name", "") is not None]
    for row in rows:
        missing = [role for role in COLUMNS if not row.get(role)]
        if len(missing) > ("name" in row):
            raise StarflowError("only predicted triples can be written as RDF")
        row.update(dict.fromkeys(missing, row.get("name")))
    return rows


def _term(name: str, base: str | None) -> str:
    if re.fullmatch(IRI, name):
        return f"<{name}>"
    if base is None:
        raise StarflowError(f"{name!r} is not an IRI; set `base` to make one of each such name")
    return f"<{base}{quote(name, safe='')}>"


def guesses(table: Any, base: str | None) -> Iterator[Guess]:
    for row in as_facts(table):
        terms = [_term(row[role], base) for role in COLUMNS]
        fact = " ".join(terms)
        node = f"<{OWN}prediction:{hashlib.sha256(fact.encode()).hexdigest()[:32]}>"
        parts = zip(
            ("type", "subject", "predicate", "object"),
            [f"<{PREFIXES['rdf']}Statement>", *terms],
            strict=True,
        )
        about = [f"{node} <{PREFIXES['rdf']}{part}> {term}" for part, term in parts]
        for measure in ("score", "probability"):
            if row.get(measure) is not None and math.isfinite(row[measure]):
                about.append(f'{node} <{OWN}{measure}> "{row[measure]:.6g}"^^{_DOUBLE}')
        yield Guess(fact, node, about)


def _in_graph(found: Sequence[Guess], graph: str) -> list[str]:
    """A graph of predictions asserts them, and says what it is."""
    return [f"<{graph}> <{TYPE}> <{MARKER}>", *(line for g in found for line in (g.fact, *g.about))]


def write_file(table: Any, path: Path, graph: str | None = None, base: str | None = None) -> None:
    """Turtle has no graph to keep guesses apart in, so it only describes them."""
    form = format_of(path.name, FORMATS + RDF_FORMATS)
    if form not in RDF_FORMATS:
        write_table(table, path)
        return
    found, graph = list(guesses(table, base)), graph or f"{OWN}predictions"
    if form == "ttl":
        lines = [f"{line} .\n" for guess in found for line in guess.about]
    else:
        lines = [f"{line} <{graph}> .\n" for line in _in_graph(found, graph)]
    path.write_text("".join(lines), encoding="utf-8")


class Write(EndpointOptions, Step):
    """Writes predicted facts to a file, or into a named graph of their own by SPARQL Update."""

    name = "write"
    needs = ("model", "facts")

    table: str | None = None
    """The `discover` or `predict` step whose rows are written; by default the last."""
    path: Output | None = None
    """A .tsv, .csv, .jsonl, .parquet, .ttl or .nq file."""
    update: Url | None = None
    """The address for updates. With `endpoint` alone, that takes them."""
    graph: Iri | None = None
    """The named graph. It must be empty, or hold only earlier predictions."""
    replace: bool = False
    """Whether earlier predictions are dropped from the graph."""
    base: Iri | None = None
    """Put before each name that is not an IRI."""

    def check(self, before: Sequence[Step], registry: object) -> None:
        makers = [s for s in before if s.gives == "facts" and self.table in (None, s.key)]
        if not makers:
            raise StarflowError(f"it needs {self.table} before it")
        self.table = makers[-1].key
        if self.path:
            format_of(self.path, FORMATS + RDF_FORMATS)
        elif not (self.endpoint or self.update):
            raise StarflowError("give a `path`, or an `endpoint` and a `graph`")
        if self.endpoint or self.update:
            readers = [step for step in before if getattr(step, "endpoint", None)]
            self.endpoint = self.endpoint or next((s.endpoint for s in readers), self.update)  # type: ignore[attr-defined]
            if not self.graph:
                raise StarflowError("name the `graph` that predictions go into")
            if getattr(makers[-1], "doubtful", False) or getattr(makers[-1], "keep_known", False):
                raise StarflowError(f"{self.table} lists known facts, which are no predictions")

    def run(self, run: Run) -> None:
        table = run.tables[self.table or ""]
        if self.path:
            with run.output(self.path) as path:
                write_file(table, path, self.graph, self.base)
        if self.endpoint and self.graph:
            found = list(guesses(table, self.base))
            self._send(found, self.endpoint, self.graph)
            run.note(f"{self.key}: {len(found):,} predictions are in the graph {self.graph}")

    def _send(self, found: list[Guess], address: str, graph: str) -> None:
        """Each update holds its own guard, since it may go to another store than queries do. Each
        can be repeated, so a failure midway is mended by writing again."""
        reader, writer = self.connect(address), self.connect(self.update or address)
        within, rdf = f"GRAPH <{graph}>", PREFIXES["rdf"]
        marked = f"{within} {{ <{graph}> a <{MARKER}> }}"
        updates = [
            f"INSERT {{ {marked} }} WHERE {{ FILTER NOT EXISTS {{ {within} {{ ?s ?p ?o }} }} }}"
        ]
        if self.replace:
            old = f"?node <{rdf}subject> ?s ; <{rdf}predicate> ?p ; <{rdf}object> ?o ; ?a ?b"
            updates.append(
                f"DELETE {{ {within} {{ ?s ?p ?o . ?node ?a ?b }} }} WHERE {{ {marked} "
                f'{within} {{ {old} }} FILTER STRSTARTS(STR(?node), "{OWN}") }}'
            )
        writer.update(" ;\n".join(updates))
        for first in range(0, len(found), _BATCH):
            batch = found[first : first + _BATCH]
            nodes, old = " ".join(guess.node for guess in batch), f"{within} {{ ?node ?p ?o }}"
            lines = " .\n".join(_in_graph(batch, graph))
            writer.update(
                f"DELETE {{ {old} }} WHERE {{ VALUES ?node {{ {nodes} }} {marked} {old} }} ;\n"
                f"INSERT {{ {within} {{\n{lines} . }} }} WHERE {{ {marked} }}"
            )
        last = f"{within} {{ {found[-1].about[0]} }}" if found else ""
        if not reader.holds(f"{marked} {last}"):
            raise StarflowError(
                f"{self.key}: the predictions are not in {graph} at {address}. Either that graph "
                "holds facts that are not predictions, and is left alone: name another `graph`. "
                "Or `update` is another store: give its address for queries as `endpoint`"
            )

"""The `write` step: predictions go to a file, or into a store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from starflow import Output, Run, StarflowError, Step
from starflow.api import FORMATS, Options, format_of, write_table
from starflow_plugins.rdf.credentials import read_credentials
from starflow_plugins.rdf.options import EndpointOptions, Iri, Url
from starflow_plugins.rdf.statements import Provenance, is_iri, predictions_of
from starflow_plugins.rdf.terms import MARKER, OWN, TYPE
from starflow_plugins.rdf.updating import PredictionGraph

RDF_FORMATS = ("ttl", "nq")

# A class body cannot declare this option, as its name is a keyword of Python.
_ASSERT: dict[str, Any] = {
    "assert": (
        bool,
        Field(
            False,
            description="Whether the predicted facts themselves are written too, into a store or "
            "a .nq file. On many stores, everyone's queries then return them as facts.",
        ),
    )
}
_AssertOption = create_model("_AssertOption", __base__=Options, **_ASSERT)


def write_file(
    table: Any,
    path: Path,
    graph: str | None = None,
    base: str | None = None,
    asserted: bool = False,
    provenance: Provenance | None = None,
) -> None:
    """Turtle has no graph to keep predictions apart in, so it never asserts them."""
    form = format_of(path.name, FORMATS + RDF_FORMATS)
    if form not in RDF_FORMATS:
        write_table(table, path)
        return
    predictions = predictions_of(table, base, provenance or Provenance.now())
    if form == "ttl":
        lines = [f"{triple} .\n" for each in predictions for triple in each.description]
    else:
        graph = graph or f"{OWN}predictions"
        triples = [triple for each in predictions for triple in each.triples(asserted)]
        lines = [f"{t} <{graph}> .\n" for t in [f"<{graph}> <{TYPE}> <{MARKER}>", *triples]]
    path.write_text("".join(lines), encoding="utf-8")


class Write(_AssertOption, EndpointOptions, Step):
    """Saves predictions to a file, or sends them to a named graph of their own in a store."""

    name = "write"
    needs = ("model", "facts")

    table: str | None = None
    """Whose predictions are written: the id of a `discover` or `predict` step. By default, the
    last one before this."""
    path: Output | None = None
    """A file in the run folder: .tsv, .csv, .jsonl or .parquet for a table, .ttl or .nq for RDF."""
    update: Url | None = None
    """Where the store takes SPARQL updates, such as http://localhost:7878/update. By default,
    `endpoint` takes them."""
    graph: Iri | None = None
    """The named graph for the predictions, such as https://example.org/predictions. It must be
    empty, or one that starflow has written before."""
    replace: bool = False
    """Whether the graph's earlier predictions are deleted, once the new ones are in."""
    base: Iri | None = None
    """Makes IRIs of plain names: with https://example.org/, Alien is https://example.org/Alien."""

    @property
    def asserted(self) -> bool:
        return getattr(self, "assert")

    def check(self, before: Sequence[Step], registry: object) -> None:
        makers = [s for s in before if s.gives == "facts" and self.table in (None, s.key)]
        if not makers:
            raise StarflowError(f"it needs {self.table} before it")
        self.table = makers[-1].key
        for iri in filter(None, [self.graph, self.base]):
            if not is_iri(iri):
                raise StarflowError(f"{iri!r} is not a valid IRI")
        form = self.path and format_of(self.path, FORMATS + RDF_FORMATS)
        if self.endpoint or self.update:
            self._check_store(before, makers[-1])
        elif not form:
            raise StarflowError("give a `path`, or an `endpoint` and a `graph`")
        elif self.asserted and form != "nq":
            raise StarflowError("`assert` needs a named graph: write to a store or a .nq file")

    def _check_store(self, before: Sequence[Options], maker: Step) -> None:
        if not self.graph:
            raise StarflowError("name the `graph` that predictions go into")
        if getattr(maker, "doubtful", False) or getattr(maker, "keep_known", False):
            raise StarflowError(f"{self.table} lists known facts, which are no predictions")
        read_credentials()  # so that a mistake in them shows before training
        readers = [step for step in before if isinstance(step, EndpointOptions) and step.endpoint]
        if readers and self.endpoint in (None, readers[0].endpoint):
            self.endpoint = readers[0].endpoint
            self.contact = self.contact or readers[0].contact
        self.endpoint = self.endpoint or self.update

    def run(self, run: Run) -> None:
        table = run.tables[self.table or ""]
        if self.path:
            with run.output(self.path) as path:
                write_file(table, path, self.graph, self.base, self.asserted, Provenance.of(run))
        if self.endpoint and self.graph:
            with (
                self.connect(self.endpoint) as reader,
                self.connect(self.update or self.endpoint) as writer,
            ):
                self._store(run, table, PredictionGraph(self.graph, reader, writer))

    def _store(self, run: Run, table: Any, graph: PredictionGraph) -> None:
        """Earlier predictions go last, so that a write which fails midway loses none."""
        provenance = Provenance.of(run)
        predictions = predictions_of(table, self.base, provenance)
        graph.claim()
        graph.add(predictions, provenance, self.asserted)
        run.note(f"{self.key}: {len(predictions):,} predictions were read back from {graph.iri}")
        if self.replace and (deleted := graph.keep_only(predictions)):
            run.note(f"{self.key}: {deleted:,} earlier predictions were deleted")

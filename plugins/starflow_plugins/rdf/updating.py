"""A named graph of predictions in a store, changed by SPARQL Update.

Each update holds its own guard, since it may go to another store than queries do. Each is
idempotent, so one that was cut off can be sent again.

Every triple of a template has a variable. Virtuoso inserts one without, whatever WHERE finds.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from starflow import StarflowError
from starflow.api import Reading
from starflow_plugins.rdf.results import EndpointError
from starflow_plugins.rdf.selection import Selection, select_all
from starflow_plugins.rdf.statements import PROV, RDF, STATEMENT, Prediction, Provenance
from starflow_plugins.rdf.terms import MARKER

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint

Item = TypeVar("Item")
_BATCH = 200  # predictions in an update, until the store refuses that many
_MAYBE_TOO_LONG = (400, 413, 414, 500)
_PAGE = 100_000
_STATEMENT = re.compile(f"<{STATEMENT}[0-9a-f]+>")
_DESCRIBES = f"?statement <{RDF}subject> ?s ; <{RDF}predicate> ?p ; <{RDF}object> ?o ."


@dataclass(frozen=True)
class PredictionGraph:
    iri: str
    reader: "Endpoint"
    writer: "Endpoint"

    def claim(self) -> None:
        """Marks the graph as one of predictions, if it is empty."""
        marker, anything = self._within(f"?graph a <{MARKER}>"), self._within("?s ?p ?o")
        self.writer.update(
            f"INSERT {{ {marker} }} "
            f"WHERE {{ VALUES ?graph {{ <{self.iri}> }} FILTER NOT EXISTS {{ {anything} }} }}"
        )
        if self.reader.holds(self._guard):
            return
        if self.reader.holds(anything):
            raise StarflowError(
                f"{self.iri} holds facts that are not predictions, and is left alone: name another "
                "`graph`"
            )
        raise self._not_found("nothing")

    def add(
        self, predictions: Sequence[Prediction], provenance: Provenance, asserted: bool
    ) -> None:
        """Each takes the place of an earlier prediction of the same fact, and is read back."""

        def update(batch: Sequence[Prediction]) -> str:
            rows = "\n".join(f"({triple})" for each in batch for triple in each.triples(asserted))
            return (
                f"{self._deletion([each.statement for each in batch])} ;\n"
                f"INSERT {{ {self._within('?s ?p ?o')} }} "
                f"WHERE {{ {self._guard} VALUES (?s ?p ?o) {{\n{rows}\n}} }}"
            )

        self._send(predictions, update)
        pattern = f"{_DESCRIBES} ?statement <{PROV}wasGeneratedBy> <{provenance.id}> ."
        stored = self._select(("s", "p", "o"), f"{pattern} ?s ?p ?o" if asserted else pattern)
        if (count := sum(each.fact in stored for each in predictions)) < len(predictions):
            raise self._not_found(f"{count:,} of the {len(predictions):,} predictions")

    def keep_only(self, predictions: Sequence[Prediction]) -> int:
        """Deletes all other predictions, and nothing else. Gives their number."""
        kept = {each.statement for each in predictions}
        earlier = sorted(self._statements() - kept)
        self._send(earlier, self._deletion)
        if earlier and (left := self._statements() - kept):
            raise StarflowError(
                f"{len(left):,} earlier predictions are still in {self.iri} at {self.reader.url}"
            )
        return len(earlier)

    @property
    def _guard(self) -> str:
        return self._within(f"<{self.iri}> a <{MARKER}>")

    def _within(self, pattern: str) -> str:
        return f"GRAPH <{self.iri}> {{ {pattern} }}"

    def _deletion(self, statements: Sequence[str]) -> str:
        """Of these statements, and of their facts wherever this graph asserts them."""
        chosen = f"VALUES ?statement {{ {' '.join(statements)} }} {self._guard}"
        described = self._within("?statement ?p ?o")
        return (
            f"DELETE {{ {self._within('?s ?p ?o')} }} "
            f"WHERE {{ {chosen} {self._within(_DESCRIBES)} }} ;\n"
            f"DELETE {{ {described} }} WHERE {{ {chosen} {described} }}"
        )

    def _send(self, items: Sequence[Item], update: Callable[[Sequence[Item]], str]) -> None:
        """Stores limit an update's length, and do not agree on how to say so."""
        sent, size = 0, _BATCH
        while batch := items[sent : sent + size]:
            try:
                self.writer.update(update(batch))
            except EndpointError as error:
                if error.status not in _MAYBE_TOO_LONG or len(batch) == 1:
                    raise
                size = len(batch) // 2
            else:
                sent += len(batch)

    def _select(self, variables: Sequence[str], pattern: str) -> set[str]:
        selection = Selection(variables, self._within(pattern), distinct=True)
        rows = select_all(self.reader, selection, _PAGE, Reading()).to_pylist()
        return {" ".join(row.values()) for row in rows}

    def _statements(self) -> set[str]:
        """Those that starflow wrote. Others' statements are never touched."""
        every = self._select(["statement"], _DESCRIBES)
        return {statement for statement in every if _STATEMENT.fullmatch(statement)}

    def _not_found(self, found: str) -> StarflowError:
        return StarflowError(
            f"{self.writer.url} took the updates, but {self.reader.url} shows {found} in "
            f"{self.iri}. Perhaps a login page answered; or `update` is another store: then give "
            "its address for queries as `endpoint`"
        )

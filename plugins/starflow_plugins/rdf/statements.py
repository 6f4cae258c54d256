"""Predicted facts as RDF. Each is described by an rdf:Statement, which does not assert it."""

import hashlib
import math
import re
import uuid
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from starflow import Run, StarflowError
from starflow.api import ROLES
from starflow_plugins.rdf.results import XSD
from starflow_plugins.rdf.terms import OWN, PREFIXES, oxigraph

RDF, PROV = PREFIXES["rdf"], "http://www.w3.org/ns/prov#"
STATEMENT = f"{OWN}prediction:"  # the start of each statement's IRI
# With `base`, these tell an IRI from a name that merely holds a colon, such as Note:Alien.
_PLAINLY_IRI = re.compile(r"[a-z][a-z0-9+.-]*://|(urn|mailto|tag|doi|did|geo|info|tel):", re.I)
_ILLEGAL = re.compile(r'[\x00-\x20\x7f-\x9f<>"{}|^`\\\[\]#]|%(?![0-9A-Fa-f]{2})')


class Provenance(NamedTuple):
    """The run that made some predictions: its IRI, and its time in UTC."""

    id: str
    time: str

    @classmethod
    def now(cls) -> "Provenance":
        return cls(uuid.uuid4().urn, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")

    @classmethod
    def of(cls, run: Run) -> "Provenance":
        """It is kept in metrics.json, which so ties a statement to its run folder."""
        return cls(**run.metrics.setdefault("provenance", cls.now()._asdict()))


class Prediction(NamedTuple):
    """In N-Triples spelling, which Turtle and SPARQL also take."""

    fact: str
    statement: str  # named after the fact, so that a later run describes the same one
    description: list[str]

    def triples(self, asserted: bool) -> list[str]:
        return [self.fact, *self.description] if asserted else self.description


def is_iri(name: str) -> bool:
    try:
        oxigraph().NamedNode(name)
    except ValueError:
        return False
    return True


def _repaired(iri: str) -> str:
    """With what RFC 3987 forbids percent-encoded. Stores hold such names, as http://x/100%."""
    if is_iri(iri):
        return iri
    parts = iri.split("#", 1)
    return "#".join(_ILLEGAL.sub(lambda found: quote(found[0]), part) for part in parts)


def _iri(name: str, base: str | None) -> str:
    if _PLAINLY_IRI.match(name) and is_iri(repaired := _repaired(name)):
        return f"<{repaired}>"
    iri = name if base is None else base + quote(name, safe="")
    if not is_iri(iri):
        advice = "set `base` to make one of each such name" if base is None else "end `base` in /"
        raise StarflowError(f"{iri!r} is not an IRI; {advice}")
    return f"<{iri}>"


def _text(text: str) -> str:
    """SPARQL may expand \\u before it parses, even after a backslash, so that u is escaped too."""
    return re.sub(r"\\\\([uU])?", _escaped_u, str(oxigraph().Literal(text)))


def _escaped_u(found: re.Match[str]) -> str:
    return rf"\\\u{ord(found[1]):04X}" if found[1] else found[0]


def _facts(table: Any) -> list[dict[str, Any]]:
    """The rows of `discover`, or of `predict`, where `name` fills the role that was asked for."""
    rows = [row for row in table.to_pylist() if row.get("name", "") is not None]
    for row in rows:
        missing = [role for role in ROLES if not row.get(role)]
        if len(missing) > ("name" in row):
            raise StarflowError("only predicted triples can be written as RDF")
        row.update(dict.fromkeys(missing, row.get("name")))
    return rows


def _prediction(row: dict[str, Any], base: str | None, provenance: Provenance) -> Prediction:
    head, relation, tail = (_iri(row[role], base) for role in ROLES)
    fact = f"{head} {relation} {tail}"
    statement = f"<{STATEMENT}{hashlib.sha256(fact.encode()).hexdigest()[:32]}>"
    values = {
        f"{RDF}type": f"<{RDF}Statement>",
        f"{RDF}subject": head,
        f"{RDF}predicate": relation,
        f"{RDF}object": tail,
        f"{PROV}wasGeneratedBy": f"<{provenance.id}>",
        f"{PROV}generatedAtTime": f'"{provenance.time}"^^<{XSD}dateTime>',
    }
    for measure in ("score", "probability"):
        if row.get(measure) is not None and math.isfinite(row[measure]):
            values[OWN + measure] = f'"{row[measure]:.6g}"^^<{XSD}double>'
    if row.get("paths"):
        values[f"{OWN}reason"] = _text(row["paths"][0])
    return Prediction(fact, statement, [f"{statement} <{p}> {o}" for p, o in values.items()])


def predictions_of(table: Any, base: str | None, provenance: Provenance) -> list[Prediction]:
    """A fact that answers two queries is described once, by its first row."""
    found: dict[str, Prediction] = {}
    for row in _facts(table):
        prediction = _prediction(row, base, provenance)
        found.setdefault(prediction.fact, prediction)
    return list(found.values())

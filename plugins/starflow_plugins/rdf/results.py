"""SPARQL results, in JSON or XML, as columns of terms in N-Triples spelling.

Terms are taken as the store gives them. A validating parser would refuse a whole reply for one
blank node of Virtuoso's, or for one IRI or language tag that was loaded unchecked.
"""

import json
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from starflow import StarflowError
from starflow.api import TEXT

XSD = "http://www.w3.org/2001/XMLSchema#"
_XML = "{http://www.w3.org/2005/sparql-results#}"
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_quoted = json.JSONEncoder(ensure_ascii=False).encode  # JSON's escapes are N-Triples' too

Results = dict[str, Any]  # laid out as the JSON format is
Term = dict[str, Any]


class EndpointError(StarflowError):
    """A request that failed for good. `status` is that of the last reply, if it was an error."""

    status: int | None = None


def _xml_term(element: ElementTree.Element) -> Term:
    kind = element.tag.removeprefix(_XML)
    if kind == "triple":
        parts = {part.tag.removeprefix(_XML): _xml_term(part[0]) for part in element}
        return {"type": kind, "value": parts}
    marks = {"xml:lang": element.get(_XML_LANG), "datatype": element.get("datatype")}
    return {"type": kind, "value": element.text or ""} | marks


def _from_xml(body: bytes) -> Results:
    root = ElementTree.fromstring(body)
    if answer := root.findtext(f"{_XML}boolean"):
        return {"boolean": answer.strip() == "true"}
    variables = [variable.attrib["name"] for variable in root.iter(f"{_XML}variable")]
    bindings = [
        {binding.attrib["name"]: _xml_term(binding[0]) for binding in result}
        for result in root.iter(f"{_XML}result")
    ]
    return {"head": {"vars": variables}, "results": {"bindings": bindings}}


PARSERS: dict[str, Callable[[bytes], Results]] = {
    "application/sparql-results+json": json.loads,
    "application/json": json.loads,
    "application/sparql-results+xml": _from_xml,
    "application/xml": _from_xml,
    "text/xml": _from_xml,
}
MALFORMED = (ValueError, LookupError, TypeError, ElementTree.ParseError)


def _spelt(term: Term | None) -> str:
    if term is None:
        return ""
    kind, value = term["type"], term["value"]
    if kind == "uri":
        return f"<{value}>"
    if kind == "bnode":
        return f"_:{value}"
    if kind == "triple":
        parts = (_spelt(value[part]) for part in ("subject", "predicate", "object"))
        return f"<<( {' '.join(parts)} )>>"
    if language := term.get("xml:lang"):
        return f"{_quoted(value)}@{language.lower()}"
    if term.get("datatype") in (None, f"{XSD}string"):
        return _quoted(value)
    return f"{_quoted(value)}^^<{term['datatype']}>"


def as_table(results: Results) -> Any:
    """A column for each variable of a SELECT. Where one is unbound, its term is empty."""
    rows = results["results"]["bindings"]
    return pa.table({variable: _column(rows, variable) for variable in results["head"]["vars"]})


def _column(rows: list[dict[str, Term]], variable: str) -> Any:
    """A text that was cut short may end in half a surrogate pair, which UTF-8 cannot hold."""
    return pa.array([_spelt(row.get(variable)).encode(errors="replace") for row in rows], TEXT)


def as_boolean(results: Results) -> bool:
    """The answer to an ASK."""
    return results["boolean"] is True

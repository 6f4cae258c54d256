"""The options of the steps that talk to an endpoint."""

import re
from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from starflow.api import Options, Positive
from starflow_plugins.rdf.credentials import WebOrigin

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint

IRI = r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20<>"{}|^`\\]*'


def _url(url: str) -> str:
    if "@" in urlsplit(url).netloc:
        raise ValueError(
            "credentials do not belong in the address; set STARFLOW_SPARQL_USER, "
            "STARFLOW_SPARQL_PASSWORD and STARFLOW_SPARQL_ORIGIN"
        )
    WebOrigin.of(url)
    if not re.fullmatch("[!-~]+", url):
        raise ValueError("percent-encode the address's spaces, and its letters beyond ASCII")
    return url


def _iri(iri: str) -> str:
    if not re.fullmatch(IRI, iri):
        raise ValueError(f"{iri!r} is not an IRI, such as https://example.org/name")
    return iri


def _contact(contact: str) -> str:
    if not (contact.isascii() and contact.isprintable()):
        raise ValueError("give an email address or a URL, in ASCII")
    return contact


Url = Annotated[str, AfterValidator(_url)]
Iri = Annotated[str, AfterValidator(_iri)]


class EndpointOptions(Options):
    endpoint: Url | None = None
    """Where a store takes SPARQL queries, such as http://localhost:8890/sparql."""
    contact: Annotated[str, AfterValidator(_contact)] | None = None
    """How the store's operators can reach you: an email address or a URL. It is sent in
    User-Agent, as public endpoints such as Wikidata's ask."""
    timeout: Positive = 120
    """How many seconds the store may stay silent before a request counts as failed."""
    retries: Annotated[int, Field(ge=0, le=10)] = 4
    """How often a request is repeated after a time-out, a reply that was cut off, or a status that
    says the store is busy."""

    def connect(self, url: str) -> AbstractContextManager["Endpoint"]:
        from starflow_plugins.rdf.endpoint import Endpoint  # httpx is optional, and slow to import

        return closing(Endpoint(url, self.timeout, self.retries, self.contact))

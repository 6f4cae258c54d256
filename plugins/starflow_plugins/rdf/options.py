"""The options of the steps that talk to an endpoint."""

import re
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from starflow.api import Options, Positive

if TYPE_CHECKING:
    from starflow_plugins.rdf.endpoint import Endpoint

IRI = r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20<>"{}|^`\\]*'


def _url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError(
            "credentials do not belong in the address; set STARFLOW_SPARQL_USER and "
            "STARFLOW_SPARQL_PASSWORD"
        )
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or not re.fullmatch("[!-~]+", url)
    ):
        raise ValueError("give an http or https address")
    return url


def _iri(iri: str) -> str:
    if not re.fullmatch(IRI, iri):
        raise ValueError(f"{iri!r} is not an IRI, such as https://example.org/name")
    return iri


Url = Annotated[str, AfterValidator(_url)]
Iri = Annotated[str, AfterValidator(_iri)]


class EndpointOptions(Options):
    endpoint: Url | None = None
    """The address of a SPARQL 1.1 endpoint for queries."""
    timeout: Positive = 120
    """Seconds to wait for the endpoint to send anything."""
    retries: Annotated[int, Field(ge=0, le=10)] = 4
    """Further tries after a failure that may pass."""

    def connect(self, url: str) -> "Endpoint":
        from starflow_plugins.rdf.endpoint import Endpoint

        return Endpoint(url, self.timeout, self.retries)

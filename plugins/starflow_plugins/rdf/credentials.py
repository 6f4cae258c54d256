"""Credentials for an endpoint. The environment holds them, with the one origin that may see them.

A workflow can come from anyone, so it has no say in where they go.
"""

import base64
import os
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from starflow import StarflowError

_PORTS = {"http": 80, "https": 443}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class WebOrigin(NamedTuple):
    """The part of an address that says who answers (RFC 6454)."""

    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "WebOrigin":
        parts = urlsplit(url)
        if parts.scheme not in _PORTS or not parts.hostname or parts.port == 0:
            raise ValueError("give an http or https address")
        return cls(parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme])

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


@dataclass(frozen=True)
class Credentials:
    """A bearer token; or, without one, a user and a password."""

    origin: WebOrigin
    user: str
    token: str = field(repr=False)
    password: str = field(repr=False)

    @property
    def authorization(self) -> str:
        return f"Bearer {self.token}" if self.token else f"Basic {self._basic}"

    @property
    def _basic(self) -> str:
        return base64.b64encode(f"{self.user}:{self.password}".encode()).decode()

    def are_for(self, url: str) -> bool:
        return WebOrigin.of(url) == self.origin

    def redact(self, text: str) -> str:
        """A server may echo what it was sent."""
        for secret in filter(None, [self.token, self.user and self._basic, self.password]):
            text = text.replace(secret, "***")
        return text


def read_credentials() -> Credentials | None:
    token = os.environ.get("STARFLOW_SPARQL_TOKEN", "").strip()
    user = os.environ.get("STARFLOW_SPARQL_USER", "")
    if not (token or user):
        return None
    if not (token.isascii() and token.isprintable()):
        raise StarflowError("STARFLOW_SPARQL_TOKEN holds a character that no token can")
    try:
        origin = WebOrigin.of(os.environ.get("STARFLOW_SPARQL_ORIGIN", ""))
    except ValueError:
        raise StarflowError(
            "set STARFLOW_SPARQL_ORIGIN to the store that your credentials are for, such as "
            "https://store.example.org"
        ) from None
    private = origin.scheme == "https" or origin.host in _LOOPBACK
    if not (private or os.environ.get("STARFLOW_SPARQL_PLAIN_HTTP")):
        raise StarflowError(
            f"{origin} would get the credentials unencrypted; use https, or set "
            "STARFLOW_SPARQL_PLAIN_HTTP=1"
        )
    return Credentials(origin, user, token, os.environ.get("STARFLOW_SPARQL_PASSWORD", ""))

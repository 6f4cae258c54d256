"""A SPARQL 1.1 endpoint over HTTP: retries, redirects and credentials."""

import base64
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

from starflow import StarflowError, __version__
from starflow_plugins.rdf.terms import oxigraph

Reply = TypeVar("Reply")
_PASSING = (408, 425, 429, 500, 502, 503, 504)
_MOVED = (301, 302, 307, 308)
_MOST_REDIRECTS = 5
_LONGEST_WAIT = 120
_RESULTS = "application/sparql-results+json, application/sparql-results+xml;q=0.9"
_SECRETS = ("STARFLOW_SPARQL_TOKEN", "STARFLOW_SPARQL_PASSWORD")


class _StayPut(urllib.request.HTTPRedirectHandler):
    """urllib's own redirects would carry the credentials along, and turn a POST into a GET."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


def _authorization() -> str | None:
    if token := os.environ.get("STARFLOW_SPARQL_TOKEN", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise StarflowError("STARFLOW_SPARQL_TOKEN holds a character that no token can")
        return f"Bearer {token}"
    if user := os.environ.get("STARFLOW_SPARQL_USER"):
        pair = f"{user}:{os.environ.get('STARFLOW_SPARQL_PASSWORD', '')}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}"
    return None


def _redacted(text: str) -> str:
    """A server may echo what it was sent."""
    for secret in [(_authorization() or "").partition(" ")[2], *map(os.environ.get, _SECRETS)]:
        text = text.replace(secret, "***") if secret else text
    return " ".join(text.split())[:300]


def _wait(error: Exception, attempt: int) -> float:
    asked = error.headers.get("Retry-After") if isinstance(error, urllib.error.HTTPError) else None
    try:
        if asked:
            return (
                int(asked)
                if asked.isdecimal()
                else parsedate_to_datetime(asked).timestamp() - time.time()
            )
    except ValueError:
        pass
    return 0.5 * 2**attempt


@dataclass(frozen=True)
class Endpoint:
    url: str
    timeout: float
    retries: int

    def _post(self, form: dict[str, str]) -> tuple[bytes, str]:
        url, home, authorization = self.url, urlsplit(self.url), _authorization()
        local = home.hostname in ("localhost", "127.0.0.1", "::1")
        if (
            authorization
            and home.scheme != "https"
            and not (local or os.environ.get("STARFLOW_SPARQL_PLAIN_HTTP"))
        ):
            raise StarflowError(
                f"{url} would get the credentials unencrypted; use https, or set "
                "STARFLOW_SPARQL_PLAIN_HTTP=1"
            )
        for _ in range(_MOST_REDIRECTS):
            headers = {"Accept": _RESULTS, "User-Agent": f"starflow/{__version__}"}
            if authorization and urlsplit(url)[:2] == home[:2]:
                headers["Authorization"] = authorization
            request = urllib.request.Request(url, urlencode(form).encode(), headers)
            try:
                with urllib.request.build_opener(_StayPut).open(
                    request, timeout=self.timeout
                ) as reply:
                    return reply.read(), reply.headers.get_content_type()
            except urllib.error.HTTPError as error:
                moved = urljoin(url, error.headers.get("Location", ""))
                if error.code not in _MOVED or urlsplit(moved).scheme not in (home.scheme, "https"):
                    raise
                if "update" in form and urlsplit(moved)[:2] != home[:2]:
                    raise StarflowError(
                        f"{url} sends updates on to {_redacted(moved)}; name that"
                    ) from None
                url = moved
        raise StarflowError(f"{self.url} redirects without end")

    def _ask(self, form: dict[str, str], parse: Callable[[bytes, str], Reply]) -> Reply:
        """A reply that is cut off fails to parse, and is asked for again."""
        attempt = 0
        while True:
            try:
                return parse(*self._post(form))
            except (OSError, HTTPException, SyntaxError) as error:
                cause, wait = str(getattr(error, "reason", error)), _wait(error, attempt)
                code = getattr(error, "code", None)
                if isinstance(error, urllib.error.HTTPError):
                    cause = f"HTTP {code} {cause}: {error.read(2000).decode(errors='replace')}"
                cause = _redacted(cause)
                if code in (401, 403):
                    cause += "; set STARFLOW_SPARQL_TOKEN, or STARFLOW_SPARQL_USER and _PASSWORD"
                if wait > _LONGEST_WAIT:
                    cause += f"; it asks for a wait of {wait:.0f} s"
                if code not in (None, *_PASSING) or attempt == self.retries or wait > _LONGEST_WAIT:
                    tries = f" after {attempt + 1} tries" if attempt else ""
                    raise StarflowError(f"{self.url} failed{tries}: {cause}") from None
                time.sleep(max(wait, 0))
                attempt += 1

    def select(self, query: str) -> list[str]:
        """The reply as lines of tab-separated terms, under a line of its variables."""
        return self._ask({"query": query}, self._lines)

    def _lines(self, body: bytes, kind: str) -> list[str]:
        ox = oxigraph()
        form = ox.QueryResultsFormat.from_media_type(kind)
        if form not in (ox.QueryResultsFormat.JSON, ox.QueryResultsFormat.XML):
            raise StarflowError(
                f"{self.url} answers with {_redacted(kind)}, not with SPARQL results"
            )
        text = ox.parse_query_results(body, form).serialize(format=ox.QueryResultsFormat.TSV)
        return text.decode().removesuffix("\n").split("\n")

    def holds(self, pattern: str) -> bool:
        return self.select(f"ASK {{ {pattern} }}") == ["true"]

    def update(self, update: str) -> None:
        self._ask({"update": update}, lambda body, kind: None)

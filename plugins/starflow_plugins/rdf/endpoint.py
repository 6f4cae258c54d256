"""The SPARQL 1.1 Protocol over httpx: which replies count, what is retried, and who is told."""

import ssl
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from starflow import __version__
from starflow_plugins.extras import needing_extra
from starflow_plugins.rdf import results
from starflow_plugins.rdf.credentials import WebOrigin, read_credentials
from starflow_plugins.rdf.results import EndpointError

with needing_extra("rdf", "an endpoint", "httpx"):
    import httpx

Answer = TypeVar("Answer")
_TRANSIENT = (408, 425, 429, 500, 502, 503, 504)
_REDIRECTS = (301, 302, 307, 308)
_MOST_REDIRECTS = 5
_LONGEST_WAIT = 120
_ACCEPT = "application/sparql-results+json, application/sparql-results+xml;q=0.9"


class _AttemptError(Exception):
    """One failed attempt at a request."""

    def __init__(self, cause: str, status: int | None = None, retry_after: str = "") -> None:
        super().__init__(cause)
        self.status, self.retry_after = status, retry_after

    def wait(self, attempt: int) -> float:
        """Retry-After holds either seconds or a date."""
        if self.retry_after.isdecimal():
            return int(self.retry_after)
        try:
            return max(parsedate_to_datetime(self.retry_after).timestamp() - time.time(), 0)
        except ValueError:
            return 0.5 * 2**attempt


class Endpoint:
    """One address for queries or updates. Close it after use."""

    def __init__(self, url: str, timeout: float, retries: int, contact: str | None) -> None:
        self.url, self._retries = url, retries
        self.credentials = read_credentials()
        self._digest: httpx.DigestAuth | None = None
        agent = f"starflow/{__version__}" + (f" ({contact})" if contact else "")
        self._client = httpx.Client(
            headers={"Accept": _ACCEPT, "User-Agent": agent},
            timeout=timeout,
            verify=ssl.create_default_context(),  # the system's authorities, a company's included
        )

    def close(self) -> None:
        self._client.close()

    def select(self, query: str) -> Any:
        """One reply, as an Arrow table of terms. The store may have capped its rows."""
        return self._retry({"query": query}, lambda reply: self._parse(reply, results.as_table))

    def holds(self, pattern: str) -> bool:
        form = {"query": f"ASK {{ {pattern} }}"}
        return self._retry(form, lambda reply: self._parse(reply, results.as_boolean))

    def update(self, update: str) -> None:
        """It may be sent twice, so it must be idempotent. Success proves nothing: read back."""
        self._retry({"update": update}, lambda reply: None)

    def _retry(self, form: dict[str, str], read: Callable[[httpx.Response], Answer]) -> Answer:
        attempt = 0
        while True:
            try:
                return read(self._attempt(form))
            except _AttemptError as failure:
                wait, lasting = failure.wait(attempt), failure.status not in (None, *_TRANSIENT)
                if lasting or attempt == self._retries or wait > _LONGEST_WAIT:
                    raise self._explain(failure, attempt, wait) from None
            time.sleep(wait)
            attempt += 1

    def _attempt(self, form: dict[str, str]) -> httpx.Response:
        try:
            reply = self._follow(form)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise _AttemptError(str(error) or type(error).__name__) from None
        status, headers = reply.status_code, reply.headers
        if not reply.is_success:
            cause = f"HTTP {status} {reply.reason_phrase}: {reply.text}"
            raise _AttemptError(cause, status, headers.get("Retry-After", ""))
        # Out of time, Virtuoso gives what it has so far, even for a count, in a well-formed reply.
        if status == 206 or "X-SQL-State" in headers:
            raise _AttemptError(f"its reply is partial. {headers.get('X-SQL-Message', '')}")
        return reply

    def _follow(self, form: dict[str, str]) -> httpx.Response:
        """httpx's own redirects would turn a POST into a GET, and take an update anywhere."""
        url, home = self.url, WebOrigin.of(self.url)
        for _ in range(_MOST_REDIRECTS):
            reply = self._post(url, form)
            if reply.status_code not in _REDIRECTS or reply.next_request is None:
                return reply
            url = str(reply.next_request.url)
            try:
                origin = WebOrigin.of(url)
            except ValueError:
                return reply
            if origin.scheme not in (home.scheme, "https") or ("update" in form and origin != home):
                raise EndpointError(
                    f"{self.url} redirects to {self._shown(url)}; if you trust that, name it"
                )
        raise EndpointError(f"{self.url} redirects without end")

    def _post(self, url: str, form: dict[str, str]) -> httpx.Response:
        """Credentials go unasked, since a store may show a stranger less and not say so."""
        credentials = self.credentials
        if credentials is None or not credentials.are_for(url):
            return self._client.post(url, data=form)
        if self._digest is None:
            headers = {"Authorization": credentials.authorization}
            reply = self._client.post(url, data=form, headers=headers)
            if reply.status_code != 401 or credentials.token:
                return reply
            # Virtuoso names Digest only to a request that carries no credentials.
            self._digest = httpx.DigestAuth(credentials.user, credentials.password)
        return self._client.post(url, data=form, auth=self._digest)

    def _parse(self, reply: httpx.Response, read: Callable[[results.Results], Answer]) -> Answer:
        kind = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if kind not in results.PARSERS:
            raise EndpointError(
                f"{self.url} answers with {self._shown(kind)}, not with SPARQL results"
            )
        try:
            return read(results.PARSERS[kind](reply.content))
        except results.MALFORMED as error:
            raise _AttemptError(f"its reply is cut off or malformed: {error}") from None

    def _explain(self, failure: _AttemptError, attempt: int, wait: float) -> EndpointError:
        tries = f" after {attempt + 1} tries" if attempt else ""
        message = f"{self.url} failed{tries}: {self._shown(str(failure))}"
        if failure.status in (401, 403) and self.credentials:
            message += f"; your credentials go only to {self.credentials.origin}"
        elif failure.status in (401, 403):
            message += (
                "; set STARFLOW_SPARQL_ORIGIN, with STARFLOW_SPARQL_TOKEN or with "
                "STARFLOW_SPARQL_USER and _PASSWORD"
            )
        if wait > _LONGEST_WAIT:
            message += f"; it asks for a wait of {wait:.0f} s"
        error = EndpointError(message)
        error.status = failure.status
        return error

    def _shown(self, text: str) -> str:
        """A server's words, fit for a message."""
        text = self.credentials.redact(text) if self.credentials else text
        return " ".join(text.split())[:300]

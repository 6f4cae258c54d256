"""A proxy on loopback that stands for a bad network, or for a store that the tests do not run."""

import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

from .servers import Server

JSON = "application/sparql-results+json"


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    cut: bool = False  # whether the connection closes halfway through the body

    def edited(self, edit: Callable[[dict], object]) -> "Reply":
        """With its JSON changed in place by `edit`."""
        results = json.loads(self.body)
        edit(results)
        return replace(self, body=json.dumps(results).encode())


@dataclass
class Request:
    number: int
    kind: str  # query or update
    text: str
    headers: dict[str, str]
    upstream: str

    @property
    def is_page(self) -> bool:
        return self.kind == "query" and " OFFSET " in self.text

    @property
    def is_batch(self) -> bool:
        return self.kind == "update" and "wasGeneratedBy" in self.text

    def forward(self, accept: str = JSON) -> Reply:
        reply = _CLIENT.post(self.upstream, data={self.kind: self.text}, headers={"Accept": accept})
        return Reply(reply.content, reply.status_code, {"Content-Type": accept})

    def forward_half(self) -> None:
        """The store gets half of the request, and then the connection closes."""
        body, address = urlencode({self.kind: self.text}), urlsplit(self.upstream)
        head = (
            f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
            "Content-Type: application/x-www-form-urlencoded\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        with socket.create_connection((address.hostname, address.port)) as connection:
            connection.sendall((head + body[: len(body) // 2]).encode())


_CLIENT = httpx.Client(timeout=600, headers={"Connection": "close"})
Meddler = Callable[[Request], Reply | None]  # None closes the connection without a reply


@dataclass(frozen=True)
class Proxy:
    origin: str
    seen: list[Request]

    @property
    def endpoint(self) -> str:
        return f"{self.origin}/query"

    @property
    def update(self) -> str:
        return f"{self.origin}/update"


@contextmanager
def proxy(server: Server, meddle: Meddler) -> Iterator[Proxy]:
    seen: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            ((kind, text),) = parse_qsl(form)
            upstream = server.update if kind == "update" else server.endpoint
            seen.append(Request(len(seen) + 1, kind, text, dict(self.headers), upstream))
            if (reply := meddle(seen[-1])) is None:
                return
            self.send_response(reply.status)
            usual = {"Content-Type": JSON, "Content-Length": str(len(reply.body))}
            for header in (usual | reply.headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.body[: len(reply.body) // 2] if reply.cut else reply.body)

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield Proxy(f"http://127.0.0.1:{listener.server_port}", seen)
        finally:
            listener.shutdown()


def capped(request: Request) -> Reply:
    """A store that gives at most 300 rows a reply, and does not say so."""

    def cap(results: dict) -> None:
        del results["results"]["bindings"][300:]

    return request.forward().edited(cap) if request.is_page else request.forward()

"""The ASGI application: its routes, and how a request becomes a reply."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from starflow import StarflowError
from starflow.api import typed
from starflow_plugins.serve import questions, review
from starflow_plugins.serve.guard import admit
from starflow_plugins.serve.openapi import description
from starflow_plugins.serve.questions import MOST_BYTES, Question
from starflow_plugins.serve.served import Served, Watched

POLL_SECONDS = 0.5
_POSTS: list[type[Question]] = [
    questions.Predict,
    questions.PredictMany,
    questions.Score,
    questions.Explain,
    questions.Neighbors,
    questions.Embed,
    review.Find,
    review.Facts,
    review.Discoveries,
    review.Decide,
]
_PAGE = {"/": "index.html", "/page.js": "page.js", "/page.css": "page.css"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
_PUBLIC = {*_PAGE, "/health", "/openapi.json"}


def _health(served: Served) -> dict[str, str]:
    """Whether the server is up."""
    return {"status": "ok"}


_GETS: dict[str, Callable[[Served], Any]] = {"/health": _health, "/model": review.describe}


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, headers, "application/json")


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        hint = "; /openapi.json lists what can be asked" if error.status_code in (404, 405) else ""
        return _json({"error": error.detail + hint}, error.status_code, error.headers)
    return _json({"error": str(error)}, 400)


async def _body(request: Request) -> dict[str, Any]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"the body is past the limit of {MOST_BYTES:,} bytes")
    try:
        found = from_json(body)
    except ValueError as error:
        raise StarflowError(f"the body is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise StarflowError('the body is a JSON object, such as {"head": "Alien", "k": 5}')
    return found


def application(watched: Watched, token: str = "") -> Starlette:
    described = description(_POSTS, _GETS)

    async def post(kind: type[Question], request: Request) -> Response:
        asked, served = typed(kind, await _body(request)), watched.current
        if iscoroutinefunction(asked.reply):
            return _json(await asked.reply(served))
        return await run_in_threadpool(lambda: _json(asked.reply(served)))

    async def get(reply: Callable[[Served], Any], request: Request) -> Response:
        return _json(reply(watched.current))

    async def page(name: str, request: Request) -> Response:
        return FileResponse(Path(__file__).with_name("page") / name, headers=_PAGE_HEADERS)

    def route(method: str, path: str, respond: Callable[[Request], Awaitable[Response]]) -> Route:
        async def guarded(request: Request) -> Response:
            admit(request.headers, token, path in _PUBLIC)
            return await respond(request)

        return Route(path, guarded, methods=[method])

    async def watch() -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(watched.refresh)

    @asynccontextmanager
    async def watching(app: Starlette) -> AsyncIterator[None]:
        task = asyncio.create_task(watch())
        yield
        task.cancel()

    gets = _GETS | {"/openapi.json": lambda served: described}
    routes = [route("POST", kind.path, partial(post, kind)) for kind in _POSTS]
    routes += [route("GET", path, partial(get, reply)) for path, reply in gets.items()]
    routes += [route("GET", path, partial(page, name)) for path, name in _PAGE.items()]
    mistakes = dict.fromkeys([HTTPException, StarflowError, ClientDisconnect], _failure)
    return Starlette(routes=routes, exception_handlers=mistakes, lifespan=watching)

"""The API's OpenAPI description, made from the types of its bodies and replies."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_type_hints

from pydantic import TypeAdapter

import starflow
from starflow_plugins.serve.questions import MOST_BYTES, Question
from starflow_plugins.serve.replies import Failure


def description(
    posts: Iterable[type[Question]], gets: Mapping[str, Callable[..., Any]]
) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def content(kind: Any) -> dict[str, Any]:
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs", {}))
        return {"content": {"application/json": {"schema": schema}}}

    def operation(path: str, summary: str | None, reply: Callable[..., Any]) -> dict[str, Any]:
        responses = {
            "200": {"description": "The reply.", **content(get_type_hints(reply)["return"])},
            "4XX": {"description": "A mistake in the request.", **content(Failure)},
        }
        return {"operationId": path[1:], "summary": summary, "responses": responses}

    paths = {path: {"get": operation(path, get.__doc__, get)} for path, get in gets.items()}
    for kind in posts:
        body = {"requestBody": {"required": True, **content(kind)}}
        paths[kind.path] = {"post": operation(kind.path, kind.__doc__, kind.reply) | body}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "starflow",
            "version": starflow.__version__,
            "description": f"A body is JSON, of at most {MOST_BYTES:,} bytes.",
        },
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }

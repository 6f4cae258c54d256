"""Prints reference.md from the steps' typed fields and the commands' help: `make docs`."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import click

from starflow import Adapter, SplitAdapter, Step, Tokenizer
from starflow.cli.commands import commands
from starflow.core import Objective
from starflow.options import Options
from starflow.training.settings import TrainSettings
from starflow.workflow.plugins import find_plugins
from starflow_plugins.rdf.options import EndpointOptions
from starflow_plugins.reading import TableOptions
from starflow_plugins.reading.times import TimeOptions

SHARED: dict[str, type[Options]] = {
    "sources": SplitAdapter,
    "tables": TableOptions,
    "times": TimeOptions,
    "tokens": Tokenizer,
    "endpoints": EndpointOptions,
}


def kind_of(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return "mapping"
    if choices := schema.get("enum") or [*filter(None, [schema.get("const")])]:
        return ", ".join(choices)
    if "enum" in schema.get("items", ()):
        return f"list of {kind_of(schema['items'])}"
    parts = [kind_of(part) for part in schema.get("anyOf", ()) if part.get("type") != "null"]
    names = {"string": "text", "array": "list", "object": "mapping", "boolean": "true, false"}
    return " or ".join(dict.fromkeys(parts)) or names.get(schema["type"], schema["type"])


def default_of(kind: type[Options], name: str) -> str:
    field = kind.model_fields[name]
    if field.is_required():
        return "required"
    if field.default in (None, [], {}):
        return ""
    chosen_by_preset = TrainSettings.model_fields | Objective.model_fields
    if issubclass(kind, TrainSettings) and name in chosen_by_preset:
        return "preset"
    return field.default if isinstance(field.default, str) else json.dumps(field.default)


def table(kind: type[Options], shared: list[type[Options]]) -> Iterator[str]:
    """The options that `kind` does not merely inherit from the `shared` ones."""
    schemas = kind.model_json_schema()["properties"]
    inherited = {
        (n, f.description) for base in (Step, *shared) for n, f in base.model_fields.items()
    }
    fields = {n: f for n, f in kind.model_fields.items() if (n, f.description) not in inherited}
    if not fields:
        return
    yield "| option | values | default | meaning |\n| --- | --- | --- | --- |"
    for name, field in fields.items():
        meaning = " ".join((field.description or "").split())
        cells = [f"`{name}`", kind_of(schemas[name]), default_of(kind, name), meaning]
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    yield ""


def page() -> Iterator[str]:
    registry = find_plugins()
    built_in = [
        kind for kind, origin in registry.origins.items() if origin in ("starflow", "builtin")
    ]
    yield "# Reference\n\n`make docs` writes this page from the code. Every step also takes `id`.\n"
    adapters = [kind for kind in built_in if issubclass(kind, Adapter)]
    others = [kind for kind in built_in if issubclass(kind, Step) and kind not in adapters]
    for title, kinds in (("Adapters", adapters), ("Other steps", others)):
        yield f"## {title}\n"
        for kind in kinds:
            groups = {name: base for name, base in SHARED.items() if issubclass(kind, base)}
            groups |= {base.name: base for base in kind.__bases__ if base in kinds}
            links = ", ".join(f"[{name}](#{name})" for name in groups)
            yield f"### {kind.name}\n\n{inspect.getdoc(kind)}"
            yield f"It also takes the options for {links}.\n" if groups else ""
            yield from table(kind, list(groups.values()))
    yield "## Shared options\n"
    for name, base in SHARED.items():
        yield f"### {name}\n"
        yield from table(base, [])
    yield "## Metrics\n\n| metric | meaning |\n| --- | --- |"
    for kind in (kind for kind in built_in if not issubclass(kind, Step)):
        yield f"| `{kind.spelling()}` | {inspect.getdoc(kind)} |"
    yield "\n## Commands\n\n```text"
    root = click.Context(
        commands,
        info_name="starflow",
        help_option_names=["-h", "--help"],
        terminal_width=100,
        max_content_width=100,
    )
    for name in commands.list_commands(root):
        command = commands.get_command(root, name)
        assert command
        yield command.get_help(click.Context(command, root, name)) + "\n"
    yield "```"


if __name__ == "__main__":
    print(*page(), sep="\n")

"""Prints api.md from the source of the names that starflow exports: `make docs`."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

INTRODUCTION = """# Python API

`make docs` writes this page from the code. Programs need only [`starflow`](#starflow).
[Plugins](plugins.md) may also use [`starflow.api`](#starflowapi). Apart from
[`starflow.testing`](plugins.md#testing), the framework's other modules are private.
"""
# A name's topic is the first of these that lists the start of its module's name.
TOPICS = {
    "Training and loading": ("workflow.runner", "workflow.loading", "training"),
    "Models": ("model",),
    "Data": ("data.triples", "data.facts", "data.records", "data.features", "data.dataset"),
    "Text and names": ("data.bags", "data.tokenizer", "data.names"),
    "Evaluation": ("evaluation", "data.relation_overlap"),
    "Steps and commands": ("workflow", "cli", "options"),
    "Output": ("data.writing", "data.printing", "display"),
    "Vectors and arrays": ("core", "arrays"),
    "Errors": ("errors",),
    "Other": ("",),
}


class Definition(NamedTuple):
    module: str
    name: str
    node: ast.AST
    description: str


@cache
def source(module: str) -> str:
    return Path(find_spec(module).origin).read_text(encoding="utf-8")


@cache
def imports(module: str) -> dict[str, str]:
    """The names that a module imports from starflow, each with the module that it comes from."""
    return {
        alias.name: node.module
        for node in ast.walk(ast.parse(source(module)))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "starflow"
        for alias in node.names
    }


def definitions(module: str, parent: ast.Module | ast.ClassDef) -> Iterator[Definition]:
    """A variable is described by the string beneath it, or else by the comment beside it."""
    lines = source(module).splitlines()
    for node, following in zip(parent.body, [*parent.body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield Definition(module, node.name, node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
                description = following.value.value
            else:
                comment = re.search(r"  # (?!noqa|type:)(.*)", lines[node.end_lineno - 1])
                description = comment[1] if comment else ""
            yield Definition(module, ast.unparse(target), node, description)


def find(module: str, name: str) -> Definition | None:
    """Follows imports to where a name is defined. None for a name from another library."""
    for definition in definitions(module, ast.parse(source(module))):
        if definition.name == name:
            return definition
    home = imports(module).get(name)
    if home is None:
        return None
    if find_spec(home).submodule_search_locations and find_spec(f"{home}.{name}"):
        tree = ast.parse(source(f"{home}.{name}"))
        return Definition(f"{home}.{name}", name, tree, ast.get_docstring(tree) or "")
    return find(home, name)


def bases(definition: Definition) -> list[Definition]:
    names = [ast.unparse(base).partition("[")[0] for base in getattr(definition.node, "bases", [])]
    return [base for name in names if (base := find(definition.module, name))]


def is_exported(definition: Definition) -> bool:
    return definition.name in imports("starflow") | imports("starflow.api")


def members(definition: Definition) -> dict[str, Definition]:
    """Those of a class or module, with any that it inherits from a class that has no entry here."""
    found: dict[str, Definition] = {}
    if isinstance(definition.node, ast.ClassDef | ast.Module):
        for base in bases(definition):
            if not is_exported(base):
                found |= members(base)
        for member in definitions(definition.module, definition.node):
            inherited = found.get(member.name, member).description
            found[member.name] = member._replace(description=member.description or inherited)
    return found


def signature(name: str, node: ast.AST) -> str:
    """As a caller writes it: without types, `self` or `cls`."""
    if not isinstance(node, ast.FunctionDef):
        return name
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return name
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    return f"{name}({arguments})"


def entry(definition: Definition) -> Iterator[str]:
    inside = members(definition)
    called = inside.get("__init__", definition)
    yield f"#### `{signature(definition.name, called.node)}`\n"
    if definition.description:
        # A docstring's lines of the form "name: meaning" become a list.
        yield re.sub(r"(?<=[.\n]\n)([a-z_, ]+): ", r"- `\1`: ", definition.description) + "\n"
    if parents := [f"`{base.name}`" for base in bases(definition) if is_exported(base)]:
        yield f"Extends {' and '.join(parents)}.\n"
    public = [member for name, member in inside.items() if not name.startswith("_")]
    if fields := [f"`{each.name}`" for each in public if isinstance(each.node, ast.AnnAssign)]:
        yield f"Fields: {', '.join(fields)}.\n"
    if described := [member for member in public if member.description]:
        yield "| member | meaning |\n| --- | --- |"
        for member in described:
            meaning = " ".join(member.description.split()).replace("|", "\\|")
            yield f"| `{signature(member.name, member.node)}` | {meaning} |"
        yield ""


def topic_of(definition: Definition) -> str:
    module = definition.module.removeprefix("starflow.")
    return next(topic for topic, starts in TOPICS.items() if module.startswith(starts))


def page() -> Iterator[str]:
    yield INTRODUCTION
    for module in ("starflow", "starflow.api"):
        yield f"## {module}\n"
        exported = [find(module, name) for name in sorted(imports(module), key=str.lower)]
        for topic in TOPICS:
            if chosen := [each for each in exported if topic_of(each) == topic]:
                yield f"### {topic}\n"
                for definition in chosen:
                    yield from entry(definition)


if __name__ == "__main__":
    print("\n".join(page()), end="")

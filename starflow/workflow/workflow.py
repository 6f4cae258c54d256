"""A workflow: read from YAML or a dict, and checked whole before any step runs."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, Field, ValidationError
from pydantic.json_schema import models_json_schema

from starflow.errors import StarflowError, unknown
from starflow.options import Options
from starflow.workflow.registry import Registry
from starflow.workflow.sources import Origin
from starflow.workflow.step import Step
from starflow.workflow.yaml_tree import MOST_BYTES, Address, Tree

Checked = TypeVar("Checked", bound=BaseModel)
_MAKERS = {
    "data": "an adapter, such as `triples`",
    "model": "`train` or `load`",
    "facts": "`discover` or `predict`",
}


class Outline(Options):
    """A starflow workflow."""

    name: Annotated[str, Field(pattern=r"^[^./~][^/]*$")] = "run"
    """Names the run folder, runs/NAME, unless --out is given."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The same seed gives the same vectors, on any number of threads."""
    steps: Annotated[list[Any], Field(min_length=1)]
    """Each is a registered name, with any options. They run in order."""


class Workflow:
    """`settings` are STEP.OPTION=VALUE. Inputs are found from `data`, or else beside the file."""

    def __init__(
        self,
        source: str | Path | Mapping[str, Any],
        registry: Registry,
        data: str | Path | None = None,
        settings: Iterable[str] = (),
    ) -> None:
        self.registry, self.file = registry, None
        self._places: dict[Address, str] = {}
        if isinstance(source, str | os.PathLike):
            self.file = Path(source).expanduser()
            source = self._read(self.file)
        if not isinstance(source, Mapping):
            place = f"{self.file}: " if self.file else ""
            raise StarflowError(f"{place}a workflow is a mapping with a list of `steps`")
        folder = self.file.parent if self.file else Path()
        self._origin = Origin(folder if data is None else Path(data).expanduser(), bool(self.file))
        top = dict(source)
        entries = self._entries(self._typed(Outline, top, ()).steps)
        for setting in [settings] if isinstance(settings, str) else settings:
            self._apply(setting, top, entries)
        outline = self._typed(Outline, top, ())
        self.name = self.file.stem if self.file and "name" not in top else outline.name
        self.seed = outline.seed
        self.steps: list[Step] = []
        for i, (name, options) in enumerate(entries):
            self._add(("steps", i, name), name, options)

    def _read(self, path: Path) -> Any:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise StarflowError(f"cannot read the workflow {path}: {error.strerror}") from error
        except UnicodeError as error:
            raise StarflowError(f"{path} is not UTF-8 text; save it as UTF-8") from error
        if len(text) > MOST_BYTES:
            raise StarflowError(f"{path} is past the limit of 1 MiB for a workflow")
        tree = Tree(text, str(path))
        self._places = {address: f"{path}, line {line}" for address, line in tree.lines.items()}
        return tree.value

    def _error(self, address: Address, message: object) -> StarflowError:
        for size in range(len(address), -1, -1):
            if place := self._places.get(address[:size]):
                return StarflowError(f"{place}: {message}")
        return StarflowError(str(message))

    def _entries(self, steps: list[Any]) -> list[tuple[str, dict[str, Any]]]:
        entries = []
        for i, step in enumerate(steps):
            step = {step: None} if isinstance(step, str) else step
            if not isinstance(step, Mapping) or len(step) != 1:
                message = "a step is one name, with its options indented beneath it or in {braces}"
                raise self._error(("steps", i), message)
            ((name, options),) = step.items()
            if not isinstance(options, Mapping | None):
                message = f"the options of {name} are a mapping, such as {{path: FILE}}"
                raise self._error(("steps", i), message)
            entries.append((str(name), dict(options or {})))
        return entries

    def _apply(self, setting: str, top: dict[str, Any], entries: list[tuple[str, Any]]) -> None:
        place = f"--set {setting}"
        path, equals, text = setting.partition("=")
        step, *keys = path.strip().split(".")
        if not equals or not (keys or step in ("name", "seed")):
            kinds = self.registry.steps
            owners = [
                given.get("id") or n
                for n, given in entries
                if n in kinds and step in kinds[n].model_fields
            ]
            example = f"{owners[0]}.{setting}" if owners and equals else "train.dim=128"
            raise StarflowError(f"{place}: write STEP.OPTION=VALUE, such as {example}")
        address: Address = ()
        target = top
        if keys:
            named = [options.get("id") or name for name, options in entries]
            if step not in named:
                raise StarflowError(f"{place}: {unknown('step', step, named)}")
            name, target = entries[named.index(step)]
            address = ("steps", named.index(step), name)
        *parents, last = keys or [step]
        for key in parents:
            target[key] = dict(target[key]) if isinstance(target.get(key), Mapping) else {}
            target = target[key]
        structured = text[:1] in ("[", "{", '"', "'", "") or text == "null"
        target[last] = Tree(text, place).value if structured else text
        for size in range(1, len(parents) + 1):
            self._places.setdefault((*address, *parents[:size]), place)
        self._places[(*address, *parents, last)] = place

    def _typed(self, kind: type[Checked], options: dict[str, Any], address: Address) -> Checked:
        given = {
            key: value  # an empty value leaves the default
            for key, value in options.items()
            if value is not None or key not in kind.model_fields
        }
        try:
            return kind.model_validate(given, context=self._origin)
        except ValidationError as error:
            problems = error.errors()
            problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
            where = problem["loc"]
            message = _explain(kind, problem, [*address[2:], *_given_part(where, given)])
            raise self._error((*address, *where), message) from None

    def _add(self, address: Address, name: str, options: dict[str, Any]) -> None:
        try:
            kind = self.registry.step(name)
        except StarflowError as error:
            raise self._error(address, error) from None
        step = self._typed(kind, options, address)
        try:
            if any(earlier.key == step.key for earlier in self.steps):
                raise StarflowError(
                    f"a second step is called {step.key}; give it an `id` of its own"
                )
            for need in step.needs:
                if not any(earlier.gives == need for earlier in self.steps):
                    raise StarflowError(f"it needs {_MAKERS[need]} before it")
            if {"data", "model"} <= set(step.needs):
                _require_current_model(self.steps)
            step.check(self.steps, self.registry)
            for name in step.files:
                if any(name in earlier.files for earlier in self.steps):
                    raise StarflowError(f"an earlier step writes {name} too")
        except StarflowError as error:
            raise self._error(address, f"{step.key}: {error}") from None
        self.steps.append(step)

    def resolved(self) -> str:
        """As YAML that repeats the run, once the steps have made their choices."""
        steps = [
            {step.name: options} if (options := step.resolved()) else step.name
            for step in self.steps
        ]
        document = {"name": self.name, "seed": self.seed, "steps": steps}
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=100)


def _require_current_model(steps: list[Step]) -> None:
    """Data that changes after training is not the data that the model held out."""
    last = max(i for i, step in enumerate(steps) if step.gives == "model")
    late = [step.key for step in steps[last:] if step.gives == "data"]
    if late and steps[last].learns:
        raise StarflowError(
            f"`{late[0]}` comes after `{steps[last].key}`, so the model may have learned what it "
            f"holds out; put it before `train`"
        )


def typed(kind: type[Checked], options: Mapping[str, Any]) -> Checked:
    """Options from outside a workflow, checked as they would be in one."""
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise StarflowError(_explain(kind, problem, _given_part(problem["loc"], options))) from None


def _given_part(location: Address, value: Any) -> list[str | int]:
    """The part of pydantic's location that the user wrote; the rest names a union's branches."""
    for size, key in enumerate(location):
        if not isinstance(value, Mapping) or key not in value:
            return list(location[:size])
        value = value[key]
    return list(location)


def _options_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_options_in, get_args(annotation))), None)


def _explain(kind: type[BaseModel], problem: Any, path: list[str | int]) -> str:
    where, last = ".".join(map(str, path)), str(problem["loc"][-1]) if problem["loc"] else ""
    if problem["type"] == "extra_forbidden":
        for key in problem["loc"][:-1]:
            if key in kind.model_fields:
                kind = _options_in(kind.model_fields[key].annotation) or kind
        where = ".".join(map(str, path[:-1]))
        message = str(unknown("option", last, kind.model_fields))
    elif problem["type"] == "missing":
        message = f"`{last}` is missing"
    elif problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    else:
        got = problem["input"]
        shown = f", not {got!r:.60}" if isinstance(got, str | int | float | os.PathLike) else ""
        message = problem["msg"].replace("Input should", "should").split(", unable")[0] + shown
    return f"{where}: {message}" if where else message


def schema(registry: Registry) -> dict[str, Any]:
    """The JSON Schema of a workflow, for editors."""
    kinds = registry.steps.values()
    references, definitions = models_json_schema([(kind, "validation") for kind in kinds])
    options = {
        name: {"anyOf": [references[kind, "validation"], {"type": "null"}]}
        for name, kind in registry.steps.items()
    }
    one = {"minProperties": 1, "maxProperties": 1, "additionalProperties": False}
    document = Outline.model_json_schema() | definitions
    document["properties"]["steps"]["items"] = {
        "anyOf": [{"enum": list(options)}, {"type": "object", "properties": options} | one]
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | document

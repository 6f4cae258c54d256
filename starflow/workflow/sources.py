"""The types of a step's inputs and outputs, which are checked before any work starts."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from starflow.errors import did_you_mean
from starflow.options import STRINGS


@dataclass(frozen=True)
class Origin:
    """Where a workflow's relative inputs start from, and whether a file held the workflow."""

    folder: Path = Path()
    is_file: bool = False


def _origin(info: ValidationInfo) -> Origin:
    return info.context or Origin()


def existing(path: Path, info: ValidationInfo) -> Path:
    """An input as an absolute path."""
    path = Path(os.path.normpath(_origin(info).folder.absolute() / path.expanduser()))
    if not os.path.lexists(path) or not os.access(path, os.R_OK):
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
            raise ValueError(f"no permission to read {path}")
        near = did_you_mean(path.name, glob.glob("*", root_dir=path.parent))  # noqa: PTH207
        hint = "; inputs are found from the workflow's folder, or from --data"
        raise ValueError(f"no such file: {path}{near or (hint if _origin(info).is_file else '')}")
    return path


def _files(pattern: str | PurePath, info: ValidationInfo) -> list[Path]:
    folder, path = _origin(info).folder, Path(pattern).expanduser()
    if os.path.lexists(folder / path):
        return [existing(path, info)]
    found = sorted(glob.glob(str(path), root_dir=folder, recursive=True))  # noqa: PTH207
    return [existing(Path(each), info) for each in found or [str(path)]]


def _is_paths(value: Any, origin: Origin) -> bool:
    """Lines of text are a list of strings too, but hold spaces and name no file."""
    if not isinstance(value, list | tuple) or not value:
        return False
    if not all(isinstance(each, str | PurePath) for each in value):
        return False
    if (
        origin.is_file
        or isinstance(value[0], PurePath)
        or os.path.lexists(origin.folder / value[0])
    ):
        return True
    return all(str(each).isascii() and len(str(each).split()) == 1 for each in value)


def _sources(value: Any, info: ValidationInfo) -> list[Any]:
    value = [value] if isinstance(value, str | PurePath) else value
    if _is_paths(value, _origin(info)):
        return list(dict.fromkeys(path for each in value for path in _files(each, info)))
    if _origin(info).is_file:
        raise ValueError("give a file, a glob or a list of them")
    return [value]


def _spelt(sources: list[Any]) -> str | list[str]:
    names = [str(each) if isinstance(each, Path) else "(given in Python)" for each in sources]
    return names[0] if len(names) == 1 else names


def inside_run_folder(path: str) -> str:
    parts = PurePath(path).parts
    if not parts or PurePath(path).is_absolute() or any(part[0] in ".~" for part in parts):
        raise ValueError("an output is a plain name inside the run folder; choose that with --out")
    return str(PurePath(path))


Source = Annotated[
    list[Any], PlainValidator(_sources), PlainSerializer(_spelt), WithJsonSchema(STRINGS)
]
"""A file, a glob or a list of them, as a list of paths; or a list of one Python object."""

Output = Annotated[str, AfterValidator(inside_run_folder)]
"""A file that a step writes into the run folder. `Run.output` gives its path."""

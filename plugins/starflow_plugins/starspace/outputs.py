"""The files that the original's commands write, and which files they may replace."""

import os
from pathlib import Path

import starflow
from starflow.api import is_one_of, model_files, require_replaceable


def require_writable(path: Path, inputs: list[Path]) -> None:
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise starflow.StarflowError(f"cannot write {path}")
    if is_one_of(path, inputs):
        raise starflow.StarflowError(f"writing {path} would replace an input; rename it")


def require_room(model: Path, inputs: list[Path]) -> None:
    """MODEL.tsv is starflow's to replace only where it stands beside a model of starflow's."""
    vectors = Path(f"{model}.tsv")
    for path in [vectors, *model_files(model)]:
        require_writable(path, inputs)
    for path in model_files(model):
        require_replaceable(path)
    if not model.exists():
        require_replaceable(vectors)


def require_predictions(path: Path) -> None:
    if os.path.lexists(path):
        with path.open("rb") as file:
            if not path.is_file() or not b"Example 0:\nLHS:".startswith(file.read(15)):
                raise starflow.StarflowError(f"{path} is no file of predictions; choose another")

"""What plugins have added, by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from starflow.arrays import tensor_file
from starflow.errors import StarflowError, unknown
from starflow.model.model import Model
from starflow.model.model_file import model_files
from starflow.model.rescoring import Rescorer

if TYPE_CHECKING:
    from starflow.evaluation.ranks import Evaluator

Loader = Callable[[Path], Model | None]


@dataclass
class Registry:
    """The steps, evaluators, loaders and rescorers of all the plugins in use."""

    steps: dict[str, Any] = field(default_factory=dict)  # classes of Step
    evaluators: dict[str, type["Evaluator"]] = field(default_factory=dict)
    loaders: list[Loader] = field(default_factory=list)
    rescorers: list[Callable[[Any], Rescorer | None]] = field(default_factory=list)
    origins: dict[Any, str] = field(default_factory=dict)  # the plugin that each class is from

    def step(self, name: str) -> Any:
        if name not in self.steps:
            raise unknown("step", name, self.steps)
        return self.steps[name]

    def second_stage(self, adapter: str) -> list[str]:
        """The steps that follow `train` in the one-step commands."""
        return [name for name, kind in self.steps.items() if adapter in kind.reranks]

    def evaluator(self, metric: str) -> "Evaluator":
        """`name`, or `name@k` for an evaluator that has a field `k`."""
        name, at, k = metric.partition("@")
        if name not in self.evaluators:
            raise unknown("metric", metric, [kind.spelling() for kind in self.evaluators.values()])
        kind = self.evaluators[name]
        try:
            return kind.model_validate({"k": k} if at else {})
        except ValidationError as error:
            form = kind.spelling().replace("@k", "@k, with k of 1 or more")
            raise StarflowError(f"the metric {metric!r} is written {form}") from error


def open_model(path: Path, registry: Callable[[str], Registry], mapped: bool = False) -> Model:
    """Finding the plugins takes time, so `registry` is asked only for the hook that is needed."""
    path = model_files(path)[0]
    try:
        if path.exists() and not path.is_file():
            raise StarflowError(f"cannot read a model from the pipe {path}; save it to a file")
        is_native = tensor_file.is_stored(path)
    except OSError as error:
        raise StarflowError(f"cannot read the model {path}: {error.strerror}") from error
    loaded = (loader(path) for loader in ([] if is_native else registry("loaders").loaders))
    model = next(filter(None, loaded), None) or Model.read(path, mapped)
    model.path = path
    if model.arrays:
        model.rescorers = registry("rescorers").rescorers
    return model

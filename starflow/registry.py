"""The steps, evaluators and loaders that plugins announce."""

import logging
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy
from pydantic import ValidationError

from starflow import hookspecs, steps
from starflow.errors import StarflowError, unknown
from starflow.step import Adapter, Evaluator, Step

if TYPE_CHECKING:
    from starflow.model_file import Loader

log = logging.getLogger("starflow")


@cache
def _installed() -> list[EntryPoint]:
    """The built-in plugins first, so that a clash never takes one of them away."""
    return sorted(entry_points(group="starflow"), key=lambda e: (e.name != "builtin", e.name))


def _module_of(plugin: object) -> object:
    if not isinstance(plugin, str | Path):
        return plugin
    path = Path(plugin)
    spec = spec_from_file_location(f"starflow_plugin_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Registry:
    """An installed plugin that is broken, or takes a name in use, is reported and left out.
    One of `plugins`, each a file or an object with hooks, was asked for, so its fault is an error.
    """

    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.steps: dict[str, type[Step]] = {}
        self.evaluators: dict[str, type[Evaluator]] = {}
        self.loaders: list[Loader] = []
        self.origins: dict[type[Step] | type[Evaluator], str] = {}
        installed = [(entry.name, entry.load) for entry in _installed()]
        for origin, load in [("starflow", lambda: steps), *installed]:
            if problem := self._add(origin, load):
                log.warning(problem)
        for plugin in plugins:
            origin = getattr(plugin, "__name__", str(plugin))
            if problem := self._add(origin, partial(_module_of, plugin)):
                raise StarflowError(problem)

    def _add(self, origin: str, load: Callable[[], object]) -> str | None:
        manager = pluggy.PluginManager("starflow")
        manager.add_hookspecs(hookspecs)
        hook = manager.hook
        try:
            manager.register(load())
            manager.check_pending()
            kinds = self._named(hook.starflow_adapters(), Adapter, self.steps)
            kinds |= self._named(hook.starflow_steps(), Step, self.steps | kinds)
            evaluators = self._named(hook.starflow_evaluators(), Evaluator, self.evaluators)
            loaders = [loader for each in hook.starflow_loaders() for loader in each]
            if not (kinds or evaluators or loaders):
                raise ValueError("it announces nothing; mark a hook with @starflow.hookimpl")
        except Exception as error:  # a plugin's code may raise anything
            return f"cannot use the plugin {origin}: {type(error).__name__}: {error}"
        self.steps |= kinds
        self.evaluators |= evaluators
        self.loaders[:0] = loaders  # so that a plugin is asked before the built-in ones
        self.origins |= dict.fromkeys([*kinds.values(), *evaluators.values()], origin)
        return None

    def _named(self, answers: list[Any], base: type, taken: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for each in (each for answer in answers for each in answer):
            name = getattr(each, "name", None)
            if not (isinstance(each, type) and issubclass(each, base) and isinstance(name, str)):
                raise TypeError(f"{each!r} is not a starflow.{base.__name__} class with a name")
            if (taken | found).get(name, each) is not each:
                owner = self.origins.get(taken.get(name, each), "the same plugin")
                raise ValueError(f"the name {name!r} is taken by {owner}")
            found[name] = each
        return found

    def step(self, name: str) -> type[Step]:
        if name not in self.steps:
            raise unknown("step", name, self.steps)
        return self.steps[name]

    def evaluator(self, metric: str) -> Evaluator:
        """`name`, or `name@k` for an evaluator that has a field `k`."""
        name, at, k = metric.partition("@")
        if name not in self.evaluators:
            spelt = [n + "@k" * ("k" in e.model_fields) for n, e in self.evaluators.items()]
            raise unknown("metric", metric, spelt)
        kind = self.evaluators[name]
        try:
            return kind.model_validate({"k": k} if at else {})
        except ValidationError as error:
            form = f"{name}@k, with k of 1 or more" if "k" in kind.model_fields else name
            raise StarflowError(f"the metric {metric!r} is written {form}") from error

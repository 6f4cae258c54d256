"""Finding plugins, and asking their hooks."""

import logging
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from itertools import chain
from pathlib import Path
from typing import Any

import pluggy

import starflow
from starflow.errors import StarflowError
from starflow.workflow import hooks
from starflow.workflow.registry import Registry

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


def find_plugins(plugins: Iterable[object] = (), only: str | None = None) -> Registry:
    """An installed plugin that is broken, or takes a name in use, is reported and left out.
    One of `plugins`, each a file or an object with hooks, was asked for, so its fault is an error.
    With `only`, such as "rescorers", the other hooks are not asked, and so import nothing.
    """
    registry, installed = Registry(), [(entry.name, entry.load) for entry in _installed()]
    own: list[Any] = (
        [] if only else [("starflow", partial(import_module, "starflow.workflow.steps"))]
    )
    for origin, load in [*own, *installed]:
        if problem := _add(registry, origin, load, only):
            log.warning(problem)
    for plugin in plugins:
        origin = getattr(plugin, "__name__", str(plugin))
        if problem := _add(registry, origin, partial(_module_of, plugin), only):
            raise StarflowError(problem)
    return registry


def _add(
    registry: Registry, origin: str, load: Callable[[], object], only: str | None
) -> str | None:
    manager = pluggy.PluginManager("starflow")
    manager.add_hookspecs(hooks)

    def announced(hook: str) -> list[Any]:
        return (
            [*chain(*getattr(manager.hook, f"starflow_{hook}")())] if only in (None, hook) else []
        )

    def named(hook: str, kind: str, taken: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for each in announced(hook):
            base = getattr(starflow, kind)
            name = getattr(each, "name", None)
            if not (isinstance(each, type) and issubclass(each, base) and isinstance(name, str)):
                raise TypeError(f"{each!r} is not a starflow.{kind} class with a name")
            if (taken | found).get(name, each) is not each:
                owner = registry.origins.get(taken.get(name, each), "the same plugin")
                raise ValueError(f"the name {name!r} is taken by {owner}")
            found[name] = each
        return found

    try:
        manager.register(load())
        manager.check_pending()
        kinds = named("adapters", "Adapter", registry.steps)
        kinds |= named("steps", "Step", registry.steps | kinds)
        evaluators = named("evaluators", "Evaluator", registry.evaluators)
        loaders, rescorers = announced("loaders"), announced("rescorers")
        if not (only or kinds or evaluators or loaders or rescorers):
            raise ValueError("it announces nothing; mark a hook with @starflow.hookimpl")
    except Exception as error:  # a plugin's code may raise anything
        return f"cannot use the plugin {origin}: {type(error).__name__}: {error}"
    registry.steps |= kinds
    registry.evaluators |= evaluators
    registry.loaders[:0] = loaders  # so that a plugin is asked before the built-in ones
    registry.rescorers += rescorers
    registry.origins |= dict.fromkeys([*kinds.values(), *evaluators.values()], origin)
    return None

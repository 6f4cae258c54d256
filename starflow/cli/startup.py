"""Sparing the program work that has no bearing on its answer. Most of a query's time is imports."""

import gc
import os
import sys
from importlib import import_module
from types import ModuleType

_BRIEF = {"predict", "neighbors", "embed", "info", "starspace"}


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


class _Deferred(ModuleType):
    """Stands for a module until it is used. `LazyLoader` would load it at the next `import`."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def prepare(arguments: list[str]) -> None:
    """For the program's own process only, since each of these lasts."""
    gc.set_threshold(200_000)  # imports make many objects, and no garbage to look for
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # never used, but slow to start and spin
    if not _BRIEF.intersection(arguments[:1]) or {"-h", "--help"}.intersection(arguments):
        return
    sys.meta_path.insert(0, _WithoutPandas())  # Arrow imports it if it can
    sys.modules.setdefault("pyarrow.compute", _Deferred("pyarrow.compute"))
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # found by reading every package
    from starflow.options import Options

    Options.model_config["use_attribute_docstrings"] = False  # only schemas show them


def finish() -> None:
    gc.freeze()  # or Python searches every object for garbage as it exits

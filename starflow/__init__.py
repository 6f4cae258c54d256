"""StarSpace embeddings for knowledge graphs, text, ratings and networks.

These names are the public API. Each is imported on first use, so the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starflow.bags import Bags as Bags
    from starflow.candidates import Prediction as Prediction
    from starflow.errors import StarflowError as StarflowError
    from starflow.hookspecs import hookimpl as hookimpl
    from starflow.model import Model as Model
    from starflow.model_file import load as load
    from starflow.ranks import Ranks as Ranks
    from starflow.records import Features as Features
    from starflow.records import Labels as Labels
    from starflow.records import Records as Records
    from starflow.records import RecordSet as RecordSet
    from starflow.runner import Run as Run
    from starflow.runner import run as run
    from starflow.runner import train as train
    from starflow.sources import Output as Output
    from starflow.sources import Source as Source
    from starflow.step import Adapter as Adapter
    from starflow.step import Evaluator as Evaluator
    from starflow.step import SplitAdapter as SplitAdapter
    from starflow.step import Step as Step
    from starflow.tokenizer import Tokenizer as Tokenizer
    from starflow.triples import Triples as Triples

__version__ = "0.1.0"

_MODULES = {
    "bags": "Bags",
    "candidates": "Prediction",
    "errors": "StarflowError",
    "hookspecs": "hookimpl",
    "model": "Model",
    "model_file": "load",
    "ranks": "Ranks",
    "records": "Features Labels Records RecordSet",
    "runner": "Run run train",
    "sources": "Output Source",
    "step": "Adapter Evaluator SplitAdapter Step",
    "tokenizer": "Tokenizer",
    "triples": "Triples",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'starflow' has no attribute {name!r}")
        return getattr(import_module(f"starflow.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__

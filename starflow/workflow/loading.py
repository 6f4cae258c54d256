"""`starflow.load`. It stands apart so that opening a model imports no step."""

from collections.abc import Iterable
from pathlib import Path

from starflow.model.model import Model
from starflow.workflow.registry import Registry, open_model


def load(path: str | Path, plugins: Iterable[object] = (), *, mapped: bool = False) -> Model:
    """Opens a run folder, a model file, or a file of vectors. Plugins add other formats.

    With `mapped`, a large model's vectors stay in its file. It then opens sooner, and each query
    takes longer. The file must not be written over in place meanwhile.
    """

    def registry(hook: str) -> Registry:
        from starflow.workflow.plugins import find_plugins

        return find_plugins(plugins, only=hook)

    plugins = list(plugins)
    return open_model(Path(path).expanduser(), registry, mapped)

"""`starflow.load`. It stands apart so that opening a model imports no step."""

from collections.abc import Iterable
from pathlib import Path

from starflow.model.model import Model
from starflow.workflow.registry import Registry, open_model


def load(path: str | Path, plugins: Iterable[object] = ()) -> Model:
    """Opens a run folder, a model file, or a file of vectors. Plugins add other formats."""

    def registry() -> Registry:
        from starflow.workflow.plugins import find_plugins

        return find_plugins(plugins)

    return open_model(Path(path).expanduser(), registry)

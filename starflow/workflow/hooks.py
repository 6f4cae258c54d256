"""Everything that a plugin can add. Hooks only announce objects, so none is on a hot path."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("starflow")
hookimpl = pluggy.HookimplMarker("starflow")
"""The decorator for a plugin's hooks, such as `starflow_steps`."""


@hookspec
def starflow_adapters() -> Sequence[type] | None:
    """Steps that read a source."""


@hookspec
def starflow_evaluators() -> Sequence[type] | None:
    """Metrics that `evaluate` can list."""


@hookspec
def starflow_steps() -> Sequence[type] | None:
    """Any other steps: transforms, exporters, reports."""


@hookspec
def starflow_loaders() -> Sequence[Callable[[Path], object]] | None:
    """Functions that open a model in another format, or give None for a file that is not theirs."""


@hookspec
def starflow_rescorers() -> Sequence[Callable[[Any], object]] | None:
    """Functions that give the Rescorer of a model's task, or None where it has none of theirs."""

"""Everything that a plugin can add. Hooks only announce objects, so none is on a hot path."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from starflow.model_file import Loader
    from starflow.step import Adapter, Evaluator, Step

hookspec = pluggy.HookspecMarker("starflow")
hookimpl = pluggy.HookimplMarker("starflow")


@hookspec
def starflow_adapters() -> "Sequence[type[Adapter]] | None":
    """Steps that read a source."""


@hookspec
def starflow_evaluators() -> "Sequence[type[Evaluator]] | None":
    """Metrics that `evaluate` can list."""


@hookspec
def starflow_steps() -> "Sequence[type[Step]] | None":
    """Any other steps: transforms, exporters, reports."""


@hookspec
def starflow_loaders() -> "Sequence[Loader] | None":
    """Functions that open a model in another format, or give None for a file that is not theirs."""

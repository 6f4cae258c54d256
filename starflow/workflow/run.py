"""What the steps of a workflow share."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from starflow import machine
from starflow.arrays.tensor_file import replacing
from starflow.data.dataset import Data
from starflow.errors import StarflowError
from starflow.evaluation.evaluate import Evaluation
from starflow.model.model import Model
from starflow.training.fit import Fit
from starflow.workflow.folder import Folder
from starflow.workflow.registry import Registry
from starflow.workflow.sources import inside_run_folder

Progress = Callable[[str, float, str], None]  # what is going on, the share done, and a detail
log = logging.getLogger("starflow")


class Run:
    """What the steps of one workflow share, and what `starflow.run` returns.

    data: what each adapter read, by the name of its step.
    model: the model of the last `train`, `refit` or `load`.
    metrics: what goes into metrics.json; results are under `tasks`.
    tables: the Arrow table that a step gave, by its name.
    evaluations: for each task, the ranks from the last `evaluate`.
    notes: everything that the run has told its user.
    """

    def __init__(self, name: str, seed: int, registry: Registry, threads: int | None) -> None:
        self.name, self.seed, self.registry = name, seed, registry
        self.threads = machine.threads(threads)
        self.data: dict[str, Data] = {}
        self.metrics: dict[str, Any] = {"tasks": {}, "seconds": {}}
        self.tables: dict[str, Any] = {}
        self.evaluations: dict[str, Evaluation] = {}
        self.notes: list[str] = []
        self.inputs: list[Path] = []  # of all the steps
        self.adapters: dict[str, Any] = {}  # how each task's data was read
        self.as_yaml: Callable[[], str] = str  # the workflow, with the choices made so far
        self.fit: Fit | None = None  # how this run trained its model, if it did
        self.before_refit: Model | None = None
        self.folder: Folder | None = None
        self.resume = False
        self.progress: Progress = lambda doing, done, detail: None
        self.after_epoch: Callable[[int, Model], None] | None = None
        self._model: Model | None = None

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Model:
        if self._model is None:
            raise StarflowError("this run has no model: it has no `train` or `load` step")
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model = model
        model.threads, model.rescorers = self.threads, self.registry.rescorers

    def note(self, text: str, warn: bool = False) -> None:
        """Tells the user something, on standard error and in the report."""
        self.notes.append(text)
        log.log(logging.WARNING if warn else logging.INFO, text)

    def output(self, name: str) -> AbstractContextManager[Path]:
        """A path to write inside a `with` block; the file then takes `name` in the run folder."""
        if self.folder is None:
            raise StarflowError(f"writing {name} needs a run folder; give `out`")
        self.folder.check_output(inside_run_folder(name))
        return replacing(self.folder.staging / name)

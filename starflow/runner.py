"""Running a workflow: what its steps share, and the two functions that start one."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starflow import machine, model_file
from starflow.errors import StarflowError, from_os_error, unknown
from starflow.folder import METRICS, Folder
from starflow.model import Model
from starflow.records import Data
from starflow.registry import Registry
from starflow.sources import inside_run_folder
from starflow.step import Adapter, Step
from starflow.steps.train import Train
from starflow.storage import replacing
from starflow.workflow import Workflow

if TYPE_CHECKING:
    from starflow.fitting import Fit
    from starflow.steps.evaluate import Evaluation

Progress = Callable[[str, float, str], None]  # what is going on, the share done, and a detail
log = logging.getLogger("starflow")


class Run:
    """What the steps of one workflow share, and what is left when they end."""

    def __init__(self, workflow: Workflow, threads: int | None = None) -> None:
        self.workflow, self.registry, self.seed = workflow, workflow.registry, workflow.seed
        self.threads = machine.threads(threads)
        self.data: dict[str, Data] = {}  # by the name of the step that read it
        self.metrics: dict[str, Any] = {"tasks": {}, "seconds": {}}
        self.evaluations: dict[str, Evaluation] = {}  # each task's, from the last `evaluate`
        self.tables: dict[str, Any] = {}  # the Arrow table that a step gave, by its name
        self.notes: list[str] = []
        self.fit: Fit | None = None  # how this run trained its model, if it did
        self.before_refit: Model | None = None
        self.folder: Folder | None = None
        self.resume = False
        self.progress: Progress = lambda doing, done, detail: None
        self.after_epoch: Callable[[int, Model], None] | None = None
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        if self._model is None:
            raise StarflowError("this run has no model: it has no `train` or `load` step")
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model = model
        model.threads = self.threads

    def note(self, text: str, warn: bool = False) -> None:
        self.notes.append(text)
        log.log(logging.WARNING if warn else logging.INFO, text)

    def output(self, name: str) -> AbstractContextManager[Path]:
        """A path to write inside a `with` block; the file then takes `name` in the run folder."""
        if self.folder is None:
            raise StarflowError(f"writing {name} needs a run folder; give `out`")
        self.folder.check_output(inside_run_folder(name))
        return replacing(self.folder.staging / name)

    def perform(self, step: Step) -> None:
        started = time.perf_counter()
        self.progress(step.key, 0, "")
        step.run(self)
        key, seconds = "read" if isinstance(step, Adapter) else step.key, self.metrics["seconds"]
        seconds[key] = round(seconds.get(key, 0) + time.perf_counter() - started, 3)

    def _save(self, folder: Folder) -> None:
        if self.fit is not None:
            sums = self.model.sums() if self.model.sums else None
            model_file.save(self.model, folder.staging / model_file.MODEL_FILE, True, sums)
        with self.output("workflow.yaml") as path:
            path.write_text(self.workflow.resolved(), encoding="utf-8")
        for step in _closing(self.workflow):
            self.perform(step)
        self.metrics |= folder.manifest()
        with self.output(METRICS) as path:
            path.write_text(json.dumps(self.metrics, indent=2, ensure_ascii=False) + "\n", "utf-8")
        folder.publish()


def _closing(workflow: Workflow) -> list[Step]:
    listed = {type(step) for step in workflow.steps}
    return [k() for k in workflow.registry.steps.values() if k.closes and k not in listed]


def folder_of(workflow: Workflow, out: str | Path | None, overwrite: bool) -> Folder:
    steps = [*workflow.steps, *_closing(workflow)]
    trains = any(isinstance(step, Train) for step in steps)
    models = map(str, model_file.files(Path(model_file.MODEL_FILE))) if trains else ()
    return Folder(
        Path("runs", workflow.name) if out is None else Path(out),
        ["workflow.yaml", *models, *(name for step in steps for name in step.files)],
        [*filter(None, [workflow.file]), *(path for step in steps for path in step.inputs)],
        overwrite,
    )


def execute(
    run: Run, folder: Folder | None, resume: bool = False, show_progress: bool = False
) -> Run:
    run.folder, run.resume = folder, resume
    try:
        with ExitStack() as stack:
            if folder is not None:
                stack.enter_context(folder)
            if show_progress:
                from starflow.console import progress_bar

                run.progress = stack.enter_context(progress_bar())
            for step in run.workflow.steps:
                run.perform(step)
            if folder is not None:
                run._save(folder)
    except OSError as error:
        raise from_os_error(error) from error
    return run


def run(
    workflow: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    data: str | Path | None = None,
    set: Iterable[str] = (),
    threads: int | None = None,
    plugins: Iterable[object] = (),
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> Run:
    """Runs a workflow: a YAML file, or the same as a dict. The arguments are `starflow run`'s.

    Without `out` nothing is written, unless a step has an output: that goes to runs/NAME.
    """
    checked = Workflow(workflow, Registry(plugins), data, set)
    writes = out is not None or resume or any(step.outputs for step in checked.steps)
    folder = folder_of(checked, out, overwrite) if writes else None
    return execute(Run(checked, threads), folder, resume, progress)


def train(
    adapter: str,
    source: Any = None,
    *,
    seed: int = 0,
    threads: int | None = None,
    plugins: Iterable[object] = (),
    progress: bool = False,
    **options: Any,
) -> Model:
    """Learns all of `source`: a path, tuples, a data frame or a networkx graph.

    `options` are those of the adapter and of the `train` step.
    """
    registry = Registry(plugins)
    reads, trains = registry.step(adapter).model_fields, registry.step("train").model_fields
    for option in options.keys() - reads.keys() - trains.keys():
        raise unknown("option", option, reads | trains)
    reading = {k: v for k, v in options.items() if k in reads}
    training = {k: v for k, v in options.items() if k not in reads}
    if source is not None:
        reading["path"] = source
    workflow = Workflow(
        {"seed": seed, "steps": [{adapter: reading}, {"train": training}]}, registry
    )
    return execute(Run(workflow, threads), None, show_progress=progress).model

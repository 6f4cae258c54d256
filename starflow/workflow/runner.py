"""Running a workflow, and the two functions that start one."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from starflow.errors import from_os_error, unknown
from starflow.model import model_file
from starflow.model.model import Model
from starflow.model.model_file import model_files
from starflow.workflow.adapter import Adapter
from starflow.workflow.folder import METRICS, Folder
from starflow.workflow.plugins import find_plugins
from starflow.workflow.progress import progress_bar
from starflow.workflow.run import Run
from starflow.workflow.step import Step
from starflow.workflow.workflow import Workflow


def start(workflow: Workflow, threads: int | None) -> Run:
    """A run in which no step has run yet."""
    run = Run(workflow.name, workflow.seed, workflow.registry, threads)
    run.inputs = [*filter(None, [workflow.file]), *(p for s in workflow.steps for p in s.inputs)]
    run.as_yaml = workflow.resolved
    return run


def perform(run: Run, step: Step) -> None:
    started = time.perf_counter()
    run.progress(step.key, 0, "")
    step.run(run)
    key, seconds = "read" if isinstance(step, Adapter) else step.key, run.metrics["seconds"]
    seconds[key] = round(seconds.get(key, 0) + time.perf_counter() - started, 3)


def _save(run: Run, workflow: Workflow, folder: Folder) -> None:
    if run.fit is not None:
        accumulators = run.model.accumulators() if run.model.accumulators else None
        model_file.save(run.model, folder.staging / model_file.MODEL_FILE, True, accumulators)
    with run.output("workflow.yaml") as path:
        path.write_text(workflow.resolved(), encoding="utf-8")
    for step in _closing(workflow):
        perform(run, step)
    run.metrics |= folder.manifest()
    with run.output(METRICS) as path:
        path.write_text(json.dumps(run.metrics, indent=2, ensure_ascii=False) + "\n", "utf-8")
    folder.publish()


def _closing(workflow: Workflow) -> list[Step]:
    listed = {type(step) for step in workflow.steps}
    return [k() for k in workflow.registry.steps.values() if k.closes and k not in listed]


def folder_of(workflow: Workflow, out: str | Path | None, overwrite: bool) -> Folder:
    steps = [*workflow.steps, *_closing(workflow)]
    trains = any(step.learns for step in steps)
    models = map(str, model_files(Path(model_file.MODEL_FILE))) if trains else ()
    return Folder(
        Path("runs", workflow.name) if out is None else Path(out),
        ["workflow.yaml", *models, *(name for step in steps for name in step.files)],
        start(workflow, None).inputs,
        overwrite,
    )


def execute(
    workflow: Workflow,
    threads: int | None = None,
    folder: Folder | None = None,
    resume: bool = False,
    show_progress: bool = False,
    after_epoch: Callable[[int, Model], None] | None = None,
) -> Run:
    """Runs a workflow that has been checked."""
    run = start(workflow, threads)
    run.folder, run.resume, run.after_epoch = folder, resume, after_epoch
    try:
        with ExitStack() as stack:
            if folder is not None:
                stack.enter_context(folder)
            if show_progress:
                run.progress = stack.enter_context(progress_bar())
            for step in workflow.steps:
                perform(run, step)
            if folder is not None:
                _save(run, workflow, folder)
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
    checked = Workflow(workflow, find_plugins(plugins), data, set)
    writes = out is not None or resume or any(step.outputs for step in checked.steps)
    folder = folder_of(checked, out, overwrite) if writes else None
    return execute(checked, threads, folder, resume, progress)


def train(
    adapter: str,
    source: Any = None,
    *,
    seed: int = 0,
    threads: int | None = None,
    plugins: Iterable[object] = (),
    progress: bool = False,
    rerank: bool = True,
    **options: Any,
) -> Model:
    """Learns all of `source`: a path, tuples, a data frame or a networkx graph.

    `options` are those of the adapter and of the `train` step. With `rerank`, triples and networks
    get the second stage; with `calibrate=True`, labels get a fitted temperature. Each is fitted to
    some held-out rows, which the model then learns too.
    """
    registry = find_plugins(plugins)
    reads, trains = registry.step(adapter).model_fields, registry.step("train").model_fields
    for option in options.keys() - reads.keys() - trains.keys():
        raise unknown("option", option, reads | trains)
    reading = {k: v for k, v in options.items() if k in reads}
    training = {k: v for k, v in options.items() if k not in reads}
    if source is not None:
        reading["path"] = source
    second_stage = registry.second_stage(adapter) if rerank else []
    steps: list[Any] = [{"train": training}, *second_stage]
    if (second_stage or training.get("calibrate")) and not reading.keys() & {"valid", "test"}:
        steps = [{"split": {"test": 0, "optional": True}}, *steps, "refit"]
    workflow = Workflow({"seed": seed, "steps": [{adapter: reading}, *steps]}, registry)
    return execute(workflow, threads, show_progress=progress).model

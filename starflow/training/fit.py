"""`fit` and `refit`: from named data to a trained model."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from starflow import machine
from starflow.arrays import blockwise
from starflow.data.dataset import Data, datasets, only
from starflow.data.holdout import Holdout, hold_out
from starflow.errors import StarflowError
from starflow.model.model import Model
from starflow.model.specs import LinkSpec
from starflow.training import presets
from starflow.training.calibration import calibrate
from starflow.training.checkpoint import Checkpoint
from starflow.training.finishing import finished
from starflow.training.in_memory import InMemoryTraining
from starflow.training.loop import Loop
from starflow.training.parameters import WarmStart
from starflow.training.partitioned.cluster import Cluster
from starflow.training.partitioned.rounds import PartitionedTraining, obstacle, parts_for
from starflow.training.probes import can_probe, choose_regularization
from starflow.training.settings import TrainOptions, TrainSettings
from starflow.training.training_set import TrainingSet
from starflow.training.validation import Validation

_CARVED = 0.05  # the share of the training data that probes hold out, if there is no validation
_CHEAP_WORK = 3e11  # about a second: training afresh then costs little, and is the best there is


@dataclass(frozen=True)
class Runtime:
    """Where training runs and reports. None of this changes the model."""

    threads: int = field(default_factory=machine.cores)
    checkpoint: Path | None = None
    resume: bool = False  # whether a checkpoint that cannot be used is an error
    note: Callable[[str], None] = lambda text: None
    progress: Callable[[float, str], None] = lambda done, detail: None
    after_epoch: Callable[[int, Model], None] | None = None


@dataclass(frozen=True)
class Fit:
    """A model, and how it was trained."""

    model: Model
    settings: TrainSettings
    summary: dict[str, Any]
    start: WarmStart | None
    cluster: Cluster
    work: float


def fit(
    data: Mapping[str, Data],
    options: TrainOptions,
    seed: int = 0,
    start: WarmStart | None = None,
    runtime: Runtime | None = None,
) -> Fit:
    """Trains one model on the training splits of `data`, which names each task."""
    runtime, earlier = runtime or Runtime(), start.model if start else None
    given = options.given() if earlier is None else options.inheriting(earlier, data)
    training_set = _training_set(data, start, given.get("emphasis", 1))
    for note in training_set.notes:
        runtime.note(note)
    inherited = given.get("tasks", {}).keys() - training_set.tasks.keys() - options.tasks.keys()
    given["tasks"] = {k: v for k, v in given.get("tasks", {}).items() if k not in inherited}
    settings = presets.resolve(training_set.tasks, options.preset, given)
    probed = [
        name
        for name, task in training_set.tasks.items()
        if not start and presets.is_probed(task, options.preset) and options.leaves_open(name)
    ]
    if settings.partitions is None:
        workers = max(options.workers, 2 if options.scheduler else 1)
        parts = parts_for(training_set, settings, start, workers)
        settings.partitions = parts if parts > 1 else None
    if (settings.partitions or 1) > 1 and (why := obstacle(training_set, settings, start)):
        raise StarflowError(why)
    cluster = Cluster(options.workers, options.scheduler)
    return _train(training_set, settings, probed, seed, start, cluster, runtime)


def refit(first: Fit, data: Mapping[str, Data], seed: int, runtime: Runtime) -> Fit:
    """Trains on all the splits of the data that gave `first`. What steps added to it is kept."""
    old, start = first.model, first.start
    if first.work > _CHEAP_WORK and start is None:
        settings, start = first.settings.shortened(), WarmStart(old)
    else:
        settings = first.settings.model_copy(update={"epochs": first.summary["best_epoch"]})
    whole = {**data, **{name: each.merged() for name, each in datasets(data).items()}}
    training_set = _training_set(whole, start, settings.emphasis)
    done = _train(training_set, settings, [], seed, start, first.cluster, runtime)
    new = done.model
    new.settings, new.notes = old.settings, dict(old.notes)
    new.rescorers = old.rescorers
    for name, spec in only(LinkSpec, new.specs).items():
        spec.calibration = getattr(old.specs[name], "calibration", None)
    for name, predictor in old.tasks.items():
        if carry_over := getattr(predictor.rescorer, "carry_over", None):
            carry_over(new.tasks[name])
    return done


def _training_set(data: Mapping[str, Data], start: WarmStart | None, emphasis: int) -> TrainingSet:
    if start is None:
        return TrainingSet(data)
    return TrainingSet(data, start.model, emphasis, start.keep_known)


def _train(
    training_set: TrainingSet,
    settings: TrainSettings,
    probed: list[str],
    seed: int,
    start: WarmStart | None,
    cluster: Cluster,
    runtime: Runtime,
) -> Fit:
    """The tasks `probed` first have the weight of their regulariser chosen."""
    checkpoint, threads = None, runtime.threads
    if runtime.checkpoint is not None:
        earlier = start and (blockwise.crc(start.model.table.vectors), start.freeze)
        fingerprint = repr([training_set.fingerprint(), earlier, seed, settings, probed])
        checkpoint = Checkpoint(runtime.checkpoint, fingerprint, runtime.resume)
        if checkpoint.problem:
            runtime.note(f"starting afresh, as {checkpoint.problem}")
    summary: dict[str, Any] = {"resumed_at_epoch": None}
    validation = cache(partial(Validation, training_set, settings, threads))
    if saved := checkpoint and checkpoint.saved:
        with saved.checking():
            settings = TrainSettings.model_validate(saved.header["settings"])
    elif probed and not can_probe(training_set, settings):
        runtime.note("too large to probe; the preset's regularization stands")
    elif probed:
        settings, summary["probes"] = _probed(
            training_set, settings, probed, validation(), seed, runtime
        )
    with ExitStack() as stack:
        loop: Loop
        if (settings.partitions or 1) == 1:
            loop = InMemoryTraining(training_set, settings, seed, threads, start, validation())
        else:
            folder = runtime.checkpoint and runtime.checkpoint.with_suffix("")
            folder = folder or Path(
                stack.enter_context(TemporaryDirectory(dir=blockwise.scratch()))
            )
            loop = PartitionedTraining(training_set, settings, seed, threads, cluster, folder)
        if saved:
            loop.restore(saved)
            summary["resumed_at_epoch"] = loop.at.epoch
            runtime.note(f"going on from a checkpoint in epoch {loop.at.epoch + 1}")

        def after_epoch() -> None:
            if runtime.after_epoch:
                runtime.after_epoch(loop.at.epoch, _model(training_set, loop, threads))

        loop.run(runtime.progress, checkpoint, after_epoch)
        model = _model(training_set, loop, threads)
    work = loop.epoch_work * loop.at.epoch
    return Fit(model, settings, loop.summary() | summary, start, cluster, work)


def _probed(
    training_set: TrainingSet,
    settings: TrainSettings,
    names: list[str],
    validation: Validation,
    seed: int,
    runtime: Runtime,
) -> tuple[TrainSettings, dict[str, float]]:
    tasks, data = training_set.tasks.keys(), training_set.data
    if not validation:
        train = {n: d.with_splits({"train": d.splits["train"]}) for n, d in datasets(data).items()}
        with suppress(StarflowError):
            training_set = TrainingSet(hold_out(data | train, Holdout(valid=_CARVED, test=0), seed))
            validation = Validation(training_set, settings, runtime.threads)
    if not validation or training_set.tasks.keys() != tasks:
        runtime.note("too little data to tune on; the preset's regularization stands")
        return settings, {}
    settings, scores = choose_regularization(
        training_set, settings, names, validation, seed, runtime.threads, runtime.progress
    )
    runtime.note(f"probes chose regularization {settings.tasks[names[0]].regularization}")
    return settings, scores


def _model(training_set: TrainingSet, loop: Loop, threads: int) -> Model:
    table, accumulators = loop.result()
    model = finished(training_set, table, loop.settings, threads)
    calibrate(model, training_set.data, loop.settings)
    return replace(
        model,
        labels=training_set.labels(),
        settings=loop.settings.model_dump(mode="json"),
        read_known=partial(training_set.knowledge.known, test=True),
        read_records=training_set.learned_records,
        accumulators=None if accumulators is None else lambda: accumulators,
    )

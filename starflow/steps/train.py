"""The steps that give a run its model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PrivateAttr

from starflow import model_file, presets
from starflow.corpus import Corpus
from starflow.errors import StarflowError
from starflow.fitting import Fitting, merged
from starflow.model import Model
from starflow.options import MOST_PARTS, Objective, Plan
from starflow.partitions.cluster import Cluster
from starflow.partitions.training import obstacle, parts_for
from starflow.specs import LinkSpec
from starflow.state import Start
from starflow.step import Step

if TYPE_CHECKING:
    from starflow.registry import Registry
    from starflow.runner import Run

_CHEAP_WORK = 3e11  # about a second: training afresh then costs little, and is the best there is
_EMPHASIS = 4


def _warm(plan: Plan) -> Plan:
    """The short plan that teaches a trained model some more facts."""
    return plan.model_copy(update={"epochs": math.ceil(plan.epochs / 8), "emphasis": _EMPHASIS})


class Train(Objective, Plan, Step):
    """Trains one space for all the data read so far. The preset chooses what is not set."""

    name = "train"
    needs = ("data",)
    gives = "model"
    learns = True

    preset: presets.Preset = "balanced"
    """`fast`, `balanced` and `best` adapt to the data. `starspace` is the paper's model."""
    start_from: Path | None = None
    """A run folder, a model or a file of vectors, matched by name. New names get new rows."""
    freeze: bool = False
    """Whether the vectors of `start_from` stay as they are."""
    workers: Annotated[int, Field(ge=1, le=MOST_PARTS // 2)] = 1
    """Processes of a local Dask cluster, which train buckets of `partitions` side by side."""
    scheduler: str | None = None
    """The address of your own Dask scheduler. Its workers must see the run folder."""

    _plan: Plan | None = PrivateAttr(None)

    @property
    def inputs(self) -> list[Path]:
        return model_file.files(self.start_from) if self.start_from else []

    def check(self, before: Sequence[Step], registry: "Registry") -> None:
        if self.freeze and not self.start_from:
            raise StarflowError("`freeze` needs `start_from`")
        if self.partitions == 1 and (self.workers > 1 or self.scheduler):
            raise StarflowError("`workers` and `scheduler` need more `partitions` than 1")

    def run(self, run: "Run") -> None:
        given = self.model_dump(exclude_unset=True)
        start = None
        if self.start_from:
            earlier = model_file.open_model(self.start_from, lambda: run.registry.loaders)
            start = Start.of(earlier, self.freeze, run.data)
            given = self._inherited(start.model, run) | given
        corpus = Corpus(run.data, start.model if start else None, given.get("emphasis", 1))
        if start and "preset" not in given:
            given["tasks"] = self._inherited_tasks(start.model, corpus)
        plan = presets.resolve(corpus.tasks, self.preset, given)
        for note in corpus.notes:
            run.note(note, warn=True)
        tuned = [
            name
            for name, task in corpus.tasks.items()
            if presets.is_probed(task, self.preset) and start is None and self._is_open(name)
        ]

        if plan.partitions is None:
            parts = parts_for(corpus, plan, start, max(self.workers, 2 if self.scheduler else 1))
            plan.partitions = parts if parts > 1 else None
        if (plan.partitions or 1) > 1 and (why := obstacle(corpus, plan, start)):
            raise StarflowError(f"{self.key}: {why}")
        fitting = Fitting(run, self.key, corpus, start, [self.preset, self.freeze, plan, tuned])
        fitting.fit(plan, tuned, Cluster(self.workers, self.scheduler))
        assert run.fit is not None
        self._plan, run.metrics["training"] = run.fit.plan, fitting.summary
        run.before_refit = None

    def _is_open(self, task: str) -> bool:
        """Whether the user left the regulariser's weight to the preset."""
        own = self.tasks.get(task, self)
        return "regularization" not in self.model_fields_set | own.model_fields_set

    def _inherited(self, earlier: Model, run: "Run") -> dict[str, Any]:
        """More data for the same tasks needs only a short run with the same settings."""
        own: dict[str, Any] = {"dim": earlier.dim}
        if "preset" in self.model_fields_set or not earlier.specs.keys() & run.data.keys():
            return own
        if not earlier.settings:
            return own
        plan = Plan.model_validate(earlier.settings)
        return (plan if plan.emphasis > 1 else _warm(plan)).model_dump(
            exclude={"tasks", "partitions"}
        )

    def _inherited_tasks(self, earlier: Model, corpus: Corpus) -> dict[str, Any]:
        given = self.model_dump(exclude_unset=True)
        tasks = given.get("tasks", {})
        for name, own in earlier.settings.get("tasks", {}).items():
            if name in corpus.tasks:
                tasks[name] = {k: v for k, v in own.items() if k not in given} | tasks.get(name, {})
        return tasks

    def resolved(self) -> dict[str, Any]:
        """The first task's options stand beside the plan's; the others list how they differ."""
        own = self.model_dump(mode="json", exclude_unset=True, exclude={"tasks"})
        if self._plan is None:
            return own
        whole = self._plan.model_dump(mode="json", exclude_none=True)
        tasks = whole.pop("tasks")
        first = dict(next(iter(tasks.values())))
        del first["weight"]
        differences = {}
        for name, options in tasks.items():
            base = first
            if name.endswith("/relations"):  # it follows its own main task
                base = tasks[name.removesuffix("/relations")] | {"weight": None}
            differences[name] = {k: v for k, v in options.items() if base.get(k) != v}
        own.pop("weight", None)
        return {"preset": self.preset} | own | whole | first | {"tasks": differences}


class Refit(Step):
    """Learns the held-out data too, so that the model in use knows all of it. Metrics stay."""

    name = "refit"
    needs = ("data", "model")
    gives = "model"
    learns = True

    def check(self, before: Sequence[Step], registry: "Registry") -> None:
        if not isinstance([step for step in before if step.gives == "model"][-1], Train):
            raise StarflowError(
                "it needs `train` as the last model before it; "
                "to go on from a model, use `start_from`"
            )

    def run(self, run: "Run") -> None:
        fit, model = run.fit, run.model
        assert fit is not None
        if all(len(getattr(data, "splits", ())) <= 1 for data in run.data.values()):
            return
        plan, start = fit.plan, fit.start
        if fit.work > _CHEAP_WORK and start is None:
            plan, start = _warm(plan), Start(model)
        else:
            plan = plan.model_copy(update={"epochs": run.metrics["training"]["best_epoch"]})
        corpus = Corpus(merged(run.data), start.model if start else None, plan.emphasis)
        fitting = Fitting(run, self.key, corpus, start, plan)
        fitting.fit(plan, [], fit.cluster)
        run.metrics["refit"] = {k: v for k, v in fitting.summary.items() if k != "history"}
        run.model.settings, run.model.notes = model.settings, model.notes
        for name, spec in run.model.specs.items():
            if isinstance(spec, LinkSpec):
                spec.calibration = getattr(model.specs[name], "calibration", None)
        run.fit, run.before_refit = fit, model


class Load(Step):
    """Opens a saved model, for the steps after it."""

    name = "load"
    gives = "model"

    path: Path
    """A run folder or a model file."""

    @property
    def inputs(self) -> list[Path]:
        return model_file.files(self.path)

    def run(self, run: "Run") -> None:
        run.model = model_file.open_model(self.path, lambda: run.registry.loaders)
        run.fit = run.before_refit = None

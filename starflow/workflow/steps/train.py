"""The steps that give a run its model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from starflow.data.dataset import datasets, only
from starflow.data.triples import Triples
from starflow.errors import StarflowError
from starflow.model.known import REJECTED, Links
from starflow.model.model_file import model_files
from starflow.model.specs import FactRows, LinkSpec
from starflow.training.fit import Runtime, fit, refit
from starflow.training.parameters import WarmStart
from starflow.training.settings import TrainOptions, TrainSettings
from starflow.workflow.registry import Registry, open_model
from starflow.workflow.run import Run
from starflow.workflow.step import Step
from starflow.workflow.steps.split import Split


def _runtime(run: Run, key: str) -> Runtime:
    checkpoint = None
    if run.folder is not None:
        checkpoint = run.folder.checkpoints / f"{key}.safetensors"
        if run.folder.overwrite and not run.resume:
            checkpoint.unlink(missing_ok=True)
    return Runtime(
        run.threads,
        checkpoint,
        run.resume,
        lambda text: run.note(f"{key}: {text}"),
        partial(run.progress, key),
        run.after_epoch,
    )


class Train(TrainOptions, Step):
    """Trains one model on all the data read so far. The preset chooses every option not set."""

    name = "train"
    needs = ("data",)
    gives = "model"
    learns = "train"

    start_from: Path | None = None
    """A run folder, model file or file of vectors to continue from. Names found there start with
    their vectors, and new names start at random."""
    freeze: bool = False
    """Whether to keep the vectors from `start_from` fixed, and train only the new names."""
    keep_known: bool | None = None
    """Whether the facts that `start_from` knows stay known where the data lacks them. Set it when
    the data has only the new facts. By default, they stay with `freeze`."""

    _chosen: TrainSettings | None = PrivateAttr(None)

    @property
    def inputs(self) -> list[Path]:
        return model_files(self.start_from) if self.start_from else []

    def check(self, before: Sequence[Step], registry: Registry) -> None:
        if self.freeze and not self.start_from:
            raise StarflowError("`freeze` needs `start_from`")
        if self.partitions == 1 and (self.workers > 1 or self.scheduler):
            raise StarflowError("`workers` and `scheduler` need more `partitions` than 1")
        for step in reversed(before):
            if step.gives == "model":
                break
            if isinstance(step, Split):
                step.precede(self.start_from)

    def run(self, run: Run) -> None:
        start = None
        if self.start_from:
            earlier = open_model(self.start_from, lambda _: run.registry)
            keep_known = self.freeze if self.keep_known is None else self.keep_known
            start = WarmStart.of(earlier, self.freeze, run.data, keep_known)
        done = run.fit = fit(run.data, self, run.seed, start, _runtime(run, self.key))
        done.model.notes["adapters"] = {
            n: run.adapters[n] for n in done.model.specs.keys() & run.adapters
        }
        run.model, run.before_refit = done.model, None
        self._chosen, run.metrics["training"] = done.settings, done.summary

    def resolved(self) -> dict[str, Any]:
        """The first task's options stand at the top; the other tasks list how they differ."""
        given = self.model_dump(mode="json", exclude_unset=True, exclude={"tasks"})
        if self._chosen is None:
            return given
        chosen = self._chosen.model_dump(mode="json", exclude_none=True)
        tasks = chosen.pop("tasks")
        first = dict(next(iter(tasks.values())))
        del first["weight"]
        differences = {}
        for name, options in tasks.items():
            base = first
            if name.endswith("/relations"):  # it follows its main task
                base = tasks[name.removesuffix("/relations")] | {"weight": None}
            differences[name] = {k: v for k, v in options.items() if base.get(k) != v}
        given.pop("weight", None)
        return {"preset": self.preset} | given | chosen | first | {"tasks": differences}


class Refit(Step):
    """Trains the model on the held-out data too. The metrics stay those measured before."""

    name = "refit"
    needs = ("data", "model")
    gives = "model"
    learns = "all"

    def check(self, before: Sequence[Step], registry: Registry) -> None:
        if not isinstance([step for step in before if step.gives == "model"][-1], Train):
            raise StarflowError(
                "it needs `train` as the last model before it; "
                "to go on from a model, use `start_from`"
            )

    def run(self, run: Run) -> None:
        assert run.fit is not None
        if any(len(data.splits) > 1 for data in datasets(run.data).values()):
            done = refit(run.fit, run.data, run.seed, _runtime(run, self.key))
            run.metrics["refit"] = {k: v for k, v in done.summary.items() if k != "history"}
            run.model, run.before_refit = done.model, run.model


class Load(Step):
    """Opens a saved model, for the steps after it."""

    name = "load"
    gives = "model"

    path: Path
    """A run folder or a model file."""

    @property
    def inputs(self) -> list[Path]:
        return model_files(self.path)

    def run(self, run: Run) -> None:
        run.model = open_model(self.path, lambda _: run.registry)
        run.fit = run.before_refit = None
        model = run.model
        for name, data in only(Triples, run.data).items():
            if data.false_facts and model.has_known and name in only(LinkSpec, model.specs):
                task = model.tasks.links(name)
                false = FactRows(model.vocabulary, data).seen(data.false_facts)
                false = false.take(~model.known.holds(false))
                task.verdicts.mark(REJECTED, Links.stacked([task.verdicts.marked(REJECTED), false]))

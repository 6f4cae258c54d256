"""From a run's data to its model: the corpus, the plan, the training and what the model keeps."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from starflow import spill
from starflow.checkpoint import Checkpoint
from starflow.corpus import Corpus
from starflow.errors import StarflowError
from starflow.holding_out import Holdout, hold_out
from starflow.model import Model
from starflow.options import Plan
from starflow.partitions.cluster import Cluster
from starflow.partitions.training import PartitionedTraining
from starflow.records import Data, Records
from starflow.state import Start
from starflow.step import Adapter
from starflow.training import Loop, Training
from starflow.triples import Triples
from starflow.tuning import can_probe, tune
from starflow.validation import Validation

if TYPE_CHECKING:
    from starflow.runner import Run

_CARVED = 0.05  # the share of the training data that tuning holds out, if there is no validation


@dataclass(frozen=True)
class Fit:
    """How a model was trained."""

    plan: Plan
    start: Start | None
    cluster: Cluster
    work: float


class Fitting:
    """One step's training. `settings` are the step's own, which a checkpoint must match."""

    def __init__(self, run: "Run", key: str, corpus: Corpus, start: Start | None, settings: Any):
        self.run, self.key, self.corpus, self.start = run, key, corpus, start
        self.summary: dict[str, Any] = {"resumed_at_epoch": None}
        self.checkpoint = None
        if run.folder is not None:
            earlier = spill.crc(start.model.space.vectors) if start else None
            parts = [corpus.fingerprint(), earlier, run.seed, settings]
            path = run.folder.checkpoints / f"{key}.safetensors"
            if run.folder.overwrite and not run.resume:
                path.unlink(missing_ok=True)
            self.checkpoint = Checkpoint(path, repr(parts), run.resume)
            if self.checkpoint.problem:
                run.note(f"{key}: starting afresh, as {self.checkpoint.problem}")

    def fit(self, plan: Plan, tuned: list[str], cluster: Cluster) -> None:
        """Gives the run its model. The tasks `tuned` first have their regulariser probed."""
        run, saved = self.run, self.checkpoint and self.checkpoint.saved
        validation = cache(partial(Validation, self.corpus, plan, run.threads))
        if saved:
            with saved.checking():
                plan = Plan.model_validate(saved.header["plan"])
        elif tuned and not can_probe(self.corpus, plan):
            run.note(f"{self.key}: too large to probe; the preset's regularization stands")
        elif tuned:
            plan = self._tuned(plan, tuned, validation())
        with ExitStack() as stack:
            training: Loop
            if (plan.partitions or 1) == 1:
                training = Training(
                    self.corpus, plan, run.seed, run.threads, self.start, validation()
                )
            else:
                scratch = (
                    run.folder.checkpoints
                    if run.folder
                    else stack.enter_context(TemporaryDirectory(dir=spill.scratch()))
                )
                training = PartitionedTraining(
                    self.corpus, plan, run.seed, run.threads, cluster, Path(scratch, self.key)
                )
            if saved:
                training.restore(saved)
                self.summary["resumed_at_epoch"] = training.at.epoch
                run.note(f"{self.key}: going on from a checkpoint in epoch {training.at.epoch + 1}")

            def each() -> None:
                if run.after_epoch:
                    run.after_epoch(training.at.epoch, self._model(training))

            training.run(partial(run.progress, self.key), self.checkpoint, each)
            run.model = self._model(training)
        self.summary = training.summary() | self.summary
        run.fit = Fit(plan, self.start, cluster, training.epoch_work * training.at.epoch)

    def _tuned(self, plan: Plan, names: list[str], validation: Validation) -> Plan:
        run, corpus = self.run, self.corpus
        if not validation:
            trained = {
                n: d.training_only() if isinstance(d, Triples | Records) else d
                for n, d in run.data.items()
            }
            try:
                corpus = Corpus(hold_out(trained, Holdout(valid=_CARVED, test=0), run.seed))
                validation = Validation(corpus, plan, run.threads)
            except StarflowError:
                pass
        if not validation or corpus.tasks.keys() != self.corpus.tasks.keys():
            run.note(f"{self.key}: too little data to tune on; the preset's regularization stands")
            return plan
        progress = partial(run.progress, "tune")
        plan, self.summary["probes"] = tune(
            corpus, plan, names, validation, run.seed, run.threads, progress
        )
        run.note(f"{self.key}: probes chose regularization {plan.tasks[names[0]].regularization}")
        return plan

    def _model(self, training: Loop) -> Model:
        corpus, plan, (space, sums) = self.corpus, training.plan, training.result()
        model = corpus.model(space, plan.tasks, self.run.threads)
        model.labels, model.settings = corpus.labels(), plan.model_dump(mode="json")
        model.sums = None if sums is None else lambda: sums
        known = cache(partial(corpus.known, test=True))
        model.know(lambda queries: known(), corpus.learned_records)
        model.notes["adapters"] = {
            step.key: {step.name: step.portable()}
            for step in self.run.workflow.steps
            if isinstance(step, Adapter) and step.key in model.tasks
        }
        return model


def merged(data: Mapping[str, Data]) -> dict[str, Data]:
    """With all the splits as training data."""
    return {n: d.merged() if isinstance(d, Triples | Records) else d for n, d in data.items()}

"""The training loop: epochs, cut into rounds in which each task takes its share of steps."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from starflow import core
from starflow.checkpoint import Checkpoint
from starflow.corpus import Corpus
from starflow.errors import StarflowError
from starflow.lists import Array
from starflow.options import Options, Plan
from starflow.state import Start, State, require_memory
from starflow.validation import Validation

_ROUND_WORK = 4e10  # about a tenth of a second, so progress is smooth and checkpoints can be timely
_TURN_WORK = 2e9  # tasks that share a space take 4 to 32 turns in an epoch, of about this each
_VALIDATION_SHARE = 0.08  # of the work of training
_CLEARLY = 0.02  # a validation is clearly below the best when it is lower by this share


class Position(Options):
    """How far training has come. With the vectors and sums, it is all that a checkpoint holds."""

    epoch: int = 0
    round: int = 0
    examples: int = 0
    epoch_loss: float = 0.0
    epoch_examples: int = 0
    history: list[dict[str, float]] = []
    best_epoch: int = 0
    best: float = -1.0
    strikes: int = 0


class Training:
    """The result depends on the corpus, the plan and the seed: not on threads or interruptions."""

    def __init__(
        self,
        corpus: Corpus,
        plan: Plan,
        seed: int,
        threads: int,
        start: Start | None = None,
        validation: Validation | None = None,
    ) -> None:
        self.corpus, self.plan, self.seed, self.threads = corpus, plan, seed, threads
        self._validation = validation or None
        self._tasks = {name: corpus.tasks[name] for name, o in plan.tasks.items() if o.weight}
        if not self._tasks:
            raise StarflowError("every task has weight 0, so there is nothing to train")
        require_memory(corpus, plan, bool(validation) + (corpus.features is not None))
        self.state, self.at = State(corpus, plan, seed, start), Position()
        self._best: Array | None = None
        self._trainers: dict[str, core.Trainer] = {}
        self._drawn = -1
        self._draw(0)
        self.epoch_work = sum(t.steps * t.step_work for t in self._trainers.values())
        most = max(trainer.steps for trainer in self._trainers.values())
        turns = min(max(int(self.epoch_work / _TURN_WORK), 4), 32) if len(self._tasks) > 1 else 1
        self._rounds = min(max(math.ceil(self.epoch_work / _ROUND_WORK), turns), max(most, 1))

    def _draw(self, epoch: int) -> None:
        """Readies the trainers; walks and subsampled words are drawn anew for each epoch."""
        if epoch == self._drawn:
            return
        state, self._drawn = self.state, epoch
        optimizer = core.Optimizer(
            self.plan.optimizer, state.sums, state.frozen, self.plan.max_norm
        )
        for i, (name, task) in enumerate(self._tasks.items()):
            if task.redraw or name not in self._trainers:
                random = np.random.default_rng([self.seed, 1, epoch, i])
                records = task.redraw(random) if task.redraw else task.records
                self._trainers[name] = core.Trainer(
                    state.space,
                    records,
                    task.candidates,
                    task.counts,
                    self.plan.tasks[name],
                    optimizer,
                )

    def _round(self, epoch: int, part: int, moving: bool = True) -> tuple[float, int]:
        self._draw(epoch)
        loss, examples = 0.0, 0
        for i, (name, trainer) in enumerate(self._trainers.items()):
            o, rounds = self.plan.tasks[name], self._rounds
            key = np.random.SeedSequence([self.seed, 2, epoch, i]).generate_state(1, np.uint64)[0]
            steps = range(trainer.steps * part // rounds, trainer.steps * (part + 1) // rounds)
            first, last = (
                moving * (o.learning_rate + (o.final_rate - o.learning_rate) * e / self.plan.epochs)
                for e in (epoch, epoch + 1)
            )
            if steps:
                own_loss, own_examples = trainer.train(int(key), steps, (first, last), self.threads)
                loss, examples = loss + own_loss, examples + own_examples
        return loss, examples

    def _end_epoch(self) -> None:
        at, validation = self.at, self._validation
        at.epoch, at.round = at.epoch + 1, 0
        entry = {"epoch": at.epoch, "loss": at.epoch_loss / max(at.epoch_examples, 1)}
        at.history.append(entry)
        at.epoch_loss, at.epoch_examples = 0.0, 0
        if validation is None:
            return
        share = validation.work(self.state.space.stride) / max(self.epoch_work, 1)
        left = self.plan.epochs - at.epoch
        if left % max(math.ceil(share / _VALIDATION_SHARE), 1):
            return
        score = entry["valid_mrr"] = validation(self.state.space, self.plan)
        at.strikes = at.strikes + 1 if score < at.best * (1 - _CLEARLY) else 0
        if score >= at.best:
            at.best, at.best_epoch, self._best = score, at.epoch, None
            if left:
                self._best = self.state.vectors.copy()

    def _arrays(self) -> dict[str, Array]:
        arrays = {"vectors": self.state.vectors, "sums": self.state.sums}
        return arrays if self._best is None else arrays | {"best": self._best}

    def restore(self, checkpoint: Checkpoint) -> None:
        saved = checkpoint.saved
        assert saved is not None
        with saved.checking():
            self.at = Position.model_validate(saved.header["position"])
            self._best = self.state.vectors.copy() if "best" in saved else None
            for name, array in self._arrays().items():
                array[:] = saved.array(name, "f4", 2)
        self.state.cold = False

    def run(
        self,
        progress: Callable[[float, str], None] = lambda done, detail: None,
        checkpoint: Checkpoint | None = None,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> None:
        """Leaves the vectors of the best epoch in `state`."""
        at, plan, started = self.at, self.plan, time.perf_counter()
        epoch = at.epoch
        try:
            if self.state.cold:  # from empty sums, Adagrad would move each number by the full rate
                for part in range(self._rounds):
                    self._round(0, part, moving=False)
            while at.epoch < plan.epochs and at.strikes < plan.patience:
                epoch = at.epoch
                loss, examples = self._round(epoch, at.round)
                at.round, at.examples = at.round + 1, at.examples + examples
                at.epoch_loss, at.epoch_examples = (
                    at.epoch_loss + loss,
                    at.epoch_examples + examples,
                )
                progress((at.epoch + at.round / self._rounds) / plan.epochs, self._detail())
                if at.round == self._rounds:
                    self._end_epoch()
                    after_epoch()
                    if plan.max_seconds and time.perf_counter() - started > plan.max_seconds:
                        break
                if checkpoint and checkpoint.is_due(sum(a.nbytes for a in self._arrays().values())):
                    header = {"plan": plan.model_dump(), "position": at.model_dump()}
                    checkpoint.save(header, self._arrays())
        except core.NotFiniteError as error:
            raise core.NotFiniteError(
                f"the vectors overflowed in epoch {epoch + 1}; "
                "lower `learning_rate`, or any very large weights"
            ) from error
        if self._best is not None:
            self.state.vectors[:] = self._best
            self._best = None

    def _detail(self) -> str:
        at = self.at
        detail = f"epoch {at.epoch + 1}/{self.plan.epochs}"
        detail += f"  loss {at.epoch_loss / max(at.epoch_examples, 1):.3f}"
        return detail + (f"  best MRR {at.best:.3f}" if at.best_epoch else "")

    def summary(self) -> dict[str, Any]:
        at = self.at
        best = at.best_epoch or at.epoch
        return {
            "epochs": at.epoch,
            "examples": at.examples,
            "best_epoch": best,
            "history": at.history,
        }

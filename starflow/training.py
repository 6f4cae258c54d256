"""The training loop: epochs, cut into rounds, between which it can stop and go on."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from starflow import core
from starflow.checkpoint import Checkpoint
from starflow.corpus import Corpus
from starflow.errors import StarflowError
from starflow.lists import Array
from starflow.options import Options, Plan
from starflow.state import Start, State, require_memory
from starflow.storage import Stored
from starflow.turns import Turns
from starflow.validation import Validation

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

    @property
    def loss(self) -> float:
        return self.epoch_loss / max(self.epoch_examples, 1)


class Loop(ABC):
    """The result depends on the corpus, the plan and the seed: not on threads or interruptions."""

    def __init__(self, plan: Plan, rounds: int, epoch_work: float = 0) -> None:
        if not any(objective.weight for objective in plan.tasks.values()):
            raise StarflowError("every task has weight 0, so there is nothing to train")
        self.plan, self.rounds, self.epoch_work, self.at = plan, rounds, epoch_work, Position()

    @abstractmethod
    def _round(self, epoch: int, part: int) -> tuple[float, int]:
        """Gives its loss and examples."""

    @abstractmethod
    def _arrays(self) -> dict[str, Array]:
        """What a checkpoint keeps."""

    @abstractmethod
    def result(self) -> tuple[core.Space, Array | None]:
        """The vectors, and any sums of the optimiser."""

    def _end_epoch(self) -> None:
        at = self.at
        at.history.append({"epoch": at.epoch + 1, "loss": at.loss})
        at.epoch, at.round, at.epoch_loss, at.epoch_examples = at.epoch + 1, 0, 0.0, 0

    def _files(self) -> list[Path]:
        """What a checkpoint needs beside its arrays."""
        return []

    def _is_due(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.is_due(sum(array.nbytes for array in self._arrays().values()))

    def restore(self, saved: Stored) -> None:
        with saved.checking():
            self.at = Position.model_validate(saved.header["position"])
            for name, array in self._arrays().items():
                array[:] = saved.array(name, "f4", 2)

    def run(
        self,
        progress: Callable[[float, str], None],
        checkpoint: Checkpoint | None,
        after_epoch: Callable[[], None] = lambda: None,
    ) -> None:
        at, plan, started = self.at, self.plan, time.perf_counter()
        while at.epoch < plan.epochs and at.strikes < plan.patience:
            epoch = at.epoch + 1
            try:
                loss, examples = self._round(at.epoch, at.round)
                at.round, at.examples = at.round + 1, at.examples + examples
                at.epoch_loss, at.epoch_examples = (
                    at.epoch_loss + loss,
                    at.epoch_examples + examples,
                )
                detail = f"epoch {epoch}/{plan.epochs}  loss {at.loss:.3f}"
                best = f"  best MRR {at.best:.3f}" * bool(at.best_epoch)
                progress((at.epoch + at.round / self.rounds) / plan.epochs, detail + best)
                if at.round == self.rounds:
                    self._end_epoch()
            except core.NotFiniteError as error:
                raise core.NotFiniteError(
                    f"the vectors overflowed in epoch {epoch}; "
                    "lower `learning_rate`, or any very large weights"
                ) from error
            if checkpoint and self._is_due(checkpoint):
                header = {"plan": plan.model_dump(), "position": at.model_dump()}
                checkpoint.save(header, self._arrays(), self._files())
            if not at.round:
                after_epoch()
                if plan.max_seconds and time.perf_counter() - started > plan.max_seconds:
                    break

    def summary(self) -> dict[str, Any]:
        at = self.at
        best = at.best_epoch or at.epoch
        return {
            "epochs": at.epoch,
            "examples": at.examples,
            "best_epoch": best,
            "history": at.history,
        }


class Training(Loop):
    """With the whole table in memory. In each round, every task takes its share of steps."""

    def __init__(
        self,
        corpus: Corpus,
        plan: Plan,
        seed: int,
        threads: int,
        start: Start | None = None,
        validation: Validation | None = None,
    ) -> None:
        require_memory(corpus, plan, bool(validation) + (corpus.features is not None))
        self.plan, self._seed, self._threads, self._validation = plan, seed, threads, validation
        self._tasks = {name: corpus.tasks[name] for name, o in plan.tasks.items() if o.weight}
        self._state = State(corpus, plan, seed, start)
        self._best: Array | None = None
        self._trainers: dict[str, core.Trainer] = {}
        self._draw(0)
        super().__init__(plan, self._turns.count, self._turns.work)

    def _draw(self, epoch: int) -> None:
        """Readies the trainers; walks and subsampled words are drawn anew for each epoch."""
        state, plan = self._state, self.plan
        optimizer = core.Optimizer(plan.optimizer, state.sums, state.frozen, plan.max_norm)
        for i, (name, task) in enumerate(self._tasks.items()):
            if task.redraw or name not in self._trainers:
                random = np.random.default_rng([self._seed, 1, epoch, i])
                if task.redraw:
                    task = replace(task, records=task.redraw(random))
                self._trainers[name] = task.trainer(state.space, plan.tasks[name], optimizer)
        self._turns, self._drawn = Turns(list(self._trainers.values())), epoch

    def _round(self, epoch: int, part: int) -> tuple[float, int]:
        if epoch != self._drawn:
            self._draw(epoch)
        seeds, epochs = [self._seed, 2, epoch], self.plan.epochs
        if self._state.cold and (epoch, part) == (0, 0):
            # From empty sums, Adagrad would move each trained number by the full rate.
            self._turns.take(0, 1, None, seeds, self._threads)
        return self._turns.take(
            part, self.rounds, (epoch / epochs, (epoch + 1) / epochs), seeds, self._threads
        )

    def _end_epoch(self) -> None:
        super()._end_epoch()
        at, validation, space = self.at, self._validation, self._state.space
        if not validation:
            return
        share = validation.work(space.stride) / max(self.epoch_work, 1)
        left = self.plan.epochs - at.epoch
        if left % max(math.ceil(share / _VALIDATION_SHARE), 1):
            return
        score = at.history[-1]["valid_mrr"] = validation(space, self.plan)
        at.strikes = at.strikes + 1 if score < at.best * (1 - _CLEARLY) else 0
        if score >= at.best:
            at.best, at.best_epoch, self._best = score, at.epoch, None
            if left:
                self._best = space.vectors.copy()

    def _arrays(self) -> dict[str, Array]:
        arrays = {"vectors": self._state.vectors, "sums": self._state.sums}
        return arrays if self._best is None else arrays | {"best": self._best}

    def restore(self, saved: Stored) -> None:
        self._best = self._state.vectors.copy() if "best" in saved else None
        super().restore(saved)

    def run(self, *arguments: Any) -> None:
        """Ends with the vectors of the best epoch."""
        super().run(*arguments)
        if self._best is not None:
            self._state.vectors[:], self._best = self._best, None

    def result(self) -> tuple[core.Space, Array | None]:
        return self._state.space, self._state.sums

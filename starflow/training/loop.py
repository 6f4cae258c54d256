"""The training loop: epochs, cut into rounds, between which it can stop and go on."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.tensor_file import TensorFile
from starflow.errors import StarflowError
from starflow.options import Options
from starflow.training.checkpoint import Checkpoint
from starflow.training.settings import TrainSettings


class Position(Options):
    """How far training has come. A checkpoint holds this, the vectors and the accumulators."""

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
    """The result depends on the data, the settings and the seed, not on threads or pauses."""

    def __init__(self, settings: TrainSettings, rounds: int, epoch_work: float = 0) -> None:
        if not any(objective.weight for objective in settings.tasks.values()):
            raise StarflowError("every task has weight 0, so there is nothing to train")
        self.settings, self.rounds, self.epoch_work = settings, rounds, epoch_work
        self.at = Position()

    @abstractmethod
    def _round(self, epoch: int, part: int) -> tuple[float, int]:
        """Gives its loss and examples."""

    @abstractmethod
    def _arrays(self) -> dict[str, Array]:
        """What a checkpoint keeps."""

    @abstractmethod
    def result(self) -> tuple[core.EmbeddingTable, Array | None]:
        """The vectors, and any accumulators of the optimiser."""

    def _end_epoch(self) -> None:
        at = self.at
        at.history.append({"epoch": at.epoch + 1, "loss": at.loss})
        at.epoch, at.round, at.epoch_loss, at.epoch_examples = at.epoch + 1, 0, 0.0, 0

    def _files(self) -> list[Path]:
        """What a checkpoint needs beside its arrays."""
        return []

    def _is_due(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.is_due(sum(array.nbytes for array in self._arrays().values()))

    def restore(self, saved: TensorFile) -> None:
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
        at, settings, started = self.at, self.settings, time.perf_counter()
        while at.epoch < settings.epochs and at.strikes < settings.patience:
            epoch = at.epoch + 1
            try:
                loss, examples = self._round(at.epoch, at.round)
                at.round += 1
                at.examples += examples
                at.epoch_examples += examples
                at.epoch_loss += loss
                detail = f"epoch {epoch}/{settings.epochs}  loss {at.loss:.3f}"
                best = f"  best MRR {at.best:.3f}" if at.best_epoch else ""
                progress((at.epoch + at.round / self.rounds) / settings.epochs, detail + best)
                if at.round == self.rounds:
                    self._end_epoch()
            except core.NotFiniteError as error:
                raise core.NotFiniteError(
                    f"the vectors overflowed in epoch {epoch}; "
                    "lower `learning_rate`, or any very large weights"
                ) from error
            if checkpoint and self._is_due(checkpoint):
                header = {"settings": settings.model_dump(), "position": at.model_dump()}
                checkpoint.save(header, self._arrays(), self._files())
            if not at.round:
                after_epoch()
                if settings.max_seconds and time.perf_counter() - started > settings.max_seconds:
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

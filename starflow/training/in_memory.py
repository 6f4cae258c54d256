"""Training with the whole table in memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.tensor_file import TensorFile
from starflow.training.interleaving import Interleaving
from starflow.training.loop import Loop
from starflow.training.parameters import Parameters, WarmStart, require_memory
from starflow.training.settings import TrainSettings
from starflow.training.training_set import TrainingSet
from starflow.training.validation import Validation

_VALIDATION_SHARE = 0.08  # of the work of training
_FEWEST_QUERIES = 200  # with fewer, luck would often choose an epoch that is barely trained
_CLEARLY = 0.02  # a validation is clearly below the best when it is lower by this share


class InMemoryTraining(Loop):
    """With the whole table in memory. In each round, every task takes its share of steps."""

    def __init__(
        self,
        training_set: TrainingSet,
        settings: TrainSettings,
        seed: int,
        threads: int,
        start: WarmStart | None = None,
        validation: Validation | None = None,
    ) -> None:
        require_memory(
            training_set, settings, bool(validation) + (training_set.features is not None)
        )
        self.settings, self._validation = settings, validation
        self._seed, self._threads = seed, threads
        self._tasks = {
            name: training_set.tasks[name] for name, o in settings.tasks.items() if o.weight
        }
        self._parameters = Parameters(training_set, settings, seed, start)
        self._best: Array | None = None
        self._trainers: dict[str, core.Trainer] = {}
        self._draw(0)
        super().__init__(settings, self._interleaving.count, self._interleaving.work)

    def _draw(self, epoch: int) -> None:
        """Readies the trainers; walks and subsampled words are drawn anew for each epoch."""
        parameters, settings = self._parameters, self.settings
        optimizer = core.Optimizer(
            settings.optimizer, parameters.accumulators, parameters.frozen, settings.max_norm
        )
        for i, (name, task) in enumerate(self._tasks.items()):
            if task.redraw or name not in self._trainers:
                random = np.random.default_rng([self._seed, 1, epoch, i])
                if task.redraw:
                    task = replace(task, records=task.redraw(random))
                self._trainers[name] = task.trainer(
                    parameters.table, settings.tasks[name], optimizer
                )
        self._interleaving, self._drawn = Interleaving(list(self._trainers.values())), epoch

    def _round(self, epoch: int, part: int) -> tuple[float, int]:
        if epoch != self._drawn:
            self._draw(epoch)
        seeds, epochs = [self._seed, 2, epoch], self.settings.epochs
        if self._parameters.cold and (epoch, part) == (0, 0):
            # From empty accumulators, Adagrad would move each trained number by the full rate.
            self._interleaving.take(0, 1, None, seeds, self._threads)
        return self._interleaving.take(
            part, self.rounds, (epoch / epochs, (epoch + 1) / epochs), seeds, self._threads
        )

    def _end_epoch(self) -> None:
        super()._end_epoch()
        at, validation, table = self.at, self._validation, self._parameters.table
        if not validation:
            return
        share = validation.work(table.stride) / max(self.epoch_work, 1)
        left = self.settings.epochs - at.epoch
        if left % max(math.ceil(share / _VALIDATION_SHARE), 1):
            return
        score = at.history[-1]["valid_mrr"] = validation(table, self.settings)
        if validation.queries < _FEWEST_QUERIES:
            return
        at.strikes = at.strikes + 1 if score < at.best * (1 - _CLEARLY) else 0
        if score >= at.best:
            at.best, at.best_epoch, self._best = score, at.epoch, None
            if left:
                self._best = table.vectors.copy()

    def _arrays(self) -> dict[str, Array]:
        arrays = {
            "vectors": self._parameters.vectors,
            "accumulators": self._parameters.accumulators,
        }
        return arrays if self._best is None else arrays | {"best": self._best}

    def restore(self, saved: TensorFile) -> None:
        self._best = self._parameters.vectors.copy() if "best" in saved else None
        super().restore(saved)

    def run(self, *arguments: Any) -> None:
        """Ends with the vectors of the best epoch."""
        super().run(*arguments)
        if self._best is not None:
            self._parameters.vectors[:], self._best = self._best, None

    def result(self) -> tuple[core.EmbeddingTable, Array | None]:
        return self._parameters.table, self._parameters.accumulators

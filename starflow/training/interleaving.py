"""Interleaving the steps of several tasks that train one table."""

import math
from collections.abc import Sequence

import numpy as np

from starflow import core

_LONGEST = 1e11  # work in a round: under half a second, so that progress is smooth
_SHARED = 2e9  # several trainers interleave in 4 to 32 rounds, of about this work each


class Interleaving:
    def __init__(self, trainers: Sequence[core.Trainer]) -> None:
        self._trainers = trainers
        self.work = sum(trainer.steps * trainer.step_work for trainer in trainers)
        shared = min(max(int(self.work / _SHARED), 4), 32) if len(trainers) > 1 else 1
        most = max([1, *(trainer.steps for trainer in trainers)])
        self.count = min(max(math.ceil(self.work / _LONGEST), shared), most)

    def take(
        self,
        round_: int,
        count: int,
        stretch: tuple[float, float] | None,
        seeds: Sequence[int],
        threads: int,
    ) -> tuple[float, int]:
        """Each trainer's share of one pass, which covers that `stretch` of the rate's fall from
        start to end. Without one, the rate is 0. Gives the loss and the examples."""
        loss, examples = 0.0, 0
        for i, trainer in enumerate(self._trainers):
            start, end = trainer.objective.learning_rate, trainer.objective.final_rate
            first, last = [start + (end - start) * done for done in stretch] if stretch else (0, 0)
            key = int(np.random.SeedSequence([*seeds, i]).generate_state(1, np.uint64)[0])
            if steps := range(
                trainer.steps * round_ // count, trainer.steps * (round_ + 1) // count
            ):
                step_loss, step_examples = trainer.train(key, steps, (first, last), threads)
                loss, examples = loss + step_loss, examples + step_examples
        return loss, examples

"""Trainers that share a space, taking turns."""

import math
from collections.abc import Sequence

import numpy as np

from starflow import core

_LONGEST = 1e11  # work in a turn: under half a second, so that progress is smooth
_SHARED = 2e9  # several trainers take 4 to 32 turns, of about this work each


class Turns:
    def __init__(self, trainers: Sequence[core.Trainer]) -> None:
        self._trainers = trainers
        self.work = sum(trainer.steps * trainer.step_work for trainer in trainers)
        shared = min(max(int(self.work / _SHARED), 4), 32) if len(trainers) > 1 else 1
        most = max([1, *(trainer.steps for trainer in trainers)])
        self.count = min(max(math.ceil(self.work / _LONGEST), shared), most)

    def take(
        self,
        turn: int,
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
            if steps := range(trainer.steps * turn // count, trainer.steps * (turn + 1) // count):
                own_loss, own_examples = trainer.train(key, steps, (first, last), threads)
                loss, examples = loss + own_loss, examples + own_examples
        return loss, examples

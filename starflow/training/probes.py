"""Chooses the regulariser's weight by short probes on validation data."""

import math
from collections.abc import Callable

from starflow import core, machine
from starflow.training.in_memory import InMemoryTraining
from starflow.training.parameters import bytes_needed, grouping_bytes
from starflow.training.settings import TrainSettings
from starflow.training.training_set import TrainingSet
from starflow.training.validation import Validation

_FACTOR = 2.5  # between neighbouring probes
_MOST_MOVES = 4
_CLEARLY = 0.015  # a probe is clearly better when it leads by this share
_BESIDE_PARTS = 2**30  # bytes
_PAIRS = 10**8  # of an example and a negative, in one probe: about a second


def _with_weight(settings: TrainSettings, names: list[str], factor: float) -> TrainSettings:
    tasks = dict(settings.tasks)
    for name in names:
        weight = float(f"{tasks[name].regularization * factor:.2g}")
        tasks[name] = tasks[name].model_copy(update={"regularization": weight})
    return settings.model_copy(update={"tasks": tasks})


def _probe_settings(settings: TrainSettings, examples: int) -> TrainSettings:
    """Fewer negatives want a larger weight than the real run does, so small data keeps them."""
    epochs = math.ceil(settings.epochs / 3)
    most = max(64, _PAIRS // (epochs * examples))
    tasks = {
        name: o.model_copy(update={"negatives": min(o.negatives, most)})
        for name, o in settings.tasks.items()
    }
    smaller = {"dim": min(settings.dim, 128), "epochs": epochs, "tasks": tasks}
    return settings.model_copy(update=smaller)


def can_probe(training_set: TrainingSet, settings: TrainSettings) -> bool:
    """A probe holds a whole table, so beside `partitions` it may take only a little memory."""
    room = min(machine.memory() / 2, _BESIDE_PARTS if (settings.partitions or 1) > 1 else math.inf)
    table = bytes_needed(training_set, _probe_settings(settings, 1), 0)
    return table + grouping_bytes(training_set, settings) <= room


def choose_regularization(
    training_set: TrainingSet,
    settings: TrainSettings,
    names: list[str],
    validation: Validation,
    seed: int,
    threads: int,
    progress: Callable[[float, str], None],
) -> tuple[TrainSettings, dict[str, float]]:
    """The settings with the best weight for the tasks `names`, and each probed weight's MRR.

    It walks uphill from the preset's weight. A tie goes to the smaller weight, since a little too
    much costs more than a little too little.
    """
    scores: dict[int, float] = {}
    examples = len(training_set.tasks[names[0]].records.members.items)

    def probe(step: int) -> float:
        if step not in scores:
            short = _with_weight(_probe_settings(settings, examples), names, _FACTOR**step)
            training = InMemoryTraining(training_set, short, seed, threads)
            try:
                training.run(lambda done, _: progress(done, f"probe {len(scores) + 1}"), None)
                scores[step] = validation(training.result()[0], short)
            except core.NotFiniteError:
                scores[step] = 0.0
        return scores[step]

    best = 0
    rises = probe(1) > probe(0) * (1 + _CLEARLY)
    direction, lead = (1, 1 + _CLEARLY) if rises else (-1, 1 + _CLEARLY / 3)
    while abs(best) < _MOST_MOVES and probe(best + direction) > probe(best) * lead:
        best += direction
    first = settings.tasks[names[0]].regularization
    tried = {f"{first * _FACTOR**step:.2g}": scores[step] for step in sorted(scores)}
    # Where more weight did not help, the larger model of the real run wants a little less still.
    return _with_weight(settings, names, _FACTOR**best * (0.75 if best <= 0 else 1)), tried

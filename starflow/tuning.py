"""Chooses the regulariser's weight by short probes on validation data."""

import math
from collections.abc import Callable

from starflow import core, machine
from starflow.corpus import Corpus
from starflow.options import Plan
from starflow.state import bytes_needed
from starflow.training import Training
from starflow.validation import Validation

_FACTOR = 2.5  # between neighbouring probes
_MOST_MOVES = 4
_CLEARLY = 0.015  # a probe is clearly better when it leads by this share
_BESIDE_PARTS = 2**30  # bytes
_PAIRS = 10**8  # of an example and a negative, in one probe: about a second


def _with_weight(plan: Plan, names: list[str], factor: float) -> Plan:
    tasks = dict(plan.tasks)
    for name in names:
        weight = float(f"{tasks[name].regularization * factor:.2g}")
        tasks[name] = tasks[name].model_copy(update={"regularization": weight})
    return plan.model_copy(update={"tasks": tasks})


def _shortened(plan: Plan, examples: int) -> Plan:
    """Fewer negatives want a larger weight than the real run does, so small data keeps them."""
    epochs = math.ceil(plan.epochs / 3)
    most = max(64, _PAIRS // (epochs * examples))
    tasks = {
        name: o.model_copy(update={"negatives": min(o.negatives, most)})
        for name, o in plan.tasks.items()
    }
    smaller = {"dim": min(plan.dim, 128), "epochs": epochs, "tasks": tasks}
    return plan.model_copy(update=smaller)


def can_probe(corpus: Corpus, plan: Plan) -> bool:
    """A probe holds a whole table, so beside `partitions` it may take only a little memory."""
    room = min(machine.memory() / 2, _BESIDE_PARTS if (plan.partitions or 1) > 1 else math.inf)
    return bytes_needed(corpus, _shortened(plan, 1), 0) <= room


def tune(
    corpus: Corpus,
    plan: Plan,
    names: list[str],
    validation: Validation,
    seed: int,
    threads: int,
    progress: Callable[[float, str], None],
) -> tuple[Plan, dict[str, float]]:
    """The plan with the best weight for the tasks `names`, and each probed weight's MRR.

    It walks uphill from the preset's weight. A tie goes to the smaller weight, since a little too
    much costs more than a little too little.
    """
    scores: dict[int, float] = {}
    examples = len(corpus.tasks[names[0]].records.members.items)

    def probe(step: int) -> float:
        if step not in scores:
            short = _with_weight(_shortened(plan, examples), names, _FACTOR**step)
            training = Training(corpus, short, seed, threads)
            try:
                training.run(lambda done, _: progress(done, f"probe {len(scores) + 1}"), None)
                scores[step] = validation(training.result()[0], short)
            except core.NotFiniteError:
                scores[step] = 0.0
        return scores[step]

    best = 0
    direction, lead = (
        (1, 1 + _CLEARLY) if probe(1) > probe(0) * (1 + _CLEARLY) else (-1, 1 + _CLEARLY / 3)
    )
    while abs(best) < _MOST_MOVES and probe(best + direction) > probe(best) * lead:
        best += direction
    first = plan.tasks[names[0]].regularization
    tried = {f"{first * _FACTOR**step:.2g}": scores[step] for step in sorted(scores)}
    # Where more weight did not help, the larger model of the real run wants a little less still.
    return _with_weight(plan, names, _FACTOR**best * (0.75 if best <= 0 else 1)), tried

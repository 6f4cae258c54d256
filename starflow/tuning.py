"""Chooses the regulariser's weight by short probes on validation data."""

import math
from collections.abc import Callable

from starflow import core
from starflow.corpus import Corpus
from starflow.options import Plan
from starflow.training import Training
from starflow.validation import Validation

_FACTOR = 2.5  # between neighbouring probes
_MOST_MOVES = 4


def _with_weight(plan: Plan, names: list[str], factor: float) -> Plan:
    tasks = dict(plan.tasks)
    for name in names:
        weight = float(f"{tasks[name].regularization * factor:.2g}")
        tasks[name] = tasks[name].model_copy(update={"regularization": weight})
    return plan.model_copy(update={"tasks": tasks})


def _shortened(plan: Plan) -> Plan:
    tasks = {
        name: o.model_copy(update={"negatives": min(o.negatives, 64)})
        for name, o in plan.tasks.items()
    }
    smaller = {"dim": min(plan.dim, 128), "epochs": math.ceil(plan.epochs / 3), "tasks": tasks}
    return plan.model_copy(update=smaller)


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

    It walks uphill from the preset's weight, then takes the top of a parabola through the best.
    """
    scores: dict[int, float] = {}

    def probe(step: int) -> float:
        if step not in scores:
            short = _with_weight(_shortened(plan), names, _FACTOR**step)
            training = Training(corpus, short, seed, threads)
            try:
                training.run(lambda done, _: progress(done, f"probe {len(scores) + 1}"))
                scores[step] = validation(training.state.space, short)
            except core.NotFiniteError:
                scores[step] = 0.0
        return scores[step]

    best = 0
    direction = 1 if probe(1) > probe(0) else -1
    while abs(best) < _MOST_MOVES and probe(best + direction) > probe(best):
        best += direction
    top = float(best)
    if {best - 1, best + 1} <= scores.keys():
        # Too much weight collapses a model, which says nothing of where the top is.
        low, middle, high = (max(scores[best + i], 0.9 * scores[best]) for i in (-1, 0, 1))
        top += (high - low) / (2 * (2 * middle - low - high) + 1e-12)
    first = plan.tasks[names[0]].regularization
    tried = {f"{first * _FACTOR**step:.2g}": scores[step] for step in sorted(scores)}
    return _with_weight(plan, names, _FACTOR**top), tried

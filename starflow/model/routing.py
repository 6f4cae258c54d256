"""Facts by name, whole or with a role left open, as rows of the tasks that learned them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import groups
from starflow.data.names import as_names
from starflow.errors import StarflowError
from starflow.model.known import Links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.probabilities import Probabilities
from starflow.model.reasons import Explanation, Reasons
from starflow.model.requests import Columns, by_role, top
from starflow.model.tasks import Tasks

Notes = dict[int, str]  # by row, why a query has no answer


def route(
    tasks: Tasks, name: str | None, given: Columns, lost: Notes | None = None
) -> Iterator[tuple[LinkPredictor, Array, Links]]:
    """Shares queries with the same roles among the tasks: which rows go to each, and as what.
    One with an unknown name goes to `lost` or, without that, is an error."""

    def look_up(role: str, namespace: str, rows: Array) -> Array:
        names = given[role] if len(rows) == count else as_names(given[role]).take(rows)
        if lost is None:
            return vocabulary.require(namespace, names)
        found = vocabulary.lookup(namespace, names)
        if len(strays := (found < 0).nonzero()[0]):
            spelt = as_names(names).take(strays).to_pylist()
            for row, stray in zip(rows[strays].tolist(), spelt, strict=True):
                lost[row] = f"unknown {namespace} {stray!r}"
        return found

    def links(
        task: LinkPredictor, rows: Array, **found: Array
    ) -> tuple[LinkPredictor, Array, Links]:
        for side in ("head", "tail"):
            if side in given:
                found[side] = look_up(side, task.namespace(side), rows)
        if lost:
            whole = np.min(list(found.values()), axis=0) >= 0
            rows, found = rows[whole], {role: each[whole] for role, each in found.items()}
        return task, rows, Links.partly(len(rows), **found)

    vocabulary, count = tasks.model.vocabulary, len(next(iter(given.values())))
    if "relation" not in given:
        yield links(tasks.links(name), np.arange(count))
        return
    learners = tasks.by_relation(name)
    relations = look_up("relation", "relation", np.arange(count))
    for number, rows in groups(learners.of(relations)):
        if number < len(learners.tasks):
            yield links(learners.tasks[number], rows, relation=relations[rows])
        elif len(strays := rows[relations[rows] >= 0]):
            stray = vocabulary.name_column("relation", relations[strays])[0].as_py()
            raise StarflowError(
                f"the relation {stray!r} is not one that {name or 'a task'} learned"
            )


def measure(
    tasks: Tasks,
    facts: Iterable[Sequence[Any]],
    task: str | None,
    how: Callable[[LinkPredictor, Links], Array],
    shape: tuple[int, ...] = (),
) -> Array:
    """For each fact a number, or an array of `shape`, from the task that learned its relation."""
    given = by_role(facts)
    if "relation" not in given:
        task = tasks.links(task, "score a link without a relation", lambda s: not s.relations).name
    scores = np.empty((len(given["head"]), *shape))
    if len(scores):
        for scorer, chosen, links in route(tasks, task, given):
            scores[chosen] = how(scorer, links)
    return scores


def explain(
    tasks: Tasks, head: Any, relation: Any, tail: Any, k: int, task: str | None
) -> Explanation:
    given = {"head": [head], "tail": [tail]}
    if relation is None:
        task = tasks.links(task, "explain without a relation", lambda s: not s.relations).name
    else:
        given["relation"] = [relation]
    ((predictor, _, fact),) = route(tasks, task, given)
    reasons, score = Reasons(predictor.graph), predictor.score(fact)
    probability = None
    if Probabilities(predictor).exist:
        probability = float(Probabilities(predictor).of_predicted(fact, score)[0])
    return Explanation(
        reasons.facts(fact)[0],
        float(score[0]),
        probability,
        bool(tasks.model.known.holds(fact)[0]),
        reasons.paths(fact, top(k))[0],
        reasons.similar(fact, k)[0],
    )

"""Answers to queries for a head, a tail or a relation."""

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.model.answers import Answers
from starflow.model.candidates import Candidates
from starflow.model.known import Links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.probabilities import Probabilities
from starflow.model.requests import Columns, Request
from starflow.model.routing import Notes, route
from starflow.model.specs import Side

_BEFORE_THRESHOLD = 100  # more links are looked at, as a probability need not fall with the score


def answer_links(request: Request, name: str | None, given: Columns) -> list[tuple[Array, Answers]]:
    model, groups = request.tasks.model, []
    known = None if request.keep_known else model.known
    k = request.k if request.threshold is None else request.k + _BEFORE_THRESHOLD
    lost: Notes = {}
    for task, rows, facts in route(request.tasks, name, given, lost if request.lenient else None):
        if not len(rows):
            continue
        if "relation" not in given and len(given) == 1 and task.spec.relations:
            facts = facts._replace(relation=np.repeat(task.relations, len(rows)))
        if "head" in given and "tail" in given:
            among = request.limited(Candidates("relation", task.relations))
            most = k + len(task.relations) - len(among)
            found, scores = task.best_relations(facts.left, facts.right, most, known)
            probabilities = _probabilities(task, facts, "relation", found, scores)
            answers = model.named("relation", found, scores, probabilities)
            groups.append((rows, answers.best(k, np.isin(found, among.rows))))
            continue
        side: Side = "tail" if "head" in given else "head"
        chosen = None if request.among is None else request.limited(task.candidates(side))
        found, scores = task.search(facts, side, k, known, chosen)
        role = "right" if side == "tail" else "left"
        probabilities = _probabilities(task, facts, role, found, scores)
        groups.append((rows, model.named(task.namespace(side), found, scores, probabilities)))
    if lost:
        groups.append((np.array(list(lost)), Answers.none(list(lost.values()))))
    return groups


def _probabilities(
    task: LinkPredictor, asked: Links, role: str, found: Array, scores: Array
) -> Array | None:
    if not Probabilities(task).exist:
        return None
    query, place = np.nonzero(found >= 0)
    probabilities = np.zeros(found.shape, np.float32)
    facts = asked.take(query)._replace(**{role: found[query, place]})
    probabilities[query, place] = Probabilities(task).of_predicted(facts, scores[query, place])
    return probabilities

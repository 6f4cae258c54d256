"""Recommendations for users, and for the items that someone likes."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.data.names import MISSING, Names, as_names
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.link_answers import answer_links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.queries import Queries
from starflow.model.recommender import Recommender
from starflow.model.requests import Request


def answer_items(
    request: Request, baskets: list[list[str]], users: Names | None
) -> list[tuple[Array, Answers]]:
    """Unknown names are passed over, with a note."""
    tests = [lambda spec: spec.kind == "links" and not spec.reverse and not spec.relations]
    if users is None:
        tests.append(
            lambda s: s.kind == "records" and s.pairing != "input-label" and not s.documents
        )
    task = request.tasks.first(request.task, "recommend from items", *tests)
    vocabulary, namespace = task.model.vocabulary, task.candidates().namespace
    names = list(chain.from_iterable(baskets))
    if None in names:
        raise StarflowError(MISSING)
    sizes = np.fromiter(map(len, baskets), np.int64)
    found = Ragged.of_sizes(sizes, vocabulary.lookup(namespace, names))
    items, rows = found.keep(found.items >= 0), np.full(len(baskets), -1, np.int32)
    notes: list[list[str]] = [[] for _ in baskets]
    if len(strays := (found.items < 0).nonzero()[0]):
        for owner, stray in zip(found.owners[strays].tolist(), strays.tolist(), strict=True):
            notes[owner].append(f"unknown {namespace} {names[stray]!r}")
    queries, hidden = Queries(items), items
    if isinstance(task, LinkPredictor):
        if users is not None:
            rows = vocabulary.lookup(task.namespace("head"), users)
            for at in np.flatnonzero(rows < 0):
                if (user := users[at].as_py()) is not None:
                    notes[at].insert(0, f"unknown {task.namespace('head')} {user!r}")
            hidden = items.join(Recommender.of(task).rated(rows))
        queries = Recommender.of(task).queries(rows, items)
    every, answers = request.among_names(task, queries, None if request.keep_known else hidden)
    blank = np.flatnonzero(queries.sides.sizes == 0)
    if len(blank) and isinstance(task, LinkPredictor) and task.model.has_known:
        among = request.limited(task.candidates())
        popular, answers.scores[blank] = Recommender.of(task).popular(among, request.k)
        answers.places[blank] = popular - vocabulary.spans[namespace].start
        for at in blank:
            notes[at].append("these are the most popular")
    return [(every, replace(answers, notes=["; ".join(each) or None for each in notes]))]


def answer_users(request: Request, users: Any) -> list[tuple[Array, Answers]]:
    """An unknown user is a new one, who has no items yet."""
    task = request.tasks.links(request.task, "recommend to users", lambda spec: not spec.reverse)
    asked = replace(request, task=task.name, lenient=not task.spec.relations or request.lenient)
    groups = answer_links(asked, task.name, {"head": users})
    if groups and groups[-1][1].notes and not task.spec.relations:
        new = groups[-1][0]
        ((_, popular),) = answer_items(asked, [[]] * len(new), as_names(users).take(new))
        groups[-1] = new, popular
    return groups

"""What is asked of a model beside the queries: how many answers, and from among which."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import Ranking
from starflow.data.facts import ROLES
from starflow.data.names import Names, as_names
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.candidates import Candidates, runs_of
from starflow.model.link_predictor import LinkPredictor
from starflow.model.queries import Queries
from starflow.model.record_predictor import RecordPredictor
from starflow.model.tasks import Tasks

QUERY_COLUMNS = (*ROLES, "text", "user", "items", "node")
"""The columns that a table of queries may have."""
Columns = Mapping[str, Any]


def column(values: Iterable[Any]) -> Names:
    """A lone string is one value, not its letters."""
    return as_names([values] if isinstance(values, str) else values)


def by_role(facts: Any) -> Columns:
    """Facts as columns. A table's go by name where they are named for the roles, else by place."""
    if isinstance(facts, Mapping) or hasattr(facts, "columns"):
        headings = getattr(facts, "column_names", None) or list(getattr(facts, "columns", facts))
        named = {str(heading).lower(): facts[heading] for heading in headings}
        if {"head", "tail"} <= named.keys():
            named = {role: named[role] for role in ROLES if role in named}
        facts = zip(*(column(each).to_pylist() for each in named.values()), strict=True)
    rows = list(facts)
    widths = {0 if isinstance(row, str | Mapping) else len(row) for row in rows}
    if widths - {3} and widths != {2}:
        raise StarflowError("give a list of (head, relation, tail), or of (head, tail)")
    roles = ("head", "tail") if widths == {2} else ROLES
    return {role: [row[i] for row in rows] for i, role in enumerate(roles)}


def texts_of(values: Iterable[Any]) -> list[str]:
    if isinstance(values, list) and set(map(type, values)) <= {str}:
        return values
    return as_names(values).fill_null("").to_pylist()


def top(k: int) -> int:
    if k < 1:
        raise StarflowError(f"k is {k}; ask for 1 answer or more")
    return k


@dataclass
class Request:
    """The settings that `Model.predict` describes."""

    tasks: Tasks
    k: int = 10
    keep_known: bool = False
    threshold: float | None = None
    task: str | None = None
    documents: Iterable[str] | None = None
    among: Names | None = None  # given as any column
    lenient: bool = False  # whether a query with an unknown name gets a note, and is no error

    def __post_init__(self) -> None:
        self.among = None if self.among is None else column(self.among).drop_null()

    def limited(self, every: Candidates) -> Candidates:
        """The candidates that `among` names."""
        if self.among is None:
            return every
        rows = self.tasks.model.vocabulary.lookup(every.namespace, self.among)
        usable = every.places(rows) >= 0
        self.check_among(usable, every.namespace)
        return Candidates(every.namespace, np.unique(rows[usable]))

    def check_among(self, usable: Array, kind: str) -> None:
        if not usable.any():
            raise StarflowError(f"`among` names no {kind} that could be an answer")
        if self.among is not None and not usable.all():
            logging.getLogger("starflow").warning(
                "`among`: passed over %d that cannot be answers, such as %r",
                (~usable).sum(),
                self.among[int(usable.argmin())].as_py(),
            )

    def among_names(
        self, task: LinkPredictor | RecordPredictor, queries: Queries, hidden: Ragged | None = None
    ) -> tuple[Array, Answers]:
        """A probability is among all the task's names, also when `among` shows only some."""
        model, every = task.model, task.candidates()
        among, shares = self.limited(every), None
        probabilities = getattr(task.spec, "probabilities", False)

        def rank(candidates: Candidates) -> Ranking:
            asked = queries
            if hidden is not None:
                asked = replace(queries, known=candidates.runs(runs_of(hidden)))
            return task.rank(asked, candidates, k=self.k, log_sums=probabilities, rescore=False)

        best = rank(among)
        found = among.at(best.top)
        found[queries.sides.sizes == 0] = -1
        if isinstance(task, RecordPredictor) and probabilities:
            log_sums = (best if among is every else rank(every)).log_sums
            shares = task.probabilities(best.top_scores, log_sums)
        return np.arange(len(found)), model.named(among.namespace, found, best.top_scores, shares)

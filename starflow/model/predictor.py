"""One trained task, and the one function that ranks its answers."""

from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.model.candidates import Candidates
from starflow.model.embeddings import Embeddings
from starflow.model.queries import Queries
from starflow.model.rescoring import Rescorer, Shortlists, merged
from starflow.model.specs import LinkSpec, RecordSpec

TaskSpec = TypeVar("TaskSpec", LinkSpec, RecordSpec)


class Predictor(Generic[TaskSpec]):
    """A task of a model. It works on rows of the table, not on names."""

    def __init__(self, model: Embeddings, name: str, spec: TaskSpec) -> None:
        self.model, self.name = model, name
        self.spec: TaskSpec = spec
        self._candidates: dict[str, Candidates] = {}
        self._sketches: dict[str, core.Sketch] = {}
        self._rescorer: Rescorer | None = None

    @property
    def rescorer(self) -> Rescorer | None:
        """That of the first plugin that has one for this task."""
        if self._rescorer is None and self.model.rescorers:
            self._rescorer = next(filter(None, (make(self) for make in self.model.rescorers)), None)
        return self._rescorer

    def forget_rescorer(self) -> None:
        """For a step that has changed the arrays which the rescorer is made from."""
        self._rescorer = None

    def candidates_in(self, namespace: str) -> Candidates:
        if namespace not in self._candidates:
            span = self.model.vocabulary.span(namespace)
            rows = self.model.answers.get(self.name, np.arange(span.start, span.stop, dtype="i4"))
            self._candidates[namespace] = Candidates(namespace, rows)
        return self._candidates[namespace]

    def vectors(self, among: Candidates | Ragged) -> Array:
        """What candidates compete with: names, or bags such as documents."""
        table, scoring, threads = self.model.table, self.spec.scoring, self.model.threads
        if isinstance(among, Ragged):
            return table.embed(among, scoring, threads, right=True)
        sketch = self._sketch(among)
        return sketch.vectors if sketch else among.vectors(table, scoring, threads)

    def _sketch(self, among: Candidates | Ragged) -> core.Sketch | None:
        """The task's own candidates keep their vectors from one query to the next."""
        if isinstance(among, Ragged) or among is not self._candidates.get(among.namespace):
            return None
        if among.namespace not in self._sketches:
            vectors = among.vectors(self.model.table, self.spec.scoring, self.model.threads)
            self._sketches.setdefault(among.namespace, core.Sketch(vectors))
        return self._sketches[among.namespace]

    def rank(
        self,
        queries: Queries,
        among: Candidates | Ragged,
        answers: Ragged | None = None,
        k: int = 0,
        *,
        rescore: bool = True,
        shortlists: Shortlists | None = None,
        **options: Any,
    ) -> core.Ranking:
        """Each query's best `k`, and how its `answers` stand. Every prediction and every metric
        comes from here. A plugin's rescorer may reorder the best names; give its `shortlists` if
        they are already made."""
        table, scoring, threads = self.model.table, self.spec.scoring, self.model.threads
        if not rescore or isinstance(among, Ragged) or self.rescorer is None:
            sketch = options["sketch"] = self._sketch(among)
            every = sketch.vectors if sketch else self.vectors(among)
            return queries.search(table, scoring, every, threads, answers, k=k, **options)
        vectors = cache(lambda: self.vectors(among))  # the shortlists may be enough

        def search(asked: Queries, right: Ragged | None, top: int) -> core.Ranking:
            return asked.search(table, scoring, vectors(), threads, right, k=top, **options)

        shortlists = shortlists or self.rescorer.shortlists(queries)
        return merged(shortlists, queries, among, answers, k, search)

"""The model as users call it."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from starflow import core
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import Scoring
from starflow.data.names import as_names
from starflow.errors import StarflowError
from starflow.model import (
    asking,
    document_index,
    model_file,
    query_table,
    requests,
    routing,
    text_answers,
)
from starflow.model.answers import Answers, Prediction
from starflow.model.embeddings import Embeddings
from starflow.model.link_predictor import LinkPredictor
from starflow.model.model_file import model_files
from starflow.model.new_entities import extended
from starflow.model.probabilities import Probabilities
from starflow.model.reasons import Explanation, Reasons
from starflow.model.tasks import Tasks
from starflow.model.vocabulary import Vocabulary


class Model(Embeddings):
    """A trained model, from `starflow.train`, `run` or `load`. Threads may share one."""

    @classmethod
    def read(cls, path: Path, mapped: bool = False) -> "Model":
        """Opens one of starflow's own files. `starflow.load` opens any."""
        return cls(**vars(model_file.read(path, mapped)))

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self)

    @classmethod
    def of_vectors(cls, names: Iterable[Any], vectors: Array) -> "Model":
        """Bare vectors, in the namespace `name`: enough for `neighbors`, and to start from."""
        names = as_names(names)
        if vectors.ndim != 2 or len(vectors) != len(names) or not vectors.size:
            raise StarflowError("each name needs one vector")
        if len(names.unique()) < len(names) or names.null_count:
            raise StarflowError("a name is missing, or comes twice")
        table = core.zeros(*vectors.shape)
        table[:, : vectors.shape[1]] = vectors
        if not np.isfinite(table).all():
            raise StarflowError("a vector holds a number that is not finite")
        return cls(
            Vocabulary({"name": names}), core.EmbeddingTable(table, vectors.shape[1], len(names))
        )

    def names(self, namespace: str | None = None) -> list[str]:
        """The names of a namespace, in the order of `vectors`."""
        self.vocabulary.span(namespace := namespace or self.namespace)
        return self.vocabulary.names[namespace].to_pylist()

    def vectors(self, names: Iterable[Any] | None = None, namespace: str | None = None) -> Array:
        """One row for each name or, without names, for each name of the namespace."""
        table = self.table.vectors[:, : self.dim]
        if names is None:
            span = self.vocabulary.span(namespace or self.namespace)
            return blockwise.loaded(table[span.start : span.stop])
        return blockwise.take(table, self.rows(requests.column(names), namespace)[1])

    def embed(self, texts: Iterable[str], task: str | None = None) -> Array:
        """One row for each text; zeros for a text without a known word."""
        sides, scoring = text_answers.read(self.tasks, requests.column(texts), task)
        plain = scoring.model_copy(update={"temperature": 1})
        return self.table.embed(sides, plain, self.threads)[:, : self.dim].copy()

    def neighbors(self, name: Any, k: int = 10, namespace: str | None = None) -> list[Prediction]:
        """The names of its namespace that are nearest to `name`, by cosine."""
        return self.nearest(name, k, namespace).of(0)

    def nearest(self, name: Any, k: int, namespace: str | None) -> Answers:
        namespace, row = self.rows([name], namespace)
        span = self.vocabulary.spans[namespace]
        if namespace not in self._units:
            every, cosine = np.arange(span.start, span.stop), Scoring(similarity="cosine")
            units = self.table.embed(Ragged.singles(every), cosine, self.threads)
            self._units[namespace] = core.Sketch(units)
        sketch, place, k = self._units[namespace], row - span.start, requests.top(k)
        found = core.rank_vectors(
            sketch.vectors[place], sketch.vectors, self.threads, excluded=place, k=k, sketch=sketch
        )
        rows = np.where(found.top < 0, -1, found.top + span.start)
        return self.named(namespace, rows, found.top_scores)

    @cached_property
    def _units(self) -> dict[str, core.Sketch]:
        return {}

    def predict(
        self,
        *,
        head: Any = None,
        relation: Any = None,
        tail: Any = None,
        text: str | None = None,
        vector: Any = None,
        node: Any = None,
        user: Any = None,
        items: Iterable[Any] | None = None,
        documents: Iterable[str] | None = None,
        among: Iterable[Any] | None = None,
        k: int = 10,
        keep_known: bool = False,
        threshold: float | None = None,
        task: str | None = None,
    ) -> list[Prediction]:
        """The best answers to one query, best first.

        Give two of `head`, `relation` and `tail` (in a network, `head` alone); or `text`, with
        the `documents` to search if it is no classifier and has no `index`; or a `user`, the
        `items` that a user likes, or both; or a `node` or a `vector` to label. `among` limits the
        answers to these names.
        Known answers are left out unless `keep_known`; so are those less likely than `threshold`.
        """
        query = {"head": head, "relation": relation, "tail": tail, "text": text}
        query |= {"node": node, "user": user, "vector": vector, "items": items}
        answers = self.ask(query, k, keep_known, threshold, task, documents, among)
        for note in filter(None, answers.notes or ()):
            logging.getLogger("starflow").warning(note)
        return answers.of(0)

    def ask(self, query: Mapping[str, Any], *settings: Any, **named: Any) -> Answers:
        columns = {}
        for role, value in query.items():
            if value is None:
                continue
            if role != "items" and role != "vector" and isinstance(value, (list, np.ndarray)):
                raise StarflowError("predict answers one query; give lists to predict_many")
            columns[role] = [requests.column(value).to_pylist() if role == "items" else value]
        return asking.answer(requests.Request(self.tasks, *settings, **named), columns)[0][1]

    def predict_many(
        self,
        queries: Any,
        *,
        documents: Iterable[str] | None = None,
        among: Iterable[Any] | None = None,
        k: int = 10,
        keep_known: bool = False,
        threshold: float | None = None,
        task: str | None = None,
    ) -> Any:
        """`predict` for a table of queries, as an Arrow table with a row for each answer.

        `queries` is a data frame, an Arrow table or a mapping of columns, named as the arguments
        of `predict` are. In a table of triples, each row leaves one of its three roles empty.
        It may also be a list of texts, users, vectors, nodes, baskets, triples or mappings. A query
        with an unknown name gets one row, with a `note` and no answer; if all do, that is an error.
        """
        request = requests.Request(self.tasks, k, keep_known, threshold, task, documents, among)
        return query_table.answered(request, queries)

    def index(self, documents: Iterable[str], task: str | None = None) -> None:
        """Encodes documents once, and adds them to those that `predict` searches."""
        searcher = self.tasks.records(task, "search documents", lambda spec: spec.documents)
        searcher.keep(requests.column(documents).drop_null())

    def score(self, facts: Iterable[Sequence[Any]], task: str | None = None) -> Array:
        """For each (head, relation, tail) or (head, tail), a log-probability. Higher is likelier,
        and scores compare across facts. `facts` may also be a table with those columns."""
        return routing.measure(self.tasks, facts, task, LinkPredictor.score)

    def probabilities(self, facts: Iterable[Sequence[Any]], task: str | None = None) -> Array:
        """For each fact, how likely it is: by `calibrate`, or else as for a predicted link."""
        return routing.measure(
            self.tasks, facts, task, lambda by, links: Probabilities(by).of(links)
        )

    def explain(
        self, *, head: Any, relation: Any = None, tail: Any, k: int = 5, task: str | None = None
    ) -> Explanation:
        """Up to `k` rules behind a fact, each with a path, and `k` similar known facts."""
        return routing.explain(self.tasks, head, relation, tail, k, task)

    def rules(self, relation: str | None = None, task: str | None = None) -> Any:
        """The path rules that hold in the learned facts, as an Arrow table, the surest first."""
        graph = self.tasks.links(task).graph
        if relation is None:
            return Reasons(graph).rules(graph.relation_rows[: graph.forward_count])
        return Reasons(graph).rules(self.vocabulary.require("relation", as_names([relation])))

    def extended(
        self,
        texts: Mapping[str, str] = {},
        facts: Iterable[Sequence[str]] = (),
        task: str | None = None,
    ) -> "Model":
        """A copy that also has entities which training never saw, each placed by its text or by
        facts that link it to known ones. Nothing is trained."""
        return extended(self, self.tasks.links(task), texts, facts)

    def save(self, path: str | Path, known: bool = True, documents: bool = False) -> None:
        """Writes the model file and, with `known`, the known facts in a file beside it. With
        `documents`, the model file also holds those given to `index`, with their texts."""
        private = () if documents else (document_index.PREFIX,)
        arrays = {name: a for name, a in self.arrays.items() if not name.startswith(private)}
        saved = replace(self, arrays=arrays, read_known=self.read_known and (lambda: self.known))
        model_file.save(saved, model_files(Path(path).expanduser())[0], known)

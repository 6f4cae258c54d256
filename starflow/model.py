"""A trained model: finished vectors for names, and the tasks that they answer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from starflow import core, machine, predicting, spill
from starflow.candidates import Answers, Candidates, Prediction
from starflow.console import shortened
from starflow.errors import StarflowError, unknown
from starflow.known import Known
from starflow.link_task import LinkTask
from starflow.lists import Array, Lists
from starflow.names import Names, as_names
from starflow.options import Scoring
from starflow.record_task import RecordTask
from starflow.specs import FeatureSpec, LinkSpec, RecordSpec
from starflow.vocabulary import Vocabulary


def _no_records() -> Array:
    return np.empty(0, np.uint64)


UNTRACEABLE = (
    "there is no record of what this model learned, so nothing can be called held out. It lacks "
    "its .known.safetensors file, or started from vectors without one, or was not trained by this "
    "version of starflow"
)


class Model:
    """Made by `starflow.train`, `starflow.run` or `starflow.load`. Threads may share one."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        space: core.Space,
        specs: Mapping[str, LinkSpec | RecordSpec],
        feature_specs: Sequence[FeatureSpec] = (),
        answers: Mapping[str, Array] = {},
    ) -> None:
        self.vocabulary, self.space = vocabulary, space
        self.specs, self.feature_specs = dict(specs), list(feature_specs)
        self.answers = dict(answers)  # the rows that a task ranks, if not its whole namespace
        self.format: int | None = None  # of the file that it came from, if that was starflow's
        self.labels: dict[str, Names] = {}
        self.settings: dict[str, Any] = {}  # the train step's, resolved
        self.notes: dict[str, Any] = {}  # plain JSON that steps keep with the model
        self.sums: Callable[[], Array] | None = None  # gives the optimiser's state
        self.threads = machine.cores()
        self._read_known: Callable[[Array | None], Known] | None = None
        self._read_records: Callable[[], Array] = _no_records
        self._asked = False
        self.tasks = {
            name: LinkTask(self, name, spec)
            if isinstance(spec, LinkSpec)
            else RecordTask(self, name, spec)
            for name, spec in specs.items()
        }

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
        return cls(Vocabulary({"name": names}), core.Space(table, vectors.shape[1], len(names)), {})

    def __repr__(self) -> str:
        sizes = [f"{len(self.vocabulary.spans[n]):,} {n}" for n in self.vocabulary.namespaces]
        return f"<starflow.Model: dim {self.dim}; {', '.join(sizes)}>"

    @property
    def dim(self) -> int:
        return self.space.dim

    @property
    def has_known(self) -> bool:
        return self._read_known is not None

    def knows_what_it_learned(self, task: str) -> bool:
        return self.has_known and self.specs[task].traceable

    @cached_property
    def learned_records(self) -> Array:
        """The sorted fingerprints of the records that it was trained on."""
        return self._read_records()

    def __getstate__(self) -> dict[str, Any]:
        """Without what points into C or at open files."""
        table = (self.space.vectors, self.dim, self.space.rows)
        return {
            "parts": (self.vocabulary.names, self.vocabulary.prefixes, table),
            "tasks": (self.specs, self.feature_specs, self.answers),
            "plain": {name: getattr(self, name) for name in ("labels", "settings", "notes")},
            "known": (self.known, self.learned_records) if self.has_known else None,
            "sums": self.sums() if self.sums else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        names, prefixes, table = state["parts"]
        Model.__init__(self, Vocabulary(names, prefixes), core.Space(*table), *state["tasks"])
        vars(self).update(state["plain"])
        if state["known"] is not None:
            self.know(lambda queries: state["known"][0], lambda: state["known"][1])
        if state["sums"] is not None:
            self.sums = lambda: state["sums"]

    def know(self, read: Callable[[Array | None], Known], records: Callable[[], Array]) -> None:
        """Sets where the known facts come from: all of them, or at least those of some queries.
        `records` gives `learned_records`."""
        self._read_known, self._read_records = read, records
        vars(self).pop("known", None)

    @cached_property
    def known(self) -> Known:
        if self._read_known is None:
            raise StarflowError(
                "this model came without its known facts (the .known.safetensors file beside it), "
                "so it cannot leave them out; restore that file, or ask to keep known answers "
                "(--keep-known, keep_known=True)"
            )
        return self._read_known(None)

    def known_to(self, queries: Array) -> Known:
        """The first request may well be the only one, so it reads no more than it needs."""
        first, self._asked = not self._asked, True
        if first and self._read_known and "known" not in vars(self):
            return self._read_known(queries)
        return self.known

    def candidates_of(self, task: str, namespace: str) -> Candidates:
        span = self.vocabulary.span(namespace)
        every = np.arange(span.start, span.stop, dtype=np.int32)
        return Candidates(namespace, self.answers.get(task, every))

    def task(self, name: str | None, need: str, *fits: Callable[[Any], object]) -> Any:
        """The task so named or, without a name, the first to pass the earliest of `fits`."""
        if name is not None and name not in self.tasks:
            raise unknown("task", name, self.tasks)
        tasks = list(self.tasks.values()) if name is None else [self.tasks[name]]
        for task in (task for fit in fits for task in tasks if fit(task)):
            return task
        raise StarflowError(f"{f'the task {name}' if name else 'this model'} cannot {need}")

    def link_task(self, name: str | None) -> LinkTask:
        return self.task(name, "predict links", lambda t: isinstance(t, LinkTask))

    @property
    def namespace(self) -> str:
        """The namespace that is meant when none is given: the first task's entities or words."""
        for spec in self.specs.values():
            if isinstance(spec, LinkSpec) or spec.namespaces[0] not in self.vocabulary.spans:
                return spec.namespaces[1]
            return spec.namespaces[0]
        return self.vocabulary.namespaces[0]

    def names(self, namespace: str | None = None) -> list[str]:
        """The names of a namespace, in the order of `vectors`."""
        self.vocabulary.span(namespace := namespace or self.namespace)
        return self.vocabulary.names[namespace].to_pylist()

    def vectors(self, names: Iterable[Any] | None = None, namespace: str | None = None) -> Array:
        """One row for each name or, without names, for each name of the namespace."""
        table = self.space.vectors[:, : self.dim]
        if names is None:
            span = self.vocabulary.span(namespace or self.namespace)
            return spill.loaded(table[span.start : span.stop])
        return spill.take(table, self.rows(predicting.column(names), namespace)[1])

    def rows(self, names: Names, namespace: str | None) -> tuple[str, Array]:
        """Without a namespace, the main one, or else the first that has all the names."""
        others = [] if namespace else self.vocabulary.namespaces
        namespace = namespace or self.namespace
        self.vocabulary.span(namespace)
        for each in dict.fromkeys([namespace, *others]):
            if ((rows := self.vocabulary.lookup(each, names)) >= 0).all():
                return each, rows
        return namespace, self.vocabulary.require(namespace, names)

    def embed(self, texts: Iterable[str], task: str | None = None) -> Array:
        """One row for each text; zeros for a text without a known word."""
        sides, scoring = predicting.read(self, predicting.column(texts), task)
        plain = scoring.model_copy(update={"temperature": 1})
        return self.space.embed(sides, plain, self.threads)[:, : self.dim].copy()

    def answers_in(
        self, namespace: str, rows: Array, scores: Array, chances: Array | None = None
    ) -> Answers:
        """Rows of one namespace, or -1, as named answers."""
        places = np.where(rows < 0, -1, rows - self.vocabulary.spans[namespace].start)
        names = self.vocabulary.names[namespace]
        return Answers(names, places, scores, chances, self.labels.get(namespace))

    def neighbors(self, name: Any, k: int = 10, namespace: str | None = None) -> list[Prediction]:
        """The names of its namespace that are nearest to `name`, by cosine."""
        return self.nearest(name, k, namespace).of(0)

    def nearest(self, name: Any, k: int, namespace: str | None) -> Answers:
        namespace, row = self.rows(as_names([name]), namespace)
        span, cosine = self.vocabulary.spans[namespace], Scoring(similarity="cosine")
        if namespace not in self._units:
            every = Lists.singles(np.arange(span.start, span.stop))
            self._units[namespace] = self.space.embed(every, cosine, self.threads)
        units, place = self._units[namespace], row - span.start
        found = core.rank(units[place], units, self.threads, barred=place, k=predicting.top(k))
        rows = np.where(found.top < 0, -1, found.top + span.start)
        return self.answers_in(namespace, rows, found.top_scores)

    @cached_property
    def _units(self) -> dict[str, Array]:
        return {}

    def predict(
        self,
        *,
        head: Any = None,
        relation: Any = None,
        tail: Any = None,
        text: str | None = None,
        user: Any = None,
        items: Iterable[Any] | None = None,
        documents: Iterable[str] | None = None,
        k: int = 10,
        keep_known: bool = False,
        threshold: float | None = None,
        task: str | None = None,
    ) -> list[Prediction]:
        """The best answers to one query, best first.

        Give two of `head`, `relation` and `tail` (in a network, `head` alone); or `text`, with
        the `documents` to search if it is no classifier; or a `user`; or a new user's `items`.
        Known answers are left out unless `keep_known`; so are those less likely than `threshold`.
        """
        query = {"head": head, "relation": relation, "tail": tail, "text": text, "user": user}
        columns = {role: [value] for role, value in query.items() if value is not None}
        if any(isinstance(value, list | np.ndarray) for value in query.values()):
            raise StarflowError("predict answers one query; give lists to predict_many")
        if items is not None:
            columns["items"] = [predicting.column(items).to_pylist()]
        request = predicting.Request(self, k, keep_known, threshold, task, documents)
        return request.answer(columns)[0][1].of(0)

    def predict_many(
        self,
        queries: Any,
        *,
        documents: Iterable[str] | None = None,
        k: int = 10,
        keep_known: bool = False,
        threshold: float | None = None,
        task: str | None = None,
    ) -> Any:
        """`predict` for a table of queries, as an Arrow table with a row for each answer.

        `queries` is a data frame, an Arrow table or a mapping of columns, named as the arguments
        of `predict` are. In a table of triples, each row leaves one of its three roles empty.
        """
        return predicting.Request(self, k, keep_known, threshold, task, documents).table(queries)

    def score(self, facts: Iterable[Sequence[Any]], task: str | None = None) -> Array:
        """For each (head, relation, tail) or (head, tail), a log-probability: the mean of those
        of its two ends. Higher is likelier, and scores compare across facts."""
        return predicting.score(self, facts, task)

    def extended(
        self,
        texts: Mapping[str, str] = {},
        facts: Iterable[Sequence[str]] = (),
        task: str | None = None,
    ) -> "Model":
        """A copy that also has entities which training never saw, each placed by its text or by
        facts that link it to known ones. Nothing is trained."""
        from starflow.newcomers import extended

        return extended(self, texts, facts, task)

    def readable(self, row: int) -> str:
        """A row's label or, without one, its name with any prefix that shortens it."""
        vocabulary = self.vocabulary
        namespace, span = next(item for item in vocabulary.spans.items() if row in item[1])
        label = namespace in self.labels and self.labels[namespace][row - span.start].as_py()
        return label or shortened(
            vocabulary.names[namespace][row - span.start].as_py(), vocabulary.prefixes
        )

    def save(self, path: str | Path, known: bool = True) -> None:
        """Writes the model file and, with `known`, the known facts in a file beside it."""
        from starflow import model_file

        path = Path(path).expanduser()
        model_file.save(self, path / model_file.MODEL_FILE if path.is_dir() else path, known)

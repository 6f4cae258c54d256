"""From queries by name to answers by name: finds the task for each query, and asks it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among
from starflow.arrays.ragged import Ragged
from starflow.core import Scoring
from starflow.data.bags import Bags
from starflow.data.dataset import only
from starflow.data.facts import ROLES
from starflow.data.names import Names, as_names, to_numpy
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.candidates import runs_of
from starflow.model.embeddings import Embeddings
from starflow.model.known import Links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.queries import Queries
from starflow.model.reasons import Explanation, Reasons
from starflow.model.record_predictor import RecordPredictor
from starflow.model.specs import Side
from starflow.model.tasks import Tasks

QUERY_COLUMNS = (*ROLES, "text", "user", "items")
"""The columns that a table of queries may have."""
Columns = Mapping[str, Any]
_BEFORE_THRESHOLD = 100  # more links are looked at, as a probability need not fall with the score


def column(values: Iterable[Any]) -> Names:
    """A lone string is one value, not its letters."""
    return as_names([values] if isinstance(values, str) else values)


def top(k: int) -> int:
    if k < 1:
        raise StarflowError(f"k is {k}; ask for 1 answer or more")
    return k


def read(tasks: Tasks, texts: Names, task: str | None) -> tuple[Ragged, Scoring]:
    """Texts as rows, by the tokenizer of a text task or else of a table of features."""
    if task is None and not tasks.read_text:
        for spec in tasks.model.feature_specs:
            bags = tasks.model.vocabulary.bags(spec.namespaces[1], spec.tokenizer(texts))
            return spec.weighted(bags), Scoring()
    reader = tasks.records(task)
    return reader.read(texts), reader.spec.scoring


def _rows(model: Embeddings, namespace: str, names: Any) -> Array:
    if len(names) == 1 and isinstance(names, list):
        return np.array([model.vocabulary.row(namespace, names[0])], np.int32)
    return model.vocabulary.require(namespace, as_names(names))


def _route(
    tasks: Tasks, name: str | None, given: Columns
) -> Iterator[tuple[LinkPredictor, Array, Links]]:
    """Shares queries with the same roles among the tasks: which rows go to each, and as what."""

    def links(
        task: LinkPredictor, rows: Array, **found: Array
    ) -> tuple[LinkPredictor, Array, Links]:
        for side in ("head", "tail"):
            if side in given:
                names = given[side] if len(rows) == count else as_names(given[side]).take(rows)
                found[side] = _rows(model, task.namespace(side), names)
        return task, rows, Links.partly(len(rows), **found)

    model, count = tasks.model, len(next(iter(given.values())))
    if "relation" not in given:
        yield links(tasks.links(name), np.arange(count))
        return
    tasks.links(name, "take a relation", lambda spec: spec.relations)
    relations, left = _rows(model, "relation", given["relation"]), np.ones(count, bool)
    for task in only(LinkPredictor, tasks).values():
        if name in (None, task.name):
            served = left & is_among(relations, task.relations)
            if len(rows := np.flatnonzero(served)):
                yield links(task, rows, relation=relations[rows])
            left &= ~served
    if left.any():
        stray = model.vocabulary.name_column("relation", relations[left])[0].as_py()
        raise StarflowError(f"the relation {stray!r} is not one that {name or 'a task'} learned")


def measure(
    tasks: Tasks,
    facts: Iterable[Sequence[Any]],
    task: str | None,
    how: Callable[[LinkPredictor, Links], Array],
) -> Array:
    """A number for each fact, from the task that learned its relation."""
    rows = list(facts.itertuples(index=False) if hasattr(facts, "itertuples") else facts)
    widths = {0 if isinstance(row, str) else len(row) for row in rows}
    if widths - {3} and widths != {2}:
        raise StarflowError("give a list of (head, relation, tail), or of (head, tail)")
    if widths == {2}:
        task = tasks.links(task, "score a link without a relation", lambda s: not s.relations).name
    roles = ("head", "tail") if widths == {2} else ROLES
    scores = np.empty(len(rows))
    if rows:
        given = {role: [row[i] for row in rows] for i, role in enumerate(roles)}
        for scorer, chosen, links in _route(tasks, task, given):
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
    ((predictor, _, fact),) = _route(tasks, task, given)
    reasons, score = Reasons(predictor.graph), predictor.score(fact)
    probability = None
    if predictor.has_probabilities:
        probability = float(predictor.predicted_probabilities(fact, score)[0])
    return Explanation(
        reasons.facts(fact)[0],
        float(score[0]),
        probability,
        bool(tasks.model.known.holds(fact)[0]),
        reasons.paths(fact, top(k))[0],
        reasons.similar(fact, k)[0],
    )


@dataclass
class Request:
    """The settings that `Model.predict` describes."""

    tasks: Tasks
    k: int
    keep_known: bool
    threshold: float | None
    task: str | None
    documents: Iterable[str] | None

    def answer(self, given: Columns) -> list[tuple[Array, Answers]]:
        """For queries that all give the same roles: groups of their rows, each with its answers."""
        top(self.k)
        roles = set(given)
        if roles == {"text"}:
            groups = [self._text(as_names(given["text"]).fill_null(""))]
        elif self.documents is not None:
            raise StarflowError("documents are searched with a text; give `text` alone")
        elif roles == {"items"}:
            groups = [self._items(Bags.of(given["items"]))]
        elif roles == {"user"}:
            task = self.tasks.links(self.task, "recommend to users", lambda s: not s.reverse).name
            groups = self._links(task, {"head": given["user"]})
        elif roles in ({"head"}, {"tail"}):
            need = "predict from one name alone: give two of head, relation and tail"
            fits = [lambda s: s.symmetric and not s.relations, lambda s: len(s.relations) <= 1]
            groups = self._links(self.tasks.links(self.task, need, *fits).name, given)
        elif roles == {"head", "tail"}:
            task = self.tasks.links(self.task, "predict relations", lambda s: s.relations).name
            groups = self._links(task, given)
        elif len(roles) == 2 and roles < set(ROLES):
            groups = self._links(self.task, given)
        else:
            raise StarflowError(
                f"a query gives {', '.join(given) or 'nothing'}; give two of head, relation and "
                "tail, or one of text, user and items"
            )
        return [(rows, self._likely(answers)) for rows, answers in groups]

    def _likely(self, answers: Answers) -> Answers:
        if self.threshold is None:
            return answers
        if answers.probabilities is None:
            raise StarflowError(
                "a threshold needs probabilities: labels trained with softmax, or reranked links"
            )
        likely = (answers.probabilities >= self.threshold) & (answers.places >= 0)
        order = np.argsort(~likely, kind="stable")[:, : self.k]
        columns = np.where(likely, answers.places, -1), answers.scores, answers.probabilities
        places, scores, probabilities = (np.take_along_axis(c, order, axis=1) for c in columns)
        return replace(answers, places=places, scores=scores, probabilities=probabilities)

    def _links(self, name: str | None, given: Columns) -> list[tuple[Array, Answers]]:
        model, groups = self.tasks.model, []
        known = None if self.keep_known else model.known
        k = self.k if self.threshold is None else self.k + _BEFORE_THRESHOLD
        for task, rows, facts in _route(self.tasks, name, given):
            if "relation" not in given and len(given) == 1 and task.spec.relations:
                facts = facts._replace(relation=np.repeat(task.relations, len(rows)))
            if "head" in given and "tail" in given:
                found, scores = task.best_relations(facts.left, facts.right, k, known)
                probabilities = self._probabilities(task, facts, "relation", found, scores)
                groups.append((rows, model.named("relation", found, scores, probabilities)))
                continue
            side: Side = "tail" if "head" in given else "head"
            found, scores = task.search(facts, side, k, known)
            role = "right" if side == "tail" else "left"
            probabilities = self._probabilities(task, facts, role, found, scores)
            groups.append((rows, model.named(task.namespace(side), found, scores, probabilities)))
        return groups

    def _probabilities(
        self, task: LinkPredictor, asked: Links, role: str, found: Array, scores: Array
    ) -> Array | None:
        if not task.has_probabilities:
            return None
        query, place = np.nonzero(found >= 0)
        probabilities = np.zeros(found.shape, np.float32)
        facts = asked.take(query)._replace(**{role: found[query, place]})
        probabilities[query, place] = task.predicted_probabilities(facts, scores[query, place])
        return probabilities

    def _among_names(
        self, task: LinkPredictor | RecordPredictor, queries: Queries
    ) -> tuple[Array, Answers]:
        model, among = task.model, task.candidates()
        probabilities = getattr(task.spec, "probabilities", False)
        best = task.rank(queries, among, k=self.k, log_sums=probabilities, rescore=False)
        found = np.where(
            (best.top < 0) | (queries.sides.sizes == 0)[:, None], -1, among.rows[best.top]
        )
        shares = (
            np.exp(best.top_scores - best.log_sums[:, None]).clip(max=1) if probabilities else None
        )
        return np.arange(len(found)), model.named(among.namespace, found, best.top_scores, shares)

    def _text(self, texts: Names) -> tuple[Array, Answers]:
        if self.documents is None:
            task = self.tasks.records(
                self.task,
                "label text; to search, give the documents (--documents FILE)",
                lambda spec: spec.pairing == "input-label" and not spec.documents,
                lambda spec: not spec.documents,
            )
            return self._among_names(task, Queries(task.read(texts)))
        task = self.tasks.records(self.task, "read text", lambda spec: spec.documents, bool)
        documents = column(self.documents).fill_null("")
        sides, bags = task.read(texts), task.read(documents)
        readable = np.flatnonzero(bags.sizes)
        best = task.rank(Queries(sides), bags.take(readable), k=self.k)
        places = np.where((sides.sizes == 0)[:, None], -1, best.top)
        return np.arange(len(sides)), Answers(documents.take(readable), places, best.top_scores)

    def _items(self, baskets: Bags) -> tuple[Array, Answers]:
        task = self.tasks.first(
            self.task,
            "recommend from items",
            lambda spec: spec.kind == "links" and not spec.reverse and not spec.relations,
            lambda spec: (
                spec.kind == "records" and spec.pairing != "input-label" and not spec.documents
            ),
        )
        among = task.candidates()
        sides = baskets.lists.relabel(_rows(task.model, among.namespace, baskets.names))
        places = among.places(sides.items)
        basket = runs_of(Ragged(sides.offsets, places).keep(places >= 0))
        return self._among_names(task, Queries(sides, known=None if self.keep_known else basket))

    def table(self, queries: Any) -> Any:
        names = getattr(queries, "column_names", None) or list(queries)
        given = {role: queries[role] for role in QUERY_COLUMNS if role in names}
        if not given:
            raise StarflowError(f"the queries have none of the columns {', '.join(QUERY_COLUMNS)}")
        if "items" in given:
            baskets = given["items"]
            baskets = baskets.to_pylist() if hasattr(baskets, "to_pylist") else baskets
            given["items"] = Bags.of(baskets).to_arrow()
        asked = pa.table({r: c if r == "items" else column(c) for r, c in given.items()})
        shapes = np.zeros(len(asked), int)  # one bit for each role that a row gives
        for bit, role in enumerate(given):
            filled = role not in ROLES or to_numpy(pc.binary_length(asked[role]).fill_null(0)) > 0
            shapes |= filled << bit
        parts = []
        for shape in np.unique(shapes):
            rows = np.flatnonzero(shapes == shape)
            columns = {r: asked[r].take(rows) for bit, r in enumerate(given) if shape >> bit & 1}
            if "items" in columns:
                columns["items"] = columns["items"].to_pylist()
            for chosen, answers in self.answer(columns):
                part = answers.table()
                parts.append(part.set_column(0, "query", [rows[chosen][to_numpy(part["query"])]]))
        if not parts:
            raise StarflowError("there is no query to answer")
        found = parts[0]
        if len(parts) > 1:
            found = pa.concat_tables(parts, promote_options="permissive").sort_by("query")
        for place, role in enumerate(given, 1):
            found = found.add_column(place, role, asked[role].take(found["query"]))
        return found

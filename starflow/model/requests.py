"""From queries by name to answers by name: finds the task for each query, and asks it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among
from starflow.arrays.ragged import Ragged
from starflow.core import Ranking, Scoring
from starflow.data.bags import Bags
from starflow.data.dataset import only
from starflow.data.facts import ROLES
from starflow.data.names import Names, as_names, to_numpy
from starflow.data.vectors import spelt
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.candidates import Candidates, runs_of
from starflow.model.document_index import DocumentIndex
from starflow.model.embeddings import Embeddings
from starflow.model.known import Links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.queries import Queries
from starflow.model.reasons import Explanation, Reasons
from starflow.model.recommender import Recommender
from starflow.model.record_predictor import RecordPredictor
from starflow.model.specs import Side
from starflow.model.tasks import Tasks

QUERY_COLUMNS = (*ROLES, "text", "user", "items", "node")
"""The columns that a table of queries may have."""
Columns = Mapping[str, Any]
Notes = dict[int, str]  # by row, why a query has no answer
_BEFORE_THRESHOLD = 100  # more links are looked at, as a probability need not fall with the score


def column(values: Iterable[Any]) -> Names:
    """A lone string is one value, not its letters."""
    return as_names([values] if isinstance(values, str) else values)


def _texts(values: Iterable[Any]) -> list[str]:
    if isinstance(values, list) and set(map(type, values)) <= {str}:
        return values
    return as_names(values).fill_null("").to_pylist()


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
    return reader.read(_texts(texts)), reader.spec.scoring


def _rows(model: Embeddings, namespace: str, names: Any) -> Array:
    if len(names) == 1 and isinstance(names, list):
        return np.array([model.vocabulary.row(namespace, names[0])], np.int32)
    return model.vocabulary.require(namespace, as_names(names))


def _route(
    tasks: Tasks, name: str | None, given: Columns, lost: Notes | None = None
) -> Iterator[tuple[LinkPredictor, Array, Links]]:
    """Shares queries with the same roles among the tasks: which rows go to each, and as what.
    One with an unknown name goes to `lost` or, without that, is an error."""

    def look_up(role: str, namespace: str, rows: Array) -> Array:
        names = given[role] if len(rows) == count else as_names(given[role]).take(rows)
        if lost is None:
            return _rows(model, namespace, names)
        if len(names := as_names(names)) == 1:  # by the vocabulary's index, without a scan
            found = np.array([model.vocabulary.find_one(namespace, names[0].as_py())], np.int32)
        else:
            found = model.vocabulary.lookup(namespace, names)
        if found.min(initial=0) >= 0:
            return found
        for row, stray in zip(rows[found < 0], names.filter(found < 0).to_pylist(), strict=True):
            lost[int(row)] = f"unknown {namespace} {stray!r}"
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

    model, count = tasks.model, len(next(iter(given.values())))
    if "relation" not in given:
        yield links(tasks.links(name), np.arange(count))
        return
    tasks.links(name, "take a relation", lambda spec: spec.relations)
    relations = look_up("relation", "relation", np.arange(count))
    left = relations >= 0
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
    among: Iterable[Any] | None
    lenient: bool = False  # whether a query with an unknown name gets a note, and is no error

    def __post_init__(self) -> None:
        self._among = self.among = None if self.among is None else column(self.among).drop_null()

    def _limited(self, every: Candidates) -> Candidates:
        """The candidates that `among` names."""
        if self._among is None:
            return every
        rows = self.tasks.model.vocabulary.lookup(every.namespace, self._among)
        usable = every.places(rows) >= 0
        self._check_among(usable, every.namespace)
        return Candidates(every.namespace, np.unique(rows[usable]))

    def _check_among(self, usable: Array, kind: str) -> None:
        if not usable.any():
            raise StarflowError(f"`among` names no {kind} that could be an answer")
        if self._among is not None and not usable.all():
            logging.getLogger("starflow").warning(
                "`among`: passed over %d that cannot be answers, such as %r",
                (~usable).sum(),
                self._among[int(usable.argmin())].as_py(),
            )

    def answer(self, given: Columns) -> list[tuple[Array, Answers]]:
        """For queries that all give the same roles: groups of their rows, each with its answers."""
        top(self.k)
        roles = set(given)
        if roles == {"vector"}:
            task = self.tasks.records(
                self.task, "read vectors", lambda s: s.tokenizer.tokens == "vector"
            ).name
            groups = [replace(self, task=task)._text(_texts(spelt(given["vector"])))]
        elif roles == {"text"}:
            groups = [self._text(_texts(given["text"]))]
        elif self.documents is not None:
            raise StarflowError("documents are searched with a text; give `text` alone")
        elif roles in ({"items"}, {"items", "user"}):
            users = as_names(given["user"]) if "user" in roles else None
            groups = self._items(Bags.of(given["items"]), users)
        elif roles == {"node"}:
            groups = [self._nodes(as_names(given["node"]).fill_null(""))]
        elif roles == {"user"}:
            groups = self._users(given["user"])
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
                "tail; or text; or node; or user, items or both"
            )
        return [(rows, self._likely(answers)) for rows, answers in groups]

    def _likely(self, answers: Answers) -> Answers:
        if self.threshold is None or not answers.places.size:
            return answers
        if answers.probabilities is None:
            raise StarflowError(
                "a threshold needs probabilities: labels trained with softmax, or reranked links"
            )
        return answers.best(self.k, answers.probabilities >= self.threshold)

    def _links(self, name: str | None, given: Columns) -> list[tuple[Array, Answers]]:
        model, groups = self.tasks.model, []
        known = None if self.keep_known else model.known
        k = self.k if self.threshold is None else self.k + _BEFORE_THRESHOLD
        lost: Notes = {}
        for task, rows, facts in _route(self.tasks, name, given, lost if self.lenient else None):
            if not len(rows):
                continue
            if "relation" not in given and len(given) == 1 and task.spec.relations:
                facts = facts._replace(relation=np.repeat(task.relations, len(rows)))
            if "head" in given and "tail" in given:
                among = self._limited(Candidates("relation", task.relations))
                most = k + len(task.relations) - len(among)
                found, scores = task.best_relations(facts.left, facts.right, most, known)
                probabilities = self._probabilities(task, facts, "relation", found, scores)
                answers = model.named("relation", found, scores, probabilities)
                groups.append((rows, answers.best(k, np.isin(found, among.rows))))
                continue
            side: Side = "tail" if "head" in given else "head"
            chosen = None if self.among is None else self._limited(task.candidates(side))
            found, scores = task.search(facts, side, k, known, chosen)
            role = "right" if side == "tail" else "left"
            probabilities = self._probabilities(task, facts, role, found, scores)
            groups.append((rows, model.named(task.namespace(side), found, scores, probabilities)))
        if lost:
            groups.append((np.array(list(lost)), Answers.none(list(lost.values()))))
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
        self, task: LinkPredictor | RecordPredictor, queries: Queries, hidden: Ragged | None = None
    ) -> tuple[Array, Answers]:
        """A probability is among all the task's names, also when `among` shows only some."""
        model, every = task.model, task.candidates()
        among, shares = self._limited(every), None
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

    def _text(self, texts: list[str]) -> tuple[Array, Answers]:
        if self.documents is not None:
            task = self.tasks.records(self.task, "read text", lambda spec: spec.documents, bool)
            return self._search(task, texts, task.indexed(column(self.documents).fill_null("")))
        for task in only(RecordPredictor, self.tasks).values():
            if self.task in (None, task.name) and task.index is not None:
                return self._search(task, texts, task.index)
        task = self.tasks.records(
            self.task,
            "label text; to search, give the documents (--documents FILE)",
            lambda spec: spec.pairing == "input-label" and not spec.documents,
            lambda spec: not spec.documents,
        )
        return self._among_names(task.calibrated, Queries(task.read(texts)))

    def _nodes(self, nodes: Names) -> tuple[Array, Answers]:
        task = self.tasks.records(self.task, "label nodes", lambda s: s.tokenizer.tokens == "whole")
        namespace, vocabulary = task.spec.namespaces[0], task.model.vocabulary
        rows = (vocabulary.lookup if self.lenient else vocabulary.require)(namespace, nodes)
        every, answers = self._among_names(
            task.calibrated, Queries(Ragged.singles(rows).keep(rows >= 0))
        )
        strays = zip(rows, nodes.to_pylist(), strict=True)
        notes = [f"unknown {namespace} {name!r}" if row < 0 else None for row, name in strays]
        return every, replace(answers, notes=notes)

    def _search(
        self, task: RecordPredictor, texts: list[str], index: DocumentIndex
    ) -> tuple[Array, Answers]:
        among = None
        if self._among is not None:
            among = np.flatnonzero(to_numpy(pc.is_in(index.texts, self._among)))
            self._check_among(to_numpy(pc.is_in(self._among, index.texts.take(among))), "document")
        return np.arange(len(texts)), task.search(texts, index, self.k, among)

    def _items(self, baskets: Bags, users: Names | None) -> list[tuple[Array, Answers]]:
        """Unknown names are passed over, with a note."""
        tests = [lambda spec: spec.kind == "links" and not spec.reverse and not spec.relations]
        if users is None:
            tests.append(
                lambda s: s.kind == "records" and s.pairing != "input-label" and not s.documents
            )
        task = self.tasks.first(self.task, "recommend from items", *tests)
        vocabulary, namespace = task.model.vocabulary, task.candidates().namespace
        found = vocabulary.lookup(namespace, baskets.names)
        items, rows = baskets.lists.relabel(found), np.full(len(baskets), -1, np.int32)
        notes = [
            [f"unknown {namespace} {name!r}" for name in strays]
            for strays in baskets.keep(found < 0).to_arrow().to_pylist()
        ]
        queries, hidden = Queries(items), items
        if isinstance(task, LinkPredictor):
            if users is not None:
                rows = vocabulary.lookup(task.namespace("head"), users)
                for at in np.flatnonzero((rows < 0) & to_numpy(users.is_valid())):
                    notes[at].insert(0, f"unknown {task.namespace('head')} {users[at].as_py()!r}")
                hidden = items.join(Recommender.of(task).rated(rows))
            queries = Recommender.of(task).queries(rows, items)
        every, answers = self._among_names(task, queries, None if self.keep_known else hidden)
        blank = np.flatnonzero(queries.sides.sizes == 0)
        if len(blank) and isinstance(task, LinkPredictor) and task.model.has_known:
            among = self._limited(task.candidates())
            popular, answers.scores[blank] = Recommender.of(task).popular(among, self.k)
            answers.places[blank] = popular - vocabulary.spans[namespace].start
            for at in blank:
                notes[at].append("these are the most popular")
        return [(every, replace(answers, notes=["; ".join(each) or None for each in notes]))]

    def _users(self, users: Any) -> list[tuple[Array, Answers]]:
        """An unknown user is a new one, who has no items yet."""
        task = self.tasks.links(self.task, "recommend to users", lambda spec: not spec.reverse)
        asked = replace(self, task=task.name, lenient=not task.spec.relations or self.lenient)
        groups = asked._links(task.name, {"head": users})
        if groups and groups[-1][1].notes and not task.spec.relations:
            new = groups[-1][0]
            ((_, popular),) = asked._items(Bags.of([()] * len(new)), as_names(users).take(new))
            groups[-1] = new, popular
        return groups

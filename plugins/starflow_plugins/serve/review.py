"""What the curator's page asks."""

from typing import Annotated, Any

import numpy as np
import pyarrow.compute as pc
from pydantic import Field
from typing_extensions import TypedDict

from starflow import Model
from starflow.api import NO_RELATION, ROLES, LinkPredictor, Side, only, to_numpy
from starflow_plugins.links.discover import Discover
from starflow_plugins.serve.decisions import Verdict
from starflow_plugins.serve.questions import MOST_K, K, Name, Question
from starflow_plugins.serve.served import Served

_ENDS: list[tuple[Side, Side]] = [("head", "tail"), ("tail", "head")]


class Named(TypedDict):
    name: str
    label: str


class Fact(TypedDict):
    head: Named
    relation: Named | None
    tail: Named


class Predicted(Fact):
    score: float
    probability: float | None
    decision: Verdict | None


class Matches(TypedDict):
    matches: list[Named]


class KnownFacts(TypedDict):
    facts: list[Fact]
    total: int


class PredictedFacts(TypedDict):
    facts: list[Predicted]


class Recorded(TypedDict):
    decision: Verdict | None


class Description(TypedDict):
    loaded: str
    dim: int
    graph: bool
    relations: list[Named]
    queries: list[str]
    decisions: str


def _graph(model: Model) -> LinkPredictor:
    """Ratings are links too, but they run only one way."""
    return model.tasks.links(None, "be reviewed: it has no graph", lambda spec: spec.reverse)


def _named(graph: LinkPredictor, namespace: str, row: int) -> Named:
    model = graph.model
    names, start = model.vocabulary.names[namespace], model.vocabulary.spans[namespace].start
    return {"name": names[row - start].as_py(), "label": model.readable(row)}


def _fact(graph: LinkPredictor, head: int, relation: int, tail: int) -> Fact:
    return {
        "head": _named(graph, graph.namespace("head"), head),
        "relation": None if relation == NO_RELATION else _named(graph, "relation", relation),
        "tail": _named(graph, graph.namespace("tail"), tail),
    }


def _rows(graph: LinkPredictor, names: dict[str, Any]) -> list[int]:
    spaces = graph.namespace("head"), "relation", graph.namespace("tail")
    return [
        graph.model.vocabulary.row(space, names[role]) if role in names else NO_RELATION
        for role, space in zip(ROLES, spaces, strict=True)
    ]


def _query_kind(spec: Any) -> list[str]:
    if spec.kind == "links":
        return [] if spec.reverse or spec.relations else ["user", "items"]
    if spec.documents:
        return ["documents"]
    return ["text" if spec.pairing in ("input-label", "window") else "items"]


def describe(served: Served) -> Description:
    """When the model was loaded, and what it can be asked."""
    model = served.model
    graphs = [task for task in only(LinkPredictor, model.tasks).values() if task.spec.reverse]
    relations = graphs[0].relations.tolist() if graphs else []
    kinds = [kind for spec in model.specs.values() for kind in _query_kind(spec)]
    return {
        "loaded": served.loaded,
        "dim": model.dim,
        "graph": bool(graphs) and model.has_known,
        "relations": [_named(graphs[0], "relation", row) for row in relations],
        "queries": [*dict.fromkeys(kinds), "name"],
        "decisions": str(served.decisions.path),
    }


class Find(Question):
    """The entities with some text in their label or name, the shortest first."""

    path = "/find"

    text: Annotated[str, Field(min_length=1, max_length=200)]
    k: K = 10

    def reply(self, served: Served) -> Matches:
        model, found = served.model, list[int]()
        namespace = (graph := _graph(model)).namespace("head")
        for texts in filter(None, [model.labels.get(namespace), model.vocabulary.names[namespace]]):
            has = pc.match_substring(texts, self.text, ignore_case=True).fill_null(False)
            places = np.flatnonzero(to_numpy(has))
            lengths = to_numpy(pc.binary_length(texts.take(places)))
            found += places[np.argsort(lengths, kind="stable")[: self.k]].tolist()
        start, best = model.vocabulary.spans[namespace].start, [*dict.fromkeys(found)][: self.k]
        return {"matches": [_named(graph, namespace, start + place) for place in best]}


class Facts(Question):
    """The facts about an entity that the model has learned."""

    path = "/facts"

    entity: Name
    k: K = 200

    def reply(self, served: Served) -> KnownFacts:
        graph, known = _graph(served.model), served.model.known
        row = served.model.vocabulary.row(graph.namespace("head"), self.entity)
        about = slice(*known.queries.searchsorted([row << 32, (row + 1) << 32]))
        links = known.links.take(about).take(known.learned[about])
        relations, facts = set(graph.relations.tolist()) or {NO_RELATION}, []
        for relation, other in zip(links.relation.tolist(), links.right.tolist(), strict=True):
            if relation in relations:
                facts.append((row, relation, other))
            elif graph.forward(relation) in relations and other != row:
                facts.append((other, graph.forward(relation), row))
        return {"facts": [_fact(graph, *fact) for fact in facts[: self.k]], "total": len(facts)}


class Discoveries(Question):
    """The likeliest new facts, of the whole graph or about one entity, with any verdicts."""

    path = "/discover"

    entity: Name | None = None
    relation: Name | None = None
    k: K = 100

    def _of_graph(self, graph: LinkPredictor, served: Served) -> list[dict[str, Any]]:
        relations = [self.relation] if self.relation else None
        step = Discover(k=MOST_K, relations=relations, evidence=False, task=graph.name)
        with served.discovering:  # the search is slow, so it is made once
            if self.relation not in served.discoveries:
                served.discoveries[self.relation] = step.find(served.model)[0]
        return served.discoveries[self.relation][: self.k].to_pylist()

    def _of_entity(self, graph: LinkPredictor, model: Model) -> list[dict[str, Any]]:
        """Predicts for each role that the entity fits, which is far quicker than `Discover`."""
        row = model.vocabulary.row(graph.namespace("head"), self.entity)
        relations = graph.relations if graph.spec.relations else graph.targets
        if self.relation:
            relations = np.intersect1d(relations, model.vocabulary.row("relation", self.relation))
        found = []
        for given, sought in _ENDS[: 1 if graph.spec.symmetric else 2]:
            fit = [r for r in relations.tolist() if graph.types.fit(np.array([row]), r, given)[0]]
            queries: dict[str, Any] = {given: [self.entity] * len(fit)}
            if graph.spec.relations:
                queries["relation"] = graph.relation_names(np.array(fit, np.int32))
            if fit:
                table = model.predict_many(queries, k=self.k, task=graph.name)
                table = table.filter(table["name"].is_valid())
                found += table.rename_columns({"name": sought}).to_pylist()
        if not graph.is_reranked:  # the vectors' scores compare only within a query
            facts = [[fact[role] for role in ROLES if role in fact] for fact in found]
            for fact, score in zip(found, model.score(facts, graph.name).tolist(), strict=True):
                fact["score"] = score
        return sorted(found, key=lambda fact: -fact["score"])[: self.k]

    def reply(self, served: Served) -> PredictedFacts:
        graph = _graph(served.model)
        rows = (
            self._of_entity(graph, served.model) if self.entity else self._of_graph(graph, served)
        )
        verdicts: dict[Any, Verdict] = served.decisions.read()
        return {
            "facts": [
                {
                    **_fact(graph, *_rows(graph, row)),
                    "score": row["score"],
                    "probability": row.get("probability"),
                    "decision": verdicts.get(tuple(row.get(role) for role in ROLES)),
                }
                for row in rows
            ]
        }


class Decide(Question):
    """Saves a verdict on a fact in the `decisions` file."""

    path = "/decide"

    head: Name
    relation: Name
    tail: Name
    decision: Verdict | None
    """null takes the verdict back."""

    def reply(self, served: Served) -> Recorded:
        graph = _graph(served.model)
        fact: Any = _fact(graph, *_rows(graph, self.model_dump()))  # as the model spells them
        head, relation, tail = (fact[role]["name"] for role in ROLES)
        served.decisions.record((head, relation, tail), self.decision)
        return {"decision": self.decision}

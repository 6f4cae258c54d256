"""What the API can be asked. Each class is a request's body, and knows its reply."""

from typing import Annotated, Any, ClassVar, cast

import numpy as np
from pydantic import Field

from starflow import StarflowError
from starflow.api import Options
from starflow_plugins.links.score import judged
from starflow_plugins.serve.batching import predict_all
from starflow_plugins.serve.replies import (
    Answers,
    Explanation,
    Results,
    Scores,
    Vectors,
    answers_of,
)
from starflow_plugins.serve.served import Served

MOST_BYTES, MOST_K, MOST_ROWS, MOST_ANSWERS = 2**22, 1000, 1000, 100_000
Name = Annotated[str, Field(min_length=1, max_length=4096)]
K = Annotated[int, Field(ge=1, le=MOST_K)]


class Question(Options):
    """The body of a POST to `path`. The return type of `reply` goes into the description."""

    path: ClassVar[str]

    def reply(self, served: Served) -> Any:
        raise NotImplementedError


class Query(Options):
    """Two of head, relation and tail (in a network, head alone); text; user, items or both; or
    a node or a vector to label."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None
    text: str | None = None
    user: Name | None = None
    items: list[Name] | None = None
    node: Name | None = None
    vector: Annotated[list[float], Field(min_length=1)] | None = None

    def roles(self) -> dict[str, Any]:
        return self.model_dump(include=set(Query.model_fields), exclude_none=True)


class Settings(Options):
    k: K = 10
    """How many answers."""
    keep_known: bool = False
    """Whether known answers are listed too."""
    threshold: float | None = None
    """The least probability of an answer."""
    among: list[Name] | None = None
    """The only candidates."""
    documents: list[str] | None = None
    """The documents to search with `text`."""
    task: Name | None = None
    """The task to ask, where several could answer."""

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(include=set(Settings.model_fields), exclude_none=True)


class Predict(Settings, Query, Question):
    """The best answers to one query, best first."""

    path = "/predict"

    async def reply(self, served: Served) -> Answers:
        result: Any = await served.batcher.predict(self.roles(), self.arguments())
        if "error" in result:
            raise StarflowError(result["error"])
        return result


class PredictMany(Settings, Question):
    """A result for each query: its answers, or what is wrong with it."""

    path = "/predict_many"

    queries: Annotated[list[Query], Field(max_length=MOST_ROWS)]

    def reply(self, served: Served) -> Results:
        if self.k * len(self.queries) > MOST_ANSWERS:
            raise StarflowError(f"k times the queries is past the limit of {MOST_ANSWERS:,}")
        queries = [query.roles() for query in self.queries]
        return {"results": predict_all(served.model, queries, self.arguments())}


class Score(Question):
    """A score for each fact and, if the model has them, a probability."""

    path = "/score"

    facts: Annotated[
        list[Annotated[list[Name], Field(min_length=2, max_length=3)]],
        Field(min_length=1, max_length=MOST_ROWS),
    ]
    """Each is [head, relation, tail] or, in a network, [head, tail]."""
    task: Name | None = None

    def reply(self, served: Served) -> Scores:
        scores, probabilities = judged(served.model, self.facts, self.task)
        if np.isnan(probabilities).any():
            return {"scores": scores.tolist()}
        return {"scores": scores.tolist(), "probabilities": probabilities.tolist()}


class Explain(Question):
    """The rules, paths and similar known facts behind a fact."""

    path = "/explain"

    head: Name
    relation: Name | None = None
    tail: Name
    k: K = 5
    task: Name | None = None

    def reply(self, served: Served) -> Explanation:
        return cast(Explanation, served.model.explain(**self.model_dump()).as_json())


class Neighbors(Question):
    """The names nearest to one, by cosine."""

    path = "/neighbors"

    name: Name
    k: K = 10
    namespace: Name | None = None

    def reply(self, served: Served) -> Answers:
        return answers_of(served.model.neighbors(**self.model_dump()))


class Embed(Question):
    """A vector for each of some `texts`, or of some `names`."""

    path = "/embed"

    texts: Annotated[list[str], Field(min_length=1, max_length=MOST_ROWS)] | None = None
    names: Annotated[list[Name], Field(min_length=1, max_length=MOST_ROWS)] | None = None
    namespace: Name | None = None
    """Of the names."""
    task: Name | None = None
    """The task that reads the texts."""

    def reply(self, served: Served) -> Vectors:
        if bool(self.texts) == bool(self.names):
            raise StarflowError("give either `texts` or `names`")
        if self.texts:
            return {"vectors": served.model.embed(self.texts, self.task).tolist()}
        return {"vectors": served.model.vectors(self.names, self.namespace).tolist()}

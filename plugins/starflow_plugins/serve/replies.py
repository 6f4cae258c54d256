"""The shapes of the API's replies, for its description. A number that is not finite is null."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Answer(TypedDict):
    name: str
    score: float | None
    probability: float | None
    label: str | None


class Answers(TypedDict):
    answers: list[Answer]
    note: NotRequired[str]  # what was amiss with the query, such as an unknown user


class Failure(TypedDict):
    error: str


class Results(TypedDict):
    results: list[Answers | Failure]


class Scores(TypedDict):
    scores: list[float | None]
    probabilities: NotRequired[list[float]]


class Vectors(TypedDict):
    vectors: list[list[float]]


class Reason(TypedDict):
    path: str
    rule: str
    entities: list[str]
    steps: list[tuple[str, bool]]
    paths: int
    confidence: float
    support: int


class Explanation(TypedDict):
    fact: str
    score: float | None
    probability: float | None
    known: bool
    reasons: list[Reason]
    similar: list[str]


def answers_of(predictions: list[Any]) -> Answers:
    found: Answers = {"answers": [each._asdict() for each in predictions]}
    if predictions and predictions[0].note:
        found["note"] = predictions[0].note
    return found

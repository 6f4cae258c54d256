"""The options that the core takes: how a pair is scored, and what training minimises."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from starflow.core.operators import OPERATORS
from starflow.errors import unknown
from starflow.options import Count, NonNegative, Options, Positive, Share

Pairing = Literal["input-label", "rest-one", "one-rest", "one-one", "first-second", "window"]
Method = Literal["adagrad", "adagrad-row", "sgd"]


def _operator(name: str) -> str:
    if name not in OPERATORS:
        raise ValueError(str(unknown("operator", name, OPERATORS)))
    return name


class Scoring(Options):
    """How two sides make a score."""

    operator: Annotated[str, AfterValidator(_operator), WithJsonSchema({"enum": [*OPERATORS]})] = (
        "complex"
    )
    """How a relation acts on the left side. `conjugate` is `complex` turning the other way."""
    similarity: Literal["dot", "cosine"] = "dot"
    """How the two sides are compared."""
    power: NonNegative = 0.0
    """Under `dot`, a side's sum is divided by its size to this power."""
    temperature: Positive = 1.0
    """Scores are divided by this."""


class Objective(Scoring):
    """What one task trains for, and how."""

    weight: NonNegative = 1.0
    """The task's share of the loss. 0 leaves the task out of training."""
    loss: Literal["softmax", "hinge"] = "softmax"
    """The loss over the true answer and the negatives."""
    margin: NonNegative = 0.05
    """The lead that `hinge` asks of the true answer."""
    max_violations: Count = 10
    """`hinge` averages over the first so many negatives that break the margin."""
    negatives: Count = 256
    """Negatives drawn for each chunk. `softmax` takes all candidates when they are no more."""
    frequency_power: NonNegative = 0.5
    """Negatives are drawn by their frequency to this power."""
    correct_sampling: bool = True
    """Whether `softmax` takes the log of a negative's expected draws off its score."""
    gradient: Literal["exact", "original"] = "exact"
    """`original` ignores the division of a side's sum, as the original StarSpace does."""
    regularizer: Literal["n3", "l2"] = "n3"
    """The penalty on the vectors of each example: cubes or squares."""
    regularization: NonNegative = 0.0
    """The penalty's weight. Presets find it by short probes on validation data."""
    dropout: Share = 0.0
    """The chance that a feature of the left side is left out of an example."""
    right_dropout: Share = 0.0
    """The same for the right side."""
    sample: Count = 32
    """The most members that a side takes from one record."""
    pairs: Literal["member", "record"] = "member"
    """An epoch draws one pair for each member, or one for each record."""
    batch: Annotated[int, Field(ge=1, le=2**20)] = 1024
    """Examples in a step."""
    chunk: Count = 2**20
    """Examples of a step that share their negatives."""
    learning_rate: Positive = 0.3
    """The rate at the start. It falls evenly to `final_rate`."""
    final_rate: NonNegative = 0.0
    """The rate at the end."""

"""The options that the core takes: how a pair is scored, and what training minimises."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from starflow.core.operators import OPERATORS
from starflow.errors import unknown
from starflow.options import Count, NonNegative, Options, Positive, Share

Pairing = Literal["input-label", "rest-one", "one-rest", "one-one", "first-second", "window"]
"""The ways to turn a record into a training example: a query and its answer."""
Method = Literal["adagrad", "adagrad-row", "sgd"]


def _operator(name: str) -> str:
    if name not in OPERATORS:
        raise ValueError(str(unknown("operator", name, OPERATORS)))
    return name


class Scoring(Options):
    """How a query (the left side) and a candidate answer (the right side) are scored."""

    operator: Annotated[str, AfterValidator(_operator), WithJsonSchema({"enum": [*OPERATORS]})] = (
        "complex"
    )
    """How a relation transforms the head: `add` is as in TransE, `diagonal` as in DistMult, and
    `complex` as in ComplEx. `conjugate` is `complex` with the relation's conjugate."""
    similarity: Literal["dot", "cosine"] = "dot"
    """How the query's vector is compared with a candidate's."""
    power: NonNegative = 0.0
    """With `dot`, a bag's summed vector is divided by its size to this power; 1 gives the mean."""
    temperature: Positive = 1.0
    """Scores are divided by this, so a lower value sharpens the softmax."""


class Objective(Scoring):
    """The loss, negative sampling and learning rate of one task."""

    weight: NonNegative = 1.0
    """Multiplies the task's loss. 0 leaves the task out of training."""
    loss: Literal["softmax", "hinge"] = "softmax"
    """`softmax` is cross-entropy over the answer and its negatives; `hinge` is a margin loss."""
    margin: NonNegative = 0.05
    """With `hinge`, how much higher than each negative the true answer should score."""
    max_violations: Count = 10
    """With `hinge`, the most negatives inside the margin that one example learns from."""
    negatives: Count = 256
    """Negatives for each example. If there are no more candidates than this, `softmax` uses all."""
    shared_answers: Annotated[int, Field(ge=1, le=16)] = 1
    """With `softmax`, up to this many answers of one query are trained together, against one set of
    the negatives' scores. More are faster, and fewer rank a little better."""
    frequency_power: NonNegative = 0.5
    """Negatives are sampled in proportion to their frequency to this power; 0 is uniform."""
    correct_sampling: bool = True
    """Whether `softmax` corrects for how often each negative is sampled (the log-Q correction)."""
    correct_answers: bool = False
    """Whether that correction is also made to the true answer. It keeps popular answers on top,
    which helps ratings, and graphs whose negatives are a tiny share of the entities."""
    gradient: Literal["exact", "original"] = "exact"
    """With `original`, the gradient ignores that bags are normalised, as in StarSpace's code."""
    regularizer: Literal["n3", "l2"] = "n3"
    """The penalty on each example's vectors: `n3` sums cubed magnitudes, and `l2` squared ones."""
    regularization: NonNegative = 0.0
    """The weight of `regularizer`. Some presets tune it in short runs on validation data."""
    dropout: Share = 0.0
    """The probability of dropping each feature of the query from a training example."""
    right_dropout: Share = 0.0
    """The probability of dropping each feature of the answer from a training example."""
    sample: Count = 32
    """The most members of a record (items of a basket, say) sampled for one side of an example."""
    pairs: Literal["member", "record"] = "member"
    """Whether an epoch makes an example for each member of a record, or just one for the record."""
    coverage: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the task's examples that an epoch trains. Each epoch draws its own, and
    weighs them up to make good the others."""
    batch: Annotated[int, Field(ge=1, le=2**20)] = 1024
    """The number of examples in each gradient step."""
    chunk: Count = 2**20
    """How many queries of a batch share one sample of negatives."""
    learning_rate: Positive = 0.3
    """The learning rate at the start. It falls linearly to `final_rate`."""
    final_rate: NonNegative = 0.0
    """The learning rate at the end of training."""

"""The base of everything that users set, and the options that the C core takes."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

STRINGS = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}

Count = Annotated[int, Field(ge=1, le=2**30)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
Words = Annotated[list[str], Listed, WithJsonSchema(STRINGS)]  # a list, or its only item
MOST_PARTS = 256
Pairing = Literal["input-label", "rest-one", "one-rest", "one-one", "first-second", "window"]
Method = Literal["adagrad", "adagrad-row", "sgd"]


class Options(BaseModel):
    """Typed fields, each described by the string below it."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,  # most commands use few of these classes
    )

    @classmethod
    def part_of(cls, other: "Options") -> Self:
        """These options alone, from a class that extends them."""
        return cls(**other.model_dump(include=set(cls.model_fields)))


class Scoring(Options):
    """How two sides make a score."""

    operator: Literal["add", "diagonal", "complex", "conjugate"] = "complex"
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


class Plan(Options):
    """Everything that training needs to know, beside the data and the seed."""

    dim: Annotated[int, Field(ge=1, le=2**16)] = 256
    """Numbers in a vector. Under `complex`, two of them make one complex number."""
    epochs: Count = 10
    """Passes over the data."""
    patience: Count = 3
    """Training stops after so many validations in a row that are clearly below the best."""
    optimizer: Method = "adagrad"
    """`adagrad` keeps one sum a number, and `adagrad-row` one a row."""
    initial_sum: NonNegative = 0.0
    """What Adagrad's sums start from. Above 0, rare names move less far than frequent ones."""
    max_norm: NonNegative = 0.0
    """The cap on the length of a row of the left table; 0 for none."""
    init_scale: NonNegative = 0.01
    """The standard deviation of the numbers at the start."""
    init_identity: NonNegative = 0.0
    """At 1, relations start as the identity. A huge graph then learns from one or two epochs, but
    with more, random relations rank far better."""
    tables: Literal["shared", "separate"] = "shared"
    """Whether a name has one vector, or one for each side."""
    emphasis: Annotated[int, Field(ge=1, le=100)] = 1
    """After a start from a model, how often an epoch trains each fact that is new to it."""
    partitions: Annotated[int, Field(ge=1, le=MOST_PARTS)] | None = None
    """Parts on disk to split the entities into. By default 1, unless they would not fit."""
    max_seconds: Positive | None = None
    """Training stops after the first epoch to end later than this."""
    tasks: dict[str, Objective] = {}
    """Options for single tasks, by name. They win over those beside them."""

"""The options of training."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from starflow.core import Method, Objective
from starflow.model.embeddings import Embeddings
from starflow.options import Count, NonNegative, Options, Positive

MOST_PARTS = 256


class TrainSettings(Options):
    """Everything that training needs to know, beside the data and the seed."""

    dim: Annotated[int, Field(ge=1, le=2**16)] = 256
    """The number of dimensions of a vector. With `complex`, each two make one complex number."""
    epochs: Count = 10
    """The number of passes over the training data."""
    patience: Count = 3
    """Stops training after this many validations in a row score clearly below the best one."""
    optimizer: Method = "adagrad"
    """`adagrad` keeps an accumulator for each number; `adagrad-row` saves memory with one a row."""
    initial_sum: NonNegative = 0.0
    """The starting value of Adagrad's accumulators. A higher one damps rare names' updates."""
    max_norm: NonNegative = 0.0
    """Caps the length of each vector (with separate `tables`, each query vector); 0 for no cap."""
    init_scale: NonNegative = 0.01
    """The standard deviation of the random initial vectors."""
    init_identity: NonNegative = 0.0
    """1 initialises relations as the identity, which can help a run of only one or two epochs. With
    more epochs, random initialisation (0) ranks far better."""
    tables: Literal["shared", "separate"] = "shared"
    """With `separate`, a name has one vector for use in queries and another as an answer."""
    emphasis: Annotated[int, Field(ge=1, le=100)] = 1
    """With `start_from`, how many times an epoch repeats each fact that is new to the model."""
    partitions: Annotated[int, Field(ge=1, le=MOST_PARTS)] | None = None
    """Splits the entities into this many parts on disk. By default 1, if the model fits memory."""
    max_seconds: Positive | None = None
    """A time limit. Training finishes the epoch in which it is reached, and then stops."""
    lexical: Annotated[float, Field(ge=0, le=1)] | None = None
    """In search, the share of a document's score that comes from BM25, and not from the vectors.
    By default it is fitted on the validation documents. Without any, it is 0.9 for the pairing
    `input-label` and 0.5 for the others."""
    calibrate: bool = True
    """Whether the probabilities of labels get a temperature, fitted on the validation texts."""
    tasks: dict[str, Objective] = {}
    """Options that apply to one task only, by its name: {friends: {weight: 0.1}}."""

    @property
    def table_count(self) -> int:
        return 2 if self.tables == "separate" else 1

    def shortened(self) -> Self:
        """For teaching a trained model some more facts."""
        return self.model_copy(update={"epochs": math.ceil(self.epochs / 8), "emphasis": 4})


Preset = Literal["fast", "balanced", "best", "starspace"]


class TrainOptions(Objective, TrainSettings):
    """The training options that a user sets. The preset chooses those that are not set."""

    preset: Preset = "balanced"
    """Chooses the options that you do not set. `fast`, `balanced` and `best` trade time for
    quality, and adapt to the data. `starspace` is the paper's model."""
    workers: Annotated[int, Field(ge=1, le=MOST_PARTS // 2)] = 1
    """How many local processes train `partitions` in parallel, through Dask."""
    scheduler: str | None = None
    """The address of a Dask scheduler to train on. Its workers must share the run folder."""

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def leaves_open(self, task: str) -> bool:
        """Whether the weight of a task's regulariser is the preset's to choose."""
        chosen = self.model_fields_set | self.tasks.get(task, self).model_fields_set
        return "regularization" not in chosen

    def inheriting(self, earlier: Embeddings, tasks: Iterable[str]) -> dict[str, Any]:
        """More data for the same tasks needs only a short run with the earlier settings."""
        given, inherited = self.given(), {"dim": earlier.dim}
        if "preset" in given or not earlier.settings:
            return inherited | given
        if earlier.specs.keys() & tasks:
            settings = TrainSettings.model_validate(earlier.settings)
            settings = settings if settings.emphasis > 1 else settings.shortened()
            inherited = settings.model_dump(exclude={"partitions"})
        options = given.setdefault("tasks", {})
        for name, old in earlier.settings["tasks"].items():
            options[name] = {k: v for k, v in old.items() if k not in given} | options.get(name, {})
        return inherited | given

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
    """Options for single tasks, by name, such as {friends: {weight: 0.1}}."""

    @property
    def table_count(self) -> int:
        return 2 if self.tables == "separate" else 1

    def shortened(self) -> Self:
        """For teaching a trained model some more facts."""
        return self.model_copy(update={"epochs": math.ceil(self.epochs / 8), "emphasis": 4})


Preset = Literal["fast", "balanced", "best", "starspace"]


class TrainOptions(Objective, TrainSettings):
    """What a user sets. The preset chooses the rest."""

    preset: Preset = "balanced"
    """`fast`, `balanced` and `best` adapt to the data. `starspace` is the paper's model."""
    workers: Annotated[int, Field(ge=1, le=MOST_PARTS // 2)] = 1
    """Processes of a local Dask cluster, which train buckets of `partitions` side by side."""
    scheduler: str | None = None
    """The address of your own Dask scheduler. Its workers must see the run folder."""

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

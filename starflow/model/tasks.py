"""A model's tasks by name, and which of them a question goes to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.data.dataset import only
from starflow.errors import StarflowError, unknown
from starflow.model.embeddings import Embeddings
from starflow.model.link_predictor import LinkPredictor
from starflow.model.record_predictor import RecordPredictor

Test = Callable[[Any], object]


class Learners(NamedTuple):
    """The tasks that take relations, and which of them answers for each relation."""

    tasks: list[LinkPredictor]
    first_row: int
    numbers: Array  # by relation, between two for the rows outside; len(tasks) stands for none

    def of(self, relations: Array) -> Array:
        return self.numbers.take(relations - (self.first_row - 1), mode="clip")


class Tasks(dict[str, LinkPredictor | RecordPredictor]):
    def __init__(self, model: Embeddings) -> None:
        self.model = model
        self._learners: dict[str | None, Learners] = {}
        kinds: dict[str, Any] = {"links": LinkPredictor, "records": RecordPredictor}
        super().__init__({n: kinds[spec.kind](model, n, spec) for n, spec in model.specs.items()})

    def first(self, name: str | None, need: str, *tests: Test, kind: str | None = None) -> Any:
        """The task so named or, without a name, the first whose spec passes the earliest test.
        `need` ends the message "this model cannot ..."."""
        if name is not None and name not in self:
            raise unknown("task", name, self)
        for test in tests or [bool]:
            for task in self.values():
                if name in (None, task.name) and kind in (None, task.spec.kind) and test(task.spec):
                    return task
        raise StarflowError(f"{f'the task {name}' if name else 'this model'} cannot {need}")

    def links(self, name: str | None, need: str = "predict links", *tests: Test) -> LinkPredictor:
        return self.first(name, need, *tests, kind="links")

    def records(self, name: str | None, need: str = "read text", *tests: Test) -> RecordPredictor:
        return self.first(name, need, *tests, kind="records")

    def by_relation(self, name: str | None) -> Learners:
        """A relation goes to the task so named or, without a name, the first that learned it."""
        if name not in self._learners:
            self.links(name, "take a relation", lambda spec: spec.relations)
            span = self.model.vocabulary.spans["relation"]
            tasks = [t for t in only(LinkPredictor, self).values() if name in (None, t.name)]
            numbers = np.full(len(span) + 2, len(tasks))
            for number, task in reversed(list(enumerate(tasks))):
                numbers[task.relations - span.start + 1] = number
            self._learners[name] = Learners(tasks, span.start, numbers)
        return self._learners[name]

    @property
    def read_text(self) -> bool:
        return any(task.spec.kind == "records" for task in self.values())

"""All that a trained model consists of, and that its files hold."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from starflow import machine
from starflow.arrays.blockwise import Array
from starflow.core import EmbeddingTable
from starflow.data.names import Names
from starflow.display import shortened
from starflow.errors import StarflowError
from starflow.model.answers import Answers
from starflow.model.known import KnownFacts
from starflow.model.rescoring import Rescorer
from starflow.model.specs import FeatureSpec, LinkSpec, RecordSpec
from starflow.model.vocabulary import Vocabulary


def _given(value: Any) -> Any:
    return value


@dataclass(eq=False, repr=False)
class Embeddings:
    """Finished vectors by name, and what each task needs to answer as it was trained."""

    vocabulary: Vocabulary
    table: EmbeddingTable
    specs: dict[str, LinkSpec | RecordSpec] = field(default_factory=dict)
    feature_specs: list[FeatureSpec] = field(default_factory=list)
    answers: dict[str, Array] = field(default_factory=dict)  # a task's rows, if not its namespace
    labels: dict[str, Names] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # the train step's, resolved
    notes: dict[str, Any] = field(default_factory=dict)  # JSON that steps keep with the model
    arrays: dict[str, Array] = field(default_factory=dict)  # and arrays that they keep
    rescorers: list[Callable[[Any], Rescorer | None]] = field(default_factory=list)
    # These are large, and are read only when needed.
    read_known: Callable[[], KnownFacts] | None = None
    read_records: Callable[[], Array] = partial(np.empty, 0, np.uint64)  # noqa: RUF009
    accumulators: Callable[[], Array] | None = None
    threads: int = field(default_factory=machine.cores)
    path: Path | None = None  # the file that it came from
    format: int | None = None  # of that file, if it is starflow's

    def __repr__(self) -> str:
        sizes = [f"{len(self.vocabulary.spans[n]):,} {n}" for n in self.vocabulary.namespaces]
        return f"<starflow.Model: dim {self.dim}; {', '.join(sizes)}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds no caches, and no open files."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        for name in ("read_known", "read_records", "accumulators"):
            state[name] = state[name] and partial(_given, state[name]())
        return state

    @property
    def dim(self) -> int:
        """The number of numbers in a vector."""
        return self.table.dim

    @property
    def has_known(self) -> bool:
        return self.read_known is not None

    @cached_property
    def known(self) -> KnownFacts:
        if self.read_known is None:
            raise StarflowError(
                "this model came without its known facts (the .known.safetensors file beside it), "
                "so it cannot leave them out; restore that file, or ask to keep known answers "
                "(--keep-known, keep_known=True)"
            )
        return self.read_known()

    @cached_property
    def learned_records(self) -> Array:
        """The sorted fingerprints of the records that it was trained on, and of the held-out facts
        that a step was fitted to."""
        return self.read_records()

    @cached_property
    def recommenders(self) -> dict[str, Any]:
        """By task, what has been worked out for new users."""
        return {}

    def add_learned(self, fingerprints: Array) -> None:
        self.learned_records = np.union1d(self.learned_records, fingerprints)
        self.read_records = partial(_given, self.learned_records)

    def knows_what_it_learned(self, task: str) -> bool:
        return self.has_known and self.specs[task].traceable

    @property
    def namespace(self) -> str:
        """The namespace that is meant when none is given: the first task's entities or words."""
        for spec in self.specs.values():
            has_words = spec.kind == "records" and spec.namespaces[0] in self.vocabulary.spans
            return spec.namespaces[0 if has_words else 1]
        return self.vocabulary.namespaces[0]

    def rows(self, names: Any, namespace: str | None) -> tuple[str, Array]:
        """Without a namespace, the main one, or else the first that has all the names."""
        others = [] if namespace else self.vocabulary.namespaces
        namespace = namespace or self.namespace
        self.vocabulary.span(namespace)
        for each in dict.fromkeys([namespace, *others]):
            if ((rows := self.vocabulary.lookup(each, names)) >= 0).all():
                return each, rows
        return namespace, self.vocabulary.require(namespace, names)

    def named(
        self, namespace: str, rows: Array, scores: Array, probabilities: Array | None = None
    ) -> Answers:
        """Rows of one namespace, or -1, as answers."""
        places = np.maximum(rows - self.vocabulary.spans[namespace].start, -1)
        names = self.vocabulary.names[namespace]
        return Answers(names, places, scores, probabilities, self.labels.get(namespace))

    def readable(self, row: int) -> str:
        """A row's label or, without one, its name with any prefix that shortens it."""
        vocabulary = self.vocabulary
        namespace, span = next(item for item in vocabulary.spans.items() if row in item[1])
        label = namespace in self.labels and self.labels[namespace][row - span.start].as_py()
        name = vocabulary.names[namespace][row - span.start].as_py()
        return label or shortened(name, vocabulary.prefixes)


UNTRACEABLE = (
    "there is no record of what this model learned, so nothing can be called held out. It lacks "
    "its .known.safetensors file, or started from vectors without one, or was not trained by this "
    "version of starflow"
)
"""The message that says why a model without a record of its training data is not evaluated."""

"""The numbers that training moves, and where they start: at random, or from an earlier model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from starflow import core, machine
from starflow.arrays.blockwise import Array
from starflow.core import Scoring
from starflow.data.dataset import Data
from starflow.errors import StarflowError
from starflow.model.model import Model
from starflow.model.vocabulary import REVERSE, Vocabulary
from starflow.training.settings import TrainSettings
from starflow.training.training_set import TrainingSet
from starflow.training.vocabulary_builder import VocabularyBuilder

EXAMPLE_BYTES = 80  # for a task's examples, their copies in a bucket, and sorting them by query


@dataclass(frozen=True)
class WarmStart:
    """An earlier model. Names are matched; with `freeze`, those that it has do not move. With
    `keep_known`, the data adds to its known facts, rather than taking their place."""

    model: Model
    freeze: bool = False
    keep_known: bool = False

    @classmethod
    def of(
        cls, model: Model, freeze: bool, data: Mapping[str, Data], keep_known: bool = False
    ) -> Self:
        """Bare vectors have no namespaces, so each goes to its name in any namespace of `data`."""
        if not model.specs:
            (given,) = model.vocabulary.names.values()
            wanted = VocabularyBuilder(data, None).vocabulary
            found = {n: np.flatnonzero(wanted.find(n, given) >= 0) for n in wanted.namespaces}
            rows = np.concatenate(list(found.values()))
            if not len(rows):
                raise StarflowError("no name of the vectors to start from is in the data")
            vocabulary = Vocabulary({n: given.take(places) for n, places in found.items()})
            model = Model(
                vocabulary, core.EmbeddingTable(model.table.vectors[rows], model.dim, len(rows)), {}
            )
        return cls(model, freeze, keep_known)


def bytes_needed(training_set: TrainingSet, settings: TrainSettings, copies: int) -> int:
    """For the table, `copies` of it, the optimiser's accumulators and the largest step."""
    row = 4 * core.stride_of(settings.dim)
    table = row * training_set.vocabulary.rows * settings.table_count
    steps = [0]
    for name, o in settings.tasks.items():
        task = training_set.tasks[name]
        batch = min(o.batch, task.records.examples(o))
        negatives = min(o.negatives, len(task.candidates)) if o.loss == "softmax" else o.negatives
        chunks = -(-batch // o.chunk)
        steps.append(row * (4 * batch + (3 + chunks) * negatives) + 4 * batch // chunks * negatives)
    return table * (1 + copies + (settings.optimizer == "adagrad")) + max(steps)


def grouping_bytes(training_set: TrainingSet, settings: TrainSettings) -> int:
    """What a trainer needs while it groups its examples by query."""
    shared = [name for name, o in settings.tasks.items() if o.shared_answers > 1]
    return EXAMPLE_BYTES * sum(len(training_set.tasks[n].records.members.items) for n in shared)


def require_memory(training_set: TrainingSet, settings: TrainSettings, copies: int) -> None:
    need = bytes_needed(training_set, settings, copies) + grouping_bytes(training_set, settings)
    have = machine.memory()
    if need > have:
        raise StarflowError(
            f"training {training_set.vocabulary.rows:,} names at dim {settings.dim} needs about "
            f"{need / 1e9:,.1f} GB, and this process may use {have / 1e9:,.1f} GB; lower `dim`, "
            "`batch` or `negatives`, or set `optimizer: adagrad-row` or `shared_answers: 1`"
        )


def randomize(rows: Array, settings: TrainSettings, random: np.random.Generator) -> None:
    """Uniform numbers are several times quicker to draw than normal ones, and serve as well."""
    random.random(out=rows, dtype=np.float32)
    rows -= 0.5
    rows *= settings.init_scale * 12**0.5
    rows[:, settings.dim :] = 0


def initialize_to_identity(relations: Array, settings: TrainSettings, task: str) -> None:
    identity = np.resize(core.OPERATORS[settings.tasks[task].operator].identity, settings.dim)
    relations[:, : settings.dim] += settings.init_identity * identity.astype(np.float32)


def accumulators_for(vectors: Array, settings: TrainSettings) -> Array:
    shape = core.Optimizer.shape(settings.optimizer, vectors.shape)
    accumulators = (
        core.zeros(*shape) if settings.optimizer == "adagrad" else np.zeros(shape, np.float32)
    )
    if settings.initial_sum:
        accumulators[:] = settings.initial_sum
    return accumulators


class Parameters:
    def __init__(
        self, training_set: TrainingSet, settings: TrainSettings, seed: int, start: WarmStart | None
    ) -> None:
        rows, tables = training_set.vocabulary.rows, settings.table_count
        self.vectors = core.zeros(rows * tables, settings.dim)
        self.accumulators = accumulators_for(self.vectors, settings)
        self.table = core.EmbeddingTable(self.vectors, settings.dim, rows, training_set.features)
        self.frozen: Array | None = None
        self.cold = False  # whether trained vectors came without their accumulators
        self._randomize(training_set, settings, seed)
        if start is not None:
            self._inherit(training_set, start)

    def _tables(self, array: Array) -> Array:
        return array.reshape(-1, self.table.rows, array.shape[1])

    def _randomize(self, training_set: TrainingSet, settings: TrainSettings, seed: int) -> None:
        """N-grams start at zero, as most are rare; so do names that only features describe."""
        random, spans = np.random.default_rng([seed, 0]), training_set.vocabulary.spans
        related = [name for name, task in training_set.tasks.items() if task.kind == "triples"]
        for table in self._tables(self.vectors):
            for namespace, span in spans.items():
                if namespace == REVERSE or not namespace.startswith("~"):
                    randomize(table[span.start : span.stop], settings, random)
                if related and namespace in ("relation", REVERSE):
                    initialize_to_identity(table[span.start : span.stop], settings, related[0])
            table[training_set.described_only] = 0

    def _inherit(self, training_set: TrainingSet, start: WarmStart) -> None:
        earlier, rows = start.model, start.model.vocabulary.map_to(training_set.vocabulary)
        if earlier.dim != self.table.dim:
            raise StarflowError(
                f"dim is {self.table.dim}, but `start_from` has {earlier.dim}; leave `dim` out"
            )
        old = earlier.table.vectors.reshape(-1, len(rows), self.table.stride)
        for side, table in enumerate(self._tables(self.vectors)):
            table[rows] = old[min(side, len(old) - 1)]
            if training_set.features is not None and earlier.feature_specs:
                # A finished vector holds its features' sum, which training will add again.
                bare = core.EmbeddingTable(self.vectors, self.table.dim, self.table.rows)
                described = training_set.features.take(rows)
                table[rows] -= bare.embed(described, Scoring(), 1, right=bool(side))
        accumulators = earlier.accumulators() if earlier.accumulators else np.empty((0, 0))
        self.cold = bool(self.accumulators.size) and accumulators.shape != (
            len(self._tables(self.vectors)) * len(rows),
            self.accumulators.shape[1],
        )
        if self.accumulators.size and not self.cold:
            self._tables(self.accumulators)[:, rows] = accumulators.reshape(
                -1, len(rows), accumulators.shape[1]
            )
        if start.freeze:
            self.frozen = np.zeros(self.table.rows, np.uint8)
            self.frozen[rows] = 1

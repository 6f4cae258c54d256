"""Training in rounds of buckets. The rounds depend on the number of parts alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from starflow import core, machine
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.errors import StarflowError
from starflow.model.specs import LinkSpec
from starflow.training.checkpoint import Checkpoint
from starflow.training.loop import Loop
from starflow.training.parameters import (
    EXAMPLE_BYTES,
    WarmStart,
    accumulators_for,
    bytes_needed,
    initialize_to_identity,
    randomize,
)
from starflow.training.partitioned.buckets import SHARED, Bucket, Store, rounds_of
from starflow.training.partitioned.cluster import Cluster
from starflow.training.settings import MOST_PARTS, TrainSettings
from starflow.training.tasks import TrainingTask
from starflow.training.training_set import TrainingSet

_SHARE = 0.4  # the rest is for the names, and for the system to cache parts


def obstacle(
    training_set: TrainingSet, settings: TrainSettings, start: WarmStart | None
) -> str | None:
    """Why this cannot be trained in parts, if so."""
    spec, *others = training_set.specs.values()
    plain = isinstance(spec, LinkSpec) and spec.relations and spec.reverse and not spec.symmetric
    if (
        others
        or not plain
        or len(training_set.vocabulary.names) != 3
        or any(t.redraw for t in training_set.tasks.values())
    ):
        return "`partitions` takes one task of directed triples, without features or walks"
    if start or settings.tables == "separate":
        return "`partitions` takes neither `start_from` nor separate tables"
    return None


def parts_for(
    training_set: TrainingSet, settings: TrainSettings, start: WarmStart | None, workers: int
) -> int:
    """Enough for each worker to have a bucket and, if the whole would not fit, for the buckets at
    work to keep to their share of the memory."""
    if obstacle(training_set, settings, start) and workers == 1:
        return 1
    facts = EXAMPLE_BYTES * len(next(iter(training_set.tasks.values())).records.members)
    have, vectors = machine.memory(), bytes_needed(training_set, settings, 0)
    if bytes_needed(training_set, settings, 1) + facts <= 0.8 * have:
        return 2 * workers if workers > 1 else 1
    for parts in range(2 * workers, MOST_PARTS, 2):
        if workers * 2 / parts * (vectors + facts / (parts - 1)) <= _SHARE * have:
            return parts
    return MOST_PARTS


class PartitionedTraining(Loop):
    """Each round starts from one copy of the relations' vectors, which are averaged after it."""

    def __init__(
        self,
        training_set: TrainingSet,
        settings: TrainSettings,
        seed: int,
        threads: int,
        cluster: Cluster,
        folder: Path,
    ) -> None:
        assert settings.partitions
        vocabulary, task = training_set.vocabulary, next(iter(training_set.tasks.values()))
        entities = len(vocabulary.spans[vocabulary.namespaces[0]])  # their rows come first
        if settings.partitions > entities:
            raise StarflowError(
                f"`partitions` is {settings.partitions}, for only {entities} entities"
            )
        self._schedule = rounds_of(settings.partitions)
        super().__init__(settings, len(self._schedule))
        self._seed, self._threads, self._cluster = seed, threads, cluster
        self._store = Store(
            folder.absolute(), entities, settings.partitions, vocabulary.rows - entities
        )
        self._relations = core.zeros(self._store.relations, settings.dim)
        randomize(self._relations, settings, np.random.default_rng([seed, 0]))
        initialize_to_identity(self._relations, settings, next(iter(training_set.tasks)))
        self._accumulators = accumulators_for(self._relations, settings)
        folder.mkdir(parents=True, exist_ok=True)
        self._partition(task)

    def _partition(self, task: TrainingTask) -> None:
        store, parts, records = self._store, self._store.parts, task.records
        counts = np.zeros(store.entities)
        counts[task.candidates] = task.counts
        for part in range(parts):
            np.save(store.counts(part), counts[part::parts])

        def batch(rows: slice) -> tuple[Array, list[Array]]:
            assert records.inputs is not None and records.relations is not None
            left, right = records.inputs[rows], records.members.items[rows]
            columns = [left // parts, records.relations[rows] - store.entities, right // parts]
            if records.members.weights is not None:
                columns.append(records.members.weights[rows].view(np.int32))
            return left % parts * parts + right % parts, columns

        batches = map(batch, blockwise.blocks(len(records.members)))
        for i, columns in enumerate(blockwise.partitioned(batches, parts**2)):
            np.save(store.facts(*divmod(i, parts)), columns)

    def _round(self, epoch: int, part: int) -> tuple[float, int]:
        version, threads = epoch * self.rounds + part, self._cluster.threads(self._threads)
        self._sweep(version, version - 1)
        buckets = [
            Bucket(self._store, parts, self.settings, self._seed, version, self.rounds, threads)
            for parts in self._schedule[part]
        ]
        self._store.write(SHARED, version, self._relations, self._accumulators)
        losses, examples = zip(*self._run(buckets), strict=True)
        self._merge(buckets)
        return sum(losses), sum(examples)

    def _merge(self, buckets: list[Bucket]) -> None:
        """Each relation takes the mean move of the buckets that moved it."""
        shared = [self._relations, self._accumulators]
        trained, moves = [np.empty_like(a) for a in shared], [np.zeros_like(a) for a in shared]
        movers = np.zeros((len(self._relations), 1), np.float32)
        for bucket in buckets:
            self._store.read(bucket.copy, bucket.version + 1, *trained)
            movers += (trained[0] != self._relations).any(axis=1, keepdims=True)
            for move, after, before in zip(moves, trained, shared, strict=True):
                move += after - before
        for array, move in zip(shared, moves, strict=True):
            array += move / movers.clip(min=1)

    def _sweep(self, *kept: int) -> None:
        for path in self._store.folder.glob("part.*"):
            if path.suffix[1:] not in map(str, kept):
                path.unlink(missing_ok=True)

    def _is_due(self, checkpoint: Checkpoint) -> bool:
        return True  # only the latest parts are kept, and the rest of a checkpoint is small

    def _files(self) -> list[Path]:
        version = self.at.epoch * self.rounds + self.at.round
        return [self._store.part(part, version) for part in range(self._store.parts)]

    def _arrays(self) -> dict[str, Array]:
        return {"vectors": self._relations, "accumulators": self._accumulators}

    def run(
        self, progress: Callable[[float, str], None], checkpoint: Checkpoint | None, *_: Any
    ) -> None:
        with self._cluster.started() as self._run:
            super().run(progress, checkpoint)

    def result(self) -> tuple[core.EmbeddingTable, Array | None]:
        """A large table stays on disk, in a file without a name."""
        store, stride = self._store, self._relations.shape[1]
        version, table = self.at.epoch * self.rounds, blockwise.Growing(store.folder)
        self._sweep(version)
        for rows in blockwise.blocks(store.size(0), stride * store.parts):
            first = rows.start * store.parts
            block = np.empty((min(rows.stop * store.parts, store.entities) - first, stride), "f4")
            for part in range(store.parts):
                rows_of_part, path = block[part :: store.parts], store.part(part, version)
                rows_of_part[:] = np.fromfile(
                    path, "f4", rows_of_part.size, offset=4 * rows.start * stride
                ).reshape(rows_of_part.shape)
            table.append(block)
        table.append(self._relations)
        return core.EmbeddingTable(
            table.array(), self.settings.dim, store.entities + len(self._relations)
        ), None

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"partitions": self._store.parts}

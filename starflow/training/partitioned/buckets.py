"""One bucket's work. It reads one version of its parts and writes the next, so it can be repeated
safely, in any process that sees the folder."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from secrets import token_hex

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.model.known import Links
from starflow.training.interleaving import Interleaving
from starflow.training.parameters import accumulators_for, randomize
from starflow.training.settings import TrainSettings
from starflow.training.tasks import link_task, relation_task

SHARED = "relations"  # stored as a part is: through Dask they would cost a tenth of a short round


def rounds_of(parts: int) -> list[list[tuple[int, ...]]]:
    """A round robin: each round uses every part once, and each two parts meet in one round."""
    circle = parts - 1 + parts % 2
    pairs = [
        [
            (number, circle),
            *(((number + i) % circle, (number - i) % circle) for i in range(1, (circle + 1) // 2)),
        ]
        for number in range(circle)
    ]
    return [[tuple(part for part in pair if part < parts) for pair in number] for number in pairs]


@dataclass(frozen=True)
class Store:
    """Entity e is row e // parts of part e % parts. Each two parts have a file of facts, whose
    rows are the columns of Links and then any weights' bits."""

    folder: Path
    entities: int
    parts: int
    relations: int

    def size(self, part: int) -> int:
        return len(range(part, self.entities, self.parts))

    def facts(self, left: int, right: int) -> Path:
        return self.folder / f"facts.{left}.{right}.npy"

    def counts(self, part: int) -> Path:
        return self.folder / f"counts.{part}.npy"

    def part(self, part: int | str, version: int) -> Path:
        return self.folder / f"part.{part}.{version}"

    def read(self, part: int | str, version: int, *arrays: Array) -> None:
        """Fills the part's vectors and, if given, its accumulators."""
        with self.part(part, version).open("rb") as file:
            if any(file.readinto(array.data) != array.nbytes for array in arrays if array.size):
                raise OSError(f"{file.name} is cut off")

    def write(self, part: int | str, version: int, *arrays: Array) -> None:
        scratch = self.folder / f"part.{part}.{token_hex(4)}.new"
        try:  # writing over a spent version is quicker than filling a new file
            self.part(part, version - 2).rename(scratch)
        except FileNotFoundError:
            scratch.touch()
        with scratch.open("r+b") as file:
            file.writelines(array.data for array in arrays if array.size)
        scratch.replace(self.part(part, version))


@dataclass(frozen=True)
class Bucket:
    """All the facts between two parts, and a share of those within each."""

    store: Store
    parts: tuple[int, ...]
    settings: TrainSettings
    seed: int
    version: int  # the number of rounds before this one, over all epochs
    rounds: int  # in an epoch
    threads: int

    @property
    def copy(self) -> str:
        """What its own copy of the relations is stored as."""
        return f"{SHARED}-{self.parts[0]}"

    def train(self) -> tuple[float, int]:
        """Gives its loss and examples."""
        store, settings = self.store, self.settings
        ends = np.cumsum([store.relations, *map(store.size, self.parts)]).tolist()
        spans = {part: slice(*ends[i : i + 2]) for i, part in enumerate(self.parts)}
        vectors = core.zeros(ends[-1], settings.dim)
        accumulators = accumulators_for(vectors, settings)
        shared = vectors[: store.relations], accumulators[: store.relations]
        store.read(SHARED, self.version, *shared)

        def load(part: int, span: slice) -> None:
            if self.version:
                store.read(part, self.version, vectors[span], accumulators[span])
            else:
                randomize(vectors[span], settings, np.random.default_rng([self.seed, 0, part]))

        def save(part: int, span: slice) -> None:
            store.write(part, self.version + 1, vectors[span], accumulators[span])

        self._side_by_side(load, spans)
        optimizer = core.Optimizer(settings.optimizer, accumulators, None, settings.max_norm)
        interleaving = Interleaving(
            self._trainers(
                core.EmbeddingTable(vectors, settings.dim, len(vectors)), optimizer, spans
            )
        )
        whole = settings.epochs * self.rounds
        stretch, seeds = (
            (self.version / whole, (self.version + 1) / whole),
            [self.seed, 5, self.version, *self.parts],
        )
        loss, examples = np.sum(
            [
                interleaving.take(number, interleaving.count, stretch, seeds, self.threads)
                for number in range(interleaving.count)
            ],
            axis=0,
        )
        self._side_by_side(save, spans)
        store.write(self.copy, self.version + 1, *shared)
        return float(loss), int(examples)

    def _side_by_side(self, move: Callable[[int, slice], None], spans: dict[int, slice]) -> None:
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(move, spans, spans.values()))

    def _trainers(
        self, table: core.EmbeddingTable, optimizer: core.Optimizer, spans: dict[int, slice]
    ) -> list[core.Trainer]:
        """Negatives come from both parts: with the answer's alone, no two parts would compare."""
        # A part's own entities are its negatives in every round. Were its own facts trained only
        # once an epoch, the model would learn that no part links to itself.
        sets, every = [], round(self.rounds**0.5)
        for left, right in ((a, b) for a in spans for b in spans):
            facts = np.load(self.store.facts(left, right))
            facts[0] += spans[left].start
            facts[2] += spans[right].start
            sets.append(facts[:, self.version % every :: every] if left == right else facts)
        facts, first = np.concatenate(sets, axis=1), spans[self.parts[0]].start
        links, weights = Links(*facts[:3]), facts[3].view(np.float32) if len(facts) > 3 else None
        task = replace(
            link_task("triples", links, weights),
            candidates=np.arange(first, table.rows, dtype=np.int32),
            counts=np.concatenate([np.load(self.store.counts(part)) for part in spans]),
        )
        tasks = [task, relation_task(links, weights)]
        return [
            task.trainer(table, objective, optimizer)
            for task, objective in zip(tasks, self.settings.tasks.values(), strict=False)
            if objective.weight and len(task.records.members)
        ]

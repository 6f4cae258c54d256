"""One bucket's work. It reads one version of its parts and writes the next, so it can be repeated
safely, in any process that sees the folder."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.model.known import Links
from starflow.training.interleaving import Interleaving
from starflow.training.parameters import accumulators_for, randomize
from starflow.training.settings import TrainSettings
from starflow.training.tasks import link_task, relation_task

SHARED = "relations"  # stored as a part is: through Dask they would cost a tenth of a short round
_STEPS = 16  # the fewest that a part's queries should take in a bucket

Spans = dict[int, slice]  # each part's rows in a bucket's table
Value = TypeVar("Value")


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

        def load(part: int) -> None:
            span = spans[part]
            if self.version:
                store.read(part, self.version, vectors[span], accumulators[span])
            else:
                randomize(vectors[span], settings, np.random.default_rng([self.seed, 0, part]))

        def save(part: int) -> None:
            span = spans[part]
            store.write(part, self.version + 1, vectors[span], accumulators[span])

        table = core.EmbeddingTable(vectors, settings.dim, len(vectors))
        optimizer = core.Optimizer(settings.optimizer, accumulators, None, settings.max_norm)
        self._for_each_part(load)
        trainers = self._for_each_part(partial(self._trainers, table, optimizer, spans))
        interleaving = Interleaving([trainer for some in trainers for trainer in some])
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
        self._for_each_part(save)
        store.write(self.copy, self.version + 1, *shared)
        return float(loss), int(examples)

    def _for_each_part(self, work: Callable[[int], Value]) -> list[Value]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, self.parts))

    def _trainers(
        self, table: core.EmbeddingTable, optimizer: core.Optimizer, spans: Spans, own: int
    ) -> list[core.Trainer]:
        """For the queries of the part `own`. Its facts are exactly those whose answer is offered as
        a negative, or the model would learn which part an answer is in."""
        counts = self._offered(spans, own)
        sets = []
        for part, span in spans.items():
            facts = np.load(self.store.facts(own, part))
            facts[0] += spans[own].start
            facts[2] += span.start
            sets.append(facts.compress(counts[facts[2]] > 0, axis=1) if part == own else facts)
        facts, candidates = np.concatenate(sets, axis=1), np.flatnonzero(counts).astype(np.int32)
        links, weights = Links(*facts[:3]), facts[3].view(np.float32) if len(facts) > 3 else None
        if not facts.size:
            return []
        main = link_task("triples", links, weights)
        tasks = [
            replace(main, candidates=candidates, counts=counts[candidates]),
            relation_task(links, weights),
        ]
        return [
            task.trainer(table, self._with_steps(objective, len(links.left)), optimizer)
            for task, objective in zip(tasks, self.settings.tasks.values(), strict=False)
            if objective.weight
        ]

    def _offered(self, spans: Spans, own: int) -> Array:
        """How often each row is an answer, or 0 if the queries of `own` do not meet it now. They
        meet all of the other part, and a share of their own: so each entity once an epoch."""
        store, (epoch, turn) = self.store, divmod(self.version, self.rounds)
        counts = np.concatenate(
            [np.zeros(store.relations), *map(np.load, map(store.counts, spans))]
        )
        random = np.random.default_rng([self.seed, 6, epoch, own])
        counts[spans[own]] *= random.integers(self.rounds, size=store.size(own)) == turn
        return counts

    def _with_steps(self, objective: core.Objective, examples: int) -> core.Objective:
        """A small bucket takes smaller batches, to give a name the steps of one table."""
        fitting = 2 ** (examples // _STEPS).bit_length() // 2
        batch = min(max(fitting, objective.batch // self.store.parts, 1), objective.batch)
        return objective.model_copy(update={"batch": batch})

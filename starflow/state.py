"""The numbers that training moves, and where they start: at random, or from an earlier model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from starflow import core, machine
from starflow.corpus import Corpus
from starflow.errors import StarflowError
from starflow.lists import Array
from starflow.model import Model
from starflow.naming import Naming
from starflow.options import Plan, Scoring
from starflow.records import Data
from starflow.vocabulary import REVERSE, Vocabulary


@dataclass(frozen=True)
class Start:
    """An earlier model. Names are matched; with `freeze`, those that it has do not move."""

    model: Model
    freeze: bool = False

    @classmethod
    def of(cls, model: Model, freeze: bool, data: Mapping[str, Data]) -> Self:
        """Bare vectors have no namespaces, so each serves its name wherever `data` has it."""
        if not model.specs:
            (given,) = model.vocabulary.names.values()
            wanted = Naming(data, None).vocabulary
            found = {n: np.flatnonzero(wanted.find(n, given) >= 0) for n in wanted.namespaces}
            rows = np.concatenate(list(found.values()))
            if not len(rows):
                raise StarflowError("no name of the vectors to start from is in the data")
            vocabulary = Vocabulary({n: given.take(own) for n, own in found.items()})
            model = Model(
                vocabulary, core.Space(model.space.vectors[rows], model.dim, len(rows)), {}
            )
        return cls(model, freeze)


def bytes_needed(corpus: Corpus, plan: Plan, copies: int) -> int:
    """For the table, `copies` of it, the optimiser's sums and the largest step."""
    row = 4 * core.stride_of(plan.dim)
    table = row * corpus.vocabulary.rows * (1 + (plan.tables == "separate"))
    steps = [0]
    for name, o in plan.tasks.items():
        task = corpus.tasks[name]
        batch = min(o.batch, task.records.examples(o))
        negatives = min(o.negatives, len(task.candidates)) if o.loss == "softmax" else o.negatives
        chunks = -(-batch // o.chunk)
        steps.append(row * (4 * batch + (3 + chunks) * negatives) + 4 * batch // chunks * negatives)
    return table * (1 + copies + (plan.optimizer == "adagrad")) + max(steps)


def require_memory(corpus: Corpus, plan: Plan, copies: int) -> None:
    need, have = bytes_needed(corpus, plan, copies), machine.memory()
    if need > have:
        raise StarflowError(
            f"training {corpus.vocabulary.rows:,} names at dim {plan.dim} needs about "
            f"{need / 1e9:,.1f} GB, and this process may use {have / 1e9:,.1f} GB; lower `dim`, "
            "`batch` or `negatives`, or set `optimizer: adagrad-row`"
        )


def randomize(rows: Array, plan: Plan, random: np.random.Generator) -> None:
    """Uniform numbers are several times quicker to draw than normal ones, and serve as well."""
    random.random(out=rows, dtype=np.float32)
    rows -= 0.5
    rows *= plan.init_scale * 12**0.5
    rows[:, plan.dim :] = 0


def lean(relations: Array, plan: Plan, task: str) -> None:
    """Moves relations that multiply toward the identity. One that adds starts near it anyway."""
    if (operator := plan.tasks[task].operator) != "add":
        relations[:, : plan.dim : 1 if operator == "diagonal" else 2] += plan.init_identity


def sums_for(vectors: Array, plan: Plan) -> Array:
    shape = core.Optimizer.shape(plan.optimizer, vectors.shape)
    sums = core.zeros(*shape) if plan.optimizer == "adagrad" else np.zeros(shape, np.float32)
    if plan.initial_sum:
        sums[:] = plan.initial_sum
    return sums


class State:
    def __init__(self, corpus: Corpus, plan: Plan, seed: int, start: Start | None) -> None:
        rows, tables = corpus.vocabulary.rows, 1 + (plan.tables == "separate")
        self.vectors = core.zeros(rows * tables, plan.dim)
        self.sums = sums_for(self.vectors, plan)
        self.space = core.Space(self.vectors, plan.dim, rows, corpus.features)
        self.frozen: Array | None = None
        self.cold = False  # whether trained vectors came without their sums
        self._randomize(corpus, plan, seed)
        if start is not None:
            self._inherit(corpus, start)

    def _tables(self, array: Array) -> Array:
        return array.reshape(-1, self.space.rows, array.shape[1])

    def _randomize(self, corpus: Corpus, plan: Plan, seed: int) -> None:
        """N-grams start at zero, as most are rare; so do names that only features describe."""
        random, spans = np.random.default_rng([seed, 0]), corpus.vocabulary.spans
        related = [name for name, task in corpus.tasks.items() if task.kind == "triples"]
        for table in self._tables(self.vectors):
            for namespace, span in spans.items():
                if namespace == REVERSE or not namespace.startswith("~"):
                    randomize(table[span.start : span.stop], plan, random)
                if related and namespace in ("relation", REVERSE):
                    lean(table[span.start : span.stop], plan, related[0])
            table[corpus.described_only] = 0

    def _inherit(self, corpus: Corpus, start: Start) -> None:
        earlier, rows = start.model, start.model.vocabulary.map_to(corpus.vocabulary)
        if earlier.dim != self.space.dim:
            raise StarflowError(
                f"dim is {self.space.dim}, but `start_from` has {earlier.dim}; leave `dim` out"
            )
        old = earlier.space.vectors.reshape(-1, len(rows), self.space.stride)
        for side, table in enumerate(self._tables(self.vectors)):
            table[rows] = old[min(side, len(old) - 1)]
            if corpus.features is not None and earlier.feature_specs:
                # A finished vector holds its features' sum, which training will add again.
                bare = core.Space(self.vectors, self.space.dim, self.space.rows)
                described = corpus.features.take(rows)
                table[rows] -= bare.embed(described, Scoring(), 1, right=bool(side))
        sums = earlier.sums() if earlier.sums else np.empty((0, 0))
        self.cold = bool(self.sums.size) and sums.shape != (
            len(self._tables(self.vectors)) * len(rows),
            self.sums.shape[1],
        )
        if self.sums.size and not self.cold:
            self._tables(self.sums)[:, rows] = sums.reshape(-1, len(rows), sums.shape[1])
        if start.freeze:
            self.frozen = np.zeros(self.space.rows, np.uint8)
            self.frozen[rows] = 1

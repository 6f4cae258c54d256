"""A task in arrays, and the ways of making one from facts or records."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from starflow import core
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import EmbeddingTable, Objective, Optimizer, RecordArrays, Trainer
from starflow.data.triples import Walks
from starflow.model.known import Links

Kind = Literal[
    "triples", "relations", "pairs", "baskets", "edges", "walks", "labels", "documents", "words"
]


@dataclass(frozen=True)
class TrainingTask:
    """`candidates` compete for the right side, and `counts` say how often each is the answer."""

    kind: Kind  # presets go by this
    records: RecordArrays
    candidates: Array
    counts: Array
    redraw: Callable[[np.random.Generator], RecordArrays] | None = None  # an epoch's own records
    weight: float = 1.0  # the data's own say in the task's weight

    def trainer(self, table: EmbeddingTable, objective: Objective, optimizer: Optimizer) -> Trainer:
        records = self.records
        if self.kind == "relations":
            records, objective = _solved_for_the_relation(records, objective)
        return Trainer(table, records, self.candidates, self.counts, objective, optimizer)


def _solved_for_the_relation(
    records: RecordArrays, objective: Objective
) -> tuple[RecordArrays, Objective]:
    """The dot product of operator(head, relation) with the tail, as one with the relation."""
    operator = core.OPERATORS[objective.operator]
    if operator.input == "head":
        records = replace(records, inputs=records.relations, relations=records.inputs)
    if operator.adjoint is None:
        records = replace(records, relations=None)
    changes = {
        "operator": operator.adjoint or objective.operator,
        "temperature": objective.temperature * (1 + operator.extra_size) ** objective.power,
    }
    return records, objective.model_copy(update=changes)


def task_of(kind: Kind, records: RecordArrays) -> TrainingTask:
    if records.pairing == "one-rest":
        count = len(records.members)
        return TrainingTask(kind, records, np.arange(count, dtype=np.int32), np.ones(count))
    answers = records.members.items
    if records.pairing == "first-second":
        answers = answers[records.members.offsets[:-1] + 1]
    counts = blockwise.counts(answers)
    candidates = np.flatnonzero(counts).astype(np.int32)
    return TrainingTask(kind, records, candidates, counts[candidates])


def link_task(kind: Kind, links: Links, weights: Array | None) -> TrainingTask:
    """Each fact's left end, turned by its relation if it has one, finds its right end."""
    relations = links.relation if kind == "triples" else None
    members = Ragged.singles(links.right, weights)
    return task_of(kind, RecordArrays(members, inputs=links.left, relations=relations))


def relation_task(links: Links, weights: Array | None) -> TrainingTask:
    """Each fact's two ends find its relation."""
    members = Ragged.singles(links.relation, weights)
    return task_of("relations", RecordArrays(members, inputs=links.right, relations=links.left))


def usable(records: RecordArrays) -> RecordArrays:
    """Only the records that give their pairing something on each side."""
    sizes = records.members.sizes
    has_input = np.zeros(len(sizes), bool) if records.inputs is None else records.inputs >= 0
    enough = (sizes >= 1) & has_input if records.pairing == "input-label" else sizes >= 2
    if records.pairing == "rest-one":
        enough |= (sizes == 1) & has_input
    if enough.all():
        return records
    rows = np.flatnonzero(enough)
    inputs = None if records.inputs is None else records.inputs[rows]
    return replace(records, members=records.members.take(rows), inputs=inputs)


def window_task(sentences: Ragged, window: tuple[int, int], subsample: float) -> TrainingTask:
    """Each word is found from those around it. Frequent words are thinned anew in each epoch."""
    task = task_of("words", usable(RecordArrays(sentences, "window", window=window)))
    if not subsample or not len(task.counts):
        return task
    ratio = subsample * task.counts.sum() / task.counts
    probabilities = np.zeros(task.candidates[-1] + 1, np.float32)
    probabilities[task.candidates] = (np.sqrt(ratio) + ratio).clip(max=1)  # word2vec's rule
    words = task.records.members
    stays = probabilities[words.items]

    def redraw(random: np.random.Generator) -> RecordArrays:
        kept = words.keep(random.random(len(stays), np.float32) < stays)
        return usable(replace(task.records, members=kept))

    counts = task.counts * probabilities[task.candidates]
    return replace(task, counts=counts, redraw=redraw)


def walk_task(links: Links, weights: Array | None, walks: Walks) -> TrainingTask:
    """Each node is found from one near it on a walk. `links` holds each edge both ways round."""
    edges = Ragged.grouped(links.left, int(links.left.max()) + 1, links.right, weights)
    starts = np.flatnonzero(edges.sizes).astype(np.int32)
    running = np.concatenate([[0], np.cumsum(edges.all_weights, dtype=np.float64)])

    def redraw(random: np.random.Generator) -> RecordArrays:
        steps = np.empty((walks.length, len(starts)), np.int32)
        steps[0] = starts
        for i in range(1, walks.length):
            first, end = edges.offsets[steps[i - 1]], edges.offsets[steps[i - 1] + 1]
            point = running[first] + random.random(len(starts)) * (running[end] - running[first])
            chosen = point if weights is None else running.searchsorted(point, "right") - 1
            steps[i] = edges.items[chosen.astype(np.int64).clip(first, end - 1)]
        paths = Ragged.of_sizes(np.full(len(starts), walks.length), steps.T.ravel())
        return RecordArrays(paths, "window", window=(walks.window, walks.window))

    degrees = np.diff(running[edges.offsets])[starts]
    return TrainingTask("walks", redraw(np.random.default_rng(0)), starts, degrees, redraw)

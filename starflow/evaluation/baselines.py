"""Popularity: the ranking that a model must beat to be of any use."""

from collections.abc import Callable, Iterable
from functools import singledispatch
from typing import Any

import numpy as np

from starflow import core
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import spans
from starflow.data.dataset import Dataset
from starflow.data.records import Records
from starflow.data.triples import Triples
from starflow.evaluation.ranks import Ranks
from starflow.evaluation.test_queries import TestQueries
from starflow.model.known import NO_RELATION, Links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.record_predictor import RecordPredictor

_WIDTH = core.stride_of(1)  # relations at a time: each has one column of the candidates' table


@singledispatch
def training_answers(data: Dataset[Any], predictor: Any) -> Callable[[], Iterable[Links]] | None:
    """Gives the answers that a task was trained on, if they are names and are at hand."""
    raise NotImplementedError


@training_answers.register
def _of_facts(data: Triples, predictor: LinkPredictor) -> Callable[[], Iterable[Links]] | None:
    model, spec = predictor.model, predictor.spec
    if not model.has_known:
        return None
    asks = np.zeros(model.table.rows, bool)
    for namespace in spec.namespaces[: len(spec.sides)]:
        asks[model.vocabulary.spans[namespace].start : model.vocabulary.spans[namespace].stop] = (
            True
        )
    return lambda: (
        block.take(asks[block.left]) for block in model.known.only_learned.links.blocks()
    )


@training_answers.register
def _of_records(data: Records, predictor: RecordPredictor) -> Callable[[], Iterable[Links]] | None:
    if data.documents or data.pairing == "one-rest" or data.pool or "train" not in data.splits:
        return None
    labels = predictor.model.vocabulary.bags(data.namespaces[1], data.splits["train"].members).items
    return lambda: [Links.partly(len(labels), tail=labels)]


def popularity(held: TestQueries, learned: Iterable[Links], threads: int) -> Ranks:
    """The ranks when candidates go by how often they answer the query's relation in `learned`.

    The counts stand in for vectors, so that the usual ranker applies the usual protocol.
    """
    queries, answers, rows = held.queries, held.answers, held.candidate_rows
    relations = queries.relations
    if relations is None:
        relations = np.full(len(answers), NO_RELATION)
    asked, slots = np.unique(relations, return_inverse=True)
    passes = -(-len(asked) // _WIDTH)

    def batch(links: Links) -> tuple[Array, list[Array]]:
        links = links.take(np.isin(links.relation, asked))
        slot = asked.searchsorted(links.relation)
        return slot // _WIDTH, [slot % _WIDTH, links.right]

    standings = np.zeros(len(answers.items), core.STANDING)
    parts = blockwise.partitioned(map(batch, learned), passes) if passes else ()
    for i, (columns, answered) in enumerate(parts):
        chosen = np.flatnonzero(slots // _WIDTH == i)
        one_hot = np.eye(_WIDTH, dtype=np.float32)[slots[chosen] % _WIDTH]
        part = queries.take(chosen)
        standings[spans(answers.offsets[chosen], answers.sizes[chosen])] = core.rank_vectors(
            one_hot,
            _counts(columns, answered, rows),
            threads,
            excluded=part.excluded,
            known=part.known,
            answers=answers.take(chosen),
            spare=held.spare,
        ).standings
    return held.ranks_of(standings)


def _counts(columns: Array, answered: Array, rows: Array) -> Array:
    """For each of `rows`, how often it was the answer in each column."""

    def block(part: Array) -> Array:
        first, size = part.min(), np.ptp(part) + 1
        table = np.zeros((size, _WIDTH), np.float32)
        for facts in blockwise.blocks(len(answered)):
            row = answered[facts].astype(np.int64) - first
            inside = (row >= 0) & (row < size)
            np.add.at(
                table.reshape(-1), row[inside] * _WIDTH + columns[facts][inside], np.float32(1)
            )
        return table[part - first]

    return blockwise.joined([block(rows[part])] for part in blockwise.blocks(len(rows), _WIDTH))[0]

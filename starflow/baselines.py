"""Popularity: the ranking that a model must beat to be of any use."""

from collections.abc import Iterable

import numpy as np

from starflow import core, spill
from starflow.known import NO_RELATION, Links
from starflow.lists import Array, spans
from starflow.ranks import Questions, Ranks

_WIDTH = core.stride_of(1)  # relations at a time: each has one column of the candidates' table


def popularity(questions: Questions, learned: Iterable[Links], threads: int) -> Ranks:
    """The ranks when candidates go by how often they answer the query's relation in `learned`.

    The counts stand in for vectors, so that the usual ranker applies the usual protocol.
    """
    queries, answers, rows = questions.queries, questions.answers, questions.candidate_rows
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
    parts = spill.dealt(map(batch, learned), passes) if passes else ()
    for i, (columns, answered) in enumerate(parts):
        chosen = np.flatnonzero(slots // _WIDTH == i)
        one_hot = np.eye(_WIDTH, dtype=np.float32)[slots[chosen] % _WIDTH]
        part = queries.take(chosen)
        standings[spans(answers.offsets[chosen], answers.sizes[chosen])] = core.rank(
            one_hot,
            _counts(columns, answered, rows),
            threads,
            barred=part.barred,
            known=part.known,
            answers=answers.take(chosen),
            spare=questions.spare,
        ).standings
    return questions.ranks_of(standings)


def _counts(columns: Array, answered: Array, rows: Array) -> Array:
    """For each of `rows`, how often it was the answer in each column."""

    def block(part: Array) -> Array:
        first, size = part.min(), np.ptp(part) + 1
        table = np.zeros((size, _WIDTH), np.float32)
        for facts in spill.blocks(len(answered)):
            row = answered[facts].astype(np.int64) - first
            inside = (row >= 0) & (row < size)
            np.add.at(
                table.reshape(-1), row[inside] * _WIDTH + columns[facts][inside], np.float32(1)
            )
        return table[part - first]

    return spill.joined([block(rows[part])] for part in spill.blocks(len(rows), _WIDTH))[0]

"""Relations that join the same pairs of entities: duplicates, inverses and symmetric ones."""

from typing import NamedTuple

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import combine, is_among, run_starts
from starflow.arrays.ragged import spans
from starflow.data.facts import Facts


class Overlap(NamedTuple):
    """One row for each two relations that share a pair, in both orders. A symmetric relation is
    its own inverse."""

    first: Array
    second: Array
    inverse: Array  # whether they join those pairs in opposite directions
    pairs: Array  # how many
    share: Array  # of the larger relation's facts


def relation_overlap(facts: Facts, relations: int) -> Overlap:
    """Counts the entity pairs that each two relations share, in the same or opposite direction."""
    sizes, found, counts = np.zeros(relations), [], []
    for _, part in facts.bins():
        part = part.take(part.head != part.tail)  # a self-loop would be its own inverse
        assert part.relation is not None
        sizes += np.bincount(part.relation, minlength=relations)
        a, b = _on_the_same_pair(part)
        keys = part.relation[a].astype(np.int64) * relations + part.relation[b]
        keys, count = np.unique(2 * keys + (part.head[a] != part.head[b]), return_counts=True)
        found.append(keys)
        counts.append(count)
    keys, groups = np.unique(np.concatenate(found), return_inverse=True)
    pairs = np.bincount(groups, np.concatenate(counts))
    first, second = np.divmod(keys // 2, relations)
    share = pairs / np.maximum(sizes[first], sizes[second])
    return Overlap(first, second, keys % 2 == 1, pairs, share)


def _on_the_same_pair(facts: Facts) -> tuple[Array, Array]:
    """The rows of each two different facts that join the same entities."""
    pairs = combine(np.minimum(facts.head, facts.tail), np.maximum(facts.head, facts.tail))
    ordered = np.sort(pairs)
    rows = np.flatnonzero(is_among(pairs, ordered[~run_starts(ordered)]))
    rows = rows[np.argsort(pairs[rows])]
    starts = np.flatnonzero(run_starts(pairs[rows]))
    sizes = np.diff(starts, append=len(rows))
    each = np.repeat(sizes, sizes)
    a, b = np.repeat(rows, each), rows[spans(np.repeat(starts, sizes), each)]
    return a[a != b], b[a != b]

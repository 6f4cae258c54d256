"""A graph as the core walks it, and the path rules that it mines there."""

from typing import Any, NamedTuple

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import run_starts
from starflow.core.calls import call, ids, pointer, require

WALK_WORK = 2e6  # about, for one walk
_HITS = np.dtype([("key", "u8"), ("hits", "i8"), ("chance", "i8")])
_REASON = np.dtype([("rule", "i4"), ("paths", "i4"), ("entities", "i4", lib.SF_SHOWN_STEPS)])
_MOST_CELLS = 2**23


class Reach(NamedTuple):
    """How far walks go; native/walk.h describes them."""

    steps: int
    least_near: float
    least_far: float


class PathRules(NamedTuple):
    """Each rule says that a sequence of relations implies a relation. They are sorted by both."""

    relations: Array
    sequences: Array
    counts: Array  # rows of: pairs that the sequence joins; those of them that are facts
    chances: Array  # the same two, with each pair weighed by the chance of its walks

    @property
    def confidence(self) -> Array:
        """A few lucky pairs prove little, so each rule starts with five that failed."""
        return (self.counts[:, 1] / (self.counts[:, 0] + 5)).astype(np.float32)

    @property
    def weighted(self) -> Array:
        return (self.chances[:, 1] / (self.chances[:, 0] + 1)).astype(np.float32)


class Graph:
    """Distinct links, sorted, with each one's mirror image under `reverse[relation]`."""

    def __init__(
        self, entities: int, reverse: Array, links: tuple[Array, Array, Array], reach: Reach
    ) -> None:
        heads, relations, tails = (np.ascontiguousarray(column, np.int32) for column in links)
        count, size = len(reverse), len(heads)
        require(size < 2**31 and min(reach) >= 1e-7, "too many links or walks")
        starts = np.flatnonzero(run_starts(heads) | run_starts(relations))
        runs = heads[starts].astype(np.int64) * count + relations[starts]
        mirrors = tails.astype(np.int64) * count + reverse[relations]
        twins = runs.searchsorted(mirrors).astype(np.int32)
        require((np.diff(runs) > 0).all(), "links out of order")
        require((runs.take(twins, mode="clip") == mirrors).all(), "a link without its mirror")
        first_run = heads[starts].searchsorted(np.arange(entities + 1)).astype(np.int32)
        first_link = np.append(starts, size).astype(np.int32)
        self.entities, self.reverse, self.bits = entities, reverse, count.bit_length()
        self.degrees = np.diff(first_link[first_run])
        self.sizes = np.bincount(relations, minlength=count)  # each relation's links
        self.fan_outs = self.sizes / np.bincount(relations[starts], minlength=count).clip(min=1)
        ids(heads, size, entities)
        self.struct = {
            "entities": entities,
            "relations": count,
            "most_links": self.degrees.max(),
            "reverse": ids(reverse, count, count),
            "first_run": pointer(first_run, "i4", entities + 1),
            "run_relations": ids(relations[starts], len(starts), count),
            "first_link": pointer(first_link, "i4", len(starts) + 1),
            "neighbors": ids(tails, size, entities),
            "twins": pointer(twins, "i4", size),
            "longest": min(reach.steps, 64 // self.bits - 1),
            "bits": self.bits,
            "least_near": reach.least_near,
            "least_far": reach.least_far,
        }

    def steps(self, sequence: int) -> list[int]:
        """The relations of a rule's sequence, in order."""
        shifts = range(0, sequence.bit_length(), self.bits)
        return [(sequence >> shift & 2**self.bits - 1) - 1 for shift in reversed(shifts)]

    def rules_struct(self, rules: PathRules) -> dict[str, Any]:
        count = len(rules.relations)
        first = rules.relations.searchsorted(np.arange(len(self.reverse) + 1))
        require((np.diff(first) >= 0).all(), "rules out of order")
        return {
            "first": pointer(first, "i8", len(self.reverse) + 1),
            "sequences": pointer(rules.sequences.view(np.uint64), "u8", count),
            "confidence": pointer(rules.confidence, "f4", count),
            "weighted": pointer(rules.weighted, "f4", count),
        }

    def mine(self, starts: Array, threads: int) -> PathRules:
        """The rules that predict two or more facts of these heads. Where there are too many to
        count, it takes every second head, and so on."""
        size = 2**16
        while True:
            cells = np.zeros(size, _HITS)
            fields = {"cells": ffi.from_buffer("sf_hits[]", cells), "size": size}
            if self._count(starts, fields, threads).filled <= size // 2:
                break
            if size < _MOST_CELLS:
                size = min(size * 16, _MOST_CELLS)
            else:
                starts = starts[::2].copy()
        cells = cells[cells["hits"] >= 2]
        relations, sequences = cells["key"] & 2**self.bits - 1, cells["key"] >> self.bits
        order = np.lexsort([sequences, relations])
        counts, chances = np.zeros((2, 2, len(order)), np.int64)
        counts[1], chances[1] = cells["hits"][order], cells["chance"][order]
        rules = PathRules(
            relations[order].astype(np.int32), sequences[order].view(np.int64), counts.T, chances.T
        )
        fields = {
            "rules": self.rules_struct(rules),
            "pairs": pointer(counts[0], "i8", len(order)),
            "chances": pointer(chances[0], "i8", len(order)),
        }
        self._count(starts, fields, threads)
        chances = (chances.T / lib.SF_CHANCE_UNIT).astype(np.float32)
        return rules._replace(counts=np.ascontiguousarray(counts.T), chances=chances.copy())

    def _count(self, starts: Array, fields: dict[str, Any], threads: int) -> Any:
        given = {"count": len(starts), "starts": ids(starts, len(starts), self.entities)}
        mining = ffi.new("sf_mining *", {"graph": self.struct, **given, **fields})
        call(lib.sf_mine, mining, threads, WALK_WORK * len(starts))
        return mining

    def explain(
        self, rules: PathRules, facts: tuple[Array, Array, Array], most: int, threads: int
    ) -> Array:
        """For each fact, its `most` surest rules, each with one path; see sf_explaining."""
        count = len(facts[0])
        reasons = np.zeros((count, most), _REASON)
        fields = {
            "graph": self.struct,
            "rules": self.rules_struct(rules),
            "count": count,
            "heads": ids(facts[0], count, self.entities),
            "relations": ids(facts[1], count, len(self.reverse)),
            "tails": ids(facts[2], count, self.entities),
            "most": most,
            "reasons": ffi.from_buffer("sf_reason[]", reasons),
        }
        call(lib.sf_explain, ffi.new("sf_explaining *", fields), threads, WALK_WORK * count)
        return reasons

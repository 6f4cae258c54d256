"""The features of candidates, from the graph, its rules and the vectors."""

from typing import NamedTuple

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import run_starts
from starflow.arrays.ragged import Ragged
from starflow.core.calls import call, ids, pointer, require
from starflow.core.graph import WALK_WORK, Graph, PathRules

FEATURE_UNIT = lib.SF_FEATURE_UNIT
FEATURES = {n[3:].lower(): i for n, i in ffi.typeof("sf_feature").relements.items()}
_SKETCH = 128

# A feature x with a floor becomes log(x + floor). Stored models depend on these two tables.
FLOORS = {
    1: "place rules walks_1 walks_2 walks_3 walks_4 head_attributes tail_attributes head_degree "
    "tail_degree tail_relations head_answers tail_answers relation_size fan_out fan_in",
    1e-2: "rule_1 second_rule_1 rule_2 second_rule_2 rule_3 second_rule_3 rule_4 second_rule_4 "
    "any_rule head_attribute second_head_attribute tail_attribute second_tail_attribute "
    "tail_attribute_common typical best_typical likeness_sum likeness_best",
    1e-3: "rule_walks likeness_mean head_attribute_mean head_attribute_rare tail_attribute_mean "
    "tail_attribute_rare",
    1e-4: "weighted_sum weighted_best share_1",
    1e-6: "share_2 share_3 share_4",
}
_RELATIVE = (
    "score backward rule_2 rule_3 any_rule weighted_sum rule_walks share_2 share_3 likeness_sum "
    "likeness_best head_attribute head_attribute_rare tail_attribute tail_attribute_rare "
    "tail_answers"
)


class Asked(NamedTuple):
    """Queries in order of their heads; sf_gathering in native/starflow.h describes the fields."""

    heads: Array
    relations: Array
    candidates: Ragged  # its items of -1 are filled in place
    forward: Array | None = None
    backward: Array | None = None
    log_sums: Array | None = None


class Gathered(NamedTuple):
    rule_scores: Array
    log_probabilities: Array
    features: Array


class Gatherer:
    """`vectors` and `allowed` have a row for each entity."""

    def __init__(
        self, graph: Graph, rules: PathRules, vectors: Array, allowed: Array, direct_links: bool
    ) -> None:
        self._graph, self._stride = graph, vectors.shape[1]
        sketch, count = vectors[:, :_SKETCH], len(graph.reverse)
        scales = 1 / np.sqrt(np.einsum("ij,ij->i", sketch, sketch) + np.float32(1e-20))
        floors = np.zeros(lib.SF_MEASURED, np.float32)
        for floor, names in FLOORS.items():
            floors[[FEATURES[name] for name in names.split()]] = floor
        relative = np.array([FEATURES[name] for name in _RELATIVE.split()], np.int32)
        require(self._stride % lib.SF_ALIGN == 0, "unpadded vectors")
        self._fields = {
            "graph": graph.struct,
            "rules": graph.rules_struct(rules),
            "vectors": pointer(vectors, "f4", graph.entities, self._stride),
            "scales": pointer(scales, "f4", graph.entities),
            "stride": self._stride,
            "sketch": sketch.shape[1],
            "allowed": pointer(allowed.view(np.uint8), "u1", graph.entities),
            "relation_sizes": pointer(graph.sizes.astype(np.float32), "f4", count),
            "fan_outs": pointer(graph.fan_outs.astype(np.float32), "f4", count),
            "floors": pointer(floors, "f4", lib.SF_MEASURED),
            "relative": ids(relative, lib.SF_FEATURES - lib.SF_MEASURED, lib.SF_MEASURED),
            "direct_links": direct_links,
        }

    def __call__(self, asked: Asked, threads: int) -> Gathered:
        """Without the queries' vectors, it only lets the rules propose candidates."""
        count, lists = len(asked.heads), asked.candidates
        whole, size = asked.forward is not None, len(lists.items)
        rows = size if whole else 0
        out = Gathered(
            np.empty(count, np.float32),
            np.empty(rows, np.float32),
            np.empty((rows, lib.SF_FEATURES), np.int16),
        )
        require(
            lists.offsets[0] == 0 and lists.offsets[-1] == size, "offsets that miss their items"
        )
        require(lists.sizes.min(initial=0) >= 0, "a list that is too short")
        head_starts = np.append(np.flatnonzero(run_starts(asked.heads)), count)
        fields = self._fields | {
            "head_count": len(head_starts) - 1,
            "longest_list": lists.sizes.max(initial=0),
            "head_starts": pointer(head_starts, "i8", len(head_starts)),
            "offsets": pointer(lists.offsets, "i8", count + 1),
            "heads": ids(asked.heads, count, self._graph.entities),
            "relations": ids(asked.relations, count, len(self._graph.reverse)),
            "candidates": ids(lists.items, size, self._graph.entities, lowest=-1),
            "rule_scores": pointer(out.rule_scores, "f4", count),
        }
        if whole:
            require(asked.backward is not None and asked.log_sums is not None, "half of a query")
            fields |= {
                "forward": pointer(asked.forward, "f4", count, self._stride),
                "backward": pointer(asked.backward, "f4", count, self._stride),
                "log_sums": pointer(asked.log_sums, "f8", count),
                "log_probabilities": pointer(out.log_probabilities, "f4", rows),
                "features": pointer(out.features, "i2", rows, lib.SF_FEATURES),
            }
        call(lib.sf_gather, ffi.new("sf_gathering *", fields), threads, WALK_WORK * count)
        return out

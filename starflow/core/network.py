"""The small networks of the second stage, which score candidates from their features."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import sample
from starflow.core.calls import call, ids, pointer, require
from starflow.core.evidence import FEATURES

_ROW_WORK = 2 * lib.SF_HIDDEN * (lib.SF_FEATURES + lib.SF_HIDDEN)


class FeatureLists(NamedTuple):
    """List i has the rows [offsets[i], offsets[i + 1]). A row's score is added to its base."""

    offsets: Array
    relations: Array
    features: Array
    bases: Array  # -inf for a row that is only padding

    def column(self, feature: str) -> Array:
        return self.features[:, FEATURES[feature]] / np.float32(lib.SF_FEATURE_UNIT)


class Schedule(NamedTuple):
    """How a network is trained, by AdamW."""

    batch: int
    rate: float
    decay: float
    relation_decay: float


class Networks(NamedTuple):
    """Several networks of one shape, and what standardises their input."""

    weights: Array  # a row each
    standard: Array  # two rows: each feature's mean, and 1 / its spread

    @classmethod
    def untrained(
        cls, count: int, relations: int, lists: FeatureLists, random: np.random.Generator
    ) -> Self:
        """They add nothing to the bases."""
        rows = sample(len(lists.bases), 50_000)
        seen = lists.features[rows[np.isfinite(lists.bases[rows])]].astype(np.float32)
        spread = seen.std(axis=0) + 0.05 * lib.SF_FEATURE_UNIT
        weights = np.zeros((count, lib.SF_SHARED_WEIGHTS + 2 * lib.SF_HIDDEN * relations), "f4")
        first, second = lib.SF_FEATURES * lib.SF_HIDDEN, lib.SF_HIDDEN**2
        weights[:, :first] = random.normal(0, 0.5 * lib.SF_FEATURES**-0.5, (count, first))
        weights[:, first : first + second] = random.normal(0, lib.SF_HIDDEN**-0.5, (count, second))
        return cls(weights, np.stack([seen.mean(axis=0), 1 / spread]))

    def for_relations(self, old: Array) -> Self:
        """With the relations renumbered: `old` is each one's number so far, or -1 for a new one."""
        shared, rest = np.split(self.weights, [lib.SF_SHARED_WEIGHTS], axis=1)
        rest = rest.reshape(len(rest), -1, 2 * lib.SF_HIDDEN)[:, old] * (old >= 0)[:, None]
        return self._replace(weights=np.hstack([shared, rest.reshape(len(rest), -1)]))

    def _struct(self, lists: FeatureLists) -> dict[str, Any]:
        relations, spare = divmod(self.weights.shape[1] - lib.SF_SHARED_WEIGHTS, 2 * lib.SF_HIDDEN)
        count, rows, sizes = len(lists.relations), len(lists.bases), np.diff(lists.offsets)
        require(relations > 0 and not spare, "networks of the wrong size")
        require(lists.offsets[0] == 0 and lists.offsets[-1] == rows, "offsets that miss their rows")
        require(sizes.min(initial=0) >= 0, "a list that is too short")
        return {
            "count": count,
            "longest": sizes.max(initial=0),
            "relation_count": relations,
            "offsets": pointer(lists.offsets, "i8", count + 1),
            "relations": ids(lists.relations, count, relations),
            "features": pointer(lists.features, "i2", rows, lib.SF_FEATURES),
            "bases": pointer(lists.bases, "f4", rows),
            "means": pointer(self.standard[0], "f4", lib.SF_FEATURES),
            "scales": pointer(self.standard[1], "f4", lib.SF_FEATURES),
        }

    def learn(
        self,
        lists: FeatureLists,
        right: Array,
        orders: list[Array],
        schedule: Schedule,
        logistic: bool,
        threads: int,
    ) -> None:
        """Each network trains on the lists of its order, on a thread of its own. The loss is a
        softmax of each `right` row against the wrong ones, or else logistic."""
        fields = {
            "lists": self._struct(lists),
            "right": pointer(right.view(np.uint8), "u1", len(lists.bases)),
            "logistic": logistic,
            **schedule._asdict(),
        }
        require(schedule.batch > 0, "an empty batch")

        def learn_one(weights: Array, order: Array) -> None:
            given = {
                "count": len(order),
                "order": ids(order, len(order), len(lists.relations)),
                "weights": pointer(weights, "f4", len(weights)),
            }
            call(lib.sf_learn, ffi.new("sf_learning *", fields | given), 1, 0)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(learn_one, self.weights, orders))

    def scores(self, lists: FeatureLists, threads: int, chosen: Array | None = None) -> Array:
        """The mean over the networks; or, for each list, those of the one `chosen`."""
        out = np.zeros(len(lists.bases), np.float32)
        fields = {
            "lists": self._struct(lists),
            "networks": len(self.weights),
            "weights": pointer(self.weights, "f4", *self.weights.shape),
            "chosen": ids(chosen, len(lists.relations), len(self.weights)),
            "scores": pointer(out, "f4", len(out)),
        }
        work = _ROW_WORK * len(out) * len(self.weights)
        call(lib.sf_weigh, ffi.new("sf_weighing *", fields), threads, work / 4)
        return out

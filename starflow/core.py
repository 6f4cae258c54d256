"""The binding to the C core. No array reaches C without a check of its type, shape and range."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from starflow import spill
from starflow._native import ffi, lib
from starflow.errors import StarflowError, unknown
from starflow.lists import Array, Lists
from starflow.options import Method, Objective, Pairing, Scoring

LEVELS = ["baseline", "avx2", "avx512"][: lib.sf_best_level() + 1]
MOST_ROWS = 2**31 - 1
STANDING = np.dtype(
    [("score", "f4")] + [(n, "i4") for n in ("raw_above", "raw_tied", "above", "tied", "left_out")]
)
_C_TYPES = {"f4": "float", "f8": "double", "i4": "int32_t", "i8": "int64_t", "u1": "uint8_t"}

# Work is counted in floating-point operations; moving a number to or from memory costs many.
MEMORY_COST = 24
_WORK_A_THREAD = 3e6  # a thread with less to do between waits only slows the others
_WORK_TO_START = 1e7  # and one with less to do in all costs more to start than it saves
_LONG_WORK = 5e9


class NotFiniteError(StarflowError):
    """A score or a vector overflowed."""


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"the core was given {what}")


def _pointer(array: Array | None, dtype: str, *shape: int) -> Any:
    if array is None:
        return ffi.NULL
    _require(array.dtype == dtype and array.flags.c_contiguous, "an array of the wrong type")
    _require(array.shape == shape, "an array of the wrong shape")
    return ffi.from_buffer(f"{_C_TYPES[dtype]}[]", array)


def _ids(array: Array | None, count: int, limit: int, lowest: int = 0, dtype: str = "i4") -> Any:
    if array is not None and array.size:
        low, high = (array.item(),) * 2 if array.size == 1 else (array.min(), array.max())
        _require(low >= lowest and high < limit, "an id out of range")
    return _pointer(array, dtype, count)


def _lists(lists: Lists | None, count: int, limit: int, shortest: int = 0) -> dict[str, Any]:
    if lists is None:
        return {}
    size, least = len(lists.items), 1 if count else shortest
    _require(len(lists) == count, "the wrong number of lists")
    if lists.cuts is not None:
        _require(lists.cuts[0] == 0 and lists.cuts[-1] == size, "offsets that miss their items")
        least = lists.sizes.min(initial=shortest + 1)
    _require(least >= shortest, "a list that is too short")
    singles = least == 1 and size == count
    return {
        "offsets": _pointer(None if singles else lists.cuts, "i8", count + 1),
        "items": _ids(lists.items, size, limit),
        "weights": _pointer(lists.weights, "f4", size),
    }


def _enum(name: str) -> int:
    return getattr(lib, "SF_" + name.upper().replace("-", "_"))


def _scoring(scoring: Scoring) -> dict[str, Any]:
    return {
        "op": _enum(scoring.operator),
        "similarity": _enum(scoring.similarity),
        "power": scoring.power,
        "temperature": scoring.temperature,
    }


def _call(function: Any, arguments: Any, threads: int, work: float) -> None:
    level = os.environ.get("STARFLOW_CPU", LEVELS[-1])
    if level not in LEVELS:
        raise unknown("STARFLOW_CPU for this processor", level, LEVELS)
    threads = max(min(threads, int(work / _WORK_TO_START)), 1)
    machine = ffi.new("sf_machine *", {"level": LEVELS.index(level), "threads": threads})
    status = []
    if work < _LONG_WORK:
        status.append(function(machine, arguments))
    else:
        # Python sees Ctrl-C only between bytecodes, so a long call runs beside a waiting thread.
        finished = threading.Event()

        def work_aside() -> None:
            status.append(function(machine, arguments))
            finished.set()

        helper = threading.Thread(target=work_aside)
        try:
            helper.start()
            finished.wait()
        finally:
            machine.stop = 1
            if helper.ident:
                helper.join()
    if status[0] == lib.SF_NO_MEMORY:
        raise MemoryError("the core could not allocate its working memory")
    if status[0] == lib.SF_NO_THREAD:
        raise StarflowError(f"could not start {threads} threads; ask for fewer with --threads")
    if status[0] == lib.SF_NOT_FINITE:
        raise NotFiniteError("a score is not finite: the vectors are too large or hold NaN")


def _useful(threads: int, work: float) -> int:
    return min(threads, int(work / _WORK_A_THREAD))


def stride_of(dim: int) -> int:
    return -(-dim // lib.SF_ALIGN) * lib.SF_ALIGN


def zeros(rows: int, dim: int) -> Array:
    """A table as the core wants it: rows padded with zeros, each starting on a cache line."""
    size = rows * stride_of(dim)
    memory = np.zeros(size + lib.SF_ALIGN, np.float32)
    start = -memory.ctypes.data // 4 % lib.SF_ALIGN
    return memory[start : start + size].reshape(rows, stride_of(dim))


class Space:
    """One vector a name, or two when the sides have a table each; and the names' features."""

    def __init__(self, vectors: Array, dim: int, rows: int, features: Lists | None = None) -> None:
        _require(len(vectors) in (rows, 2 * rows) and len(vectors) <= MOST_ROWS, "a wrong table")
        _require(dim >= 1, "no dimensions")
        self.vectors, self.dim, self.rows, self.features = vectors, dim, rows, features
        self.right, self.stride = len(vectors) - rows, stride_of(dim)
        self.on_disk = spill.is_mapped(vectors)
        _require(not self.on_disk or features is None, "features for a table on disk")
        self._struct = {
            "vectors": _pointer(vectors, "f4", len(vectors), self.stride),
            "rows": rows,
            "right": self.right,
            "dim": dim,
            "stride": self.stride,
            "features": _lists(features, rows, rows),
        }

    def embed(
        self,
        sides: Lists,
        scoring: Scoring,
        threads: int,
        relations: Array | None = None,
        right: bool = False,
    ) -> Array:
        """The vector that each list of names competes with, padded as the table is."""
        if self.on_disk:
            return spill.joined(
                [self._embed_from_disk(sides, rows, scoring, threads, relations, right)]
                for rows in spill.blocks(len(sides), self.stride)
            )[0]
        out = zeros(len(sides), self.dim)
        fields = {
            "space": self._struct,
            "scoring": _scoring(scoring),
            "count": len(sides),
            "sides": _lists(sides, len(sides), self.rows),
            "relations": _ids(relations, len(sides), self.rows),
            "right": right,
            "out": _pointer(out, "f4", *out.shape),
        }
        work = MEMORY_COST * (len(sides.items) + len(sides)) * self.stride
        _call(lib.sf_embed, ffi.new("sf_embedding *", fields), _useful(threads, work / 8), work)
        return out

    def _embed_from_disk(
        self,
        sides: Lists,
        rows: slice,
        scoring: Scoring,
        threads: int,
        relations: Array | None,
        right: bool,
    ) -> Array:
        """Through a small table of only the names that these sides use."""
        sides = sides.take(np.arange(rows.start, rows.stop))
        used = sides.items if relations is None else np.append(sides.items, relations[rows])
        table = spill.take(
            self.vectors[self.right * right :][: self.rows], names := np.unique(used)
        )
        items, own = np.split(names.searchsorted(used).astype(np.int32), [len(sides.items)])
        return Space(table, self.dim, len(table)).embed(
            replace(sides, items=items), scoring, threads, None if relations is None else own, right
        )


@dataclass(frozen=True)
class RecordArrays:
    """Records as the core takes them; native/starflow.h describes the fields."""

    members: Lists
    pairing: Pairing = "input-label"
    inputs: Array | None = None
    relations: Array | None = None
    bags: Lists | None = None
    window: tuple[int, int] = (0, 0)

    def examples(self, objective: Objective) -> int:
        by_record = objective.pairs == "record" or self.pairing == "first-second"
        return len(self.members) if by_record else len(self.members.items)

    def terms(self, objective: Objective) -> tuple[float, float]:
        """About how many rows an example's left and right sides sum."""
        count, bags = max(len(self.members), 1), self.bags
        bag = 1.0 if bags is None else len(bags.items) / max(len(bags), 1)
        member = bag if bags is not None and len(bags) > count else 1.0
        rest = min(objective.sample, len(self.members.items) / count)
        taken = {"input-label": 0, "rest-one": rest, "window": min(rest, sum(self.window))}
        left = bag * (self.inputs is not None) + member * taken.get(self.pairing, 1)
        return left + (self.relations is not None), member * (
            rest if self.pairing == "one-rest" else 1
        )


class Optimizer(NamedTuple):
    method: Method
    sums: Array | None = None
    frozen: Array | None = None
    max_norm: float = 0.0

    @staticmethod
    def shape(method: Method, vectors: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the sums that go with a table."""
        return {"adagrad": vectors, "adagrad-row": (vectors[0], 2), "sgd": (vectors[0], 0)}[method]


class Trainer:
    """One task's arrays, checked once, and ready to train any range of an epoch's steps.

    `candidates` are members, or records under `one-rest`, and `counts` their frequencies.
    """

    def __init__(
        self,
        space: Space,
        records: RecordArrays,
        candidates: Array,
        counts: Array,
        objective: Objective,
        optimizer: Optimizer,
    ) -> None:
        o, count = objective, len(records.members)
        limit = space.rows + len(records.bags or ())
        _require(limit <= MOST_ROWS and len(candidates) == len(counts) > 0, "wrong candidates")
        _require(min(records.window) >= 0, "a negative window")
        self.examples = records.examples(o)
        batch = max(1, min(o.batch, self.examples))
        chunk, negatives = min(o.chunk, batch), o.negatives
        self.steps = -(-self.examples // batch)
        cumulative = None
        if o.loss == "softmax" and negatives >= len(candidates):
            negatives, chunk = len(candidates), batch
        else:
            shares = (counts / counts.max()) ** o.frequency_power
            cumulative = np.concatenate([[0.0], np.cumsum(shares) / shares.sum()])
        left, right = records.terms(o)
        moved = batch * (left + right) + negatives * right * -(-batch // chunk)
        self.step_work = space.stride * (6 * batch * negatives + 3 * MEMORY_COST * moved)

        members = _lists(records.members, count, limit, 1 + (records.pairing == "first-second"))
        owners = records.members.owners if members["offsets"] != ffi.NULL else None
        sums = None if optimizer.method == "sgd" else optimizer.sums
        _require(sums is not None or optimizer.method == "sgd", "no sums for Adagrad")
        self._space, self.objective = space, objective
        self._fields = {  # also keeps each array alive while C points to it
            "space": space._struct,
            "records": {
                "count": count,
                "inputs": _ids(records.inputs, count, limit, lowest=-1),
                "relations": _ids(records.relations, count, space.rows),
                "members": members,
                "owners": _pointer(owners, "i4", len(records.members.items)),
                "bags": _lists(records.bags, limit - space.rows, space.rows),
                "pairing": _enum(records.pairing),
                "one_per_record": o.pairs == "record",
                "before": records.window[0],
                "after": records.window[1],
                "sample": o.sample,
            },
            "candidates": {
                "count": len(candidates),
                "items": _ids(
                    candidates, len(counts), count if records.pairing == "one-rest" else limit
                ),
                "cumulative": _pointer(cumulative, "f8", len(counts) + 1),
                "negatives": negatives,
            },
            "objective": {
                "scoring": _scoring(o),
                "loss": _enum(o.loss),
                "weight": o.weight,
                "margin": o.margin,
                "max_violations": o.max_violations,
                "correct_sampling": o.correct_sampling,
                "exact_gradient": o.gradient == "exact",
                "regularizer": _enum(o.regularizer),
                "regularization": o.regularization,
                "left_dropout": o.dropout,
                "right_dropout": o.right_dropout,
                "batch": batch,
                "chunk": chunk,
            },
            "optimizer": {
                "method": _enum(optimizer.method),
                "sums": _pointer(
                    sums, "f4", *Optimizer.shape(optimizer.method, space.vectors.shape)
                ),
                "frozen": _pointer(optimizer.frozen, "u1", space.rows),
                "max_norm": optimizer.max_norm,
            },
        }
        _require(space.vectors.flags.writeable, "a read-only table to train")

    def train(
        self, key: int, steps: range, rates: tuple[float, float], threads: int
    ) -> tuple[float, int]:
        """Takes these steps of the epoch that `key` shuffles. Gives their loss and examples."""
        _require(0 <= steps.start <= steps.stop <= self.steps, "steps outside the epoch")
        span = [key, steps.start, steps.stop, *rates]
        training = ffi.new("sf_training *", self._fields | {"steps": span})
        _call(lib.sf_train, training, _useful(threads, self.step_work), self.step_work * len(steps))
        return training.loss, training.examples


class Runs(NamedTuple):
    """For each query, a sorted run of `values`; a value less `base` is a candidate."""

    values: Array
    starts: Array
    ends: Array
    base: int = 0


class Ranking(NamedTuple):
    standings: Array
    top: Array
    top_scores: Array
    log_sums: Array


def rank(
    queries: Array,
    candidates: Array,
    threads: int,
    *,
    barred: Array | None = None,
    known: Runs | None = None,
    answers: Lists | None = None,
    k: int = 0,
    log_sums: bool = False,
    spare: int = 0,
) -> Ranking:
    """Scores each query against each candidate; see sf_search in native/starflow.h.

    The last `spare` candidates can be answers, but never compete.
    """
    (count, stride), size = queries.shape, len(candidates) - spare
    _require(0 <= spare <= len(candidates), "too many spare candidates")
    _require(stride and stride == stride_of(stride) and size <= MOST_ROWS, "unpadded vectors")
    k = min(k, size)
    out = Ranking(
        np.zeros(0 if answers is None else len(answers.items), STANDING),
        np.empty((count, k), np.int32),
        np.empty((count, k), np.float32),
        np.empty(count * log_sums),
    )
    fields = {
        "stride": stride,
        "query_count": count,
        "candidate_count": size,
        "queries": _pointer(queries, "f4", count, stride),
        "candidates": _pointer(candidates, "f4", size + spare, stride),
        "barred": _pointer(barred, "i4", count),  # C compares these with its own range
        "k": k,
        "top": _pointer(out.top, "i4", count, k),
        "top_scores": _pointer(out.top_scores, "f4", count, k),
        "log_sums": _pointer(out.log_sums if log_sums else None, "f8", count),
    }
    if known is not None:
        length = len(known.values)
        fields |= {
            "known": _pointer(known.values, "i4", length),  # compared too, never followed
            "known_start": _ids(known.starts, count, length + 1, dtype="i8"),
            "known_end": _ids(known.ends, count, length + 1, dtype="i8"),
            "known_base": known.base,
        }
    if answers is not None:
        fields["answers"] = _lists(answers, count, size + spare)
        fields["standings"] = ffi.from_buffer("sf_standing[]", out.standings)
    runs: Iterable[slice] = [slice(0, size)]
    if spill.is_mapped(candidates):
        runs = spill.blocks(size, stride)
        if answers is not None:
            own = spill.take(candidates, answers.items)
            fields["answer_vectors"] = _pointer(own, "f4", len(own), stride)
    search = ffi.new("sf_search *", fields)
    for run in runs:
        search.first, search.last = run.start, run.stop
        work = (run.stop - run.start) * stride * (2 * count + MEMORY_COST / 4)
        _call(lib.sf_rank, search, _useful(threads, work), work)
    return out


def hashes(data: Array, offsets: Array) -> Array:
    """The original StarSpace's hash of each string in a buffer of bytes."""
    count = len(offsets) - 1
    out = np.empty(count, np.uint64)
    lib.sf_hash(
        ffi.from_buffer("int8_t[]", data),
        _ids(offsets, count + 1, data.nbytes + 1, dtype="i8"),
        count,
        ffi.from_buffer("uint64_t[]", out),
    )
    return out

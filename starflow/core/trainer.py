"""The trainer: one task's examples against sampled negatives."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import combine, scattered_groups
from starflow.arrays.ragged import Ragged
from starflow.core.calls import (
    MEMORY_COST,
    MOST_ROWS,
    call,
    enum,
    ids,
    pointer,
    ragged,
    require,
    scoring_struct,
    useful,
)
from starflow.core.objective import Method, Objective, Pairing
from starflow.core.table import EmbeddingTable


@dataclass(frozen=True)
class RecordArrays:
    """Records as the core takes them; native/starflow.h describes the fields."""

    members: Ragged
    pairing: Pairing = "input-label"
    inputs: Array | None = None
    relations: Array | None = None
    bags: Ragged | None = None
    window: tuple[int, int] = (0, 0)

    def examples(self, objective: Objective) -> int:
        by_record = objective.pairs == "record" or self.pairing == "first-second"
        return len(self.members) if by_record else len(self.members.items)

    def by_query(self, most: int) -> "RecordArrays":
        """The same pairs, in records that each hold up to `most` answers of one query."""
        assert self.inputs is not None
        members = self.members
        owners = slice(None) if members.stored_offsets is None else members.owners
        columns = [column[owners] for column in (self.inputs, self.relations) if column is not None]
        order, starts = scattered_groups(combine(*columns), most)
        inputs, *relations = (column[order[starts]] for column in columns)
        grouped = Ragged.singles(members.items, members.weights).take(order)
        return replace(
            self,
            members=replace(grouped, stored_offsets=np.append(starts, len(order))),
            inputs=inputs,
            relations=relations[0] if relations else None,
        )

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
    accumulators: Array | None = None
    frozen: Array | None = None
    max_norm: float = 0.0

    @staticmethod
    def shape(method: Method, vectors: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the accumulators that go with a table."""
        return {"adagrad": vectors, "adagrad-row": (vectors[0], 2), "sgd": (vectors[0], 0)}[method]


class Trainer:
    """One task's arrays, checked once, and ready to train any range of an epoch's steps.

    `candidates` are members, or records under `one-rest`, and `counts` their frequencies.
    """

    def __init__(
        self,
        table: EmbeddingTable,
        records: RecordArrays,
        candidates: Array,
        counts: Array,
        objective: Objective,
        optimizer: Optimizer,
    ) -> None:
        o, answers, self.examples = objective, 1, records.examples(objective)
        can_share = (o.loss, o.pairs, records.pairing) == ("softmax", "member", "input-label")
        if can_share and o.shared_answers > 1:
            records = records.by_query(o.shared_answers)
            answers = int(records.members.sizes.max(initial=1))
        count = len(records.members)
        limit = table.rows + len(records.bags or ())
        require(limit <= MOST_ROWS and len(candidates) == len(counts) > 0, "wrong candidates")
        require(min(records.window) >= 0, "a negative window")
        queries = count if answers > 1 else self.examples
        shared = self.examples / queries if queries else 1  # the mean answers of a query
        batch = max(1, round(min(o.batch, self.examples) / shared))  # from here on, in queries
        chunks = math.ceil(batch / o.chunk)
        chunk, negatives = math.ceil(batch / chunks), o.negatives
        self.steps = math.ceil(queries * o.coverage / batch)
        keys = count if records.pairing == "one-rest" else limit
        cumulative = corrections = None
        if o.loss == "softmax" and negatives >= len(candidates):
            negatives, chunk, chunks = len(candidates), batch, 1
        else:
            shares = (counts / counts.max()) ** o.frequency_power
            cumulative = np.concatenate([[0.0], np.cumsum(shares) / shares.sum()])
            if o.correct_sampling and o.correct_answers:
                corrections = np.zeros(keys, np.float32)
                corrections[candidates] = np.log(shares * (negatives / shares.sum()))
        left, right = records.terms(o)
        moved = batch * (left + right * shared) + negatives * right * chunks
        self.step_work = table.stride * (6 * batch * negatives + 3 * MEMORY_COST * moved)

        members = ragged(
            records.members, count, limit, 2 if records.pairing == "first-second" else 1
        )
        owners = records.members.owners if members["offsets"] != ffi.NULL else None
        accumulators = None if optimizer.method == "sgd" else optimizer.accumulators
        require(
            accumulators is not None or optimizer.method == "sgd", "no accumulators for Adagrad"
        )
        self._table, self.objective = table, objective
        self._fields = {  # also keeps each array alive while C points to it
            "table": table.struct,
            "records": {
                "count": count,
                "inputs": ids(records.inputs, count, limit, lowest=-1),
                "relations": ids(records.relations, count, table.rows),
                "members": members,
                "owners": pointer(owners, "i4", len(records.members.items)),
                "bags": ragged(records.bags, limit - table.rows, table.rows),
                "pairing": enum(records.pairing),
                "one_per_record": o.pairs == "record",
                "answers": answers,
                "before": records.window[0],
                "after": records.window[1],
                "sample": o.sample,
            },
            "candidates": {
                "count": len(candidates),
                "items": ids(candidates, len(counts), keys),
                "cumulative": pointer(cumulative, "f8", len(counts) + 1),
                "negatives": negatives,
                "corrections": pointer(corrections, "f4", keys),
            },
            "objective": {
                "scoring": scoring_struct(o),
                "loss": enum(o.loss),
                "weight": o.weight / o.coverage,
                "margin": o.margin,
                "max_violations": o.max_violations,
                "correct_sampling": o.correct_sampling,
                "exact_gradient": o.gradient == "exact",
                "regularizer": enum(o.regularizer),
                "regularization": o.regularization,
                "left_dropout": o.dropout,
                "right_dropout": o.right_dropout,
                "batch": batch,
                "chunk": chunk,
            },
            "optimizer": {
                "method": enum(optimizer.method),
                "accumulators": pointer(
                    accumulators, "f4", *Optimizer.shape(optimizer.method, table.vectors.shape)
                ),
                "frozen": pointer(optimizer.frozen, "u1", table.rows),
                "max_norm": optimizer.max_norm,
            },
        }
        require(table.vectors.flags.writeable, "a read-only table to train")

    def train(
        self, key: int, steps: range, rates: tuple[float, float], threads: int
    ) -> tuple[float, int]:
        """Takes these steps of the epoch that `key` shuffles. Gives their loss and examples."""
        require(0 <= steps.start <= steps.stop <= self.steps, "steps outside the epoch")
        start, end = rates  # the core spreads their fall over all the examples
        span = [
            key,
            steps.start,
            steps.stop,
            start,
            start + (end - start) / self.objective.coverage,
        ]
        training = ffi.new("sf_training *", self._fields | {"steps": span})
        call(lib.sf_train, training, useful(threads, self.step_work), self.step_work * len(steps))
        return training.loss * self.objective.coverage, training.examples

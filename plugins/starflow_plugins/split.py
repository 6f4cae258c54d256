"""Holding data out, so that nothing held out can be looked up in what is left."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from starflow import Records, Run, StarflowError, Step, Triples
from starflow.lists import Array, Lists, combine, run_starts
from starflow.names import encode
from starflow.options import NonNegative
from starflow.records import Data

TRAIN, VALID, TEST = range(3)
CODES = {"test": TEST, "valid": VALID}
_SHARE, _MOST = 0.05, 20_000


@dataclass
class _Linked:
    """One task's training facts among the unordered pairs of names of all the tasks."""

    data: Triples
    pairs: dict[str, Array]  # for each split, the pair of each fact

    def makes(self, split: str) -> bool:
        return split not in self.data.splits


def _link(tasks: Mapping[str, Triples]) -> tuple[dict[str, _Linked], int]:
    ids: dict[tuple[str, str], Array] = {}
    first = 0
    for namespace in dict.fromkeys(n for data in tasks.values() for n in data.namespaces):
        owners = [name for name, data in tasks.items() if namespace in data.names]
        names, codes = encode([tasks[name].names[namespace] for name in owners])
        ids |= {(name, namespace): own + first for name, own in zip(owners, codes, strict=True)}
        first += len(names)
    ends = [
        (ids[name, data.namespaces[0]][facts.head], ids[name, data.namespaces[1]][facts.tail])
        for name, data in tasks.items()
        for facts in data.splits.values()
    ]
    keys = combine(*(np.concatenate([end(*e) for e in ends]) for end in (np.minimum, np.maximum)))
    distinct, pairs = np.unique(keys, return_inverse=True)
    parts = iter(np.split(pairs, np.cumsum([len(heads) for heads, _ in ends])))
    linked = {n: _Linked(d, {split: next(parts) for split in d.splits}) for n, d in tasks.items()}
    return linked, len(distinct)


def _last_of_each(names: Array, turns: Array) -> Array:
    """The latest turn at which each name comes. Keeping those keeps every name in train."""
    latest = np.full(names.max(initial=0) + 1, -1)
    np.maximum.at(latest, names, turns)
    return latest[latest >= 0]


class Split(Step):
    """Holds out validation and test data. A split that an adapter gave is left alone."""

    name = "split"
    needs = ("data",)

    valid: NonNegative | None = None
    """A share below 1, or a number of facts or records. By default 5%, and at most 20,000."""
    test: NonNegative | None = None
    """The same, for the test split."""
    by: Literal["random", "latest"] = "random"
    """`latest` holds out each user's latest ratings: that share of them, or that number."""
    optional: bool = False
    """Whether data that is too small to split goes on whole. Otherwise that is an error."""

    def check(self, before: object, registry: object) -> None:
        if sum(size for size in (self.valid, self.test) if size and size < 1) >= 1:
            raise StarflowError("`valid` and `test` together leave nothing to train on")

    def _wanted(self, split: str, total: int) -> int:
        size = getattr(self, split)
        if size is None:
            return max(min(round(_SHARE * total), _MOST), 1)
        return int(size) if size >= 1 else max(round(size * total), int(size > 0))

    def run(self, run: Run) -> None:
        run.data = self.apply(run.data, run.seed, run.note)

    def apply(
        self, data: Mapping[str, Data], seed: int, note: Callable[[str], None] = lambda text: None
    ) -> dict[str, Data]:
        random = np.random.default_rng([seed, 3])
        fates = self._of_facts({n: d for n, d in data.items() if isinstance(d, Triples)}, random)
        fates |= {n: self._of_records(d, random) for n, d in data.items() if isinstance(d, Records)}
        result = dict(data)
        for name, fate in fates.items():
            old = data[name]
            assert isinstance(old, Triples | Records)
            train, made = old.splits["train"], {}
            for split in (
                s for s in ("valid", "test") if s not in old.splits and getattr(self, s) != 0
            ):
                if (fate == CODES[split]).any():
                    made[split] = train.take(np.flatnonzero(fate == CODES[split]))
                    continue
                why = (
                    f"{name}: nothing can be held out for {split}: each of the "
                    f"{(fate == TRAIN).sum():,} rows left has a name that no other row would keep "
                    "in train, or is in a split that another step gave"
                )
                if not self.optional:
                    raise StarflowError(f"{why}; add data, or leave out `split`")
                note(why)
            if made:
                made["train"] = train.take(np.flatnonzero(fate == TRAIN))
                result[name] = old.with_splits(old.splits | made)  # type: ignore[arg-type,operator]
                note(
                    f"{name}: split into "
                    + ", ".join(f"{len(made[s]):,} {s}" for s in sorted(made))
                )
        return result

    def _of_facts(self, tasks: dict[str, Triples], random: np.random.Generator) -> dict[str, Array]:
        """Each training fact's split. Pairs are what is dealt, in a random order of turns."""
        if not any(
            s not in d.splits and getattr(self, s) != 0 for d in tasks.values() for s in CODES
        ):
            return {}
        linked, count = _link(tasks)
        turn = random.permutation(count)
        fate, needed = np.zeros(count, np.int8), np.zeros(count, bool)
        for task in linked.values():
            task.pairs = {split: turn[pairs] for split, pairs in task.pairs.items()}
            train = task.data.splits["train"]
            facts = train.positive
            turns = (
                task.pairs["train"]
                if train.weight is None
                else task.pairs["train"][train.weight > 0]
            )
            shift = 0 if len(set(task.data.namespaces)) == 1 else facts.head.max(initial=0) + 1
            ends = np.concatenate([facts.head, facts.tail + shift])
            needed[_last_of_each(ends, np.tile(turns, 2))] = True
            if facts.relation is not None:
                needed[_last_of_each(facts.relation, turns)] = True
        for split, code in CODES.items():
            if getattr(self, split) == 0:
                continue
            free = fate == TRAIN
            for task in (task for task in linked.values() if not task.makes(split)):
                fate[task.pairs[split][free[task.pairs[split]]]] = code  # the other tasks follow it
                free[task.pairs["train"]] = False
            for name, task in linked.items():
                if task.makes(split):
                    fate[self._deal(name, task, split, fate, free & (fate == TRAIN), needed)] = code
        fates = {name: fate[task.pairs["train"]] for name, task in linked.items()}
        for name, task in linked.items():
            fates[name][
                np.isin(fates[name], [c for s, c in CODES.items() if not task.makes(s)])
            ] = TRAIN
        return fates

    def _deal(
        self, name: str, task: _Linked, split: str, fate: Array, free: Array, needed: Array
    ) -> Array:
        """The pairs that this task adds to a split."""
        train = task.data.splits["train"]
        targeted = task.data.targeted(train)
        pairs = task.pairs["train"][targeted]
        if self.by == "latest" and train.time is not None:
            heads, times = train.head[targeted], train.time[targeted]
            size = _SHARE if getattr(self, split) is None else getattr(self, split)
            totals, left = np.bincount(heads), fate[pairs] == TRAIN
            order = np.flatnonzero(left)[np.lexsort([pairs[left], -times[left]])]
            own = Lists.grouped(heads[order], len(totals), pairs[order])
            wanted = np.full(len(totals), int(size)) if size >= 1 else np.ceil(size * totals)
            chosen = own.items[own.positions < np.minimum(wanted, own.sizes - 1)[own.owners]]
            return chosen[free[chosen]]
        if self.by == "latest" and len(set(task.data.namespaces)) > 1 and not task.data.reverse:
            raise StarflowError(f"{name}: `by: latest` needs a time for each row; see `columns`")
        sizes = np.bincount(pairs, minlength=len(fate))
        short = self._wanted(split, len(pairs)) - sizes[fate == CODES[split]].sum()
        open_ = np.flatnonzero(free & ~needed & (sizes > 0))
        return open_[np.cumsum(sizes[open_]) - sizes[open_] < short]

    def _of_records(self, data: Records, random: np.random.Generator) -> Array:
        """Equal records go together, and each label gives its share, while it keeps one record."""
        train = data.splits["train"]
        _, groups = np.unique(train.fingerprints(), return_inverse=True)
        count = groups.max(initial=-1) + 1
        groups = random.permutation(count)[groups]
        strata, free = np.zeros(count, np.int64), np.ones(count, bool)
        if not data.documents and data.pairing == "input-label":
            labels = train.members.lists.relabel(encode([train.members.names])[1][0])
            owners = groups[labels.owners]
            free[_last_of_each(labels.items, owners)] = False
            rarest = np.argsort(-np.bincount(labels.items)[labels.items], kind="stable")
            strata[owners[rarest]] = labels.items[rarest]
        # A group's place, as a share of its stratum, orders all strata in step with one another.
        order = np.argsort(strata, kind="stable")
        firsts = np.maximum.accumulate(np.arange(count) * run_starts(strata[order]))
        places = np.empty(count)
        places[order] = (np.arange(count) - firsts + random.random(count)) / np.bincount(strata)[
            strata[order]
        ]
        free[places.argmax()] = False
        fate, sizes = np.zeros(count, np.int8), np.bincount(groups)
        queue = np.argsort(places)
        for split, code in CODES.items():
            if split not in data.splits:
                open_ = queue[(free & (fate == TRAIN))[queue]]
                fate[
                    open_[np.cumsum(sizes[open_]) - sizes[open_] < self._wanted(split, len(train))]
                ] = code
        return fate[groups]

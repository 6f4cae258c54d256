"""Holding data out, so that nothing held out can be looked up in what is left."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import numpy as np

from starflow import Records, Run, StarflowError, Step, Triples, spill
from starflow.facts import Facts
from starflow.lists import Array, Lists, is_among, run_starts
from starflow.names import encode
from starflow.options import NonNegative
from starflow.records import Data, RecordSet
from starflow_plugins.pairs import Pairs

TRAIN, VALID, TEST = range(3)
CODES = {"test": TEST, "valid": VALID}
_SHARE, _MOST = 0.05, 20_000


def _outside(turns: Array, sets: list[Array]) -> Array:
    return ~np.any([np.zeros(len(turns), bool), *(is_among(turns, own) for own in sets)], axis=0)


def _rows(train: Facts | RecordSet, mask: Array) -> Facts | RecordSet:
    return train.where(mask) if isinstance(train, Facts) else train.take(np.flatnonzero(mask))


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
                    made[split] = _rows(train, fate == CODES[split])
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
                made["train"] = _rows(train, fate == TRAIN)
                result[name] = old.with_splits(old.splits | made)  # type: ignore[arg-type,operator]
                note(
                    f"{name}: split into "
                    + ", ".join(f"{len(made[s]):,} {s}" for s in sorted(made))
                )
        return result

    def _of_facts(self, tasks: dict[str, Triples], random: np.random.Generator) -> dict[str, Array]:
        """Each training fact's split. Pairs are what is dealt, in a random order of turns."""
        splits = [split for split in CODES if getattr(self, split) != 0]
        if all(split in data.splits for data in tasks.values() for split in splits):
            return {}
        pairs = Pairs(tasks, random)
        needed = pairs.needed()
        held: dict[str, Array] = {}  # the sorted turns of each split's pairs
        for split in splits:
            givers = [name for name, data in tasks.items() if split in data.splits]
            closed = [*held.values()]
            held[split] = pairs.of(givers, split)  # the other tasks follow a given split
            held[split] = held[split][_outside(held[split], closed)]
            if makers := [name for name in tasks if name not in givers]:
                closed.append(pairs.of(givers, "train"))
            for name in makers:
                if self.by == "latest" and tasks[name].splits["train"].time is not None:
                    added = self._latest(pairs, name, split, [*held.values()])
                    added = added[_outside(added, closed)]
                else:
                    added = self._first(pairs, name, split, held[split], [*closed, needed])
                held[split] = np.union1d(held[split], added)

        def fates(name: str) -> Iterator[list[Array]]:
            for _, turns in pairs.blocks(name):
                fate = np.zeros(len(turns), np.int8)
                for split in held.keys() - tasks[name].splits.keys():
                    fate[is_among(turns, held[split])] = CODES[split]
                yield [fate]

        return {name: spill.joined(fates(name))[0] for name in tasks}

    def _first(
        self, pairs: Pairs, name: str, split: str, held: Array, closed: list[Array]
    ) -> Array:
        """The earliest open turns, enough to fill a split that already has those `held`."""
        data = pairs.tasks[name]
        if self.by == "latest" and len(set(data.namespaces)) > 1 and not data.reverse:
            raise StarflowError(f"{name}: `by: latest` needs a time for each row; see `columns`")
        wanted = self._wanted(split, int(data.targeted(data.splits["train"]).sum()))
        first, have = held[:0], 0
        for facts, turns in pairs.blocks(name):
            turns = turns[data.targeted(facts)]
            have += is_among(turns, held).sum()
            turns = np.sort(turns[turns < first[-1]] if len(first) == wanted else turns)
            first = np.sort(np.append(first, turns[_outside(turns, [held, *closed])]))[:wanted]
        return first[: max(wanted - have, 0)]

    def _latest(self, pairs: Pairs, name: str, split: str, held: list[Array]) -> Array:
        """The turns of each head's latest facts, among those not yet `held`."""
        data = pairs.tasks[name]
        train = data.splits["train"].where(data.targeted(data.splits["train"]))
        assert train.time is not None
        turns = pairs.turns(name, train)
        size = _SHARE if getattr(self, split) is None else getattr(self, split)
        totals, left = np.bincount(train.head), _outside(turns, held)
        order = np.flatnonzero(left)[np.lexsort([turns[left], -train.time[left]])]
        own = Lists.grouped(train.head[order], len(totals), order)
        wanted = np.full(len(totals), int(size)) if size >= 1 else np.ceil(size * totals)
        return turns[own.items[own.positions < np.minimum(wanted, own.sizes - 1)[own.owners]]]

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

"""Holding data out, so that nothing held out can be looked up in what is left."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import components, is_among, run_starts
from starflow.arrays.ragged import Ragged
from starflow.data.dataset import Data, Dataset, datasets, only
from starflow.data.facts import Facts
from starflow.data.giveaways import By, ShuffleKeys
from starflow.data.names import encode
from starflow.data.records import Records
from starflow.data.triples import Triples
from starflow.errors import StarflowError
from starflow.options import NonNegative, Options

TRAIN, VALID, TEST = range(3)
_CODES = {"test": TEST, "valid": VALID}  # in the order in which they are filled
_SHARE, _MOST = 0.05, 20_000
_FEWEST = 50  # new facts that are worth a figure


class Holdout(Options):
    """How much to hold out, and how to choose it."""

    valid: NonNegative | None = None
    """The size of the validation split: a fraction if below 1, else a number of facts or records.
    By default 5% of the data, up to 20,000."""
    test: NonNegative | None = None
    """The size of the test split, given in the same way."""
    by: By = "random"
    """`random` holds out facts or records at random. `pair` holds out all the facts between two
    entities together, and `entity` most of the facts of some entities. `latest` holds out the
    newest rows; in ratings, each user's newest."""
    optional: bool = False
    """Whether to go on without a split when the data is too small for one, rather than fail."""

    def count(self, split: str, total: int) -> int:
        size = getattr(self, split)
        if size is None:
            return max(min(round(_SHARE * total), _MOST), 1)
        return int(size) if size >= 1 else max(round(size * total), int(size > 0))

    def sizes(self, total: int, new: int | None = None) -> dict[str, int]:
        """The size of each split. Where only so many facts are `new`, at most half of them go. A
        validation split must have half of its usual size, or what was fitted before is better."""
        usual = {split: self.count(split, total) for split in self.splits}
        if new is None or not usual:
            return usual
        valid, test = usual.get("valid", 0), usual.get("test", 0)
        to_valid = min(valid, new // 2 * valid // (valid + test))
        to_valid *= 2 * to_valid >= valid
        to_test = min(test, new // 2 - to_valid)
        to_test *= to_test >= min(test, _FEWEST)
        return {split: size for split, size in (("test", to_test), ("valid", to_valid)) if size}

    @property
    def splits(self) -> list[str]:
        return [split for split in _CODES if getattr(self, split) != 0]


def hold_out(
    data: Mapping[str, Data],
    holdout: Holdout,
    seed: int,
    note: Callable[[str], None] = lambda text: None,
    seen: Mapping[str, Array] = {},
) -> dict[str, Data]:
    """The data, with those of the splits `valid` and `test` that it did not have. `seen` flags the
    training facts that an earlier model has met, which are not held out."""
    random = np.random.default_rng([seed, 3])
    tasks = datasets(data)
    lacking = {n: [s for s in holdout.splits if s not in d.splits] for n, d in tasks.items()}
    if not any(lacking.values()):
        return dict(data)
    untimed = [n for n, d in tasks.items() if holdout.by == "latest" and not _has_times(d)]
    if all(name in untimed for name in tasks if lacking[name]):
        raise StarflowError(
            f"{untimed[0]}: `by: latest` needs a time for each row; see `columns` and `time_format`"
        )
    graphs = only(Triples, data)
    sizes, new = {}, {}
    for name, graph in graphs.items():
        targeted = graph.targeted(graph.splits["train"])
        if name in seen:
            new[name] = int((targeted & ~seen[name]).sum())
        sizes[name] = holdout.sizes(int(targeted.sum()), new.get(name))
    wanted = {name: each for name, each in sizes.items() if name not in untimed}
    assigned = _assign_facts(graphs, holdout, wanted, seen, random) if graphs else {}
    for name, records in only(Records, data).items():
        if name not in untimed:
            assigned[name] = _assign_records(records, holdout, random)
    result = dict(data)
    for name, each in tasks.items():
        made: dict[str, Any] = {}
        for split in sorted(lacking[name]):
            if name in assigned and (mask := assigned[name] == _CODES[split]).any():
                made[split] = each.splits["train"].where(mask)
            elif name in untimed:
                note(f"{name}: its rows have no times, so none is held out for {split}")
            elif name in new:
                use = "measure on" if split == "test" else "fit on"
                note(f"{name}: no {split} split, as {new[name]:,} new facts are too few to {use}")
            elif holdout.optional:
                note(_why_not(name, split, holdout))
            else:
                raise StarflowError(f"{_why_not(name, split, holdout)}; add data, or drop `split`")
        if made:
            made["train"] = each.splits["train"].where(assigned[name] == TRAIN)
            result[name] = each.with_splits(each.splits | made)
            note(f"{name}: split into " + ", ".join(f"{len(made[s]):,} {s}" for s in sorted(made)))
    return result


def _why_not(task: str, split: str, holdout: Holdout) -> str:
    cause = "each row left has a name or document that no other row would keep in train"
    cause += ", or follows from others by the schema"
    if holdout.by == "latest":
        cause = "no row is later than all of train"
    return f"{task}: nothing can be held out for {split}: {cause}"


def _has_times(data: Dataset[Any]) -> bool:
    times = data.splits["train"].time
    return times is not None and not np.isnan(times).any()


def _outside(keys: Array, sets: list[Array]) -> Array:
    outside = np.ones(len(keys), bool)
    for ordered in sets:
        outside &= ~is_among(keys, ordered)
    return outside


def _assign_facts(
    tasks: dict[str, Triples],
    holdout: Holdout,
    sizes: dict[str, dict[str, int]],
    seen: Mapping[str, Array],
    random: np.random.Generator,
) -> dict[str, Array]:
    """The split of each training fact. What is chosen is a set of shuffle keys for each split."""
    keys = ShuffleKeys(tasks, holdout.by, random)
    needed, staying = np.union1d(keys.last_of_each_name(), keys.derivable()), keys.staying(seen)
    held: dict[str, Array] = {}
    for split in holdout.splits:
        givers = [name for name, data in tasks.items() if split in data.splits]
        makers = [name for name in tasks if name not in givers and split in sizes.get(name, ())]
        closed = [*held.values()]
        chosen = keys.of_split(givers, split)  # the other tasks follow a given split
        chosen = chosen[_outside(chosen, closed)]
        closed += [keys.of_split(givers, "train"), staying] if makers else []
        for name in makers:
            size = sizes[name][split]
            if holdout.by != "latest":
                more = _first(keys, name, size, chosen, [*closed, needed])
            elif tasks[name].reverse:
                more = _latest_facts(keys, name, size, closed)
            else:
                more = _latest_of_each_head(keys, name, holdout, split, [*closed, chosen])
            chosen = np.union1d(chosen, more)
        held[split] = chosen

    def codes(name: str) -> Iterator[list[Array]]:
        for _, block in keys.blocks(name):
            found = np.full(len(block), TRAIN, np.int8)
            for split in held.keys() - tasks[name].splits.keys():
                found[is_among(block, held[split])] = _CODES[split]
            yield [found]

    return {name: blockwise.joined(codes(name))[0] for name in tasks}


def _first(keys: ShuffleKeys, task: str, wanted: int, held: Array, closed: list[Array]) -> Array:
    """The lowest open keys, enough to fill a split that already has those `held`."""
    data = keys.tasks[task]
    first, have = held[:0], 0
    for facts, block in keys.blocks(task):
        block = block[data.targeted(facts)]
        have += is_among(block, held).sum()
        block = np.sort(block[block < first[-1]] if len(first) == wanted else block)
        first = np.sort(np.append(first, block[_outside(block, [held, *closed])]))[:wanted]
    return first[: max(wanted - have, 0)]


def _latest(times: Array, is_open: Array, wanted: int) -> Array:
    """Which open rows are the latest. Equal times go together, and the earliest are never taken."""
    later = is_open & (times > times.min())
    ordered = np.sort(times[later])
    return later & (times >= ordered[-wanted:][0]) if len(ordered) else later


def _earliest_in_group(groups: Array, times: Array) -> Array:
    earliest = np.full(groups.max(initial=0) + 1, np.inf)
    np.minimum.at(earliest, groups, times)
    return earliest[groups]


def _latest_facts(keys: ShuffleKeys, task: str, wanted: int, closed: list[Array]) -> Array:
    """Every fact from some time on, also of other relations than the target."""
    data, every = keys.tasks[task], keys.of_train(task)
    train = data.splits["train"]
    assert train.time is not None
    times = _earliest_in_group(np.unique(every, return_inverse=True)[1], train.time)
    is_open, targeted = _outside(every, closed), data.targeted(train)
    latest = _latest(times, is_open & targeted, wanted)
    return every[is_open & (times >= times[latest].min(initial=np.inf))]


def _latest_of_each_head(
    keys: ShuffleKeys, task: str, holdout: Holdout, split: str, closed: list[Array]
) -> Array:
    data = keys.tasks[task]
    train: Facts = data.splits["train"].where(data.targeted(data.splits["train"]))
    assert train.time is not None
    every = keys(task, train)
    size = _SHARE if getattr(holdout, split) is None else getattr(holdout, split)
    totals, is_open = np.bincount(train.head), _outside(every, closed)
    order = np.flatnonzero(is_open)[np.lexsort([every[is_open], -train.time[is_open]])]
    rows = Ragged.grouped(train.head[order], len(totals), order)
    wanted = np.full(len(totals), int(size)) if size >= 1 else np.ceil(size * totals)
    return every[rows.items[rows.positions < np.minimum(wanted, rows.sizes - 1)[rows.owners]]]


def _record_groups(data: Records, whole_documents: bool) -> Array:
    """A number for each record: the same for equal ones, and for queries of the same document."""
    train = data.splits["train"]
    groups = np.unique(train.fingerprints(), return_inverse=True)[1]
    if not whole_documents or train.groups is None or data.pairing != "input-label":
        return groups
    documents = np.unique(train.members.fingerprints(), return_inverse=True)[1] + len(train)
    ends = groups[train.groups.owners], documents[train.groups.items]
    linked = components(len(train) + len(train.members), *ends)
    return np.unique(linked[groups], return_inverse=True)[1]


def _assign_records(data: Records, holdout: Holdout, random: np.random.Generator) -> Array:
    train, codes = data.splits["train"], np.full(len(data.splits["train"]), TRAIN, np.int8)
    splits = [split for split in holdout.splits if split not in data.splits]
    groups = _record_groups(data, whole_documents=holdout.by != "latest")
    if holdout.by == "latest":
        assert train.time is not None
        times = _earliest_in_group(groups, train.time)
        for split in splits:
            codes[_latest(times, codes == TRAIN, holdout.count(split, len(train)))] = _CODES[split]
        return codes
    groups = random.permutation(groups.max(initial=-1) + 1)[groups]
    queue, sizes = _stratified(data, groups, random), np.bincount(groups)
    for split in splits:
        taken = np.cumsum(sizes[queue]) - sizes[queue] < holdout.count(split, len(train))
        codes[np.isin(groups, queue[taken])] = _CODES[split]
        queue = queue[~taken]
    return codes


def _stratified(data: Records, groups: Array, random: np.random.Generator) -> Array:
    """The groups that may be held out, in an order that draws on each label in proportion. One
    group of each label is not among them."""
    train, count = data.splits["train"], groups.max(initial=-1) + 1
    strata, free = np.zeros(count, np.int64), np.ones(count, bool)
    if not data.documents and data.pairing == "input-label":
        labels = train.members.lists.relabel(encode([train.members.names])[1][0])
        owners = groups[labels.owners]
        last = np.full(labels.items.max(initial=0) + 1, -1)
        np.maximum.at(last, labels.items, owners)
        free[last[last >= 0]] = False
        rarest_last = np.argsort(-np.bincount(labels.items)[labels.items], kind="stable")
        strata[owners[rarest_last]] = labels.items[rarest_last]
    # A group's place, as a share of its stratum, orders all strata in step with one another.
    order = np.argsort(strata, kind="stable")
    within = np.arange(count) - np.maximum.accumulate(np.arange(count) * run_starts(strata[order]))
    places = np.empty(count)
    places[order] = (within + random.random(count)) / np.bincount(strata)[strata[order]]
    free[places.argmax()] = False
    queue = np.argsort(places)
    return queue[free[queue]]

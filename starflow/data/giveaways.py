"""Which facts give one another away, and so must fall in the same split.

Each fact gets a 64-bit shuffle key, which it shares with its give-aways and no other fact. Sorting
by key shuffles these groups. A key is computed from the fact alone, so no table lists the groups.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import components, is_among, mixed, run_starts
from starflow.data.facts import Facts
from starflow.data.names import encode
from starflow.data.relation_overlap import relation_overlap
from starflow.data.schema import Schema
from starflow.data.triples import Triples

By = Literal["random", "pair", "entity", "latest"]
_SAME = 0.95  # two relations are one when each has this share of its pairs in the other
_HUB = 10  # times the mean degree
_KEPT = 0.2  # the share of a held-out entity's facts that stays in training


def _relation_classes(data: Triples, schema: Schema | None) -> Array:
    """A number for each relation and direction. Inverses and duplicates have the same."""
    count = len(data.names["relation"])
    found = relation_overlap(data.splits["train"], count)
    same = found.share >= _SAME
    declared = [(r, *e) for r in range(count) for e in schema.equivalents(r)] if schema else []
    first, second, inverse = (
        np.append(measured[same], stated)
        for measured, stated in zip(
            found[:3], np.array(declared, int).reshape(-1, 3).T, strict=True
        )
    )
    if data.symmetric:
        every = np.arange(count)
        first, second = np.append(first, every), np.append(second, every)
        inverse = np.append(inverse, np.ones(count, bool))
    left = np.concatenate([2 * first, 2 * first + 1])
    right = np.concatenate([2 * second + inverse, 2 * second + 1 - inverse])
    return components(2 * count, left, right).astype(np.uint64).reshape(count, 2) + 1


class ShuffleKeys:
    def __init__(self, tasks: Mapping[str, Triples], by: By, random: np.random.Generator) -> None:
        self.tasks, self._salt = tasks, random.integers(2**64, dtype=np.uint64)
        self._ids: dict[tuple[str, str], Array] = {}  # one numbering of all the tasks' names
        count = 0
        for namespace in dict.fromkeys(n for data in tasks.values() for n in data.namespaces):
            owners = {n: d.names[namespace] for n, d in tasks.items() if namespace in d.names}
            names, *others = owners.values()
            names, codes = encode([names, *others]) if others else (names, [np.arange(len(names))])
            for task, task_codes in zip(owners, codes, strict=True):
                self._ids[task, namespace] = (task_codes + count).astype(np.uint32)
            count += len(names)
        related = {name: data for name, data in tasks.items() if "relation" in data.names}
        self._schemas = {n: d.schema() for n, d in related.items() if len(set(d.namespaces)) == 1}
        self._classes = {
            n: _relation_classes(d, self._schemas.get(n))
            for n, d in related.items()
            if by != "pair"
        }
        self._shared_pairs = self._pairs_of_several_tasks()
        self._entity_order = self._shuffled_entities(count, random) if by == "entity" else None

    def _ends(self, task: str, facts: Facts) -> tuple[Array, Array]:
        heads, tails = self.tasks[task].namespaces
        return self._ids[task, heads][facts.head], self._ids[task, tails][facts.tail]

    def _pairs_of_several_tasks(self) -> Array:
        found = [np.empty(0, np.uint64)]
        for task, data in self.tasks.items() if len(self.tasks) > 1 else ():
            pairs = [_pairs(*self._ends(task, facts)) for facts in data.splits.values()]
            found.append(np.unique(np.concatenate(pairs)))
        ordered = np.sort(np.concatenate(found))
        return ordered[~run_starts(ordered)]

    def _shuffled_entities(self, count: int, random: np.random.Generator) -> Array:
        """Hubs come last, since one of them would fill a split. So do the items of ratings."""
        degrees = np.zeros(count, np.int64)
        for task, data in self.tasks.items():
            for facts in data.splits["train"].blocks():
                heads, tails = self._ends(task, facts)
                degrees += np.bincount(heads, minlength=count)
                degrees += np.bincount(tails, minlength=count) if data.reverse else 0
        late = (degrees == 0) | (degrees > _HUB * degrees[degrees > 0].mean())
        return (random.permutation(count) + count * late).astype(np.uint64)

    def __call__(self, task: str, facts: Facts) -> Array:
        heads, tails = self._ends(task, facts)
        pairs = _pairs(heads, tails)
        keys = mixed(pairs ^ self._salt)
        if task in self._classes:
            classes = self._classes[task][facts.relation, (heads > tails).astype(np.intp)]
            classes[is_among(pairs, self._shared_pairs)] = 0
            keys = np.where(classes > 0, mixed(keys + classes), keys)
        if self._entity_order is None:
            return keys
        first = np.minimum(self._entity_order[heads], self._entity_order[tails])
        first[keys < _KEPT * 2**64] = 2**32 - 1
        return first << 32 | keys & 0xFFFFFFFF

    def blocks(self, task: str, split: str = "train") -> Iterator[tuple[Facts, Array]]:
        return ((facts, self(task, facts)) for facts in self.tasks[task].splits[split].blocks())

    def of_split(self, tasks: list[str], split: str) -> Array:
        """The sorted keys of these tasks' facts."""
        keys = [keys for task in tasks for _, keys in self.blocks(task, split)]
        return np.sort(np.concatenate([np.empty(0, np.uint64), *keys]))

    def of_train(self, task: str) -> Array:
        return blockwise.joined([keys] for _, keys in self.blocks(task))[0]

    def derivable(self) -> Array:
        """The sorted keys of the facts that others entail, and so would give away."""
        found = [np.empty(0, np.uint64)]
        for task, schema in self._schemas.items():
            for facts in self.tasks[task].splits["train"].blocks() if schema.has_rules else ():
                found.append(self(task, facts.take(schema.derivable(facts))))
        return np.sort(np.concatenate(found))

    def staying(self, seen: Mapping[str, Array]) -> Array:
        """The sorted keys of the facts `seen`, and of those accepted in a review. A model chose
        these, so they would flatter it."""
        found = [np.empty(0, np.uint64)]
        for task, data in self.tasks.items():
            found += [self.of_train(task)[seen[task]]] if task in seen else []
            found += [self(task, data.accepted_facts)] if data.accepted_facts else []
        return np.sort(np.concatenate(found))

    def last_of_each_name(self) -> Array:
        """Sorted. While these facts stay in training, every name does."""
        found: list[Array] = []
        for task, data in self.tasks.items():
            last = {space: np.zeros(len(names), np.uint64) for space, names in data.names.items()}
            for facts in data.splits["train"].positive.blocks():
                keys = self(task, facts)
                np.maximum.at(last[data.namespaces[0]], facts.head, keys)
                np.maximum.at(last[data.namespaces[1]], facts.tail, keys)
                if facts.relation is not None:
                    np.maximum.at(last["relation"], facts.relation, keys)
            found += last.values()
        return np.sort(np.concatenate(found))


def _pairs(heads: Array, tails: Array) -> Array:
    return np.minimum(heads, tails).astype(np.uint64) << 32 | np.maximum(heads, tails)

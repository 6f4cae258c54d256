"""The unordered pairs of names that facts join, across tasks, in a random order."""

from collections.abc import Iterator, Mapping

import numpy as np

from starflow import Triples
from starflow.facts import Facts
from starflow.lists import Array, mixed
from starflow.names import encode


class Pairs:
    """A pair's turn is a number of its own, made from its names' codes, so no table lists them."""

    def __init__(self, tasks: Mapping[str, Triples], random: np.random.Generator) -> None:
        self.tasks, self._key = tasks, random.integers(2**64, dtype=np.uint64)
        self._ids: dict[tuple[str, str], Array] = {}
        first = 0
        for namespace in dict.fromkeys(n for data in tasks.values() for n in data.namespaces):
            owners = {n: d.names[namespace] for n, d in tasks.items() if namespace in d.names}
            names, *others = owners.values()
            names, codes = encode([names, *others]) if others else (names, [np.arange(len(names))])
            for name, own in zip(owners, codes, strict=True):
                self._ids[name, namespace] = (own + first).astype(np.uint32)
            first += len(names)

    def turns(self, name: str, facts: Facts) -> Array:
        left, right = self.tasks[name].namespaces
        ends = self._ids[name, left][facts.head], self._ids[name, right][facts.tail]
        return mixed((np.minimum(*ends).astype(np.uint64) << 32 | np.maximum(*ends)) ^ self._key)

    def blocks(self, name: str, split: str = "train") -> Iterator[tuple[Facts, Array]]:
        return ((own, self.turns(name, own)) for own in self.tasks[name].splits[split].blocks())

    def of(self, names: list[str], split: str) -> Array:
        """The sorted turns of these tasks' facts in a split."""
        turns = [own for name in names for _, own in self.blocks(name, split)]
        return np.sort(np.concatenate([np.empty(0, np.uint64), *turns]))

    def needed(self) -> Array:
        """The latest turn at which each name comes, sorted. Keeping those keeps it in train."""
        found: list[Array] = []
        for name, data in self.tasks.items():
            latest = {space: np.zeros(len(own), np.uint64) for space, own in data.names.items()}
            for facts in data.splits["train"].positive.blocks():
                turns = self.turns(name, facts)
                np.maximum.at(latest[data.namespaces[0]], facts.head, turns)
                np.maximum.at(latest[data.namespaces[1]], facts.tail, turns)
                if facts.relation is not None:
                    np.maximum.at(latest["relation"], facts.relation, turns)
            found += latest.values()
        return np.sort(np.concatenate(found))

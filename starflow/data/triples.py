"""Links between named things: the facts of a knowledge graph, ratings, or a network's edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import combine, is_among, run_starts
from starflow.data.dataset import Dataset
from starflow.data.facts import ROLES, Facts, encoded, homes_of
from starflow.data.names import Names, as_names, find, to_numpy
from starflow.data.schema import SYMMETRIC, TYPE, Schema, schema_statements
from starflow.errors import StarflowError, did_you_mean


def is_blank(names: Names) -> Array:
    return to_numpy(pc.starts_with(names, "_:"))


class Walks(NamedTuple):
    """Asks for node vectors to be learned from random walks too, as in DeepWalk.

    `Walks(length=20, window=3)` draws a walk of 20 nodes from each node, and predicts each node of
    it from the 3 on either side. Walks follow training edges only, and are new in each epoch.
    """

    length: int = 40
    window: int = 5


class Triples(Dataset[Facts]):
    """The data of a link prediction task: a knowledge graph, a network's edges, or ratings.

        Triples([("Alien", "directed_by", "Ridley Scott")], test=[("Alien", "genre", "horror")])

    A split is an iterable of (head, tail), (head, relation, tail) or (head, relation, tail, weight)
    tuples. It may also be an Arrow table with such columns and perhaps `time`, or an iterable of
    Arrow batches, which is read a block at a time. A repeated fact counts once, with its weights
    summed and its earliest time.

    false: facts that are known to be false, in the form of a split. They become `false_facts`,
        which is None if there are none. They are never learned, and one with a name that no true
        fact has is left out.
    accepted: those of the training facts that a review of predictions accepted. They become
        `accepted_facts`. They are never held out, and a warm start goes on knowing them.
    namespaces: the sets of names that heads and tails belong to, such as ("user", "item").
    symmetric: the graph is undirected.
    symmetric_relations: relations that hold both ways round, beside any owl:SymmetricProperty.
    ontology: RDFS and OWL statements that steer the split and discovery as those among the facts
        do, but are not learned. Tuples, or an Arrow table.
    reverse: heads are predicted too, not only tails.
    pooled: a head has no vector but is the bag of its tails, as a user may be of their items.
    walks: also learn from random walks.
    target: the relations to hold out and measure. By default, all of them.
    anonymous: names that start with _: are blank nodes: learned, but never held out or answers.
    exact: keep names byte for byte. Otherwise they are normalised to NFC, except for IRIs.
    """

    kind = "links"

    def __init__(
        self,
        train: Any,
        *,
        valid: Any = None,
        test: Any = None,
        false: Any = None,
        accepted: Any = None,
        namespaces: tuple[str, str] = ("entity", "entity"),
        symmetric: bool = False,
        symmetric_relations: Sequence[str] = (),
        ontology: Any = (),
        reverse: bool = True,
        pooled: bool = False,
        walks: Walks | None = None,
        target: Sequence[str] = (),
        anonymous: bool = False,
        exact: bool = False,
    ) -> None:
        self.namespaces, self.symmetric, self.pooled = namespaces, symmetric, pooled
        self.walks, self.anonymous = walks, anonymous
        if "relation" in namespaces or any(name.startswith("~") for name in namespaces):
            raise StarflowError("the namespace `relation`, and those that start with ~, are taken")
        if (symmetric or walks) and namespaces[0] != namespaces[1]:
            raise StarflowError("undirected links and walks need both ends in one namespace")
        given = {"train": train, "valid": valid, "test": test}
        self.names, facts = encoded(
            {split: rows for split, rows in given.items() if rows is not None}, namespaces, exact
        )
        self.reverse = symmetric or (reverse and "relation" in self.names)
        self.splits = {split: self._distinct(each) for split, each in facts.items()}
        self.repeats = sum(len(facts[split]) - len(self.splits[split]) for split in facts)
        self.false_facts = None if false is None else self._in_these_codes(false, exact)
        self.accepted_facts = None if accepted is None else self._in_these_codes(accepted, exact)
        self.target = self._relation_codes(target) if target else None
        self._relation_codes(symmetric_relations)
        self.ontology = [(name, TYPE, SYMMETRIC) for name in symmetric_relations]
        self.ontology += schema_statements(ontology)

    def _in_these_codes(self, rows: Any, exact: bool) -> Facts | None:
        """The distinct facts among `rows` that have only this data's names."""
        names, found = encoded({"": rows}, self.namespaces, exact)
        if not len(facts := found[""]):
            return None
        if names.keys() != self.names.keys():
            raise StarflowError("false facts need the same columns as the true ones")
        homes = homes_of(self.namespaces)
        codes = {
            role: find(names[home], self.names[home])[getattr(facts, role)]
            for role, home in homes.items()
            if home in names
        }
        known = np.all([column >= 0 for column in codes.values()], axis=0)
        return self._distinct(Facts(**codes).take(known)) if known.any() else None

    def schema(self) -> Schema:
        """What the training facts and the ontology say. Both ends must be in one namespace."""
        train = self.splits["train"]

        def facts_of(relation: int) -> tuple[Array, Array]:
            assert train.relation is not None
            facts = train.where(blockwise.apply(lambda codes: codes == relation, train.relation))
            return facts.head, facts.tail

        return Schema(
            self.ontology, self.names[self.namespaces[0]], self.names["relation"], facts_of
        )

    def _relation_codes(self, wanted: Sequence[str]) -> Array:
        relations = self.names["relation"] if "relation" in self.names else as_names([])
        codes = find(as_names(wanted), relations)
        if (codes < 0).any():
            name = wanted[int(codes.argmin())]
            hint = did_you_mean(name, relations.to_pylist())
            raise StarflowError(f"{name!r} is no relation of this data{hint}")
        return codes

    def _keys(self, facts: Facts, pairs: bool = False) -> Array:
        """Equal for the same fact or, with `pairs`, for the same two ends in either order."""
        ends = [facts.head, facts.tail]
        if self.symmetric or (pairs and self.namespaces[0] == self.namespaces[1]):
            ends = [np.minimum(*ends), np.maximum(*ends)]
        return combine(*ends, *([] if pairs or facts.relation is None else [facts.relation]))

    def _distinct(self, facts: Facts) -> Facts:
        kept, weights, times = np.ones(len(facts), bool), facts.weight, facts.time
        for rows, part in facts.bins():
            keys = self._keys(part)
            ordered = np.sort(keys)
            if not len(repeated := ordered[~run_starts(ordered)]):
                continue
            again = np.flatnonzero(is_among(keys, repeated))
            _, first, group = np.unique(keys[again], return_index=True, return_inverse=True)
            kept[rows[again]], kept[rows[again[first]]] = False, True
            if weights is not None and part.weight is not None:
                weights = weights.copy() if weights is facts.weight else weights
                weights[rows[again[first]]] = np.bincount(group, part.weight[again])
            if times is not None and part.time is not None:
                times = times.copy() if times is facts.time else times
                np.fmin.at(times, rows[again[first]][group], part.time[again])
        return facts if kept.all() else replace(facts, weight=weights, time=times).where(kept)

    def merged(self) -> Self:
        return self.with_splits({"train": self._distinct(Facts.stacked([*self.splits.values()]))})

    def targeted(self, facts: Facts) -> Array:
        """Which facts are to be ranked."""
        return blockwise.joined([self._targeted(block)] for block in facts.blocks())[0]

    def _targeted(self, facts: Facts) -> Array:
        wanted = np.ones(len(facts), bool) if facts.weight is None else facts.weight > 0
        if self.target is not None and facts.relation is not None:
            wanted &= np.isin(facts.relation, self.target)
        if self.anonymous:
            blank = is_blank(self.names[self.namespaces[0]])
            wanted &= ~blank[facts.head] & ~blank[facts.tail]
        return wanted

    def overlap(self, split: str) -> dict[str, int]:
        """How many facts of a split repeat a training fact, or join the same two names."""
        counts, names = {"repeats": 0, "pairs": 0}, max(map(len, self.names.values()))
        for train, held in self.splits[split].beside(self.splits["train"], names):
            both = Facts.stacked([train, held])
            for kind in counts:
                keys = self._keys(both, pairs=kind == "pairs")
                counts[kind] += int(is_among(keys[len(train) :], np.sort(keys[: len(train)])).sum())
        return counts

    def table(self, split: str = "train") -> Any:
        homes = homes_of(self.namespaces)
        columns = self.splits[split].columns()
        named = {r: self.names[homes[r]].take(columns.pop(r)) for r in ROLES if r in columns}
        return pa.table(named | columns)

"""Which entities may stand at each end of a relation."""

from functools import cached_property

import numpy as np

from starflow.api import Array, LinkPredictor, Links, Side, as_names, blockwise, run_starts
from starflow_plugins.rdf.terms import PREFIXES, TYPE

_AKIN = 0.2  # a role opens another to its holders when this share of them have that too


class Types:
    """A role is one end of one relation. Its entities are those that the graph declares or, failing
    that, those that have the role or one akin to it: someone with a birthplace may have a job."""

    def __init__(self, predictor: LinkPredictor, links: Links) -> None:
        """`links` are sorted by query, and hold each fact both ways round."""
        self._predictor = predictor
        self._roles = links.where(lambda block: run_starts(block.left) | run_starts(block.relation))
        words = [TYPE, *(PREFIXES["rdfs"] + word for word in ("subClassOf", "domain", "range"))]
        found = predictor.model.vocabulary.find("relation", as_names(words))
        self._schema = {
            word: links.having(row) if row >= 0 else Links.stacked([])
            for word, row in zip(("type", "subclass", "head", "tail"), found, strict=True)
        }

    def instances(self, classes: Array) -> Array:
        """Of these classes and all below them."""
        below, typed = self._schema["subclass"], self._schema["type"]
        classes = np.unique(classes)
        while len(wider := np.union1d(classes, below.left[np.isin(below.right, classes)])) > len(
            classes
        ):
            classes = wider
        return np.unique(typed.left[np.isin(typed.right, classes)])

    @cached_property
    def _sizes(self) -> Array:
        return blockwise.counts(self._roles.relation)

    def _holders(self, roles: Array) -> Array:
        """A flag a row, for whether it has any of these roles."""
        wanted, found = np.zeros((2, self._predictor.model.table.rows + 1), bool)
        wanted[roles] = True
        for block in self._roles.blocks():
            found[block.left[wanted.take(block.relation)]] = True
        return found

    def of(self, relation: int, side: Side) -> Array:
        predictor, one = self._predictor, np.array([relation], np.int32)
        if not predictor.spec.relations:
            return (
                predictor.candidates().rows
                if side == "tail" or predictor.spec.reverse
                else np.flatnonzero(self._holders(one))
            )
        role = predictor.directed(
            Links.partly(1, relation=one), "tail" if side == "head" else "head"
        )
        holders, declared = self._holders(role.relation), self._schema[side]
        if len(declared.left):
            subject = predictor.model.vocabulary.find(
                predictor.namespace(side), as_names(predictor.relation_names(one))
            )
            if len(members := self.instances(declared.right[declared.left == subject[0]])):
                return np.union1d(np.flatnonzero(holders), members)
        theirs = (roles.relation[holders.take(roles.left)] for roles in self._roles.blocks())
        shared = blockwise.counts(blockwise.joined([each] for each in theirs)[0], len(self._sizes))
        return np.flatnonzero(
            self._holders(np.flatnonzero(shared >= _AKIN * self._sizes.clip(min=1)))
        )

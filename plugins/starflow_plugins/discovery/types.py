"""Which entities may stand at each end of a relation."""

from functools import cached_property

import numpy as np

from starflow import spill
from starflow.known import Links
from starflow.link_task import LinkTask, partial
from starflow.lists import Array, run_starts
from starflow.names import as_names
from starflow.specs import Side
from starflow_plugins.rdf.terms import PREFIXES, TYPE

_AKIN = 0.2  # a role opens another to its holders when this share of them have that too


class Types:
    """A role is one end of one relation. Its entities are those that the graph declares or, failing
    that, those that have the role or one akin to it: someone with a birthplace may have a job."""

    def __init__(self, task: LinkTask, links: Links) -> None:
        """`links` are sorted by query, and hold each fact both ways round."""
        self._task = task
        self._roles = links.where(lambda own: run_starts(own.left) | run_starts(own.relation))
        words = [TYPE, *(PREFIXES["rdfs"] + word for word in ("subClassOf", "domain", "range"))]
        found = task.model.vocabulary.find("relation", as_names(words))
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
        return spill.tally(self._roles.relation)

    def _holders(self, roles: Array) -> Array:
        """A flag a row, for whether it has any of these roles."""
        wanted, found = np.zeros((2, self._task.model.space.rows + 1), bool)
        wanted[roles] = True
        for own in self._roles.blocks():
            found[own.left[wanted.take(own.relation)]] = True
        return found

    def of(self, relation: int, side: Side) -> Array:
        task, one = self._task, np.array([relation], np.int32)
        if not task.spec.relations:
            return (
                task.candidates().rows
                if side == "tail" or task.spec.reverse
                else np.flatnonzero(self._holders(one))
            )
        role = task.directed(partial(1, relation=one), "tail" if side == "head" else "head")
        own, declared = self._holders(role.relation), self._schema[side]
        if len(declared.left):
            subject = task.model.vocabulary.find(
                task.namespace(side), as_names(task.relation_names(one))
            )
            if len(members := self.instances(declared.right[declared.left == subject[0]])):
                return np.union1d(np.flatnonzero(own), members)
        theirs = (roles.relation[own.take(roles.left)] for roles in self._roles.blocks())
        shared = spill.tally(spill.joined([each] for each in theirs)[0], len(self._sizes))
        return np.flatnonzero(
            self._holders(np.flatnonzero(shared >= _AKIN * self._sizes.clip(min=1)))
        )

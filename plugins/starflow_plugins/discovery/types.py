"""Which entities may stand at each end of a relation."""

import numpy as np

from starflow.known import Links
from starflow.link_task import LinkTask, partial
from starflow.lists import Array, Lists, run_starts
from starflow.names import as_names
from starflow.specs import Side
from starflow_plugins.rdf.terms import PREFIXES, TYPE

_AKIN = 0.2  # a role opens another to its holders when this share of them have that too


class Types:
    """A role is one end of one relation. Its entities are those that the graph declares or, failing
    that, those that have the role or one akin to it: someone with a birthplace may have a job."""

    def __init__(self, task: LinkTask, links: Links) -> None:
        """`links` are sorted by query, and hold each fact both ways round."""
        self._task, self._links, rows = task, links, task.model.space.rows
        roles = links.take(run_starts(links.left) | run_starts(links.relation))
        self._holders = Lists.grouped(roles.relation + 1, rows + 1, roles.left)
        self._roles = Lists.grouped(roles.left, rows, roles.relation + 1)
        words = [TYPE, *(PREFIXES["rdfs"] + word for word in ("subClassOf", "domain", "range"))]
        found = task.model.vocabulary.find("relation", as_names(words))
        self._schema = {
            word: links.take((links.relation == row) & (row >= 0))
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

    def of(self, relation: int, side: Side) -> Array:
        task, one = self._task, np.array([relation], np.int32)
        if not task.spec.relations:
            return (
                task.candidates().rows
                if side == "tail" or task.spec.reverse
                else self._holders.take(one + 1).items
            )
        role = (
            task.directed(partial(1, relation=one), "tail" if side == "head" else "head").relation
            + 1
        )
        own, declared = self._holders.take(role).items, self._schema[side]
        if len(declared.left):
            subject = task.model.vocabulary.find(
                task.namespace(side), as_names(task.relation_names(one))
            )
            if len(members := self.instances(declared.right[declared.left == subject[0]])):
                return np.union1d(own, members)
        others, shared = np.unique(self._roles.take(own).items, return_counts=True)
        return np.unique(
            self._holders.take(others[shared >= _AKIN * self._holders.sizes[others]]).items
        )

"""A task's schema, in the rows of a model."""

from collections.abc import Callable

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import groups
from starflow.data.facts import Facts
from starflow.data.names import as_names
from starflow.data.schema import Schema
from starflow.model.known import KnownFacts, Links
from starflow.model.specs import LinkSpec, Side
from starflow.model.vocabulary import Vocabulary


class TaskSchema:
    """What `known` and the task's ontology say. Only triples of one namespace have a schema."""

    def __init__(self, vocabulary: Vocabulary, spec: LinkSpec, known: KnownFacts) -> None:
        self._applies = bool(spec.relations) and len(set(spec.namespaces)) == 1
        self._known, self._span = known, vocabulary.spans[spec.answer_namespace]
        self._first = vocabulary.spans["relation"].start if self._applies else 0
        relations = vocabulary.names["relation"] if self._applies else as_names([])
        entities = vocabulary.names[spec.answer_namespace]
        self._schema = Schema(spec.ontology, entities, relations, self._facts_of)

    def _coded(self, links: Links) -> Facts:
        start = self._span.start
        return Facts(links.left - start, links.right - start, links.relation - self._first)

    def _facts_of(self, relation: int) -> tuple[Array, Array]:
        facts = self._coded(self._known.links.having(relation + self._first))
        ends = np.array([facts.head, facts.tail])
        heads, tails = ends[:, ((ends >= 0) & (ends < len(self._span))).all(axis=0)]
        return heads, tails

    def _passing(self, test: Callable[[Facts], Array], facts: Links) -> Array:
        return test(self._coded(facts)) if self._applies else np.ones(len(facts.left), bool)

    def leaves_open(self, facts: Links) -> Array:
        """Which of these new facts are neither entailed nor contradicted."""
        return self._passing(self._schema.leaves_open, facts)

    def agreeing(self, facts: Links) -> Array:
        """Which open facts of a ranked list can hold together with the better ones kept."""
        return self._passing(self._schema.agreeing, facts)

    def constrains(self, relations: Array) -> bool:
        """Whether some facts of one of these relations exclude others."""
        return self._applies and any(map(self._schema.constrains, relations - self._first))

    def restated(self, facts: Links) -> Links:
        """The facts, with their mirrors, inverses and equivalents."""
        parts = [facts]
        for relation, rows in groups(facts.relation) if self._applies else ():
            left, _, right = facts.take(rows)
            for other, backward in self._schema.equivalents(relation - self._first):
                column = np.full(len(rows), other + self._first, np.int32)
                parts.append(Links(right, column, left) if backward else Links(left, column, right))
        return Links.stacked(parts)

    def instances(self, classes: Array) -> Array:
        """Of these classes and all below them."""
        return self._schema.instances(classes - self._span.start) + self._span.start

    def fitting(self, relation: int, side: Side) -> Array:
        """The instances of a relation's declared domain or range."""
        if not self._applies:
            return np.empty(0, np.int64)
        classes = self._schema.classes_at(relation - self._first, side == "tail")
        return self.instances(classes + self._span.start)

"""What a model remembers of each task, so that it can answer as it was trained."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import Objective, Pairing, Scoring
from starflow.data.facts import Facts
from starflow.data.schema import Statement
from starflow.data.tokenizer import Tokenizer
from starflow.data.triples import Triples
from starflow.model.known import NO_RELATION, Links
from starflow.model.vocabulary import REVERSE, Vocabulary
from starflow.options import Options

Side = Literal["tail", "head"]
"""The end of a fact that is predicted."""


class Calibration(Options):
    """The log-odds of a fact: weights on `Probabilities.evidence`, plus an offset by relation."""

    weights: tuple[float, float, float]
    offsets: dict[str, float]


class LinkSpec(Options):
    """A task on Triples. Relations are given by their place in the namespace `relation`."""

    kind: Literal["links"] = "links"
    namespaces: tuple[str, str]
    scoring: Scoring = Scoring()
    relations: list[int] = []
    reflexive: list[int] = []  # those that often link a name to itself; -1 is "no relation"
    target: list[int] = []
    symmetric: bool = False
    reverse: bool = True
    pooled: bool = False
    calibration: Calibration | None = None
    traceable: bool = True  # whether the known facts mark all that it has learned
    ontology: list[Statement] = []  # what the schema says, beside the facts

    def trained(self, objective: Objective) -> Self:
        return self.model_copy(update={"scoring": Scoring.part_of(objective)})

    @property
    def answer_namespace(self) -> str:
        return self.namespaces[1]

    @property
    def sides(self) -> tuple[Side, ...]:
        return ("tail", "head") if self.reverse else ("tail",)

    def directed(self, vocabulary: Vocabulary, facts: Links, side: Side) -> Links:
        """The facts turned so that `side` is the answer."""
        if side == "tail":
            return facts
        relation = facts.relation
        if self.relations and not self.symmetric:
            shift = vocabulary.spans[REVERSE].start - vocabulary.spans["relation"].start
            relation = np.where(relation < 0, relation, relation + shift)
        return Links(facts.right, relation, facts.left)

    def covers(self, vocabulary: Vocabulary, links: Links) -> Array:
        """Which links, read either way, could be this task's."""
        rows = np.array([NO_RELATION], np.int32)
        if self.relations:
            rows = np.array(self.relations, np.int32) + vocabulary.spans["relation"].start
        relations = self.both_ways(vocabulary, Links.partly(len(rows), relation=rows)).relation
        found = np.isin(links.relation, relations)
        spans = [vocabulary.spans[namespace] for namespace in self.namespaces]
        for ends in (links.left, links.right):
            found &= np.any([(ends >= span.start) & (ends < span.stop) for span in spans], axis=0)
        return found

    def both_ways(self, vocabulary: Vocabulary, facts: Links) -> Links:
        return Links.stacked(
            self.directed(vocabulary, block, side)
            for side in self.sides
            for block in facts.blocks()
        )


class RecordSpec(Options):
    """A task on Records."""

    kind: Literal["records"] = "records"
    namespaces: tuple[str, str]
    scoring: Scoring = Scoring()
    tokenizer: Tokenizer
    pairing: Pairing
    documents: bool = False
    window: tuple[int, int] = (5, 5)
    probabilities: bool = False  # whether the loss makes scores log-odds
    traceable: bool = False  # whether the model has the fingerprints of all that it has learned

    @property
    def answer_namespace(self) -> str:
        """A task on documents can answer with words."""
        return self.namespaces[0 if self.documents else 1]

    def trained(self, objective: Objective) -> Self:
        likelihoods = objective.loss == "softmax" and not self.documents
        scoring = Scoring.part_of(objective)
        return self.model_copy(update={"scoring": scoring, "probabilities": likelihoods})


class FeatureSpec(Options):
    """How a table of Features joined the names' vectors."""

    namespaces: tuple[str, str]
    tokenizer: Tokenizer
    weight: float

    def weighted(self, bags: Ragged) -> Ragged:
        shares = np.repeat(self.weight / np.sqrt(bags.sizes.clip(min=1)), bags.sizes)
        return Ragged.of_sizes(bags.sizes, bags.items, bags.all_weights * shares)


Spec = Annotated[LinkSpec | RecordSpec, Field(discriminator="kind")]


class FactRows:
    """Turns the codes of one Triples into a vocabulary's rows."""

    def __init__(self, vocabulary: Vocabulary, data: Triples) -> None:
        self.namespaces = data.namespaces
        self.rows = {space: vocabulary.find(space, names) for space, names in data.names.items()}

    def __call__(self, facts: Facts) -> tuple[Links, Array]:
        """The facts as rows, and whether all the names of each have one."""
        left = self.rows[self.namespaces[0]][facts.head]
        right = self.rows[self.namespaces[1]][facts.tail]
        seen = (left >= 0) & (right >= 0)
        if facts.relation is None:
            return Links(left, np.full(len(facts), NO_RELATION, np.int32), right), seen
        relation = self.rows["relation"][facts.relation]
        return Links(left, relation, right), seen & (relation >= 0)

    def seen(self, facts: Facts) -> Links:
        return Links.stacked(
            links if seen.all() else links.take(seen) for links, seen in map(self, facts.blocks())
        )

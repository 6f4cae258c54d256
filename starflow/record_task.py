"""A trained task on Records: text in, labels or documents out."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from starflow.bags import Bags
from starflow.candidates import Candidates, runs_of
from starflow.lists import Array, Lists, combine
from starflow.names import Names, encode
from starflow.ranks import Queries, Questions, group_answers, misses, sample
from starflow.records import Records, RecordSet
from starflow.specs import RecordSpec

if TYPE_CHECKING:
    from starflow.model import Model


class RecordTask:
    def __init__(self, model: "Model", name: str, spec: RecordSpec) -> None:
        self.model, self.name, self.spec = model, name, spec

    def candidates(self) -> Candidates:
        """The names that it answers with; a task on documents can answer with words."""
        return self._candidates

    @cached_property
    def _candidates(self) -> Candidates:
        return self.model.candidates_of(self.name, self.spec.namespaces[not self.spec.documents])

    @cached_property
    def _vectors(self) -> Array:
        return self.candidates().vectors(self.model.space, self.spec.scoring, self.model.threads)

    def vectors(self) -> Array:
        return self._vectors

    def rows(self, bags: Bags) -> Lists:
        """Tokenised text as rows. Unknown words are ignored."""
        return self.model.vocabulary.text(self.spec.namespaces[0], bags, self.spec.tokenizer)

    def read(self, texts: Names) -> Lists:
        return self.rows(self.spec.tokenizer(texts))

    def _roles(self, members: Lists) -> tuple[Array, Array]:
        """Which members go to the left and to the right of a held-out record. Nothing is drawn:
        the first finds the second or the rest, the rest finds the last, a window its middle."""
        at, size = members.positions, np.repeat(members.sizes, members.sizes)
        before, after = self.spec.window
        near = (at >= size // 2 - before) & (at <= size // 2 + after)
        return {
            "input-label": (at < 0, at >= 0),
            "rest-one": (at < size - 1, at == size - 1),
            "one-rest": (at == 0, at > 0),
            "one-one": (at == 0, at == 1),
            "first-second": (at == 0, at == 1),
            "window": (near & (at != size // 2), at == size // 2),
        }[self.spec.pairing]

    def sides(self, held: RecordSet) -> tuple[Lists, Lists, Lists, Lists]:
        """Each record's left side, as rows; its left and right members; and each member's rows."""
        if held.groups is None:
            names, (codes,) = encode([held.members.names])
            members = replace(held.members.lists, weights=None).relabel(codes)
            rows = self.model.vocabulary.find(self.spec.namespaces[1], names)
            contents = Lists.singles(rows).keep(rows >= 0)
        else:
            members, contents = held.groups, self.rows(held.members)
        left, right = (members.keep(role) for role in self._roles(members))
        sides = left.expand(contents)
        if held.inputs is not None:
            sides = self.rows(held.inputs).join(sides)
        return sides, left, right, contents

    def questions(
        self,
        data: Records,
        split: str,
        most: int | None = None,
        pool: Lists | None = None,
        learned: Array | None = None,
    ) -> list[Questions]:
        """A split's questions, from at most `most` records, less those with a fingerprint that
        is `learned`. A `pool` of bags takes the place of the usual candidates."""
        held = data.splits[split]
        if learned is not None:
            held = held.where(~held.repeats(learned, self.spec.pairing))
        if most is not None:
            held = held.take(sample(len(held), most))
        sides, left, right, contents = self.sides(held)
        candidates: Candidates | Lists
        spare = 0
        if self.spec.pairing == "one-rest":
            query = np.flatnonzero(right.sizes)
            bags = right.expand(contents).take(query)
        else:  # an answer that a record repeats counts once
            distinct = np.unique(combine(right.owners, right.items), return_index=True)[1]
            query, bags = right.owners[distinct], contents.take(right.items[distinct])
        pool = pool if data.pool is None else self.rows(data.pool)
        if self.spec.documents or self.spec.pairing == "one-rest" or pool is not None:
            candidates, places, spare = _documents(bags, pool)
            given = Lists.of_sizes(np.zeros(len(held), np.int64), np.empty(0))
        else:
            candidates, places = self.candidates(), np.full(len(bags), -1, np.int32)
            places[bags.sizes > 0] = candidates.places(bags.items)
            given = (
                left.expand(contents)
                if self.spec.pairing != "window"
                else left.keep(left.items < 0)
            )
            given = replace(given, items=candidates.places(given.items))
        places[(sides.sizes[query] == 0) | (bags.sizes == 0)] = -1
        rows, firsts, answers = group_answers(query, places)
        given = given.keep(given.items >= 0).take(query[firsts])
        queries = Queries(sides.take(query[firsts]), known=runs_of(answers.join(given)))
        count = len(query)
        blank = misses(
            query, np.full(count, "tail"), np.full(count, "", object), np.zeros(count, bool)
        )
        return [Questions(blank, rows, queries, answers, candidates, spare)]


def _documents(answers: Lists, pool: Lists | None) -> tuple[Lists, Array, int]:
    """The distinct documents, each answer's place among them, and how many are not in the pool."""
    every = answers if pool is None else Lists.stacked([pool, answers])
    _, firsts, kinds = np.unique(every.fingerprints(), return_index=True, return_inverse=True)
    ordered = np.sort(firsts)
    places = ordered.searchsorted(firsts[kinds[len(every) - len(answers) :]])
    return every.take(ordered), places, 0 if pool is None else int((ordered >= len(pool)).sum())

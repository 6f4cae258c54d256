"""The facts that a model will know: those of its data, and those kept from an earlier model."""

from collections import defaultdict

from starflow.arrays.blockwise import Array
from starflow.data.triples import Triples
from starflow.model.known import ACCEPTED, REJECTED, KnownFacts, Links
from starflow.model.specs import FactRows, LinkSpec
from starflow.model.vocabulary import Vocabulary
from starflow.training.inheritance import Inheritance, inherited


class Knowledge:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._facts: dict[str, list[Links]] = defaultdict(list)  # by split, or by mark
        self._inheritance: Inheritance | None = None

    @property
    def unlearned(self) -> list[Links]:
        """The known facts that are neither trained on nor for testing."""
        return self._facts["known"]

    def add(self, spec: LinkSpec, data: Triples, rows: FactRows, learned: Links) -> None:
        self._facts["learned"].append(learned)
        for split, facts in data.splits.items():
            if split != "train" or len(facts) * len(spec.sides) > len(learned.left):
                links = spec.both_ways(self._vocabulary, rows.seen(facts))
                self._facts["test" if split == "test" else "known"].append(links)
        for mark, decided in ((ACCEPTED, data.accepted_facts), (REJECTED, data.false_facts)):
            if decided is not None:
                self._facts[mark].append(spec.both_ways(self._vocabulary, rows.seen(decided)))

    def inherit(self, before: KnownFacts, present: KnownFacts, untouched: Array) -> Inheritance:
        self._inheritance = inherited(before, present, untouched)
        return self._inheritance

    def known(self, test: bool) -> KnownFacts:
        """The facts of train and valid; with `test`, all that the finished model knows."""
        learned, others = list(self._facts["learned"]), list(self.unlearned)
        others += self._facts["test"] if test else []
        marks = {mark: self._facts[mark] for mark in (ACCEPTED, REJECTED)}
        if (kept := self._inheritance) is not None:
            learned.append(kept.learned)
            others += [kept.others] if test else []
            marks |= {mark: [*marks.get(mark, ()), links] for mark, links in kept.marks.items()}
        known = KnownFacts.of(learned[0] if len(learned) == 1 else Links.stacked(learned), others)
        for mark, parts in marks.items():
            links = Links.stacked(parts)
            known.mark(mark, links.take(~known.holds(links)) if mark == REJECTED else links)
        return known

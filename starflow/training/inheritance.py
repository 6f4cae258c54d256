"""What a warm start keeps of the facts that the earlier model knew."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.data.dataset import Data, only
from starflow.data.triples import Triples
from starflow.model.known import ACCEPTED, REJECTED, REMOVED, KnownFacts, Links
from starflow.model.model import Model
from starflow.model.specs import FactRows, LinkSpec


class Inheritance(NamedTuple):
    learned: Links
    others: Links
    marks: dict[str, Links]
    left: Links  # the facts that have left the data since


def inherited(before: KnownFacts, present: KnownFacts, untouched: Array) -> Inheritance:
    """`present` has the new data's facts and decisions. The earlier facts that it lacks have left,
    unless they were accepted in a review, or are `untouched` as the data does not speak of them."""
    links, removed = before.links, before.marked(REMOVED).links
    accepted = before.marked(ACCEPTED).links
    accepted = accepted.take(~present.marked(REJECTED).holds(accepted))
    stays = untouched | present.holds(links) | KnownFacts.of(accepted).holds(links)
    back = present.holds(removed)
    marks = {name: facts.links for name, facts in before.marks.items()} | {
        ACCEPTED: accepted,
        REMOVED: Links.stacked([removed.take(~back), links.take(~stays & before.learned)]),
    }
    learned = Links.stacked([links.take(stays & before.learned), removed.take(back)])
    return Inheritance(learned, links.take(stays & ~before.learned), marks, links.take(~stays))


def seen_before(earlier: Model, data: Mapping[str, Data]) -> dict[str, Array]:
    """For each task that the model has too, which training facts it has learned, been fitted to, or
    proposed itself. None of them would be a fair test of it."""
    found = {}
    for name, each in only(Triples, data).items():
        if isinstance(earlier.specs.get(name), LinkSpec) and earlier.knows_what_it_learned(name):
            facts, named = FactRows(earlier.vocabulary, each)(each.splits["train"])
            facts, known = facts.take(named), earlier.known
            seen = known.holds(facts, learned=True) | earlier.tasks.links(name).fitted(facts)
            for marked in known.marks.values():
                seen |= marked.holds(facts)
            found[name] = np.zeros(len(named), bool)
            found[name][named] = seen
    return found

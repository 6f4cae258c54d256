"""What RDFS and OWL statements say of a graph: which facts follow, and which cannot hold."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import groups, is_among
from starflow.arrays.pairs import closure, composed, numbered, packed, turned, union, unpacked
from starflow.data.facts import ROLES, Facts
from starflow.data.names import Names, as_names, encode, find

Statement = tuple[str, str, str]
Directed = tuple[str, bool]  # a relation, and whether it is read from tail to head

_RDFS, _OWL = "http://www.w3.org/2000/01/rdf-schema#", "http://www.w3.org/2002/07/owl#"
TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_PREDICATES = (
    *(_RDFS + word for word in ("subClassOf", "subPropertyOf", "domain", "range")),
    *(_OWL + w for w in ("inverseOf", "equivalentProperty", "equivalentClass", "disjointWith")),
)
SUBCLASS, SUBPROPERTY, DOMAIN, RANGE, INVERSE, EQUIVALENT, SAME_CLASS, DISJOINT = _PREDICATES
_KINDS = [
    f"{_OWL}{word}Property"
    for word in ("Symmetric", "Asymmetric", "Transitive", "Functional", "InverseFunctional")
]
SYMMETRIC, ASYMMETRIC, TRANSITIVE, FUNCTIONAL, INVERSE_FUNCTIONAL = _KINDS
_EVERYTHING = (f"{_OWL}Thing", f"{_RDFS}Resource")
# What the standards say of their own words.
_STANDARD_KINDS = {
    SYMMETRIC: {INVERSE, EQUIVALENT, SAME_CLASS, DISJOINT, f"{_OWL}sameAs"},
    TRANSITIVE: {SUBCLASS, SUBPROPERTY, f"{_OWL}sameAs"},
}
_STANDARD_SUBPROPERTIES = [(SAME_CLASS, SUBCLASS), (EQUIVALENT, SUBPROPERTY)]


def schema_statements(rows: Any) -> list[Statement]:
    """Of tuples or Arrow tables of facts, the rows that are about classes and relations."""
    parts = [rows] if isinstance(rows, pa.Table) else list(rows)
    tables = [part for part in parts if isinstance(part, pa.Table)]
    if tuples := [part for part in parts if not isinstance(part, pa.Table)]:
        tables.append(pa.table(list(map(as_names, zip(*tuples, strict=True))), ROLES))
    return sorted({statement for table in tables for statement in _statements(table)})


def _statements(table: Any) -> Iterator[Statement]:
    relation, tail = (as_names(table[role]) for role in ROLES[1:])
    kinds = pc.and_(pc.equal(relation, TYPE), pc.is_in(tail, as_names(_KINDS)))
    table = table.filter(pc.or_(kinds, pc.is_in(relation, as_names(_PREDICATES))))
    return zip(*(table[role].to_pylist() for role in ROLES), strict=True)


class Schema:
    """It reasons from the graph's own statements and those of an `ontology`. `facts_of` gives the
    heads and tails of one relation, and is asked only for those that the schema speaks of."""

    def __init__(
        self,
        ontology: Sequence[Statement],
        entities: Names,
        relations: Names,
        facts_of: Callable[[int], tuple[Array, Array]],
    ) -> None:
        self._ontology, self._entities, self._facts_of = ontology, entities, facts_of
        self._relations: list[str] = relations.to_pylist()
        self._relation_codes = {name: code for code, name in enumerate(self._relations)}
        self._stated, self._edges = cache(self._stated_pairs), cache(self._entailed_pairs)
        self._implying, self._of_kind = cache(self._find_implying), cache(self._find_of_kind)

    @cached_property
    def _names(self) -> Names:
        """The entities, and then the names that only the ontology has."""
        more = as_names([name for head, _, tail in self._ontology for name in (head, tail)])
        more = encode([more.filter(pa.array(find(more, self._entities) < 0))])[0]
        return pa.concat_arrays([self._entities, more]) if len(more) else self._entities

    def _codes(self, names: Sequence[str]) -> Array:
        return find(as_names(names), self._names)

    def _stated_pairs(self, relation: str) -> Array:
        parts = []
        if relation in self._relation_codes:
            parts.append(packed(*self._facts_of(self._relation_codes[relation])))
        if given := [(head, tail) for head, name, tail in self._ontology if name == relation]:
            parts.append(packed(*map(self._codes, zip(*given, strict=True))))
        return union(parts)

    def _named(self, pairs: Array) -> list[tuple[str, str]]:
        heads, tails = (self._names.take(codes).to_pylist() for codes in unpacked(pairs))
        return list(zip(heads, tails, strict=True))

    def _find_of_kind(self, kind: str) -> set[str]:
        if len(typed := self._stated(TYPE)):
            typed = typed[unpacked(typed)[1] == self._codes([kind])[0]]
        return {name for name, _ in self._named(typed)} | _STANDARD_KINDS.get(kind, set())

    @cached_property
    def _implications(self) -> dict[str, list[Directed]]:
        """For each relation, those that imply it in one step."""
        found: dict[str, list[Directed]] = defaultdict(list)
        for lower, upper in [*self._named(self._stated(SUBPROPERTY)), *_STANDARD_SUBPROPERTIES]:
            found[upper].append((lower, False))
        mirrors = [(name, name) for name in self._of_kind(SYMMETRIC)]
        for pairs, backward in (
            (self._named(self._stated(EQUIVALENT)), False),
            (self._named(self._stated(INVERSE)) + mirrors, True),
        ):
            for first, second in pairs:
                found[first].append((second, backward))
                found[second].append((first, backward))
        return found

    def _find_implying(self, relation: str) -> set[Directed]:
        found, waiting = set(), [(relation, False)]
        while waiting:
            name, backward = each = waiting.pop()
            if each not in found:
                found.add(each)
                waiting += [(n, b != backward) for n, b in self._implications.get(name, ())]
        return found

    def _same(self, relation: str) -> set[Directed]:
        """Itself, its inverses and equivalents, and its mirror if it is symmetric."""
        return {(n, b) for n, b in self._implying(relation) if (relation, b) in self._implying(n)}

    def _is(self, relation: str, kind: str, when_turned: str | None = None) -> bool:
        kinds = kind, when_turned or kind
        return any(name in self._of_kind(kinds[back]) for name, back in self._same(relation))

    def _entailed_pairs(self, relation: str) -> Array:
        """Its facts, and those of the relations that imply it."""
        return union(
            turned(self._stated(name)) if backward else self._stated(name)
            for name, backward in self._implying(relation)
        )

    @cached_property
    def _end_classes(self) -> dict[Directed, list[int]]:
        """The declared classes of each relation's heads and, read backward, of its tails."""
        found = defaultdict(list)
        for predicate, at_tail in ((DOMAIN, False), (RANGE, True)):
            pairs = self._stated(predicate)
            for (upper, _), code in zip(self._named(pairs), unpacked(pairs)[1], strict=True):
                for name, backward in self._implying(upper):
                    found[name, backward != at_tail].append(int(code))
        return found

    @cached_property
    def _inferred_types(self) -> Array:
        """(entity, class), by domains and ranges."""
        parts = []
        for (name, at_tail), classes in self._end_classes.items():
            ends = np.unique(unpacked(self._stated(name))[at_tail])
            parts += [packed(ends, np.array(code)) for code in classes]
        return union(parts)

    @cached_property
    def _types(self) -> Array:
        return union([self._edges(TYPE), self._inferred_types])

    @property
    def has_rules(self) -> bool:
        """Whether any fact could be `derivable`."""
        return bool(self._ontology or self._relation_codes.keys() & {TYPE, *_PREDICATES})

    def equivalents(self, relation: int) -> list[tuple[int, bool]]:
        """The relations that say the same as this one, each with whether it does so backward."""
        same, codes = self._same(self._relations[relation]), self._relation_codes
        return sorted((codes[name], backward) for name, backward in same if name in codes)

    def classes_at(self, relation: int, at_tail: bool) -> Array:
        """Its domains or its ranges."""
        return np.array(self._end_classes.get((self._relations[relation], at_tail), []), np.int64)

    def instances(self, classes: Array) -> Array:
        """The entities that are stated to be of these classes, or of any below them."""
        if not len(classes):
            return classes
        below = closure(np.unique(classes).astype(np.int64), turned(self._edges(SUBCLASS)))
        entities, types = unpacked(self._edges(TYPE))
        return np.unique(entities[is_among(types, below) & (entities < len(self._entities))])

    def _by_relation(self, facts: Facts) -> Iterator[tuple[Array, str, Array, Array]]:
        assert facts.relation is not None
        for code, rows in groups(facts.relation):
            yield rows, self._relations[code], facts.head[rows], facts.tail[rows]

    def _each(self, test: Callable[[str, Array, Array], Array], facts: Facts) -> Array:
        found = np.zeros(len(facts), bool)
        for rows, relation, heads, tails in self._by_relation(facts):
            found[rows] = test(relation, heads, tails)
        return found

    def _derivable(self, relation: str, heads: Array, tails: Array) -> Array:
        found, same = np.zeros(len(heads), bool), self._same(relation)
        for name, backward in self._implying(relation):
            starts, ends = (tails, heads) if backward else (heads, tails)
            if (name, backward) not in same:
                found |= is_among(packed(starts, ends), self._stated(name))
            if name in self._of_kind(TRANSITIVE):
                found |= _by_a_detour(starts, ends, self._edges(name), self._edges(name))
            if name == TYPE:
                found |= is_among(packed(starts, ends), self._inferred_types)
                found |= _by_a_detour(starts, ends, self._types, self._edges(SUBCLASS))
        if same & {(TYPE, False), (SUBCLASS, False)}:
            found |= np.isin(tails, self._codes(_EVERYTHING))
        return found

    def derivable(self, facts: Facts) -> Array:
        """Which facts follow from others than themselves and their equivalents."""
        return self._each(self._derivable, facts)

    def _are_disjoint(self, some: Array, others: Array, count: int) -> Array:
        """For each row, whether one of its classes excludes one of its others."""
        above = self._edges(SUBCLASS)
        excluded = composed(closure(some, above), self._edges(DISJOINT))
        clashes = excluded[is_among(excluded, closure(others, above))]
        return np.bincount(unpacked(clashes)[0], minlength=count) > 0

    def _breaks_classes(self, relation: str, heads: Array, tails: Array) -> Array:
        found, same = np.zeros(len(heads), bool), self._same(relation)
        if not len(self._edges(DISJOINT)):
            return found
        for at_tail, ends in ((False, heads), (True, tails)):
            classes = self._end_classes.get((relation, at_tail), ())
            gained = [numbered(np.full(len(ends), code)) for code in classes]
            others = numbered(heads if at_tail else tails)
            gained += [others] if (TYPE, at_tail) in same else []
            had = composed(numbered(ends), self._types)
            found |= self._are_disjoint(union(gained), had, len(ends))
        if same & {(SUBCLASS, False), (SUBCLASS, True)}:
            found |= self._are_disjoint(numbered(heads), numbered(tails), len(heads))
        return found

    def _is_hierarchy(self, relation: str) -> bool:
        return self._is(relation, TRANSITIVE) and (relation, True) not in self._same(relation)

    def _constraints(self, relation: str) -> list[Callable[[Array, Array, Array], Array]]:
        """Each tells which heads and tails cannot join some pairs of the relation."""
        applying = {
            _second_tail: self._is(relation, FUNCTIONAL, INVERSE_FUNCTIONAL),
            _second_head: self._is(relation, INVERSE_FUNCTIONAL, FUNCTIONAL),
            _mirrored: self._is(relation, ASYMMETRIC),
            _closes_cycle: self._is_hierarchy(relation),
        }
        return [constraint for constraint, applies in applying.items() if applies]

    def constrains(self, relation: int) -> bool:
        """Whether some facts of the relation exclude others."""
        return bool(self._constraints(self._relations[relation]))

    def _is_open(self, relation: str, heads: Array, tails: Array) -> Array:
        settled = self._derivable(relation, heads, tails)
        settled |= self._breaks_classes(relation, heads, tails)
        constraints = self._constraints(relation)
        if constraints or len(self._implying(relation)) > 1 or relation in _PREDICATES:
            settled |= is_among(packed(heads, tails), self._edges(relation))
        for constraint in constraints:
            settled |= constraint(heads, tails, self._edges(relation))
        return ~settled

    def leaves_open(self, facts: Facts) -> Array:
        """Which of these new facts are neither entailed nor contradicted."""
        return self._each(self._is_open, facts)

    def _agreeing(self, relation: str, heads: Array, tails: Array) -> Array:
        kept, constraints = np.ones(len(heads), bool), self._constraints(relation)
        pairs = self._edges(relation) if self._is_hierarchy(relation) else union([])
        for i in range(len(heads)) if constraints else ():
            head, tail = heads[i : i + 1], tails[i : i + 1]
            kept[i] = not any(constraint(head, tail, pairs)[0] for constraint in constraints)
            if kept[i]:
                pair = packed(head, tail)
                pairs = np.insert(pairs, pairs.searchsorted(pair), pair)
        return kept

    def agreeing(self, facts: Facts) -> Array:
        """Which open facts of a ranked list can hold together with the better ones kept."""
        return self._each(self._agreeing, facts)


def _by_a_detour(heads: Array, tails: Array, first: Array, then: Array) -> Array:
    """Whether a step along `first` to a third name, and one or more along `then`, join each two."""
    wanted, stops = numbered(tails), composed(numbered(heads), first)
    stops = stops[~is_among(stops, wanted) & ~is_among(stops, numbered(heads))]
    return is_among(wanted, closure(stops, then))


def _second_tail(heads: Array, tails: Array, pairs: Array) -> Array:
    return is_among(heads, unpacked(pairs)[0])


def _second_head(heads: Array, tails: Array, pairs: Array) -> Array:
    return np.isin(tails, unpacked(pairs)[1])


def _mirrored(heads: Array, tails: Array, pairs: Array) -> Array:
    return is_among(packed(tails, heads), pairs) | (heads == tails)


def _closes_cycle(heads: Array, tails: Array, pairs: Array) -> Array:
    return is_among(numbered(heads), closure(numbered(tails), pairs))

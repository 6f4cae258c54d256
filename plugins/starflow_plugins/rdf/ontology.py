"""A schema that is given in options, as the statements of RDFS and OWL that say the same."""

from itertools import combinations

from starflow.api import Options, Words
from starflow_plugins.rdf.terms import PREFIXES, expanded

_KINDS = ("symmetric", "asymmetric", "transitive", "functional", "inverse_functional")


class Ontology(Options):
    """What holds of a graph's relations and classes."""

    symmetric: Words = []
    """Relations that hold both ways round."""
    asymmetric: Words = []
    """Relations that never hold both ways round."""
    transitive: Words = []
    """Relations such as `part_of`. Unless they are symmetric too, they have no cycles."""
    functional: Words = []
    """Relations in which a head has one tail at most."""
    inverse_functional: Words = []
    """Relations in which a tail has one head at most."""
    inverse: dict[str, str] = {}
    """Pairs of relations, such as `{parent_of: child_of}`."""
    subproperty: dict[str, str] = {}
    """Relations that imply another, such as `{mother_of: parent_of}`."""
    domain: dict[str, str] = {}
    """The class of each relation's heads."""
    range: dict[str, str] = {}
    """The class of each relation's tails."""
    disjoint: list[Words] = []
    """Lists of classes that share no instance, such as `[[Person, Film]]`."""
    type: Words = []
    """Relations that mean rdf:type, such as `instance_of`."""
    subclass: Words = []
    """Relations that mean rdfs:subClassOf."""

    @property
    def relations(self) -> list[str]:
        """Those that the data must have."""
        listed = [
            name for option in (*_KINDS, "type", "subclass") for name in getattr(self, option)
        ]
        return [*listed, *self.inverse, *self.subproperty, *self.domain, *self.range]

    def statements(self) -> list[tuple[str, str, str]]:
        def standard(name: str) -> str:
            return expanded(name, PREFIXES)

        kinds = [
            (name, standard(f"owl:{kind.title().replace('_', '')}Property"))
            for kind in _KINDS
            for name in getattr(self, kind)
        ]
        aliases = [(name, standard("rdf:type")) for name in self.type]
        aliases += [(name, standard("rdfs:subClassOf")) for name in self.subclass]
        pairs = {
            "rdf:type": kinds,
            "owl:equivalentProperty": aliases,
            "owl:inverseOf": list(self.inverse.items()),
            "rdfs:subPropertyOf": list(self.subproperty.items()),
            "rdfs:domain": list(self.domain.items()),
            "rdfs:range": list(self.range.items()),
            "owl:disjointWith": [pair for some in self.disjoint for pair in combinations(some, 2)],
        }
        return [(h, standard(relation), t) for relation, each in pairs.items() for h, t in each]

"""The `features` adapter: words, tags and attributes for the names of other steps."""

from pydantic import PrivateAttr

from starflow import Adapter, Run, Source, StarflowError, Tokenizer, Triples
from starflow.api import Count, Data, Names, NonNegative, datasets, only
from starflow_plugins.adapters import nodes, triples
from starflow_plugins.reading import TableOptions


class FeaturesAdapter(Tokenizer, TableOptions, Adapter):
    """Describes the entities, items or users of an earlier step with words, tags and attributes."""

    name = "features"
    needs = ("data",)

    path: Source
    """A table such as `movieId,title,genres,year`. One column holds the names, and a name may have
    many rows. The others are text, a label to show, tags, or attributes, such as vectors. For
    vectors alone, also an npz file of `names` and `vectors`, or such a pair in Python."""
    namespace: str | None = None
    """The set of names that the table describes, such as `user`. By default, the first task's
    entities or items."""
    word_namespace: str = "word"
    """The set of names that the features join. Steps that give the same one share word vectors."""
    weight: NonNegative | None = None
    """How much its features count in a name's vector, beside the part learned for the name alone.
    By default 0.1 in a knowledge graph, and otherwise 1."""
    min_count: Count = 2
    """Features that occur fewer times get no vector."""
    tag_separator: str = "|"
    """What stands between several tags in one cell, as in `Comedy|Drama`."""
    add_names: bool | None = None
    """Whether a name that only this table has gets a vector from its features, and can be an
    answer. By default it does not in a graph, and otherwise does, as for a new item."""

    _known: Names | None = PrivateAttr(None)

    def run(self, run: Run) -> None:
        tasks = datasets(run.data).values()
        space = self.namespace = self.namespace or next((t.namespaces[1] for t in tasks), "entity")
        links = [each for each in only(Triples, run.data).values() if space in each.names]
        self._known = links[0].names[space] if links else None
        if self.weight is None:
            related = any("relation" in each.names for each in links)
            self.weight = triples.FEATURE_WEIGHT if related else 1.0
        if self.add_names is None:
            self.add_names = not links or links[0].namespaces != (space, space)
        super().run(run)

    def read(self) -> dict[str, Data]:
        if self.has_ngrams:
            raise StarflowError(f"{self.key}: features take no n-grams")
        features, labels = nodes.read_nodes(
            self.path,
            self,
            self.reading,
            self._known,
            Tokenizer.part_of(self),
            self.tag_separator,
            namespaces=(self.namespace or "entity", self.word_namespace),
            weight=1.0 if self.weight is None else self.weight,
            min_count=self.min_count,
            add_names=self.add_names is not False,
        )
        return {"": features} | ({"names": labels} if labels else {})

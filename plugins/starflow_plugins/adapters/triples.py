"""The `triples` adapter: the facts of a knowledge graph, from tables or from RDF."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from starflow import Bags, Features, SplitAdapter, StarflowError, Step, Tokenizer, Triples
from starflow.api import (
    ROLES,
    SPLITS,
    Count,
    Data,
    NonNegative,
    Origin,
    Ragged,
    Words,
    as_names,
    composed,
    concatenated,
    did_you_mean,
    encode,
    find,
    to_numpy,
)
from starflow_plugins.rdf import files, paging, terms
from starflow_plugins.rdf.options import EndpointOptions, Iri
from starflow_plugins.reading import Table, TableOptions, TableSchema, ending, read_tables
from starflow_plugins.reading.times import TIMES, Clock, TimeOptions

HEADS = "subject source src from lhs left entity1 node1 e1 start subj headentity s h"
TAILS = "object target dst to rhs right entity2 node2 e2 end obj tailentity dest destination o t"
RELATIONS = "predicate rel relationship property relationtype edgetype pred edge type link p r"
SCHEMA = TableSchema(
    {"head": HEADS, "relation": RELATIONS, "tail": TAILS, "weight": "", "time": TIMES}, ROLES
)
FEATURE_WEIGHT = 0.1  # more makes entities resemble their namesakes
_NOTHING = pa.table(dict.fromkeys(ROLES, as_names([])))
_WORDS = 32  # of a literal; the rest would slow training for little gain


def _batches(tables: Iterable[Table], clock: Clock) -> Iterator[Any]:
    for table in tables:
        columns = dict(table.columns)
        if "weight" in columns:
            columns["weight"] = table.numbers("weight", lowest=0)
        if "time" in columns:
            columns["time"] = clock.times(columns["time"])
        yield pa.table(columns)


def facts_of(tables: Iterable[Table], clock: Clock) -> Any:
    """Rows with any of the roles of Triples, as one Arrow table."""
    return pa.concat_tables(list(_batches(tables, clock)) or [_NOTHING])


def _is_rdf(source: Any) -> bool:
    return isinstance(source, Path) and ending(source) in files.FORMATS


class TriplesAdapter(EndpointOptions, TimeOptions, TableOptions, SplitAdapter):
    """Facts from tables, tuples, data frames, RDF files, an Oxigraph store or a SPARQL endpoint."""

    name = "triples"

    store: Path | None = None
    """The folder of an Oxigraph store, which is opened read-only."""
    query: str | None = None
    """A SELECT of three variables for the endpoint. By default, all its facts."""
    page: Count = 200_000
    """The most rows to ask the endpoint for at once."""
    graphs: Words | None = None
    """The named graphs to read, and `default`. By default, all but those of predictions."""
    prefixes: dict[Annotated[str, Field(pattern=r"^[\w.-]*$")], Iri] = {}
    """Short names for IRIs, beside those that the files declare."""
    base: Iri = "file:///"
    """What relative IRIs start from."""
    relations: Words | None = None
    """Only these relations are read."""
    exclude: Words = []
    """These relations are left out, with their literals."""
    features: Words = []
    """Relations, such as rdf:type, whose tails join the head's bag and are not facts."""
    literals: bool = True
    """Whether literals join their subject's bag: the first 32 words of text, or a typed value."""
    languages: Words | None = None
    """Literals in other languages are left out. Labels prefer these, or else English."""
    feature_weight: NonNegative = FEATURE_WEIGHT
    """How much a bag counts beside an entity's own vector."""
    target: Words = []
    """The relations that splitting, stopping, tuning and metrics serve. All of them still train."""
    namespace: str = "entity"
    """Where the heads and tails live."""
    symmetric: Words = []
    """Relations that hold both ways round, beside any owl:SymmetricProperty. `split` holds a fact
    of these out together with its mirror."""

    _prefixes: dict[str, str] = PrivateAttr(default_factory=dict)
    _literals: list[Any] = PrivateAttr(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _other_places(cls, options: Any, info: ValidationInfo) -> Any:
        """`path` may also be an endpoint's address, or a store."""
        if not isinstance(options, dict):
            return options
        # The workflow.yaml that version 0.1 saved with each run has the option `cache`.
        options = {name: value for name, value in options.items() if name != "cache"}
        path = options.get("path")
        if isinstance(path, str) and path.startswith(("http://", "https://")):
            return options | {"path": None, "endpoint": path}
        if isinstance(path, str | Path) and Path.is_file(
            (info.context or Origin()).folder / path / "CURRENT"
        ):
            return options | {"path": None, "store": path}
        return options

    def check(self, before: Sequence[Step], registry: object) -> None:
        if sum(map(bool, [self.path or self.train, self.store, self.endpoint])) != 1:
            raise StarflowError("give `path`, `train`, `store` or `endpoint`: one of them")
        if self.query and (self.graphs or not self.endpoint):
            raise StarflowError("`query` needs an `endpoint`, and takes the place of `graphs`")

    def portable(self) -> dict[str, Any]:
        private = {"query", "page", "graphs", *EndpointOptions.model_fields}
        return {name: value for name, value in super().portable().items() if name not in private}

    def _full(self, names: Sequence[str]) -> list[str]:
        return [composed(terms.expanded(name, self._prefixes | self.prefixes)) for name in names]

    def read(self) -> dict[str, Data]:
        """RDF is read whole, and first, for its prefixes; tables pass in batches."""
        graphs = {"train": [self._from_rdf([self.store])]} if self.store or self.endpoint else {}
        for split, sources in self.sources.items():
            if rdf := list(filter(_is_rdf, sources)):
                graphs[split] = [self._from_rdf(rdf)]
        described: list[Any] = []
        clock = Clock(self.time_format, self.reading)
        splits: dict[str, Any] = {}
        for split in (s for s in SPLITS if s in graphs or s in self.sources):
            sources = [source for source in self.sources.get(split, ()) if not _is_rdf(source)]
            batches = _batches(read_tables(sources, SCHEMA, self, self.reading), clock)
            features = described if split == "train" else None
            splits[split] = self._chosen(chain(batches, graphs.get(split, ())), features)
        data = Triples(
            **splits,
            namespaces=(self.namespace,) * 2,
            target=self._full(self.target),
            symmetric_relations=self._full(self.symmetric),
            exact=bool(self._literals),
            anonymous=bool(self._literals),
        )
        self._suspect_header(data)
        return {"": data} | self._extras(data, pa.concat_tables([_NOTHING, *described]))

    def _chosen(self, batches: Iterable[Any], described: list[Any] | None) -> Iterator[Any]:
        """The rows that are facts. The training split gives its features to `described`, and must
        have each relation that an option names."""
        named = self._full([*(self.relations or ()), *self.exclude, *self.features])
        seen, count = set(), 0
        for facts in batches:
            if named:
                seen |= set(encode([facts["relation"]], exact=False)[0].to_pylist())
                wanted = self._having(facts, self.relations) & ~self._having(facts, self.exclude)
                taken = self._having(facts, self.features)
                self.reading.skip("has a relation that was not chosen", (~wanted & ~taken).sum())
                if described is not None:
                    described.append(facts.filter(taken).select(ROLES))
                facts = facts.filter(wanted & ~taken)
            count += len(facts)
            yield facts
        if described is None:
            return
        valued = {n for table in self._literals for n in table["relation"].unique().to_pylist()}
        for name in (name for name in named if name not in seen and name not in valued):
            hint = did_you_mean(name, sorted(seen))
            raise StarflowError(f"{self.key}: the data has no relation {name!r}{hint}")
        if not count:
            where = self.endpoint or self.store or self.describe("train")
            linking = " that links two nodes" if self._literals else ""
            raise StarflowError(f"{self.key}: there is no fact{linking} in {where}")

    def _from_rdf(self, paths: list[Path | None]) -> Any:
        """No path stands for the endpoint."""
        self._prefixes = terms.PREFIXES | self._prefixes
        parts = []
        for i, path in enumerate(paths):
            if path is None:
                chosen = None if self.relations is None else [*self.relations, *self.features]
                scope = paging.Scope(
                    self.query,
                    self.graphs and self._full(self.graphs),
                    chosen and self._full(chosen),
                    self.literals,
                    self._prefixes | self.prefixes,
                )
                parts.append(paging.read_endpoint(self, scope, self.page, self.reading))
                continue
            statements, declared = (
                (files.read_store(path), {})
                if path == self.store
                else files.read_file(path, self.base)
            )
            self._prefixes |= declared
            statements = files.chosen_graphs(
                statements, self.graphs and self._full(self.graphs), self.reading
            )
            parts.append(terms.scoped(statements, i) if i else statements)
        graph = terms.Graph.of(pa.concat_tables(parts), self.reading)
        facts, literals = graph.facts, graph.literals
        if paths == [
            self.store
        ]:  # a store's order varies, and the order of facts moves the vectors
            facts = facts.sort_by([(role, "ascending") for role in ROLES])
            literals = literals.sort_by([(column, "ascending") for column in literals.column_names])
        self._literals.append(literals)
        return facts

    def _having(self, facts: Any, relations: Sequence[str] | None) -> Any:
        """Which facts have one of these relations."""
        if not relations:
            return np.full(len(facts), relations is None)
        names, (codes,) = encode([facts["relation"]], exact=False)
        return np.isin(codes, find(as_names(self._full(relations)), names))

    def _extras(self, data: Triples, described: Any) -> dict[str, Data]:
        extras: dict[str, Data] = {}
        pairs = [(described["head"], concatenated([described["relation"], described["tail"]], "="))]
        owners, bags = [], []
        if self._literals or self.prefixes:
            literals = pa.concat_tables(self._literals) if self._literals else None
            prefixes = self._prefixes | self.prefixes
            extras["names"] = terms.labels_of(literals, self.languages or ["en"], prefixes)
        if self._literals and self.literals:
            literals = self._literals[0]  # the training split's
            wanted = ~self._having(literals, self.exclude)
            wanted &= terms.in_languages(literals, self.languages) if self.languages else True
            self.reading.skip("is a literal that was not chosen", (~wanted).sum())
            typed = to_numpy(literals["typed"])
            values, texts = literals.filter(wanted & typed), literals.filter(wanted & ~typed)
            pairs.append((values["head"], concatenated([values["relation"], values["text"]], "=")))
            words = Tokenizer()(pc.utf8_slice_codeunits(as_names(texts["text"]), 0, 16 * _WORDS))
            owners.append(as_names(texts["head"]))
            bags.append(replace(words, lists=words.lists.keep(words.lists.positions < _WORDS)))
        for heads, attributes in pairs:
            owners.append(as_names(heads))
            bags.append(Bags(Ragged.singles(np.arange(len(heads))), as_names(attributes)))
        names = pa.concat_arrays(owners)
        if len(names) and (find(names, data.names[self.namespace]) >= 0).any():
            spaces = (self.namespace, "word")
            extras["features"] = Features(
                names, Bags.stacked(bags), spaces, self.feature_weight, Tokenizer(), 2
            )
            self.reading.note(f"{len(names):,} literals and attributes describe the entities")
        return extras

    def _suspect_header(self, data: Triples) -> None:
        """Unfamiliar column names cannot be told from a fact, but they do stand apart."""
        facts = data.splits["train"]
        if self.header is not None or self._literals or len(facts) < 4 or facts.relation is None:
            return
        ends = [facts.head[0], facts.tail[0]]
        shared = (
            np.isin(block.head, ends)
            | np.isin(block.tail, ends)
            | (block.relation == facts.relation[0])
            for block in facts.take(slice(1, None)).blocks()
        )
        if not any(map(np.any, shared)):
            (first,) = data.with_splits({"train": facts.take(np.arange(1))}).table().to_pylist()
            self.reading.note(
                f"no other fact shares a name with {tuple(first.values())}; "
                "if it is a header, set `header: true`"
            )

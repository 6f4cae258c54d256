"""The `triples` adapter: the facts of a knowledge graph, from tables or from RDF."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from starflow import Bags, Features, Source, SplitAdapter, StarflowError, Step, Tokenizer, Triples
from starflow.api import (
    ROLES,
    SPLITS,
    Count,
    Data,
    NonNegative,
    Origin,
    Ragged,
    Reading,
    Words,
    as_names,
    composed,
    concatenated,
    did_you_mean,
    encode,
    find,
    schema_statements,
    to_numpy,
)
from starflow_plugins.adapters import edges, nodes
from starflow_plugins.adapters.attributes import attributes
from starflow_plugins.rdf import files, paging, terms
from starflow_plugins.rdf.ontology import Ontology
from starflow_plugins.rdf.options import EndpointOptions, Iri
from starflow_plugins.rdf.spool import Spool, in_order
from starflow_plugins.reading import File, TableOptions, opened, read_tables, unpacked
from starflow_plugins.reading.times import Clock, TimeOptions

FEATURE_WEIGHT = 0.1  # more makes entities resemble their namesakes
_WORDS = 32  # of a literal; the rest would slow training for little gain
_FORMULA = r"^'(\s*[=+@-])"  # a name that was quoted, lest a spreadsheet compute it


class TriplesAdapter(EndpointOptions, TimeOptions, TableOptions, SplitAdapter):
    """A knowledge graph, from tables, RDF files, an Oxigraph store or a SPARQL endpoint."""

    name = "triples"

    nodes: Source | None = None
    """The table of nodes of a property graph, such as `id,name,type`. It gives the entities
    readable labels and features. For more control over it, use a `features` step."""
    decisions: Source | None = None
    """Reviewed predictions, as rows of head, relation, tail, and `accepted` or `rejected`. Accepted
    facts join the training split. Rejected ones are never learned, predicted or discovered.
    The table of `discover`, with its `verdict` column filled in, is such a file."""
    store: Path | None = None
    """The folder of an Oxigraph store to read in place of files. It is opened read-only."""
    query: str | None = None
    """A SPARQL SELECT that chooses the endpoint's facts, such as `SELECT ?s ?p ?o { ?s ?p ?o }`. It
    must have three variables. By default, all facts are read."""
    page: Count = 200_000
    """The most rows to ask the endpoint for in one request."""
    graphs: Words | None = None
    """The named graphs to read; `default` is the default graph. By default, all but those that
    hold starflow's predictions."""
    prefixes: dict[Annotated[str, Field(pattern=r"^[\w.-]*$")], Iri] = {}
    """Short names for IRIs in options, queries and output, such as `{ex: "https://example.org/"}`.
    Those that the files declare are known already."""
    base: Iri = "file:///"
    """The IRI that relative IRIs in a file are resolved against."""
    relations: Words | None = None
    """The relations to read, such as `[treats, causes]`. By default, all of them."""
    exclude: Words = []
    """Relations to leave out, with their literals."""
    features: Words = []
    """Relations to treat as attributes of the head, such as `rdf:type`. Their facts describe an
    entity, and are not predicted."""
    literals: bool = True
    """Whether RDF literals describe their subject. A text gives its first 32 words, and a number or
    a date the range that it falls in."""
    languages: Words | None = None
    """The languages of the literals to use, such as `[en, de]`. By default all are used, and labels
    are shown in English where there is a choice."""
    feature_weight: NonNegative = FEATURE_WEIGHT
    """How much its features count in an entity's vector, beside the part learned for it alone."""
    add_names: bool = False
    """Whether an entity that has features but no fact gets a vector, and can be an answer."""
    target: Words = []
    """The relations that you want to predict, such as `treats`. Only their facts are held out and
    measured, though all relations are trained on."""
    namespace: str = "entity"
    """The set of names that heads and tails join. Steps that give the same one share entities."""
    symmetric: Words = []
    """Relations that hold both ways round, such as `married_to`, beside any owl:SymmetricProperty.
    `split` holds such a fact out together with its mirror."""
    ontology: Ontology | Path | None = None
    """A schema beside the data's own, to steer `split` and `discover`: an RDF file, or lists such
    as `{transitive: part_of, functional: born_in, inverse: {parent_of: child_of}}`."""

    _prefixes: dict[str, str] = PrivateAttr(default_factory=dict)
    _literals: list[list[Any]] = PrivateAttr(default_factory=list)  # tables, for each split of RDF
    _valued: set[str] = PrivateAttr(default_factory=set)  # the relations that have literals

    @model_validator(mode="before")
    @classmethod
    def _other_places(cls, options: Any, info: ValidationInfo) -> Any:
        """`path` may also be an endpoint's address, or a store."""
        if not isinstance(options, dict):
            return options
        # Run folders of version 0.1 must still open, and their workflow.yaml has `cache`.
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
        sources, described = unpacked(self.sources), [edges.NOTHING]
        false: list[Any] = []
        accepted: list[Any] = []
        unlearned: list[Any] = []  # statements about the schema
        clock = Clock(self.time_format, self.reading)
        splits: dict[str, Any] = {}
        for split in (s for s in SPLITS if s in sources or s == "train"):
            batches = self._batches(sources.get(split), clock, false)
            if split == "train" and self.decisions:
                batches = self._with_decisions(batches, accepted, false)
            splits[split] = self._chosen(
                batches, described if split == "train" else None, unlearned
            )
        data = Triples(
            **splits,
            false=false,
            accepted=accepted,
            ontology=chain(self._ontology(), unlearned),
            namespaces=(self.namespace,) * 2,
            target=self._full(self.target),
            symmetric_relations=self._full(self.symmetric),
            exact=bool(self._literals),
            anonymous=bool(self._literals),
        )
        self._suspect_header(data)
        if isinstance(self.ontology, Ontology):
            self._require(self._full(self.ontology.relations), data.names["relation"].to_pylist())
        found = {"": data} | self._extras(data, pa.concat_tables(described))
        if self.nodes:
            known = data.names[self.namespace]
            found |= nodes.beside_edges(self.nodes, self, self.reading, known, **self._settings)
        return found

    @property
    def _settings(self) -> dict[str, Any]:
        """Of the entities' Features."""
        spaces = (self.namespace, "word")
        return {"namespaces": spaces, "weight": self.feature_weight, "add_names": self.add_names}

    def _batches(self, sources: list[Any] | None, clock: Clock, false: list[Any]) -> Iterator[Any]:
        """RDF is parsed now, for its prefixes, and spooled. From the first table on, files are
        opened only as their rows are wanted."""
        if sources is None:
            return self._graph([self._from_store()])
        statements: list[Any] = []
        inputs = opened(sorted(sources, key=lambda each: not files.named_rdf(each)))
        for source in inputs:
            if not (isinstance(source, File) and (syntax := files.syntax_of(source))):
                tables = read_tables(chain([source], inputs), edges.TRIPLES, self, self.reading)
                rows = edges.true_rows(tables, self.reading, false)
                graphs = self._graph(statements) if statements else ()
                return chain((edges.facts_in(table, clock) for table in rows), graphs)
            found, declared = files.read_file(source, syntax, self.base, self, self.reading)
            self._prefixes = terms.PREFIXES | self._prefixes | declared
            statements.append(self._in_chosen_graphs(found))
        return self._graph(statements)

    def _with_decisions(
        self, batches: Iterator[Any], accepted: list[Any], false: list[Any]
    ) -> Iterator[Any]:
        """An accepted fact has the weight 1 and no time, where other facts have those."""
        last = edges.NOTHING
        for last in batches:
            yield last
        verdicts = self._verdicts()
        for verdict, found in ((True, accepted), (False, false)):
            if facts := [fact for fact in verdicts if verdicts[fact] == verdict]:
                found.append(pa.table(list(map(as_names, zip(*facts, strict=True))), ROLES))
        for table in accepted:
            columns = {role: table[role] for role in ROLES}
            columns |= {"weight": np.ones(len(table)), "time": np.full(len(table), np.nan)}
            yield pa.table({name: columns[name] for name in last.column_names})

    def _verdicts(self) -> dict[tuple[str, ...], bool]:
        """Whether each fact was accepted, by its last verdict. A row without one is passed over."""
        options = TableOptions(encoding=self.encoding, bad_rows=self.bad_rows)
        verdicts: dict[tuple[str, ...], bool] = {}
        for table in read_tables(self.decisions or (), edges.DECISIONS, options, self.reading):
            table = table.without(np.isnan(table.numbers("truth")), self.reading, "has no decision")
            columns = (pc.replace_substring_regex(table.columns[r], _FORMULA, r"\1") for r in ROLES)
            facts = zip(*(self._full(column.to_pylist()) for column in columns), strict=True)
            verdicts.update(zip(facts, (table.numbers("truth") > 0).tolist(), strict=True))
        count = sum(verdicts.values())
        self.reading.note(f"{count:,} facts were accepted, and {len(verdicts) - count:,} rejected")
        return verdicts

    def _chosen(
        self, batches: Iterable[Any], described: list[Any] | None, unlearned: list[Any]
    ) -> Iterator[Any]:
        """The rows that are facts. The training split gives its features to `described`, and must
        have each relation that an option names. The schema in RDF that is left out goes to
        `unlearned`."""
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
                if self._literals:
                    unlearned += schema_statements(facts.filter(~wanted | taken))
                facts = facts.filter(wanted & ~taken)
            count += len(facts)
            yield facts
        if described is None:
            return
        self._require([name for name in named if name not in self._valued], seen)
        if not count:
            where = self.endpoint or self.store or self.describe("train")
            linking = " that links two nodes" if self._literals else ""
            raise StarflowError(f"{self.key}: there is no fact{linking} in {where}")

    def _require(self, relations: Iterable[str], among: Collection[str]) -> None:
        for name in (name for name in relations if name not in among):
            hint = did_you_mean(name, sorted(among))
            raise StarflowError(f"{self.key}: the data has no relation {name!r}{hint}")

    def _ontology(self) -> Iterator[Any]:
        """The statements of the option."""
        if isinstance(self.ontology, Ontology):
            yield from (tuple(self._full(each)) for each in self.ontology.statements())
        for file in opened([self.ontology]) if isinstance(self.ontology, Path) else ():
            if not (isinstance(file, File) and (syntax := files.syntax_of(file))):
                raise StarflowError(f"{self.key}: the ontology {self.ontology} is not RDF")
            statements, _ = files.read_file(file, syntax, self.base, self, self.reading)
            yield from (graph.facts for graph in terms.Graph.in_batches([statements], Reading()))

    def _in_chosen_graphs(self, statements: Spool) -> Iterator[Any]:
        return files.chosen_graphs(
            statements, self.graphs and self._full(self.graphs), self.reading
        )

    def _from_store(self) -> Iterable[Any]:
        """The statements of the Oxigraph store or of the endpoint."""
        self._prefixes = terms.PREFIXES | self._prefixes
        if self.store:
            return self._in_chosen_graphs(files.read_store(self.store))
        chosen = None if self.relations is None else [*self.relations, *self.features]
        scope = paging.Scope(
            self.query,
            self.graphs and self._full(self.graphs),
            chosen and self._full(chosen),
            self.literals,
            self._prefixes | self.prefixes,
        )
        return [paging.read_endpoint(self, scope, self.page, self.reading)]

    def _graph(self, documents: list[Any]) -> Iterator[Any]:
        """The facts among these statements. The literals that are of use are set aside."""
        literals: list[Any] = []
        self._literals.append(literals)

        def facts() -> Iterator[Any]:
            for graph in terms.Graph.in_batches(documents, self.reading):
                self._valued.update(graph.literals["relation"].unique().to_pylist())
                literals.append(graph.literals if self.literals else terms.naming(graph.literals))
                yield graph.facts
            if self.store:
                literals[:] = list(in_order(literals))

        # A store's order varies, and the order of facts moves the vectors.
        return in_order(facts()) if self.store else facts()

    def _having(self, facts: Any, relations: Sequence[str] | None) -> Any:
        """Which facts have one of these relations."""
        if not relations:
            return np.full(len(facts), relations is None)
        names, (codes,) = encode([facts["relation"]], exact=False)
        return np.isin(codes, find(as_names(self._full(relations)), names))

    def _extras(self, data: Triples, described: Any) -> dict[str, Data]:
        extras: dict[str, Data] = {}
        pairs = as_names(concatenated([described["relation"], described["tail"]], "="))
        owners = [as_names(described["head"])]
        bags = [Bags(Ragged.singles(np.arange(len(pairs))), pairs)]
        if self._literals or self.prefixes:
            literals = pa.concat_tables(chain(*self._literals)) if self._literals else None
            prefixes = self._prefixes | self.prefixes
            extras["names"] = terms.labels_of(literals, self.languages or ["en"], prefixes)
        if self._literals and self.literals:
            literals = pa.concat_tables(self._literals[0])  # the training split's
            wanted = ~self._having(literals, self.exclude)
            wanted &= terms.in_languages(literals, self.languages) if self.languages else True
            self.reading.skip("is a literal that was not chosen", (~wanted).sum())
            typed = to_numpy(literals["typed"])
            values, texts = literals.filter(wanted & typed), literals.filter(wanted & ~typed)
            if len(values):
                owners.append(as_names(values["head"]))
                bags.append(attributes(as_names(values["relation"]), as_names(values["text"])))
            words = Tokenizer()(pc.utf8_slice_codeunits(as_names(texts["text"]), 0, 16 * _WORDS))
            owners.append(as_names(texts["head"]))
            bags.append(replace(words, lists=words.lists.keep(words.lists.positions < _WORDS)))
        names = pa.concat_arrays(owners)
        if len(names) and (find(names, data.names[self.namespace]) >= 0).any():
            extras["features"] = Features(
                names, Bags.stacked(bags), tokenizer=Tokenizer(), min_count=2, **self._settings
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

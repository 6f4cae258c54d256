"""The `features` adapter: words, tags and attributes for the names of other steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Adapter, Bags, Features, Labels, Run, Source, StarflowError, Tokenizer, Triples
from starflow.api import (
    Count,
    Data,
    Names,
    NonNegative,
    Ragged,
    concatenated,
    datasets,
    encode,
    only,
    to_numpy,
)
from starflow_plugins.adapters import ratings, text, triples
from starflow_plugins.reading import LIST_SEPARATOR, Table, TableOptions, TableSchema, read_tables
from starflow_plugins.reading.layout import Row

_SHOWN = 60  # characters of a text that serve as its name's label


def _guess(schema: TableSchema, rows: Sequence[Row]) -> list[str]:
    """The first column holds the names. Columns of numbers are attributes, and the rest text."""
    columns = list(zip(*rows, strict=True))[1:]
    return ["name", *("attributes" if all(map(str.isdecimal, c)) else "text" for c in columns)]


SCHEMA = TableSchema(
    {
        "name": f"id entity node iri uri item {ratings.SCHEMA.aliases['item']} user",
        "text": text.TEXTS.replace("title ", "") + " gloss words overview",
        "label": "title",
        "tags": "tag genre category categories type keyword feature",
        "attributes": "",
    },
    ("name",),
    prose=("text", "label", "tags", "attributes"),
    rest="attributes",
    guess=_guess,
)


def merged(parts: Sequence[Bags]) -> Bags:
    """For each row, the bags of all the parts as one."""
    every, count = Bags.stacked(parts), len(parts[0])
    owners = every.lists.owners % count
    return replace(
        every, lists=Ragged.grouped(owners, count, every.lists.items, every.lists.weights)
    )


def _attributes(cells: Names, headings: list[str]) -> Bags:
    """Each is `column=value`. An empty cell or a 0 gives none."""
    values = (
        pc.list_flatten(pc.split_pattern(cells, LIST_SEPARATOR)) if len(headings) > 1 else cells
    )
    if len(values) != len(cells) * len(headings):
        raise StarflowError("an attribute holds a list; name its column as `tags` in `columns`")
    kept = np.flatnonzero(~to_numpy(pc.is_in(values, pa.array(["", "0"], values.type))))
    names = concatenated(
        [pa.array(headings, values.type).take(kept % len(headings)), values.take(kept)], "="
    )
    distinct, (codes,) = encode([names], exact=False)
    return Bags(Ragged.grouped(kept // len(headings), len(cells), codes), distinct)


class FeaturesAdapter(Tokenizer, TableOptions, Adapter):
    """A table that gives names their words, tags or attributes. A name may have many rows."""

    name = "features"
    needs = ("data",)

    path: Source
    """Columns: the name; then any of text, a label to show, tags, and others as attributes."""
    namespace: str | None = None
    """Where the names live. By default where the first task's entities or items do."""
    word_namespace: str = "word"
    """Where their features live."""
    weight: NonNegative | None = None
    """How much features count beside a name's own vector: 0.1 in a knowledge graph, or else 1."""
    min_count: Count = 2
    """Rarer features get no vector."""
    tag_separator: str = "|"
    """What stands between several tags in one cell."""
    add_names: bool = True
    """Whether a name that no task has gets a vector from its features, and can be an answer."""

    def run(self, run: Run) -> None:
        tasks = datasets(run.data).values()
        self.namespace = self.namespace or next((t.namespaces[1] for t in tasks), "entity")
        if self.weight is None:
            graphs = only(Triples, run.data).values()
            related = any({"relation", self.namespace} <= graph.names.keys() for graph in graphs)
            self.weight = triples.FEATURE_WEIGHT if related else 1.0
        super().run(run)

    def read(self) -> dict[str, Data]:
        if self.ngrams > 1:
            raise StarflowError(f"{self.key}: features take no n-grams")
        tables = list(read_tables(self.path, SCHEMA, self, self.reading))
        if not tables:
            raise StarflowError(f"{self.key}: there is no row in the file")
        table = Table.whole(tables)
        columns = table.columns
        tokenizer = Tokenizer.part_of(self)
        texts = [
            pc.replace_substring(columns[r], LIST_SEPARATOR, " ")
            for r in ("label", "text")
            if r in columns
        ]
        parts = [tokenizer(each) for each in texts]
        parts += [text.listed(columns["tags"], self.tag_separator)] if "tags" in columns else []
        if "attributes" in columns:
            parts.append(_attributes(columns["attributes"], table.headings["attributes"]))
        if not parts:
            raise table.lines.error(0, "there is no column beside the name")
        distinct, (codes,) = encode([columns["name"]], exact=False)
        names = distinct.take(codes)
        found: dict[str, Data] = {
            "": Features(
                names,
                merged(parts),
                (self.namespace or "entity", self.word_namespace),
                1.0 if self.weight is None else self.weight,
                tokenizer,
                self.min_count,
                self.add_names,
            )
        }
        if texts and not self.weights and len(distinct) == len(names):
            found["names"] = Labels(names, pc.utf8_slice_codeunits(texts[0], 0, _SHOWN))
        return found

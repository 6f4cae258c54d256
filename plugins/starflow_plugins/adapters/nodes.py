"""A table of nodes: for each name, a label to show, and its words, tags and attributes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from starflow import Bags, Features, Labels, StarflowError, Tokenizer
from starflow.api import Data, Names, Reading, as_names, encode, find
from starflow_plugins.adapters import ratings, text_tables
from starflow_plugins.adapters.arrays import as_table
from starflow_plugins.adapters.attributes import attribute, listed, merged
from starflow_plugins.reading import (
    LIST_SEPARATOR,
    Columns,
    Guess,
    Table,
    TableOptions,
    TableSchema,
    read_tables,
)
from starflow_plugins.reading.dialects import untyped
from starflow_plugins.reading.values import NUMERIC, all_are

_SHOWN = 60  # characters of a text that serve as its name's label
_LISTS = {"[]": ";", "_seq": " "}  # how Neo4j and RecBole end a heading, and separate its values


def _guess(columns: Columns) -> Guess:
    """The first column holds the names. Columns of numbers are attributes, and the rest text."""
    others = ["attributes" if all_are(NUMERIC, column) else "text" for column in columns[1:]]
    return Guess(["name", *others], True)


SCHEMA = TableSchema(
    {
        "name": f"id entity node iri uri item {ratings.ITEMS} user name",
        "text": text_tables.TEXTS.replace("title ", "") + " gloss words overview desc definition",
        "label": "label name title displayname movietitle",
        "tags": "tag genre category categories type kind keyword feature",
        "attributes": "",
    },
    ("name",),
    prose=("text", "label", "tags", "attributes"),
    rest="attributes",
    guess=_guess,
)


def _keyed(table: Table, known: Names, reading: Reading) -> Table:
    """Where the edges name nodes by another column than the one taken as key, that is the key."""

    def matches(column: Names) -> int:
        return int((find(encode([column], exact=False)[0], known) >= 0).sum())

    found = matches(table.columns["name"])
    if 2 * found > min(len(table), len(known)):
        return table
    columns = [(role, i) for role, parts in table.parts.items() for i in range(len(parts))]
    keys = [(r, i) for r, i in columns if 2 * len(table.parts[r][i].unique()) > len(table)]
    role, i = max(keys, key=lambda at: matches(table.parts[at[0]][at[1]]), default=("name", 0))
    key = table.parts[role][i]
    if matches(key) <= max(2 * found, min(len(table), len(known)) / 2):
        return table
    reading.note(f"the key is {table.layout.headings(role)[i]}, which has the names in the data")
    others = list(table.parts[role])
    if role == "attributes":
        others[i] = pa.repeat(pa.scalar("", key.type), len(key))
    return replace(table, parts=table.parts | {"name": [key], role: others})


def _bags(table: Table, tokenizer: Tokenizer, tag_separator: str) -> tuple[list[Bags], list[Names]]:
    """The features of each column, and the columns of text."""
    layout, columns = table.layout, table.columns
    texts = [
        pc.replace_substring(columns[role], LIST_SEPARATOR, " ")
        for role in ("label", "text")
        if role in columns
    ]
    bags = [tokenizer(each) for each in texts]
    if "tags" in columns:
        is_sequence = layout.headings("tags")[0].endswith("_seq")
        between = " " if is_sequence else layout.dialect.list_separator or tag_separator
        bags.append(listed(columns["tags"], between))
    headings = layout.headings("attributes") if "attributes" in table.parts else []
    for heading, cells in zip(headings, table.parts.get("attributes", ()), strict=True):
        between = next((s for end, s in _LISTS.items() if heading.endswith(end)), LIST_SEPARATOR)
        bags.append(attribute(untyped(heading).casefold(), cells, between))
    return bags, texts


def node_tables(
    sources: Sequence[Any], schema: TableSchema, options: TableOptions, reading: Reading
) -> Iterator[Table]:
    """Each source whole, as each kind of node may have a file with columns of its own."""
    for source in sources:
        tables = read_tables([as_table(source, "vector", "name")], schema, options, reading)
        yield from Table.joined(tables)


def plainly(options: TableOptions) -> TableOptions:
    """Those of an adapter's options that hold for its `nodes` too. The rest describe its edges."""
    return TableOptions(encoding=options.encoding, bad_rows=options.bad_rows)


def read_nodes(
    sources: Sequence[Any],
    options: TableOptions,
    reading: Reading,
    known: Names | None,
    tokenizer: Tokenizer,
    tag_separator: str = "|",
    **settings: Any,
) -> tuple[Features, Labels | None]:
    """`known` are the names that the edges use, and `settings` those of the Features."""
    keys, bags, shown = [], [], []
    for table in node_tables(sources, SCHEMA, options, reading):
        if known is not None and not options.columns:
            table = _keyed(table, known, reading)
        table = table.without(table.empty("name"), reading, "has no name")
        parts, texts = _bags(table, tokenizer, tag_separator)
        if not parts:
            raise table.lines.error(0, "there is no column beside the name")
        keys.append(table.columns["name"])
        bags.append(merged(parts))
        shown.append(pc.coalesce(*map(_or_null, texts), as_names([""] * len(table))))
    if not keys:
        raise StarflowError(f"there is no row in {', '.join(map(str, sources)):.200}")
    distinct, (codes,) = encode([pa.concat_arrays(keys)], exact=False)
    if known is not None and len(strays := distinct.filter(find(distinct, known) < 0)):
        example = f"{strays[0].as_py()!r:.80}"
        reading.note(f"{len(strays):,} of the names described are in no link, such as {example}")
    names = distinct.take(codes)
    labels = pc.utf8_slice_codeunits(pa.concat_arrays(shown), 0, _SHOWN)
    features = Features(names, Bags.stacked(bags), tokenizer=tokenizer, **settings)
    filled = pc.not_equal(labels, "")
    if tokenizer.weights or len(distinct) < len(names) or not pc.any(filled).as_py():
        return features, None
    return features, Labels(names.filter(filled), labels.filter(filled))


def _or_null(texts: Names) -> Names:
    return pc.if_else(pc.equal(texts, ""), None, texts)


def beside_edges(
    sources: Sequence[Any], options: TableOptions, reading: Reading, known: Names, **settings: Any
) -> dict[str, Data]:
    """For the option `nodes` of an adapter."""
    features, labels = read_nodes(
        sources, plainly(options), reading, known, Tokenizer(), min_count=2, **settings
    )
    return {"nodes": features} | ({"node_labels": labels} if labels else {})

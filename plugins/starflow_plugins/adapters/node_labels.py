"""Node classification: the nodes' labels as a task, and the bags that they are learned from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Bags, Features, Records, RecordSet, StarflowError, Tokenizer, Triples
from starflow.api import SPLITS, Names, Ragged, Reading, concatenated, encode, to_numpy, unknown
from starflow_plugins.adapters import nodes
from starflow_plugins.adapters.attributes import listed
from starflow_plugins.adapters.neighbours import propagated
from starflow_plugins.reading import Guess, Table, TableOptions, TableSchema, read_tables

_SCHEMA = TableSchema(
    {"name": nodes.SCHEMA.aliases["name"], "attributes": ""},
    ("name",),
    prose=("attributes",),
    rest="attributes",
    guess=lambda columns: Guess(["name", *["attributes"] * (len(columns) - 1)], True),
)
_WEIGHT = 0.5  # a node's own vector takes up the rest, so few labels do not overfit the features
_SPELLINGS = {"training": "train", "val": "valid", "validation": "valid", "dev": "valid"}


def set_apart(
    sources: Sequence[Any], keys: list[str], options: TableOptions
) -> tuple[list[list[Names]], list[Any]]:
    """Of tables of nodes: the names with the columns `keys`; and the tables less those columns,
    which must never be features."""
    general = TableOptions(encoding=options.encoding, bad_rows=options.bad_rows)
    taken, rest, headings = [], [], list[str]()
    for source in sources:
        for table in Table.joined(read_tables([source], _SCHEMA, general, Reading())):
            columns = {
                heading: column
                for role, parts in table.parts.items()
                for heading, column in zip(table.layout.headings(role), parts, strict=True)
            }
            headings += columns
            if columns.keys() >= set(keys):
                taken.append([table.columns["name"], *(columns[key] for key in keys)])
            if len(columns := {h: column for h, column in columns.items() if h not in keys}) > 1:
                rest.append(pa.table(columns))
    if not taken:
        raise unknown("column", next((k for k in keys if k not in headings), keys[0]), headings)
    return taken, rest


def labelled(parts: list[list[Names]], among: Names, namespace: str) -> Records:
    """From columns of names, labels and perhaps splits. Only nodes `among` these count."""
    names, labels, *given = (pa.concat_arrays(column) for column in zip(*parts, strict=True))
    tokenizer = Tokenizer(tokens="whole", normalize="compose")
    every = RecordSet(listed(labels, "|"), inputs := tokenizer(names))
    usable = (every.sizes > 0) & to_numpy(pc.is_in(inputs.names, among))
    splits = np.full(len(names), "train")
    if given:
        splits = np.array([_SPELLINGS.get(s, s) for s in pc.ascii_lower(given[0]).to_pylist()])
    found = {s: every.where(mask) for s in SPLITS if (mask := usable & (splits == s)).any()}
    if "train" not in found:
        raise StarflowError(
            f"no node of the graph has a label{' and the split `train`' * len(given)}"
        )
    return Records(**found, namespaces=(namespace, "label"), tokenizer=tokenizer)  # type: ignore[arg-type]


def with_neighbours(
    graph: Triples, described: list[Features], hops: int, namespace: str
) -> Features:
    """Each node's name and features, mixed with those of its neighbours in the training edges."""
    linked, edges = graph.names[graph.namespaces[0]], graph.splits["train"].positive
    names, (_, *places) = encode([linked, *(each.names for each in described)])
    itself = Bags(Ragged.singles(np.arange(len(names))), concatenated(["node", names], " "))
    every = Bags.stacked([itself, *(each.bags for each in described)])
    features, (codes,) = encode([every.names])
    lists, rows = every.lists.relabel(codes), np.concatenate([np.arange(len(names)), *places])
    bags = Ragged.grouped(rows[lists.owners], len(names), lists.items, lists.weights)
    bags = propagated(bags, edges.head, edges.tail, hops)
    # Training divides features by the root of their number, but these have unit length already.
    weights = bags.all_weights * np.sqrt(bags.sizes, dtype=np.float32)[bags.owners]
    bags = replace(bags, weights=weights)
    return Features(names, Bags(bags, features), (namespace, "node_feature"), _WEIGHT)

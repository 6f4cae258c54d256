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
from starflow_plugins.reading import Guess, TableOptions, TableSchema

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
) -> tuple[list[dict[str, Names]], list[Any]]:
    """Of tables of nodes: each one's columns by heading, with its names under ""; and the tables
    less the columns `keys`, which must never be features."""
    whole, rest = [], []
    for table in nodes.node_tables(sources, _SCHEMA, nodes.plainly(options), Reading()):
        columns = {
            heading: column
            for role, parts in table.parts.items()
            for heading, column in zip(table.layout.headings(role), parts, strict=True)
        }
        whole.append(columns | {"": table.columns["name"]})
        if len(columns := {h: column for h, column in columns.items() if h not in keys}) > 1:
            rest.append(pa.table(columns))
    return whole, rest


def columns_named(tables: list[dict[str, Names]], keys: list[str]) -> list[list[Names]]:
    """The names and the columns `keys`, of each table that has them all."""
    if found := [[t[key] for key in ("", *keys)] for t in tables if t.keys() >= set(keys)]:
        return found
    headings = [heading for table in tables for heading in table if heading]
    raise unknown("column", next((key for key in keys if key not in headings), keys[0]), headings)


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
        in_train = " and the split `train`" if given else ""
        raise StarflowError(f"no node of the graph has a label{in_train}")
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

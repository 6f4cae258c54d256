"""The `triples` adapter: the facts of a knowledge graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import SplitAdapter, StarflowError, Triples
from starflow.errors import did_you_mean
from starflow.names import as_names, composed, encode, find
from starflow.options import Words
from starflow.triples import ROLES
from starflow_plugins.reading import Shape, Table, TableOptions, read_tables

HEADS = "subject source src from lhs left entity1 node1 e1 start subj headentity s h"
TAILS = "object target dst to rhs right entity2 node2 e2 end obj tailentity dest destination o t"
RELATIONS = "predicate rel relationship property relationtype edgetype pred edge type link p r"
SHAPE = Shape({"head": HEADS, "relation": RELATIONS, "tail": TAILS, "weight": ""}, ROLES)


def facts_of(tables: Iterable[Table]) -> Any:
    """Rows with any of the roles of Triples, as one Arrow table."""
    parts = [
        pa.table({r: t.numbers(r, lowest=0) if r == "weight" else c for r, c in t.columns.items()})
        for t in tables
    ]
    return pa.concat_tables(parts) if parts else pa.table(dict.fromkeys(ROLES, as_names([])))


class TriplesAdapter(TableOptions, SplitAdapter):
    """Facts (head, relation, tail) from tables, tuples or data frames."""

    name = "triples"

    namespace: str = "entity"
    """Where the heads and tails live."""
    relations: Words | None = None
    """Only these relations are read."""
    exclude: Words = []
    """These relations are left out."""
    target: Words = []
    """The relations that splitting, stopping, tuning and metrics serve. All of them still train."""

    def read(self) -> Triples:
        splits = {
            split: self._chosen(facts_of(read_tables(sources, SHAPE, self, self.reading)), split)
            for split, sources in self.sources.items()
        }
        if not len(splits["train"]):
            raise StarflowError(f"{self.key}: there is no fact in {self.describe('train')}")
        data = Triples(**splits, namespaces=(self.namespace,) * 2, target=self.target)
        self._suspect_header(data)
        return data

    def _chosen(self, facts: Any, split: str) -> Any:
        if self.relations is None and not self.exclude:
            return facts
        names, (codes,) = encode([facts["relation"]], exact=False)
        listed = as_names([composed(name) for name in [*(self.relations or []), *self.exclude]])
        places = find(listed, names)
        if split == "train" and (places < 0).any():
            name = listed[int(places.argmin())].as_py()
            hint = did_you_mean(name, names.to_pylist())
            raise StarflowError(f"{self.key}: the data has no relation {name!r}{hint}")
        wanted = np.full(len(names) + 1, self.relations is None)
        wanted[places] = np.arange(len(places)) < len(self.relations or [])
        self.reading.skip("has a relation that was not chosen", (~wanted[codes]).sum())
        return facts.filter(wanted[codes])

    def _suspect_header(self, data: Triples) -> None:
        """Unfamiliar column names cannot be told from a fact, but they do stand apart."""
        facts = data.splits["train"]
        if self.header is None and len(facts) > 10 and facts.relation is not None:
            ends = (facts.head[0], facts.tail[0])
            again = (facts.relation[1:] == facts.relation[0]).any()
            if (
                not again
                and not np.isin(facts.head[1:], ends).any()
                and not np.isin(facts.tail[1:], ends).any()
            ):
                first = tuple(data.table().slice(0, 1).to_pylist()[0].values())[:3]
                self.reading.note(
                    f"no other fact shares a name with {first}; if it is a header, "
                    "set `header: true`"
                )

"""RDF in batches so small that it is spooled, and sorted, on disk."""

import pyarrow as pa
import pyoxigraph
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planted
import starflow
from starflow.arrays import blockwise
from starflow_plugins.rdf.spool import in_order

FACTS = "\n".join(f"ex:{h} ex:{r} ex:{t} ." for h, r, t in planted.graph(24, 4))
DOCUMENT = f"""@prefix ex: <http://example.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
_:club ex:member ex:person1 .
ex:guesses {{ ex:person1 ex:guessed ex:person2 . }}
{FACTS}
_:club ex:member ex:person2 ; ex:motto "early and late" .
ex:person1 rdfs:label "First" ; ex:age 31 .
ex:guesses {{ ex:guesses a <urn:starflow:Predictions> . }}
"""


def shrink(monkeypatch):
    monkeypatch.setattr(blockwise, "BLOCK", 24)
    monkeypatch.setattr(blockwise, "LARGE", 64)


@given(st.lists(st.lists(st.tuples(*[st.text("abé", max_size=2)] * 2), max_size=90), min_size=1))
def test_tables_are_sorted_in_blocks(batches):
    schema = pa.schema({"head": pa.large_string(), "tail": pa.large_string()})
    tables = [
        pa.table([[row[i] for row in rows] for i in (0, 1)], schema=schema) for rows in batches
    ]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        found = [tuple(row.values()) for table in in_order(tables) for row in table.to_pylist()]
    assert found == sorted(row for rows in batches for row in rows)


@pytest.mark.parametrize("literals", [True, False])
@pytest.mark.parametrize("path", ["graph.trig", "store"])
def test_small_batches_give_the_same_data(path, literals, write, monkeypatch):
    write("graph.trig", DOCUMENT)
    store = pyoxigraph.Store("store")
    store.load(path="graph.trig")
    store.flush()
    del store

    def read():
        data = starflow.run({"steps": [{"triples": {"path": path, "literals": literals}}]}).data
        return {
            "facts": data["triples"].table().to_pylist(),
            **{name: each.names.to_pylist() for name, each in data.items() if name != "triples"},
        }

    expected = read()
    shrink(monkeypatch)
    assert read() == expected
    assert len(expected) == 2 + literals
    heads = {fact["head"] for fact in expected["facts"] if fact["relation"].endswith("member")}
    assert len(heads) == 1
    assert not any(fact["relation"].endswith("guessed") for fact in expected["facts"])

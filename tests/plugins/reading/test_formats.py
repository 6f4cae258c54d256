"""Containers and formats beside delimited text, and names through other programs' writers."""

import csv
import gzip
import io
import json
import random
import tarfile
import uuid
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import planted
import starflow
from starflow import StarflowError
from starflow_plugins.reading import lines

FACTS = [("ant", "eats", "leaf"), ("bee", "visits", "rose"), ("ant", "visits", "hill")]
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])
CLEAN = planted.table(FACTS)


def rows(found, split="train"):
    return [tuple(row.values()) for row in found.data.table(split).to_pylist()]


def pack(name, files):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return name
    with tarfile.open(name, "w:gz") as tar:
        for member, content in files.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content.encode()))
    return name


def test_each_container_gives_the_same_facts(read, write):
    FRAME.to_json("array.jsonl", orient="records", indent=1)
    FRAME.to_json("lines.json", orient="records", lines=True)
    FRAME.to_json("no-ending", orient="records")
    FRAME.to_json("columns.json")
    write("kgx.json", json.dumps({"nodes": [{"id": "ant"}], "edges": FRAME.to_dict("records")}))
    write("twice.tsv.gz", gzip.compress(CLEAN.encode()))
    FRAME.to_excel("book.xlsx", startrow=2, index=False)
    write("parts/part-00000.csv", FRAME[:2].to_csv(index=False)), write("parts/_SUCCESS", "")
    write("parts/part-00001.csv", FRAME[:0].to_csv(index=False))
    write("parts/part-00002.csv", FRAME[2:].to_csv(index=False))
    packed = write("f.tsv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True))
    archives = [pack(n, {"README": "Hi", "d/f.tsv": CLEAN}) for n in ("f.zip", "f.tar.gz")]
    for source in [
        "array.jsonl",
        "lines.json",
        "columns.json",
        "kgx.json",
        "twice.tsv.gz",
        "no-ending",
        "book.xlsx",
        "parts",
        packed,
        *archives,
    ]:
        assert rows(read("triples", source)) == FACTS, source


@pytest.mark.parametrize("name", ["f.zip", "f.tgz"])
def test_an_archive_holds_splits_or_is_refused(read, name):
    found = read("triples", pack(name, {"kg/train.txt": CLEAN, "kg/dev.txt": "bee\teats\tleaf\n"}))
    assert (rows(found), rows(found, "valid")) == (FACTS, [("bee", "eats", "leaf")])
    with pytest.raises(StarflowError, match=r"holds a.tsv, b.tsv.*unpack"):
        read("triples", pack(name, {"a.tsv": CLEAN, "b.tsv": CLEAN}))
    whole = Path(pack(name, {"a.tsv": planted.table(planted.graph())})).read_bytes()
    for damaged in (whole[:-9], whole[:200] + b"!!" + whole[202:]):
        Path(name).write_bytes(damaged)
        with pytest.raises(StarflowError, match="cannot read"):
            read("triples", name)


def test_cut_off_zstd_is_refused(read, write):
    with pytest.raises(StarflowError, match="cannot read"):
        read("triples", write("f.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-4]))


def test_a_workbook_of_several_sheets_needs_one_named(read):
    with pd.ExcelWriter("f.xlsx") as book:
        FRAME[:1].to_excel(book, sheet_name="old"), FRAME.to_excel(book, sheet_name="new")
    with pytest.raises(StarflowError, match='`sheet: "old"` or `sheet: "new"`'):
        read("triples", "f.xlsx")
    assert rows(read("triples", "f.xlsx", sheet="new")) == FACTS


@pytest.mark.parametrize("name", ["g.owl", "g.n3", "g.rdf", "g.nt", "g.txt"])
def test_turtle_is_known_by_its_first_bytes(read, write, name):
    content = "# A note\n@prefix e: <urn:e:> .\ne:a e:p e:b .\n"
    assert rows(read("triples", write(name, content))) == [("urn:e:a", "urn:e:p", "urn:e:b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("format-version: 1.2\n\n[Term]\nid: X:1\n", "an OBO ontology; convert"),
        ('<?xml version="1.0"?>\n<Ontology xmlns="urn:x"/>', "OWL/XML; convert"),
        ("% Plants\n@RELATION iris\n", "ARFF; convert"),
        ("*Vertices 2\n*Edges\n1 2\n", "read by `graph`"),
    ],
)
def test_another_format_is_named(read, write, content, message):
    with pytest.raises(StarflowError, match=message):
        read("triples", write("f.owl", content))


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ("*Arcs\n1 2\n*Edges\n2 3\n", {"ab", "bc", "cb"}),
        ("*Arcslist\n1 2 3\n", {"ab", "ac"}),
        ("*Matrix\n0 1 0\n0 0 0\n1 0 0\n", {"ab", "ca"}),
    ],
)
def test_each_section_of_a_pajek_file(read, write, links, expected):
    found = read("graph", write("g.net", f'*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n{links}'))
    assert {row[0] + row[2] for row in rows(found)} == expected


def test_binary_word2vec_and_repeated_words(write):
    vectors = np.random.default_rng(0).normal(size=(3, 4)).astype("<f4")
    pairs = list(zip(["café", "tea", "café"], vectors, strict=True))
    write("v.bin", b"3 4\n" + b"".join(f"{w} ".encode() + v.tobytes() + b"\n" for w, v in pairs))
    write("v.txt", planted.table([(word, *vector) for word, vector in pairs], " "))
    for model in map(starflow.load, ("v.bin", "v.txt")):
        assert model.names() == ["café", "tea"]
        assert (model.vectors() == vectors[:2]).all()
    assert starflow.load(write("g.txt", "a 1 2\n. . . 3 4\n")).names() == ["a", ". . ."]
    with pytest.raises(StarflowError, match="not as many vectors"):
        starflow.load(write("v.bin", Path("v.bin").read_bytes()[:-6]))


def test_a_quoted_field_may_cross_batches(read, write, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 64)
    frame = FRAME.assign(note="\nline, " * 40)
    assert rows(read("triples", write("f.csv", frame.to_csv(index=False)))) == FACTS
    with pytest.raises(StarflowError, match="line 125: expected 4 fields"):
        read("triples", write("f.csv", frame.to_csv(index=False) + "short\n"))


def test_stray_quotes_never_make_one_name_of_two_rows(read, write):
    with pytest.raises(StarflowError, match="line 1: a quote in the tail"):
        read("triples", write("f.csv", 'a,r,"big\nb,r,disc 7"\nc,r,d\n'))


PIECES = [*"\"',;|#%\\{}[]<>=é日😀 ", "::", "nan", "NA", "007", "1.0", "True", "a", "b", "xy"]


def awkward_edges(seed, pieces=PIECES):
    chance = random.Random(seed)
    names = {"".join(chance.choices(pieces, k=chance.randint(1, 4))).strip() for _ in range(30)}
    names = chance.sample(sorted(names - {""}), 12)
    return [(names[i], names[(i + step) % 12]) for i in range(12) for step in (1, 2)]


@pytest.mark.parametrize("seed", range(25))
def test_awkward_names_come_back_from_pandas_and_csv(read, seed):
    facts = [(a, f"r{i % 2}", b) for i, (a, b) in enumerate(awkward_edges(seed))]
    frame = pd.DataFrame(facts, columns=FRAME.columns)
    frame.to_csv("a.csv"), frame.to_csv("b.tsv", sep="\t", index=False)
    frame.to_csv("c.csv", sep=";", index=False), frame.to_json("d.json", orient="records")
    frame.to_parquet("e.parquet")
    for name, options in {
        "f.csv": {},
        "g.csv": {"quoting": csv.QUOTE_ALL},
        "h.tsv": {"delimiter": "\t"},
    }.items():
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, **options).writerows(facts)
    for path in sorted(Path().iterdir()):
        assert rows(read("triples", path)) == facts, path


@pytest.mark.parametrize("seed", range(25))
def test_awkward_names_come_back_from_networkx(read, seed):
    graph = nx.Graph(awkward_edges(seed, [piece for piece in PIECES if piece != " "]))
    nx.write_edgelist(graph, "a.edgelist"), nx.write_graphml(graph, "b.graphml")
    (
        nx.write_gexf(graph, "c.gexf"),
        nx.write_gml(graph, "d.gml"),
        nx.write_adjlist(graph, "e.adjlist"),
    )
    Path("f.json").write_text(json.dumps(nx.node_link_data(graph, edges="edges")))
    nx.to_pandas_edgelist(graph).to_csv("g.csv")
    for path in sorted(Path().iterdir()):
        found = {frozenset(row[:2]) for row in rows(read("graph", path))}
        assert found == set(map(frozenset, graph.edges)), path


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values"])
@pytest.mark.parametrize("index", [[0, 1, 2], ["x", "y", "z"]])
def test_json_in_each_of_pandas_orientations(read, orient, index):
    frame = FRAME.set_axis(index)
    frame.to_json("f.json", orient=orient)
    assert rows(read("triples", "f.json")) == FACTS
    if orient in ("columns", "index"):
        assert rows(read("triples", frame.to_dict(orient.replace("columns", "dict")))) == FACTS


def test_columns_that_arrow_cannot_spell(read, write):
    ids = [uuid.UUID(int=2**127 + i) for i in range(2)]
    columns = {"user": pa.array([each.bytes for each in ids], pa.uuid()), "item": ["a", "b"]}
    pyarrow.parquet.write_table(pa.table(columns | {"photo": [b"\xff", b"\xfe"]}), "f.parquet")
    assert rows(read("ratings", "f.parquet")) == [(str(ids[0]), "a"), (str(ids[1]), "b")]
    frame = pd.DataFrame({"text": ["a", "b"], "label": pd.cut([1, 5], [0, 2, 9])})
    frame["flag"] = pd.arrays.SparseArray([0, 1])
    assert rows(read("text", frame, label_separator="|")) == [("a", "(0, 2]"), ("b", "(2, 9]")]
    cut_emoji = write("f.jsonl", '{"text": "so \\ud83d", "label": "x"}\n')
    assert rows(read("text", cut_emoji)) == [("so ?", "x")]
    with pytest.raises(StarflowError, match="row 2: the tail is empty"):
        read("triples", [FACTS[0], ("a", "r", pd.NA)])
    with pytest.raises(StarflowError, match="'head' is not a column"):
        read("triples", {"head": 1, "relation": 2, "tail": 3})


def test_a_saved_index_is_no_column(read):
    FRAME.set_axis(["a", "b", "c"], axis=1).set_axis([7, 3, 5]).to_parquet("f.parquet")
    assert rows(read("triples", "f.parquet")) == FACTS

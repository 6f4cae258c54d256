"""Tables as people save and type them. All adapters read through the same code."""

import bz2
import io
import json
import lzma
import os
import unicodedata
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planted
from starflow import StarflowError
from starflow_plugins.reading import lines

FACTS = [("ant", "eats", "leaf"), ("bee", "visits", "rose"), ("ant", "visits", "hill")]
CLEAN = planted.table(FACTS)


def facts(found):
    return [tuple(row.values()) for row in found.data.table().to_pylist()]


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bare cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n"),
    "bare separators": "\t\t\n" + CLEAN + "\t\t\n",
    "spaces round values": CLEAN.replace("\t", " \t "),
    "no-break spaces round values": CLEAN.replace("\t", "\xa0\t\xa0"),
    "commas": CLEAN.replace("\t", ","),
    "commas and spaces": CLEAN.replace("\t", ", "),
    "semicolons": CLEAN.replace("\t", ";"),
    "pipes": CLEAN.replace("\t", "|"),
    "colons": CLEAN.replace("\t", "::"),
    "spaces": CLEAN.replace("\t", "   "),
    "quoted": planted.table([[f'"{cell}"' for cell in fact] for fact in FACTS], ","),
    "quoted with spaces": planted.table([[f'"{cell}"' for cell in fact] for fact in FACTS], " "),
    "trailing separators": CLEAN.replace("\n", "\t\n"),
    "an empty first column": planted.table([("", *fact) for fact in FACTS], ","),
    "comments": "# made by hand\n% twice\n" + CLEAN,
    "header": "Subject,Predicate,Object\n" + CLEAN.replace("\t", ","),
    "header in another order": "TAIL;head;Relation\n"
    + planted.table([(t, h, r) for h, r, t in FACTS], ";"),
    "title": "Who eats what,,\n\nhead,relation,tail\n" + CLEAN.replace("\t", ","),
    "more columns": "id\tsource\tnote\trel\ttarget\n"
    + planted.table([(7, h, "x y", r, t) for h, r, t in FACTS]),
    "unfamiliar ends": "animal\trelation\tthing\n" + CLEAN,
    "an index": "\thead\trel\ttail\n" + planted.table([(i, *f) for i, f in enumerate(FACTS)]),
    "joined files": "head\trel\ttail\n" + CLEAN + "head\trel\ttail\n",
    "repeats": CLEAN + CLEAN,
}


@pytest.mark.parametrize("name", ["facts.tsv", "FACTS.TSV.GZ"])
@pytest.mark.parametrize("kind", SAME)
def test_reads_as_the_clean_file(read, write, kind, name):
    assert facts(read("triples", write(name, SAME[kind]))) == FACTS


def test_other_containers(read, write, tmp_path):
    rows = [dict(zip(("subject", "predicate", "object"), fact, strict=True)) for fact in FACTS]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "facts.parquet")
    write("part1.tsv", planted.table(FACTS[:2])), write("part2.tsv", planted.table(FACTS[2:]))
    write("given/train.csv", CLEAN)
    sources = [
        "facts.parquet",
        write("facts.jsonl", "".join(json.dumps(row) + "\n" for row in rows)),
        write("facts.tsv.bz2", bz2.compress(CLEAN.encode())),
        "part*.tsv",
        ["part1.tsv", tmp_path / "part2.tsv"],
        "given",
        FACTS,
        iter(FACTS),
        np.array(FACTS),
        rows,
        pd.DataFrame(rows),
        pd.DataFrame(FACTS),
        pd.DataFrame(rows).astype("category"),
        pd.DataFrame(FACTS, columns=["a", "b", "c"]),
        pa.Table.from_pylist(rows),
    ]
    for source in sources:
        assert facts(read("triples", source)) == FACTS


@pytest.mark.parametrize(
    "expected",
    [
        [("nan", "baked_in", "oven"), ("NA", "borders", "ZA"), ("null", "opposite_of", "None")],
        [("007", "next", "7"), ("07", "next", "7.0")],
        [('"big', "means", "large"), ("shelf", "holds", 'disc 7"')],
        [('"big', "means", 'large"'), ('"Weird" Al', "is", 'a"b')],
        [("#tag", "in", "post"), ("a, b", "in", "c; d")],
        [("head", "part_of", "body"), ("tail", "part_of", "dog")],
    ],
)
def test_names_stay_as_written(read, write, expected):
    assert facts(read("triples", write("facts.tsv", planted.table(expected)))) == expected


def test_the_summary_accounts_for_every_line(read, write):
    found = read("triples", write("f.csv", "Title\n\nSubject,Predicate,Object\na,r,b\n,,\na,r,b\n"))
    assert found.used == {"train": 1}
    assert "f.csv, line 3" in found.notes[0]
    counts = {reason: skipped["count"] for reason, skipped in found.skipped.items()}
    assert counts == {"blank": 2, "above the header": 1, "repeats a fact": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "wasp\tstings\n", r"f.tsv, line 4: expected 3 fields separated by tabs, found 2"),
        (CLEAN + "wasp\t\thand\n", r"f.tsv, line 4: the relation is empty"),
        (CLEAN + "a\tb\tc\td\n", r"line 4: expected 3 fields"),
        ("a\tb\n" + CLEAN, r"line 1: expected 3 fields"),
        ("a\tb\tc\td\n" * 3, r"4 columns without a header; set `columns: "),
        (CLEAN + "head\trelation\ttail\n" + CLEAN, r"line 4: this looks like a header"),
        (CLEAN.encode() + b"caf\xe9\tis\tdrink\n", r"line 4: not utf-8 text; set `encoding`"),
        (CLEAN.encode("utf-16"), r"line 1: not utf-8 text.*; set `encoding`"),
        ("head,relation,tail,weight\na,r,b,-1\n", r"line 2: the weight '-1' is below 0"),
        ('head,relation,tail,weight\na,r,b,"1,234"\n', r"line 2: .* thousands or decimals"),
        ("\n\n", "there is no fact"),
        ("head,relation,tail\n", "there is no fact"),
    ],
)
def test_a_fault_names_its_line_and_cause(read, write, content, message):
    with pytest.raises(StarflowError, match=message):
        read("triples", write("f.tsv", content))


def test_a_cut_off_archive_is_refused(read, write, tmp_path):
    whole = (tmp_path / write("f.tsv.gz", CLEAN * 100)).read_bytes()
    (tmp_path / "f.tsv.gz").write_bytes(whole[:-12])
    with pytest.raises(StarflowError, match="cannot read"):
        read("triples", "f.tsv.gz")


@pytest.mark.parametrize(("name", "pack"), [("f.bz2", bz2.compress), ("f.xz", lzma.compress)])
def test_every_stream_of_an_archive_is_read_or_refused(read, write, name, pack):
    first, second = (pack(planted.table(part).encode()) for part in (FACTS[:2], FACTS[2:]))
    assert facts(read("triples", write(name, first + second))) == FACTS
    for damaged in (b"!" + second[1:], second[:20] + b"!!" + second[22:], second[:-5]):
        with pytest.raises(StarflowError, match="cannot read"):
            read("triples", write(name, first + damaged))


def parquet(rows):
    pd.DataFrame(rows, columns=["head", "relation", "tail"]).to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


PIPED = {
    "triples.tsv": lambda: planted.table(planted.graph()).encode(),
    "triples.parquet": lambda: parquet(planted.graph()),
    "triples.rdf": lambda: (
        b'<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        b'<r:Bag r:about="urn:a"/></r:RDF>'
    ),
    "ratings.tsv": lambda: planted.table(planted.ratings()).encode(),
    "text.txt": lambda: planted.table((f"__label__{c} {t}",) for t, c in planted.texts()).encode(),
    "text.tsv": lambda: planted.table(planted.texts()).encode(),
    "graph.txt": lambda: planted.table(planted.edges(), " ").encode(),
    "graph.edgelist": lambda: planted.table([(*e, {}) for e in planted.edges()], " ").encode(),
    "graph.graphml": lambda: "".join(nx.generate_graphml(nx.Graph(planted.edges()))).encode(),
}


@pytest.mark.parametrize("name", PIPED)
def test_a_pipe_gives_every_row(read, write, monkeypatch, name):
    monkeypatch.setattr(lines, "_BLOCK", 2048)
    adapter, content = name.partition(".")[0], PIPED[name]()
    outlet, inlet = os.pipe()
    with open(inlet, "wb") as pipe:  # noqa: PTH123
        pipe.write(content)
    Path(f"piped-{name}").symlink_to(f"/dev/fd/{outlet}")
    assert read(adapter, f"piped-{name}").used == read(adapter, write(name, content)).used
    os.close(outlet)


def test_large_ids_that_became_floats_keep_their_digits(read):
    frame = pd.DataFrame({"head": [12345678901.0, 2.5], "relation": "r", "tail": [1e15, 7.0]})
    frame.to_parquet("f.parquet")
    for source in (frame, frame.astype("category"), "f.parquet"):
        expected = [("12345678901", "r", "1000000000000000"), ("2.5", "r", "7")]
        assert facts(read("triples", source)) == expected


def test_a_folders_dev_file_is_its_validation_split(read, write):
    for name in ("Train.txt", "dev.txt", "test_hard.txt", "entities.txt"):
        write(f"given/{name}", CLEAN)
    found = read("triples", "given")
    assert found.used.keys() == {"train", "valid"}
    assert "named like a split: test_hard.txt;" in found.notes[0]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace("\t", "~"), {"separator": "~"}),
        ("who\twhat\twhom\n" + CLEAN, {"header": True}),
        ("who\twhat\twhom\n" + CLEAN, {"columns": ["who", "what", "whom"]}),
        (
            "x\twho\twhat\twhom\n" + planted.table([(1, *f) for f in FACTS]),
            {"columns": {"head": "Who", "relation": "what", "tail": 4}},
        ),
        (
            planted.table([(h, t, 9, r) for h, r, t in FACTS]),
            {"columns": ["head", "tail", "_", "relation"]},
        ),
    ],
)
def test_options_settle_an_ambiguous_file(read, write, content, options):
    assert facts(read("triples", write("f.txt", content), **options)) == FACTS


def test_an_unfamiliar_header_is_pointed_out(read, write):
    found = read(
        "triples", write("f.tsv", "drug\teffect\tdisease\n" + planted.table(planted.graph()))
    )
    assert "header: true" in found.notes[-1]


def test_accents_are_one_name_except_in_iris(read, write):
    split = unicodedata.normalize("NFD", "café")
    write("a.tsv", "café\tat\thttp://x/café\n"), write("b.tsv", f"{split}\tat\thttp://x/{split}\n")
    names = read("triples", "*.tsv").data.names["entity"].to_pylist()
    assert names == ["café", "http://x/café", f"http://x/{split}"]


def test_lines_across_blocks_keep_their_numbers(read, write, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 64)
    graph = planted.graph(24)
    assert (
        facts(read("triples", write("f.tsv", planted.table(graph).replace("\n", "\r\n")))) == graph
    )
    with pytest.raises(StarflowError, match=f"line {len(graph) + 1}:"):
        read("triples", write("f.tsv", planted.table(graph) + "short\n"))


names = st.text(
    st.characters(categories=["Lo", "Nd", "P", "Sm"], exclude_characters="#%", max_codepoint=0x900),
    min_size=1,
    max_size=6,
)


@given(
    st.lists(st.tuples(names, names, names), min_size=1, max_size=8, unique=True),
    st.sampled_from(["\t", ",", ";", "|"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_names_survive_csv_quoting(read, write, rows, separator, end):
    rows = [tuple(unicodedata.normalize("NFC", name) for name in row) for row in rows]
    quoted = [['"' + name.replace('"', '""') + '"' for name in row] for row in rows]
    content = planted.table([("head", "relation", "tail"), *quoted], separator).replace("\n", end)
    assert facts(read("triples", write("f.csv", content))) == rows

"""A table with two readings stops the run, and the option that the message prints settles it."""

import re

import pytest
import yaml

import planted
from starflow import StarflowError


def rows(found):
    return [tuple(row.values()) for row in found.data.table().to_pylist()]


def table(template, count=24, header=""):
    """The template's n counts rows, m is the next row's n, and k takes three values."""
    return header + "".join(
        template.format(n=n, m=(n + 1) % count, k=n % 3) + "\n" for n in range(count)
    )


def advice(read, adapter, name):
    with pytest.raises(StarflowError) as refusal:
        read(adapter, name)
    return yaml.safe_load(re.search(r"`(\w+: [^`]+)`", str(refusal.value))[1])


FACT = ("a0", "r0", "a1")
JOBS = "who,relation,firm name,from,to\n"
ASKED = {
    "head, tail, relation": ("triples", table("a{n}\ta{m}\tr{k}"), FACT),
    "so, between two kinds": ("triples", table("a{n}\tb{n}\tr"), ("a0", "r", "b0")),
    "so, as ids": ("triples", table("{n} {m} {k}"), ("0", "0", "1")),
    "relation, head, tail": ("triples", table("r{k}\ta{n}\ta{m}"), FACT),
    "a fourth column": ("triples", table("a{n}\tr{k}\ta{m}\t{n}"), FACT),
    "a fourth of verdicts": ("triples", table("a{n}\tr{k}\ta{m}\t1") + "x\tr\ty\t0\n", FACT),
    "a longer row": ("triples", table("a{n}\tr{k}\ta{m}") + "a\tr\tb\tsince\t2020\n", FACT),
    "years": ("triples", table("a{n},r{k},a{m},199{k},200{k}", header=JOBS), FACT),
    "a fact like a header": (
        "triples",
        "a\ttype\tb\n" + table("a{n}\tr\tb{n}"),
        ("a", "type", "b"),
    ),
    "two separators": ("graph", table("a::{n} a::{m}").replace(" ", "|"), None),
    "signed ratings": ("graph", table("{n},{m},-{m},170000000{k}"), ("0", "1", 1700000000)),
    "negative weights": ("graph", table("a{n},a{m},-1", header="from,to,weight\n"), ("a0", "a1")),
    "unknown headings": ("graph", table("a{n},a{m},199{k}", header="x,yy,year\n"), None),
    "neighbours": ("graph", "a b c d\nb c\nc d e f g\nd e f\n", ("a", "b")),
    "several pairs": (
        "triples",
        table("r{k},a{n},x,a{m},y", header="rel,x_id,x_kind,y_id,y_kind\n"),
        FACT,
    ),
    "an id": ("text", table("it is number {n}\tc{k}\tid{n}"), ("it is number 0", "c0")),
    "two flags": ("text", table("x{n},it is {n},{k},1", header="id,text,rude,spam\n"), None),
    "two labels": ("text", table("t,c{k},s{k}", header="text,topic,sentiment\n"), ("t", "s0")),
    "thumbs": ("ratings", "user,item,thumb\nu,a,down\nu,b,up\n", ("u", "a", 0)),
    "a stray rating": (
        "ratings",
        table("u{n},i,2") + table("u{n},j,5") + "u,k,50\n",
        ("u0", "i", 0),
    ),
    "a scale of 20": ("ratings", table("u{n},i,1{k}", header="user,item,rating\n"), None),
}


@pytest.mark.parametrize("case", ASKED)
def test_the_printed_option_works(read, write, case):
    adapter, content, first = ASKED[case]
    found = read(adapter, write("f.txt", content), **advice(read, adapter, "f.txt"))
    assert rows(found)[0] == first if first else found.used["train"] == 24


def test_a_column_without_a_role_is_no_data(read, write):
    write("t.csv", table("x{n},it is {n},c{k},rude", header="id,text,label,tone\n"))
    assert rows(read("text", "t.csv"))[0] == ("it is 0", "c0")
    write("g.csv", table("a{n},a{m},{n}00", header="protein1,protein2,combined_score\n"))
    assert rows(read("graph", "g.csv"))[0] == ("a0", "a1")


def test_a_column_of_numbers_is_no_relation_by_default(read, write):
    with pytest.raises(StarflowError, match="cannot tell the relation"):
        read("triples", write("f.csv", table("a{n},a{m},199{k}", header="source,target,year\n")))


def test_the_ending_decides_between_separators(read, write):
    found = read("graph", write("g.csv", table("Gene::{n},Gene::{m}")))
    assert rows(found)[0] == ("Gene::0", "Gene::1")


def test_a_missing_column_is_not_made_up_from_spaces(read, write):
    with pytest.raises(StarflowError, match="expected 3 fields"):
        read("triples", write("f.tsv", table("town {n}\ttown{m}")))


def test_a_read_tells_its_separator_roles_and_first_row(command, write):
    write("f.csv", "Object;Predicate;Subject\nb;r;a\n")
    told = command("check", "triples", "f.csv")
    assert "semicolons" in told.err
    assert "head = Subject ('a'), relation = Predicate ('r'), tail = Object ('b')" in told.err
    every = command("check", write("r.csv", "user,item\nu,i\n"))
    assert "ok: ratings" in every.out
    assert "not as triples" in every.err
    assert "no adapter reads" in command("check", write("x.dat", b"\0\1"), status=2).err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "f.tsv",
            "head\trel\ttail\tweight\na\tr\tb\t1\nshort\nb\t\tc\t1\nb\tr\tc\t?\nc\tr\td\t2\n",
        ),
        (
            "f.jsonl",
            '{"s": "a", "p": "r", "o": "b"}\n{"s"\n7\n{"s": "a"}\n{"s": 1, "p": 2, "o": 3}',
        ),
        ("f.nt", "<x:a> <x:r> <x:b> .\n<x:a> .\n<x: a> <x:r> <x:b> .\nno\n<x:c> <x:r> <x:d> .\n"),
    ],
)
def test_bad_rows_stop_the_run_or_are_counted(read, write, name, content):
    with pytest.raises(StarflowError, match=r"line \d: .*`bad_rows: skip`"):
        read("triples", write(name, content))
    found = read("triples", name, bad_rows="skip")
    assert found.used == {"train": 2}
    assert sum(skipped["count"] for skipped in found.skipped.values()) == 3


def test_queries_with_unknown_names_can_be_skipped(command, write, trained):
    head, relation, _ = planted.graph()[0]
    write("q.tsv", f"nobody\t{relation}\t?\n{head}\t{relation}\t?\n")
    words = ["predict", trained.model.path or trained.folder.path, "--queries", "q.tsv", "-k", 1]
    assert re.search("line 1: unknown entity.*bad_rows", command(*words, status=2).err)
    result = command(*words, "--bad-rows", "skip", "--format", "jsonl")
    assert len(result.out.splitlines()) == 1
    assert "skipped 1: has an unknown head" in result.err


def test_names_that_look_alike_are_pointed_out(read):
    assert "look alike" in read("graph", [("New\xa0York", "a"), ("New York", "b")]).notes[-1]

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import planted
import starflow
from starflow_plugins.serve.decisions import Decisions

FACT = ("person1", "knows", "person2")


@pytest.mark.parametrize("ending", ["jsonl", "tsv", "csv", "parquet"])
def test_triples_reads_the_file_with_verdicts_and_with_all_taken_back(ending, read):
    decisions, facts = Decisions(Path(f"verdicts.{ending}")), planted.graph(24, 6)
    decisions.record(FACT, "rejected")
    decisions.record(("007", "knows", "Smith, J."), "accepted")
    decisions.record(FACT, "accepted")
    assert decisions.read() == {("007", "knows", "Smith, J."): "accepted", FACT: "accepted"}
    assert read("triples", facts, decisions=decisions.path).used["train"] == len(facts) + 2
    for fact in decisions.read():
        decisions.record(fact, None)
    assert decisions.read() == {}
    assert read("triples", facts, decisions=decisions.path).used["train"] == len(facts)


def test_names_are_kept_exactly_or_refused():
    odd = ('"Weird" Al', "=1+1", "tab\there")
    Decisions(Path("a.jsonl")).record(odd, "accepted")
    assert Decisions(Path("a.jsonl")).read() == {odd: "accepted"}
    with pytest.raises(starflow.StarflowError, match="cannot hold these names"):
        Decisions(Path("a.csv")).record(odd, "accepted")
    assert not Path("a.csv").exists()


@pytest.mark.parametrize(
    "text",
    [
        "head,relation,tail,decision,why\na,r,b,accepted,seen it\n",
        "head,relation,tail,decision\na,r,b,accepted\na,r,c,\n",
        "# checked in May\nhead,relation,tail,decision\na,r,b,accepted\n",
    ],
)
def test_a_file_with_more_than_verdicts_is_left_alone(text, write):
    decisions = Decisions(Path(write("mine.csv", text)))
    with pytest.raises(starflow.StarflowError, match="would be lost"):
        decisions.record(FACT, "accepted")
    assert (decisions.path.read_text(), decisions.read()) == (text, {("a", "r", "b"): "accepted"})


def test_verdicts_made_at_once_are_all_kept():
    facts = [("a", "r", f"b{i}") for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda fact: Decisions(Path("a.jsonl")).record(fact, "rejected"), facts))
    assert Decisions(Path("a.jsonl")).read() == dict.fromkeys(facts, "rejected")


def test_a_kill_in_the_middle_of_writing_leaves_the_file_whole():
    kept = Decisions(Path("a.jsonl"))
    kept.record(FACT, "accepted")
    script = """
import os, pathlib, signal
from starflow_plugins.serve import decisions
def write_half(table, path):
    path.write_text('{"head": "pers')
    os.kill(os.getpid(), signal.SIGKILL)
decisions.write_table = write_half
decisions.Decisions(pathlib.Path("a.jsonl")).record(("a", "r", "b"), "rejected")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    kept.record(("c", "r", "d"), "rejected")
    assert kept.read() == {FACT: "accepted", ("c", "r", "d"): "rejected"}


def test_verdicts_go_to_the_file_that_the_run_read(write, tmp_path):
    write("graph.tsv", planted.table(planted.graph(24, 6)))
    write("mine.tsv", planted.table([(*FACT, "accepted")]))
    steps = [{"triples": {"path": "graph.tsv", "decisions": "mine.tsv"}}]
    starflow.run({"steps": steps}, out="run")
    assert Decisions.of_run(Path("run")).path == tmp_path / "mine.tsv"
    write("mine.tsv", "head\trelation\ttail\tscore\tverdict\na\tr\tb\t1\taccepted\n")
    assert Decisions.of_run(Path("run")).path == Path("run/decisions.jsonl")
    assert Decisions.of_run(Path("model.safetensors")).path == Path("decisions.jsonl")

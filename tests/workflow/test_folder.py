"""A run removes or replaces only what starflow made, and never one of its own inputs."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planted
import starflow
from starflow import StarflowError

FACTS = planted.table(planted.graph(24, 4))
QUERY = "person1\tknows\t?\n"
TRAIN = [{"triples": {"path": "facts.tsv"}}, {"train": {"preset": "fast", "dim": 4, "epochs": 1}}]
ASK = {"predict": {"head": "person1", "relation": "knows"}}


def run(*steps, **options):
    return starflow.run({"steps": list(steps)}, **{"out": "run", "overwrite": True} | options)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def facts(write):
    write("facts.tsv", FACTS)


@pytest.mark.parametrize("path", ["run", "run/model.safetensors"])
def test_a_model_outlasts_a_run_that_loads_it(path):
    expected = run(*TRAIN).model.predict(head="person1", relation="knows")
    run({"load": {"path": path}}, ASK)
    assert starflow.load("run").predict(head="person1", relation="knows") == expected
    with pytest.raises(StarflowError, match="is also an input"):
        run(TRAIN[0], {"train": {"start_from": path}})
    run(*TRAIN)  # which may replace it, as starflow made it


@pytest.mark.parametrize("name", [".checkpoints/x.pt", ".partial/x", ".ready/x", ".lock"])
def test_hidden_files_of_the_users_stay(write, name):
    Path("run").mkdir()
    write(f"run/{name}", "mine")
    run(*TRAIN)
    assert Path("run", name).read_text() == "mine"


def test_an_input_in_the_run_folder_is_found_before_training(write, monkeypatch):
    monkeypatch.setattr("starflow.workflow.runner.perform", None)
    write("p/workflow.yaml", json.dumps({"steps": TRAIN})), write("run/predict.tsv", QUERY)
    with pytest.raises(StarflowError, match=r"workflow\.yaml is also an input"):
        starflow.run("p/workflow.yaml", data=".", out="p", overwrite=True)
    with pytest.raises(StarflowError, match=r"predict\.tsv is also an input"):
        run(*TRAIN, {"predict": {"queries": "run/predict.tsv"}})


def test_an_output_that_the_user_edited_is_theirs(write):
    run(*TRAIN, ASK)
    write("run/predict.tsv", "my verdicts")
    with pytest.raises(StarflowError, match="changed since"):
        run(*TRAIN, ASK)
    run(*TRAIN)
    assert Path("run/predict.tsv").read_text() == "my verdicts"


def test_nothing_is_kept_in_a_cache_or_removed_from_one(write, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    write("starflow/mine.safetensors", "mine")
    before = contents()
    starflow.run({"steps": TRAIN})
    assert contents() == before


NAMES = [
    *("metrics.json", "workflow.yaml", "report.html", "model.safetensors", "predict.tsv"),
    *("model.known.safetensors", "discover.tsv", "split.test.tsv", "vectors.txt", "a", "a/b.tsv"),
    *(".starflow/x", ".starflow/checkpoints/x", ".checkpoints/x", ".partial/x", ".lock"),
]
LAST_STEPS = [
    ASK,
    {"predict": {"id": "asked", "queries": "run/predict.tsv"}},
    {"predict": {"id": "failing", "head": "nobody", "relation": "knows"}},
    {"discover": {"k": 2}},
    {"export": {}},
    {"export": {"id": "deep", "path": "a/b.tsv"}},
]
FIRST_STEPS = [TRAIN, [TRAIN[0], "split", TRAIN[1]], [{"load": {"path": "run"}}]]
users = st.tuples(st.sampled_from(NAMES), st.sampled_from(["file", "link", "hard link"]))
runs = st.tuples(
    st.lists(users, max_size=2),
    st.sampled_from(FIRST_STEPS),
    st.lists(st.sampled_from(LAST_STEPS), max_size=2, unique_by=repr),
    st.sampled_from([True, True, False]),
)


@settings(max_examples=120)
@given(st.lists(runs, min_size=1, max_size=4))
def test_after_any_run_every_file_that_starflow_did_not_write_is_unchanged(tmp_path, history):
    os.chdir(mkdtemp(dir=tmp_path))
    shutil.copy(tmp_path / "facts.tsv", ".")
    mine = {Path("facts.tsv"): FACTS}
    for number, (files, first, last, overwrite) in enumerate(history):
        for name, kind in files:
            path, text = Path("run", name), f"{QUERY}# {number} {name}"
            target = Path(f"{number}-{name.replace('/', '-')}").absolute()
            with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                target.write_text(text)
                {"file": shutil.copy, "link": os.symlink, "hard link": os.link}[kind](target, path)
                mine |= {path: text, target: text}
        with suppress(StarflowError):
            run(*first, *last, overwrite=overwrite)
        assert {path: path.read_text() for path in mine} == mine

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import planted
import starflow
from starflow.cli.commands import commands

HOSTILE = ["=1+1", "<script>", "[/m/01]", 'a"b', ":smile:", "\x1b[31mred"]


@pytest.fixture
def folder(trained):
    return trained.folder.path


def test_a_run_fills_its_folder_and_keeps_results_apart_from_notes(command, write):
    write("facts.tsv", planted.table(planted.graph()))
    steps = (
        "[triples: {path: facts.tsv}, split, train: {dim: 16, epochs: 3}, evaluate, refit, export]"
    )
    assert command("check", write("flow.yaml", f"name: mine\nsteps: {steps}")).out.startswith("ok")
    result = command("run", "flow.yaml")
    assert "hits@10" in result.out
    assert "triples: read 1,080 train" in result.err
    metrics = json.loads(Path("runs/mine/metrics.json").read_text())
    assert sorted(path.name for path in Path("runs/mine").iterdir()) == metrics["files"]
    assert {"workflow.yaml", "model.safetensors", "vectors.txt"} <= set(metrics["files"])
    assert metrics["training"]["resumed_at_epoch"] is None
    assert {"read", "train", "evaluate"} <= metrics["seconds"].keys()


def test_a_mistake_is_one_message(command, tmp_path):
    result = command("train", "triples", "absent.tsv", status=2)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert not list(tmp_path.iterdir())


def test_predict_in_each_format(command, folder):
    query = [
        "predict",
        folder,
        "--head",
        "person5",
        "--relation",
        "lives_in",
        "--keep-known",
        "-k",
        2,
    ]
    assert "town5" in command(*query).out.splitlines()[2]
    assert command(*query, "--format", "tsv").out.startswith("rank\tname\tscore\n1\ttown5\t")
    rows = [json.loads(line) for line in command(*query, "--format", "jsonl").out.splitlines()]
    assert [row["rank"] for row in rows] == [1, 2]
    assert rows[0]["name"] == "town5"


@pytest.mark.parametrize(
    "content",
    [
        "person1\tlives_in\t?\n?\tlives_in\ttown2\n",
        "person1,lives_in,\n,lives_in,town2\n",
        "Tail;Relation;Head\n;lives_in;person1\ntown2;lives_in;\n",
    ],
)
def test_a_file_of_queries(command, folder, write, content):
    out = command(
        "predict",
        folder,
        "--queries",
        write("q.txt", content),
        "-k",
        1,
        "--keep-known",
        "--format",
        "jsonl",
    ).out
    first, second = (json.loads(line)["name"] for line in out.splitlines())
    assert first == "town1"
    assert int(second.removeprefix("person")) % 12 == 2


def test_a_misspelt_query_in_a_file_names_its_line(command, folder, write):
    error = command(
        "predict", folder, "--queries", write("q.tsv", "person1\tknows\npersn2\tknows\n"), status=2
    ).err
    assert "q.tsv, line 2: unknown entity 'persn2'; did you mean person2" in error


def test_evaluate_gives_the_runs_own_figures(command, trained, folder, write):
    held = [row.values() for row in trained.data["triples"].table("test").to_pylist()]
    out = command(
        "evaluate", folder, write("held.tsv", planted.table(held)), "--format", "json"
    ).out
    assert json.loads(out)["tasks"] == trained.metrics["tasks"]


def test_neighbors_embed_and_info(command, folder):
    assert (
        len(command("neighbors", folder, "person5", "-k", 3, "--format", "tsv").out.splitlines())
        == 4
    )
    assert (
        len(json.loads(command("embed", folder, "town1", "--format", "jsonl").out)["vector"]) == 32
    )
    assert "entity: 148" in command("info", folder).out


def test_names_stay_text(command):
    starflow.train("triples", [("hub", "has", name) for name in HOSTILE], preset="fast").save(
        "m.safetensors"
    )
    query = [
        "predict",
        "m.safetensors",
        "--head",
        "hub",
        "--relation",
        "has",
        "--keep-known",
        "--format",
    ]
    table = command(*query, "table").out
    assert all(name in table for name in HOSTILE[:-1])
    assert "\x1b" not in table + command(*query, "tsv").out
    assert {json.loads(line)["name"] for line in command(*query, "jsonl").out.splitlines()} == set(
        HOSTILE
    )
    cells = {row["name"] for row in csv.DictReader(command(*query, "csv").out.splitlines())}
    assert cells == {"'=1+1", *HOSTILE[1:]}


def test_a_name_cannot_reorder_the_screen(command):
    starflow.train("triples", [("a", "r", "b\u202ec"), ("a", "r", "d")], dim=2).save("m")
    for form in ("table", "tsv", "jsonl"):
        assert "b\\u202ec" in command("neighbors", "m", "a", "--format", form).out


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full disk")
@pytest.mark.parametrize("form", ["table", "tsv"])
def test_output_to_a_full_disk_is_one_message(folder, form):
    words = [sys.executable, "-m", "starflow", "neighbors", folder, "person5", "--format", form]
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "error: No space left on device\n")


def test_help_imports_no_heavy_library():
    script = "import sys, starflow.cli.commands as c\n"
    script += "try: c.main(['--help'])\nfinally: print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "predict" in out
    assert not {"numpy", "pyarrow", "pydantic", "rich", "networkx", "yaml"} & set(out.split())


@pytest.mark.parametrize("name", commands.list_commands(None))
def test_each_commands_help_has_an_example(command, name):
    assert f"  starflow {name}" in command(name, "--help").out


def test_the_installed_program_predicts_in_any_locale(folder):
    program = [Path(sys.executable).with_name("starflow"), "predict", folder, "--head", "person5"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    found = subprocess.run([*program, "--relation", "knows"], capture_output=True, env=environment)
    assert (found.returncode, len(found.stdout.splitlines())) == (0, 12)


def test_one_prediction_imports_no_step_and_prints_a_batchs_rows(trained):
    program = [sys.executable, "-X", "importtime", "-m", "starflow", "predict", trained.folder.path]
    query = ["--head", "person5", "--relation", "knows", "--format", "jsonl"]
    found = subprocess.run([*program, *query], capture_output=True, text=True, check=True)
    batch = trained.model.predict_many([("person5", "knows", None)])
    rows = [json.loads(line) for line in found.stdout.splitlines()]
    assert [row["name"] for row in rows] == batch["name"].to_pylist()
    assert list(rows[0]) == batch.drop_columns(["query", "head", "relation", "tail"]).column_names
    assert not {"starflow.workflow.step", "starflow.training"} & set(found.stderr.split())

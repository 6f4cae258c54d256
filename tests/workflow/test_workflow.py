import json
import sys
from pathlib import Path

import pytest
import yaml

import planted
import starflow
from starflow import StarflowError
from starflow.workflow.plugins import find_plugins
from starflow.workflow.workflow import Workflow

START = "steps:\n  - triples: {path: facts.tsv}\n"
PLUGIN = """
from pathlib import Path
import starflow

class Citations(starflow.Adapter):
    '''Papers that cite papers.'''
    name = "citations"
    path: Path

    def read(self):
        pairs = (line.split() for line in self.path.read_text().splitlines())
        return starflow.Triples((paper, "cites", cited) for paper, cited in pairs)

class Worst(starflow.Evaluator):
    name = "worst"

    def measure(self, model, ranks):
        return ranks.rank.max()

@starflow.hookimpl
def starflow_adapters():
    return [Citations]

@starflow.hookimpl
def starflow_evaluators():
    return [Worst]
"""


@pytest.fixture
def checked(write):
    write("facts.tsv", planted.table(planted.graph()))
    return lambda text, *settings: Workflow(
        write("flow.yaml", text), find_plugins(), None, settings
    )


def test_values_mean_what_was_typed(checked):
    flow = checked(
        "\ufeffsteps:\r\n"
        "- triples: {path: facts.tsv, relations: [on, no, 010, null], header: no}\r\n"
        "- split:\r\n- train: {learning_rate: 2e-2, dim: '64', epochs: }\r\n"
    )
    assert flow.name == "flow"
    assert (flow.steps[0].relations, flow.steps[0].header) == (["on", "no", "010", "null"], False)
    assert flow.steps[2].model_dump(exclude_unset=True) == {"learning_rate": 0.02, "dim": 64}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            START + "  - train:\n      epochs: 2\n      dimm: 5\n",
            r"line 5: train: unknown option 'dimm'; did you mean dim\?",
        ),
        (
            START + "  - train:\n      dim: 5\n      dim: 6\n",
            "line 5: 'dim' was already given on line 4",
        ),
        (
            START + "  - train: {dim: many}\n",
            "line 3: train.dim: should be a valid integer, not 'many'",
        ),
        (
            START + "  - train: {dim: 0}\n",
            "line 3: train.dim: should be greater than or equal to 1",
        ),
        (START + "  - train: {learning_rate: nan}\n", "line 3: .* finite"),
        (START + "  - train: {tasks: {triples: {los: hinge}}}\n", "did you mean loss"),
        (
            START + "  - train\n  - evalute\n",
            "line 4: unknown step 'evalute'; did you mean evaluate",
        ),
        (START + "  - train\n  - evaluate: {metrics: [hit@3]}\n", "line 4: .*did you mean hits@k"),
        (START + "  - train\n  - evaluate: {metrics: [hits@0]}\n", "k of 1 or more"),
        (START + "  - train\n  - refit\n  - evaluate\n", "line 5: .*evaluate before it"),
        (START + "  - train\n  - split\n  - evaluate\n", "line 5: .*`split` comes after `train`"),
        (
            START + "  - train\n  - triples: {id: b, path: facts.tsv}\n  - evaluate\n",
            "line 5: .*`b` comes after `train`",
        ),
        (START + "  - train\n  - load: {path: .}\n  - refit\n", "line 5: .*the last model"),
        (START + "  - train\n  - predict\n  - export: {path: predict.tsv}\n", "writes predict.tsv"),
        (START + "  - evaluate\n", "line 3: evaluate: it needs `train` or `load` before it"),
        (START + "  - triples: {path: facts.tsv}\n", "line 3: .*give it an `id`"),
        (START + "  - train:\n    dim: 5\n", "line 3: a step is one name"),
        (START + "  - train\n  - export: {path: ../out.txt}\n", "line 4: .*inside the run folder"),
        (START + "  - train\n  - predict: {path: out.xlsx}\n", "unknown file ending"),
        (START + "\t- train\n", "line 3: .*not tabs"),
        (START + "sead: 1\n", "line 3: unknown option 'sead'; did you mean seed"),
        (
            "steps:\n  - triples: {path: fact.tsv}\n",
            "line 2: triples.path: no such file.*did you mean facts.tsv",
        ),
        ("steps:\n  - triples\n", "line 2: triples: give `path`"),
        ("steps: !!python/object/apply:os.getcwd []\n", "line 1: steps: "),
        ("", "a workflow is a mapping"),
    ],
)
def test_a_mistake_names_its_line(checked, text, message):
    with pytest.raises(StarflowError, match=message):
        checked(text)


def test_merge_keys_take_one_mapping_or_several(checked):
    flow = checked(START + "  - train: {<<: [{dim: 8}, {dim: 9, epochs: 2, batch: 3}], batch: 4}\n")
    assert (flow.steps[1].dim, flow.steps[1].epochs, flow.steps[1].batch) == (8, 2, 4)
    with pytest.raises(StarflowError, match="line 3: `<<` merges only mappings"):
        checked(START + "  - train: {<<: base}\n")


def test_a_list_of_steps_alone_is_no_workflow():
    with pytest.raises(StarflowError, match="a workflow is a mapping"):
        starflow.run(["train"])


def test_set_overrides_options(checked):
    text = START + "  - train: {dim: 8}\n  - evaluate: {id: raw}\n"
    flow = checked(
        text, "train.dim=16", "seed=4", "raw.metrics=[mrr, hits@2]", "train.tasks.triples.weight=2"
    )
    assert (flow.seed, flow.steps[1].dim, flow.steps[2].metrics) == (4, 16, ["mrr", "hits@2"])
    assert flow.steps[1].tasks["triples"].weight == 2
    for setting, message in [
        ("trian.dim=3", "did you mean train"),
        ("train.dim=x", "^--set train.dim=x: "),
        ("dim=3", "STEP.OPTION"),
    ]:
        with pytest.raises(StarflowError, match=message):
            checked(text, setting)


def test_one_value_is_a_list_of_one(checked):
    flow = checked(START + "  - train\n  - evaluate\n", "evaluate.by=relation")
    assert flow.steps[2].by == ["relation"]


def test_a_workflow_that_version_0_1_saved_still_opens(checked):
    assert checked("steps:\n- triples: {path: facts.tsv, cache: true}\n").steps[0].path


def test_a_loader_from_a_plugin_file_is_used(command, write):
    loader = "lambda path: starflow.Model.of_vectors(path.read_text(), numpy.eye(3))"
    code = f"import numpy, starflow\n@starflow.hookimpl\ndef starflow_loaders(): return [{loader}]"
    plugin = ["--plugin", write("mine.py", code)]
    write("m.letters", "abc"), write("flow.yaml", "steps: [load: {path: m.letters}, export]")
    command("run", "flow.yaml", *plugin)
    assert Path("runs/flow/vectors.txt").read_text().startswith("3 3\na 1 0 0")
    assert "name: 3" in command("info", "m.letters", *plugin).out


def test_inputs_are_found_beside_the_workflow_or_in_data(write):
    (
        write("flows/flow.yaml", START),
        write("flows/facts.tsv", "a\tr\tb\n"),
        write("data/facts.tsv", "c\tr\td\n"),
    )
    for data, head in [(None, "a"), ("data", "c")]:
        assert (
            starflow.run("flows/flow.yaml", data=data).data["triples"].names["entity"][0].as_py()
            == head
        )


@pytest.mark.parametrize(
    ("adapter", "rows"),
    [
        ("triples", planted.graph()),
        ("graph", planted.edges()),
        ("ratings", planted.ratings()),
        ("text", planted.texts()),
    ],
)
def test_the_saved_workflow_repeats_the_run(command, write, adapter, rows):
    command(
        "train",
        adapter,
        write("data.tsv", planted.table(rows)),
        "--set",
        "train.dim=16",
        "--set",
        "train.epochs=3",
    )
    command("run", "runs/data/workflow.yaml", "--out", "again")
    first, second = starflow.load("runs/data"), starflow.load("again")
    assert first.table.vectors.tobytes() == second.table.vectors.tobytes()
    assert Path("again/workflow.yaml").read_text() == Path("runs/data/workflow.yaml").read_text()
    assert (
        "regularization"
        in yaml.safe_load(Path("again/workflow.yaml").read_text())["steps"][2]["train"]
    )


def test_a_plugin_file_adds_an_adapter_and_a_metric(command, write):
    write("cites.txt", planted.table(planted.edges(), " "))
    options = [
        "--plugin",
        write("mine.py", PLUGIN),
        "--set",
        "evaluate.metrics=[worst]",
        "--set",
        "train.preset=fast",
    ]
    assert "worst" in command("train", "citations", "cites.txt", *options).out
    assert (
        json.loads(Path("runs/cites/metrics.json").read_text())["tasks"]["citations"]["test"][
            "worst"
        ]
        >= 1
    )
    assert "Papers that cite papers." in command("plugins", "--plugin", "mine.py").out


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import nothing_so_named", "ModuleNotFoundError"),
        (PLUGIN.replace("@starflow.hookimpl", ""), "announces nothing"),
        (PLUGIN.replace('"citations"', '"triples"'), "'triples' is taken by builtin"),
        (PLUGIN.replace("starflow_adapters", "starflow_adaptors"), "starflow_adaptors"),
    ],
)
def test_a_broken_plugin_is_named(write, monkeypatch, caplog, code, message):
    with pytest.raises(StarflowError, match=f"mine.py: .*{message}"):
        find_plugins([write("mine.py", code)])
    write("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write("mine-1.dist-info/entry_points.txt", "[starflow]\nmine = mine\n")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    monkeypatch.setattr(
        "starflow.workflow.plugins._installed", starflow.workflow.plugins._installed.__wrapped__
    )
    assert find_plugins().step("triples").__name__ == "TriplesAdapter"
    assert "cannot use the plugin mine" in caplog.text


def test_the_schema_describes_every_step(command):
    schema = json.loads(command("schema").out)
    assert set(schema["properties"]["steps"]["items"]["anyOf"][0]["enum"]) == set(
        find_plugins().steps
    )
    for name, options in schema["$defs"].items():
        assert all("description" in option for option in options["properties"].values()), name

from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import planted
import starflow
from starflow.api import ROLES, TrainingSet
from starflow_plugins.steps import tune

FACTS = planted.graph()
SPLITS = {"train": [f for i, f in enumerate(FACTS) if i % 8 > 1], "valid": FACTS[::8]}
# One short epoch leaves much to gain.
PLAIN = {"preset": "fast", "dim": 16, "epochs": 1, "negatives": 32}
OPTIONS = PLAIN | {"seconds": 50}


@pytest.fixture(autouse=True)
def files_and_clock(write, monkeypatch):
    """The clock moves a second each time it is read, so that a budget is a count of trials."""
    monkeypatch.setattr(tune, "time", SimpleNamespace(perf_counter=count().__next__))
    for split, facts in (SPLITS | {"test": FACTS[1::8]}).items():
        write(f"graph/{split}.tsv", planted.table([ROLES, *facts]))


def run(*later, options=OPTIONS, step="tune", seed=0, **arguments):
    steps = [{"triples": {"path": "graph"}}, {step: options}, *later]
    return starflow.run({"seed": seed, "steps": steps}, **arguments)


def test_it_beats_the_preset():
    def total_mrr(step, options):  # on so small a graph, one seed's gain is mostly luck
        runs = (run("evaluate", options=options | {"dim": 8}, step=step, seed=s) for s in range(8))
        return sum(each.metrics["tasks"]["triples"]["test"]["mrr"] for each in runs)

    assert total_mrr("tune", OPTIONS) > 1.1 * total_mrr("train", PLAIN)


def test_it_writes_a_workflow_that_repeats_the_best(command):
    done = run("evaluate", "refit", out="tuned")
    search, settings = done.metrics["tune"], done.fit.settings
    best = search["trials"][search["best_trial"] - 1]
    assert best["valid_mrr"] == max(e["valid_mrr"] for e in done.metrics["training"]["history"])
    assert (settings.dim, settings.epochs, settings.tasks["triples"].negatives) == (16, 1, 32)

    run("evaluate", options=PLAIN, step="train", out="default")
    changed = best["change"].split()[0]
    assert f"train.{changed}" in command("compare", "default", "tuned").out
    assert "tune:" not in Path("tuned/tune.yaml").read_text()
    for workflow in ("tuned/tune.yaml", "tuned/workflow.yaml"):
        assert (starflow.run(workflow).model.vectors() == done.model.vectors()).all()


def test_the_test_split_has_no_say_and_the_trials_share_one_encoding(write, monkeypatch):
    trials, encoded = run().metrics["tune"]["trials"], []
    write("graph/test.tsv", planted.table([ROLES, *((h, r, "town1") for h, r, _ in FACTS[::8])]))
    monkeypatch.setattr(tune, "TrainingSet", lambda data: encoded.append(data) or TrainingSet(data))
    assert run().metrics["tune"]["trials"] == trials and len(trials) > 3
    assert [list(data["triples"].splits) for data in encoded] == [["train", "valid"]]


def test_the_budget_limits_the_trials():
    counts = [
        len(run(options=OPTIONS | {"seconds": s}).metrics["tune"]["trials"]) for s in (1, 12, 21)
    ]
    assert 1 == counts[0] < counts[1] < counts[2] <= 7  # a trial takes three ticks


def test_it_resumes_after_the_last_trial(monkeypatch):
    options, add, added = OPTIONS | {"seconds": 1000}, tune.Journal.add, []
    whole = run(options=options)

    def add_and_stop_once(journal, trial):
        add(journal, trial)
        added.append(trial)
        if len(added) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(tune.Journal, "add", add_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        run(options=options, out="run")
    with pytest.raises(starflow.StarflowError, match="cannot resume"):
        run(options=options | {"dim": 8}, out="run", resume=True)
    resumed = run(options=options, out="run", resume=True)
    assert resumed.metrics["tune"] == whole.metrics["tune"]
    assert len(added) == len(whole.metrics["tune"]["trials"])
    assert (resumed.model.vectors() == whole.model.vectors()).all()


def test_what_it_cannot_tune_is_refused():
    with pytest.raises(starflow.StarflowError, match="takes no `start_from` or `partitions`"):
        run(options={"partitions": 2})
    Path("graph/valid.tsv").unlink()
    with pytest.raises(starflow.StarflowError, match="no valid split"):
        run()

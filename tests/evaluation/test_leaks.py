"""Nothing that a model has learned is reported as held out. The data here is noise, so any good
figure would be a leak."""

import json
from pathlib import Path

import numpy as np
import pytest

import planted
import starflow
from starflow import StarflowError

RANDOM = np.random.default_rng(0)
NOISE = {
    "triples": planted.noise(),
    "text": [(f"w{i} v{i} u{i % 7}", f"c{RANDOM.integers(8)}") for i in range(400)],
}
MEMORISE = {"dim": 64, "epochs": 30, "regularization": 0}


def run(adapter, *steps, **options):
    return starflow.run({"steps": [{adapter: {"path": NOISE[adapter]}}, *steps]}, **options)


def result(done, adapter):
    return done.metrics["tasks"][adapter]["test"]


@pytest.fixture(params=NOISE)
def adapter(request):
    """Also leaves a model of all its data in the folder `all`."""
    run(request.param, "split", {"train": MEMORISE}, "refit", out="all")
    return request.param


def test_a_model_is_not_measured_on_its_own_data(adapter, command, write):
    data = write("data.tsv", planted.table(NOISE[adapter]))
    assert "has learned it" in command("evaluate", "all", data, status=2).err


@pytest.mark.parametrize("step", [{"train": {"start_from": "all"}}, {"load": {"path": "all"}}])
def test_what_an_earlier_model_learned_does_not_count(adapter, step):
    done = run(adapter, "split", step, {"evaluate": {"optional": True}})
    if adapter == "triples" and "train" in step:  # the split has no new fact to hold out
        assert done.metrics["tasks"] == {}
    else:
        assert (result(done, adapter)["queries"], result(done, adapter)["mrr"]) == (0, None)
    assert not any(
        "valid_mrr" in each for each in done.metrics.get("training", {}).get("history", ())
    )


@pytest.mark.parametrize("adapter", NOISE)
def test_test_rows_that_are_in_train_too_do_not_count(adapter):
    rows = NOISE[adapter]
    steps = [{adapter: {"train": rows[20:], "test": rows[:50]}}, {"train": MEMORISE}]
    done = starflow.run({"steps": [*steps, {"evaluate": {"side": "tail", "unseen": "miss"}}]})
    assert result(done, adapter)["queries"] == 20


def test_without_a_record_of_what_was_learned_there_is_no_figure(adapter):
    Path("all/model.known.safetensors").unlink()
    run(adapter, {"train": {"start_from": "all"}}, out="later")
    for step in (
        {"load": {"path": "all"}},
        {"load": {"path": "later"}},
        {"train": {"start_from": "all"}},
    ):
        with pytest.raises(StarflowError, match="no record of what this model learned"):
            run(adapter, "split", step, "evaluate")
        assert run(adapter, "split", step, {"evaluate": {"optional": True}}).metrics["tasks"] == {}
    trusting = run(adapter, "split", {"load": {"path": "all"}}, {"evaluate": {"trust": True}})
    assert result(trusting, adapter)["queries"]


def test_entity_vectors_from_a_file_may_have_met_any_fact(command):
    run("triples", {"train": MEMORISE}, "export", out="all")
    with pytest.raises(StarflowError, match="no record"):
        run("triples", "split", {"train": {"start_from": "all/vectors.txt"}}, "calibrate")


def test_a_model_that_loses_to_popularity_says_so(command, write):
    skewed = [(h, r, f"e{int(t[1:]) ** 3 // 150**2}") for h, r, t in planted.noise()]
    path = write("skewed.tsv", planted.table(skewed))
    shown = command("train", "triples", path, "--no-rerank", "--set", "train.learning_rate=1e-9")
    assert "popularity" in shown.out.splitlines()[5]
    assert "does not beat popularity" in shown.err
    test = json.loads(Path("runs/skewed/metrics.json").read_text())["tasks"]["triples"]["test"]
    assert test["popularity"]["mrr"] > 2 * test["mrr"]

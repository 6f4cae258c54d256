import json
from pathlib import Path

import numpy as np
import pytest

import planted
import starflow
from starflow.evaluation.intervals import fact_numbers, interval, resampled
from starflow_plugins.evaluators import Hits, Recall


def ranks_of(rank, query, side="tail"):
    same = np.ones(len(rank), int)
    side = np.broadcast_to(side, len(rank))
    return starflow.Ranks(query, side, same, rank, rank, same, same, same < 0)


def width(ranks, units, evaluator):
    return np.ptp(interval(resampled(None, ranks, units, {"": evaluator}, 400)[""]))


@pytest.mark.parametrize("count", [500, 40_000])
def test_the_width_is_a_binomials_and_two_sides_of_a_fact_are_one_draw(count):
    rank, expected = 1.0 + np.arange(count) % 4, 2 * 1.96 * (0.25 * 0.75 / count) ** 0.5
    both = ranks_of(np.tile(rank, 2), np.arange(2 * count), np.repeat(["tail", "head"], count))
    assert width(both, fact_numbers(both), Hits(k=1)) == pytest.approx(expected, rel=0.15)


def test_a_query_drawn_twice_counts_twice():
    ranks = ranks_of(np.repeat([1.0, 9.0] * 200, 2), np.arange(400).repeat(2))
    assert width(ranks, ranks.query, Recall(k=2)) == pytest.approx(2 * 1.96 * 0.025, rel=0.15)


def test_each_metric_lies_in_its_interval(trained):
    result = trained.metrics["tasks"]["triples"]["test"]
    assert list(result["95% low"]) == ["hits@1", "hits@3", "hits@10", "mean_rank", "mrr"]
    for metric, low in result["95% low"].items():
        assert low <= result[metric] <= result["95% high"][metric]
    assert result["95% low"]["mrr"] < result["95% high"]["mrr"]


FACTS = planted.graph()
TRAIN, TEST = [fact for i, fact in enumerate(FACTS) if i % 7], FACTS[::7]


def run(out, train=TRAIN, test=TEST, evaluate=None, **options):
    Path("train.tsv").write_text(planted.table(train))
    Path("test.tsv").write_text(planted.table(test))
    steps = [{"triples": {"train": "train.tsv", "test": "test.tsv"}}]
    steps += [{"train": planted.QUICK | options}, {"evaluate": evaluate}]
    return starflow.run({"steps": steps}, out=out).metrics["tasks"]["triples"]["test"]["mrr"]


def test_compare_tells_a_difference_from_noise_on_the_same_test_set(command):
    good, poor = run("good"), run("poor", learning_rate=1e-6)
    run("same"), run("reordered", TRAIN[::-1], learning_rate=1e-6), run("other", test=TEST[1:])
    run("raw", evaluate={"protocol": "raw"}), run("bare", evaluate={"resamples": 0})
    names = ["good", "poor", "same", "reordered", "other", "raw", "bare"]
    found = json.loads(command("compare", *names, "--metric", "mrr", "--format", "json").out)
    assert [row["verdict"] for row in found["results"]] == [
        *(None, "lower", "within noise", "lower"),
        *("another test set", "another test set", "no resamples"),
    ]
    assert found["results"][1]["difference"] == poor - good
    assert found["results"][2]["difference_interval"] == [0, 0]  # the resamples are paired
    assert set(found["settings"]) == {
        "train.learning_rate",
        "evaluate.protocol",
        "evaluate.resamples",
    }
    shown = command("compare", "poor", "good").out
    assert "1e-06" in shown and "higher" in shown
    assert "did you mean mrr" in command("compare", "poor", "good", "--metric", "mr", status=2).err


def test_compare_needs_finished_runs(command, trained, write):
    folder = trained.folder.path
    assert "two run folders" in command("compare", folder, status=2).err
    assert "not a finished run" in command("compare", folder, "absent", status=2).err
    write("broken/workflow.yaml", "[]")
    assert "damaged" in command("compare", folder, "broken", status=2).err

"""Arrays on disk, and whole runs with blocks so small that everything takes that path."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planted
import starflow
from starflow.arrays import blockwise

values = st.lists(st.integers(0, 6), max_size=60).map(lambda own: np.array(own, np.int32))


def shrink(monkeypatch):
    monkeypatch.setattr(blockwise, "BLOCK", 7)
    monkeypatch.setattr(blockwise, "LARGE", 64)


@given(values)
def test_blockwise_work_is_that_of_numpy(numbers):
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        doubled = blockwise.apply(lambda own: 2 * own, numbers)
        assert blockwise.is_mapped(doubled) == (numbers.nbytes > 64)
        assert np.array_equal(doubled, 2 * numbers)
        assert np.array_equal(blockwise.loaded(doubled), doubled)
        assert np.array_equal(blockwise.counts(doubled, 3), np.bincount(doubled, minlength=3))
        rows = np.random.default_rng(0).permutation(len(numbers)).repeat(2)
        assert np.array_equal(blockwise.take(doubled, rows), doubled[rows])
        in_blocks = blockwise.crc(doubled)
    assert in_blocks == blockwise.crc(2 * numbers)


@given(values)
def test_dealing_keeps_each_bins_order(bins):
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        rows = np.arange(len(bins))
        dealt = blockwise.partitioned(
            ((bins[own], [rows[own]]) for own in blockwise.blocks(len(bins))), 7
        )
        assert [own.tolist() for (own,) in dealt] == [rows[bins == i].tolist() for i in range(7)]


def everything(out, **train):
    steps = [
        {"triples": {"path": "graph.tsv"}},
        "split",
        "audit",
        {"train": planted.QUICK | {"epochs": 3} | train},
        {"evaluate": {"by": ["side"]}},
        {"predict": {"head": "person3", "relation": "knows"}},
        "discover",
        {"export": {"path": "vectors.tsv"}},
        "report",
    ]
    done, model = starflow.run({"steps": steps}, out=out), starflow.load(out)
    metrics = json.loads(Path(out, "metrics.json").read_text())
    return done.model.table.on_disk, {
        "tasks": metrics["tasks"],
        "files": [Path(out, name).read_text() for name in ("predict.tsv", "vectors.tsv")],
        # The rounding of scores follows the blocks, and so does the order of near ties.
        "found": sorted(map(repr, done.tables["discover"].drop_columns("score").to_pylist())),
        "heads": model.predict(relation="lives_in", tail="town3", keep_known=True),
        "tails": model.predict(head="person3", relation="knows"),
        "neighbors": model.neighbors("town3"),
        "vectors": model.vectors().tobytes(),
    }


@pytest.mark.parametrize("parts", [1, 3])
def test_a_run_in_small_blocks_gives_the_same_results(parts, write, monkeypatch):
    facts = planted.graph(48, 4)
    write("graph.tsv", planted.table(facts + facts[:9]))
    _, expected = everything("whole", partitions=parts)
    shrink(monkeypatch)
    monkeypatch.setattr(blockwise, "BLOCK", 97)
    on_disk, found = everything("blocks", partitions=parts)
    assert on_disk == (parts > 1)
    assert found == expected


def test_an_audit_in_small_blocks_finds_the_same_give_aways(monkeypatch):
    facts = [(f"a{i}", "parent", f"b{i}") for i in range(60)]
    train = facts + [(t, "child", h) for h, _, t in facts[:52]]
    test = [(t, "child", h) for h, _, t in facts[52:]] + [("a1", "child", "b1"), facts[0]]
    shrink(monkeypatch)
    steps = [{"triples": {"train": train, "test": test}}, "audit"]
    found = starflow.run({"steps": steps}).metrics["audit"]["triples"]
    assert found["given_away"] == {"test": 0.9}
    assert found["overlap"] == {"test": {"repeats": 1, "pairs": 10}}


def test_calibration_in_small_blocks_is_the_same(monkeypatch):
    steps = [{"triples": {"path": planted.graph(48, 4)}}, "split", {"train": planted.QUICK}]

    def fitted():
        done = starflow.run({"steps": [*steps, "calibrate"]})
        return done.model.specs["triples"].calibration, done.metrics["tasks"]["calibrate"]

    expected = fitted()
    shrink(monkeypatch)
    assert fitted() == expected

import errno
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

import planted
import starflow
from starflow import StarflowError
from starflow.arrays import tensor_file
from starflow.training import checkpoint
from starflow.training.in_memory import InMemoryTraining
from starflow.workflow.folder import Folder

FLOW = """
steps:
  - triples: {path: facts.tsv}
  - graph: {path: edges.tsv}
  - split
  - train: {dim: 16, epochs: 3, regularization: 0.01}
  - evaluate
  - refit
  - export
"""


@pytest.fixture
def flow(write):
    (
        write("facts.tsv", planted.table(planted.graph())),
        write("edges.tsv", planted.table(planted.edges())),
    )
    return write("flow.yaml", FLOW)


@pytest.fixture
def interrupted(flow, monkeypatch):
    """Runs with a checkpoint after every round, until `fault` strikes in round `when`."""

    def run(when, fault=KeyboardInterrupt, **options):
        rounds, real = iter(range(10**6)), InMemoryTraining._round

        def failing(*arguments):
            if next(rounds) == when:
                raise fault
            return real(*arguments)

        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, StarflowError)):
            patch.setattr(checkpoint, "_PATIENCE", 0)
            patch.setattr(InMemoryTraining, "_round", failing)
            starflow.run(flow, out="run", **options)

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize("when", [0, 1, 4, 6, 12, 14])
def test_a_resumed_run_ends_as_an_unbroken_one(flow, interrupted, when):
    whole = starflow.run(flow, out="whole")
    interrupted(when)
    resumed = starflow.run(flow, out="run", resume=True, threads=1)
    assert contents("run")["vectors.txt"] == contents("whole")["vectors.txt"]
    assert resumed.metrics["tasks"] == whole.metrics["tasks"]
    assert resumed.metrics["training"]["resumed_at_epoch"] == (min(when // 4, 3) if when else None)
    assert sorted(path.name for path in Path("run").iterdir()) == resumed.metrics["files"]


@pytest.mark.parametrize("change", ["train.dim=32", "seed=1", "split.valid=0.2", "facts"])
def test_resuming_refuses_other_inputs_or_settings(flow, interrupted, write, change):
    interrupted(5)
    if change == "facts":
        write("facts.tsv", planted.table(planted.graph(seed=1)))
    settings = [change] if "=" in change else []
    with pytest.raises(
        StarflowError, match="cannot resume: the inputs or the settings have changed"
    ):
        starflow.run(flow, out="run", resume=True, set=settings)
    assert (
        starflow.run(flow, out="run", set=settings).metrics["training"]["resumed_at_epoch"] is None
    )


@pytest.mark.parametrize("place", [20, -20])
def test_a_damaged_checkpoint_starts_afresh_with_a_note(flow, interrupted, place):
    interrupted(5)
    (path,) = Path("run").rglob("train.safetensors")
    damaged = bytearray(path.read_bytes())
    damaged[place] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(StarflowError, match="cannot resume"):
        starflow.run(flow, out="run", resume=True)
    done = starflow.run(flow, out="run")
    assert done.metrics["training"]["resumed_at_epoch"] is None
    assert any("starting afresh" in note for note in done.notes)


def test_a_finished_run_is_replaced_only_when_asked_and_only_by_a_whole_one(
    flow, interrupted, write
):
    starflow.run(flow, out="run", set=["export.path=old.txt"])
    write("run/mine.txt", "notes")
    before = contents("run")
    with pytest.raises(
        StarflowError, match="already holds a finished run; replace it with --overwrite"
    ):
        starflow.run(flow, out="run")
    interrupted(5, overwrite=True)
    assert contents("run") == before
    starflow.run(flow, out="run", overwrite=True, resume=True)
    assert contents("run").keys() == before.keys() - {"old.txt"} | {"vectors.txt"}


def test_a_kill_while_publishing_is_finished_by_the_next_run(flow, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "_move_up", lambda self: None)
        starflow.run(flow, out="run")
    with pytest.raises(StarflowError, match="a finished run"):
        starflow.run(flow, out="run")
    assert starflow.load("run").dim == 16


def test_a_full_disk_keeps_the_last_checkpoint_and_the_earlier_run(flow, interrupted, monkeypatch):
    starflow.run(flow, out="run")
    before, saves, real = contents("run"), iter(range(10**6)), tensor_file._save

    def filling(path, *arguments):
        real(path, *arguments)
        if next(saves) >= 5:
            os.truncate(path, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "_save", filling)
        interrupted(-1, overwrite=True)
    assert contents("run") == before
    assert (
        starflow.run(flow, out="run", overwrite=True, resume=True).metrics["training"][
            "resumed_at_epoch"
        ]
        == 1
    )
    assert contents("run")["vectors.txt"] == before["vectors.txt"]


def test_a_folder_is_refused_before_any_work(flow, monkeypatch):
    monkeypatch.setattr("starflow.workflow.runner.perform", None)
    with (
        Folder(Path("run"), [], [], False),
        pytest.raises(StarflowError, match="another run is using"),
    ):
        starflow.run(flow, out="run")
    with pytest.raises(StarflowError, match="cannot make the run folder"):
        starflow.run(flow, out="facts.tsv/run")
    with pytest.raises(StarflowError, match="is also an input"):
        starflow.run(flow, out=".", overwrite=True, set=["export.path=facts.tsv"])
    with pytest.raises(StarflowError, match="take the place of another file"):
        starflow.run(flow, out="run", set=["export.path=metrics.json", "export.format=tsv"])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_real_signal(flow, number, status):
    settings = ["train.epochs=100", "train.patience=999", "train.dim=64"]
    command = [
        sys.executable,
        "-m",
        "starflow",
        "run",
        flow,
        "--out",
        "run",
        *(f"--set={s}" for s in settings),
    ]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while (
            not Path("run/.starflow/checkpoints/train.safetensors").exists()
            and process.poll() is None
        ):
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    starflow.run(flow, out="run", set=settings, resume=True)
    starflow.run(flow, out="whole", set=settings)
    assert contents("run")["vectors.txt"] == contents("whole")["vectors.txt"]
    assert json.loads(contents("run")["metrics.json"])["training"]["resumed_at_epoch"] is not None

import multiprocessing
import os
import signal
import socket
import threading
from itertools import combinations
from pathlib import Path

import distributed
import numpy as np
import pytest

import planted
import starflow
from starflow import StarflowError, machine
from starflow.training.partitioned.buckets import Bucket, rounds_of
from starflow.training.partitioned.rounds import PartitionedTraining

GRAPH = planted.graph()
LOOPBACK = {
    "dashboard_address": "127.0.0.1:0",
    "host": "127.0.0.1",
    "processes": False,
    "protocol": "tcp",
}


def run(*after, out=None, resume=False, **train):
    train = planted.QUICK | {"epochs": 6, "batch": 32, "partitions": 4} | train
    steps = [{"triples": {"path": GRAPH}}, "split", {"train": train}, *after]
    return starflow.run({"steps": steps}, out=out, resume=resume)


def vectors(done):
    return done.model.table.vectors.tobytes()


@pytest.mark.parametrize("parts", [2, 3, 4, 7, 8])
def test_each_two_parts_meet_once_and_no_round_uses_one_twice(parts):
    rounds = rounds_of(parts)
    assert all(
        sorted(part for bucket in turn for part in bucket) == list(range(parts)) for turn in rounds
    )
    pairs = [tuple(sorted(bucket)) for turn in rounds for bucket in turn if len(bucket) == 2]
    assert sorted(pairs) == list(combinations(range(parts), 2))


@pytest.mark.parametrize(
    ("parts", "more"), [(2, {}), (3, {"optimizer": "adagrad-row"}), (4, {"dim": 21})]
)
def test_a_planted_graph_is_learned_in_parts(parts, more):
    done = run("evaluate", "refit", out="run", partitions=parts, epochs=20, **more)
    training, facts = done.metrics["training"], len(done.data["triples"].splits["train"])
    assert training["partitions"] == parts
    assert (
        training["examples"] == 20 * 4 * facts
    )  # both ways round, for the answer and the relation
    assert done.metrics["tasks"]["triples"]["test"]["hits@10"] > 0.9
    model, homes = starflow.load("run"), [fact for fact in GRAPH if fact[1] == "lives_in"]
    found = [model.predict(head=h, relation=r, keep_known=True)[0].name == t for h, r, t in homes]
    assert np.mean(found) > 0.8
    assert not Path("run/.starflow").exists()


def test_a_killed_worker_costs_only_its_bucket(monkeypatch):
    expected, real, killed = vectors(run()), PartitionedTraining._round, []

    def sabotaged(self, epoch, part):
        if (epoch, part) == (2, 1):
            gather = self._run

            def with_a_death(buckets):
                self._run, victim = gather, multiprocessing.active_children()[0]
                killed.append(victim.pid)
                os.kill(victim.pid, signal.SIGSTOP)  # so that it dies with a bucket in hand
                threading.Timer(0.3, os.kill, [victim.pid, signal.SIGKILL]).start()
                return gather(buckets)

            self._run = with_a_death
        return real(self, epoch, part)

    monkeypatch.setattr(PartitionedTraining, "_round", sabotaged)
    assert vectors(run(workers=2)) == expected
    assert len(killed) == 1


def test_a_scheduler_of_ones_own():
    with distributed.LocalCluster(n_workers=2, **LOOPBACK) as cluster:
        assert vectors(run(scheduler=cluster.scheduler_address, epochs=2)) == vectors(run(epochs=2))


class TestClusterFaults:
    @pytest.fixture(autouse=True)
    def impatient(self, monkeypatch):
        monkeypatch.setattr("starflow.training.partitioned.cluster._PATIENCE", 0.5)

    @pytest.mark.parametrize(("workers", "message"), [(0, "no worker"), (1, "is not installed")])
    def test_a_cluster_that_cannot_train_says_why(self, monkeypatch, workers, message):
        monkeypatch.setattr("starflow.training.partitioned.cluster.find_spec", {}.get)
        with (
            distributed.LocalCluster(n_workers=workers, **LOOPBACK) as cluster,
            pytest.raises(StarflowError, match=message),
        ):
            run(scheduler=cluster.scheduler_address)

    def test_tls_without_certificates(self):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            address = f"tls://127.0.0.1:{silent.getsockname()[1]}"
            with pytest.raises(StarflowError, match="needs certificates"):
                run(scheduler=address)

    def test_a_time_out_on_closing_leaves_the_run_standing(self, monkeypatch):
        close = distributed.Client.close

        def slow(client, *arguments, **options):
            monkeypatch.undo()
            close(client)
            raise TimeoutError

        with distributed.LocalCluster(n_workers=1, **LOOPBACK) as cluster:
            monkeypatch.setattr(distributed.Client, "close", slow)
            assert run(scheduler=cluster.scheduler_address, epochs=1).model.dim == 32


@pytest.mark.parametrize("lost", [False, True])
def test_an_interrupted_round_is_resumed_unless_its_parts_are_lost(monkeypatch, lost):
    calls, real = iter(range(999)), Bucket.train

    def failing(*arguments):
        outcome = real(*arguments)
        if next(calls) == 14:
            raise KeyboardInterrupt
        return outcome

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Bucket, "train", failing)
        run(out="run")
    for path in Path("run").rglob("part.0.*") if lost else ():
        path.write_bytes(b"")
    resumed = run(out="run", resume=not lost)
    assert resumed.metrics["training"]["resumed_at_epoch"] == (None if lost else 2)
    assert vectors(resumed) == vectors(run())


def test_a_table_that_would_not_fit_is_split_and_served_from_disk(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2e6)
    done = run(out="run", partitions=None, dim=1024, negatives=8, epochs=1)
    assert done.metrics["training"]["partitions"] > 2
    loaded = starflow.load("run")
    assert not loaded.table.vectors.flags.writeable
    assert np.array_equal(loaded.vectors(), done.model.vectors())
    assert loaded.predict(head="person5", relation="knows") == done.model.predict(
        head="person5", relation="knows"
    )


def test_other_tasks_are_refused():
    with pytest.raises(StarflowError, match="one task of directed triples"):
        starflow.train("ratings", planted.ratings(), partitions=2)


def test_ranks_against_a_sample_are_labelled():
    done = run({"evaluate": {"id": "all"}}, {"evaluate": {"sample": 30}}, out="run", epochs=1)
    whole, few = (done.metrics["tasks"]["triples"][label] for label in ("all", "test"))
    assert (few["protocol"], few["candidates"]) == ("filtered, sampled", 31)
    assert few["mean_rank"] - 1 == pytest.approx((whole["mean_rank"] - 1) * 30 / 148, rel=0.4)


def test_the_defaults_of_a_vast_graph_learn_a_planted_one(monkeypatch):
    monkeypatch.setattr("starflow.training.presets._VAST", 10)
    train = {"partitions": 2, "epochs": 20}
    steps = [{"triples": {"path": GRAPH}}, "split", {"train": train}, "evaluate"]
    done = starflow.run({"steps": steps})
    settings = done.fit.settings
    assert (settings.optimizer, settings.tasks["triples/relations"].weight) == ("adagrad-row", 0)
    assert "probes" not in done.metrics["training"]
    assert done.metrics["tasks"]["triples"]["test"]["hits@10"] > 0.9

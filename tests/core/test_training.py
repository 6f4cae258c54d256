import itertools
import resource
import subprocess
import sys

import numpy as np
import pytest

import naive
from starflow import core
from starflow.arrays.ragged import Ragged
from starflow.core.objective import Objective
from starflow.training.tasks import task_of

PAIRINGS = ["input-label", "rest-one", "one-rest", "one-one", "first-second", "window"]
GROUPS, SIZE = 8, 10
ROWS = GROUPS * SIZE


def grouped_task(pairing, bags=False):
    """Each record's input and members come from one of a few groups of names."""
    random = np.random.default_rng(0)
    groups = [(i % GROUPS) * SIZE + random.permutation(SIZE) for i in range(400)]
    members = naive.lists_of([group[1 : random.integers(3, 8)] for group in groups])
    inputs = np.array([group[0] for group in groups], "i4") if pairing == "input-label" else None
    contents = None
    if bags:  # member m becomes the bag of m and another name of its group
        contents = naive.lists_of([[m, m // SIZE * SIZE + (m + 1) % SIZE] for m in range(ROWS)])
        members = members.relabel(np.arange(ROWS, 2 * ROWS))
    return task_of("baskets", core.RecordArrays(members, pairing, inputs, None, contents, (2, 2)))


def train(task, o, dim=20, threads=1, epochs=6, method="adagrad", cuts=1):
    space = naive.space_of(np.random.default_rng(1).normal(0, 0.1, (ROWS, dim)), ROWS)
    sums = np.zeros(core.Optimizer.shape(method, space.vectors.shape), "f4")
    trainer = core.Trainer(
        space, task.records, task.candidates, task.counts, o, core.Optimizer(method, sums)
    )
    edges = np.linspace(0, trainer.steps, cuts + 1).astype(int)
    for epoch in range(epochs):
        seen = sum(
            trainer.train(epoch, range(*c), (0.1, 0.05), threads)[1]
            for c in itertools.pairwise(edges)
        )
        assert seen == trainer.examples
    return space.vectors


@pytest.mark.parametrize("bags", [False, True])
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("pairing", PAIRINGS)
def test_planted_records_are_learned(level, pairing, loss, bags):
    o = Objective(
        loss=loss, margin=0.5, similarity="cosine", temperature=0.3, negatives=20, batch=32
    )
    vectors = train(grouped_task(pairing, bags), o)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = np.argsort(-units @ units.T)[:, 1:4]
    assert np.mean(nearest // SIZE == np.arange(ROWS)[:, None] // SIZE) > 0.95


@pytest.mark.parametrize("chunk", [1000, 24])
@pytest.mark.parametrize("method", ["adagrad", "adagrad-row", "sgd"])
@pytest.mark.parametrize("pairing", ["input-label", "one-rest", "window"])
def test_threads_and_cuts_leave_every_bit_alone(level, every_thread, pairing, method, chunk):
    sampling = {"negatives": 37, "dropout": 0.2, "sample": 3, "shared_answers": 3}
    o = Objective(batch=150, chunk=chunk, weight=0.1, regularization=0.01, **sampling)
    task = grouped_task(pairing, bags=True)
    runs = [
        train(task, o, 70, threads, 1, method, cuts) for threads, cuts in [(1, 1), (2, 1), (5, 3)]
    ]
    assert runs[0].tobytes() == runs[1].tobytes() == runs[2].tobytes()


@pytest.mark.parametrize("answers", [1, 4])
def test_each_member_is_the_answer_once_an_epoch(answers):
    """With zero vectors the loss is the same for each example, so it sums their weights."""
    weights = 2.0 ** np.arange(11)
    records = core.RecordArrays(
        naive.lists_of([[0]] * 11, [[w] for w in weights]), inputs=np.ones(11, "i4")
    )
    space, both = naive.space_of(np.zeros((2, 4))), np.arange(2, dtype="i4")
    trainer = core.Trainer(
        space,
        records,
        both,
        np.ones(2),
        Objective(batch=4, shared_answers=answers),
        core.Optimizer("sgd"),
    )
    for key in range(20):
        loss, _ = trainer.train(key, range(trainer.steps), (0, 0), 1)
        assert loss / np.log(2) == pytest.approx(weights.sum(), abs=0.01)


def test_a_share_of_the_examples_stands_for_them_all():
    records = core.RecordArrays(naive.lists_of([[0]] * 64), inputs=np.ones(64, "i4"))
    both, results = np.arange(2, dtype="i4"), {}
    for coverage in (1, 0.25):
        space, o = naive.space_of(np.eye(2) / 1024), Objective(batch=4, coverage=coverage)
        trainer = core.Trainer(space, records, both, np.ones(2), o, core.Optimizer("sgd"))
        loss, seen = trainer.train(0, range(trainer.steps), (1e-3, 1e-3), 1)
        assert (seen, loss / seen) == (64 * coverage, pytest.approx(np.log(2), rel=1e-3))
        results[coverage] = space.vectors[0, 1]
    assert results[0.25] == pytest.approx(results[1], rel=0.03)


@pytest.mark.parametrize(
    "change",
    [
        {"members": naive.lists_of([[ROWS]])},
        {"members": naive.lists_of([[-1]])},
        {"members": naive.lists_of([[]])},
        {"inputs": np.zeros(1, "i8")},
        {"inputs": np.zeros(2, "i4")},
        {"relations": np.array([ROWS], "i4")},
        {"bags": naive.lists_of([[ROWS]])},
    ],
)
def test_a_wrong_array_never_reaches_the_core(change):
    records = core.RecordArrays(
        **{"members": naive.lists_of([[0]]), "inputs": np.zeros(1, "i4")} | change
    )
    space = naive.space_of(np.zeros((ROWS, 4)))
    with pytest.raises(ValueError, match="the core was given"):
        core.Trainer(
            space, records, np.zeros(1, "i4"), np.ones(1), Objective(), core.Optimizer("sgd")
        )


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the limit")
@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("core.rank_vectors(table, table, 1024, k=1)", "could not start"),
        (
            "core.Trainer(space, records, one, one + 1.0, huge, sgd).train(0, range(1), (1, 1), 1)",
            "MemoryError",
        ),
    ],
)
def test_a_failed_allocation_or_thread_is_an_exception(call, error):
    script = f"""
import resource, numpy as np
from starflow import core
from starflow.arrays.ragged import Ragged
table, one = core.zeros(20000, 16), np.zeros(1, "i4")
space, sgd = core.EmbeddingTable(table, 16, 20000), core.Optimizer("sgd")
records = core.RecordArrays(Ragged.singles(one), inputs=one)
huge = core.Objective(loss="hinge", negatives=2**28)
used = int(open("/proc/self/statm").read().split()[0]) * {resource.getpagesize()}
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, used + 2**27))
{call}
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert error in result.stderr.splitlines()[-1]


def test_corrected_answers_learn_their_frequencies_from_one_negative():
    """With every score corrected, the best scores are the log odds for any number of negatives."""
    counts = np.array([800, 400, 200, 100, 100])
    answers = np.repeat(np.arange(5, dtype=np.int32), counts)
    records = core.RecordArrays(Ragged.singles(answers), inputs=np.full(len(answers), 5, np.int32))
    space = naive.space_of(np.array([[0.0]] * 5 + [[1.0]]))
    o = Objective(negatives=1, batch=16, chunk=1, frequency_power=1, correct_answers=True)
    optimizer = core.Optimizer("sgd", frozen=(np.arange(6) == 5).astype(np.uint8))
    trainer = core.Trainer(space, records, np.arange(5, dtype=np.int32), counts, o, optimizer)
    for epoch in range(20):
        trainer.train(epoch, range(trainer.steps), (0.05 / (epoch + 1),) * 2, 1)
    odds = np.exp(space.vectors[:5, 0])
    assert odds / odds.sum() == pytest.approx(counts / counts.sum(), rel=0.1)

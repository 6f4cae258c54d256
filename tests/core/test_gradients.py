"""One step of plain descent must be the gradient of the objective as the formulas give it."""

import numpy as np
import pytest

import naive
from starflow import core
from starflow.core.objective import Objective

CANDIDATES = np.arange(5, dtype=np.int32)
EXAMPLES = [  # (weighted bag, relation, answer, weight)
    ([(5, 1.0), (6, 0.5), (0, 2.0)], 8, 1, 1.0),
    ([(7, 1.0)], 9, 3, 2.0),
    ([(1, -0.7), (5, 1.0)], 8, 0, 0.5),
]


SHARING = [(*EXAMPLES[0][:2], answer, weight) for answer, weight in [(2, 0.3), (1, 1.5), (4, 1.0)]]


@pytest.fixture
def error(level):
    """bfloat16 keeps eight bits of each factor."""
    return 2e-2 if level == "bfloat16" else 1e-4


def step(o, table, optimizer=None, examples=EXAMPLES, rate=1.0):
    """The table after one step, and the loss."""
    bags, relations, answers, weights = zip(*examples, strict=True)
    records = core.RecordArrays(
        naive.lists_of([[a] for a in answers], [[w] for w in weights]),
        inputs=np.array([len(table) + bags.index(bag) for bag in bags], np.int32),
        relations=np.array(relations, np.int32),
        bags=naive.lists_of(*([[term[i] for term in bag] for bag in bags] for i in (0, 1))),
    )
    space = naive.space_of(table)
    trainer = core.Trainer(
        space, records, CANDIDATES, np.ones(5), o, optimizer or core.Optimizer("sgd")
    )
    loss, _ = trainer.train(1, range(1), (rate, rate), 1)
    assert not space.vectors[:, space.dim :].any()
    return space.vectors[:, : space.dim].astype(float), loss


def numeric_gradient(o, table, examples=EXAMPLES):
    gradient = np.zeros_like(table)
    for place in np.ndindex(table.shape):
        nudge = np.zeros_like(table)
        nudge[place] = 1e-6
        ends = [naive.objective(o, table + s * nudge, examples, CANDIDATES) for s in (1, -1)]
        gradient[place] = (ends[0] - ends[1]) / 2e-6
    return gradient


def table_of(dim):
    return np.random.default_rng(dim).normal(0, 0.5, (10, dim)).astype("f4").astype(float)


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("similarity", ["dot", "cosine"])
@pytest.mark.parametrize("operator", ["add", "diagonal", "complex", "conjugate"])
def test_gradient_matches_finite_differences(error, operator, similarity, loss):
    # Five stratified draws from five even candidates take each once.
    o = Objective(
        operator=operator,
        similarity=similarity,
        loss=loss,
        margin=0.6,
        temperature=0.7,
        negatives=5,
        power=0.5,
    )
    table = table_of(7)
    after, reported = step(o, table)
    assert reported == pytest.approx(naive.objective(o, table, EXAMPLES, CANDIDATES), rel=error)
    assert table - after == pytest.approx(numeric_gradient(o, table), abs=error)


@pytest.mark.parametrize("answers", [2, 3, 16])
@pytest.mark.parametrize("similarity", ["dot", "cosine"])
def test_answers_that_share_a_query_learn_as_they_would_apart(error, similarity, answers):
    o = Objective(shared_answers=answers, similarity=similarity, regularization=0.1, power=0.5)
    table, examples = table_of(40), EXAMPLES + SHARING  # one pair comes twice
    after, _ = step(o, table, examples=examples)
    assert table - after == pytest.approx(numeric_gradient(o, table, examples), abs=2 * error)
    apart = step(o.model_copy(update={"shared_answers": 1}), table, examples=examples)[1]
    assert step(o, table, examples=examples)[1] == pytest.approx(apart, rel=error)


@pytest.mark.parametrize("regularizer", ["n3", "l2"])
@pytest.mark.parametrize(("operator", "dim"), [("diagonal", 5), ("complex", 18), ("complex", 1)])
def test_regularizer_gradient(error, operator, dim, regularizer):
    o = Objective(operator=operator, regularizer=regularizer, regularization=0.3, power=0.5)
    table = table_of(dim)
    assert table - step(o, table)[0] == pytest.approx(numeric_gradient(o, table), abs=error)


def test_adagrad_divides_each_number_by_the_root_of_its_sum(error):
    table, sums = table_of(6), core.zeros(10, 6) + np.float32(0.25)
    gradient = table - step(Objective(), table)[0]
    after, _ = step(Objective(), table, core.Optimizer("adagrad", sums), rate=0.1)
    assert sums[:, :6] == pytest.approx(0.25 + gradient**2, abs=error)
    assert after == pytest.approx(table - 0.1 * gradient / np.sqrt(0.25 + gradient**2), abs=error)


def test_frozen_rows_stay():
    table, frozen = table_of(6), (np.arange(10) % 2).astype(np.uint8)
    after, _ = step(Objective(), table, core.Optimizer("sgd", frozen=frozen))
    assert list((after == table).all(axis=1)) == list(frozen == 1)


def test_the_papers_rule_matches_a_naive_starspace(error):
    """Hinge on cosines; gradients ignore the division; Adagrad by row and side; a norm cap."""
    o = Objective(
        operator="add",
        similarity="cosine",
        loss="hinge",
        gradient="original",
        margin=0.9,
        negatives=5,
    )
    table, bag, answer = table_of(8), [5, 6, 8], 1
    unit = table / np.linalg.norm(table, axis=1, keepdims=True)
    left = table[bag].sum(axis=0) / np.linalg.norm(table[bag].sum(axis=0))
    broken = [
        c for c in CANDIDATES if c != answer and 0.9 - left @ unit[answer] + left @ unit[c] > 0
    ]
    gradients = dict.fromkeys(bag, unit[broken].mean(axis=0) - unit[answer])
    gradients |= {answer: -left} | dict.fromkeys(broken, left / len(broken))
    expected = table.copy()
    for row, g in gradients.items():
        expected[row] -= 0.1 * g / np.sqrt(np.mean(g**2) + 1e-6)
    touched = sorted({*gradients, *CANDIDATES})
    expected[touched] /= np.linalg.norm(expected[touched], axis=1, keepdims=True).clip(min=1)

    optimizer = core.Optimizer("adagrad-row", np.zeros((10, 2), "f4"), max_norm=1)
    after, _ = step(o, table, optimizer, [([(5, 1.0), (6, 1.0)], 8, answer, 1.0)], rate=0.1)
    assert broken
    assert after == pytest.approx(expected, abs=error)

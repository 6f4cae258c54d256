"""The second stage's core, against naive references."""

import numpy as np
import pytest

from naive_paths import NaiveGraph
from starflow.arrays.ragged import Ragged
from starflow.core import Asked, FeatureLists, Gatherer, Graph, Networks, Reach, Schedule
from starflow.core.evidence import FEATURE_UNIT, FEATURES, FLOORS

REVERSE, ENTITIES = np.array([3, 4, 5, 0, 1, 2], np.int32), 14
pytestmark = pytest.mark.usefixtures("every_thread")


def graphs(seed, steps):
    random = np.random.default_rng(seed)
    facts = random.integers([ENTITIES, 3, ENTITIES], size=(36, 3)).tolist()
    links = sorted({link for h, r, t in facts for link in ((h, r, t), (t, r + 3, h))})
    graph = Graph(ENTITIES, REVERSE, tuple(np.array(links).T), Reach(steps, 1e-5, 1e-6))
    return graph, NaiveGraph(links, REVERSE.tolist(), steps)


def mined(graph, threads=3):
    return graph.mine(np.arange(ENTITIES, dtype=np.int32), threads)


@pytest.mark.parametrize(("seed", "steps"), [(0, 2), (1, 3), (2, 4)])
def test_rule_counts(seed, steps):
    graph, naive = graphs(seed, steps)
    rules, expected = mined(graph), naive.rules()
    sequences = (tuple(graph.steps(each)) for each in rules.sequences.tolist())
    keys = list(zip(rules.relations.tolist(), sequences, strict=True))
    assert len(keys) > 5
    assert sorted(keys) == sorted(expected)
    counts = np.array([expected[key] for key in keys])
    assert rules.counts.tolist() == counts[:, :2].tolist()
    assert rules.chances == pytest.approx(counts[:, 2:], abs=1e-4)
    assert all(map(np.array_equal, rules, mined(graph, threads=1)))


@pytest.mark.parametrize(("seed", "steps"), [(3, 2), (4, 4)])
def test_features(seed, steps, level):
    (graph, naive), random = graphs(seed, steps), np.random.default_rng(0)
    present, rules = sorted(naive.out), naive.rules()
    queries = [(head, relation) for head in present[:4] for relation in (0, 4)]
    lists = [[t for t in present if t != h and t not in naive.tails(h, r)] for h, r in queries]
    vectors, forward, backward = (
        random.normal(0, 0.3, (count, 32)).astype("f4") for count in (ENTITIES, 8, 8)
    )
    candidates = Ragged.of_sizes(np.array([*map(len, lists)]), np.concatenate(lists))
    asked = Asked(*np.array(queries, "i4").T.copy(), candidates, forward, backward, np.zeros(8))
    gather = Gatherer(graph, mined(graph), vectors, np.ones(ENTITIES, bool), True)
    floors = {name: floor for floor, names in FLOORS.items() for name in names.split()}
    rows = iter(gather(asked, 3).features / FEATURE_UNIT)
    for i, query in enumerate(queries):
        for place, tail in enumerate(lists[i]):
            expected = naive.path_features(rules, *query, tail) | {"place": place}
            expected |= naive.neighbor_features(*query, tail)
            expected |= naive.vector_features(vectors, forward[i], backward[i], *query, tail)
            values = {
                n: np.log(expected[n] + floors[n]) if n in floors else expected[n] for n in FEATURES
            }
            row = next(rows)
            assert {name: row[at] for name, at in FEATURES.items()} == pytest.approx(
                values, abs=0.01
            )


def test_reasons_are_paths_of_the_surest_rules():
    graph, naive = graphs(5, 3)
    rules, facts = mined(graph), np.array(sorted(naive.links), np.int32)
    reasons = graph.explain(rules, tuple(facts.T.copy()), 2, 3).tolist()
    confidences = {rule: count[1] / (count[0] + 5) for rule, count in naive.rules().items()}
    for (head, relation, tail), found in zip(facts.tolist(), reasons, strict=True):
        joining = [(relation, each) for each, ends in naive.walks(head).items() if tail in ends]
        surest = sorted((confidences[r] for r in joining if r in confidences), reverse=True)[:2]
        found = [each for each in found if each[0] >= 0]
        assert [rules.confidence[each[0]] for each in found] == pytest.approx(surest)
        for rule, _, entities in found:
            steps = graph.steps(int(rules.sequences[rule]))
            assert entities.tolist().index(tail) == len(steps) - 1
            assert set(zip([head, *entities], steps, entities, strict=False)) <= naive.links


def test_a_hub_does_not_make_walks_grow():
    leaves = np.arange(1, 50_001)
    hub, zeros = np.zeros_like(leaves), np.zeros_like(leaves)
    links = np.append(hub, leaves), np.append(zeros, zeros + 1), np.append(leaves, hub)
    graph = Graph(50_001, np.array([1, 0], np.int32), links, Reach(6, 1e-4, 1e-4))
    assert not len(graph.mine(np.arange(50_001, dtype=np.int32), 2).relations)


def network_and_lists():
    random = np.random.default_rng(0)
    features = random.integers(-900, 900, (60, 80)).astype(np.int16)
    bases = random.normal(size=60).astype("f4")
    lists = FeatureLists(np.array([0, 25, 26, 60]), np.array([1, 0, 1], "i4"), features, bases)
    networks = Networks.untrained(1, 2, lists, random)
    networks.weights[:] += random.normal(0, 0.05, networks.weights.shape)
    return networks, lists


def naive_scores(weights, standard, lists):
    cuts = np.cumsum([80 * 64, 64 * 64, 64, 64, 64, 16])
    first, second, first_bias, second_bias, out, out_bias, rest = np.split(weights, cuts)
    scale, shift = rest.reshape(-1, 2, 64)[
        np.repeat(lists.relations, np.diff(lists.offsets))
    ].transpose(1, 0, 2)
    inputs = (lists.features - standard[0]) * standard[1]
    lower = np.maximum(0, inputs @ first.reshape(80, 64) * (1 + scale) + shift + first_bias)
    return (
        lists.bases
        + np.maximum(0, lower @ second.reshape(64, 64) + second_bias) @ out
        + out_bias[0]
    )


@pytest.mark.parametrize("logistic", [False, True])
def test_the_network_scores_and_steps_against_its_gradient(logistic, level):
    (networks, lists), right = network_and_lists(), np.isin(np.arange(60), [3, 7, 40])
    before = networks.weights[0].astype(float)
    expected = naive_scores(before, networks.standard, lists)
    assert networks.scores(lists, 3) == pytest.approx(expected, abs=1e-4)

    def loss(weights):
        scores = naive_scores(weights, networks.standard, lists)
        if logistic:
            return np.logaddexp(0, np.where(right, -scores, scores)).sum()
        owners = np.repeat(range(3), np.diff(lists.offsets))
        wrong = np.bincount(owners, np.exp(scores) * ~right)[owners]
        return np.log1p(wrong / np.exp(scores))[right].sum()

    networks.learn(lists, right, [np.arange(3, dtype="i4")], Schedule(3, 1e-3, 0, 0), logistic, 1)
    places = np.arange(0, len(before), 23)
    slopes = np.array([loss(before + 1e-6 * (np.arange(len(before)) == i)) for i in places])
    slopes = (slopes - loss(before)) / 1e-6
    clear = abs(slopes) > 5e-3  # Adam's first step is the gradient's sign
    assert clear.sum() > 100
    assert (np.sign(before - networks.weights[0])[places] == np.sign(slopes))[clear].all()


def test_drawing_some_wrong_rows_still_learns_their_odds():
    """One feature marks the first row. It is right in half of the lists, against 99 others."""
    random, count = np.random.default_rng(0), 200
    features = np.zeros((count, 100, 80), np.int16)
    features[:, 0, 0] = 512
    right = (
        np.arange(100) == np.where(np.arange(count) % 2, 0, random.integers(1, 100, count))[:, None]
    )
    offsets, bases = np.arange(count + 1) * 100, np.zeros(count * 100, "f4")
    lists = FeatureLists(offsets, np.zeros(count, "i4"), features.reshape(-1, 80), bases)
    networks = Networks.untrained(1, 1, lists, random)
    order = np.tile(np.arange(count, dtype="i4"), 20)
    networks.learn(lists, right.ravel(), [order], Schedule(20, 3e-3, 0, 0), False, 1)
    odds = np.exp(networks.scores(lists, 1)[:100])
    assert odds[0] / odds.sum() == pytest.approx(0.5, abs=0.04)

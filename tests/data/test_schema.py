import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from starflow import Triples
from starflow.data import schema as words
from starflow.data.holdout import Holdout, hold_out
from starflow.data.schema import DISJOINT, DOMAIN, INVERSE, RANGE, SUBCLASS, SUBPROPERTY, TYPE

PEOPLE = [("ann", "mother_of", "bo"), ("bo", "mother_of", "cy"), ("di", "child_of", "ed")]
CLASSES = [
    ("Poet", SUBCLASS, "Writer"),
    ("Writer", SUBCLASS, "Person"),
    ("Film", SUBCLASS, "Work"),
    ("Person", DISJOINT, "Work"),
    ("ann", TYPE, "Poet"),
    ("Alien", TYPE, "Film"),
]


def kind(name):
    return ("mother_of", TYPE, name)


def open_facts(facts, ontology, asked, test="leaves_open"):
    data = Triples(facts, test=asked, ontology=ontology)
    return list(getattr(data.schema(), test)(data.splits["test"]))


@pytest.mark.parametrize("is_in_the_data", [True, False])
@pytest.mark.parametrize(
    ("statement", "settled"),
    [
        (kind(words.SYMMETRIC), ("bo", "mother_of", "ann")),
        (kind(words.ASYMMETRIC), ("bo", "mother_of", "ann")),
        (kind(words.TRANSITIVE), ("ann", "mother_of", "cy")),
        (kind(words.TRANSITIVE), ("cy", "mother_of", "ann")),
        (kind(words.FUNCTIONAL), ("ann", "mother_of", "di")),
        (kind(words.INVERSE_FUNCTIONAL), ("di", "mother_of", "bo")),
        (("child_of", INVERSE, "mother_of"), ("ed", "mother_of", "di")),
        (("child_of", INVERSE, "mother_of"), ("bo", "child_of", "ann")),
        (("mother_of", SUBPROPERTY, "knows"), ("ann", "knows", "bo")),
        (("mother_of", DOMAIN, "Writer"), ("bo", TYPE, "Person")),
        (("mother_of", DOMAIN, "Writer"), ("bo", TYPE, "Film")),
        (("mother_of", DOMAIN, "Writer"), ("Alien", "mother_of", "di")),
        (("mother_of", RANGE, "Writer"), ("di", "mother_of", "Alien")),
        (("Person", SUBCLASS, "Agent"), ("ann", TYPE, "Agent")),
        (("Person", words.SAME_CLASS, "Human"), ("Poet", SUBCLASS, "Human")),
        (("Song", DISJOINT, "Writer"), ("Song", SUBCLASS, "Poet")),
    ],
)
def test_a_statement_settles_a_fact(statement, settled, is_in_the_data):
    facts, asked = PEOPLE + CLASSES, [settled, ("di", "mother_of", "fay")]
    assert open_facts(facts, [], asked) == [True, True]
    told = ([*facts, statement], []) if is_in_the_data else (facts, [statement])
    assert open_facts(*told, asked) == [False, True]


def test_an_inverse_shares_a_constraint_turned_round():
    ontology = [("child_of", INVERSE, "mother_of"), ("child_of", TYPE, words.FUNCTIONAL)]
    asked = [("di", "mother_of", "bo"), ("ann", "mother_of", "fay"), ("cy", "child_of", "ed")]
    assert open_facts(PEOPLE, ontology, asked) == [False, True, False]


def test_a_ranked_list_does_not_contradict_itself():
    asked = [("Person", SUBCLASS, "Agent"), ("Agent", SUBCLASS, "Poet")]
    asked += [("di", "mother_of", "fay"), ("di", "mother_of", "gil")]
    ontology = [kind(words.FUNCTIONAL)]
    assert all(open_facts(PEOPLE + CLASSES, ontology, asked))
    assert open_facts(PEOPLE + CLASSES, ontology, asked, "agreeing") == [True, False, True, False]


@given(st.lists(st.tuples(*[st.sampled_from("abcdefg")] * 2), min_size=1, max_size=9))
def test_a_hierarchy_is_open_where_no_path_joins_two_classes(edges):
    graph = networkx.DiGraph(edges)
    pairs = [(a, b) for a in graph for b in graph]
    joined = [networkx.has_path(graph, a, b) or networkx.has_path(graph, b, a) for a, b in pairs]
    facts, asked = ([(a, SUBCLASS, b) for a, b in each] for each in (edges, pairs))
    assert open_facts(facts, [], asked) == [not each for each in joined]


def held_out(facts, **options):
    data = hold_out({"": Triples(facts, **options)}, Holdout(valid=0, test=0.3), seed=0)[""]
    return {tuple(row.values()) for row in data.table("test").to_pylist()}


def test_the_split_holds_out_nothing_that_follows_from_other_facts():
    steps = [(f"n{i}", "before", f"n{i + 1}") for i in range(60)]
    jumps = [(f"n{i}", "before", f"n{i + 2}") for i in range(59)]
    assert held_out(steps + jumps) & set(jumps)
    assert held_out(steps + jumps, ontology=[("before", TYPE, words.TRANSITIVE)]) <= set(steps)


def test_a_declared_inverse_goes_with_its_fact_however_rare_it_is():
    pairs = np.unique(np.random.default_rng(0).integers(20, size=(200, 2)), axis=0).tolist()
    facts = [(f"n{a}", "likes", f"n{b}") for a, b in pairs if a != b]
    inverses = {(t, "liked_by", h) for h, _, t in facts[:60]}
    held = held_out([*facts, *sorted(inverses), ("likes", INVERSE, "liked_by")])
    going = {(t, "liked_by", h) for h, r, t in held if r == "likes"} & inverses
    assert going == held & inverses != set()

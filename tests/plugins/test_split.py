import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planted
import starflow
from starflow import StarflowError


def split(*adapters, seed=0, **options):
    return starflow.run({"seed": seed, "steps": [*adapters, {"split": options}]}).data


def rows(data, part):
    return (
        [tuple(row.values()) for row in data.table(part).to_pylist()] if part in data.splits else []
    )


def pairs(data, part):
    return {frozenset((row["head"], row["tail"])) for row in data.table(part).to_pylist()}


nodes = st.integers(0, 9).map("n{}".format)


@given(
    st.lists(st.tuples(nodes, st.sampled_from("pqr"), nodes), min_size=1, max_size=80),
    st.integers(0, 99),
)
def test_nothing_is_lost_or_leaks_and_every_name_stays_in_train(facts, seed):
    data = split({"triples": {"path": facts}}, seed=seed, valid=0.2, test=0.3, optional=True)[
        "triples"
    ]
    train, valid, test = (rows(data, part) for part in ("train", "valid", "test"))
    assert sorted(train + valid + test) == sorted(set(facts))
    assert {name for fact in valid + test for name in fact} <= {
        name for fact in train for name in fact
    }
    each = [pairs(data, part) for part in data.splits]
    assert sum(map(len, each)) == len(set().union(*each))


def test_sizes_are_shares_or_numbers():
    data = split({"triples": {"path": planted.graph()}}, valid=0.1, test=50)["triples"]
    assert len(data.splits["valid"]) in (108, 109)
    assert len(data.splits["test"]) in (50, 51)


def test_a_pair_in_two_files_falls_on_one_side():
    edges = planted.edges()
    mirrored = [(tail, "seen_by", head) for head, tail in edges]
    data = split({"graph": {"path": edges}}, {"triples": {"path": mirrored}}, test=0.2)
    assert pairs(data["graph"], "test") == pairs(data["triples"], "test")
    assert not pairs(data["graph"], "test") & pairs(data["triples"], "train")


def test_given_splits_stay_and_other_tasks_follow_them(read):
    edges = planted.edges()
    mirrored = [(tail, "seen_by", head) for head, tail in edges]
    data = split(
        {"graph": {"train": edges[20:], "test": edges[:20]}}, {"triples": {"path": mirrored}}
    )
    assert rows(data["graph"], "test") == edges[:20]
    assert not pairs(data["graph"], "test") & pairs(data["triples"], "train")
    assert "3 of the 3 in test are in train too" in read("graph", edges, test=edges[:3]).notes


def test_a_target_is_what_is_held_out():
    data = split({"triples": {"path": planted.graph(), "target": "speaks"}}, test=0.1)["triples"]
    assert [relation for _, relation, _ in rows(data, "test")] == ["speaks"] * 12


def test_nothing_to_hold_out_says_why():
    with pytest.raises(StarflowError, match=r"nothing can be held out.*no other row would keep"):
        split({"triples": {"path": [("a", "r", "b"), ("c", "r", "d"), ("e", "r", "f")]}}, test=0.3)


def test_text_is_stratified_and_repeats_stay_together():
    texts = [(f"word{i}", "rare" if i < 20 else "common") for i in range(200)]
    data = split({"text": {"path": texts * 2, "columns": ["text", "label"]}}, valid=0, test=0.1)[
        "text"
    ]
    test = data.splits["test"]
    assert test.members.to_arrow().flatten().to_pylist().count("rare") == 4
    assert len(test) == 40
    assert data.overlap("test") == {"repeats": 0}


def test_latest_holds_out_each_users_last():
    ratings = [(f"u{u}", f"i{(u + t) % 9}", 5, 10**9 + t) for u in range(9) for t in range(5)]
    data = split({"ratings": {"path": ratings}}, by="latest", valid=1, test=1)["ratings"]
    for part, time in (("test", 4), ("valid", 3)):
        assert list(data.splits[part].time - 10**9) == [time] * 9
    with pytest.raises(StarflowError, match="needs a time"):
        split({"ratings": {"path": planted.ratings()}}, by="latest")


def test_the_seed_decides():
    tests = [
        split({"triples": {"path": planted.graph()}}, seed=s)["triples"].splits["test"].head
        for s in (1, 1, 2)
    ]
    assert np.array_equal(tests[0], tests[1])
    assert not np.array_equal(tests[0], tests[2])

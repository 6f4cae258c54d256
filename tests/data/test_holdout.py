import json
from collections import Counter, defaultdict
from pathlib import Path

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
    st.sampled_from(["random", "pair", "entity"]),
)
def test_nothing_is_lost_and_every_name_stays_in_train(facts, seed, by):
    sizes = {"valid": 0.2, "test": 0.3, "optional": True}
    data = split({"triples": {"path": facts}}, seed=seed, by=by, **sizes)["triples"]
    train, valid, test = (rows(data, part) for part in ("train", "valid", "test"))
    assert sorted(train + valid + test) == sorted(set(facts))
    assert {name for fact in valid + test for name in fact} <= {
        name for fact in train for name in fact
    }
    each = [pairs(data, part) for part in data.splits]
    assert by != "pair" or sum(map(len, each)) == len(set().union(*each))


def test_a_fact_is_held_out_without_the_other_facts_of_its_pair(command, write):
    write("people.tsv", planted.table(planted.birthplaces()))
    settings = ["triples.target=lives_in", "evaluate.side=tail"]
    command("train", "triples", "people.tsv", *(f"--set={each}" for each in settings))
    metrics = json.loads(Path("runs/people/metrics.json").read_text())
    assert metrics["tasks"]["triples"]["test"]["mrr"] > 0.7


@pytest.mark.parametrize("by", ["random", "entity"])
def test_give_aways_go_together_and_other_facts_do_not(by):
    owl, rdf = "http://www.w3.org/2002/07/owl#", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
    edges = planted.edges()
    groups = {  # each relation's group, and which edges it has in which direction
        "parent": ("a", edges, []),
        "child": ("a", [], edges[3:]),
        "begot": ("a", edges[:-3], []),
        "married": ("b", edges, edges[5:]),
        "near": ("c", edges[:150], edges[:60]),
        "likes": ("d", edges[100:], edges[100:140]),
        "envies": (None, edges[::2], edges[::4]),
    }
    facts = [("near", f"{rdf}type", f"{owl}SymmetricProperty")]
    for relation, (_, forward, backward) in groups.items():
        facts += [(h, relation, t) for h, t in forward] + [(t, relation, h) for h, t in backward]
    data = split({"triples": {"path": facts, "symmetric": "likes"}}, by=by, test=0.3)["triples"]
    places = defaultdict(set)
    for part in data.splits:
        for head, relation, tail in rows(data, part):
            places[groups.get(relation, "x")[0], frozenset((head, tail))].add(part)
    assert {group for (group, _), parts in places.items() if len(parts) > 1} == {None}
    assert pairs(data, "train") & pairs(data, "test")


def test_by_entity_holds_out_most_facts_of_a_few_users():
    data = split({"ratings": {"path": planted.ratings()}}, by="entity", valid=0, test=0.2)[
        "ratings"
    ]
    held = Counter(row[0] for row in rows(data, "test"))
    assert 0.6 * 9 < np.mean([*held.values()]) < 0.9 * 9
    assert held.keys() <= {row[0] for row in rows(data, "train")}


@pytest.mark.parametrize("adapter", ["triples", "graph", "text"])
def test_latest_splits_anything_with_a_time(write, adapter):
    header, events = {
        "triples": (("head", "relation", "tail"), planted.graph()),
        "graph": (("source", "target"), planted.edges()),
        "text": (("text", "label"), planted.texts()),
    }[adapter]
    dated = [(*row, f"2024-03-{i * 5 % 28 + 1:02}") for i, row in enumerate(events)]
    path = write("dated.tsv", planted.table([(*header, "Date"), *dated]))
    data = split({adapter: {"path": path}}, by="latest", valid=0.1, test=0.1)[adapter]
    train, valid, test = (data.splits[part].time for part in ("train", "valid", "test"))
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert 0.1 <= len(test) / len(events) < 0.15
    with pytest.raises(StarflowError, match="needs a time"):
        split({adapter: {"path": events}}, by="latest", optional=True)


def test_real_events_are_split_by_time(shared):
    path = shared / "data/icews18-part/events.tsv.gz"
    splits = split({"triples": {"path": path}}, by="latest")["triples"].splits
    assert splits["train"].time.max() < splits["valid"].time.min() < splits["test"].time.min()


def test_a_search_task_holds_out_whole_documents():
    asked = [(f"question {i}", f"the long answer that has number {i % 40}") for i in range(200)]
    data = split({"text": {"path": asked, "columns": ["text", "label"]}}, test=0.2)["text"]
    train, test = ({*data.table(part)["label"].to_pylist()} for part in ("train", "test"))
    assert (len(test), len(train & test)) == (8, 0)


@pytest.mark.parametrize(
    ("adapter", "given"),
    [("triples", planted.graph()), ("text", [(f"{t.title()}!", c) for t, c in planted.texts()])],
)
def test_the_run_folder_gets_the_rows_that_were_held_out(adapter, given):
    done = starflow.run({"steps": [{adapter: {"path": given}}, "split"]}, out="run")
    for part in ("valid", "test"):
        _, *lines = Path(f"run/split.{part}.tsv").read_text().splitlines()
        assert len(lines) == len(done.data[adapter].splits[part])
        assert {tuple(line.split("\t")) for line in lines} <= set(given)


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

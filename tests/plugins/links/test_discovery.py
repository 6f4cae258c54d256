import json

import numpy as np
import pytest

import planted
import starflow
from starflow import StarflowError
from starflow.data.names import as_names
from starflow.model.known import Links
from starflow_plugins.links.discover import Discover

WITHHELD = [(f"person{i}", "works_at", f"firm{i}") for i in range(5)]
STORED = [fact for fact in planted.graph() if fact not in WITHHELD]
TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"


def run(*steps, facts=STORED, before=()):
    return starflow.run(
        {"steps": [{"triples": {"path": facts}}, *before, {"train": planted.QUICK}, *steps]}
    )


def discovered(facts=STORED, **options):
    return run({"discover": options}, facts=facts).tables["discover"].to_pylist()


def triples(rows):
    return [(row["head"], row["relation"], row["tail"]) for row in rows]


def test_missing_facts_come_first_with_their_evidence():
    rows = discovered(relations="works_at", k=20)
    assert set(triples(rows[:5])) == set(WITHHELD)
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert all(h.startswith("person") and t.startswith("firm") for h, _, t in triples(rows))
    head, _, tail = triples(rows)[0]
    assert rows[0]["paths"][0].startswith(f"{head} ")
    assert f"-works_at-> {tail} (9" in rows[0]["paths"][0]
    assert rows[0]["similar"][0].endswith(f"-works_at-> {tail}")


def test_the_search_finds_what_scoring_every_pair_would():
    model, people = (
        run("rerank", "refit", before=["split"]).model,
        [f"person{i}" for i in range(120)],
    )
    task, known = model.tasks["triples"], model.known
    found = Discover(relations=["knows"], k=30, evidence=False).find(model)[0]
    rows = model.rows(as_names(people), None)[1]
    relation = model.vocabulary.row("relation", "knows")
    every = Links(np.repeat(rows, 120), np.full(120**2, relation, "i4"), np.tile(rows, 120))
    every = every.take(~known.holds(every))
    scores = task.score(every)

    assert found["score"].to_pylist() == pytest.approx(np.sort(scores)[::-1][:30], abs=1e-4)


def test_no_known_fact_is_offered_and_held_out_ones_are_counted():
    done = run("refit", {"discover": {"k": 300}}, before=["split"])
    assert not set(triples(done.tables["discover"].to_pylist())) & set(STORED)
    measures = done.metrics["tasks"]["discover"]["held out"]
    assert measures["found_at_cut_off"] > 0.4 * measures["held_out"]
    assert measures["share_of_top_300"] > 3 * measures["popularity_share"]


def test_entities_and_lists_narrow_the_search(write):
    assert all("person3" in fact for fact in triples(discovered(entities="person3", k=30)))
    rows = discovered(
        heads=["person1"],
        heads_file=write("heads.txt", "person2\n\n"),
        tails="firm2",
        relations="works_at",
    )
    assert triples(rows) == [WITHHELD[2], ("person1", "works_at", "firm2")]


def test_declared_types_bound_the_search():
    schema = [
        ("works_at", f"{RDFS}domain", "Worker"),
        ("Clerk", f"{RDFS}subClassOf", "Worker"),
        ("person0", TYPE, "Clerk"),
        ("person1", TYPE, "Child"),
    ]
    heads = {
        row["head"]
        for row in discovered(STORED + schema, relations="works_at", k=2000, evidence=False)
    }
    assert "person0" in heads
    assert "person1" not in heads
    assert {
        row["head"] for row in discovered(STORED + schema, relations="works_at", head_types="Child")
    } == {"person1"}


def test_a_planted_error_is_believed_least():
    wrong = ("person7", "lives_in", "town2")
    assert triples(
        discovered([*planted.graph(), wrong], doubtful=True, relations="lives_in", k=1)
    ) == [wrong]


def test_the_command(command, trained):
    result = command(
        "discover", trained.folder.path, "--relation", "knows", "-k", 3, "--format", "jsonl"
    )
    assert [json.loads(line)["relation"] for line in result.out.splitlines()] == ["knows"] * 3
    assert "held-out facts score as well" in result.err


def test_edges_of_a_network_are_discovered_once():
    steps = [{"graph": {"path": planted.edges()}}, "train", {"discover": {"k": 40}}]
    rows = starflow.run({"steps": steps}).tables["discover"].to_pylist()
    assert len({frozenset((row["head"], row["tail"])) for row in rows}) == 40
    assert all(row["head"][:2] == row["tail"][:2] for row in rows)


def test_calibrated_predictions_carry_probabilities():
    done = run("calibrate", "refit", before=[{"split": {"valid": 0.2, "test": 0.1}}])
    assert done.metrics["tasks"]["calibrate"]["test"]["accuracy"] > 0.85
    done.model.save("m.safetensors")
    model = starflow.load("m.safetensors")
    answers = [model.predict(head=head, relation=r, k=10) for head, r, _ in WITHHELD]
    assert [first.name for first, *_ in answers] == [tail for *_, tail in WITHHELD]
    true, *false = np.median([[each.probability for each in own] for own in answers], axis=0)
    assert true > 0.9 > max(false)
    assert min(false) < 0.5
    first = answers[0][0]
    assert model.predict(head="person0", relation="works_at", threshold=first.probability) == [
        first
    ]
    with pytest.raises(StarflowError, match="no validation split"):
        run("calibrate")


def test_a_filter_that_can_match_nothing_is_an_error(tmp_path):
    model = run().model
    (tmp_path / "none.txt").write_text("\n")
    with pytest.raises(StarflowError, match="allowed heads is empty"):
        Discover(heads_file=tmp_path / "none.txt").find(model)
    with pytest.raises(StarflowError, match="works_at"):
        Discover(entities="works_at").find(model)


def test_ratings_are_scored_under_their_own_headings():
    rows = [{"movieId": item, "userId": "u0"} for item in ("i0.1", "i1.1")]
    steps = [{"ratings": {"path": planted.ratings()}}, "train", {"score": {"facts": rows}}]
    done = starflow.run({"steps": steps})
    expected = done.model.score([("u0", "i0.1"), ("u0", "i1.1")])
    assert done.tables["score"]["score"].to_pylist() == pytest.approx(expected)


def test_a_threshold_filters_before_the_list_is_cut():
    model = run("calibrate", before=[{"split": {"valid": 0.2, "test": 0.1}}]).model
    every = Discover(k=2000, evidence=False).find(model)[0]["probability"].to_numpy()
    threshold = float(np.sort(every)[-31:-29].mean())
    found = Discover(k=30, threshold=threshold, evidence=False).find(model)[0]
    assert sorted(found["probability"].to_numpy()) == pytest.approx(np.sort(every)[-30:], abs=1e-5)


def test_newcomers_are_placed_by_facts_or_words(command):
    words = [(f"person{i}", f"born near river{i % 12}") for i in range(120)]
    model = run(before=[{"features": {"path": words}}]).model
    grown = model.extended(
        {"ann": "from river7"}, [("bo", "lives_in", "town9"), ("person9", "knows", "bo")]
    )
    assert grown.predict(head="ann", relation="works_at")[0].name == "firm7"
    assert grown.predict(head="bo", relation="works_at")[0].name == "firm9"
    assert "town9" not in [p.name for p in grown.predict(head="bo", relation="lives_in")]
    assert grown.predict(head="person0", relation="works_at")[0].name == "firm0"
    assert "ann" not in model.names()
    with pytest.raises(StarflowError, match="no known word"):
        model.extended({"cy": "zzz"})
    model.save("m.safetensors")
    for placing in (["--describe", "river3"], ["--fact", "di", "lives_in", "town3"]):
        assert (
            "firm3"
            in command(
                "predict",
                "m.safetensors",
                "--head",
                "di",
                "--relation",
                "works_at",
                "-k",
                1,
                *placing,
            ).out
        )


def test_the_audit_flags_relations_that_give_each_other_away():
    graph = planted.graph()
    inverse = [(t, "home_of", h) for h, r, t in graph if r == "lives_in"]
    copies = [(h, "employed_by", t) for h, r, t in graph if r == "works_at"]
    adapter = {
        "train": graph + inverse[10:] + copies + graph[:3],
        "test": inverse[:10] + graph[2:3] * 2,
    }
    found = starflow.run({"steps": [{"triples": adapter}, "audit"]}).metrics["audit"]["triples"]
    assert [each["relations"] for each in found["inverse"]] == [["home_of", "lives_in"]]
    assert [each["relations"] for each in found["duplicate"]] == [["employed_by", "works_at"]]
    assert (found["repeats"], found["overlap"]["test"]["repeats"]) == (4, 1)
    assert found["given_away"]["test"] == pytest.approx(10 / 11)


def test_an_ontology_in_options_steers_a_saved_model():
    ontology = {"functional": "works_at", "symmetric": "knows"}
    starflow.train("triples", STORED, ontology=ontology, rerank=False, **planted.QUICK).save("m")
    model = starflow.load("m")
    found = Discover(relations=["works_at"], evidence=False).find(model)[0].to_pylist()
    assert sorted(triples(found)) == WITHHELD
    found = Discover(relations=["knows"], k=50, evidence=False).find(model)[0].to_pylist()
    assert len(found) == 50
    assert not {(t, r, h) for h, r, t in triples(found)} & set(STORED)
    with pytest.raises(StarflowError, match=r"no relation 'work_at'.*works_at"):
        starflow.train("triples", STORED, ontology={"functional": "work_at"})


@pytest.mark.parametrize("is_apart", [True, False])
def test_a_schema_steers_though_it_is_not_learned(write, is_apart):
    pytest.importorskip("pyoxigraph")
    facts = "".join(f"<ex:{h}> <ex:{r}> <ex:{t}> .\n" for h, r, t in STORED)
    schema = "<ex:works_at> a <http://www.w3.org/2002/07/owl#FunctionalProperty> ."
    if is_apart:
        data = {"path": write("facts.ttl", facts), "ontology": write("schema.ttl", schema)}
    else:
        data = {"path": write("both.ttl", facts + schema), "exclude": "rdf:type"}
    steps = [
        {"triples": data},
        {"train": planted.QUICK},
        {"discover": {"relations": "ex:works_at"}},
    ]
    done = starflow.run({"steps": steps})
    assert len(done.tables["discover"]) == len(WITHHELD)
    assert "ex:works_at" not in done.model.names()


def test_a_network_is_calibrated_against_listed_false_edges():
    nodes = sorted({node for edge in planted.edges() for node in edge[:2]})
    false = [(a, b) for a, b in zip(nodes, reversed(nodes), strict=True) if a[:2] < b[:2]]
    steps = [{"graph": {"path": planted.edges()}}, "split", "train"]
    done = starflow.run({"steps": [*steps, {"calibrate": {"false_valid": false}}]})
    assert done.metrics["tasks"]["calibrate"]["valid"]["false"] == len(false) > 0

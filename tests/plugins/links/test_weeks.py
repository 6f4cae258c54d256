"""A store that changes, and a curator who reviews its predictions."""

import csv
import pickle
from pathlib import Path

import pytest

import planted
import starflow
from starflow.data.holdout import Holdout

GRAPH = planted.graph()
WITHHELD = [(f"person{i}", "works_at", f"firm{i}") for i in range(5)]
STORED = [fact for fact in GRAPH if fact not in WITHHELD]
LIST = {"discover": {"k": 30, "evidence": False}}


def week(facts, out, start=None, steps=("calibrate", "refit", LIST), **options):
    train = {"start_from": start} if start else planted.QUICK
    first = [{"triples": {"path": facts, **options}}, "split", {"train": train}, "rerank"]
    return starflow.run({"steps": [*first, "evaluate", *steps]}, out=out)


def rows(table):
    return [(row["head"], row["relation"], row["tail"]) for row in table.to_pylist()]


def answers(model, head, relation):
    return [each.name for each in model.predict(head=head, relation=relation, k=1000)]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return week(STORED, tmp_path_factory.mktemp("first"))


def review(run, verdicts):
    """The run's list with these verdicts, saved as a European spreadsheet would."""
    with (run.folder.path / "discover.tsv").open() as file:
        listed = list(csv.DictReader(file, delimiter="\t"))
    assert {row["verdict"] for row in listed} == {""}
    with Path("reviewed.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, listed[0], delimiter=";")
        writer.writeheader()
        for row in listed:
            verdict = verdicts.get((row["head"], row["relation"], row["tail"]), "")
            writer.writerow(row | {"verdict": verdict, "score": row["score"].replace(".", ",")})
    return "reviewed.csv"


def test_verdicts_last_through_later_weeks(first):
    accepted, *rejected = rows(first.tables["discover"])[:6]
    verdicts = dict.fromkeys(rejected, "Rejected") | {accepted: "accepted"}
    second = week(STORED, "second", first.folder.path, decisions=review(first, verdicts))
    third = week(STORED, "third", "second")
    for run in (second, third):
        assert not verdicts.keys() & set(rows(run.tables["discover"]))
    grown = third.model.extended(facts=[("newcomer", "lives_in", "town3")])
    for model in (
        starflow.load("third"),
        pickle.loads(pickle.dumps(starflow.load("second"))),
        grown,
    ):
        for head, relation, tail in verdicts:
            assert tail not in answers(model, head, relation)
            assert not model.predict(head=head, relation=relation, among=[tail])
            assert head not in [p.name for p in model.predict(relation=relation, tail=tail, k=200)]
            assert relation not in [p.name for p in model.predict(head=head, tail=tail)]
    known = [third.model.explain(head=h, relation=r, tail=t).known for h, r, t in verdicts]
    assert known == [verdict == "accepted" for verdict in verdicts.values()]


def test_the_last_verdict_stands(read, write):
    lines = ["ex:a,r,'@b,accepted", "ex:a,r,c,rejected", "ex:a,r,'@b,rejected", "ex:a,r,c,accepted"]
    decisions = write("log.csv", "\n".join(["head,relation,tail,verdict", *lines]))
    facts = [("urn:a", "r", "d"), ("@b", "r", "c")]
    data = read("triples", facts, decisions=decisions, prefixes={"ex": "urn:"}).data
    assert rows(data.table()) == [*facts, ("urn:a", "r", "c")]
    assert rows(data.with_splits({"train": data.false_facts}).table()) == [("urn:a", "r", "@b")]


def test_a_loaded_model_heeds_the_decisions(first):
    best = rows(first.tables["discover"])[0]
    data = {"path": STORED, "decisions": review(first, {best: "no"})}
    run = starflow.run({"steps": [{"triples": data}, {"load": {"path": first.folder.path}}, LIST]})
    assert best not in rows(run.tables["discover"])
    assert run.metrics["discover"] == {"listed": 30, "new": 1}


def test_a_quiet_week_keeps_what_was_fitted_and_gives_no_figure(first):
    run = week(GRAPH, "second", first.folder.path)
    assert run.metrics["tasks"] == {}
    said = "\n".join(run.notes)
    for words in ("too few to measure", "kept the earlier one", "kept the earlier fit"):
        assert words in said
    assert run.model.tasks["triples"].is_reranked
    assert run.model.specs["triples"].calibration == first.model.specs["triples"].calibration
    before = {frozenset(fact) for fact in rows(first.tables["discover"])}
    table = run.tables["discover"]
    for fact, new in zip(rows(table), table["new"].to_pylist(), strict=True):
        assert new or frozenset(fact) in before
        assert not new or fact not in rows(first.tables["discover"])
    assert f"{sum(table['new'].to_pylist())} of 30 facts are new" in said


def test_a_busy_week_holds_out_only_new_facts(first):
    new = [fact for fact in planted.graph(people=156) if fact not in GRAPH and fact[1] != "knows"]
    new += [
        (f"person{i}", "knows", f"person{i - 12 * j}") for i in range(120, 156) for j in (1, 2, 3)
    ]
    run = week(STORED + new, None, first.folder.path, steps=["calibrate"])
    held = [fact for split in ("valid", "test") for fact in rows(run.data["triples"].table(split))]
    assert set(held) <= set(new)
    assert len(held) == len(new) // 2
    assert run.metrics["rerank"]["validation_facts"] == len(new) // 4


@pytest.mark.parametrize(
    ("new", "sizes"),
    [
        (99, {}),
        (100, {"test": 50}),
        (999, {"test": 499}),
        (1000, {"valid": 250, "test": 250}),
        (9000, {"valid": 500, "test": 500}),
    ],
)
def test_at_most_half_of_the_new_facts_are_held_out(new, sizes):
    assert Holdout().sizes(10_000, new) == sizes


def test_what_leaves_the_store_is_no_longer_known(first):
    gone = ("person20", "works_at", "firm8")
    left = [fact for fact in STORED if fact != gone and "person21" not in fact]
    run = week(left, "second", first.folder.path, steps=[LIST])
    assert f"{len(STORED) - len(left)} facts have left the data" in "\n".join(run.notes)
    model = starflow.load("second")
    assert answers(model, *gone[:2])[0] == gone[2]
    assert "person21" not in answers(model, "person9", "knows")
    assert not any("person21" in fact for fact in rows(run.tables["discover"]))
    # The vectors have learned it all the same, so it can never measure them.
    steps = [{"triples": {"train": left, "test": [gone]}}, {"load": {"path": "second"}}, "evaluate"]
    assert starflow.run({"steps": steps}).metrics["tasks"]["triples"]["test"]["queries"] == 0


def test_new_facts_alone_can_add_to_the_known_ones(first):
    options = {"start_from": first.folder.path, "keep_known": True, "rerank": False}
    model = starflow.train("triples", WITHHELD, **options)
    assert "firm8" not in answers(model, "person20", "works_at")
    assert "firm0" not in answers(model, "person0", "works_at")


def test_rejected_facts_lower_the_probabilities_of_their_like(first, write):
    likely = [fact for fact in GRAPH if fact[1] == "speaks"][:60]
    facts = [fact for fact in GRAPH if fact not in likely]
    decisions = write("no.tsv", planted.table([(*fact, "rejected") for fact in likely[:40]]))

    def probability(**options):
        steps = [{"triples": {"path": facts, **options}}, "split", {"train": planted.QUICK}]
        return (
            starflow.run({"steps": [*steps, "calibrate"]}).model.probabilities(likely[40:]).mean()
        )

    assert probability(decisions=decisions) < probability() - 0.2

import numpy as np
import pytest

import naive
import planted
import starflow
from starflow import StarflowError, machine

GRAPH = planted.graph()


def run(*steps, **options):
    return starflow.run({"steps": [{"triples": {"path": GRAPH}}, *steps]}, **options)


def test_the_seed_alone_decides_the_vectors(every_thread):
    models = [
        starflow.train("triples", GRAPH, dim=24, epochs=3, seed=s, threads=t)
        for s, t in [(1, 1), (1, 2), (1, 5), (2, 1)]
    ]
    same, _, _, other = vectors = [model.table.vectors.tobytes() for model in models]
    assert vectors == [same, same, same, other]
    assert same != other


@pytest.mark.parametrize("dim", [1, 7, 33])
def test_any_dim_is_saved_whole(dim):
    model = starflow.train("triples", GRAPH, dim=dim, epochs=2, preset="fast")
    model.save("model.safetensors")
    assert model.vectors().shape[1] == dim
    assert list(starflow.load("model.safetensors").score(GRAPH[:9])) == list(model.score(GRAPH[:9]))


@pytest.mark.parametrize(
    "options",
    [
        {"operator": "diagonal"},
        {"operator": "add", "similarity": "cosine"},
        {"loss": "hinge"},
        {"tables": "separate"},
        {"optimizer": "adagrad-row"},
        {"preset": "starspace", "epochs": 60, "learning_rate": 0.05},
    ],
)
def test_other_objectives_learn_without_further_settings(options):
    test = run("split", {"train": {"dim": 32} | options}, "evaluate").metrics["tasks"]["triples"][
        "test"
    ]
    assert test["hits@10"] > 0.8


@pytest.mark.parametrize("power", [0, 0.5])
@pytest.mark.parametrize("operator", ["add", "diagonal", "complex", "conjugate"])
def test_the_relation_loss_is_that_of_the_models_own_score(operator, power):
    """At a rate of nearly 0 the vectors stay, so the reported loss can be worked out from them."""
    still = {"dim": 6, "epochs": 1, "learning_rate": 1e-12, "init_scale": 1, "regularization": 0}
    alone = {"triples": {"weight": 0}, "triples/relations": {"weight": 1}}
    done = run({"train": still | {"operator": operator, "power": power, "tasks": alone}})
    model, losses = done.model, []
    entities = dict(zip(model.names(), model.vectors().astype(float), strict=True))
    relations = np.concatenate([model.vectors(namespace=n) for n in ("relation", "~reverse")])
    for head, relation, tail in GRAPH:
        row = model.names("relation").index(relation)
        for left, true, right in ((head, row, tail), (tail, row + 4, head)):
            scores = [
                naive.operate(operator, entities[left], r) @ entities[right] for r in relations
            ]
            scores = np.array(scores) / (2**power if operator == "add" else 1)
            losses.append(np.logaddexp.reduce(scores) - scores[true])
    assert done.metrics["training"]["history"][0]["loss"] == pytest.approx(
        np.mean(losses), rel=1e-3
    )


@pytest.mark.parametrize("options", [{"similarity": "cosine"}, {"tables": "separate"}])
def test_there_is_no_relation_loss_where_it_would_train_another_score(options):
    model = starflow.train("triples", GRAPH, **planted.QUICK | options)
    assert model.settings["tasks"]["triples/relations"]["weight"] == 0


def test_a_large_real_graph_is_learned_quickly(shared):
    steps = [{"triples": {"path": shared / "data/wordnet"}}, {"train": {"preset": "fast"}}]
    done = starflow.run({"steps": [*steps, {"evaluate": {"unseen": "miss"}}]})
    assert done.metrics["tasks"]["triples"]["test"]["mrr"] > 0.4


def test_training_stops_early_and_keeps_the_best_epoch(monkeypatch):
    scores, seen = iter([0.2, 0.5, 0.3, 0.3, 0.3]), []

    def validate(self, space, plan):
        seen.append(space.vectors.copy())
        return next(scores)

    monkeypatch.setattr("starflow.training.validation.Validation.__call__", validate)
    monkeypatch.setattr("starflow.training.in_memory._VALIDATION_SHARE", 100)
    done = run({"split": {"valid": 120}}, {"train": planted.QUICK})
    assert (done.metrics["training"]["epochs"], done.metrics["training"]["best_epoch"]) == (5, 2)
    assert np.array_equal(done.model.table.vectors, seen[1])


def test_a_lucky_epoch_on_a_few_validation_facts_does_not_end_training(monkeypatch):
    scores = iter([0.2, 0.4, 0.3, 0.3, 0.3, 0.3])
    monkeypatch.setattr("starflow.training.validation.Validation.__call__", lambda *_: next(scores))
    monkeypatch.setattr("starflow.training.in_memory._VALIDATION_SHARE", 100)
    done = run({"split": {"valid": 10}}, {"train": planted.QUICK | {"epochs": 6}})
    assert done.metrics["training"]["best_epoch"] == 6


def test_probes_choose_the_regularizer_with_or_without_validation():
    for steps in (["split"], []):
        done = run(*steps, {"train": {"dim": 16, "epochs": 9}})
        assert len(done.metrics["training"]["probes"]) >= 3
    assert done.metrics["training"]["examples"] >= 9 * 2 * len(GRAPH)  # carving cost it no fact
    assert "probes" not in run({"train": planted.QUICK}).metrics["training"]
    assert starflow.train("triples", [("a", "r", "b"), ("c", "r", "d")]).names() == [
        "a",
        "c",
        "b",
        "d",
    ]


@pytest.mark.parametrize("cheap", [np.inf, 0])
def test_refit_learns_the_held_out_facts_and_keeps_the_metrics(monkeypatch, cheap):
    monkeypatch.setattr("starflow.training.fit._CHEAP_WORK", cheap)
    extra = [("person0", "speaks", "language3"), ("newcomer", "lives_in", "town3")]
    steps = [{"triples": {"train": GRAPH, "test": extra}}, {"train": planted.QUICK}, "evaluate"]
    before, after = (starflow.run({"steps": s}) for s in (steps, [*steps, "refit"]))
    assert after.metrics["tasks"] == before.metrics["tasks"]
    assert after.model.score(extra[:1]) > before.model.score(extra[:1]) + 1
    assert (
        after.model.predict(head="newcomer", relation="lives_in", keep_known=True)[0].name
        == "town3"
    )


@pytest.mark.parametrize(
    "options", [{"learning_rate": 1e30}, {"learning_rate": 1e38, "optimizer": "sgd"}]
)
def test_overflow_names_its_epoch_and_saves_nothing(tmp_path, options):
    with pytest.raises(StarflowError, match="overflowed in epoch 1; lower `learning_rate`"):
        run({"train": {"dim": 8} | options}, out="a/b")
    assert not list(tmp_path.iterdir())


def test_a_run_that_cannot_fit_says_what_to_change(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 1e6)
    with pytest.raises(StarflowError, match=r"needs about .* GB.*lower `dim`"):
        run({"train": {"dim": 4096, "partitions": 1}})


def test_a_start_from_a_model_keeps_its_names_and_can_freeze_them(trained):
    new = [
        ("newcomer", "lives_in", "town3"),
        *(("newcomer", "knows", f"person{i}") for i in (3, 15, 27)),
    ]
    start = {"start_from": trained.folder.path}
    grown = starflow.train("triples", GRAPH + new, **start)
    assert grown.settings["epochs"] < trained.model.settings["epochs"]
    assert grown.predict(head="newcomer", relation="works_at")[0].name == "firm3"
    frozen = starflow.train("triples", new, freeze=True, epochs=30, **start)
    assert np.array_equal(frozen.vectors(trained.model.names()), trained.model.vectors())
    assert frozen.predict(head="newcomer", relation="works_at")[0].name == "firm3"
    assert "firm3" not in [p.name for p in frozen.predict(head="person3", relation="works_at")]


def test_facts_that_the_earlier_model_learned_do_not_count(trained, caplog):
    learned, held = (
        [tuple(r.values()) for r in trained.data["triples"].table(s).to_pylist()]
        for s in ("train", "test")
    )
    steps = [
        {"triples": {"train": learned[20:], "test": learned[:20] + held}},
        {"train": {"start_from": trained.folder.path}},
        "evaluate",
    ]
    assert starflow.run({"steps": steps}).metrics["tasks"]["triples"]["test"]["queries"] == 2 * len(
        held
    )
    assert "20 test facts were trained on" in caplog.text


def test_a_start_from_bare_vectors(write):
    write("vectors.txt", "2 2\nperson0 3 4\nstranger 1 1\n")
    model = starflow.train("triples", GRAPH, start_from="vectors.txt", freeze=True, epochs=2)
    assert model.vectors(["person0"]).tolist() == [[3, 4]]
    assert "stranger" not in model.names()
    with pytest.raises(StarflowError, match="leave `dim` out"):
        starflow.train("triples", GRAPH, start_from="vectors.txt", dim=8)


@pytest.mark.parametrize("partitions", [1, 2])
def test_relations_that_start_as_the_identity_learn_a_sparse_graph_sooner(partitions):
    random = np.random.default_rng(0)
    heads = np.arange(5000).repeat(4)
    tails = random.integers(100, size=len(heads)) * 50 + heads % 50
    facts = list(zip(heads, random.integers(8, size=len(heads)), tails, strict=True))

    def mean_rank(identity):
        train = {"preset": "fast", "epochs": 2, "learning_rate": 0.1, "partitions": partitions}
        steps = [{"triples": {"path": facts}}, "split", {"train": train | identity}, "evaluate"]
        return starflow.run({"steps": steps}).metrics["tasks"]["triples"]["test"]["mean_rank"]

    assert mean_rank({"init_identity": 1}) < mean_rank({}) / 4

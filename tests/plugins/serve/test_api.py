import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import validate

import starflow
from starflow_plugins.serve.questions import MOST_BYTES
from starflow_plugins.serve.served import Watched

FACT = {"head": "person1", "relation": "lives_in", "tail": "town1"}
QUERY = {"head": "person1", "relation": "knows"}


def answers(predictions):
    return {"answers": [pytest.approx(each._asdict(), abs=1e-5) for each in predictions]}


def test_a_vector_gets_its_label(serve):
    model = starflow.train(
        "text", [([1.0, i / 9], "a") for i in range(9)] + [([-1.0, 0.5], "b")] * 9
    )
    model.save("m.safetensors")
    client, query = serve(Path("m.safetensors")), {"vector": [-1.0, 0.4]}
    expected = answers(model.predict(**query))
    assert client.post("/predict", json=query).json() == expected
    assert (
        client.post("/predict_many", json={"queries": [query] * 2}).json()["results"]
        == [expected] * 2
    )
    wrong = client.post("/predict_many", json={"queries": [query, {"vector": [1.0]}]})
    assert ["error" in result for result in wrong.json()["results"]] == [False, True]


def test_replies_equal_pythons(serve, graph_run):
    client, model = serve(graph_run), starflow.load(graph_run)

    def ask(path, **body):
        return client.post(path, json=body).raise_for_status().json()

    for query in (
        QUERY,
        QUERY | {"keep_known": True, "k": 3},
        {"head": "person1", "tail": "town2"},
    ):
        assert ask("/predict", **query) == answers(model.predict(**query))
    facts = [list(FACT.values()), ["person2", "knows", "person8"]]
    assert ask("/score", facts=facts) == {
        "scores": model.score(facts).tolist(),
        "probabilities": model.probabilities(facts).tolist(),
    }
    assert ask("/explain", **FACT) == json.loads(json.dumps(model.explain(**FACT).as_json()))
    assert ask("/neighbors", name="town1", k=4) == answers(model.neighbors("town1", 4))
    assert ask("/embed", names=["town1"]) == {"vectors": model.vectors(["town1"]).tolist()}
    assert client.get("/health").json() == {"status": "ok"}


def test_queries_ranked_together_get_the_replies_that_they_would_alone(serve, graph_run):
    client, model = serve(graph_run), starflow.load(graph_run)
    queries = [
        {end: f"person{i}", "relation": "knows"} for i in range(20) for end in ("head", "tail")
    ]
    expected = [answers(model.predict(**query)) for query in queries]
    assert client.post("/predict_many", json={"queries": queries}).json()["results"] == expected

    queries.append(QUERY | {"head": "persom1"})
    with pytest.raises(starflow.StarflowError, match="did you mean") as refusal:
        model.predict(**queries[-1])
    expected.append({"error": str(refusal.value)})
    assert client.post("/predict_many", json={"queries": queries}).json()["results"] == expected
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda query: client.post("/predict", json=query), queries))
    assert [reply.json() for reply in replies] == expected
    assert [reply.status_code for reply in replies] == [200] * 40 + [400]


def test_texts_and_baskets(serve, text_run, ratings_run):
    texts = [{"text": "t1w1 t1w2"}, {"text": "nothing known"}, {"text": "t2w1"}]
    baskets = [{"items": ["i1.1", "i1.2"]}, {"items": ["i2.1"]}, {"user": "u1"}, {"user": "u2"}]
    for run, queries in ((text_run, texts), (ratings_run, baskets)):
        results = serve(run).post("/predict_many", json={"queries": queries}).json()["results"]
        assert results == [answers(starflow.load(run).predict(**query)) for query in queries]
    strangers = {"queries": [{"user": "u1"}, {"user": "nobody"}], "among": ["i1.1", "i2.1"]}
    known, new = serve(ratings_run).post("/predict_many", json=strangers).json()["results"]
    assert "note" not in known and "unknown user 'nobody'" in new["note"]
    assert {answer["name"] for answer in new["answers"]} == {"i1.1", "i2.1"}
    vectors = serve(text_run).post("/embed", json={"texts": ["t1w1"]}).json()["vectors"]
    assert vectors == starflow.load(text_run).embed(["t1w1"]).tolist()


@pytest.mark.parametrize("run", ["graph_run", "plain_run", "network_run"])
def test_an_entitys_predicted_facts_are_new_and_in_order(run, request, serve):
    folder, entity = request.getfixturevalue(run), "n0.1" if run == "network_run" else "person1"
    client, model = serve(folder), starflow.load(folder)
    known = client.post("/facts", json={"entity": entity}).json()["facts"]
    facts = client.post("/discover", json={"entity": entity, "k": 8}).json()["facts"]
    assert known and len(facts) == 8
    assert sorted(facts, key=lambda fact: -fact["score"]) == facts
    for fact in [*known, *facts]:
        names = {role: fact[role]["name"] for role in FACT if fact[role]}
        assert entity in names.values() and model.explain(**names).known == (fact in known)


def test_a_mistake_is_explained(serve, graph_run):
    client = serve(graph_run)
    many = {"queries": [QUERY] * 101, "k": 1000}
    for path, body, status, message in [
        (
            "/predict",
            json.dumps(QUERY | {"k": 1001}),
            400,
            "k: should be less than or equal to 1000",
        ),
        ("/predict", '{"haed": "x"}', 400, "did you mean head"),
        ("/predict", "{}", 400, "give two of head, relation and tail"),
        ("/predict", '{"head": "\\ud800"}', 400, "not JSON"),
        ("/predict", "[" * 10_000, 400, "not JSON"),
        ("/predict", "[]", 400, "a JSON object"),
        ("/predict", " " * (MOST_BYTES + 1), 413, "limit of 4,194,304 bytes"),
        ("/predict_many", json.dumps(many), 400, "limit of 100,000"),
        ("/embed", "{}", 400, "either `texts` or `names`"),
        ("/guess", "{}", 404, "/openapi.json"),
    ]:
        reply = client.post(path, content=body)
        assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text


@pytest.mark.parametrize("run", ["graph_run", "text_run", "ratings_run", "network_run"])
def test_requests_made_from_the_description_get_the_replies_described(
    run, request, serve, tmp_path
):
    client = serve(request.getfixturevalue(run), decisions=tmp_path / "decisions.tsv")
    described = client.get("/openapi.json").json()
    names = ["person1", "town1", "knows", "u1", "i1.1", "n0.1", "n0.2", "t1w1", "label", "triples"]

    def schema(part, **changes):
        found = part["content"]["application/json"]["schema"]
        return found | {"components": described["components"]} | changes

    def with_real_names(value, data):
        if isinstance(value, list):
            return [with_real_names(each, data) for each in value]
        if isinstance(value, dict):
            return {key: with_real_names(each, data) for key, each in value.items()}
        return data.draw(st.sampled_from([*names, value])) if isinstance(value, str) else value

    posts = {path: item["post"] for path, item in described["paths"].items() if "post" in item}
    right = {path: from_schema(schema(post["requestBody"])) for path, post in posts.items()}
    junk = st.sampled_from([None, True, -1, 1e308, 2**70, "", "\0", [], [[]], [None], {}, {"": 1}])

    @settings(max_examples=25, phases=[Phase.generate])
    @given(st.sampled_from(list(posts)), st.booleans(), st.data())
    def check(path, is_wrong, data):
        body = with_real_names(data.draw(right[path]), data)
        if is_wrong:
            options = list(schema(posts[path]["requestBody"])["properties"])
            body[data.draw(st.sampled_from(options))] = data.draw(junk)
        reply = client.post(path, json=body)
        assert reply.status_code in (200, 400)
        validate(reply.json(), schema(posts[path]["responses"]["4XX" if reply.is_error else "200"]))

    check()
    assert {"/predict", "/predict_many", "/score", "/explain", "/neighbors", "/embed"} < set(posts)
    validate(
        client.get("/model").json(), schema(described["paths"]["/model"]["get"]["responses"]["200"])
    )


def test_other_sites_are_refused(serve, graph_run):
    client = serve(graph_run)

    def status(**headers):
        return client.post("/predict", json=QUERY, headers=headers).status_code

    assert status(Host="localhost:1") == status(Host="[::1]:1") == 200
    assert status(Origin=str(client.base_url)) == 200
    assert status(Host="example.org") == status(Host="127.0.0.1.example.org") == 403
    assert status(Origin="https://example.org") == status(Origin="null") == 403


def test_a_token_is_checked(serve, graph_run):
    client = serve(graph_run, "a-secret-of-some-length")
    right = {"Authorization": "Bearer a-secret-of-some-length", "Host": "example.org"}
    assert client.post("/predict", json=QUERY, headers=right).status_code == 200
    for wrong in ({}, {"Authorization": "Bearer a"}, {"Authorization": b"\xff"}):
        assert client.post("/predict", json=QUERY, headers=wrong).status_code == 401
    assert (client.get("/model").status_code, client.get("/health").status_code) == (401, 200)


@pytest.mark.parametrize("token", ["", "short"])
def test_only_loopback_needs_no_token(token, command, graph_run, monkeypatch):
    monkeypatch.setenv("STARFLOW_TOKEN", token)
    monkeypatch.delattr("socket.create_server")
    assert "STARFLOW_TOKEN" in command("serve", graph_run, "--host", "0.0.0.0", status=2).err


def test_a_missing_extra_is_named(command, graph_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "needs the extra `serve`" in command("serve", graph_run, status=2).err


def test_the_command_serves_until_interrupted(graph_run, command):
    words = [sys.executable, "-m", "starflow", "serve", graph_run, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, port = re.search(r"(http://127.0.0.1:(\d+))/", server.stderr.readline()).groups()
            assert httpx.post(f"{url}/predict", json=QUERY, trust_env=False, timeout=60).is_success
            assert "another --port" in command("serve", graph_run, "--port", port, status=2).err
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.wait(), server.stderr.read()) == (0, "")


def test_a_new_run_is_taken_up_without_losing_a_request(serve, facts, monkeypatch, tmp_path):
    monkeypatch.setattr("starflow_plugins.serve.app.POLL_SECONDS", 0.01)

    def run(seed):
        steps = [{"triples": {"path": facts}}, {"train": {"preset": "fast", "epochs": 2}}]
        done = starflow.run({"seed": seed, "steps": steps}, out="run", overwrite=True)
        return answers(done.model.predict(**QUERY))

    old, client, finished = run(0), serve(tmp_path / "run"), threading.Event()

    def ask_until_it_changes():
        while (reply := client.post("/predict", json=QUERY).json()) == old:
            if finished.is_set():
                break
        return reply

    with ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(ask_until_it_changes) for _ in range(2)]
        try:
            new = run(1)
            assert [each.result(120) for each in asking] == [new, new]
        finally:
            finished.set()


def test_a_damaged_model_does_not_replace_a_whole_one(graph_run, text_run, tmp_path, caplog):
    folder = shutil.copytree(graph_run, tmp_path / "run")
    watched = Watched(folder)
    first = watched.current
    shutil.copy(text_run / "model.safetensors", folder)
    watched.refresh(), watched.refresh()
    assert watched.current is first and "still serving the earlier model" in caplog.text
    shutil.copytree(text_run, folder, dirs_exist_ok=True)
    watched.refresh(), watched.refresh()
    assert list(watched.current.model.specs) == ["text"]

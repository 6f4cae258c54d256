from collections import Counter

import numpy as np
import pytest

import planted
import starflow

RATINGS = planted.ratings()


@pytest.fixture(scope="module", params=["id", "items"])
def model(request):
    return starflow.train("ratings", RATINGS, users=request.param, dim=32, epochs=40)


def tastes(answers):
    return {answer.name[:2] for answer in answers}


def test_a_new_users_vector_is_a_newton_step_from_the_average_user():
    model = starflow.train("ratings", RATINGS, dim=16, epochs=20)
    users, items = (model.vectors(namespace=each).astype(float) for each in ("user", "item"))
    odds, covariance = np.exp(items @ users.mean(axis=0)), np.cov(users.T, bias=True)
    prior = 2.5 * (covariance + np.eye(16) * np.trace(covariance) / 16)
    hessian = np.linalg.inv(prior) + 2 * np.cov(items.T, aweights=odds, bias=True)
    gradient = (model.vectors(["i0.1", "i2.2"]) - np.average(items, 0, odds)).sum(axis=0)
    vector = users.mean(axis=0) + np.linalg.solve(hessian, gradient)
    for answer in model.predict(items=["i0.1", "i2.2"]):
        assert answer.score == pytest.approx(model.vectors([answer.name])[0] @ vector, abs=1e-3)


def test_an_unknown_item_is_passed_over_with_a_note(model):
    answers = model.predict(items=["i2.1", "stray"], k=5)
    assert answers == model.predict(items=["i2.1"], k=5) and tastes(answers) == {"i2"}
    assert answers[0].note == "unknown item 'stray'"


@pytest.mark.parametrize("query", [{"user": "stray"}, {"items": ["stray"]}, {"items": []}])
def test_a_user_with_nothing_known_gets_popular_items(model, query):
    likes = Counter(item for _, item, stars in RATINGS if stars == 5)
    answers = model.predict(**query, k=4)
    assert [likes[a.name] for a in answers] == [count for _, count in likes.most_common(4)]
    assert all(a.score == likes[a.name] and "most popular" in a.note for a in answers)


def test_only_the_unknown_user_of_a_table_is_marked(model):
    found = model.predict_many(["u1", "stray", "u2"], k=1).to_pydict()
    assert found["note"] == [None, "unknown user 'stray'; these are the most popular", None]
    assert found["name"][2] == model.predict(user="u2")[0].name


def test_fresh_items_add_to_what_a_known_user_likes(model):
    rated = [item for user, item, _ in RATINGS if user == "u0"]
    usual, again = model.predict(user="u0", k=4), model.predict(user="u0", items=rated[:2], k=4)
    assert [a.name for a in again] == [a.name for a in usual]
    fresh = [f"i2.{i}" for i in range(8)]
    answers = model.predict(user="u0", items=fresh, k=8)
    assert tastes(answers) == {"i0", "i2"} and not {a.name for a in answers} & {*rated, *fresh}

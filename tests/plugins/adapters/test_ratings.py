import numpy as np
import pytest
import scipy.sparse

import planted
import starflow
from starflow import StarflowError

RATINGS = planted.ratings()


def liked(found):
    return [row["tail"] for row in found.data.table().to_pylist() if row.get("weight", 1)]


@pytest.mark.parametrize(
    "content",
    [
        "userId,movieId,rating,timestamp\nu1,i1,4.5,964982703\nu1,i2,3,964982704\nu2,i3,5,964982705\n",
        "u1::i1::4.5::964982703\nu1::i2::3::964982704\nu2::i3::5::964982705\n",
        "u1;i1;4,5\nu1;i2;3,0\nu2;i3;5,0\n",
        "Ratings\nRATING;Movie Name;MovieID;User\n4,5;x;i1;u1\n3;y;i2;u1\n5;z;i3;u2\n",
        "u1\ti1\t9\nu1\ti2\t6\nu2\ti3\t10\n",
        "u1,i1,90\nu1,i2,40\nu2,i3,100\n",
        "user,item,liked\nu1,i1,TRUE\nu1,i2,FALSE\nu2,i3,TRUE\n",
        "u1 i1 1\nu1 i2 0\nu2 i3 1\n",
        "userID\tartistID\tweight\nu1\ti1\t3\nu2\ti3\t1\n",
        "u1,i1\nu2,i3\n",
        "u1,i1,2024-01-05\nu2,i3,2024-01-06\n",
    ],
)
def test_what_counts_as_liked(read, write, content):
    assert liked(read("ratings", write("r.dat", content))) == ["i1", "i3"]


def test_the_threshold_is_printed_and_can_be_set(read):
    assert "a rating of 4 or more counts as liked" in read("ratings", RATINGS).notes
    assert len(liked(read("ratings", RATINGS, threshold=2))) == len(RATINGS)


def test_a_rating_that_is_no_number_names_its_line(read, write):
    with pytest.raises(StarflowError, match="line 2: the rating 'nan' is not a number"):
        read("ratings", write("r.csv", "u1,i1,4\nu1,i2,nan\n"))


@pytest.mark.parametrize(
    ("dates", "options"),
    [
        (["2024-02-01", "2024-01-13T10:00:00Z"], {}),
        (["01/02/2024", "13/01/2024"], {}),
        (["2/1/2024 9:05", "1/13/2024 10:00"], {}),
        (["01.02.2024", "13.01.2024"], {}),
        (["1 Feb 2024", "13 Jan 2024"], {}),
        (["01/02/2024", "02/01/2024"], {"time_format": "%d/%m/%Y"}),
    ],
)
def test_dates(read, dates, options):
    times = (
        read("ratings", {"user": ["u", "u"], "item": ["a", "b"], "date": dates}, **options)
        .data.splits["train"]
        .time
    )
    assert 0 < times[0] - times[1] < 31 * 86400


def test_ambiguous_dates_are_not_guessed(read):
    found = read(
        "ratings", {"user": ["u", "u"], "item": ["a", "b"], "date": ["01/02/2024", "02/01/2024"]}
    )
    assert found.data.splits["train"].time is None
    assert "set `time_format`" in found.notes[-1]


def test_a_sparse_matrix(read):
    assert liked(read("ratings", scipy.sparse.csr_array(np.array([[0, 5, 2], [4, 0, 0]])))) == [
        "1",
        "0",
    ]


@pytest.mark.parametrize("users", ["id", "items"])
def test_every_user_gets_unrated_items_of_their_taste(users):
    steps = [{"ratings": {"path": RATINGS, "users": users}}, "train", {"predict": {"k": 40}}]
    done = starflow.run({"steps": steps})
    rows = done.tables["predict"].to_pylist()
    assert len({row["user"] for row in rows}) == 80
    assert not {(row["user"], row["name"]) for row in rows} & {row[:2] for row in RATINGS}
    assert all(row["name"][1] == str(int(row["user"][1:]) % 4) for row in rows if row["rank"] < 4)
    assert {p.name[:2] for p in done.model.predict(items=["i2.0", "i2.1"], k=10)} == {"i2"}


def test_a_user_who_has_every_item():
    model = starflow.train("ratings", [("u", "a"), ("u", "b"), ("v", "a")], loss="hinge")
    assert model.predict(user="u") == []


def test_new_items_are_recommended_by_their_tags():
    items = [
        (f"i{t}.{j}", f"Film {t}{j}", f"genre{t}|film")
        for t in range(4)
        for j in [*range(12), "new"]
    ]
    table = [dict(zip(("movieId", "title", "genres"), item, strict=True)) for item in items]
    model = starflow.run(
        {"steps": [{"ratings": {"path": RATINGS}}, {"features": {"path": table}}, "train"]}
    ).model
    assert ("i1.new", "Film 1new") in [(p.name, p.label) for p in model.predict(user="u1", k=5)]


def test_tasks_share_one_space():
    friends = [(f"u{i}", f"u{(i + 4 * step) % 80}") for i in range(80) for step in (1, 2, 3)]
    friends += [("loner", "u1"), ("loner", "u5"), ("loner", "u9")]
    steps = [
        {"ratings": {"path": RATINGS}},
        {"graph": {"path": friends, "namespace": "user"}},
        "split",
    ]
    done = starflow.run(
        {"steps": [*steps, {"train": {"tasks": {"graph": {"weight": 0.5}}}}, "evaluate"]}
    )
    assert done.metrics["tasks"].keys() == {"ratings", "graph"}
    assert {p.name[:2] for p in done.model.predict(user="loner", k=5)} == {"i1"}


def test_an_unfamiliar_column_of_numbers_is_not_passed_over(read, write):
    write("r.csv", "user_id,product_id,how_good\nu1,i1,5\nu1,i2,1\n")
    with pytest.raises(StarflowError, match="cannot tell if how_good is a rating"):
        read("ratings", "r.csv")
    assert liked(read("ratings", "r.csv", columns={"rating": "how_good"})) == ["i1"]
    found = read("ratings", "r.csv", columns=["user_id", "product_id"])
    assert liked(found) == ["i1", "i2"]
    assert "columns that are not used: how_good" in found.notes


def test_ids_that_became_floats_are_the_same_ids():
    model = starflow.train("ratings", np.array([[1, 10, 4.5], [1, 11, 5], [2, 10, 4.5]]))
    assert [p.name for p in model.predict(user=2) + model.predict(user=np.float32(2))] == [
        "11",
        "11",
    ]


@pytest.mark.parametrize(
    ("values", "threshold"),
    [
        ([0.1, 0.4, 0.8, 1], 0.7),
        ([1, 2, 3, 4], 3),
        ([1] * 40 + [2, 3, 4, 5], 4),
        ([-1] + [1, 2, 3, 4, 5] * 10, 4),
        ([0] * 40 + [4, 6, 8, 10], 7),
        ([-2, -1, 1, 2], 1),
    ],
)
def test_the_threshold_follows_the_scale(read, values, threshold):
    found = read("ratings", {"user": range(len(values)), "item": values, "rating": values})
    assert f"a rating of {threshold} or more counts as liked" in found.notes


def test_the_latest_rating_counts(read, write):
    write("r.csv", "user,item,rating,time\nu,a,1,20\nu,a,5,10\nu,b,1,10\nu,b,5,20\n")
    assert liked(read("ratings", "r.csv")) == ["b"]
    assert liked(read("ratings", [("u", "a", 5), ("u", "a", 2), ("v", "b", 2), ("v", "b", 5)])) == [
        "b"
    ]

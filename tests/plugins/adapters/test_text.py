import json
import unicodedata

import numpy as np
import pandas as pd
import pytest

import planted
import starflow
from starflow import StarflowError, Tokenizer
from starflow.data.names import as_names

ROWS = [("ripe pear, sweet", "fruit"), ('a "green" leek', "veg"), ("sour lime", "fruit")]
FASTTEXT = [f"__label__{label} {text}" for text, label in planted.texts()]


def records(found):
    train = found.data.splits["train"]
    return [bags.to_arrow().to_pylist() for bags in (train.inputs, train.members)]


def result(adapter, **split):
    steps = [{"text": adapter}, {"split": split}, "train", "evaluate"]
    return starflow.run({"steps": steps}).metrics["tasks"]["text"]["test"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "".join(f"{text} __label__{label}\r\n\r\n" for text, label in ROWS)),
        ("a.csv", pd.DataFrame(ROWS, columns=["Review", "Category"]).to_csv()),
        (
            "a.csv",
            "My reviews;\n"
            + pd.DataFrame(ROWS, columns=["text", "label"]).to_csv(sep=";", index=False),
        ),
        ("a.csv", pd.DataFrame(ROWS).to_csv(header=False, index=False)),
        (
            "a.csv",
            'label,title,body\nfruit,ripe,"pear,\nsweet"\nveg,a,"""green"" leek"\n'
            "fruit,,sour lime\n",
        ),
        ("a.tsv", planted.table([row[::-1] for row in ROWS])),
        ("a.txt", planted.table(ROWS)),
        ("a.txt", "".join(f"__label__{b}\xa0{a}\n".replace('"', "“") for a, b in ROWS)),
        (
            "a.jsonl",
            "".join(
                json.dumps({"id": 1, "text": text, "labels": [label]}) + "\n"
                for text, label in ROWS
            ),
        ),
    ],
)
def test_each_format_gives_the_same_records(read, write, name, content):
    assert records(read("text", write(name, content))) == records(read("text", ROWS))
    assert records(read("text", ROWS))[0][0] == ["ripe", "pear", ",", "sweet"]


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_texts_with_their_labels(read, kind):
    columns = tuple(map(kind, zip(*ROWS, strict=True)))
    assert records(read("text", columns)) == records(read("text", ROWS))


def test_a_quoted_field_of_many_lines_is_one_row(read, write):
    long = "\n".join(f"line, {i}" for i in range(1100))
    assert read("text", write("a.csv", f'text,label\n"{long}",x\nshort,y\n')).used == {"train": 2}


def test_a_plugins_texts_are_tokenised_as_queries_are():
    data = starflow.Records([("Cold soup!", ["bad"]), (["Hot"], ["good"])], tokenizer=Tokenizer())
    assert data.splits["train"].inputs.to_arrow().to_pylist() == [["cold", "soup", "!"], ["hot"]]
    described = starflow.Features.of({"Alien": "In Space"}, tokenizer=Tokenizer())
    assert described.bags.to_arrow().to_pylist() == [["in", "space"]]


@pytest.mark.parametrize(
    "texts",
    [
        ["a ripe pear, very sweet", "a green leek, quite sour"],
        ["pear, lime, and more of them", "a leek", "sour; green"],
        ["sweet,ripe pear"],
    ],
)
def test_queries_one_a_line_keep_their_commas(command, write, texts):
    starflow.train("text", ROWS).save("m.safetensors")
    queries = ["--queries", write("q.csv", "\n".join(texts)), "-k", 1, "--format", "jsonl"]
    out = command("predict", "m.safetensors", *queries).out
    assert [json.loads(line)["text"] for line in out.splitlines()] == texts


def test_a_stray_quote_never_joins_rows(read, write):
    assert (
        len(
            records(
                read("text", write("a.tsv", 'x\t"big one here\ny\ta disc of 7"\nx\tmore of it\n'))
            )[1]
        )
        == 3
    )


@pytest.mark.parametrize(
    ("options", "text", "tokens"),
    [
        ({}, "Don't STRASSE Straße ｆｕｌｌ", ["don", "'", "t", "strasse", "strasse", "full"]),
        ({}, "很快，好吃 ok3", ["很", "快", ",", "好", "吃", "ok3"]),
        ({}, unicodedata.normalize("NFD", "Café हिन्दी"), ["café", "हिन्दी"]),
        ({"tokens": "space", "normalize": "starspace"}, "Ab1 3.14 É", ["ab1", "0.00", "É"]),
    ],
)
def test_tokens(options, text, tokens):
    assert Tokenizer(**options)(as_names([text])).to_arrow().to_pylist() == [tokens]


def test_only_a_whole_finite_number_after_the_last_colon_is_a_weight(read):
    lines = ["topic:inflation at:12:30 salt:0.5 big:1e99 __label__x", "__weight__:2 a __label__y"]
    train = read("text", lines, weights=True, tokens="space").data.splits["train"]
    assert train.inputs.to_arrow().to_pylist() == [
        ["topic:inflation", "at:12", "salt", "big:1e99"],
        ["a"],
    ]
    assert list(train.inputs.lists.weights) == [1, 30, 0.5, 1, 1]
    assert list(train.weights) == [1, 2]


def test_skipped_lines_are_counted_by_reason(read, write):
    found = read("text", write("a.txt", "pear __label__a\n\n__label__b\nplum\nfig __label__b\n"))
    assert found.used == {"train": 2}
    firsts = {reason: (own["count"], own["first"][-6:]) for reason, own in found.skipped.items()}
    assert firsts == {
        "blank": (1, "line 2"),
        "has no text": (1, "line 3"),
        "has no label": (1, "line 4"),
    }


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("one line\nand another\n", {}, "no line has a label"),
        ("a __label__x\nb __label__x\n", {}, "only one distinct label"),
        ("a __label__x\nb __label__y\n", {"min_count": 2}, "lower min_count"),
        (b"caf\xe9 noir __label__drink\n", {}, "line 1: .*`encoding`"),
    ],
)
def test_text_that_cannot_train_says_why(write, content, options, message):
    with pytest.raises(StarflowError, match=message):
        starflow.train("text", write("a.txt", content), **options)


def test_labels_come_with_probabilities_and_a_threshold():
    model = starflow.train("text", FASTTEXT)
    answers = model.predict(text="T2W3 t2w5 unheard")
    assert answers[0].name == "topic2"
    assert sum(answer.probability for answer in answers) == pytest.approx(1, abs=1e-4)
    assert model.predict(text="common3", threshold=0.8) == []
    assert not model.embed(["unheard"]).any()


def test_blank_and_unknown_queries_have_no_answer(command, write):
    starflow.train("text", ["pear __label__a", "plum __label__b"]).save("m.safetensors")
    out = command(
        "predict",
        "m.safetensors",
        "--queries",
        write("q.txt", "pear\n\nzzqx\npear"),
        "-k",
        1,
        "--format",
        "jsonl",
    ).out
    assert [json.loads(line)["name"] for line in out.splitlines()] == ["a", None, None, "a"]


def test_ngrams_tell_word_orders_apart_after_loading():
    lines = [f"__label__{a}{b} {a} {b}" for a, b in ["xy", "yx"] * 40]
    starflow.train("text", lines).save("m.safetensors")
    model = starflow.load("m.safetensors")
    assert [model.predict(text=text)[0].name for text in ("x y", "Y X")] == ["xy", "yx"]


def test_real_valued_features():
    points = np.random.default_rng(0).normal(size=(400, 3))
    lines = [
        " ".join(f"d{i}:{x:.3f}" for i, x in enumerate(p)) + f" __label__{p[0] > p[1]}"
        for p in points
    ]
    assert result({"path": lines, "weights": True}, test=0.2)["hits@1"] > 0.9


def test_several_labels():
    rows = [(text, [label, f"half{int(label[-1]) % 2}"]) for text, label in planted.texts()]
    model = starflow.train("text", pd.DataFrame(rows, columns=["text", "tags"]))
    assert {answer.name for answer in model.predict(text="t3w1 t3w2", k=2)} == {"topic3", "half1"}


def documents():
    texts = planted.texts(1200, topics=40)
    return [
        "\t".join(text for text, _ in texts[i : i + 120 : 40]) for i in range(1200) if i % 120 < 40
    ]


@pytest.mark.parametrize(
    ("pairing", "least"),
    # Under the first, training's documents compete too: twenty alike for each topic.
    [("input-label", 0.45), ("one-rest", 0.9), ("one-one", 0.9)],
)
def test_documents_are_found(write, pairing, least):
    adapter = {"path": write("d.txt", "\n".join(documents())), "pairing": pairing}
    assert result(adapter, test=0.2)["hits@10"] > least


def test_a_query_ranks_documents_that_training_never_saw():
    model = starflow.train("text", documents(), pairing="one-rest")
    unseen = ["t7w1 t7w2 common1", "", "t9w1 t9w2 common2", "zzz"]
    assert [answer.name for answer in model.predict(text="t9w5 t9w6", documents=unseen)] == [
        unseen[2],
        unseen[0],
    ]


def test_word_vectors_alone_or_beside_labels(write):
    texts = planted.texts(2000)
    pairs = [(f"t0w{i}", f"t{i % 2}w11", 1 - i % 2) for i in range(10)] + [("t0w1", "unheard", 1)]
    plain = {"path": [text for text, _ in texts], "pairing": "window", "subsample": 0}
    for adapter in (plain, {"path": texts, "words": 1, "subsample": 0.01}):
        steps = [
            {"text": adapter},
            "train",
            {"correlate": {"path": write("pairs.tsv", planted.table(pairs))}},
        ]
        done = starflow.run({"steps": steps})
        assert done.metrics["tasks"]["correlate"]["pairs"] == {
            "spearman": pytest.approx(0.87, abs=0.01),
            "queries": 10,
            "skipped": 1,
        }
        assert all(near.name.startswith("t2") for near in done.model.neighbors("t2w0", k=5))


@pytest.mark.parametrize("header", ["id,review,sentiment", "when,review,who", ""])
def test_a_table_of_queries_gives_only_its_text(command, write, header):
    starflow.train("text", ROWS).save("m.safetensors")
    write("q.csv", f"{header}\nx1,a ripe pear,y\nx2,a green leek,z\n")
    out = command(
        "predict", "m.safetensors", "--queries", "q.csv", "-k", 1, "--format", "jsonl"
    ).out
    assert [json.loads(line)["text"] for line in out.splitlines()] == [
        "a ripe pear",
        "a green leek",
    ]


def test_commas_part_labels_only_where_the_parts_are_labels(read):
    assert records(
        read("text", [("it is text x", "a"), ("it is text y", "b"), ("it is text z", "a, b")])
    )[1][2] == ["a", "b"]
    assert records(
        read("text", [("it is text x", "a"), ("it is text y", "b"), ("it is text z", "a, c")])
    )[1][2] == ["a, c"]


def test_long_labels_that_repeat_are_no_documents(read):
    names = ["Loans for cars and other vehicles", "Cards for credit or for prepayment"]
    assert not read("text", [(f"it is number {i}", names[i % 2]) for i in range(40)]).data.documents


def test_fasttext_lines_named_as_a_table_keep_their_commas(read, write):
    found = read("text", write("a.csv", "__label__a ripe, sweet\n__label__b green, sour\n"))
    assert records(found) == [[["ripe", ",", "sweet"], ["green", ",", "sour"]], [["a"], ["b"]]]


def test_a_long_list_of_labels_is_no_document(read, write):
    labels = [list("abcdef"), list("cdefgh")]
    rows = [(text, f'"{each}"') for text, each in zip(["one", "two"], labels, strict=True)]
    saved = write("t.csv", planted.table([("text", "labels"), *rows], ","))
    for source in (saved, {"text": ["one", "two"], "labels": labels}):
        data = read("text", source).data
        assert not data.documents
        assert data.splits["train"].members.to_arrow().to_pylist() == labels

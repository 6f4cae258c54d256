import numpy as np
import pytest

import planted
import starflow
from starflow import Tokenizer


def noisy(count, seed):
    """One label in five is drawn at random, so the likeliest is right 85% of the time."""
    random = np.random.default_rng(seed)
    return [
        (text, f"topic{random.integers(4)}" if random.random() < 0.2 else label)
        for text, label in planted.texts(count, seed=seed)
    ]


def test_equal_character_ngrams_and_no_others_share_a_bucket():
    texts = ["banana band", "", "a bañana über", "an ban"]
    tokenizer = Tokenizer(char_ngrams=3)
    found = tokenizer.ngram_buckets(tokenizer.bags(texts))
    expected = [
        [f"<{word}>"[i : i + 3] for word in text.split() if len(word) > 1 for i in range(len(word))]
        for text in texts
    ]
    assert found.sizes.tolist() == [len(each) for each in expected]
    pairs = set(zip([gram for each in expected for gram in each], found.items, strict=True))
    assert len(pairs) == len(set(found.items)) == len({gram for gram, _ in pairs})


def test_a_misspelt_word_gets_its_label_unless_texts_are_long(read):
    rows = [
        (f"my {word} {i}", word) for word in ("delivery", "password", "refund") for i in range(9)
    ]
    found = starflow.train("text", rows).predict_many(["pasword", "refunded", "delviery"], k=1)
    assert found["name"].to_pylist() == ["password", "refund", "delivery"]
    long = [(" ".join([text] * 20), label) for text, label in rows]
    assert read("text", long).data.tokenizer.char_ngrams == 0


@pytest.mark.parametrize("regularization", [0, 0.1])
def test_probabilities_come_true_after_refit_and_saving(regularization):
    steps = [{"text": {"train": noisy(600, 0), "valid": noisy(600, 1)}}]
    steps += [{"train": {"regularization": regularization}}, "refit"]
    starflow.run({"steps": steps}).model.save("labels.safetensors")
    texts, labels = zip(*noisy(1000, 2), strict=True)
    found = starflow.load("labels.safetensors").predict_many(texts, k=1).to_pydict()
    right = np.mean(np.array(found["name"]) == labels)
    assert np.mean(found["probability"]) == pytest.approx(right, abs=0.05)


def test_python_holds_out_texts_for_the_temperature_only_when_asked():
    usual, fitted = (starflow.train("text", noisy(600, 0), **o) for o in ({}, {"calibrate": True}))
    assert usual.notes["temperature"] != fitted.notes["temperature"]
    assert fitted.learned_records.tolist() == usual.learned_records.tolist()


def test_two_labels_of_one_text_can_both_be_likely():
    rows = [(text, f"{label}|twin{label}") for text, label in planted.texts(400)]
    model = starflow.train("text", train=rows[:300], valid=rows[300:])
    answers = model.predict(text="t1w1 t1w2 t1w3 t1w4", threshold=0.6)
    assert {answer.name for answer in answers} == {"topic1", "twintopic1"}

import json

import numpy as np
import pandas as pd
import pytest

import planted
import starflow
from starflow import StarflowError

RANDOM = np.random.default_rng(0)
CENTRES, KINDS = RANDOM.normal(size=(4, 24)), np.arange(120) % 4
VECTORS = (CENTRES[KINDS] + RANDOM.normal(0, 0.5, (120, 24))).astype(np.float32)
LABELS = [f"kind{kind}" for kind in KINDS]


def source(form, vectors, labels):
    frame = pd.DataFrame({"embedding": list(vectors), "label": labels})
    np.savez("v.npz", vectors=vectors, labels=labels)
    frame.to_parquet("v.parquet")
    frame.assign(embedding=list(map(json.dumps, vectors.tolist()))).to_csv("v.csv", index=False)
    return {"pair": (vectors, labels), "frame": frame}.get(form, f"v.{form}")


@pytest.mark.parametrize(
    ("form", "scale"), [("pair", 1), ("frame", 1e-6), ("npz", 1e6), ("parquet", 1), ("csv", 1)]
)
def test_vectors_in_any_form_and_at_any_scale_give_the_same_labels(form, scale):
    starflow.train("text", source(form, scale * VECTORS[:80], LABELS[:80])).save("m.safetensors")
    found = starflow.load("m.safetensors").predict_many(VECTORS[80:], k=1)
    assert found["name"].to_pylist() == LABELS[80:]
    usual = starflow.train("text", (VECTORS[:80], LABELS[:80])).predict(vector=VECTORS[80])
    assert found["probability"][0].as_py() == pytest.approx(usual[0].probability, abs=1e-4)


def test_texts_go_before_their_vectors_unless_those_are_chosen(read):
    frame = pd.DataFrame({"review": "cold soup", "embedding": list(VECTORS), "label": LABELS})
    assert read("text", frame).data.splits["train"].inputs.joined(" ")[0].as_py() == "cold soup"
    assert read("text", frame, columns={"text": "embedding"}).data.tokenizer.tokens == "vector"


def test_what_is_not_such_a_vector_is_an_error():
    model = starflow.train("text", (VECTORS, LABELS))
    for query, message in [
        ({"vector": VECTORS[0, :5]}, "no vectors of 5 numbers"),
        ({"vector": VECTORS[0] * np.nan}, "not finite"),
        ({"text": "cold soup"}, "expected vectors"),
    ]:
        with pytest.raises(StarflowError, match=message):
            model.predict(**query)
    with pytest.raises(StarflowError, match="120 vectors for 3 labels"):
        starflow.train("text", (VECTORS, LABELS[:3]))
    np.savez("v.npz", vectors=VECTORS)
    with pytest.raises(StarflowError, match="needs the arrays `vectors` and `labels`"):
        starflow.train("text", "v.npz")


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_an_item_that_nobody_rated_is_placed_by_its_vector(scale):
    names = [f"i{kind}.{i // 4}" for i, kind in enumerate(KINDS[:52])]  # the last four are new
    np.savez("items.npz", names=names, vectors=scale * VECTORS[:52])
    steps = [{"ratings": {"path": planted.ratings()}}, {"features": {"path": "items.npz"}}]
    model = starflow.run({"steps": [*steps, {"train": {"dim": 32, "epochs": 20}}]}).model
    found = model.predict_many(["u0", "u1", "u2", "u3"], among=names[48:], k=1)
    assert found["name"].to_pylist() == names[48:]

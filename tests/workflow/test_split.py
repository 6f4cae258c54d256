from pathlib import Path

import pandas as pd

import planted
import starflow
from starflow import Records
from starflow.data.holdout import Holdout, hold_out


def test_tasks_of_any_kinds_share_the_file_of_held_out_rows():
    facts = pd.DataFrame(planted.graph(), columns=["head", "relation", "tail"]).assign(weight=2)
    texts = pd.DataFrame(planted.texts(), columns=["text", "label"]).assign(weight=3)
    steps = [{"triples": {"path": facts}}, {"text": {"path": texts}}, "split"]
    starflow.run({"steps": steps}, out="run")
    held = pd.read_csv("run/split.test.tsv", sep="\t")
    assert set(zip(held.task, held.weight, strict=True)) == {("triples", 2), ("text", 3)}


def test_held_out_ratings_are_read_back_as_liked(command):
    steps = [{"ratings": {"path": planted.ratings()}}, "split", {"train": {"dim": 8}}]
    starflow.run({"steps": steps}, out="run")
    count = len(Path("run/split.test.tsv").read_text().splitlines()) - 1
    result = command("evaluate", "run", "run/split.test.tsv", "--format", "json")
    assert f'"queries": {count},' in result.out


def test_one_empty_text_does_not_make_records_of_a_label_alike():
    records = Records([(text, [label]) for text, label in planted.texts()] + [("", ["topic0"])])
    held = hold_out({"text": records}, Holdout(test=30), 0)["text"]
    assert len(held.splits["test"]) == 30

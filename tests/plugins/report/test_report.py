import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import planted
import starflow
from starflow import Model
from starflow_plugins.report import findings

HOSTILE = "</title></svg><script>document.write('ran')</script><img src=x>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.fixture
def report():
    facts = [(h, r + HOSTILE, t.replace("town1", HOSTILE)) for h, r, t in planted.graph()]
    steps = [{"triples": {"path": facts}}, {"text": {"path": planted.texts()}}, "split"]
    steps += [{"train": planted.QUICK}, "evaluate", "refit", {"discover": {"k": 3}}]
    starflow.run({"steps": steps}, out="run")
    return Path("run/report.html").absolute()


def test_the_report_has_every_part_and_names_stay_text(report):
    page = Page(report.read_text())
    for part in [
        "popularity",
        "chance",
        "filtered",
        "Hits at k",
        "The weakest",
        "topic",
        "Examples",
        "Loss by",
        "Map",
        "What was read",
        "learning_rate",
        HOSTILE,
    ]:
        assert part in page.text
    assert not page.tags & {"script", "img", "src", "href", "link"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_runs_nothing_of_it(report, tmp_path):
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path}/profile"]
    flags += [f"--disable-{each}" for each in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", report.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    page = Page(shown.stdout)
    assert {"svg", "circle", "polyline", "table"} <= page.tags
    assert not page.tags & {"script", "img"}
    assert HOSTILE in page.text


def test_the_baselines_match_naive_ones(trained):
    evaluation, data = trained.evaluations["triples"], trained.data["triples"]
    train, valid, test = (
        [tuple(row.values()) for row in data.table(s).to_pylist()]
        for s in ("train", "valid", "test")
    )
    expected = []
    for turn in (slice(None), slice(None, None, -1)):
        known = {fact[turn] for fact in train + valid + test}
        for given, relation, answer in (fact[turn] for fact in test):
            seen = [fact[turn][2] for fact in train if fact[1] == relation]
            rivals = np.array(
                [
                    seen.count(n)
                    for n in trained.model.names()
                    if (given, relation, n) not in known and n != given
                ]
            )
            expected.append(
                1 + (rivals > seen.count(answer)).sum() + (rivals == seen.count(answer)).sum() / 2
            )
    assert sorted(evaluation.baselines["popularity"].rank) == sorted(expected)
    chance = findings.chance(evaluation.ranks)
    assert chance.rank.mean() == pytest.approx(
        (evaluation.ranks.competitors.mean() + 1) / 2, rel=0.01
    )


def test_it_stays_small_for_a_million_names():
    Model.of_vectors(np.arange(10**6), np.random.default_rng(0).normal(size=(10**6, 2))).save(
        "m.safetensors"
    )
    starflow.run({"steps": [{"load": {"path": "m.safetensors"}}]}, out="run")
    assert 20_000 < Path("run/report.html").stat().st_size < 100_000

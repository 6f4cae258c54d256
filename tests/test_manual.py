"""The manual's examples run as written, a page at a time, and its reference is current.

A block that starts with `# NAME.yaml`, `.py` or `.csv` is saved as that file. Other Python is run,
and so is each `starflow` or pytest line of a `sh` block. The examples' inputs are planted here.
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import planted
from starflow.workflow.plugins import find_plugins
from starflow.workflow.workflow import Workflow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = {
    "person0": "Alien",
    "person12": "Blade Runner",
    "lives_in": "directed_by",
    "town0": "Ridley Scott",
}
FILMS = [[NAMES.get(name, name) for name in fact] for fact in planted.graph(48, 6)]
REVIEWS = [(f"{text} soup was cold", label) for text, label in planted.texts(80)]
FILES = {
    "films.csv": planted.table(FILMS, ","),
    "plots.tsv": planted.table((name, "a crew in space") for name in ("Alien", "Blade Runner")),
    "films.ttl": "@prefix ex: <https://example.org/> .\n"
    + "".join(
        f"ex:{h} ex:{r} ex:{t} .\n".replace("ey S", "ey_S").replace("e R", "e_R")
        for h, r, t in FILMS
    ),
    "questions.tsv": "Alien\tdirected_by\t?\n",
    "reviews.csv": planted.table([("text", "label"), *REVIEWS], ","),
    "tags.train": planted.table((f"{text} __label__{label}",) for text, label in REVIEWS),
    "articles.txt": planted.table((f"{text}. {text}.",) for text, _ in REVIEWS),
    "ratings.csv": planted.table([("userId", "movieId", "rating"), *planted.ratings()], ","),
    "edges.txt": planted.table(planted.edges(), " "),
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, command, write):
    for name, content in FILES.items():
        write(name, content)
    text, variables = page.read_text(), {}
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if saved := re.match(r"# (\S+\.\w+)\n", code):
            write(saved[1], code)
        elif language == "python":
            exec(code, variables)
        elif language == "sh":
            for line in re.findall(r"(?m)^starflow ([^>\n]*)", code):
                command(*shlex.split(line, comments=True))
            for line in re.findall(r"(?m)^python -m pytest (.*)", code):
                subprocess.run([sys.executable, "-m", "pytest", *shlex.split(line)], check=True)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", ["reference", "api"])
def test_the_reference_is_current(name, capsys):
    runpy.run_path(str(ROOT / f"docs/make_{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / f"docs/{name}.md").read_text(), "run `make docs`"


def test_the_architecture_page_names_only_paths_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:starflow|native|plugins|tests)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    "path", sorted((ROOT / "workflows").rglob("*.yaml")), ids=lambda path: path.name
)
def test_each_shipped_workflow_is_valid(path, monkeypatch):
    monkeypatch.setattr("starflow.workflow.sources.existing", lambda path, info: path)
    monkeypatch.setattr("starflow.workflow.step.existing", lambda path, info: path)
    assert Workflow(path, find_plugins()).steps[-1].name

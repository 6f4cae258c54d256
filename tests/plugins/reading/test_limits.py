"""Input past a limit is refused, in a process that has little memory and processor time."""

import gzip
import resource
import subprocess
import sys
from pathlib import Path

import pytest

LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
XML = f'<?xml version="1.0"?><!DOCTYPE x [<!ENTITY e0 "ha">{LAUGHS}]>'
RDF = (
    '<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><r:Bag r:about="&e10;"/></r:RDF>'
)
ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(25)
)


def endless(start):
    """Four gigabytes without a line's end."""
    return gzip.compress(start) + gzip.compress(b"a" * 2**24) * 256


CASES = {
    "large.yaml": (lambda: b"#" * 2**21, "limit of 1 MiB"),
    "deep.yaml": (lambda: b"steps: " + b"[" * 50_000, "nested over 32"),
    "aliases.yaml": (ALIASES.encode, "aliases make over"),
    "loop.yaml": (lambda: b"steps: &a [*a]", "nest too deep"),
    "triples.tsv.gz": (lambda: endless(b"a\tr\tb\n"), "line 2: past the limit"),
    "text.txt.gz": (lambda: endless(b""), "line 1: past the limit"),
    "triples.nt.gz": (lambda: endless(b'<urn:a> <urn:p> "'), "triples.nt.gz"),
    "triples.jsonld.gz": (lambda: endless(b'{"@id": "'), "triples.jsonld.gz"),
    "triples.rdf.gz": (lambda: endless(b'<a b="'), "past the limit"),
    "graph.graphml.gz": (lambda: endless(b'<a b="'), "past the limit"),
    "triples.rdf": ((XML + RDF).encode, "XML entity is past the limit"),
    "graph.graphml": (f"{XML}<graphml>&e10;</graphml>".encode, "XML entity is past the limit"),
    "graph.json": (lambda: b"[" * 10**6, "nested too deep"),
    "text.jsonl": (lambda: b"[" * 10**6, "line 1: not JSON"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


@pytest.mark.parametrize("name", CASES)
def test_the_refusal_is_quick_and_clear(name):
    content, message = CASES[name]
    Path(name).write_bytes(content())
    words = ["run", name] if name.endswith(".yaml") else ["train", name.split(".")[0], name]
    result = subprocess.run(
        [sys.executable, "-m", "starflow", *words], capture_output=True, text=True, preexec_fn=cap
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert "out of memory" not in result.stderr

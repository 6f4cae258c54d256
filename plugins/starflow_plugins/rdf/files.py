"""Statements from RDF files and from an Oxigraph store on disk."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import TEXT, Reading, as_names, to_numpy
from starflow_plugins.rdf.terms import MARKER, TYPE, oxigraph, starts
from starflow_plugins.reading import ending, opened, read_xml

FORMATS = {
    ".nt": "N_TRIPLES",
    ".nq": "N_QUADS",
    ".ttl": "TURTLE",
    ".trig": "TRIG",
    ".rdf": "RDF_XML",
    ".owl": "RDF_XML",
    ".xml": "RDF_XML",
    ".jsonld": "JSON_LD",
}
_BATCH = 2**15


def _columns(quads: bytes) -> Any:
    """Of canonical N-Quads, where one space parts the terms and only a literal holds others."""
    text = pa.array([quads[:-3]], pa.large_binary()).view(TEXT)
    lines = pc.split_pattern(text, "\n").values
    front = pc.split_pattern(pc.ascii_rtrim(lines, " ."), " ", max_splits=2)
    head, relation, rest = (pc.list_element(front, i) for i in range(3))
    back = pc.split_pattern(rest, " ", max_splits=1, reverse=True)
    offsets = to_numpy(back.offsets)
    last = back.values.take(offsets[1:] - 1)
    named = (np.diff(offsets) == 2) & (starts(last, "<") | starts(last, "_:"))
    if named.any():
        named &= ~to_numpy(pc.match_substring(last, '"'))
        rest = pc.if_else(named, back.values.take(offsets[:-1]), rest)
    graph = pc.if_else(named, last, pa.scalar("", TEXT))
    return pa.table({"head": head, "relation": relation, "tail": rest, "graph": graph})


def _statements(quads: Iterator[Any]) -> Any:
    """Spelling the quads out and splitting the text is far quicker than asking for each term."""
    ox, parts = oxigraph(), []
    with ThreadPoolExecutor(1) as aside:
        while spelt := ox.serialize(islice(quads, _BATCH), format=ox.RdfFormat.N_QUADS):
            parts.append(aside.submit(_columns, spelt))
    empty = pa.table(dict.fromkeys(("head", "relation", "tail", "graph"), as_names([])))
    return pa.concat_tables([empty, *(part.result() for part in parts)])


def read_file(path: Path, base: str) -> tuple[Any, dict[str, str]]:
    """Its statements and its prefixes."""
    ox, form = oxigraph(), FORMATS[ending(path)]
    with io.BufferedReader(read_xml(path)) if form == "RDF_XML" else opened(path) as file:
        if file.peek(3).startswith(b"\xef\xbb\xbf"):  # type: ignore[attr-defined]
            file.read(3)
        try:
            parser = ox.parse(file, getattr(ox.RdfFormat, form), base_iri=base)
            return _statements(parser), parser.prefixes
        except SyntaxError as error:
            line = f", line {error.lineno}" if error.lineno else ""
            raise StarflowError(f"{path}{line}: {error.msg}") from None
        except (ValueError, MemoryError) as error:
            raise StarflowError(f"cannot read {path}: {error}") from None


def read_store(path: Path) -> Any:
    try:
        return _statements(iter(oxigraph().Store.read_only(str(path))))
    except (OSError, RuntimeError) as error:
        raise StarflowError(f"cannot open {path} as an Oxigraph store: {error}") from None


def chosen_graphs(statements: Any, graphs: Sequence[str] | None, reading: Reading) -> Any:
    """Without `graphs`, all but those that hold predictions. `default` is the default graph."""
    typing = statements.filter(pc.equal(statements["tail"], f"<{MARKER}>"))
    typing = typing.filter(pc.equal(typing["relation"], f"<{TYPE}>"))
    marked = typing.filter(pc.equal(typing["head"], typing["graph"]))["graph"]
    unwanted = {"is in a graph of predictions": pc.is_in(statements["graph"], as_names(marked))}
    if graphs is not None:
        wanted = as_names(["" if graph == "default" else f"<{graph}>" for graph in graphs])
        unwanted["is in a graph that was not chosen"] = pc.invert(
            pc.is_in(statements["graph"], wanted)
        )
    dropped = np.zeros(len(statements), bool)
    for reason, mask in unwanted.items():
        reading.skip(reason, (to_numpy(mask) & ~dropped).sum())
        dropped |= to_numpy(mask)
    statements = statements.drop_columns("graph")
    return statements.filter(~dropped) if dropped.any() else statements

"""Statements from RDF files and from an Oxigraph store on disk."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import StarflowError
from starflow.api import ROLES, TEXT, Reading, as_names, blockwise, to_numpy
from starflow_plugins.rdf.spool import Spool
from starflow_plugins.rdf.terms import MARKER, TYPE, oxigraph, starts, without
from starflow_plugins.reading import File, TableOptions, detect_format, ending, read_xml

FORMATS = {
    ".nt": "N_TRIPLES",
    ".nq": "N_QUADS",
    ".ttl": "TURTLE",
    ".n3": "TURTLE",
    ".turtle": "TURTLE",
    ".trig": "TRIG",
    ".rdfs": "RDF_XML",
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


def _statements(quads: Iterator[Any]) -> Iterator[Any]:
    """Spelling the quads out and splitting the text is far quicker than asking for each term."""
    ox, size = oxigraph(), min(_BATCH, blockwise.BLOCK)
    with ThreadPoolExecutor(1) as aside:
        last = aside.submit(pa.table, dict.fromkeys((*ROLES, "graph"), as_names([])))
        while spelt := ox.serialize(islice(quads, size), format=ox.RdfFormat.N_QUADS):
            done, last = last, aside.submit(_columns, spelt)
            yield done.result()
        yield last.result()


def named_rdf(source: Any) -> bool:
    return isinstance(source, Path) and ending(source) in FORMATS


def syntax_of(file: File) -> str | None:
    """Its RDF syntax, as its first bytes show or else its ending. None if it is no RDF."""
    syntax = FORMATS.get(detect_format(file))
    if syntax == "TURTLE" and file.ending in (".trig", ".nq"):
        return "TRIG"
    if syntax == "RDF_XML" and re.match(
        rb"\s*(#|_:|<\w+:[^\s>]*>\s*(<\w+:[^\s>]*>|a)\s)", file.head
    ):
        return "TURTLE"
    if syntax is None and re.match(rb"((<\w+:\S*>|_:\S+)[ \t]){2}\S.*\s\.\r?\n", file.head):
        return "N_QUADS"
    return syntax


def _well_formed(parser: Any, file: File, options: TableOptions, reading: Reading) -> Iterator[Any]:
    """The parser goes on with the next statement after an error."""
    last = None
    while True:
        try:
            yield from parser
            return
        except SyntaxError as error:
            if error.lineno != last:
                place, last = f"{file.source}, line {error.lineno}", error.lineno
                options.reject(reading, "is no valid statement", 1, place, error.msg)


def read_file(
    file: File, syntax: str, base: str, options: TableOptions, reading: Reading
) -> tuple[Spool, dict[str, str]]:
    """Its statements and its prefixes."""
    ox, stream = oxigraph(), io.BufferedReader(read_xml(file)) if syntax == "RDF_XML" else file
    if stream.peek(3).startswith(codecs.BOM_UTF8):
        stream.read(3)
    try:
        parser = ox.parse(stream, getattr(ox.RdfFormat, syntax), base_iri=base)
        is_nested = syntax in ("RDF_XML", "JSON_LD")  # nothing after an error can be trusted
        quads = parser if is_nested else _well_formed(parser, file, options, reading)
        return Spool(_statements(quads)), parser.prefixes
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise StarflowError(f"{file.source}{line}: {error.msg}") from None
    except (ValueError, MemoryError) as error:
        raise StarflowError(f"cannot read {file.source}: {error}") from None


def read_store(path: Path) -> Spool:
    try:
        return Spool(_statements(iter(oxigraph().Store.read_only(str(path)))))
    except (OSError, RuntimeError) as error:
        raise StarflowError(f"cannot open {path} as an Oxigraph store: {error}") from None


def chosen_graphs(
    statements: Spool, graphs: Sequence[str] | None, reading: Reading
) -> Iterator[Any]:
    """Without `graphs`, all but those that hold predictions. `default` is the default graph."""
    marked = as_names({graph for batch in statements for graph in _of_predictions(batch)})
    wanted = as_names(["" if graph == "default" else f"<{graph}>" for graph in graphs or ()])
    for batch in statements:
        unwanted = {"is in a graph of predictions": to_numpy(pc.is_in(batch["graph"], marked))}
        if graphs is not None:
            chosen = to_numpy(pc.is_in(batch["graph"], wanted))
            unwanted["is in a graph that was not chosen"] = ~chosen
        yield without(batch.drop_columns("graph"), unwanted, reading)


def _of_predictions(statements: Any) -> list[str]:
    """The graphs that say so of themselves."""
    typing = statements.filter(pc.equal(statements["tail"], f"<{MARKER}>"))
    typing = typing.filter(pc.equal(typing["relation"], f"<{TYPE}>"))
    return typing.filter(pc.equal(typing["head"], typing["graph"]))["graph"].to_pylist()

"""Statements as columns of terms in N-Triples spelling, and what a graph of them becomes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Labels
from starflow.api import (
    ROLES,
    TEXT,
    Array,
    Names,
    Reading,
    as_names,
    combine,
    concatenated,
    encode,
    hashes,
    rewrite,
    run_starts,
    to_numpy,
)
from starflow_plugins.extras import needing_extra

OWN = "urn:starflow:"  # the vocabulary of predictions, which is never learned
MARKER = f"{OWN}Predictions"
PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "skos": "http://www.w3.org/2004/02/skos/core#",
}
TYPE = PREFIXES["rdf"] + "type"
LABELS = [
    PREFIXES["rdfs"] + "label",
    PREFIXES["skos"] + "prefLabel",
    "http://xmlns.com/foaf/0.1/name",
    "https://schema.org/name",
    "http://schema.org/name",
]


def oxigraph() -> ModuleType:
    with needing_extra("rdf", "RDF", "pyoxigraph"):
        import pyoxigraph
    return pyoxigraph


def expanded(name: str, prefixes: Mapping[str, str]) -> str:
    prefix, colon, rest = name.partition(":")
    return prefixes[prefix] + rest if colon and prefix in prefixes else name


def starts(terms: Names, prefix: str) -> Array:
    return to_numpy(pc.starts_with(terms, prefix))


def without(statements: Any, unwanted: Mapping[str, Array], reading: Reading) -> Any:
    """`unwanted` has a mask for each reason. A statement is counted under its first."""
    kept = np.ones(len(statements), bool)
    for reason, mask in unwanted.items():
        reading.skip(reason, (mask & kept).sum())
        kept &= ~mask
    return statements if kept.all() else statements.filter(kept)


def _usable(statements: Any, reading: Reading) -> Any:
    heads, relations, tails = (statements[role] for role in ROLES)
    unusable = {
        "is about a prediction": starts(heads, f"<{OWN}") | starts(tails, f"<{OWN}"),
        "quotes another statement": starts(tails, "<<"),
        "has a literal for its subject or predicate": ~starts(relations, "<")
        | ~(starts(heads, "<") | starts(heads, "_:")),
    }
    return without(statements, unusable, reading)


def _scoped(table: Any, scope: object) -> Any:
    """Blank nodes of two documents are never the same node, whatever their labels."""
    for role in ("head", "tail"):
        if (blank := starts(table[role], "_:")).any():
            renamed = pc.if_else(blank, concatenated([table[role], str(scope)], "."), table[role])
            table = table.set_column(table.column_names.index(role), role, renamed)
    return table


def _mixed(values: Array) -> Array:
    values = (values ^ values >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ values >> 29


def _blank_names(terms: Names, blank: Array, head: Array, relation: Array, tail: Array) -> Names:
    """A blank node is named after what surrounds it, so that every reading gives the same name."""
    spelt = _mixed(hashes(terms))
    marks = np.where(blank, 0, spelt).astype(np.uint64)
    near = blank[head] | blank[tail]
    head, relation, tail = head[near], spelt[relation[near]], tail[near]
    for _ in range(4):
        sums = marks.copy()
        np.add.at(sums, head, _mixed(marks[tail] + relation))
        np.add.at(sums, tail, _mixed(marks[head] - relation))
        marks = np.where(blank, _mixed(sums), marks)
    seen: dict[int, int] = {}
    names = []
    for mark in marks[blank].tolist():
        seen[mark] = seen.get(mark, 0) + 1
        names.append(f"_:{mark:016x}-{seen[mark]}" if seen[mark] > 1 else f"_:{mark:016x}")
    return pc.replace_with_mask(terms, pa.array(blank), as_names(names))


@dataclass(frozen=True)
class Graph:
    """`facts` link two nodes. `literals` has the columns head, relation, text, language, typed."""

    facts: Any
    literals: Any

    @classmethod
    def in_batches(cls, documents: Iterable[Iterable[Any]], reading: Reading) -> Iterator["Graph"]:
        """Each document comes in batches. The statements with a blank node are held back for the
        last, since its name depends on them all."""
        held = []
        for number, batches in enumerate(documents):
            for batch in (_usable(batch, reading) for batch in batches):
                blank = starts(batch["head"], "_:") | starts(batch["tail"], "_:")
                held.append(_scoped(batch.filter(blank), number) if number else batch.filter(blank))
                yield cls._of(batch.filter(~blank))
        yield cls._of(pa.concat_tables(held))

    @classmethod
    def _of(cls, statements: Any) -> "Graph":
        literal = ~(starts(statements["tail"], "<") | starts(statements["tail"], "_:"))
        links, values = statements.filter(~literal), statements.filter(literal)
        terms, codes = encode([links[r] for r in ROLES] + [values[r] for r in ROLES[:2]])
        if (blank := starts(terms, "_:")).any():
            every, (tails,) = encode([values["tail"]])
            ends = [codes[0], codes[3]], [codes[1], codes[4]], [codes[2], tails + len(terms)]
            head, relation, tail = map(np.concatenate, ends)
            once = np.unique(combine(head, relation, tail), return_index=True)[1]
            both, blanks = pa.concat_arrays([terms, every]), np.pad(blank, (0, len(every)))
            terms = _blank_names(both, blanks, head[once], relation[once], tail[once])[: len(terms)]
        names = pc.if_else(blank, terms, pc.ascii_trim(terms, "<>"))
        heads, relations, tails, owners, kinds = (names.take(column) for column in codes)
        return cls(
            pa.table({"head": heads, "relation": relations, "tail": tails}),
            pa.table(
                {"head": owners, "relation": kinds} | _values(values["tail"].combine_chunks())
            ),
        )


def _values(literals: Names) -> dict[str, Any]:
    """A reply may spell a number bare. N-Triples escapes are a subset of JSON's."""
    quoted = starts(literals, '"')
    parts = pc.split_pattern(
        pc.if_else(quoted, literals, concatenated(['"', literals, '"^^'], "")),
        '"',
        max_splits=1,
        reverse=True,
    )
    texts = pc.utf8_replace_slice(pc.list_element(parts, 0), 0, 1, "")
    marks = pc.list_element(parts, 1)
    escaped = to_numpy(pc.match_substring(texts, "\\"))
    return {
        "text": rewrite(texts, escaped, lambda text: json.loads(f'"{text}"', strict=False)),
        "language": pc.if_else(starts(marks, "@"), pc.ascii_ltrim(marks, "@"), pa.scalar("", TEXT)),
        "typed": pa.array(starts(marks, "^^")),
    }


def in_languages(literals: Any, languages: Sequence[str]) -> Array:
    """Which literals have one of these languages, in any region, or none."""
    tags, (codes,) = encode([literals["language"]])
    wanted = {"", *(language.lower() for language in languages)}
    return np.array([bool({t, t.split("-")[0]} & wanted) for t in tags.to_pylist()], bool)[codes]


def naming(literals: Any) -> Any:
    """Those that are labels."""
    return literals.filter(pc.is_in(literals["relation"], as_names(LABELS)))


def labels_of(literals: Any, languages: Sequence[str], prefixes: dict[str, str]) -> Labels:
    """For each node, one label: in a wanted language if there is one, then the first in order."""
    if literals is None:
        return Labels(as_names([]), as_names([]), prefixes)
    named = naming(literals)
    named = named.append_column("foreign", pa.array(~in_languages(named, languages)))
    named = named.sort_by([(column, "ascending") for column in ("head", "foreign", "text")])
    firsts = named.filter(run_starts(encode([named["head"]])[1][0]))
    return Labels(as_names(firsts["head"]), as_names(firsts["text"]), prefixes)

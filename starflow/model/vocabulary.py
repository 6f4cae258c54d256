"""Which row each name has. A namespace is one run of rows; those that start with ~ are hidden."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import BucketRows, Grams, NameIndex, Words
from starflow.data.bags import Bags
from starflow.data.names import (
    Names,
    as_names,
    as_text,
    buffers,
    composed,
    find,
    indexed,
    rewrite,
    to_numpy,
)
from starflow.data.tokenizer import Tokenizer
from starflow.display import shortened
from starflow.errors import StarflowError, UnknownNameError, did_you_mean, unknown

REVERSE = "~reverse"
"""The namespace of the reverse relations, which answer queries for a head."""
_FEW = 32  # names that cost less one by one than as an Arrow column


def ngram_namespace(namespace: str, tokenizer: Tokenizer) -> str:
    """The hidden namespace of a namespace's n-grams. Its names are bucket numbers, ascending."""
    return f"~{namespace}/{tokenizer.buckets}"


class Vocabulary:
    """Maps the names of each namespace to rows of the embedding table."""

    def __init__(self, names: Mapping[str, Names], prefixes: Mapping[str, str] = {}) -> None:
        self.names, self.prefixes = dict(names), dict(prefixes)
        self.spans: dict[str, range] = {}
        self.rows = 0
        for namespace, column in self.names.items():
            self.spans[namespace] = range(self.rows, self.rows + len(column))
            self.rows += len(column)
        if 2 * self.rows > core.MOST_ROWS:
            raise StarflowError(f"{self.rows:,} names are past the limit of 2^30")
        self._indexes: dict[str, NameIndex] = {}
        self._bucket_rows: dict[str, BucketRows] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.names, self.prefixes)

    @property
    def namespaces(self) -> list[str]:
        return [namespace for namespace in self.names if not namespace.startswith("~")]

    def span(self, namespace: str) -> range:
        if namespace not in self.spans:
            raise unknown("namespace", namespace, self.namespaces)
        return self.spans[namespace]

    def _index(self, namespace: str) -> NameIndex:
        if namespace not in self._indexes:
            self._indexes[namespace] = indexed(self.names[namespace])
        return self._indexes[namespace]

    def find(self, namespace: str, names: Names) -> Array:
        """The row of each name, spelt exactly so, or -1."""
        if namespace not in self.names:
            return np.full(len(names), -1, np.int32)
        if namespace in self._indexes and not names.null_count:
            places = self._indexes[namespace].codes(*buffers(as_names(names)), add=False)
        else:
            places = find(names, self.names[namespace])
        return np.where(places < 0, places, places + self.spans[namespace].start)

    def spelling(self, name: str) -> str:
        """A name as a user typed it, with any prefix written out and its accents composed."""
        prefix, colon, rest = name.partition(":")
        return self.prefixes[prefix] + rest if colon and prefix in self.prefixes else composed(name)

    def lookup(self, namespace: str, names: Any) -> Array:
        """As `find`, for any column of names that a user typed: prefixes and loose accents are
        understood."""
        if namespace in self.names and len(names) <= _FEW:
            few = names if isinstance(names, list) else as_names(names).to_pylist()
            return np.array([self.find_one(namespace, name) for name in few], np.int32)
        rows = self.find(namespace, names := as_names(names))
        missing = (rows < 0) & to_numpy(names.is_valid())
        if missing.any():
            again = rewrite(names.filter(missing), missing[missing], self.spelling)
            rows[missing] = self.find(namespace, again)
        return rows

    def find_one(self, namespace: str, name: object) -> int:
        """As `lookup`, for one name."""
        start, index = self.span(namespace).start, self._index(namespace)
        if not isinstance(name, str):
            if name is None or name != name:
                return -1
            name = as_text(name)
        if (place := index.code(name)) < 0 and (place := index.code(self.spelling(name))) < 0:
            return -1
        return start + place

    def row(self, namespace: str, name: object) -> int:
        """One name's row. An unknown name is an error that offers the nearest ones."""
        if (row := self.find_one(namespace, name)) < 0:
            raise self.unknown(namespace, as_text(name))
        return row

    def require(self, namespace: str, names: Any) -> Array:
        rows = self.lookup(namespace, names)
        if len(rows) and rows[first := rows.argmin()] < 0:
            raise self.unknown(namespace, as_names(names)[int(first)].as_py() or "")
        return rows

    def unknown(self, namespace: str, name: str) -> StarflowError:
        names = self.names[namespace] if namespace in self.names else as_names([])
        typed, name = name, self.spelling(name)
        ends = [pc.ends_with(names, mark + name) for mark in "/#:"]
        if len(whole := names.filter(np.any([to_numpy(end) for end in ends], axis=0))):
            iris = [shortened(iri, self.prefixes) for iri in whole[:3].to_pylist()]
            hint = f"; did you mean {' or '.join(iris)}?"
        else:
            hint = did_you_mean(name, _nearest(name, names))
        error = UnknownNameError(f"unknown {namespace} {name!r}{hint}")
        error.name = typed
        return error

    def name_column(self, namespace: str, rows: Array) -> Names:
        return self.names[namespace].take(rows - self.spans[namespace].start)

    def bags(self, namespace: str, bags: Bags, grams: tuple[str, Ragged] | None = None) -> Ragged:
        """Bags as lists of rows, with their n-grams' buckets if given. Unknown ones drop out."""
        return bags.to_words().rows(self.find(namespace, bags.names), 0, self._grams(grams))

    def text(self, namespace: str, words: Words, tokenizer: Tokenizer) -> Ragged:
        """Tokenised text as lists of rows, n-grams included."""
        grams = self._grams(ngrams_of(namespace, words, tokenizer))
        if namespace not in self.names:
            return words.rows(np.full(words.names.count, -1, np.int32), 0, grams)
        places = self._index(namespace).find(words.names)
        return words.rows(places, self.spans[namespace].start, grams)

    def _grams(self, grams: tuple[str, Ragged] | None) -> Grams | None:
        if grams is None or (namespace := grams[0]) not in self.names:
            return None
        if namespace not in self._bucket_rows:
            filled, start = to_numpy(self.names[namespace]), self.spans[namespace].start
            self._bucket_rows[namespace] = BucketRows(filled, start)
        return Grams(grams[1], self._bucket_rows[namespace])

    def map_to(self, other: "Vocabulary") -> Array:
        """For each row here, the row that the same name has in `other`, or -1."""
        return np.concatenate([other.find(space, names) for space, names in self.names.items()])


def ngrams_of(
    namespace: str, bags: Bags | Words, tokenizer: Tokenizer
) -> tuple[str, Ragged] | None:
    """The n-gram namespace and each bag's buckets; None if the tokenizer makes no n-grams."""
    if not tokenizer.has_ngrams:
        return None
    return ngram_namespace(namespace, tokenizer), tokenizer.ngram_buckets(bags)


def _nearest(name: str, names: Names) -> list[str]:
    if len(names) > 2000:  # difflib is slow: give it those that share most pieces of the name
        lowered, tail = pc.utf8_lower(names), name.lower()[-24:]
        pieces = {tail[i : i + 3] for i in range(0, max(len(tail) - 2, 1), 1 + len(tail) // 12)}
        shared = np.sum([to_numpy(pc.match_substring(lowered, p)) for p in pieces], axis=0)
        distance = np.abs(to_numpy(pc.utf8_length(names)) - len(name)) - 4 * shared
        names = names.take(np.argpartition(distance, 500)[:500])
    return names.to_pylist()

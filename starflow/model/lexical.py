"""BM25: matching documents by the words that they share with a query, known to a model or not."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import mixed, run_starts
from starflow.arrays.pairs import packed
from starflow.arrays.ragged import Ragged
from starflow.data.bags import Bags
from starflow.data.names import hashes, to_numpy
from starflow.data.tokenizer import UNSPACED

_SATURATION, _LENGTH = 1.2, 0.75  # BM25's k1 and b
_STEM = 4  # letters
_COMMON = 0.25  # a term in this share of the documents is faster to add as a whole row


def terms_of(bags: Bags) -> Ragged:
    """Two hashed terms a word: itself and its first letters, which stand in for a stemmer in any
    language. In a script without spaces, the second is the character with the one after it."""
    names, words = bags.names, replace(bags.lists, weights=None)
    unspaced = ~to_numpy(pc.string_is_ascii(names))
    if unspaced.any():
        unspaced = to_numpy(pc.match_substring_regex(names, f"^[{UNSPACED}]$"))
    is_word = to_numpy(pc.utf8_is_alnum(names)) | (to_numpy(pc.utf8_length(names)) > 1) | unspaced
    words = words.keep(is_word[words.items])
    letters = pc.utf8_normalize(names, "NFD")  # a Korean syllable is several
    first = hashes(names)[words.items]
    second = mixed(hashes(pc.utf8_slice_codeunits(letters, 0, _STEM)))[words.items]
    alone = unspaced[words.items]
    paired = alone[:-1] & alone[1:] & ~run_starts(words.owners)[1:]
    second[:-1][paired] += first[1:][paired]
    terms = mixed(np.column_stack([first, second]).ravel()) >> np.uint64(33)
    return Ragged.of_sizes(2 * words.sizes, terms)


@dataclass(frozen=True)
class Postings:
    """An inverted index: for each term, the documents that have it, weighted by how often."""

    terms: Array  # distinct, ascending
    lists: Ragged
    lengths: Array  # of each document

    @classmethod
    def of(cls, documents: Ragged) -> "Postings":
        keys = packed(documents.items, documents.owners)
        return cls._of_keys(*np.unique(keys, return_counts=True), documents.sizes)

    @classmethod
    def _of_keys(cls, keys: Array, counts: Array, lengths: Array) -> "Postings":
        starts = np.flatnonzero(run_starts(keys >> 32))
        lists = Ragged(np.append(starts, len(keys)), keys.astype(np.int32), counts.astype("f4"))
        return cls((keys[starts] >> 32).astype(np.int32), lists, lengths)

    def _keys(self) -> Array:
        return np.repeat(self.terms.astype(np.int64) << 32, self.lists.sizes) | self.lists.items

    def followed_by(self, more: "Postings") -> "Postings":
        keys = np.concatenate([self._keys(), more._keys() + len(self.lengths)])
        counts = np.concatenate([self.lists.all_weights, more.lists.all_weights])
        order = np.argsort(keys, kind="stable")
        return self._of_keys(keys[order], counts[order], np.append(self.lengths, more.lengths))

    def _idf(self, found_in: Array) -> Array:
        return np.log((len(self.lengths) + 1) / (found_in + 0.5)).astype(np.float32)

    @cached_property
    def _scores(self) -> Array:
        """What each posting adds to its document's score."""
        relative = self.lengths / max(self.lengths.mean(), 1)
        damping = (_SATURATION * (1 - _LENGTH + _LENGTH * relative)).astype(np.float32)
        counts, sizes = self.lists.all_weights, self.lists.sizes
        return np.repeat(self._idf(sizes), sizes) * counts / (counts + damping[self.lists.items])

    @cached_property
    def _rows(self) -> dict[int, Array]:
        common = np.flatnonzero(self.lists.sizes > _COMMON * len(self.lengths)).tolist()
        return {term: self._add(np.zeros(len(self.lengths), np.float32), term) for term in common}

    def _add(self, scores: Array, term: int) -> Array:
        run = slice(*self.lists.offsets[term : term + 2])
        np.add.at(scores, self.lists.items[run], self._scores[run])
        return scores

    def match(self, query: Array) -> Array:
        """Each document's BM25 score, as a share of the most that these terms could score."""
        scores = np.zeros(len(self.lengths), np.float32)
        places = self.terms.searchsorted(query)
        inside = places < len(self.terms)
        places = places[inside][self.terms[places[inside]] == query[inside]]
        for term in places.tolist():
            if term in self._rows:
                scores += self._rows[term]
            else:
                self._add(scores, term)
        if len(places):
            scores /= self._idf(self.lists.sizes[places]).sum()
        return scores

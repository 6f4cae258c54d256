"""Searching documents by their words and their vectors together."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.model.lexical import Postings

_SCANNED = 8  # once one document in so many must be scored, scanning them all is faster


@dataclass(frozen=True)
class Collection:
    """Encoded documents. One scores `lexical` times its BM25 match, which is from 0 to 1, plus
    the rest times the similarity of its vector to the query's."""

    postings: Postings
    vectors: Array

    def __len__(self) -> int:
        return len(self.vectors)

    def followed_by(self, more: "Collection") -> "Collection":
        vectors = np.concatenate([self.vectors, more.vectors])
        return Collection(self.postings.followed_by(more.postings), vectors)

    @cached_property
    def _lengths(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))

    def _matches(self, terms: Ragged) -> Iterator[Array]:
        for first, end in zip(terms.offsets[:-1], terms.offsets[1:], strict=True):
            yield self.postings.match(terms.items[first:end])

    def _similarities(self, vector: Array, places: Array) -> Array:
        if len(places) * _SCANNED > len(self):
            return np.einsum("ij,j->i", self.vectors, vector)[places]
        return np.einsum("ij,j->i", self.vectors[places], vector)

    def best(
        self, terms: Ragged, vectors: Array, lexical: float, k: int, among: Array | None = None
    ) -> tuple[Array, Array]:
        """Each query's best `k` places, or -1, and their scores. Most vectors are never read:
        a document whose words match too little cannot make that up, whatever its vector."""
        top = np.full((len(terms), min(k, len(self))), -1, np.int32)
        scores = np.full(top.shape, -np.inf, np.float32)
        longest = self._lengths.max(initial=0) * 1.001  # to allow for rounding
        for query, matches in enumerate(self._matches(terms)):
            vector, words = (1 - lexical) * vectors[query], lexical * matches
            words = words if among is None else words[among]
            every = np.arange(len(words)) if among is None else among
            leading = _highest(words, 4 * k)
            totals = words[leading] + self._similarities(vector, every[leading])
            bar = np.sort(totals)[-k] if len(totals) >= k else -np.inf
            open_ = np.flatnonzero(words >= bar - longest * np.linalg.norm(vector))
            # Where neither the words nor the vectors say anything, there is no answer.
            open_ = open_[(words[open_] > 0) | (self._lengths[every[open_]] > 0) & vector.any()]
            totals = words[open_] + self._similarities(vector, every[open_])
            best = _highest(totals, k)
            top[query, : len(best)], scores[query, : len(best)] = every[open_[best]], totals[best]
        return top, scores

    def standings(
        self, terms: Ragged, vectors: Array, answers: Ragged, lexical: Array, spare: int
    ) -> Array:
        """How the answers stand, in a row for each share in `lexical`. A query's other answers
        are filtered out, and the last `spare` documents do not compete."""
        found = np.zeros((len(lexical), len(answers.items)), core.STANDING)
        shares, count = lexical.astype(np.float32)[:, None], len(self) - spare
        for query, matches in enumerate(self._matches(terms)):
            similarities = np.einsum("ij,j->i", self.vectors, vectors[query])
            scores = shares * matches + (1 - shares) * similarities
            run = slice(*answers.offsets[query : query + 2])
            right, standing = answers.items[run], found[:, run]
            inside, asked = right < count, scores[:, right, None]
            competing, others = scores[:, None, :count], scores[:, None, right[inside]]
            standing["score"], standing["left_out"] = asked[..., 0], inside.sum() - inside
            for name, compare, itself in (("above", np.greater, 0), ("tied", np.equal, inside)):
                beaten_by = compare(competing, asked).sum(axis=2)
                standing[f"raw_{name}"] = beaten_by - itself
                standing[name] = beaten_by - compare(others, asked).sum(axis=2)
        return found


def _highest(scores: Array, k: int) -> Array:
    """The places of the `k` highest, in falling order; of equal ones, the first."""
    least = -np.inf
    if len(scores) > k:  # the lowest of k blocks' maxima rules out most, in one pass
        least = scores[: len(scores) // k * k].reshape(k, -1).max(axis=1).min()
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:k]]

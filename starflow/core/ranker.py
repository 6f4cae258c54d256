"""The ranker: every query against every candidate."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core.calls import (
    MEMORY_COST,
    MOST_ROWS,
    call,
    ids,
    pointer,
    ragged,
    require,
    room,
    useful,
)
from starflow.core.table import stride_of, zeros

STANDING = np.dtype(
    [("score", "f4")] + [(n, "i4") for n in ("raw_above", "raw_tied", "above", "tied", "left_out")]
)
_SKETCH_SIZE = 2**17  # numbers, below which the vectors are read quickly enough
_SKETCH_QUERIES = 4  # making a sketch costs about as much as so many
_SKETCH_SHARE = 50  # of the candidates, at most one in so many may be asked for
_NO_STANDINGS, _NO_SUMS = np.zeros(0, STANDING), np.zeros(0)


class Runs(NamedTuple):
    """For each query, a sorted run of `values`; a value less `base` is a candidate."""

    values: Array
    starts: Array
    ends: Array
    base: int = 0


class Ranking(NamedTuple):
    standings: Array
    top: Array
    top_scores: Array
    log_sums: Array


class Sketch:
    """Candidates at a byte a number, for queries that come one by one; see native/kernel/sketch.h.

    The answers stay the same. It is made once a few such queries have come, and takes a quarter of
    the memory of the vectors, which must not change afterwards.
    """

    def __init__(self, vectors: Array) -> None:
        self.vectors, self._queries = vectors, 0
        self._pays = vectors.size >= _SKETCH_SIZE and not blockwise.is_mapped(vectors)
        self._made: tuple[Any, Any] | None = None

    def rank(self, search: Any, threads: int) -> bool:
        """Does the search, unless it is better done without a sketch."""
        self._queries += 1
        if not self._pays or self._queries < _SKETCH_QUERIES:
            return False
        (size, stride), made = self.vectors.shape, self._made
        search.sketched = made is not None
        if made is None:
            rows = size + lib.SF_SKETCH_ROWS - 1
            codes = zeros(rows // lib.SF_SKETCH_ROWS, stride * lib.SF_ALIGN)
            made = ffi.from_buffer("int32_t[]", codes), room(rows, "f4")[1]
        search.last, (search.sketch, search.steps) = size, made
        work = size * stride * MEMORY_COST / 6
        call(lib.sf_rank, search, useful(threads, work), work)
        self._made = made
        return True


def rank_vectors(
    queries: Array,
    candidates: Array,
    threads: int,
    *,
    excluded: Array | None = None,
    known: Runs | None = None,
    answers: Ragged | None = None,
    k: int = 0,
    log_sums: bool = False,
    spare: int = 0,
    sketch: Sketch | None = None,
) -> Ranking:
    """Scores each query against each candidate; see sf_search in native/starflow.h.

    The last `spare` candidates can be answers, but never compete.
    """
    (count, stride), size = queries.shape, len(candidates) - spare
    require(0 <= spare <= len(candidates), "too many spare candidates")
    require(stride and stride == stride_of(stride) and size <= MOST_ROWS, "unpadded vectors")
    k = min(k, size)
    # Each pointer is to an array that outlives the call.
    search = ffi.new("sf_search *", (stride, count, size))
    search.queries = pointer(queries, "f4", count, stride)
    search.candidates = pointer(candidates, "f4", size + spare, stride)
    search.k, standings, sums = k, _NO_STANDINGS, _NO_SUMS
    top, search.top = room((count, k), "i4")
    top_scores, search.top_scores = room((count, k), "f4")
    if log_sums:
        sums, search.log_sums = room(count, "f8")
    if excluded is not None:
        search.excluded = pointer(excluded, "i4", count)  # C compares these with its own range
    if known is not None:
        length, search.known_base = len(known.values), known.base
        search.known = pointer(known.values, "i4", length)  # compared too, never followed
        search.known_start = ids(known.starts, count, length + 1, dtype="i8")
        search.known_end = ids(known.ends, count, length + 1, dtype="i8")
    if answers is not None:
        standings = np.zeros(len(answers.items), STANDING)
        search.answers = ragged(answers, count, size + spare)
        search.standings = ffi.from_buffer("sf_standing[]", standings)
    if (
        sketch
        and count == 1
        and 0 < k <= size // _SKETCH_SHARE
        and answers is None
        and not log_sums
    ):
        require(sketch.vectors is candidates and not spare, "a sketch of other candidates")
        if sketch.rank(search, threads):
            return Ranking(standings, top, top_scores, sums)
    runs: Iterable[slice] = [slice(0, size)]
    if blockwise.is_mapped(candidates):
        runs = blockwise.blocks(size, stride)
        if answers is not None:
            vectors = blockwise.take(candidates, answers.items)
            search.answer_vectors = pointer(vectors, "f4", len(vectors), stride)
    for run in runs:
        search.first, search.last = run.start, run.stop
        work = (run.stop - run.start) * stride * (2 * count + MEMORY_COST / 4)
        call(lib.sf_rank, search, useful(threads, work), work)
    return Ranking(standings, top, top_scores, sums)

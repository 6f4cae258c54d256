"""Where held-out answers rank: the table that every evaluator reads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from starflow import core
from starflow.candidates import Candidates
from starflow.lists import Array, Lists, run_starts
from starflow.names import as_names, encode
from starflow.options import Scoring

_QUERY_FLOATS = 2**23  # queries are embedded so many numbers at a time


@dataclass(frozen=True)
class Ranks:
    """One row for each right answer of each query. Every column is a numpy array.

    A tie is the mean of its best and worst rank. A miss, which could not be ranked, is infinite.
    """

    query: Array  # the same number for the answers of one query
    side: Array  # "tail" or "head"
    relation: Array  # its name, or "" where there is none
    raw: Array  # among all candidates
    filtered: Array  # with the query's other known answers left out
    candidates: Array  # how many competed for `filtered`, the answer included
    raw_candidates: Array
    unseen: Array  # whether the model has no vector for one of the fact's names
    is_raw: bool = False

    def __len__(self) -> int:
        return len(self.query)

    @property
    def rank(self) -> Array:
        """The rank under the chosen protocol."""
        return self.raw if self.is_raw else self.filtered

    @property
    def rivals(self) -> Array:
        """How many competed for `rank`, the answer included."""
        return self.raw_candidates if self.is_raw else self.candidates

    @cached_property
    def position(self) -> Array:
        """The answer's place in the list that a user sees, which holds all the right answers."""
        if self.is_raw:
            return self.raw
        order = np.lexsort([self.filtered, self.query])
        index = np.arange(len(self))
        before = np.empty(len(self))
        before[order] = index - np.maximum.accumulate(index * run_starts(self.query[order]))
        return self.filtered + before

    def _columns(self) -> list[str]:
        return [field.name for field in fields(self) if field.name != "is_raw"]

    def take(self, rows: Array) -> "Ranks":
        return replace(self, **{name: getattr(self, name)[rows] for name in self._columns()})

    def groups(self, column: str) -> dict[str, "Ranks"]:
        """The rows of each side, or of each relation."""
        names, (codes,) = encode([as_names(getattr(self, column).tolist())])
        rows = Lists.grouped(codes, len(names), np.arange(len(self)))
        parts = zip(names.to_pylist(), np.split(rows.items, rows.offsets[1:-1]), strict=False)
        return {name: self.take(own) for name, own in sorted(parts, key=lambda part: part[0])}

    @staticmethod
    def stacked(parts: Sequence["Ranks"]) -> "Ranks":
        firsts = np.cumsum([0] + [part.query.max(initial=-1) + 1 for part in parts])
        parts = [replace(p, query=p.query + n) for p, n in zip(parts, firsts, strict=False)]
        columns = [np.concatenate([getattr(p, n) for p in parts]) for n in parts[0]._columns()]
        return replace(parts[0], **dict[str, Any](zip(parts[0]._columns(), columns, strict=True)))


@dataclass(frozen=True)
class Queries:
    """Left sides in arrays, ready to meet some candidates."""

    sides: Lists
    relations: Array | None = None
    barred: Array | None = None
    known: core.Runs | None = None

    def take(self, rows: Array) -> "Queries":
        relations, barred = (None if c is None else c[rows] for c in (self.relations, self.barred))
        known = self.known
        if known is not None:
            known = known._replace(starts=known.starts[rows], ends=known.ends[rows])
        return Queries(self.sides.take(rows), relations, barred, known)

    def search(
        self,
        space: core.Space,
        scoring: Scoring,
        candidates: Array,
        threads: int,
        answers: Lists | None = None,
        **wanted: int,
    ) -> core.Ranking:
        """`core.rank`, in batches, so that the queries' vectors take bounded memory."""
        count, step = len(self.sides), _QUERY_FLOATS // space.stride + 1
        parts = []
        for first in range(0, max(count, 1), step):
            batch, own = self, answers
            if count > step:
                rows = np.arange(first, min(count, first + step))
                batch, own = self.take(rows), None if answers is None else answers.take(rows)
            parts.append(
                core.rank(
                    space.embed(batch.sides, scoring, threads, batch.relations),
                    candidates,
                    threads,
                    barred=batch.barred,
                    known=batch.known,
                    answers=own,
                    **wanted,  # type: ignore[arg-type]
                )
            )
        if len(parts) == 1:
            return parts[0]
        return core.Ranking(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Questions:
    """Held-out answers, encoded once so that each epoch of training can rank them cheaply.

    `blank` lists them all as misses. Those at `rows` can be ranked: they are the items of
    `answers`, one list a query. Candidates are names, or documents of which some are `spare`.
    """

    blank: Ranks
    rows: Array
    queries: Queries
    answers: Lists
    candidates: Candidates | Lists
    spare: int = 0

    @property
    def work(self) -> int:
        return len(self.answers) * len(self.candidates)

    def sampled(self, most: int) -> "Questions":
        """Against a fixed sample of the candidates. Answers outside it become spare."""
        among, queries = self.candidates, self.queries
        if isinstance(among, Lists) or len(among) <= most:
            return self
        kept = Candidates(among.namespace, sample(len(among), most).astype(np.int32))
        places, known = kept.places(self.answers.items), queries.known
        spare = self.answers.items[places < 0]
        places[places < 0] = most + np.arange(len(spare))
        if known is not None:
            known = kept.runs(known._replace(values=known.values - known.base, base=0))
        barred = None if queries.barred is None else kept.places(queries.barred)
        return replace(
            self,
            queries=replace(queries, barred=barred, known=known),
            answers=replace(self.answers, items=places),
            candidates=Lists.singles(among.rows[np.concatenate([kept.rows, spare])]),
            spare=len(spare),
        )

    def vectors(self, space: core.Space, scoring: Scoring, threads: int) -> Array:
        if isinstance(self.candidates, Lists):
            return space.embed(self.candidates, scoring, threads, right=True)
        return self.candidates.vectors(space, scoring, threads)

    def ranks(self, space: core.Space, scoring: Scoring, threads: int) -> Ranks:
        vectors = self.vectors(space, scoring, threads)
        found = self.queries.search(
            space, scoring, vectors, threads, self.answers, spare=self.spare
        )
        return self.ranks_of(found.standings)

    @property
    def candidate_rows(self) -> Array:
        """For candidates that are single names."""
        return self.candidates.items if isinstance(self.candidates, Lists) else self.candidates.rows

    def ranks_of(self, standing: Array) -> Ranks:
        count = len(self.candidates) - self.spare
        raw, filtered = self.blank.raw.copy(), self.blank.filtered.copy()
        raw[self.rows] = 1 + standing["raw_above"] + standing["raw_tied"] / 2
        filtered[self.rows] = 1 + standing["above"] + standing["tied"] / 2
        every = np.full(len(raw), count)
        every[self.rows] += self.answers.items >= count
        rivals = every.copy()
        rivals[self.rows] -= standing["left_out"]
        return replace(
            self.blank, raw=raw, filtered=filtered, candidates=rivals, raw_candidates=every
        )


def misses(query: Array, side: Array, relation: Array, unseen: Array) -> Ranks:
    never, none = np.full(len(query), np.inf), np.zeros(len(query), np.int64)
    return Ranks(query, side, relation, never, never, none, none, unseen)


def group_answers(query: Array, places: Array) -> tuple[Array, Array, Lists]:
    """For the answers that have a place: their rows, the first row of each query, and lists."""
    rows = np.flatnonzero(places >= 0)
    rows = rows[np.argsort(query[rows], kind="stable")]
    firsts = np.flatnonzero(run_starts(query[rows]))
    return rows, rows[firsts], Lists(np.append(firsts, len(rows)), places[rows].astype(np.int32))


def sample(count: int, most: int | None) -> Array:
    """A fixed choice of at most `most` of `count` rows."""
    if most is None or count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))

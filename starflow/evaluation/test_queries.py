"""Held-out facts and records as queries with their right answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, NamedTuple, cast

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import combine, groups, sample
from starflow.arrays.ragged import Ragged
from starflow.data.bags import Bags
from starflow.data.dataset import Dataset
from starflow.data.names import as_names, encode
from starflow.data.records import Records, RecordSet
from starflow.data.triples import Triples
from starflow.errors import StarflowError
from starflow.evaluation.ranks import Ranks
from starflow.model.candidates import Candidates, lists_of, runs_of
from starflow.model.known import KnownFacts, Links
from starflow.model.lexical import Postings, terms_of
from starflow.model.link_predictor import LinkPredictor
from starflow.model.predictor import Predictor
from starflow.model.queries import Queries, group_answers
from starflow.model.record_predictor import RecordPredictor
from starflow.model.search import Collection
from starflow.model.specs import FactRows, RecordSpec, Side

_LEAST_DOCUMENTS = 1000


@dataclass(frozen=True)
class TestQueries:
    """Held-out answers, encoded once so that each epoch of training can rank them cheaply.

    `blank` lists them all as misses. Those at `rows` can be ranked: they are the items of
    `answers`, one list a query. Candidates are names, or documents of which some are `spare`.
    A search that also matches words has the `terms` of its queries and of its documents.
    """

    blank: Ranks
    rows: Array
    queries: Queries
    answers: Ragged
    candidates: Candidates | Ragged
    spare: int = 0
    terms: tuple[Ragged, Postings] | None = None
    is_fitted: bool = False  # whether a step, such as `rerank`, was fitted to all of them

    @property
    def work(self) -> int:
        return len(self.answers) * len(self.candidates)

    def sampled(self, most: int) -> "TestQueries":
        """Against a fixed sample of the candidates. Answers outside it become spare."""
        among, queries = self.candidates, self.queries
        if isinstance(among, Ragged) or len(among) <= most:
            return self
        kept = Candidates(among.namespace, sample(len(among), most).astype(np.int32))
        places, known = kept.places(self.answers.items), queries.known
        spare = self.answers.items[places < 0]
        places[places < 0] = most + np.arange(len(spare))
        if known is not None:
            known = kept.runs(known._replace(values=known.values - known.base, base=0))
        excluded = None if queries.excluded is None else kept.places(queries.excluded)
        return replace(
            self,
            queries=replace(queries, excluded=excluded, known=known),
            answers=replace(self.answers, items=places),
            candidates=Ragged.singles(among.rows[np.concatenate([kept.rows, spare])]),
            spare=len(spare),
        )

    def typed(self, predictor: Predictor[Any]) -> Iterator["TestQueries"]:
        """A part for each relation and side, with only the candidates of the right type."""
        blank, among, relations = self.blank, self.candidates, self.queries.relations
        if not isinstance(predictor, LinkPredictor) or relations is None:
            raise StarflowError("`candidates: typed` is for triples, whose relations show types")
        assert isinstance(among, Candidates)
        queries, answers = np.full((2, len(blank)), -1)
        queries[self.rows] = self.answers.owners
        answers[self.rows] = among.rows[self.answers.items]
        known = lists_of(self.queries.known, len(relations), len(among))
        (kinds,) = encode([as_names(blank.relation.tolist())])[1]
        for _, part in groups(2 * kinds + (blank.side == "head")):
            kept, ranked = among, queries[part][queries[part] >= 0]
            if len(ranked):
                relation = predictor.forward(int(relations[ranked[0]]))
                kept = predictor.typed_candidates(relation, cast(Side, blank.side[part[0]]))
            moved = np.append(kept.places(among.rows), np.int32(-1))
            rows, firsts, right = group_answers(queries[part], kept.places(answers[part]))
            chosen = queries[part][firsts]
            asked = self.queries.take(chosen)
            assert asked.excluded is not None
            hidden = runs_of(known.take(chosen).relabel(moved))
            asked = replace(asked, excluded=moved[asked.excluded], known=hidden)
            yield TestQueries(blank.take(part), rows, asked, right, kept)

    def ranks(self, predictor: Predictor[Any], rescore: bool = True) -> Ranks:
        if isinstance(predictor, RecordPredictor) and self.terms:
            return self.searched(predictor, np.array([predictor.lexical]))[0]
        found = predictor.rank(
            self.queries, self.candidates, self.answers, rescore=rescore, spare=self.spare
        )
        return self.ranks_of(found.standings)

    def searched(self, predictor: RecordPredictor, lexical: Array) -> list[Ranks]:
        """The ranks of documents with each of these shares of BM25 in the score."""
        assert self.terms is not None
        terms, postings = self.terms
        collection = Collection(postings, predictor.vectors(self.candidates))
        vectors = predictor.search_vectors(self.queries.sides)
        standings = collection.standings(terms, vectors, self.answers, lexical, self.spare)
        return [self.ranks_of(each) for each in standings]

    @property
    def candidate_rows(self) -> Array:
        """For candidates that are single names."""
        return (
            self.candidates.items if isinstance(self.candidates, Ragged) else self.candidates.rows
        )

    def ranks_of(self, standing: Array) -> Ranks:
        count = len(self.candidates) - self.spare
        raw, filtered = self.blank.raw.copy(), self.blank.filtered.copy()
        raw[self.rows] = 1 + standing["raw_above"] + standing["raw_tied"] / 2
        filtered[self.rows] = 1 + standing["above"] + standing["tied"] / 2
        every = np.full(len(raw), count)
        every[self.rows] += self.answers.items >= count
        left_in = every.copy()
        left_in[self.rows] -= standing["left_out"]
        return replace(
            self.blank, raw=raw, filtered=filtered, candidates=left_in, raw_candidates=every
        )


class Selection(NamedTuple):
    """Which test queries to make."""

    split: str
    known: KnownFacts | None = None  # the facts that do not compete
    unlearned: bool = False  # whether to leave out what the model has learned
    side: str = "both"
    most: int | None = None  # facts or records
    pool: Ragged | None = None  # documents that take the place of the usual candidates


@singledispatch
def test_queries(
    data: Dataset[Any], predictor: Any, selection: Selection
) -> tuple[list[TestQueries], int]:
    """A split's queries, grouped by kind of candidate, and the count of rows skipped as learned."""
    raise NotImplementedError


@test_queries.register
def _of_facts(
    data: Triples, predictor: LinkPredictor, selection: Selection
) -> tuple[list[TestQueries], int]:
    model, spec = predictor.model, predictor.spec
    sides = [side for side in spec.sides if selection.side in ("both", side)]
    if not sides:
        raise StarflowError(f"the task {predictor.name} does not rank the {selection.side} side")
    held, rows = data.splits[selection.split], FactRows(model.vocabulary, data)
    held = held.take(np.flatnonzero(data.targeted(held)))
    learned, is_fitted = np.zeros(len(held), bool), False
    if selection.unlearned:
        facts, seen = rows(held)
        learned, fitted = model.known.holds(facts, learned=True), predictor.fitted(facts.take(seen))
        new = fitted[~learned[seen]]
        if not (is_fitted := bool(len(new) and new.all())):  # a few repeat a validation fact
            learned[seen] |= fitted
    held = held.take(np.flatnonzero(~learned)[sample(int((~learned).sum()), selection.most)])
    facts, seen = rows(held)
    codes = np.zeros(len(held), np.int32) if held.relation is None else held.relation
    names = data.names["relation"].to_pylist() if held.relation is not None else [""]

    together = len({predictor.namespace(side) for side in sides}) == 1
    found = []
    for group in [sides] if together else [[side] for side in sides]:
        among = predictor.candidates(group[0])
        links = Links.stacked([predictor.directed(facts, side) for side in group])
        given = np.concatenate([held.head if side == "tail" else held.tail for side in group])
        backward = np.repeat([side == "head" and not spec.symmetric for side in group], len(held))
        relation = np.tile(codes, len(group))
        query = np.unique(combine(given, relation, backward), return_inverse=True)[1]
        places = np.where(np.tile(seen, len(group)), among.places(links.right), -1)
        unseen = places < 0
        places[places == predictor.queries(links, among, None).excluded] = -1
        ranked, firsts, answers = group_answers(query, places)
        side_names = np.repeat(np.array(group), len(held))
        blank = _misses(query, side_names, np.array(names, object)[relation], unseen)
        queries = predictor.queries(links.take(firsts), among, selection.known)
        found.append(TestQueries(blank, ranked, queries, answers, among, is_fitted=is_fitted))
    return found, int(learned.sum())


def known_with(predictor: LinkPredictor, data: Any) -> KnownFacts:
    """What a model knows, and all the facts of some Triples."""
    model, rows = predictor.model, FactRows(predictor.model.vocabulary, data)
    given = [predictor.spec.both_ways(model.vocabulary, rows.seen(f)) for f in data.splits.values()]
    return KnownFacts.of(model.known.links if model.has_known else Links.stacked([]), given)


@test_queries.register
def _of_records(
    data: Records, predictor: RecordPredictor, selection: Selection
) -> tuple[list[TestQueries], int]:
    held, spec = data.splits[selection.split], predictor.spec
    if selection.unlearned:
        held = held.where(~held.repeats(predictor.model.learned_records, spec.pairing))
    learned = len(data.splits[selection.split]) - len(held)
    held = held.take(sample(len(held), selection.most))
    sides, left, query, bags = _examples(predictor, held, predictor.rows)
    candidates: Candidates | Ragged
    spare, given = 0, Ragged.of_sizes(np.zeros(len(held), np.int64), np.empty(0))
    by_words = predictor.lexical and selection.pool is None
    texts = _topped_up(data, held) if by_words and data.pool is None else data.pool
    pool = selection.pool if texts is None else predictor.rows(texts)
    asked, answered, postings = sides, bags, None
    if by_words:  # then unknown words count too
        asked, _, _, answered = _examples(predictor, held, terms_of)
        pooled = None if texts is None else terms_of(texts)
        kept, places, spare = _documents(answered, pooled)
        candidates = _pooled(bags, pool).take(kept)
        postings = Postings.of(_pooled(answered, pooled).take(kept))
    elif spec.documents or spec.pairing == "one-rest" or pool is not None:
        kept, places, spare = _documents(bags, pool)
        candidates = _pooled(bags, pool).take(kept)
    else:
        candidates, places = predictor.candidates(), np.full(len(bags), -1, np.int32)
        places[bags.sizes > 0] = candidates.places(bags.items)
        if spec.pairing != "window":  # a word may come twice, but a basket's item does not
            given = replace(left, items=candidates.places(left.items))
    places[(asked.sizes[query] == 0) | (answered.sizes == 0)] = -1
    rows, firsts, answers = group_answers(query, places)
    given = given.keep(given.items >= 0).take(query[firsts])
    queries = Queries(sides.take(query[firsts]), known=runs_of(answers.join(given)))
    count = len(query)
    blank = _misses(
        query, np.full(count, "tail"), np.full(count, "", object), np.zeros(count, bool)
    )
    terms = None if postings is None else (asked.take(query[firsts]), postings)
    return [TestQueries(blank, rows, queries, answers, candidates, spare, terms)], learned


def _topped_up(data: Records, held: RecordSet) -> Bags | None:
    """A few held-out documents are too easy to tell apart, so training's join them."""
    if data.pairing != "input-label" or "train" not in data.splits:
        return None
    trained = data.splits["train"].members
    lacking = _LEAST_DOCUMENTS - len(np.unique(held.members.fingerprints()))
    if lacking <= 0:
        return None
    distinct = np.unique(trained.fingerprints(), return_index=True)[1]
    return Bags.stacked([held.members, trained.take(distinct[:lacking])])


def _roles(spec: RecordSpec, members: Ragged) -> tuple[Array, Array]:
    """Which members of a held-out record make the query, and which the answer. Unlike in training
    the choice is fixed, so that every run asks the same."""
    at, size = members.positions, np.repeat(members.sizes, members.sizes)
    before, after = spec.window
    near = (at >= size // 2 - before) & (at <= size // 2 + after)
    return {
        "input-label": (at < 0, at >= 0),
        "rest-one": (at < size - 1, at == size - 1),
        "one-rest": (at == 0, at > 0),
        "one-one": (at == 0, at == 1),
        "first-second": (at == 0, at == 1),
        "window": (near & (at != size // 2), at == size // 2),
    }[spec.pairing]


def _examples(
    predictor: RecordPredictor, held: RecordSet, read: Callable[[Bags], Ragged]
) -> tuple[Ragged, Ragged, Array, Ragged]:
    """Each record's query, and the part of it that its members make. Then, for each answer, its
    record and its contents. `read` encodes text."""
    if held.groups is None:
        names, (codes,) = encode([held.members.names])
        members = replace(held.members.lists, weights=None).relabel(codes)
        rows = predictor.model.vocabulary.find(predictor.spec.namespaces[1], names)
        contents = Ragged.singles(rows).keep(rows >= 0)
    else:
        members, contents = held.groups, read(held.members)
    left, right = (members.keep(role) for role in _roles(predictor.spec, members))
    left = left.expand(contents)
    sides = left if held.inputs is None else read(held.inputs).join(left)
    if predictor.spec.pairing == "one-rest":
        query = np.flatnonzero(right.sizes)
        return sides, left, query, right.expand(contents).take(query)
    # An answer that a record repeats counts once.
    distinct = np.unique(combine(right.owners, right.items), return_index=True)[1]
    return sides, left, right.owners[distinct], contents.take(right.items[distinct])


def _misses(query: Array, side: Array, relation: Array, unseen: Array) -> Ranks:
    never, none = np.full(len(query), np.inf), np.zeros(len(query), np.int64)
    return Ranks(query, side, relation, never, never, none, none, unseen)


def _pooled(answers: Ragged, pool: Ragged | None) -> Ragged:
    return answers if pool is None else Ragged.stacked([pool, answers])


def _documents(answers: Ragged, pool: Ragged | None) -> tuple[Array, Array, int]:
    """Which of the pooled documents are distinct, each answer's place among those, and how many
    are not in the pool."""
    every = _pooled(answers, pool)
    _, firsts, kinds = np.unique(every.fingerprints(), return_index=True, return_inverse=True)
    ordered = np.sort(firsts)
    places = ordered.searchsorted(firsts[kinds[len(every) - len(answers) :]])
    return ordered, places, 0 if pool is None else int((ordered >= len(pool)).sum())

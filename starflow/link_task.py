"""A trained task on Triples: its queries, scores and held-out questions, all in rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from starflow import core
from starflow.candidates import Candidates
from starflow.errors import StarflowError
from starflow.known import NO_RELATION, Known, Links, query_keys
from starflow.lists import Array, Lists, combine
from starflow.ranks import Queries, Questions, group_answers, misses, sample
from starflow.specs import FactRows, LinkSpec, Side
from starflow.triples import Triples
from starflow.vocabulary import REVERSE

if TYPE_CHECKING:
    from starflow.model import Model


class LinkTask:
    def __init__(self, model: "Model", name: str, spec: LinkSpec) -> None:
        self.model, self.name, self.spec = model, name, spec
        self._candidates: dict[str, Candidates] = {}
        self._vectors: dict[str, Array] = {}

    @cached_property
    def relations(self) -> Array:
        """The rows of its relations."""
        first = self.model.vocabulary.spans["relation"].start if self.spec.relations else 0
        return np.array(self.spec.relations, np.int32) + first

    @property
    def targets(self) -> Array:
        """The rows of the relations that it serves; NO_RELATION where it has none."""
        if self.spec.target:
            return (
                np.array(self.spec.target, np.int32) + self.model.vocabulary.spans["relation"].start
            )
        return self.relations if self.spec.relations else np.array([NO_RELATION], np.int32)

    def relation_names(self, rows: Array) -> list[str]:
        if not self.spec.relations:
            return [""] * len(rows)
        return self.model.vocabulary.name_column("relation", rows).to_pylist()

    @cached_property
    def _reflexive(self) -> Array:
        spans = self.model.vocabulary.spans
        firsts = [spans[n].start for n in ("relation", REVERSE)] if self.spec.relations else [0]
        rows = [first + place for place in self.spec.reflexive for first in firsts]
        return np.array([*sorted(rows), core.MOST_ROWS])

    def namespace(self, side: Side) -> str:
        return self.spec.namespaces[side == "tail"]

    def candidates(self, side: Side = "tail") -> Candidates:
        if side not in self.spec.sides:
            raise StarflowError(
                f"the task {self.name} does not predict its {self.namespace(side)}s"
            )
        namespace = self.namespace(side)
        if namespace not in self._candidates:
            self._candidates[namespace] = self.model.candidates_of(self.name, namespace)
        return self._candidates[namespace]

    def directed(self, facts: Links, side: Side) -> Links:
        return self.spec.directed(self.model.vocabulary, facts, side)

    def _queries(self, links: Links, among: Candidates, known: Known | None) -> Queries:
        """No name answers its own query, unless training showed the relation to be reflexive."""
        barred = among.places(links.left)
        if self.spec.reflexive:
            reflexive = self._reflexive[self._reflexive.searchsorted(links.relation)]
            barred[reflexive == links.relation] = -1
        return Queries(
            Lists.singles(links.left),
            links.relation if self.spec.relations else None,
            barred,
            None if known is None else among.runs(known.runs(links.left, links.relation)),
        )

    def vectors(self, side: Side = "tail", among: Candidates | None = None) -> Array:
        """The candidates' vectors."""
        model, namespace = self.model, self.namespace(side)
        if among is not None:
            return among.vectors(model.space, self.spec.scoring, model.threads)
        if namespace not in self._vectors:
            self._vectors[namespace] = self.vectors(side, self.candidates(side))
        return self._vectors[namespace]

    def search(
        self,
        facts: Links,
        side: Side,
        k: int,
        known: Known | None,
        among: Candidates | None = None,
        log_sums: bool = False,
    ) -> core.Ranking:
        """The best `k` that are not `known`, in place of each fact's `side`."""
        model, vectors = self.model, self.vectors(side, among)
        among = self.candidates(side) if among is None else among
        queries = self._queries(self.directed(facts, side), among, known)
        scoring = self.spec.scoring
        return queries.search(model.space, scoring, vectors, model.threads, k=k, log_sums=log_sums)

    def log_probabilities(self, facts: Links, side: Side) -> Array:
        """Of each fact's `side` among all the candidates. Each distinct query is scored once."""
        model, links, among = self.model, self.directed(facts, side), self.candidates(side)
        query = np.unique(query_keys(links.left, links.relation), return_inverse=True)[1]
        rows, firsts, answers = group_answers(query, among.places(links.right))
        queries = self._queries(links.take(firsts), among, None)
        found = queries.search(
            model.space,
            self.spec.scoring,
            self.vectors(side),
            model.threads,
            answers,
            log_sums=True,
        )
        out = np.full(len(query), -np.inf)
        assert queries.barred is not None
        allowed = answers.items != queries.barred[answers.owners]
        scores = found.standings["score"] - found.log_sums[answers.owners]
        out[rows[allowed]] = scores[allowed]
        return out

    def score(self, facts: Links) -> Array:
        """The mean of the directions' log-probabilities, which compares across queries."""
        return np.mean([self.log_probabilities(facts, side) for side in self.spec.sides], axis=0)

    def raw_scores(self, facts: Links, side: Side) -> Array:
        """These compare only within one query."""
        model, links, scoring = self.model, self.directed(facts, side), self.spec.scoring
        relations = links.relation if self.spec.relations else None
        left = model.space.embed(Lists.singles(links.left), scoring, model.threads, relations)
        right = model.space.embed(Lists.singles(links.right), scoring, model.threads, right=True)
        return np.einsum("ij,ij->i", left, right)

    def crowding(self, facts: Links, known: Known) -> Array:
        """What `score` loses to a query's other answers: n of them share its probability."""
        logs = []
        for side in self.spec.sides:
            links = self.directed(facts, side)
            runs = known.runs(links.left, links.relation)
            logs.append(np.log1p(runs.ends - runs.starts - known.holds(links)))
        return np.mean(logs, axis=0)

    def evidence(self, facts: Links) -> Array:
        """What a fact's probability is made from: a row of its score, its crowding and 1."""
        crowding = self.crowding(facts, self.model.known.only_learned)
        return np.column_stack([self.score(facts), crowding, np.ones(len(crowding))])

    def probabilities(self, facts: Links) -> Array:
        if (fit := self.spec.calibration) is None:
            raise StarflowError("links have probabilities only after a `calibrate` step")
        offsets = [fit.offsets.get(name, 0) for name in self.relation_names(facts.relation)]
        return 0.5 + 0.5 * np.tanh(
            (self.evidence(facts).clip(min=-1e4) @ fit.weights + offsets) / 2
        )

    def best_relations(
        self, heads: Array, tails: Array, k: int, known: Known | None
    ) -> tuple[Array, Array]:
        """For each pair, the rows of its `k` likeliest relations, or -1, and their scores."""
        count = len(self.relations)
        facts = Links(
            np.repeat(heads, count), np.tile(self.relations, len(heads)), np.repeat(tails, count)
        )
        scores = self.score(facts)
        if known is not None:
            scores[known.holds(facts)] = -np.inf
        scores = scores.reshape(len(heads), count)
        best = np.argsort(-scores, kind="stable")[:, :k]
        scores = np.take_along_axis(scores, best, axis=1)
        return np.where(np.isfinite(scores), self.relations[best], -1), scores

    def questions(
        self,
        data: Triples,
        split: str,
        known: Known | None,
        sides: Sequence[Side] = ("tail", "head"),
        most: int | None = None,
        learned: Known | None = None,
    ) -> list[Questions]:
        """A split's questions, from at most `most` of its facts, less those already `learned`."""
        held, rows = data.splits[split], FactRows(self.model.vocabulary, data)
        held = held.take(np.flatnonzero(data.targeted(held)))
        if learned is not None:
            held = held.take(~learned.holds(rows(held)[0], learned=True))
        held = held.take(sample(len(held), most))
        facts, seen = rows(held)
        codes = np.zeros(len(held), np.int32) if held.relation is None else held.relation
        names = data.names["relation"].to_pylist() if held.relation is not None else [""]

        sides = [side for side in self.spec.sides if side in sides]
        together = len({self.namespace(side) for side in sides}) == 1
        questions = []
        for group in [sides] if together else [[side] for side in sides]:
            among = self.candidates(group[0])
            links = Links.stacked([self.directed(facts, side) for side in group])
            given = np.concatenate([held.head if side == "tail" else held.tail for side in group])
            turned = np.repeat([s == "head" and not self.spec.symmetric for s in group], len(held))
            relation = np.tile(codes, len(group))
            query = np.unique(combine(given, relation, turned), return_inverse=True)[1]
            places = np.where(np.tile(seen, len(group)), among.places(links.right), -1)
            unseen = places < 0
            places[places == self._queries(links, among, None).barred] = -1
            ranked, firsts, answers = group_answers(query, places)
            side_names = np.repeat(np.array(group), len(held))
            blank = misses(query, side_names, np.array(names, object)[relation], unseen)
            queries = self._queries(links.take(firsts), among, known)
            questions.append(Questions(blank, ranked, queries, answers, among))
        return questions


def partial(count: int, **roles: Array) -> Links:
    """Facts of which only some roles are given; the others are -1."""
    blank = np.full(count, NO_RELATION, np.int32)
    return Links(*(roles.get(role, blank) for role in ("head", "relation", "tail")))

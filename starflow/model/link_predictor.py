"""A trained task on Triples: heads, tails and relations for queries, and scores for facts."""

from functools import cached_property

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.errors import StarflowError
from starflow.model.candidates import Candidates
from starflow.model.known import NO_RELATION, KnownFacts, Links, query_keys
from starflow.model.predictor import Predictor
from starflow.model.queries import Queries, group_answers
from starflow.model.specs import LinkSpec, Side
from starflow.model.vocabulary import REVERSE


class LinkPredictor(Predictor[LinkSpec]):
    """A task on triples, ratings or edges. It works on rows of the table, not on names."""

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
        return self.spec.namespaces[1 if side == "tail" else 0]

    def candidates(self, side: Side = "tail") -> Candidates:
        if side not in self.spec.sides:
            raise StarflowError(
                f"the task {self.name} does not predict its {self.namespace(side)}s"
            )
        return self.candidates_in(self.namespace(side))

    def directed(self, facts: Links, side: Side) -> Links:
        return self.spec.directed(self.model.vocabulary, facts, side)

    def queries(self, links: Links, among: Candidates, known: KnownFacts | None) -> Queries:
        """No name answers its own query, unless training showed the relation to be reflexive."""
        excluded = among.places(links.left)
        if self.spec.reflexive:
            reflexive = self._reflexive[self._reflexive.searchsorted(links.relation)]
            excluded[reflexive == links.relation] = -1
        return Queries(
            Ragged.singles(links.left),
            links.relation if self.spec.relations else None,
            excluded,
            None if known is None else among.runs(known.runs(links.left, links.relation)),
        )

    def search(
        self,
        facts: Links,
        side: Side,
        k: int,
        known: KnownFacts | None,
        among: Candidates | None = None,
        log_sums: bool = False,
    ) -> core.Ranking:
        """The best `k` that are not `known`, in place of each fact's `side`."""
        among = self.candidates(side) if among is None else among
        queries = self.queries(self.directed(facts, side), among, known)
        return self.rank(queries, among, k=k, log_sums=log_sums)

    def log_probabilities(self, facts: Links, side: Side) -> Array:
        """Of each fact's `side` among all the candidates. Each distinct query is scored once."""
        links, among = self.directed(facts, side), self.candidates(side)
        query = np.unique(query_keys(links.left, links.relation), return_inverse=True)[1]
        rows, firsts, answers = group_answers(query, among.places(links.right))
        queries = self.queries(links.take(firsts), among, None)
        found = self.rank(queries, among, answers, rescore=False, log_sums=True)
        out = np.full(len(query), -np.inf)
        assert queries.excluded is not None
        allowed = answers.items != queries.excluded[answers.owners]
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
        left = model.table.embed(Ragged.singles(links.left), scoring, model.threads, relations)
        right = model.table.embed(Ragged.singles(links.right), scoring, model.threads, right=True)
        return np.einsum("ij,ij->i", left, right)

    def crowding(self, facts: Links, known: KnownFacts) -> Array:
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
        self, heads: Array, tails: Array, k: int, known: KnownFacts | None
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

"""A trained task on Triples: heads, tails and relations for queries, and scores for facts."""

from functools import cached_property

import numpy as np

from starflow import core
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import groups, is_among, mixed, sample
from starflow.arrays.ragged import Ragged
from starflow.data.names import as_names, hashes
from starflow.errors import StarflowError
from starflow.model.candidates import Candidates
from starflow.model.known import NO_RELATION, KnownFacts, Links, query_keys
from starflow.model.predictor import Predictor
from starflow.model.queries import Queries, group_answers
from starflow.model.rescoring import Shortlists
from starflow.model.schema import TaskSchema
from starflow.model.specs import LinkSpec, Side
from starflow.model.task_graph import TaskGraph
from starflow.model.types import Types
from starflow.model.verdicts import Verdicts
from starflow.model.vocabulary import REVERSE

_MIRRORED = 0.8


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

    def forward(self, relation: int) -> int:
        """The row of the relation that this row is, or is the reverse of."""
        spans = self.model.vocabulary.spans
        turned = spans.get(REVERSE, range(0))
        return relation - turned.start + spans["relation"].start if relation in turned else relation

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

    @cached_property
    def symmetric_relations(self) -> Array:
        """The rows of the relations whose known facts nearly all hold both ways round."""
        if self.spec.symmetric or len(set(self.spec.namespaces)) > 1:
            return self.targets[: None if self.spec.symmetric else 0]
        known = self.model.known
        some = known.links.take(sample(len(known), 200_000))
        mirrored = known.holds(Links(some.right, some.relation, some.left))
        rows, kinds = np.unique(some.relation, return_inverse=True)
        return rows[np.bincount(kinds, mirrored) >= _MIRRORED * np.bincount(kinds)]

    @cached_property
    def graph(self) -> TaskGraph:
        return TaskGraph(self.model, self.name, self.spec, self.relations)

    @cached_property
    def types(self) -> Types:
        return Types(self.model, self.spec)

    @cached_property
    def schema(self) -> TaskSchema:
        return TaskSchema(self.model.vocabulary, self.spec, self.model.known)

    @cached_property
    def verdicts(self) -> Verdicts:
        """The facts that it remembers as accepted, rejected or otherwise marked."""
        return Verdicts(self.model, self.spec, self.relations, self.restated)

    def restated(self, facts: Links) -> KnownFacts:
        """The facts in each form that says the same: mirrored, inverted, and asked for the head."""
        if len(facts.left):
            facts = self.schema.restated(facts)
            left, relation, right = facts.take(np.isin(facts.relation, self.symmetric_relations))
            facts = Links.stacked([facts, Links(right, relation, left)])
        return KnownFacts.of(self.spec.both_ways(self.model.vocabulary, facts))

    @property
    def is_reranked(self) -> bool:
        """Whether a second stage makes its scores the logarithms of probabilities."""
        return getattr(self.rescorer, "gives_probabilities", False)

    def fingerprints(self, facts: Links) -> Array:
        """Equal for the same fact in any model."""
        vocabulary = self.model.vocabulary
        head, tail = (
            mixed(hashes(vocabulary.name_column(space, rows)).astype(np.uint64))
            for space, rows in zip(self.spec.namespaces, (facts.left, facts.right), strict=True)
        )
        relation = hashes(as_names(self.relation_names(facts.relation))).astype(np.uint64)
        return mixed((head if self.spec.symmetric else mixed(head)) + tail) + mixed(relation)

    def fitted(self, facts: Links) -> Array:
        """Which of these facts a step was fitted to, so that they are not held out."""
        if not self.model.has_known or not len(self.model.learned_records):
            return np.zeros(len(facts.left), bool)
        return is_among(self.fingerprints(facts), self.model.learned_records)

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

    def typed_candidates(self, relation: int, side: Side) -> Candidates:
        every = self.candidates(side)
        rows = self.types.of(relation, side)
        return Candidates(every.namespace, rows[every.places(rows) >= 0])

    def search(
        self,
        facts: Links,
        side: Side,
        k: int,
        known: KnownFacts | None,
        chosen: Candidates | None = None,
    ) -> tuple[Array, Array]:
        """The rows of the best `k` that are not `known` or rejected, or -1, in place of each
        fact's `side`; and their scores. Unless some are `chosen`, a reranked task offers only
        those of the right type."""
        known = None if known is None else self.verdicts.with_rejected(known)
        links, every = (
            self.directed(facts, side),
            self.candidates(side) if chosen is None else chosen,
        )
        if not self.is_reranked or chosen is not None:
            best = self.rank(self.queries(links, every, known), every, k=k)
            return every.at(best.top), best.top_scores
        rows = np.full((len(links.left), min(k, len(every))), -1, np.int32)
        scores = np.full(rows.shape, -np.inf, np.float32)
        # Shortlists cost far less when they are made for all the relations at once.
        assert self.rescorer is not None
        lists = self.rescorer.shortlists(self.queries(links, every, None))
        for relation, group in groups(facts.relation):
            if len(among := self.typed_candidates(relation, side)):
                asked = self.queries(links.take(group), among, known)
                part = Shortlists(lists.best.take(group), lists.offsets[group])
                best = self.rank(asked, among, k=k, shortlists=part)
                width = best.top.shape[1]
                rows[group, :width], scores[group, :width] = among.at(best.top), best.top_scores
        return rows, scores

    def log_probabilities(self, facts: Links, side: Side, rescore: bool = False) -> Array:
        """Of each fact's `side`: among all the candidates by the vectors, or as the second stage
        has it. Each distinct query is scored once."""
        links, among = self.directed(facts, side), self.candidates(side)
        query = np.unique(query_keys(links.left, links.relation), return_inverse=True)[1]
        rows, firsts, answers = group_answers(query, among.places(links.right))
        queries = self.queries(links.take(firsts), among, None)
        found = self.rank(queries, among, answers, rescore=rescore, log_sums=not rescore)
        out = np.full(len(query), -np.inf)
        assert queries.excluded is not None
        allowed = answers.items != queries.excluded[answers.owners]
        scores = found.standings["score"] - (0 if rescore else found.log_sums[answers.owners])
        out[rows[allowed]] = scores[allowed]
        return out

    def score(self, facts: Links) -> Array:
        """A log-probability that compares across queries: the second stage's for the tail, or
        else the vectors'."""
        if self.is_reranked:
            return self.log_probabilities(facts, "tail", rescore=True)
        return self.vector_score(facts)

    def vector_score(self, facts: Links) -> Array:
        """The mean of the vectors' log-probabilities of the two ends."""
        return np.mean([self.log_probabilities(facts, side) for side in self.spec.sides], axis=0)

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
            scores[self.verdicts.with_rejected(known).holds(facts)] = -np.inf
        scores = scores.reshape(len(heads), count)
        best = np.argsort(-scores, kind="stable")[:, :k]
        scores = np.take_along_axis(scores, best, axis=1)
        return np.where(np.isfinite(scores), self.relations[best], -1), scores

"""How likely a fact is: by the second stage, or by what `calibrate` fitted."""

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.errors import StarflowError
from starflow.model.known import KnownFacts, Links
from starflow.model.link_predictor import LinkPredictor


class Probabilities:
    """The probabilities of one task's facts."""

    def __init__(self, task: LinkPredictor) -> None:
        self._task = task

    def crowding(self, facts: Links, known: KnownFacts) -> Array:
        """What its score loses to a query's other answers: n of them share its probability."""
        logs = []
        for side in self._task.spec.sides:
            links = self._task.directed(facts, side)
            logs.append(np.log1p(known.counts(links.left, links.relation) - known.holds(links)))
        return np.mean(logs, axis=0)

    def evidence(self, facts: Links, scores: Array | None = None) -> Array:
        """What a fact's probability is made from: a row of its score, its crowding and 1."""
        scores = self._task.score(facts) if scores is None else scores
        crowding = self.crowding(facts, self._task.model.known.only_learned)
        return np.column_stack([scores, crowding, np.ones(len(crowding))])

    @property
    def exist(self) -> bool:
        """Whether the task has any."""
        return self._task.is_reranked or (
            self._task.spec.calibration is not None and self._task.model.has_known
        )

    def require(self) -> None:
        """Fails unless they exist."""
        if not self.exist:
            raise StarflowError("links have probabilities only after `rerank` or `calibrate`")

    def of(self, facts: Links, scores: Array | None = None) -> Array:
        """For facts that a user supplies: by `calibrate`, or else as for predicted links. Give
        their `scores` if the task's `score` has made them already."""
        self.require()
        scores = self._task.score(facts) if scores is None else scores
        if (fit := self._task.spec.calibration) is None:
            return np.exp(scores)
        offsets = [fit.offsets.get(name, 0) for name in self._task.relation_names(facts.relation)]
        evidence = self.evidence(facts, scores).clip(min=-1e4)
        return 0.5 + 0.5 * np.tanh((evidence @ fit.weights + offsets) / 2)

    def of_predicted(self, facts: Links, scores: Array) -> Array:
        """For predicted links, given the scores that they were found with."""
        return np.exp(scores) if self._task.is_reranked else self.of(facts)

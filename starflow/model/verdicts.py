"""Facts that a model remembers beside the known ones, such as those that a curator rejected."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.model.embeddings import Embeddings
from starflow.model.known import REJECTED, KnownFacts, Links
from starflow.model.specs import LinkSpec


class Verdicts:
    """The marked facts of one task on links."""

    def __init__(
        self,
        model: Embeddings,
        spec: LinkSpec,
        relations: Array,
        restated: Callable[[Links], KnownFacts],
    ) -> None:
        self._model, self._spec, self._relations, self._restated = model, spec, relations, restated

    def marked(self, mark: str) -> Links:
        """This task's facts that the model remembers under a name."""
        links = self._model.known.marked(mark).links
        forward = np.isin(links.relation, self._relations) | (not self._spec.relations)
        return links.take(forward & self._spec.covers(self._model.vocabulary, links))

    def mark(self, mark: str, facts: Links) -> None:
        """Remembers these beside the known facts, in place of this task's with that mark."""
        known, vocabulary = self._model.known, self._model.vocabulary
        others = known.marked(mark).links
        others = others.take(~self._spec.covers(vocabulary, others))
        known.mark(mark, Links.stacked([others, self._spec.both_ways(vocabulary, facts)]))
        self._model.read_known = lambda: known
        for cached in ("rejected", "_unwanted"):
            vars(self).pop(cached, None)

    @cached_property
    def rejected(self) -> KnownFacts:
        """The facts that are known to be false."""
        return self._restated(self.marked(REJECTED))

    def with_rejected(self, known: KnownFacts) -> KnownFacts:
        """What a search for new facts leaves out."""
        if REJECTED not in self._model.known.marks:
            return known
        if known is self._model.known:
            return self._unwanted
        return KnownFacts.of(known.links, [self.rejected.links])

    @cached_property
    def _unwanted(self) -> KnownFacts:
        return KnownFacts.of(self._model.known.links, [self.rejected.links])

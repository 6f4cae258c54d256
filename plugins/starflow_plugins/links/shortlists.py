"""Each query's shortlist, the best candidates by the vectors and by the rules, with evidence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from starflow.api import (
    OPERATORS,
    Array,
    Asked,
    Candidates,
    FeatureLists,
    Gatherer,
    LinkPredictor,
    Links,
    Ragged,
    groups,
    spans,
)

_BLOCK = 2048  # queries at a time
_FEW = 64  # so many share one search, as each search reads all the vectors
# A query with more known answers lacks more too: from so many answers, so many candidates.
_BY_VECTORS = {0: 64, 64: 160, 512: 400}


class Shortlisted(NamedTuple):
    """Some queries' candidates. Where the rules ran out, an item is -1 and its base is -inf."""

    queries: Array  # their places among those asked
    entities: Ragged
    lists: FeatureLists  # the bases are the vectors' log-probabilities
    cut_offs: Array  # the vectors' score of each query's last candidate by them


class Shortlister:
    def __init__(self, predictor: LinkPredictor, by_rules: int, direct_links: bool) -> None:
        self.predictor, self.by_rules, graph = predictor, by_rules, predictor.graph
        self._among = predictor.candidates()
        every = np.arange(graph.span.start, graph.span.stop, dtype=np.int32)
        allowed = self._among.places(every) >= 0
        whole = self._among if allowed.all() else Candidates(self._among.namespace, every)
        self.gather = Gatherer(
            graph.core, graph.rules, predictor.vectors(whole), allowed, direct_links
        )
        scoring = predictor.spec.scoring
        transposed = OPERATORS[scoring.operator].transpose
        self._transposed = scoring.model_copy(update={"operator": transposed})

    def __call__(self, asked: Links, extra: Ragged | None = None) -> Iterator[Shortlisted]:
        """In blocks. Known answers are left out, but each query may have `extra` entities."""
        order = np.argsort(asked.left, kind="stable")
        for first in range(0, len(order), _BLOCK):
            rows = order[first : first + _BLOCK]
            yield self._block(rows, asked.take(rows), None if extra is None else extra.take(rows))

    def sizes(self, asked: Links) -> Array:
        """Of the queries' shortlists."""
        answers = self.predictor.graph.learned.counts(asked.left, asked.relation)
        lengths = np.array([*_BY_VECTORS.values()]).clip(max=len(self._among))
        return lengths[np.searchsorted([*_BY_VECTORS], answers, "right") - 1] + self.by_rules

    def _block(self, rows: Array, asked: Links, extra: Ragged | None) -> Shortlisted:
        graph, predictor, among = self.predictor.graph, self.predictor, self._among
        model, queries = predictor.model, predictor.queries(asked, among, graph.learned)
        sizes = self.sizes(asked)
        lengths = sizes - self.by_rules
        entities = Ragged.of_sizes(sizes, np.full(sizes.sum(), -1, np.int32))
        log_sums, cut_offs = np.empty(len(rows)), np.empty(len(rows), np.float32)
        for k, alike in groups(
            lengths if len(rows) > _FEW else np.full_like(lengths, lengths.max())
        ):
            best = predictor.rank(queries.take(alike), among, k=k, rescore=False, log_sums=True)
            wanted = np.arange(k) < lengths[alike, None]
            found = np.where(best.top < 0, -1, among.rows[best.top] - graph.span.start)
            entities.items[spans(entities.offsets[alike], lengths[alike])] = found[wanted]
            log_sums[alike] = best.log_sums
            cut_offs[alike] = np.where(wanted & (best.top >= 0), best.top_scores, np.inf).min(
                axis=1
            )
        entities = entities if extra is None else entities.join(extra)

        heads, relations, _ = graph.numbered(asked)
        reverse = (
            None
            if queries.relations is None
            else graph.relation_rows[graph.core.reverse[relations]]
        )
        forward = model.table.embed(
            queries.sides, predictor.spec.scoring, model.threads, queries.relations
        )
        backward = model.table.embed(queries.sides, self._transposed, model.threads, reverse)
        gathered = self.gather(
            Asked(heads, relations, entities, forward, backward, log_sums), model.threads
        )
        lists = FeatureLists(
            entities.offsets, relations, gathered.features, gathered.log_probabilities
        )
        return Shortlisted(rows, entities, lists, cut_offs)

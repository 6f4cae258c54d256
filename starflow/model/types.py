"""Which entities may stand at each end of a relation, and how many facts they may lack there."""

from functools import cache

import numpy as np

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among, run_starts
from starflow.arrays.ragged import Ragged
from starflow.data.names import as_names
from starflow.data.schema import TYPE
from starflow.model.embeddings import Embeddings
from starflow.model.known import NO_RELATION, KnownFacts, Links
from starflow.model.schema import TaskSchema
from starflow.model.specs import LinkSpec, Side

_DISJOINT = 8  # two roles exclude each other if chance would have given so many both, and none has


def _sets(owners: Array, count: int, items: Array) -> Ragged:
    """Each owner's distinct items, in order. Known facts are sorted a block at a time."""
    pairs = KnownFacts.of(Links(owners, np.broadcast_to(np.int32(NO_RELATION), len(owners)), items))
    return Ragged(pairs.queries.searchsorted(np.arange(count + 1) << 32), pairs.answers)


class Types:
    """A role is to be the head of a relation or of its reverse, or to have an rdf:type.

    An entity fits a role if it has it; or if it is of the declared domain or range; or, with none
    declared, if another of its roles goes with that one and none excludes it. So someone with a
    birthplace may have a job, and a film may not.
    """

    def __init__(self, model: Embeddings, spec: LinkSpec) -> None:
        self._model, self._spec, self._known = model, spec, model.known.only_learned
        links, rows = self._known.links, model.table.rows
        self._schema = TaskSchema(model.vocabulary, spec, self._known)
        (type_row,) = model.vocabulary.find("relation", as_names([TYPE]))
        typed = links.having(type_row) if type_row >= 0 else Links.stacked([])
        firsts = links.where(lambda block: run_starts(block.left) | run_starts(block.relation))
        owners, roles = blockwise.joined(
            [(firsts.left, firsts.relation), (typed.left, typed.right)]
        )
        roles = blockwise.apply(lambda block: block + 1, roles)
        self._ids = np.flatnonzero(blockwise.counts(roles)) - 1  # each role's row, in order
        codes = blockwise.apply(lambda block: self._ids.searchsorted(block - 1).astype("i4"), roles)
        self._roles, self._holders = (
            _sets(owners, rows, codes),
            _sets(codes, len(self._ids), owners),
        )
        self._entities = np.count_nonzero(self._roles.sizes)
        self._shares, self.of = cache(self._shares_of), cache(self._of)

    def instances(self, classes: Array) -> Array:
        """Of these classes and all below them."""
        return self._schema.instances(classes)

    def _holding(self, relation: int) -> Array:
        return self._holders.take(np.flatnonzero(self._ids == relation)).items

    def _shares_of(self, relation: int) -> tuple[Array, Array, float]:
        """For each role, the share of its holders that are heads of the relation, and whether it
        excludes that; and the relation's mean number of answers."""
        holders, sizes = self._holding(relation), self._holders.sizes
        shared = np.bincount(self._roles.take(holders).items, minlength=len(sizes))
        excludes = (shared == 0) & (sizes * (len(holders) / self._entities) >= _DISJOINT)
        fan_out = self._answers(holders, relation).sum() / max(len(holders), 1)
        return (shared / (sizes + 1)).astype(np.float32), excludes, fan_out

    def _answers(self, heads: Array, relation: int) -> Array:
        return self._known.counts(heads, np.full(len(heads), relation))

    def _of(self, relation: int, side: Side) -> Array:
        """The rows that fit that end of the relation, in order."""
        spec, vocabulary = self._spec, self._model.vocabulary
        span, one = vocabulary.spans[spec.namespaces[side == "tail"]], np.array([relation], "i4")
        if not spec.relations or (side == "tail" and not spec.reverse):
            return np.arange(span.start, span.stop, dtype=np.int32)
        other: Side = "tail" if side == "head" else "head"
        role = int(spec.directed(vocabulary, Links.partly(1, relation=one), other).relation[0])
        fits = np.zeros(len(self._roles), bool)
        fits[self._schema.fitting(relation, side)] = True
        if not fits.any():
            shares, excludes, _ = self._shares(role)
            # Each role says nothing (0), yes (1) or no (2), and the highest stands.
            votes = np.where(excludes, 2, shares > 0).astype(np.int8)
            votes = blockwise.apply(votes.take, self._roles.items)
            fits = self._roles.sizes == 0  # known by their words alone
            fits[~fits] = np.maximum.reduceat(votes, self._roles.offsets[:-1][~fits]) == 1
        fits[self._holding(role)] = True
        return np.flatnonzero(fits[span.start : span.stop]).astype(np.int32) + span.start

    def fit(self, rows: Array, relation: int, side: Side) -> Array:
        return is_among(rows, self.of(relation, side))

    def lacking(self, heads: Array, relation: int) -> Array:
        """About how many answers each query lacks, times the facts known for each one missing.
        One with many answers lacks many. One with none lacks them if its like have some."""
        shares, _, fan_out = self._shares(relation)
        roles, share = self._roles.take(heads), np.zeros(len(heads), np.float32)
        np.maximum.at(share, roles.owners, shares[roles.items])
        answers = self._answers(heads, relation)
        several = answers * (1 - 1 / max(fan_out, 1))
        return np.where(answers, several, fan_out**0.5 * share / (1.05 - share)) + 1e-3

"""Which entities may stand at each end of a relation, and how many facts they may lack there."""

from functools import cache

import numpy as np

from starflow.arrays.blockwise import Array
from starflow.arrays.keys import is_among, run_starts
from starflow.arrays.ragged import Ragged, offsets_of
from starflow.data.names import as_names
from starflow.data.schema import TYPE
from starflow.model.embeddings import Embeddings
from starflow.model.known import Links
from starflow.model.schema import TaskSchema
from starflow.model.specs import LinkSpec, Side

_DISJOINT = 8  # two roles exclude each other if chance would have given so many both, and none has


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
        keys = np.unique(
            np.append(firsts.left, typed.left).astype(np.int64) << 32
            | np.append(firsts.relation, typed.right) + 1
        )
        owners, roles = keys >> 32, keys.astype(np.int32)
        self._ids = np.flatnonzero(np.bincount(roles)) - 1  # each role's row, in order
        codes = self._ids.searchsorted(roles - 1).astype(np.int32)
        self._roles = Ragged(offsets_of(np.bincount(owners, minlength=rows)), codes)
        self._holders = Ragged.grouped(codes, len(self._ids), owners)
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
            fits[self._roles.sizes == 0] = True  # known by their words alone
            fits[self._holders.take(np.flatnonzero(shares)).items] = True
            fits[self._holders.take(np.flatnonzero(excludes)).items] = False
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

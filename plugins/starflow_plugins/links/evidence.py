"""Why a fact is plausible: paths between its ends, and known facts like it."""

import numpy as np

from starflow.api import (
    REVERSE,
    Array,
    KnownFacts,
    LinkPredictor,
    Links,
    Ragged,
    blockwise,
    combine,
    offsets_of,
)

_SHOWN = 2  # paths, and similar facts, for each fact
_LOOKED_AT = 24  # paths for each fact
_TRIALS = 64  # random paths of one kind, to see how often the relation joins their ends
_DRAWN_FROM = 4096  # about so many facts of each relation stand for all of them
_NONE = -2  # the second step of a path that has one


class Evidence:
    def __init__(self, predictor: LinkPredictor, known: KnownFacts) -> None:
        self._predictor, self._known, self._links = predictor, known, known.links
        vocabulary, rows = predictor.model.vocabulary, predictor.model.table.rows
        self._starts = offsets_of(blockwise.counts(self._links.left, rows))
        sizes = blockwise.counts(blockwise.apply(lambda block: block + 1, self._links.relation))
        random = np.random.default_rng(0)
        self._some = self._links.where(
            lambda block: random.random(len(block.left)) * sizes[block.relation + 1] < _DRAWN_FROM
        )
        places = np.arange(len(self._some.left))
        self._by_relation = Ragged.grouped(self._some.relation + 1, rows + 1, places)
        self._turned = np.append(np.arange(rows, dtype=np.int32), [_NONE, -1])
        self._twins, self._name = range(0), predictor.model.readable
        if predictor.spec.relations and not predictor.spec.symmetric:
            forward, self._twins = vocabulary.spans["relation"], vocabulary.spans[REVERSE]
            self._turned[forward], self._turned[self._twins] = self._twins, forward

    def _edges(self, node: int) -> Links:
        return self._links.take(slice(self._starts[node], self._starts[node + 1]))

    def _paths(self, head: int, relation: int, tail: int) -> Array:
        """Rows of (first step, middle, second step), through the least crowded middles."""
        out, back = self._edges(head), self._edges(tail)
        direct = out.relation[(out.right == tail) & (out.relation != relation)]
        middles, first, second = np.intersect1d(out.right, back.right, return_indices=True)
        order = np.argsort(self._starts[middles + 1] - self._starts[middles], kind="stable")
        order = order[(middles[order] != head) & (middles[order] != tail)][:_LOOKED_AT]
        two = [
            out.relation[first[order]],
            middles[order],
            self._turned[back.relation[second[order]]],
        ]
        one = [direct, np.full(len(direct), tail), np.full(len(direct), _NONE)]
        return np.concatenate([np.column_stack(one), np.column_stack(two)])

    def _support(self, relations: Array, firsts: Array, seconds: Array) -> Array:
        """For each kind of path, the share of random ones whose ends the relation joins."""
        _, some, kinds = np.unique(
            combine(relations + 2, firsts + 2, seconds + 2), return_index=True, return_inverse=True
        )
        random, known = np.random.default_rng(0), self._known
        relation, first, second = (
            np.repeat(c[some], _TRIALS) for c in (relations, firsts, seconds)
        )
        edges = self._by_relation
        step = self._some.take(
            edges.items[edges.offsets[first + 1] + random.integers(edges.sizes[first + 1])]
        )
        _, low, high, _ = known.runs(step.right, second.clip(min=-1))
        onward = known.answers.take(low + random.integers((high - low).clip(min=1)), mode="clip")
        ends = np.where(second == _NONE, step.right, onward)
        whole = ((second == _NONE) | (high > low)) & (ends != step.left)
        joined = whole & known.holds(Links(step.left, relation, ends))
        counts = [each.reshape(-1, _TRIALS).sum(axis=1) for each in (joined, whole)]
        return (counts[0] / (counts[1] + 2))[kinds]  # a few lucky trials prove little

    def _step(self, relation: int) -> str:
        name = "" if relation < 0 else self._name(relation)
        if relation in self._twins:
            return f"<-{self._name(int(self._turned[relation]))}-"
        return f"-{name}-" if self._predictor.spec.symmetric else f"-{name}->"

    def paths(self, facts: Links) -> list[list[str]]:
        """Each with how often the fact's relation goes with such a path."""
        rows = list(zip(*(column.tolist() for column in facts), strict=True))
        found = [self._paths(*row) for row in rows]
        sizes, every = (
            [len(paths) for paths in found],
            np.concatenate([np.empty((0, 3), int), *found]),
        )
        support = self._support(np.repeat(facts.relation, sizes), every[:, 0], every[:, 2])
        described = []
        for (head, _, tail), paths, shares in zip(
            rows, found, np.split(support, np.cumsum(sizes)), strict=False
        ):
            lines = []
            for at in np.argsort(-shares, kind="stable")[: min(_SHOWN, np.count_nonzero(shares))]:
                first, middle, second = paths[at].tolist()
                rest = [] if second == _NONE else [self._step(second), self._name(tail)]
                path = " ".join([self._name(head), self._step(first), self._name(middle), *rest])
                lines.append(f"{path} ({shares[at]:.0%})")
            described.append(lines)
        return described

    def _closeness(self, row: int, others: Array) -> Array:
        distinct, back = np.unique(np.append(others, row), return_inverse=True)
        near = blockwise.take(self._predictor.model.table.vectors, distinct)
        squares = np.einsum("ij,ij->i", near, near)
        lengths = np.sqrt(squares * squares[back[-1]])
        return (near @ near[back[-1]] / lengths.clip(min=1e-30))[back[:-1]]

    def similar(self, facts: Links) -> list[list[str]]:
        """The relation's facts with the nearest ends, among those that share one if any do."""
        known, most, described = self._known, 200, []
        tails = known.runs(facts.left, facts.relation)
        heads = known.runs(facts.right, self._turned[facts.relation])
        for i, (head, relation, tail) in enumerate(zip(*(c.tolist() for c in facts), strict=True)):
            after, before = (known.answers[r.starts[i] : r.ends[i]][:most] for r in (tails, heads))
            left = np.concatenate([np.full(len(after), head), before])
            right = np.concatenate([after, np.full(len(before), tail)])
            if not len(left):
                facts_of = self._by_relation.take(np.array([relation + 1])).items
                left, _, right = self._some.take(facts_of[:: len(facts_of) // most + 1])
            scores = self._closeness(head, left) + self._closeness(tail, right)
            best = [
                at
                for at in np.argsort(-scores)[: _SHOWN + 2]
                if (left[at], right[at]) != (head, tail)
            ]
            step = self._step(relation)
            described.append(
                [
                    f"{self._name(int(left[at]))} {step} {self._name(int(right[at]))}"
                    for at in best[:_SHOWN]
                ]
            )
        return described

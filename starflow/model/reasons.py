"""Why a fact is plausible, in readable names: the rules and paths behind it, and facts like it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from starflow.arrays.blockwise import Array
from starflow.data.names import TEXT
from starflow.model.known import NO_RELATION, Links
from starflow.model.task_graph import TaskGraph

_SHORT = 3  # steps
_COMPARED = 200  # known facts at each end of a fact, for the most similar


class Reason(NamedTuple):
    """A rule that implies a fact, and one of the paths by which it does.

    entities: the names along the path, from the head to the tail.
    steps: for each step, its relation and whether the path follows it forwards.
    paths: how many such paths join the two ends.
    confidence: the share of the pairs joined by such a path that are facts.
    support: the number of those facts.
    """

    path: str
    rule: str
    entities: list[str]
    steps: list[tuple[str, bool]]
    paths: int
    confidence: float
    support: int

    def __str__(self) -> str:
        return f"{self.path} ({self.confidence:.0%}, {self.support:,} facts)"


@dataclass(frozen=True)
class Explanation:
    """What `Model.explain` gives. `reasons` come surest first; `similar` are known facts."""

    fact: str
    score: float
    probability: float | None
    known: bool
    reasons: list[Reason]
    similar: list[str]

    def lines(self) -> list[str]:
        state = "" if self.probability is None else f": probability {self.probability:.3g}"
        lines = [self.fact + (": known" if self.known else state)]
        for title, items in (("paths", self.reasons), ("similar known facts", self.similar)):
            lines += [f"{title}:" if items else f"no {title}", *(f"  {item}" for item in items)]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def as_json(self) -> dict[str, Any]:
        """A fact that cannot hold has a null score."""
        score = self.score if np.isfinite(self.score) else None
        return vars(self) | {"score": score, "reasons": [each._asdict() for each in self.reasons]}


class Reasons:
    def __init__(self, graph: TaskGraph) -> None:
        self._graph, self._name = graph, cache(graph.model.readable)
        self._undirected = graph.forward_count == len(graph.relation_rows)

    def _step(self, relation: int) -> tuple[str, bool]:
        row = int(self._graph.relation_rows[relation % self._graph.forward_count])
        return "" if row == NO_RELATION else self._name(row), relation < self._graph.forward_count

    def _path(self, entities: list[str], relations: list[int]) -> str:
        text = entities[0]
        for (name, forwards), entity in zip(map(self._step, relations), entities[1:], strict=True):
            arrow = "-{}-" if self._undirected else "-{}->" if forwards else "<-{}-"
            text += f" {arrow.format(name)} {entity}"
        return text

    def _rule(self, relation: int, steps: list[int]) -> str:
        body = self._path(["X", *"ABCDEFGH"[: len(steps) - 1], "Y"], steps)
        return f"{self._path(['X', 'Y'], [relation])} if {body}"

    def facts(self, facts: Links) -> list[str]:
        relations = self._graph.numbered(facts).relation
        rows = zip(facts.left.tolist(), relations.tolist(), facts.right.tolist(), strict=True)
        return [self._path([self._name(h), self._name(t)], [r]) for h, r, t in rows]

    def rules(self, relations: Array) -> Any:
        """An Arrow table of the rules for these rows of relations, the surest first. Those that
        are too long to be shown as reasons come last."""
        graph, rules = self._graph, self._graph.rules
        chosen = np.flatnonzero(np.isin(graph.relation_rows[rules.relations], relations))
        confidence = rules.confidence
        is_long = rules.sequences[chosen].view(np.uint64) >> _SHORT * graph.core.bits > 0
        chosen = chosen[np.lexsort([-confidence[chosen], is_long])]
        heads = rules.relations[chosen].tolist()
        steps = [graph.core.steps(sequence) for sequence in rules.sequences[chosen].tolist()]
        return pa.table(
            {
                "relation": pa.array([self._step(relation)[0] for relation in heads], TEXT),
                "rule": pa.array(map(self._rule, heads, steps), TEXT),
                "steps": np.array([len(each) for each in steps], np.int32),
                "confidence": confidence[chosen],
                "support": rules.counts[chosen, 1],
            }
        )

    def paths(self, facts: Links, most: int) -> list[list[Reason]]:
        graph, rules, numbered = self._graph, self._graph.rules, self._graph.numbered(facts)
        found = graph.core.explain(rules, numbered, most, graph.model.threads)
        confidence = rules.confidence

        def reason(head: int, rule: int, paths: int, entities: Array) -> Reason:
            steps = graph.core.steps(int(rules.sequences[rule]))
            rows = [head, *(entities[: len(steps)] + graph.span.start).tolist()]
            names = [self._name(row) for row in rows]
            return Reason(
                self._path(names, steps),
                self._rule(int(rules.relations[rule]), steps),
                names,
                [self._step(step) for step in steps],
                paths,
                float(confidence[rule]),
                int(rules.counts[rule, 1]),
            )

        return [
            [reason(head, *each) for each in row if each[0] >= 0]
            for head, row in zip(facts.left.tolist(), found.tolist(), strict=True)
        ]

    def _cosines(self, row: int, others: Array) -> Array:
        vectors = self._graph.model.table.vectors
        near = vectors[others]
        lengths = np.sqrt(np.einsum("ij,ij->i", near, near) * (vectors[row] @ vectors[row]))
        return near @ vectors[row] / lengths.clip(min=1e-30)

    def similar(self, facts: Links, most: int) -> list[list[str]]:
        """The relation's learned facts that share one end, and have the nearest other end."""
        graph, known, described = self._graph, self._graph.learned, []
        turned = graph.relation_rows[graph.core.reverse[graph.numbered(facts).relation]]
        tails, heads = known.runs(facts.left, facts.relation), known.runs(facts.right, turned)
        for i, (head, relation, tail) in enumerate(zip(*facts, strict=True)):
            after, before = (
                known.answers[runs.starts[i] : runs.ends[i]][:_COMPARED] for runs in (tails, heads)
            )
            after, before = after[after != tail], before[before != head]
            cosines = np.append(self._cosines(tail, after), self._cosines(head, before))
            alike = Links(
                np.append(np.full(len(after), head), before),
                np.full(len(cosines), relation),
                np.append(after, np.full(len(before), tail)),
            )
            described.append(self.facts(alike.take(np.argsort(-cosines, kind="stable")[:most])))
        return described

"""What one task's ranks show: baselines, weak spots and examples."""

from dataclasses import replace
from typing import Any

import numpy as np

from starflow import Model, Ranks
from starflow.api import Array, Evaluation, Ragged, TestQueries, sample

SAMPLE = 1000  # answers that chance is measured on
_EXAMPLES, _WEAKEST = 8, 8


def chance(ranks: Ranks) -> Ranks:
    """Each sampled answer at many ranks, spread evenly over its candidates."""
    few = ranks.take(sample(len(ranks), SAMPLE))
    many = few.take(np.repeat(np.arange(len(few)), 100))
    points = (np.random.default_rng(0).permutation(len(many)) + 0.5) / len(many)
    drawn = np.ceil(points * many.competitors)
    return replace(many, query=np.arange(len(many)), raw=drawn, filtered=drawn)


def weakest(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The relations, or else the answers, with the lowest MRR among those asked 5 times or more."""
    ranks, asked, kind = evaluation.ranks, evaluation.queries[0], "relation"
    if not ranks.relation.any():
        if isinstance(asked.candidates, Ragged):
            return []
        rows = asked.candidates.rows[asked.answers.items]
        often = np.flatnonzero(np.bincount(rows)[rows] >= 5)
        distinct, back = np.unique(rows[often], return_inverse=True)
        names = np.array(list(map(evaluation.model.readable, distinct.tolist())), object)
        ranks = replace(evaluation.every.take(asked.rows[often]), relation=names[back])
        kind = asked.candidates.namespace
    found: list[dict[str, Any]] = [
        {kind: name, "queries": len(part), "mrr": float(np.mean(1 / part.rank))}
        for name, part in ranks.groups("relation").items()
        if len(part) >= 5
    ]
    return sorted(found, key=lambda row: row["mrr"])[:_WEAKEST]


def _words(model: Model, rows: Array) -> str:
    hidden = [span for name, span in model.vocabulary.spans.items() if name.startswith("~")]
    return " ".join(
        model.readable(r) for r in rows[:40].tolist() if not any(r in s for s in hidden)
    )


def _query(model: Model, asked: TestQueries, query: int, side: str) -> str:
    left = _words(model, asked.queries.sides.take(np.array([query])).items)
    if (relations := asked.queries.relations) is None:
        return left
    relation = model.readable(int(relations[query]))
    return f"{left} → {relation} → ?" if side == "tail" else f"? → {relation} → {left}"


def examples(evaluation: Evaluation) -> list[dict[str, Any]]:
    asked, model = evaluation.queries[0], evaluation.model
    among, chosen = asked.candidates, sample(len(asked.rows), _EXAMPLES)
    owners = asked.answers.owners[chosen]
    best = evaluation.predictor.rank(asked.queries.take(owners), among, k=3, spare=asked.spare)

    def spelt(place: int) -> str:
        one = np.array([place])
        return _words(
            model, among.take(one).items if isinstance(among, Ragged) else among.rows[one]
        )

    return [
        {
            "query": _query(model, asked, query, evaluation.every.side[row]),
            "held-out answer": spelt(asked.answers.items[at]),
            "its rank": f"{evaluation.every.rank[row]:,g}",
            "best other answers": " · ".join(spelt(p)[:60] for p in top if p >= 0),
        }
        for at, query, row, top in zip(chosen, owners, asked.rows[chosen], best.top, strict=True)
    ]

"""What one task's ranks show: baselines, weak spots and examples."""

from dataclasses import replace
from typing import Any

import numpy as np

from starflow import Model, Ranks
from starflow.lists import Array, Lists
from starflow.ranks import Questions, sample
from starflow.steps.evaluate import Evaluation

SAMPLE = 1000  # answers that chance is measured on
_EXAMPLES, _WEAKEST = 8, 8


def chance(ranks: Ranks) -> Ranks:
    """Each sampled answer at many ranks, spread evenly over its rivals."""
    few = ranks.take(sample(len(ranks), SAMPLE))
    many = few.take(np.repeat(np.arange(len(few)), 100))
    points = (np.random.default_rng(0).permutation(len(many)) + 0.5) / len(many)
    drawn = np.ceil(points * many.rivals)
    return replace(many, query=np.arange(len(many)), raw=drawn, filtered=drawn)


def weakest(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The relations, or else the answers, with the lowest MRR among those asked 5 times or more."""
    ranks, questions, kind = evaluation.ranks, evaluation.questions[0], "relation"
    if not ranks.relation.any():
        if isinstance(questions.candidates, Lists):
            return []
        rows = questions.candidates.rows[questions.answers.items]
        often = np.flatnonzero(np.bincount(rows)[rows] >= 5)
        distinct, back = np.unique(rows[often], return_inverse=True)
        names = np.array(list(map(evaluation.model.readable, distinct.tolist())), object)
        ranks = replace(evaluation.every.take(questions.rows[often]), relation=names[back])
        kind = questions.candidates.namespace
    found: list[dict[str, Any]] = [
        {kind: name, "queries": len(own), "mrr": float(np.mean(1 / own.rank))}
        for name, own in ranks.groups("relation").items()
        if len(own) >= 5
    ]
    return sorted(found, key=lambda row: row["mrr"])[:_WEAKEST]


def _words(model: Model, rows: Array) -> str:
    hidden = [span for name, span in model.vocabulary.spans.items() if name.startswith("~")]
    return " ".join(
        model.readable(r) for r in rows[:40].tolist() if not any(r in s for s in hidden)
    )


def _query(model: Model, questions: Questions, query: int, side: str) -> str:
    left, relations = (
        _words(model, questions.queries.sides.take(np.array([query])).items),
        questions.queries.relations,
    )
    if relations is None:
        return left
    relation = model.readable(int(relations[query]))
    return f"{left} → {relation} → ?" if side == "tail" else f"? → {relation} → {left}"


def examples(evaluation: Evaluation) -> list[dict[str, Any]]:
    questions, model = evaluation.questions[0], evaluation.model
    among, chosen = questions.candidates, sample(len(questions.rows), _EXAMPLES)
    owners = questions.answers.owners[chosen]
    vectors = questions.vectors(model.space, evaluation.scoring, model.threads)
    best = questions.queries.take(owners).search(
        model.space, evaluation.scoring, vectors, model.threads, k=3, spare=questions.spare
    )

    def spelt(place: int) -> str:
        one = np.array([place])
        return _words(model, among.take(one).items if isinstance(among, Lists) else among.rows[one])

    return [
        {
            "query": _query(model, questions, query, evaluation.every.side[row]),
            "held-out answer": spelt(questions.answers.items[at]),
            "its rank": f"{evaluation.every.rank[row]:,g}",
            "best other answers": " · ".join(spelt(p)[:60] for p in top if p >= 0),
        }
        for at, query, row, top in zip(
            chosen, owners, questions.rows[chosen], best.top, strict=True
        )
    ]

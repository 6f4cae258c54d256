"""What one task's ranks show: baselines, weak spots and examples."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from starflow import Model, Ranks, Records, Triples, spill
from starflow.known import Links
from starflow.lists import Array, Lists
from starflow.ranks import Questions, sample
from starflow.specs import FactRows, LinkSpec
from starflow.steps.evaluate import Evaluation

SAMPLE = 1000  # answers that the baselines are measured on
_EXAMPLES, _WEAKEST = 8, 8


def chance(ranks: Ranks) -> Ranks:
    """Each sampled answer at many ranks, spread evenly over its rivals."""
    few = ranks.take(sample(len(ranks), SAMPLE))
    many = few.take(np.repeat(np.arange(len(few)), 100))
    points = (np.random.default_rng(0).permutation(len(many)) + 0.5) / len(many)
    drawn = np.ceil(points * many.rivals)
    return replace(many, query=np.arange(len(many)), raw=drawn, filtered=drawn)


def _training_answers(model: Model, name: str, data: Triples | Records) -> Iterator[Links]:
    if isinstance(data, Triples):
        spec, rows = model.specs[name], FactRows(model.vocabulary, data)
        assert isinstance(spec, LinkSpec)
        for facts in data.splits["train"].blocks():
            yield spec.both_ways(model.vocabulary, rows.seen(facts.positive))
    else:
        items = model.vocabulary.bags(data.namespaces[1], data.splits["train"].members).items
        yield Links(items, np.full(len(items), -1), items)


def popularity(evaluation: Evaluation, name: str, data: Triples | Records) -> Ranks | None:
    """The ranks of a sample when candidates go by how often they answer that relation in train."""
    questions, model = evaluation.questions[0], evaluation.model
    among, queries = questions.candidates, questions.queries
    if isinstance(among, Lists) or "train" not in data.splits or name not in model.specs:
        return None
    chosen = sample(len(questions.rows), SAMPLE)
    owners, ranks = questions.answers.owners[chosen], np.empty(len(chosen))
    relations = np.full(len(chosen), -1) if queries.relations is None else queries.relations[owners]
    asked = np.unique(relations)
    bins = np.full(model.space.rows + 1, len(asked), np.int32)  # the last is for the others
    bins[asked] = np.arange(len(asked))
    batches = (
        (bins[own.relation], [among.places(own.right)])
        for own in _training_answers(model, name, data)
    )
    for relation, (own,) in zip(asked, spill.dealt(batches, len(asked) + 1), strict=False):
        counts = np.bincount(own[own >= 0], minlength=len(among))
        tally = np.bincount(counts)
        for i in np.flatnonzero(relations == relation):
            place, known, out = questions.answers.items[chosen[i]], queries.known, np.empty(0, int)
            if known is not None and not evaluation.ranks.is_raw:
                out = known.values[known.starts[owners[i]] : known.ends[owners[i]]] - known.base
            if queries.barred is not None:
                out = np.union1d(out, queries.barred[owners[i]])
            rivals, count = (
                counts[out[(out != place) & (out >= 0) & (out < len(among))]],
                counts[place],
            )
            above = tally[count + 1 :].sum() - (rivals > count).sum()
            ranks[i] = 1 + above + (tally[count] - 1 - (rivals == count).sum()) / 2
    few = evaluation.every.take(questions.rows[chosen])
    return replace(few, query=np.arange(len(few)), raw=ranks, filtered=ranks)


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

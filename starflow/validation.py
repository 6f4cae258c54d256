"""One number that steers stopping and tuning: the MRR on a fixed sample of validation data."""

import numpy as np

from starflow import core
from starflow.corpus import Corpus
from starflow.link_task import LinkTask
from starflow.options import Plan
from starflow.ranks import Questions, Ranks
from starflow.record_task import RecordTask
from starflow.records import Records
from starflow.triples import Triples

SAMPLE = 3000  # facts or records of each task


class Validation:
    """It filters with the training and validation facts alone, so the test split has no say."""

    def __init__(self, corpus: Corpus, plan: Plan, threads: int) -> None:
        self._corpus, self._threads = corpus, threads
        self._questions: dict[str, list[Questions]] = {}
        held = {
            name: data
            for name, data in corpus.data.items()
            if isinstance(data, Triples | Records)
            and len(data.splits.get("valid", ()))
            and corpus.specs[name].traceable
        }
        if not held:
            return
        # Questions are about rows, not vectors, so any table will do here.
        rows = corpus.vocabulary.rows
        model = corpus.model(core.Space(core.zeros(rows, 1), 1, rows), plan.tasks, 1)
        known = corpus.known(test=False)
        for name, data in held.items():
            task = model.tasks[name]
            if isinstance(task, LinkTask) and isinstance(data, Triples):
                found = task.questions(data, "valid", known, most=SAMPLE, learned=known)
            else:
                assert isinstance(task, RecordTask) and isinstance(data, Records)
                found = task.questions(data, "valid", SAMPLE, learned=corpus.learned_records())
            if plan.tasks[name].weight and any(len(each.rows) for each in found):
                self._questions[name] = found

    def __bool__(self) -> bool:
        return bool(self._questions)

    def work(self, stride: int) -> int:
        return 2 * stride * sum(q.work for each in self._questions.values() for q in each)

    def __call__(self, space: core.Space, plan: Plan) -> float:
        model, scores = self._corpus.model(space, plan.tasks, self._threads), []
        for name, questions in self._questions.items():
            scoring = model.specs[name].scoring
            ranks = Ranks.stacked([q.ranks(model.space, scoring, self._threads) for q in questions])
            scores.append(np.mean(1 / ranks.rank[~ranks.unseen]))
        return float(np.mean(scores))

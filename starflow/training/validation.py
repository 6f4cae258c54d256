"""One number that steers stopping and tuning: the MRR on a fixed sample of validation data."""

from functools import partial

import numpy as np

from starflow import core
from starflow.core import EmbeddingTable
from starflow.data.dataset import datasets
from starflow.evaluation.ranks import Ranks
from starflow.evaluation.test_queries import Selection, TestQueries, test_queries
from starflow.training.finishing import finished
from starflow.training.settings import TrainSettings
from starflow.training.training_set import TrainingSet

SAMPLE = 3000  # facts or records of each task


class Validation:
    """It filters with the training and validation facts alone, so the test split has no say."""

    def __init__(self, training_set: TrainingSet, settings: TrainSettings, threads: int) -> None:
        self._training_set, self._threads = training_set, threads
        self._queries: dict[str, list[TestQueries]] = {}
        held = {n: d for n, d in datasets(training_set.data).items() if d.splits.get("valid")}
        if not held:
            return
        # Queries are about rows, not vectors, so any table will do here.
        rows = training_set.vocabulary.rows
        model = finished(training_set, EmbeddingTable(core.zeros(rows, 1), 1, rows), settings, 1)
        model.read_known = partial(training_set.knowledge.known, test=False)
        model.read_records = training_set.learned_records
        selection = Selection("valid", model.known, unlearned=True, most=SAMPLE)
        for name, data in held.items():
            if settings.tasks[name].weight and model.knows_what_it_learned(name):
                queries = test_queries(data, model.tasks[name], selection)[0]
                if any(len(each.rows) for each in queries):
                    self._queries[name] = queries

    def __bool__(self) -> bool:
        return bool(self._queries)

    @property
    def queries(self) -> int:
        return sum(len(q.rows) for each in self._queries.values() for q in each)

    def work(self, stride: int) -> int:
        return 2 * stride * sum(q.work for each in self._queries.values() for q in each)

    def __call__(self, table: EmbeddingTable, settings: TrainSettings) -> float:
        tasks, scores = finished(self._training_set, table, settings, self._threads).tasks, []
        for name, queries in self._queries.items():
            ranks = Ranks.stacked([each.ranks(tasks[name]) for each in queries])
            scores.append(np.mean(1 / ranks.rank[~ranks.unseen]))
        return float(np.mean(scores))

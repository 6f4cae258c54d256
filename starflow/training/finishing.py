"""From the table that training moves to the vectors that a model keeps."""

import numpy as np

from starflow.arrays.ragged import Ragged
from starflow.core import EmbeddingTable, Scoring
from starflow.model.model import Model
from starflow.training.settings import TrainSettings
from starflow.training.training_set import TrainingSet


def finished(
    training_set: TrainingSet, table: EmbeddingTable, settings: TrainSettings, threads: int
) -> Model:
    """Features are summed into their names, and a pooled head becomes the sum of its tails."""
    specs = {name: spec.trained(settings.tasks[name]) for name, spec in training_set.specs.items()}
    vectors = table.vectors
    if training_set.features is not None:
        names = Ragged.singles(np.arange(table.rows))
        sides = [False, True] if table.right else [False]
        vectors = np.concatenate([table.embed(names, Scoring(), threads, right=r) for r in sides])
    elif training_set.pools:
        vectors = vectors.copy()
    table = EmbeddingTable(vectors, table.dim, table.rows)
    for name, (owners, baskets) in training_set.pools.items():
        scoring = specs[name].scoring.model_copy(update={"temperature": 1})
        vectors[owners] = table.embed(baskets, scoring, threads)
    features, answers = training_set.feature_specs, training_set.answers
    model = Model(training_set.vocabulary, table, specs, features, answers, threads=threads)
    model.notes["fold_in"] = [name for name in specs if _folds_in(training_set, settings, name)]
    return model


def _folds_in(training_set: TrainingSet, settings: TrainSettings, name: str) -> bool:
    """Whether the task gives each user a vector, by the loss that `FoldIn` assumes."""
    objective, (users, items) = settings.tasks[name], training_set.specs[name].namespaces
    by_dot = (objective.loss, objective.similarity) == ("softmax", "dot")
    return by_dot and training_set.tasks[name].kind == "pairs" and users != items

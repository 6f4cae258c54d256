"""The few numbers that only held-out records can set."""

from collections.abc import Mapping

import numpy as np

from starflow.data.dataset import Data, only
from starflow.data.records import Records
from starflow.evaluation.test_queries import Selection, TestQueries, test_queries
from starflow.model.model import Model
from starflow.model.record_predictor import RecordPredictor
from starflow.training.settings import TrainSettings

_SAMPLE = 1000  # records
_LEXICAL = 0.9
_SHARES = np.array([0.05, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])  # each score always has a say


def calibrate(model: Model, data: Mapping[str, Data], settings: TrainSettings) -> None:
    """They go in the model's notes, which `refit` keeps."""
    for name, records in only(Records, data).items():
        predictor = model.tasks.records(name)
        if records.documents and not records.tokenizer.weights:
            shares = model.notes.setdefault("lexical", {})
            shares[name] = _LEXICAL if settings.lexical is None else settings.lexical
            if settings.lexical is None and (held := _held_out(records, predictor)):
                shares[name] = _lexical_share(held, predictor)


def _held_out(records: Records, predictor: RecordPredictor) -> TestQueries | None:
    if not records.splits.get("valid"):
        return None
    (held,), _ = test_queries(records, predictor, Selection("valid", most=_SAMPLE))
    return held if len(held.rows) else None


def _lexical_share(held: TestQueries, predictor: RecordPredictor) -> float:
    """Of the shares within a standard error of the best MRR, the nearest to the default: a few
    documents are too easy to tell apart to say much."""
    reciprocals = np.array([1 / ranks.rank for ranks in held.searched(predictor, _SHARES)])
    losses = reciprocals[reciprocals.mean(axis=1).argmax()] - reciprocals
    good = _SHARES[losses.mean(axis=1) <= losses.std(axis=1) / np.sqrt(losses.shape[1])]
    return float(good[np.abs(good - _LEXICAL).argmin()])

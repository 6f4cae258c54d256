"""The few numbers that only held-out records can set."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from starflow.data.dataset import Data, only
from starflow.data.records import Records
from starflow.evaluation.test_queries import Selection, TestQueries, test_queries
from starflow.model.model import Model
from starflow.model.queries import Queries
from starflow.model.record_predictor import RecordPredictor
from starflow.training.settings import TrainSettings

_SAMPLE = 1000  # records
_TOP = 10  # labels that are listed for a text
_TEMPERATURE = 0.65  # training's regulariser leaves a model too unsure
# The usual share of BM25. A query has the words of its answer more often than a text has those of
# a related text.
_FOR_ANSWERS, _FOR_RELATED = 0.9, 0.5
# Neither score is ever left out, as each finds documents that the other cannot.
_SHARES = np.array([0.05, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])


def calibrate(model: Model, data: Mapping[str, Data], settings: TrainSettings) -> None:
    """They go in the model's notes, which `refit` keeps."""
    for name, records in only(Records, data).items():
        predictor = model.tasks.records(name)
        if records.documents and records.tokenizer.gives_words:
            shares = model.notes.setdefault("lexical", {})
            usual = _FOR_ANSWERS if records.pairing == "input-label" else _FOR_RELATED
            shares[name] = usual if settings.lexical is None else settings.lexical
            if settings.lexical is None and (held := _held_out(records, predictor)):
                shares[name] = _lexical_share(held, predictor, usual)
        if settings.calibrate and predictor.spec.probabilities and records.pairing == "input-label":
            draws = float(records.splits["train"].sizes.mean())
            model.notes.setdefault("labels_a_text", {})[name] = draws
            held = _held_out(records, predictor)
            temperature = _temperature(held, predictor) if held else min(_TEMPERATURE * draws, 1)
            model.notes.setdefault("temperature", {})[name] = temperature


def _held_out(records: Records, predictor: RecordPredictor) -> TestQueries | None:
    if not records.splits.get("valid"):
        return None
    (held,), _ = test_queries(records, predictor, Selection("valid", most=_SAMPLE))
    return held if len(held.rows) else None


def _lexical_share(held: TestQueries, predictor: RecordPredictor, usual: float) -> float:
    """Of the shares within a standard error of the best MRR, the nearest to the usual: a few
    documents are too easy to tell apart to say much."""
    reciprocals = np.array([1 / ranks.rank for ranks in held.searched(predictor, _SHARES)])
    losses = reciprocals[reciprocals.mean(axis=1).argmax()] - reciprocals
    good = _SHARES[losses.mean(axis=1) <= losses.std(axis=1) / np.sqrt(losses.shape[1])]
    return float(good[np.abs(good - usual).argmin()])


def _temperature(held: TestQueries, predictor: RecordPredictor) -> float:
    """That with the least log loss on whether each of a text's best labels is right."""
    queries, among, answers = Queries(held.queries.sides), held.candidates, held.answers
    top = predictor.rank(queries, among, k=_TOP).top
    listed = np.arange(len(top))[:, None] * len(among) + top
    right = np.isin(listed, answers.owners.astype(np.int64) * len(among) + answers.items)
    # As in Platt's scaling, a few texts that are all labelled right do not prove certainty.
    doubt = 1 / (len(top) + 2)
    targets = np.where(right, 1 - doubt, doubt / top.shape[1])

    @cache
    def loss(temperature: float) -> float:
        best = predictor.at(temperature).rank(queries, among, k=_TOP, log_sums=True)
        said = predictor.probabilities(best.top_scores, best.log_sums).clip(1e-9, 1 - 1e-9)
        return -float(np.sum(targets * np.log(said) + (1 - targets) * np.log1p(-said)))

    temperature = _TEMPERATURE
    for step in 2.0 ** (0.5 ** np.arange(-1, 5)):
        temperature = min([temperature, temperature / step, temperature * step], key=loss)
    return float(temperature)

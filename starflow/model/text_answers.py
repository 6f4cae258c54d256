"""Answers to texts and nodes: their labels, or the documents that match them."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import Scoring
from starflow.data.dataset import only
from starflow.data.names import Names, to_numpy
from starflow.model.answers import Answers
from starflow.model.document_index import DocumentIndex
from starflow.model.queries import Queries
from starflow.model.record_predictor import RecordPredictor
from starflow.model.requests import Request, column, texts_of
from starflow.model.tasks import Tasks


def read(tasks: Tasks, texts: Names, task: str | None) -> tuple[Ragged, Scoring]:
    """Texts as rows, by the tokenizer of a text task or else of a table of features."""
    if task is None and not tasks.read_text:
        for spec in tasks.model.feature_specs:
            bags = tasks.model.vocabulary.bags(spec.namespaces[1], spec.tokenizer(texts))
            return spec.weighted(bags), Scoring()
    reader = tasks.records(task)
    return reader.read(texts_of(texts)), reader.spec.scoring


def answer_texts(request: Request, texts: list[str]) -> tuple[Array, Answers]:
    if request.documents is not None:
        task = request.tasks.records(request.task, "read text", lambda spec: spec.documents, bool)
        return _search(request, task, texts, task.indexed(column(request.documents).fill_null("")))
    for task in only(RecordPredictor, request.tasks).values():
        if request.task in (None, task.name) and task.index is not None:
            return _search(request, task, texts, task.index)
    task = request.tasks.records(
        request.task,
        "label text; to search, give the documents (--documents FILE)",
        lambda spec: spec.pairing == "input-label" and not spec.documents,
        lambda spec: not spec.documents,
    )
    return request.among_names(task.calibrated, Queries(task.read(texts)))


def answer_nodes(request: Request, nodes: Names) -> tuple[Array, Answers]:
    task = request.tasks.records(
        request.task, "label nodes", lambda s: s.tokenizer.tokens == "whole"
    )
    namespace, vocabulary = task.spec.namespaces[0], task.model.vocabulary
    rows = (vocabulary.lookup if request.lenient else vocabulary.require)(namespace, nodes)
    every, answers = request.among_names(
        task.calibrated, Queries(Ragged.singles(rows).keep(rows >= 0))
    )
    strays = zip(rows, nodes.to_pylist(), strict=True)
    notes = [f"unknown {namespace} {name!r}" if row < 0 else None for row, name in strays]
    return every, replace(answers, notes=notes)


def _search(
    request: Request, task: RecordPredictor, texts: list[str], index: DocumentIndex
) -> tuple[Array, Answers]:
    among = None
    if request.among is not None:
        among = np.flatnonzero(to_numpy(pc.is_in(index.texts, request.among)))
        request.check_among(to_numpy(pc.is_in(request.among, index.texts.take(among))), "document")
    return np.arange(len(texts)), task.search(texts, index, request.k, among)

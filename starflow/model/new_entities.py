"""Vectors for entities that training never saw, from their words or a few of their facts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from starflow import core
from starflow.arrays.ragged import Ragged
from starflow.core import Scoring
from starflow.data.facts import ROLES
from starflow.data.names import as_names
from starflow.errors import StarflowError
from starflow.model.embeddings import Embeddings
from starflow.model.known import KnownFacts, Links
from starflow.model.link_predictor import LinkPredictor
from starflow.model.requests import by_role
from starflow.model.vocabulary import Vocabulary


def _units(vectors: Any) -> Any:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)


AnyModel = TypeVar("AnyModel", bound=Embeddings)


def extended(
    model: AnyModel, task: LinkPredictor, texts: Mapping[str, str], facts: Iterable[Sequence[str]]
) -> AnyModel:
    """A new entity points where its words do, and where the queries that it answers do. It is as
    long as the median entity, so that it competes as an answer too."""
    namespace, old = task.namespace("tail"), model.vocabulary
    columns = {role: as_names(names) for role, names in by_role(facts).items()}
    if len(columns["head"]) and not ("relation" in columns and task.spec.relations):
        raise StarflowError("a newcomer's facts are (head, relation, tail), for a task on triples")
    named = as_names([*texts, *columns["head"].to_pylist(), *columns["tail"].to_pylist()])
    unknown = old.lookup(namespace, named) < 0
    if not unknown[: len(texts)].all():
        raise StarflowError(f"{named[int(unknown.argmin())].as_py()!r} already has a vector")
    fresh = as_names([old.spelling(each) for each in named.filter(unknown).to_pylist()]).unique()
    vocabulary = Vocabulary(
        old.names | {namespace: pa.concat_arrays([old.names[namespace], fresh])}, old.prefixes
    )
    span, mapping = vocabulary.spans[namespace], old.map_to(vocabulary)
    first = span.stop - len(fresh)
    vectors = core.zeros(len(model.table.vectors) // old.rows * vocabulary.rows, model.dim)
    tables = vectors.reshape(-1, vocabulary.rows, model.table.stride)
    tables[:, mapping] = model.table.vectors.reshape(-1, old.rows, model.table.stride)
    table = core.EmbeddingTable(vectors, model.dim, vocabulary.rows)

    sums = np.zeros((len(fresh), table.stride), np.float32)
    if texts:
        described = [spec for spec in model.feature_specs if spec.namespaces[0] == namespace]
        if not described:
            raise StarflowError(f"no words describe this model's {namespace}s; give facts")
        words = described[0].tokenizer(as_names(list(texts.values())))
        bags = vocabulary.bags(described[0].namespaces[1], words)
        owners = vocabulary.lookup(namespace, as_names(list(texts))) - first
        sums[owners] += _units(table.embed(bags, Scoring(), model.threads))
    links = Links.stacked([])
    if len(columns["head"]):
        ends = [
            vocabulary.require("relation" if r == "relation" else namespace, columns[r])
            for r in ROLES
        ]
        links = task.spec.both_ways(vocabulary, Links(*ends))
        asked = links.take((links.right >= first) & (links.left < first))
        queries = table.embed(
            Ragged.singles(asked.left), task.spec.scoring, model.threads, asked.relation
        )
        np.add.at(sums, asked.right - first, _units(queries))
    if not (placed := sums.any(axis=1)).all():
        lost = fresh[int(placed.argmin())].as_py()
        raise StarflowError(f"{lost!r} has no known word, and no fact with a known entity")
    for each in tables:
        each[first : span.stop] = _units(sums) * np.median(
            np.linalg.norm(each[span.start : first], axis=1)
        )

    answers = {owner: mapping[kept] for owner, kept in model.answers.items()}
    if task.name in answers:
        answers[task.name] = np.append(
            answers[task.name], np.arange(first, span.stop, dtype=np.int32)
        )
    grown = replace(model, vocabulary=vocabulary, table=table, answers=answers, accumulators=None)
    grown.labels = dict(model.labels)
    if namespace in model.labels:
        grown.labels[namespace] = pa.concat_arrays(
            [model.labels[namespace], as_names([""] * len(fresh))]
        )
    if model.has_known:
        moved = model.known.moved(mapping)
        learned = Links.stacked([moved.only_learned.links, links])
        known = KnownFacts.of(learned, [moved.only_held.links])
        known.marks.update(moved.marks)
        grown.read_known = lambda: known
    return grown

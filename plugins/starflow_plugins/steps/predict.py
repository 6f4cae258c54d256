"""The `predict` step: one query, a table of them, or every user."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, Run, Source, StarflowError
from starflow.api import (
    QUERY_COLUMNS,
    Count,
    Reading,
    Words,
    to_numpy,
)
from starflow_plugins.adapters import arrays, edges, ratings, text_tables
from starflow_plugins.reading import (
    LIST_SEPARATOR,
    File,
    Table,
    TableOptions,
    TableSchema,
    detect_format,
    opened,
    read_lines,
    read_tables,
)
from starflow_plugins.steps.table_step import TableStep


def _schema(model: Model, task: str | None) -> TableSchema | None:
    """What a table of queries for this model holds; None for lines of text."""
    first = model.tasks.first(task, "predict")
    if first.spec.kind != "links":
        is_of_nodes = first.spec.tokenizer.tokens == "whole"
        return TableSchema({"node": "id name"}, ("node",)) if is_of_nodes else None
    if first.spec.relations:
        aliases = {role: edges.TRIPLES.aliases[role] for role in ("head", "relation", "tail")}
        return TableSchema(aliases, ())
    if first.spec.reverse or len(set(first.spec.namespaces)) == 1:
        return TableSchema({"head": f"node {edges.HEADS}"}, ("head",))
    return TableSchema({"user": ratings.SCHEMA.aliases["user"]}, ("user",))


class Predict(TableOptions, TableStep):
    """Ranks answers to one query or a file of them. With none, it answers every user or node."""

    name = "predict"

    head: str | None = None
    """The head of a fact to complete. Give two of `head`, `relation` and `tail`, and the third is
    predicted. In a network without relations, `head` alone is enough."""
    relation: str | None = None
    """The relation of a fact to complete."""
    tail: str | None = None
    """The tail of a fact to complete."""
    text: str | None = None
    """A text to label, or to search `documents` with."""
    node: str | None = None
    """A node of a network to label."""
    user: str | None = None
    """A user to recommend items to."""
    items: Words | None = None
    """The items that a new user likes, to recommend others from. With `user`, those that a known
    user has liked since training."""
    queries: Source | None = None
    """A file of queries. For a knowledge graph, rows such as `Alien,directed_by,?`, with one field
    empty or `?`. Otherwise users, nodes or texts, one a line."""
    documents: Source | None = None
    """A file of documents to search, one a line."""
    among: Source | None = None
    """A file of the only names, or indexed documents, that may be answers, one a line."""
    k: Count = 10
    """The number of answers for each query."""
    keep_known: bool = False
    """Whether facts that are already in the data may be answers."""
    threshold: float | None = None
    """Leaves out answers with a lower probability."""
    task: str | None = None
    """The task to ask, by its step's name or `id`, where several could answer."""

    def _single(self) -> dict[str, list[Any]]:
        return {
            role: [getattr(self, role)] for role in QUERY_COLUMNS if getattr(self, role) is not None
        }

    def _texts(self, sources: list[Any], reading: Reading) -> Any:
        """One a line, blank ones too, so that the answers line up with the file."""
        parts = []
        for source in opened(sources):
            if isinstance(source, File) and detect_format(source) in text_tables.TABLE_FORMATS:
                tables = read_tables([source], text_tables.UNLABELLED, self, reading)
                parts += [
                    pc.replace_substring(t.columns["text"], LIST_SEPARATOR, " ")
                    for t in map(arrays.words_or_vectors, tables)
                ]
            else:
                parts += [lines.texts for lines in read_lines(source, self.encoding)]
        return pa.chunked_array(parts, pa.large_string())

    def _candidates(self, sources: list[Any]) -> list[str]:
        lines = (lines for source in opened(sources) for lines in read_lines(source, self.encoding))
        return [name for each in lines for text in each.texts.to_pylist() if (name := text.strip())]

    def _answerable(self, table: Table, model: Model, reading: Reading) -> Any:
        """The queries whose names the model has. Any other is a bad row, but a user may be new."""
        namespaces = model.tasks.first(self.task, "predict").spec.namespaces
        for role in (role for role in table.parts if role != "user"):
            space = role if role == "relation" else namespaces[role == "tail"]
            names = _unasked(table.columns[role])
            unknown = model.vocabulary.lookup(space, names) < 0
            unknown &= to_numpy(pc.not_equal(names, ""))
            if unknown.any():
                row, reason = int(unknown.argmax()), f"has an unknown {role}"
                fault = str(model.vocabulary.unknown(space, names[row].as_py()))
                self.reject(reading, reason, 0, table.lines.place(row), fault)
                table = table.without(unknown, reading, reason)
        return pa.table({role: _unasked(column) for role, column in table.columns.items()})

    def answer(self, model: Model, note: Callable[[str, bool], None]) -> Any:
        """An Arrow table with a row for each answer. `note` is told how the files were read."""
        reading = Reading()
        answers = self._answers(model, reading)
        reading.report(self.key, note)
        return answers

    def _answers(self, model: Model, reading: Reading) -> Any:
        settings = self.model_dump(include={"k", "keep_known", "threshold", "task"})
        settings["documents"] = self.documents and self._texts(self.documents, reading)
        settings["among"] = self.among and self._candidates(self.among)
        if single := self._single():
            if self.queries:
                raise StarflowError(f"{self.key}: give `queries`, or one query, not both")
            return model.predict_many(single, **settings)
        schema = None if self.documents else _schema(model, self.task)
        if not self.queries:
            if schema is None or not schema.required:
                raise StarflowError(f"{self.key}: give a query, or a file of `queries`")
            return model.predict_many({schema.required[0]: _everyone(model, self.task)}, **settings)
        if schema is None:
            return model.predict_many({"text": self._texts(self.queries, reading)}, **settings)
        tables = read_tables(self.queries, schema, self, reading, gaps=list(schema.aliases))
        parts = [self._answerable(table, model, reading) for table in tables]
        if not any(map(len, parts)):
            raise StarflowError(f"{self.key}: there is no query to answer")
        return model.predict_many(pa.concat_tables(parts), **settings)

    def run(self, run: Run) -> None:
        self.give(run, self.answer(run.model, run.note))


def _unasked(names: Any) -> Any:
    return pc.if_else(pc.equal(names, "?"), "", names)


def _everyone(model: Model, task: str | None) -> Any:
    """The heads that the task trained on, and not those that only other tasks have."""
    asked = model.tasks.first(task, "predict")
    names = model.vocabulary.names[asked.spec.namespaces[0]]
    if not model.has_known or asked.spec.kind != "links":
        return names
    span = model.vocabulary.spans[asked.namespace("head")]
    links = model.known.links
    trained = (links.relation < 0) & (asked.candidates().places(links.right) >= 0)
    heads = np.unique(links.left[trained]) - span.start
    return names.take(heads[(heads >= 0) & (heads < len(span))])

"""The `predict` step: one query, a table of them, or every user."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow import Model, Output, Run, Source, StarflowError, Step
from starflow.api import (
    QUERY_COLUMNS,
    Count,
    Reading,
    UnknownNameError,
    Words,
    format_of,
    write_table,
)
from starflow_plugins.adapters import ratings, text, triples
from starflow_plugins.reading import (
    LIST_SEPARATOR,
    TableOptions,
    TableSchema,
    ending,
    read_lines,
    read_tables,
)


def _schema(model: Model, task: str | None) -> TableSchema | None:
    """What a table of queries for this model holds; None for lines of text."""
    first = model.tasks.first(task, "predict")
    if first.spec.kind != "links":
        return None
    if first.spec.relations:
        aliases = {role: triples.SCHEMA.aliases[role] for role in ("head", "relation", "tail")}
        return TableSchema(aliases, ())
    if first.spec.reverse:
        return TableSchema({"head": f"node {triples.HEADS}"}, ("head",))
    return TableSchema({"user": ratings.SCHEMA.aliases["user"]}, ("user",))


class Predict(TableOptions, Step):
    """Answers a query, or a table of them. With none, it gives every user's or node's top k."""

    name = "predict"
    needs = ("model",)
    gives = "facts"

    head: str | None = None
    """Give two of head, relation and tail."""
    relation: str | None = None
    """See `head`."""
    tail: str | None = None
    """See `head`."""
    text: str | None = None
    """A text to label, or to search `documents` with."""
    user: str | None = None
    """A user to recommend to."""
    items: Words | None = None
    """The items of a new user to recommend to."""
    queries: Source | None = None
    """A table of triples that each leave one role empty; or of users, or texts, one a line."""
    documents: Source | None = None
    """The documents to search, one a line."""
    k: Count = 10
    """Answers for each query."""
    keep_known: bool = False
    """Whether known answers may be given."""
    threshold: float | None = None
    """Answers with a lower probability are left out."""
    task: str | None = None
    """The task to ask, where several could answer."""
    path: Output | None = None
    """A .tsv, .csv, .jsonl or .parquet file; by default the step's name, as .tsv."""

    @property
    def files(self) -> list[str]:
        return [self.path or f"{self.key}.tsv"]

    def check(self, before: object, registry: object) -> None:
        format_of(self.files[0])

    def _single(self) -> dict[str, list[Any]]:
        return {
            role: [getattr(self, role)] for role in QUERY_COLUMNS if getattr(self, role) is not None
        }

    def _texts(self, sources: list[Any]) -> Any:
        """One a line, blank ones too, so that the answers line up with the file."""
        if isinstance(sources[0], Path) and ending(sources[0]) in text.TABLE_ENDINGS:
            tables = read_tables(sources, text.UNLABELLED, self, Reading())
            parts = [pc.replace_substring(t.columns["text"], LIST_SEPARATOR, " ") for t in tables]
        else:
            parts = [
                lines.texts for source in sources for lines in read_lines(source, self.encoding)
            ]
        return pa.chunked_array(parts, pa.large_string())

    def answer(self, model: Model) -> Any:
        """An Arrow table with a row for each answer."""
        settings = self.model_dump(include={"k", "keep_known", "threshold", "task"})
        settings["documents"] = self.documents and self._texts(self.documents)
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
            return model.predict_many({"text": self._texts(self.queries)}, **settings)
        tables = list(read_tables(self.queries, schema, self, Reading(), gaps=list(schema.aliases)))
        parts = [pa.table({r: _unasked(c) for r, c in table.columns.items()}) for table in tables]
        if not parts:
            raise StarflowError(f"{self.key}: there is no query to answer")
        try:
            return model.predict_many(pa.concat_tables(parts), **settings)
        except UnknownNameError as error:
            for table in tables:
                for column in table.columns.values():
                    if (row := column.index(error.name).as_py()) >= 0:
                        raise table.lines.error(row, str(error)) from None
            raise

    def run(self, run: Run) -> None:
        table = run.tables[self.key] = self.answer(run.model)
        if run.folder is not None:
            with run.output(self.files[0]) as path:
                write_table(table, path)


def _unasked(names: Any) -> Any:
    return pc.if_else(pc.equal(names, "?"), "", names)


def _everyone(model: Model, task: str | None) -> Any:
    """The heads that the task trained on, and not those that only other tasks have."""
    asked = model.tasks.links(task)
    names = model.vocabulary.names[asked.namespace("head")]
    if not model.has_known:
        return names
    span = model.vocabulary.spans[asked.namespace("head")]
    links = model.known.links
    trained = (links.relation < 0) & (asked.candidates().places(links.right) >= 0)
    heads = np.unique(links.left[trained]) - span.start
    return names.take(heads[(heads >= 0) & (heads < len(span))])

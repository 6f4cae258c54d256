"""The `correlate` step: how well the vectors' cosines follow given similarity scores."""

import numpy as np
import pyarrow as pa

from starflow import Model, Run, Source, StarflowError, Step
from starflow.api import Array, Names, Reading
from starflow_plugins.reading import TableOptions, TableSchema, read_tables

SCHEMA = TableSchema(
    {
        "first": "word1 sentence1 text1 name1 left a",
        "second": "word2 sentence2 text2 name2 right b",
        "score": "similarity sim human humanmean rating label",
    },
    ("first", "second", "score"),
    numbers={"score": -np.inf},
)


def _ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2


class Correlate(TableOptions, Step):
    """Measures how well cosines follow given similarity scores, by Spearman's correlation."""

    name = "correlate"
    needs = ("model",)

    path: Source
    """A table of scored pairs of words, sentences or names, with rows such as `tiger,cat,7.35`."""
    namespace: str | None = None
    """The set of names to look the pairs up in, such as `entity`. By default, a model of text
    embeds them as text."""

    def _units(self, model: Model, names: Names) -> Array:
        """Zeros where there is no vector."""
        if self.namespace is None and model.tasks.read_text:
            vectors = model.embed(names)
        else:
            rows = model.vocabulary.lookup(self.namespace or model.namespace, names)
            vectors = model.table.vectors[rows] * (rows >= 0)[:, None]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)

    def run(self, run: Run) -> None:
        reading = Reading()
        tables = list(read_tables(self.path, SCHEMA, self, reading))
        reading.report(self.key, run.note)
        if not tables:
            raise StarflowError(f"{self.key}: there is no pair in the file")
        first, second = (
            self._units(run.model, pa.concat_arrays([t.columns[role] for t in tables]))
            for role in ("first", "second")
        )
        usable = first.any(axis=1) & second.any(axis=1)
        given = np.concatenate([table.numbers("score") for table in tables])[usable]
        cosines = (first * second).sum(axis=1)[usable]
        if len(np.unique(given)) < 2 or len(np.unique(cosines)) < 2:
            raise StarflowError(f"{self.key}: the model has vectors for too few of these pairs")
        run.metrics["tasks"][self.key] = {
            "pairs": {
                "spearman": float(np.corrcoef(_ranks(given), _ranks(cosines))[0, 1]),
                "queries": int(usable.sum()),
                "skipped": int((~usable).sum()),
            }
        }

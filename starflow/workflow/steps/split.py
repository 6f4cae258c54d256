"""The `split` step."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import PrivateAttr

from starflow.data.dataset import datasets
from starflow.data.holdout import Holdout, hold_out
from starflow.data.names import TEXT
from starflow.data.writing import write_table
from starflow.errors import StarflowError
from starflow.training.inheritance import seen_before
from starflow.workflow.registry import open_model
from starflow.workflow.run import Run
from starflow.workflow.step import Step


def _as_text(rows: Any) -> Any:
    """One type lets any tasks share a file. Weights of 1 would be read back as low ratings."""
    rows = rows.cast(pa.schema(dict.fromkeys(rows.column_names, TEXT)))
    is_plain = "weight" in rows.column_names and rows["weight"].unique().to_pylist() == ["1"]
    return rows.drop_columns("weight") if is_plain else rows


class Split(Holdout, Step):
    """Holds out validation and test data. A split that came with the data is kept as it is.

    Before a `train` with `start_from`, it holds out only facts that are new to that model, and at
    most half of them.
    """

    name = "split"
    needs = ("data",)
    gives = "data"

    _start_from: Path | None = PrivateAttr(None)

    def precede(self, start_from: Path | None) -> None:
        """For the `train` step after it."""
        self._start_from = start_from

    @property
    def files(self) -> list[str]:
        return [f"{self.key}.{split}.tsv" for split in self.splits]

    def check(self, before: object, registry: object) -> None:
        if sum(size for size in (self.valid, self.test) if size and size < 1) >= 1:
            raise StarflowError("`valid` and `test` together leave nothing to train on")

    def run(self, run: Run) -> None:
        tasks = datasets(run.data)
        seen = {}
        if self._start_from:
            seen = seen_before(open_model(self._start_from, lambda _: run.registry), run.data)
        run.data = hold_out(run.data, self, run.seed, run.note, seen)
        if run.folder is None:
            return
        for split, file in zip(self.splits, self.files, strict=True):
            tables = []
            for name, after in datasets(run.data).items():
                if split in after.splits.keys() - tasks[name].splits.keys():
                    rows = _as_text(after.table(split))
                    task = pa.repeat(name, len(rows))
                    tables.append(rows.add_column(0, "task", task) if len(tasks) > 1 else rows)
            if tables:
                with run.output(file) as path:
                    write_table(pa.concat_tables(tables, promote_options="default"), path)

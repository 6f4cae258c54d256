"""The `split` step."""

import pyarrow as pa

from starflow.data.dataset import datasets
from starflow.data.holdout import Holdout, hold_out
from starflow.data.writing import write_table
from starflow.errors import StarflowError
from starflow.workflow.run import Run
from starflow.workflow.step import Step


class Split(Holdout, Step):
    """Holds out validation and test data. A split that came with the data is kept as it is."""

    name = "split"
    needs = ("data",)
    gives = "data"

    @property
    def files(self) -> list[str]:
        return [f"{self.key}.{split}.tsv" for split in self.splits]

    def check(self, before: object, registry: object) -> None:
        if sum(size for size in (self.valid, self.test) if size and size < 1) >= 1:
            raise StarflowError("`valid` and `test` together leave nothing to train on")

    def run(self, run: Run) -> None:
        tasks = datasets(run.data)
        run.data = hold_out(run.data, self, run.seed, run.note)
        if run.folder is None:
            return
        for split, file in zip(self.splits, self.files, strict=True):
            tables = []
            for name, after in datasets(run.data).items():
                if split in after.splits.keys() - tasks[name].splits.keys():
                    rows = after.table(split)
                    task = pa.repeat(name, len(rows))
                    tables.append(rows.add_column(0, "task", task) if len(tasks) > 1 else rows)
            if tables:
                with run.output(file) as path:
                    write_table(pa.concat_tables(tables, promote_options="permissive"), path)

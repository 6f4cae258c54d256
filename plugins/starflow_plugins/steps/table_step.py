"""What the steps that give a table of facts share."""

from pathlib import Path
from typing import Any, ClassVar

from starflow import Output, Run, Step
from starflow.api import FORMATS, format_of, write_table


class TableStep(Step):
    """A step whose table goes into `run.tables`, and into a file if there is a run folder."""

    needs = ("model",)
    gives = "facts"
    formats: ClassVar[Any] = FORMATS

    path: Output | None = None
    """The file to write in the run folder: .tsv, .csv, .jsonl or .parquet, and for `discover` also
    .ttl or .nq. By default it is the step's name, with .tsv."""

    @property
    def files(self) -> list[str]:
        return [self.path or f"{self.key}.tsv"]

    def check(self, before: object, registry: object) -> None:
        format_of(self.files[0], self.formats)

    def write(self, run: Run, table: Any, path: Path) -> None:
        write_table(table, path)

    def give(self, run: Run, table: Any) -> None:
        run.tables[self.key] = table
        if run.folder is not None:
            with run.output(self.files[0]) as path:
                self.write(run, table, path)

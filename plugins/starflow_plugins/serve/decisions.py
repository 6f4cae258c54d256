"""A curator's verdicts, in the file that the option `decisions` of `triples` reads."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
import yaml

from starflow import StarflowError
from starflow.api import ROLES, TEXT, Reading, format_of, replacing, write_table
from starflow_plugins.adapters.edges import DECISIONS
from starflow_plugins.reading import TableOptions, read_tables

Fact = tuple[str, str, str]
Verdict = Literal["accepted", "rejected"]
_SCHEMA = pa.schema(dict.fromkeys([*ROLES, "decision"], TEXT))


def _read(path: Path) -> tuple[dict[Fact, Verdict], bool]:
    """The verdicts, and whether the file holds nothing else."""
    verdicts: dict[Fact, Verdict] = {}
    is_plain, reading = True, Reading()
    if path.exists() and path.stat().st_size:
        for table in read_tables([path], DECISIONS, TableOptions(), reading):
            facts = zip(*(table.columns[role].to_pylist() for role in ROLES), strict=True)
            for fact, truth in zip(facts, table.numbers("truth").tolist(), strict=True):
                if truth > 0 or truth <= 0:  # NaN stands for a row not yet decided
                    verdicts[fact] = "accepted" if truth > 0 else "rejected"
                else:
                    is_plain = False
            is_plain &= len(table.layout.sample) == len(_SCHEMA)
    return verdicts, is_plain and not reading.skipped


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Against other threads and other servers. The file itself is replaced, so cannot be locked."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Decisions:
    """The file is the only record: it is read each time, so it may also be edited by hand."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()

    @classmethod
    def of_run(cls, model: Path) -> Self:
        """The last file that the run's workflow gave as `decisions`, if it can be added to; or else
        one beside the model."""
        folder = model if model.is_dir() else model.parent
        path = folder / "decisions.jsonl"
        with suppress(StarflowError, OSError, yaml.YAMLError, LookupError, TypeError):
            for step in yaml.safe_load((folder / "workflow.yaml").read_bytes())["steps"]:
                if isinstance(step, dict) and (given := step.get("triples", {}).get("decisions")):
                    last = Path(given if isinstance(given, str) else given[-1])
                    format_of(last.name)
                    path = last if _read(last)[1] else path
        return cls(path)

    def read(self) -> dict[Fact, Verdict]:
        return _read(self.path)[0]

    def record(self, fact: Fact, verdict: Verdict | None) -> None:
        """None takes a verdict back. The new file takes the old one's place whole, or never."""
        way_out = "serve with --decisions and a new .jsonl file, and give `triples` both"
        path = self.path.resolve()
        format_of(path.name)
        with _locked(path.parent), replacing(path) as scratch:
            verdicts, is_plain = _read(path)
            if not is_plain:
                raise StarflowError(
                    f"{path} holds more than verdicts, which would be lost; {way_out}"
                )
            verdicts.pop(fact, None)
            verdicts |= {fact: verdict} if verdict else {}
            rows = [dict(zip(_SCHEMA.names, (*f, v), strict=True)) for f, v in verdicts.items()]
            write_table(pa.Table.from_pylist(rows, _SCHEMA), scratch)
            if _read(scratch)[0] != verdicts:
                raise StarflowError(f"{path} cannot hold these names exactly; {way_out}")

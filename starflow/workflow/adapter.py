"""Adapters: the steps that read a source."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr, model_validator

from starflow.data.dataset import SPLITS, Data, Dataset
from starflow.data.features import Features, Labels
from starflow.errors import StarflowError
from starflow.workflow.registry import Registry
from starflow.workflow.run import Run
from starflow.workflow.sources import Source
from starflow.workflow.step import Step, paths_in

_STEMS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "dev", "val"),
    "test": ("test", "testing"),
}
_SPLIT_LIKE = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval|hold-?out)(?![a-z])"
)


def _split_files(folder: Path, split: str) -> list[Path] | None:
    """Those with the first of the split's usual names that the folder has, in any letter case."""
    for stem in _STEMS[split]:
        if found := [p for p in folder.iterdir() if p.name.lower().startswith(f"{stem}.")]:
            return sorted(found)
    return None


@dataclass
class Reading:
    """What an adapter decided, and what it left out, so that nothing happens silently."""

    notes: list[str] = field(default_factory=list)
    skipped: dict[str, dict[str, Any]] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def skip(self, reason: str, count: int = 1, first: str | None = None) -> None:
        """`first` says where the first of them is, such as "films.tsv, line 7"."""
        if count:
            self.skipped.setdefault(reason, {"count": 0, "first": first})["count"] += int(count)


class Adapter(Step):
    """Reads one kind of source, and gives names, never ids."""

    gives = "data"
    _reading: Reading = PrivateAttr(default_factory=Reading)

    @property
    def reading(self) -> Reading:
        return self._reading

    def read(self) -> Data | Mapping[str, Data]:
        """One piece of data; or several, of which the one with the key "" takes the step's name."""
        raise NotImplementedError(f"the adapter {self.name} has no `read` method")

    def portable(self) -> dict[str, Any]:
        """The options that a model keeps, to read new data alike: no paths, nothing private."""
        return {}

    def run(self, run: Run) -> None:
        found = self.read()
        for suffix, data in (found if isinstance(found, Mapping) else {"": found}).items():
            if not isinstance(data, Dataset | Features | Labels):
                kind = type(data).__name__
                raise StarflowError(f"{self.key}: read() gave a {kind}, not Triples or Records")
            run.data[f"{self.key}.{suffix}" if suffix else self.key] = data
        run.adapters[self.key] = {self.name: self.portable()}
        self._account(run)

    def _account(self, run: Run) -> None:
        data, reading, used = run.data.get(self.key), self.reading, {}
        if isinstance(data, Dataset):
            reading.skip("repeats a fact", data.repeats)
            used = {split: len(rows) for split, rows in data.splits.items()}
            for split in (split for split in used if split != "train"):
                if repeats := data.overlap(split)["repeats"]:
                    reading.note(f"{repeats:,} of the {used[split]:,} in {split} are in train too")
        elif data is not None:
            used = {"names": len(data.names)}
        run.metrics.setdefault("read", {})[self.key] = {"used": used, **vars(reading)}
        for note in reading.notes:
            run.note(f"{self.key}: {note}")
        run.note(f"{self.key}: read " + ", ".join(f"{n:,} {split}" for split, n in used.items()))
        for reason, skipped in reading.skipped.items():
            first = f" (first: {skipped['first']})" if skipped["first"] else ""
            run.note(f"{self.key}: skipped {skipped['count']:,}: {reason}{first}", warn=True)


class SplitAdapter(Adapter):
    """An adapter whose data may come already split."""

    path: Source | None = None
    """The data: a file, a glob or a list. Or a folder with files named train.*, valid.*, test.*."""
    train: Source | None = None
    """The training split, in place of `path`."""
    valid: Source | None = None
    """The validation split."""
    test: Source | None = None
    """The test split."""

    @model_validator(mode="after")
    def _one_training_source(self) -> Self:
        if self.path and self.train:
            raise ValueError("give `path` or `train`, not both")
        if self.path and isinstance(folder := self.path[0], Path) and folder.is_dir():
            self.path = None
            for split in SPLITS:
                setattr(self, split, getattr(self, split) or _split_files(folder, split))
            if not self.train:
                raise ValueError(f"{folder} is a folder without a file named train.*")
        return self

    def check(self, before: Sequence[Step], registry: Registry) -> None:
        if not (self.path or self.train):
            raise StarflowError("give `path`, or `train` with any `valid` and `test`")

    def portable(self) -> dict[str, Any]:
        options = self.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        places = {name for name, value in self if name in options and paths_in(value)}
        return {k: v for k, v in options.items() if k not in {"id", "path", *SPLITS, *places}}

    def run(self, run: Run) -> None:
        first = next(iter(paths_in(self.sources.get("train"))), None)
        if first is not None and first.name.lower().partition(".")[0] in _STEMS["train"]:
            others = [p.name for p in sorted(first.parent.glob("*.*")) if p not in run.inputs]
            if unused := [name for name in others if _SPLIT_LIKE.search(name.lower())]:
                self.reading.note(
                    f"not read, though named like a split: {', '.join(unused):.200}; "
                    "to use one, give it as `valid` or `test`"
                )
        super().run(run)

    def describe(self, split: str) -> str:
        """A split's sources, for a message."""
        return ", ".join(map(str, paths_in(self.sources[split]))) or "the data"

    @property
    def sources(self) -> dict[str, list[Any]]:
        """For each split that is given, its paths or its Python object."""
        given = zip(SPLITS, [self.path or self.train, self.valid, self.test], strict=True)
        return {split: sources for split, sources in given if sources}

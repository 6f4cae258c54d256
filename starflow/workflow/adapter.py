"""Adapters: the steps that read a source."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Self

import pyarrow.compute as pc
from pydantic import PrivateAttr, model_validator

from starflow.data.dataset import SPLITS, Data, Dataset
from starflow.data.features import Features, Labels
from starflow.data.names import Names, as_names, find
from starflow.data.triples import Triples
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
_TYPOGRAPHIC = "\N{NO-BREAK SPACE}‘’“”–—"
_PLAIN = str.maketrans(_TYPOGRAPHIC, " ''\"\"--")
_PART = re.compile(r"(part|data)[-_.](r-|m-)?\d+\b.*")  # as Spark, Dask and DuckDB name them


def _named_as(split: str, names: Sequence[str]) -> list[str]:
    """Those with the first of the split's usual names that any has, in any letter case."""
    for stem in _STEMS[split]:
        pattern = re.compile(rf"{stem}(\.|2id\.|-\d+-of-\d+|$)", re.IGNORECASE)
        if found := [name for name in names if pattern.match(PurePath(name).name)]:
            return sorted(found)
    return []


def _parts_among(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if _PART.fullmatch(PurePath(name).name))


def _with_parts(sources: list[Any]) -> list[Any]:
    """A folder of part files stands for those files."""
    found = []
    for each in sources:
        is_folder = isinstance(each, Path) and each.is_dir()
        parts = _parts_among(map(str, each.iterdir())) if is_folder else []
        found += list(map(Path, parts)) or [each]
    return found


@dataclass
class Reading:
    """An adapter's account of what it decided and what it left out. The run prints it, and keeps
    it in metrics.json.

        self.reading.note("the years are taken as times")
        self.reading.skip("has no title", count=3, first="films.tsv, line 7")

    Every row that is not used should be counted here, so that nothing is lost silently.
    """

    notes: list[str] = field(default_factory=list)
    skipped: dict[str, dict[str, Any]] = field(default_factory=dict)

    def note(self, text: str) -> None:
        """Tells the user of a decision. The same text is told only once."""
        if text not in self.notes:
            self.notes.append(text)

    def skip(self, reason: str, count: int = 1, first: str | None = None) -> None:
        """Counts rows that are left out. `first` says where the first of them is."""
        if count:
            self.skipped.setdefault(reason, {"count": 0, "first": first})["count"] += int(count)

    def report(self, step: str, note: Callable[[str, bool], None]) -> None:
        """Gives each line of the account to `note`, such as `run.note`, with whether it warns."""
        for text in self.notes:
            note(f"{step}: {text}", False)
        for reason, skipped in self.skipped.items():
            first = f" (first: {skipped['first']})" if skipped["first"] else ""
            note(f"{step}: skipped {skipped['count']:,}: {reason}{first}", True)


def _note_look_alikes(names: Names, reading: Reading) -> None:
    """Word processors and web pages change spaces and quotes, and so make two names of one."""
    foreign = names.filter(pc.invert(pc.string_is_ascii(names)))
    odd = foreign.filter(pc.match_substring_regex(foreign, f"[{_TYPOGRAPHIC}]")).to_pylist()
    plain = [name.translate(_PLAIN) for name in odd]
    if odd and (twins := find(as_names(plain), names) >= 0).any():
        first = int(twins.argmax())
        reading.note(
            f"{odd[first]!r:.80} and {plain[first]!r:.80} look alike, but are two names "
            f"(such pairs: {twins.sum():,})"
        )


class Adapter(Step):
    """The base of a step that reads data. Subclass it to support a new kind of source.

        class Citations(Adapter):
            name = "citations"
            path: Path

            def read(self) -> Triples:
                return Triples(line.split() for line in self.path.read_text().splitlines())

    Its fields are its options in a workflow. `read` returns names as the source spells them;
    starflow numbers them. What it decides or leaves out goes in `self.reading`.
    """

    gives = "data"
    _reading: Reading = PrivateAttr(default_factory=Reading)

    @property
    def reading(self) -> Reading:
        return self._reading

    def read(self) -> Data | Mapping[str, Data]:
        """Returns Triples, Records, Features or Labels; or a dict of several, in which the one
        with the key "" takes the step's name, and the others `NAME.KEY`."""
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
            for names in data.names.values() if isinstance(data, Triples) else ():
                _note_look_alikes(names, reading)
            used = {split: len(rows) for split, rows in data.splits.items()}
            for split in (split for split in used if split != "train"):
                if repeats := data.overlap(split)["repeats"]:
                    reading.note(f"{repeats:,} of the {used[split]:,} in {split} are in train too")
        elif data is not None:
            used = {"names": len(data.names)}
        run.metrics.setdefault("read", {})[self.key] = {"used": used, **vars(reading)}
        reading.report(self.key, run.note)
        run.note(f"{self.key}: read " + ", ".join(f"{n:,} {split}" for split, n in used.items()))


class SplitAdapter(Adapter):
    """The base of an adapter whose data may come already split. It adds the options `path`,
    `train`, `valid` and `test`, and gives what they name as `self.sources`.

        def read(self) -> Triples:
            return Triples(**{split: rows_of(paths) for split, paths in self.sources.items()})

    Globs and folders are already resolved to files there.
    """

    path: Source | None = None
    """The data to read: a file, a glob such as `edges-*.csv`, or a list. A folder gives its files
    named train.*, valid.* and test.* as those splits, or its part files as one table."""
    train: Source | None = None
    """The training split, for data that is already split. It takes the place of `path`."""
    valid: Source | None = None
    """The validation split, which is used to stop training, to tune and to calibrate."""
    test: Source | None = None
    """The test split, which `evaluate` measures."""

    @staticmethod
    def splits_among(names: Sequence[str]) -> dict[str, list[str]]:
        """Which of the files of a folder or an archive belong to which split, by their names."""
        splits = {split: found for split in SPLITS if (found := _named_as(split, names))}
        return splits or ({"train": parts} if (parts := _parts_among(names)) else {})

    @model_validator(mode="after")
    def _one_training_source(self) -> Self:
        if self.path and self.train:
            raise ValueError("give `path` or `train`, not both")
        if self.path and isinstance(folder := _with_parts(self.path)[0], Path) and folder.is_dir():
            self.path = None
            for split, names in self.splits_among(list(map(str, folder.iterdir()))).items():
                setattr(self, split, getattr(self, split) or list(map(Path, names)))
            if not self.train:
                raise ValueError(f"{folder} is a folder without a file named train.* or part-*")
        for option in ("path", *SPLITS):
            if sources := getattr(self, option):
                setattr(self, option, _with_parts(sources))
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

"""What plugins subclass: steps, adapters and evaluators. Their typed fields are their options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from starflow.errors import StarflowError
from starflow.options import Options
from starflow.records import Data, Records
from starflow.sources import Output, Source, existing
from starflow.triples import Triples

if TYPE_CHECKING:
    from starflow.model import Model
    from starflow.ranks import Ranks
    from starflow.registry import Registry
    from starflow.runner import Run

Product = Literal["data", "model"]
SPLITS = ("train", "valid", "test")
_STEMS = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "dev", "val"),
    "test": ("test", "testing"),
}
_SPLIT_LIKE = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval|hold-?out)(?![a-z])"
)


def _paths(value: Any) -> list[Path]:
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Path)
    ]


def _split_files(folder: Path, split: str) -> list[Path] | None:
    """Those with the first of the split's usual names that the folder has, in any letter case."""
    for stem in _STEMS[split]:
        if found := [p for p in folder.iterdir() if p.name.lower().startswith(f"{stem}.")]:
            return sorted(found)
    return None


class Step(Options):
    """One step of a workflow. Fields of type Path are inputs, and of type Output outputs."""

    name: ClassVar[str]
    needs: ClassVar[tuple[Product, ...]] = ()
    gives: ClassVar[Product | None] = None
    learns: ClassVar[bool] = False  # whether its model is trained on the data so far
    closes: ClassVar[bool] = False  # whether it ends, unasked, every run that has a folder

    id: Annotated[str, Field(pattern=r"^\w[\w-]*$")] | None = None
    """Tells two steps of one kind apart. A task is named after its step."""

    @field_validator("*")
    @classmethod
    def _find_input(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], Path):
            return [existing(each, info) for each in value]
        return existing(value, info) if isinstance(value, Path) else value

    @property
    def key(self) -> str:
        return self.id or self.name

    @property
    def inputs(self) -> list[Path]:
        return [path for _, value in self for path in _paths(value)]

    @property
    def outputs(self) -> list[str]:
        marker = get_args(Output)[1]
        return [
            getattr(self, name)
            for name, field in type(self).model_fields.items()
            if (marker in field.metadata or Output in get_args(field.annotation))
            and getattr(self, name)
        ]

    @property
    def files(self) -> list[str]:
        """All that it may write: its outputs, and any files that it adds if there is a folder."""
        return self.outputs

    def check(self, before: Sequence["Step"], registry: "Registry") -> None:
        """Raises a StarflowError, before any work starts, if the step cannot follow these."""

    def run(self, run: "Run") -> None:
        raise NotImplementedError(f"the step {self.name} has no `run` method")

    def resolved(self) -> dict[str, Any]:
        """The options that repeat this step, once it has run."""
        return self.model_dump(mode="json", exclude_none=True)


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

    def run(self, run: "Run") -> None:
        found = self.read()
        for suffix, data in (found if isinstance(found, Mapping) else {"": found}).items():
            if not isinstance(data, Data):
                kind = type(data).__name__
                raise StarflowError(f"{self.key}: read() gave a {kind}, not Triples or Records")
            run.data[f"{self.key}.{suffix}" if suffix else self.key] = data
        self._account(run)

    def _account(self, run: "Run") -> None:
        data, reading, used = run.data.get(self.key), self.reading, {}
        if isinstance(data, Triples):
            reading.skip("repeats a fact", data.repeats)
        if isinstance(data, Triples | Records):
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

    def check(self, before: Sequence[Step], registry: "Registry") -> None:
        if not (self.path or self.train):
            raise StarflowError("give `path`, or `train` with any `valid` and `test`")

    def portable(self) -> dict[str, Any]:
        options = self.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        places = {name for name, value in self if name in options and _paths(value)}
        return {k: v for k, v in options.items() if k not in {"id", "path", *SPLITS, *places}}

    def run(self, run: "Run") -> None:
        first = next(iter(_paths(self.sources.get("train"))), None)
        if first is not None and first.name.lower().partition(".")[0] in _STEMS["train"]:
            read = {path for step in run.workflow.steps for path in step.inputs}
            others = [p.name for p in sorted(first.parent.glob("*.*")) if p not in read]
            if unused := [name for name in others if _SPLIT_LIKE.search(name.lower())]:
                self.reading.note(
                    f"not read, though named like a split: {', '.join(unused):.200}; "
                    "to use one, give it as `valid` or `test`"
                )
        super().run(run)

    def describe(self, split: str) -> str:
        """A split's sources, for a message."""
        return ", ".join(map(str, _paths(self.sources[split]))) or "the data"

    @property
    def sources(self) -> dict[str, list[Any]]:
        """For each split that is given, its paths or its Python object."""
        given = zip(SPLITS, [self.path or self.train, self.valid, self.test], strict=True)
        return {split: sources for split, sources in given if sources}


class Evaluator(Options):
    """A metric. With a field `k`, workflows write it as `name@k`."""

    name: ClassVar[str]
    by_query: ClassVar[bool] = False  # whether it needs all of a query's answers together

    def measure(self, model: "Model", ranks: "Ranks") -> float:
        raise NotImplementedError(f"the evaluator {self.name} has no `measure` method")

"""The base of every step. Its typed fields are its options."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, ValidationInfo, field_validator

from starflow.errors import StarflowError
from starflow.options import Options
from starflow.workflow.registry import Registry
from starflow.workflow.run import Run
from starflow.workflow.sources import Output, existing

Product = Literal["data", "model", "facts"]  # `facts` is a table of predictions, in `run.tables`


def paths_in(value: Any) -> list[Path]:
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Path)
    ]


class Step(Options):
    """One step of a workflow. Fields of type Path are inputs, and of type Output outputs."""

    name: ClassVar[str]
    needs: ClassVar[tuple[Product, ...]] = ()
    gives: ClassVar[Product | None] = None
    learns: ClassVar[Literal["train", "all"] | None] = None  # the splits that its model learns
    reranks: ClassVar[tuple[str, ...]] = ()  # adapters whose one-step training it is part of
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
        return [path for _, value in self for path in paths_in(value)]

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

    def check(self, before: Sequence["Step"], registry: Registry) -> None:
        """Raises a StarflowError, before any work starts, if the step cannot follow these."""

    def run(self, run: Run) -> None:
        """Does the work, on what the earlier steps left in `run`."""
        raise NotImplementedError(f"the step {self.name} has no `run` method")

    def resolved(self) -> dict[str, Any]:
        """The options that repeat this step, once it has run."""
        return self.model_dump(mode="json", exclude_none=True)


def require_held_out(before: Sequence[Step], action: str) -> None:
    """For the `check` of a step that needs data which the model has not learned."""
    if (last := [step for step in before if step.gives == "model"][-1]).learns == "all":
        raise StarflowError(f"after `{last.key}` nothing is held out any more; {action} before it")

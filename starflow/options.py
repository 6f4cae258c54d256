"""The base of everything that users set."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

STRINGS = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}

Count = Annotated[int, Field(ge=1, le=2**30)]
"""An option that is a whole number from 1 to 2^30."""
Positive = Annotated[float, Field(gt=0)]
"""An option that is a number above 0."""
NonNegative = Annotated[float, Field(ge=0)]
"""An option that is a number of at least 0."""
Share = Annotated[float, Field(ge=0, lt=1)]
"""An option that is a fraction: at least 0, and below 1."""
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
Words = Annotated[list[str], Listed, WithJsonSchema(STRINGS)]
"""An option that is a list of strings. A single string counts as a list of one."""


class Options(BaseModel):
    """Typed fields, each described by the string below it."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,  # most commands use few of these classes
    )

    @classmethod
    def part_of(cls, other: "Options") -> Self:
        """These options alone, from a class that extends them."""
        return cls(**other.model_dump(include=set(cls.model_fields)))

"""Libraries that only some features need."""

from collections.abc import Iterator
from contextlib import contextmanager

from starflow import StarflowError


@contextmanager
def needing_extra(extra: str, feature: str, *packages: str) -> Iterator[None]:
    """Put around the imports of an extra, it tells a user who lacks them what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise StarflowError(
            f"{feature} needs the extra `{extra}`: pip install {' '.join(packages)}"
        ) from error

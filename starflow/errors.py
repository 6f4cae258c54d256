"""The error that a user's mistake raises."""

import difflib
from collections.abc import Iterable


class StarflowError(Exception):
    """A mistake in the input or the settings. Its message names the place and the way out."""


class UnknownNameError(StarflowError):
    """A query has a `name` that the model lacks."""

    name = ""


def from_os_error(error: OSError) -> StarflowError:
    where = f"{error.filename}: " if error.filename else ""
    return StarflowError(f"{where}{error.strerror or error}")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message, offering the choices nearest to `word`; empty if none is near."""
    spellings = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold(), spellings, n=3)
    return f"; did you mean {' or '.join(spellings[each] for each in near)}?" if near else ""


def unknown(kind: str, word: str, choices: Iterable[str]) -> StarflowError:
    """The error for a `word` that is none of a few `choices`."""
    choices = list(choices)
    hint = did_you_mean(word, choices) or f"; choose from {', '.join(choices)}"
    return StarflowError(f"unknown {kind} {word!r}{hint if choices else ''}")

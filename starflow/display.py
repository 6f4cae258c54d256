"""Names and numbers as people read them."""

import re
from collections.abc import Mapping
from typing import Any

# Control characters, line separators, and the marks that reorder the text around them.
CONTROL = "[\\x00-\\x1f\\x7f-\\x9f\u2028-\u202e\u2066-\u2069]"


def escaped(text: str) -> str:
    """With escapes for the control characters, which break a line or steer a terminal."""
    return re.sub(CONTROL, lambda found: repr(found[0])[1:-1], text)


def cell(value: Any) -> str:
    """A value formatted for a printed table."""
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4f}"
    if isinstance(value, list):
        return "\n".join(map(cell, value))
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else escaped(str(value))


def shortened(value: Any, prefixes: Mapping[str, str]) -> Any:
    if isinstance(value, str) and value.startswith(tuple(prefixes.values())):
        prefix = max(
            (p for p in prefixes if value.startswith(prefixes[p])), key=lambda p: len(prefixes[p])
        )
        return f"{prefix}:{value[len(prefixes[prefix]) :]}"
    return value

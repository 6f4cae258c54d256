"""HTML in which every string is text, unless this module made it."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from starflow.api import cell


class Markup(str):
    """Already safe."""


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    """A child may be a list. An attribute's underscores become hyphens; a last one is dropped."""
    spelt = "".join(
        f' {k.rstrip("_").replace("_", "-")}="{escape(str(v))}"' for k, v in attributes.items()
    )
    flat = [each for child in children for each in (child if isinstance(child, list) else [child])]
    inner = "".join(each if isinstance(each, Markup) else escape(str(each)) for each in flat)
    return Markup(f"<{name}{spelt}>{inner}</{name}>")


def _cell(name: str, value: Any, numeric: bool) -> Markup:
    text = cell(value)
    text = text if len(text) <= 200 else text[:200] + "…"
    return tag(name, text, class_="number" if numeric else "text")


def table(rows: Sequence[Mapping[str, Any]], caption: str = "") -> Markup:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    numeric = {key: any(isinstance(row.get(key), int | float) for row in rows) for key in keys}

    def line(name: str, values: Iterable[Any]) -> Markup:
        return tag(
            "tr", [_cell(name, v, numeric[key]) for key, v in zip(keys, values, strict=True)]
        )

    body = [line("th", keys), *(line("td", map(row.get, keys)) for row in rows)]
    return tag(
        "div", tag("table", tag("caption", caption) if caption else "", body), class_="scroll"
    )

"""Tables on standard output, for people or for programs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from starflow.data.writing import write_text
from starflow.display import cell, escaped, shortened


def show(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> None:
    """A table with a column for each key. In a pipe no name is ever cut or wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    keys = list(dict.fromkeys(key for row in rows for key in row))
    for key in keys:
        numeric = any(isinstance(row.get(key), int | float) for row in rows)
        table.add_column(Text(key), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(row.get(key))) for key in keys))
    console = Console(width=None if sys.stdout.isatty() else 2**16)
    with console.capture() as capture:
        console.print(table)
    lines = [line.rstrip() for line in capture.get().splitlines()]
    print("\n".join(lines if title is None else ["", *filter(None, [escaped(title)]), *lines]))


def show_table(
    table: Any, form: str, title: str | None = None, prefixes: Mapping[str, str] = {}
) -> None:
    """An Arrow table, for people (`table`, where `prefixes` shorten IRIs) or for programs."""
    if form != "table":
        sys.stdout.flush()
        write_text(table, sys.stdout.buffer, form)
        sys.stdout.flush()
        return
    rows = [{k: shortened(v, prefixes) for k, v in row.items()} for row in table.to_pylist()]
    for row in rows:
        if row.get("name", "") is None:
            row["name"] = "(none)"
    show(rows, title)


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Results with the same columns share a table."""
    tables: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for task, results in metrics["tasks"].items():
        for split, result in results.items():
            flat = {k: v for k, v in result.items() if not isinstance(v, dict | list)}
            rows = tables.setdefault(tuple(flat), [])
            rows.append({"task": task, "split": split} | flat)
            for key, part in result.items():
                if isinstance(part, dict):  # a baseline, or the groups of `by`
                    groups = part if key.startswith("by_") else {key: part}
                    rows += [{"task": "", "split": group} | row for group, row in groups.items()]
    for i, rows in enumerate(tables.values()):
        show(rows, "" if i else None)

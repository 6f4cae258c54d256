"""What people read in a terminal: results on standard output, progress on standard error."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

# Control characters, line separators, and the marks that reorder the text around them.
CONTROL = "[\\x00-\\x1f\\x7f-\\x9f\u2028-\u202e\u2066-\u2069]"


def plain(text: str) -> str:
    """With escapes for the control characters, which break a line or steer a terminal."""
    return re.sub(CONTROL, lambda found: repr(found[0])[1:-1], text)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, str], None]]:
    """Gives the function that moves the bar. A pipe gets no bar."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda doing, done, detail: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        progress.TimeRemainingColumn(compact=True),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=1, detail="")

    def move(doing: str, done: float, detail: str) -> None:
        if doing != bar.tasks[0].description or done < bar.tasks[0].completed:
            bar.reset(task, description=doing, detail=detail)
        bar.update(task, completed=min(done, 0.999), detail=detail)

    with bar:
        yield move


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4f}"
    if isinstance(value, list):
        return "\n".join(map(cell, value))
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else plain(str(value))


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
    print("\n".join(lines if title is None else ["", *filter(None, [plain(title)]), *lines]))


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Results with the same columns share a table."""
    tables: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for task, results in metrics["tasks"].items():
        for split, result in results.items():
            flat = {k: v for k, v in result.items() if not isinstance(v, dict | list)}
            rows = tables.setdefault(tuple(flat), [])
            rows.append({"task": task, "split": split} | flat)
            if "popularity" in result:
                rows.append({"task": "", "split": "popularity"} | result["popularity"])
            for key in (key for key in result if key.startswith("by_")):
                rows += [{"task": "", "split": group} | row for group, row in result[key].items()]
    for i, rows in enumerate(tables.values()):
        show(rows, "" if i else None)


def show_table(
    table: Any, form: str, title: str | None = None, prefixes: Mapping[str, str] = {}
) -> None:
    """An Arrow table, for people (`table`, where `prefixes` shorten IRIs) or for programs."""
    if form != "table":
        from starflow.output import write_text

        sys.stdout.flush()
        write_text(table, sys.stdout.buffer, form)
        sys.stdout.flush()
        return
    rows = [{k: shortened(v, prefixes) for k, v in row.items()} for row in table.to_pylist()]
    for row in rows:
        if row.get("name", "") is None:
            row["name"] = "(none)"
    show(rows, title)


def shortened(value: Any, prefixes: Mapping[str, str]) -> Any:
    if isinstance(value, str) and value.startswith(tuple(prefixes.values())):
        prefix = max(
            (p for p in prefixes if value.startswith(prefixes[p])), key=lambda p: len(prefixes[p])
        )
        return f"{prefix}:{value[len(prefixes[prefix]) :]}"
    return value

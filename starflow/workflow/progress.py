"""The progress bar of a run, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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

"""The `compare` command. Like `starflow.cli`, it imports late."""

import json
from pathlib import Path

import click


@click.command()
@click.argument("runs", nargs=-1, type=click.Path(path_type=Path), metavar="RUN RUN...")
@click.option("--metric", "metrics", multiple=True, help="Only this metric.")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def compare(runs: list[Path], metrics: list[str], form: str) -> None:
    """Put runs side by side, each against the first.

    \b
      starflow compare runs/films runs/best
    """
    from starflow.api import show
    from starflow_plugins.compare.runs import FinishedRun, differing_settings, results

    if len(set(runs)) < 2:
        raise click.UsageError("give two run folders or more")
    finished = list(map(FinishedRun, dict.fromkeys(runs)))
    settings, rows = differing_settings(finished), results(finished, metrics)
    if form == "json":
        return click.echo(json.dumps({"settings": settings, "results": rows}, indent=2))

    def span(ends: list[float] | None, sign: str = "") -> str | None:
        return " to ".join(f"{end:{sign}.4f}" for end in ends) if ends else None

    def text(value: object) -> str | None:
        return None if value is None else value if isinstance(value, str) else json.dumps(value)

    if settings:
        show([{"setting": k} | {run: text(v) for run, v in s.items()} for k, s in settings.items()])
    else:
        click.echo("no setting differs")
    for row in rows:
        row["interval"] = span(row["interval"])
        row["difference_interval"] = span(row["difference_interval"], "+")
    show([{key.replace("_", " "): value for key, value in row.items()} for row in rows], "")
    click.echo("\nIntervals are 95%. They cover the choice of test data, not that of the seed.")

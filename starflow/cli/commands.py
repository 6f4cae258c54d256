"""The command line. Each command imports what it needs itself, so that start-up is quick."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import starflow
from starflow.cli import startup
from starflow.cli.decorators import (
    PATH,
    Command,
    model_argument,
    plugin_option,
    prints_table,
    threads_option,
)
from starflow.display import escaped
from starflow.errors import StarflowError, from_os_error

if TYPE_CHECKING:
    from starflow.workflow.workflow import Workflow

_SHOWN = 20  # rows of a step's table


@cache
def _plugin_commands() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="starflow.commands")}


class _Commands(click.Group):
    """Plugins add click commands through the entry-point group `starflow.commands`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*self.commands, *sorted(_plugin_commands())]))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in self.commands or name not in _plugin_commands():
            return self.commands.get(name)
        try:
            return _plugin_commands()[name].load()
        except Exception as error:  # a plugin's code may raise anything
            click.echo(f"cannot use the command {name}: {type(error).__name__}: {error}", err=True)
            return None


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(escaped(record.getMessage()), file=sys.stderr)  # as it is now: the bar redirects it


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(starflow.__version__)
def commands() -> None:
    """Embed knowledge graphs, text, ratings and networks, and predict from them.

    \b
      starflow train triples films.csv
      starflow predict runs/films --head Alien --relation directed_by
    """


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("starflow")
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    try:
        commands.main(arguments, "starflow", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (StarflowError, MemoryError, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError):
            error = StarflowError("out of memory; lower `dim`, or use less data")
        elif isinstance(error, OSError):
            error = from_os_error(error)
        click.echo(f"error: {escaped(str(error))}", err=True)
        sys.exit(2)
    except click.Abort:
        click.echo("interrupted; a run goes on from its last checkpoint with --resume", err=True)
        sys.exit(130)


def script() -> None:
    """The `starflow` program."""
    startup.prepare(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot spell is escaped
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    finally:
        with suppress(OSError):  # or Python reports a full disk again as it exits
            sys.stdout.close()
        startup.finish()


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


_reading = _options(
    click.option("--data", type=PATH, help="The folder that inputs are found from."),
    click.option(
        "--set", "settings", multiple=True, metavar="STEP.OPTION=VALUE", help="Overrides."
    ),
    plugin_option,
)
_running = _options(
    _reading,
    click.option("--out", type=PATH, help="The run folder; by default runs/NAME."),
    threads_option,
    click.option("--resume", is_flag=True, help="Go on from the last checkpoint."),
    click.option("--overwrite", is_flag=True, help="Replace a finished run."),
)


def _workflow(source: Any, data: str | None, settings: list[str], plugins: list[str]) -> "Workflow":
    from starflow.workflow.plugins import find_plugins
    from starflow.workflow.workflow import Workflow

    return Workflow(source, find_plugins(plugins), data, settings)


def _run(
    source: Any, out: str | None, threads: int | None, resume: bool, overwrite: bool, **reading: Any
) -> None:
    from starflow.data.printing import show_metrics, show_table
    from starflow.workflow.runner import execute, folder_of

    workflow = _workflow(source, **reading)
    folder = folder_of(workflow, out, overwrite)
    done = execute(workflow, threads, folder, resume, show_progress=True)
    show_metrics(done.metrics)
    for name, table in done.tables.items():
        more = f" (the first {_SHOWN} of {len(table):,} rows)" if len(table) > _SHOWN else ""
        show_table(table[:_SHOWN], "table", name + more, done.model.vocabulary.prefixes)
    seconds = sum(done.metrics["seconds"].values())
    click.echo(f"wrote {escaped(str(folder.path))} in {seconds:.1f} s", err=True)


@commands.command()
@click.argument("workflow", type=PATH)
@_running
def run(workflow: str, **options: Any) -> None:
    """Run a YAML workflow.

    \b
      starflow run films.yaml --set train.preset=best --out runs/best
    """
    _run(workflow, **options)


@commands.command()
@click.argument("adapter")
@click.argument("file", type=PATH)
@click.option("--rerank/--no-rerank", default=True, help="Rank links by paths too.")
@_running
def train(adapter: str, file: str, rerank: bool, **options: Any) -> None:
    """Read, split, train, rerank, evaluate and refit one file.

    ADAPTER is triples, text, ratings, graph or a plugin's. The run folder's workflow.yaml is a
    workflow to edit.

    \b
      starflow train triples films.csv
      starflow train text reviews.csv --set text.ngrams=3
    """
    from starflow.workflow.plugins import find_plugins

    name = Path(file).absolute().name.partition(".")[0].strip("*?[]~") or "run"
    steps = [{adapter: {"path": file}}, {"split": {"optional": True}}, "train"]
    steps += find_plugins(options["plugins"]).second_stage(adapter) if rerank else []
    _run({"name": name, "steps": [*steps, {"evaluate": {"optional": True}}, "refit"]}, **options)


@commands.command()
@click.argument("model", type=PATH)
@click.argument("file", type=PATH)
@click.option("--task", help="The task to measure; by default the first.")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
@threads_option
@_reading
def evaluate(
    model: str, file: str, task: str | None, form: str, threads: int | None, **reading: Any
) -> None:
    """Measure a model on held-out data, read as its training data was.

    \b
      starflow evaluate runs/films new.csv --set evaluate.metrics=[hits@5,mrr]
    """
    from starflow.data.printing import show_metrics
    from starflow.workflow.runner import perform, start

    loaded = starflow.load(model, reading["plugins"])
    asked = loaded.tasks.first(task, "be evaluated: it has only vectors")
    adapter = loaded.notes.get("adapters", {}).get(asked.name)
    if not (isinstance(adapter, Mapping) and len(adapter) == 1):
        raise StarflowError(f"{model} does not say which adapter reads its data; use a workflow")
    ((name, options),) = adapter.items()
    steps = [{name: dict(options) | {"id": asked.name, "path": file}}]
    steps += [{"load": {"path": os.path.abspath(model)}}, {"evaluate": {}}]  # noqa: PTH100
    workflow = _workflow({"steps": steps}, **reading)
    done = start(workflow, threads)
    perform(done, workflow.steps[0])
    held: Any = done.data[asked.name]
    if len(held.splits) == 1:
        held.splits = {"test": held.splits["train"]}
    done.model = loaded
    perform(done, workflow.steps[-1])
    if not len(done.evaluations[asked.name].ranks):
        raise StarflowError(
            f"nothing in {file} can be measured: the model has learned it, or lacks its names"
        )
    if form == "json":
        click.echo(json.dumps({"tasks": done.metrics["tasks"]}, indent=2))
    else:
        show_metrics(done.metrics)


@commands.command()
@model_argument
@click.argument("name")
@click.option("-k", default=10, help="How many.")
@click.option("--namespace", help="Where NAME lives, if in several.")
@prints_table
def neighbors(model: "starflow.Model", name: str, k: int, namespace: str | None) -> Any:
    """List the names nearest to one, by cosine.

    \b
      starflow neighbors runs/films Alien -k 5
    """
    return model.nearest(name, k, namespace).table().drop_columns("query")


@commands.command()
@model_argument
def info(loaded: "starflow.Model") -> None:
    """Describe a model: its names, tasks and settings, as YAML.

    \b
      starflow info runs/films
    """
    import yaml

    vocabulary = loaded.vocabulary
    described = {
        "format": loaded.format,
        "dim": loaded.dim,
        "names": {space: len(vocabulary.spans[space]) for space in vocabulary.namespaces},
        "tasks": {name: " -> ".join(spec.namespaces) for name, spec in loaded.specs.items()},
        "known facts": loaded.has_known,
        "settings": loaded.settings,
    }
    click.echo(yaml.safe_dump(described, sort_keys=False, allow_unicode=True), nl=False)


def _is_workflow(file: str) -> bool:
    """By its ending, or its `steps`. A pipe cannot be looked into without using it up."""
    if file.lower().endswith((".yaml", ".yml")):
        return True
    if not Path(file).is_file():
        return not Path(file).is_dir() and "*" not in file
    with Path(file).open("rb") as stream:
        return bool(re.search(rb'(?m)^\W*steps"?:', stream.read(2**16)))


def _show_reading(adapter: str, file: str, **reading: Any) -> None:
    from starflow.workflow.runner import perform, start

    workflow = _workflow({"steps": [{adapter: {"path": file}}]}, **reading)
    run = start(workflow, None)
    perform(run, workflow.steps[0])
    click.echo(f"ok: {adapter}")


@commands.command()
@click.argument("words", nargs=-1, required=True, type=PATH, metavar="[ADAPTER] FILE")
@_reading
@click.option("--out", type=PATH, help="A run folder to check too.")
def check(words: tuple[str, ...], out: str | None, **reading: Any) -> None:
    """Check a workflow, or show how a data file would be read. Nothing is trained.

    For a data file it prints the separator, each column's role, the first row and any rows left
    out. Without ADAPTER, it does so for each adapter that reads files.

    \b
      starflow check films.yaml --data ~/graphs
      starflow check triples films.csv
    """
    from starflow.workflow.plugins import find_plugins
    from starflow.workflow.runner import folder_of

    *adapters, file = words
    if len(adapters) > 1:
        raise click.UsageError("give a file, or an adapter and a file")
    if adapters:
        return _show_reading(adapters[0], file, **reading)
    if _is_workflow(file):
        checked = _workflow(file, **reading)
        folder_of(checked, out, overwrite=out is None).check()
        return click.echo(f"ok: {', '.join(step.key for step in checked.steps)}")
    steps = find_plugins(reading["plugins"]).steps
    adapters = [name for name, kind in steps.items() if issubclass(kind, starflow.SplitAdapter)]
    named = [
        name for name in adapters if any(s.startswith(f"{name}.") for s in reading["settings"])
    ]
    refusals = 0
    for adapter in (adapters := named or adapters):
        try:
            _show_reading(adapter, file, **reading)
        except StarflowError as error:
            click.echo(f"not as {adapter}: {escaped(str(error))}", err=True)
            refusals += 1
    if refusals == len(adapters):
        raise StarflowError(f"no adapter reads {file} as it is")


@commands.command()
@plugin_option
def plugins(plugins: list[str]) -> None:
    """List the adapters, steps and evaluators.

    \b
      starflow plugins --plugin citations.py
    """
    from starflow.data.printing import show
    from starflow.workflow.plugins import find_plugins

    registry, rows = find_plugins(plugins), []
    for kind, origin in registry.origins.items():
        bases = (starflow.Adapter, starflow.Step, starflow.Evaluator)
        base = next(base.__name__.lower() for base in bases if issubclass(kind, base))
        name = kind.spelling() if base == "evaluator" else kind.name
        summary = (kind.__doc__ or "").strip().partition("\n")[0]
        rows.append({"kind": base, "name": name, "from": origin, "what it does": summary})
    show(sorted(rows, key=lambda row: row["kind"]))


@commands.command()
@plugin_option
def schema(plugins: list[str]) -> None:
    """Print the JSON Schema of workflows, for completion in editors.

    \b
      starflow schema > starflow.schema.json
    """
    from starflow.workflow import workflow
    from starflow.workflow.plugins import find_plugins

    click.echo(json.dumps(workflow.schema(find_plugins(plugins)), indent=2))

"""Arguments and options that commands share. Like the commands, they import late."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from starflow import machine

Command = Callable[..., None]
_FORMATS = ["table", "tsv", "csv", "jsonl"]
PATH = click.Path()
threads_option = click.option("--threads", type=int, help="By default, all the cores in reach.")
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, type=PATH, help="A plugin's .py file."
)


def prints_table(command: Callable[..., Any]) -> Command:
    """Gives a click command on a model `--format`, and prints the Arrow table that it returns."""

    @click.option("--format", "form", type=click.Choice(_FORMATS), default="table")
    @wraps(command)
    def printing(model: Any, form: str, **options: Any) -> None:
        from starflow.data.printing import show_table

        show_table(command(model, **options), form, prefixes=model.vocabulary.prefixes)

    return printing


def model_argument(command: Command, mapped: bool = False) -> Command:
    """Gives a click command MODEL, `--threads` and `--plugin`, and calls it with the model open.
    `mapped` is as for `load`."""

    @click.argument("model", type=PATH)
    @threads_option
    @plugin_option
    @wraps(command)
    def with_model(model: str, threads: int | None, plugins: list[str], **options: Any) -> None:
        from starflow.workflow.loading import load

        opened = load(model, plugins, mapped=mapped)
        opened.threads = machine.threads(threads)
        command(opened, **options)

    return with_model

"""The commands of link prediction. Like `starflow.cli`, they import late."""

from typing import Any

import click

import starflow
from starflow import model_argument, prints_table
from starflow_plugins.commands import given


@click.command()
@model_argument
@click.option("--relation", "relations", multiple=True, help="Only facts of this relation.")
@click.option("--entity", "entities", multiple=True, help="Only facts about this entity.")
@click.option("--heads", "heads_file", type=click.Path(), help="A file of the heads allowed.")
@click.option("--tails", "tails_file", type=click.Path(), help="A file of the tails allowed.")
@click.option("-k", default=20, help="How many facts.")
@click.option("--threshold", type=float, help="The least probability of a fact.")
@click.option("--doubtful", is_flag=True, help="List the known facts that are believed least.")
@click.option("--evidence/--no-evidence", default=True, help="Paths and similar facts.")
@click.option("--task", help="The task to ask, where several could answer.")
@prints_table
def discover(loaded: "starflow.Model", **options: Any) -> Any:
    """Find the likeliest new facts of the whole graph.

    \b
      starflow discover runs/drugs --relation treats -k 100 --format tsv
    """
    from starflow.api import typed
    from starflow_plugins.links.discover import Discover

    table, measures = typed(Discover, given(options)).find(loaded)
    if measures:
        found, count = measures["found_at_cut_off"], measures["held_out"]
        click.echo(f"{found:,} of {count:,} held-out facts score as well as these", err=True)
    return table

"""The commands of link prediction. Like `starflow.cli`, they import late."""

import json
import logging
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


@click.command()
@model_argument
@click.option("--head", required=True)
@click.option("--relation", help="Leave it out for a network.")
@click.option("--tail", required=True)
@click.option("-k", default=5, help="How many paths, and how many similar facts.")
@click.option("--task", help="The task to ask, where several could answer.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
def explain(loaded: "starflow.Model", form: str, **fact: Any) -> None:
    """Show the rules, paths and similar facts behind a fact.

    \b
      starflow explain runs/films --head Alien --relation genre --tail horror
    """
    from starflow.api import escaped

    found = loaded.explain(**fact)
    if form == "json":
        click.echo(json.dumps(found.as_json(), ensure_ascii=False))
    else:
        click.echo("\n".join(map(escaped, found.lines())))


@click.command()
@model_argument
@click.option("--relation", help="Only the rules that imply this relation.")
@click.option("-k", type=click.IntRange(1), default=100, help="How many rules, the surest first.")
@click.option("--task", help="The task to ask, where several could answer.")
@prints_table
def rules(loaded: "starflow.Model", relation: str | None, k: int, task: str | None) -> Any:
    """List the path rules that hold in the graph.

    \b
      starflow rules runs/films --relation genre
    """
    return loaded.rules(relation, task).slice(0, k)


@click.command()
@model_argument
@click.argument("file", type=click.Path())
@click.option("--task", help="The task to ask, where several could answer.")
@click.option("--encoding", help="Of the file; by default UTF-8.")
@prints_table
def score(loaded: "starflow.Model", file: str, **options: Any) -> Any:
    """Give each fact of a file its score and probability.

    \b
      starflow score runs/films claims.csv --format tsv
    """
    from starflow.api import Reading, typed
    from starflow_plugins.links.score import Score

    reading = Reading()
    table = typed(Score, {"facts": file, **given(options)}).table(loaded, reading)
    reading.report("score", lambda text, warn: logging.getLogger("starflow").info(text))
    return table

"""Commands that read or write users' files. Like `starflow.cli`, they import late."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import click

import starflow
from starflow import model_argument, prints_table

PATH = click.Path()


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


@click.command()
@partial(model_argument, mapped=True)
@click.option("--head", help="Give two of --head, --relation and --tail.")
@click.option("--relation")
@click.option("--tail")
@click.option("--text", help="A text to label, or to search --documents with.")
@click.option("--node", help="A node to label.")
@click.option("--user", help="A user to recommend to.")
@click.option("--item", "items", multiple=True, help="An item that a new user, or --user, likes.")
@click.option("--queries", type=PATH, help="A table of queries, or texts one a line.")
@click.option("--documents", type=PATH, help="The documents to search, one a line.")
@click.option("--among", type=PATH, help="The only candidates, one a line.")
@click.option("-k", default=10, help="Answers for each query.")
@click.option("--keep-known", is_flag=True, help="Do not leave known answers out.")
@click.option("--threshold", type=float, help="The least probability of an answer.")
@click.option("--task", help="The task to ask, where several could answer.")
@click.option("--describe", metavar="TEXT", help="Words for a --head or --tail that is new.")
@click.option("--fact", "facts", nargs=3, multiple=True, metavar="H R T", help="A fact about it.")
@click.option("--encoding", help="Of the files; by default UTF-8.")
@click.option(
    "--bad-rows",
    type=click.Choice(["error", "skip"]),
    help="Stop at a malformed query or an unknown name, or skip it.",
)
@prints_table
def predict(loaded: "starflow.Model", describe: str | None, facts: Any, **options: Any) -> Any:
    """Answer a query, or a file of them.

    \b
      starflow predict runs/films --head Alien --relation directed_by
      starflow predict runs/films --queries questions.tsv --format jsonl
    """
    options = given(options)
    if describe or facts:
        newcomer = options.get("head", options.get("tail", ""))
        loaded = loaded.extended(
            {newcomer: describe} if describe else {}, facts, options.get("task")
        )
    settings = {n: options[n] for n in ("k", "keep_known", "threshold", "task") if n in options}
    others = {*settings, "queries", "documents", "among", "encoding", "bad_rows"}
    query = {role: value for role, value in options.items() if role not in others}
    if not query and "queries" not in options:
        raise click.UsageError("give a query, such as --head H --relation R, or --queries FILE")
    if options.keys() & {"queries", "documents", "among"}:
        from starflow.api import typed
        from starflow_plugins.steps.predict import Predict

        log = logging.getLogger("starflow")
        table = typed(Predict, options).answer(loaded, lambda text, warn: log.info(text))
        return table.drop_columns(["query", *query]) if query else table
    query = {role: value for role, value in query.items() if value or role == "text"}
    return loaded.ask(query, **settings).table().drop_columns("query")


@click.command()
@model_argument
@click.argument("values", nargs=-1, metavar="[TEXT]...")
@click.option("--text", "texts", multiple=True, help="Text, even where the model has no text task.")
@click.option("--file", type=click.Path(exists=True, path_type=Path), help="Texts, one a line.")
@click.option("--namespace", help="Take each as a name of this namespace, not as text.")
@click.option("--format", "form", type=click.Choice(["tsv", "jsonl"]), default="tsv")
def embed(
    loaded: "starflow.Model",
    values: list[str],
    texts: list[str],
    file: Path | None,
    namespace: str | None,
    form: str,
) -> None:
    """Print a vector for each text or name.

    \b
      starflow embed runs/reviews "too salty" "quick and hot"
    """
    import pyarrow as pa

    from starflow.api import show_table
    from starflow_plugins.reading import read_lines

    asked = [*values, *texts]
    asked += (
        [text for lines in read_lines(file) for text in lines.texts.to_pylist()] if file else []
    )
    if not asked:
        raise click.UsageError("give a text, or --file")
    reads = texts or loaded.tasks.read_text
    vectors = loaded.embed(asked) if reads and not namespace else loaded.vectors(asked, namespace)
    if form == "jsonl":
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), loaded.dim)
        table = pa.table({"text": asked, "vector": lists.cast(pa.list_(pa.float32()))})
    else:
        table = pa.table({"text": asked} | {f"d{i}": vectors[:, i] for i in range(loaded.dim)})
    show_table(table, form)


@click.command()
@model_argument
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["word2vec", "tsv", "npz", "parquet", "projector"]),
    help="By default as FILE ends; .txt is word2vec.",
)
@click.option("--namespace", help="By default the first task's entities, items or words.")
@click.option("--overwrite", is_flag=True, help="Replace FILE.")
def export(
    loaded: "starflow.Model", file: Path, form: Any, namespace: str | None, overwrite: bool
) -> None:
    """Write vectors for other tools.

    \b
      starflow export runs/films vectors.parquet
    """
    from starflow.api import is_one_of, model_files, replacing
    from starflow_plugins.steps.export import names_file, write, write_names

    for path in [file, names_file(file)] if form == "projector" else [file]:
        if loaded.path and is_one_of(path, model_files(loaded.path)):
            raise starflow.StarflowError(f"{path} is the model itself; choose another name")
        if path.exists() and not overwrite:
            raise starflow.StarflowError(f"{path} exists; replace it with --overwrite")
    with replacing(file) as scratch:
        write(loaded, scratch, form, namespace)
    if form == "projector":
        with replacing(names_file(file)) as scratch:
            write_names(loaded, scratch, namespace)

"""`starflow starspace`. Like `starflow.cli`, these commands import late."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

import starflow

if TYPE_CHECKING:
    from starflow_plugins.starspace.flags import Flags
    from starflow_plugins.starspace.session import Session

_FLAGS: dict[str, Any] = {
    "context_settings": {"ignore_unknown_options": True, "help_option_names": ["--help"]}
}
_words = click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="-FLAG VALUE...")


def _flags(words: list[str], *needed: str) -> "Flags":
    from starflow_plugins.starspace.flags import Flags

    if {"-h", "-help"} & set(words[::2]):
        context = click.get_current_context()
        click.echo(f"{context.get_help()}\n\n{Flags.usage()}")
        context.exit()
    return Flags.parse(words, *needed)


def _session(weights: bool = False, **flags: Any) -> "Session":
    from starflow_plugins.starspace.flags import Flags
    from starflow_plugins.starspace.session import Session

    return Session(Flags(**flags), weights)


def _asked() -> Iterator[str]:
    """Lines of standard input up to an empty one, each after the original's prompt."""
    while True:
        click.echo("Enter some text: ", nl=False)
        if not (text := sys.stdin.readline().rstrip("\r\n")):
            return
        yield text


@click.group()
def starspace() -> None:
    """The original StarSpace's commands, with its flags.

    \b
      starflow starspace train -trainFile tags.train -model tags -dim 50
    """


@starspace.command(**_FLAGS)
@click.option("--print-workflow", is_flag=True, help="Print the same job as YAML, and stop.")
@_words
def train(words: list[str], print_workflow: bool) -> None:
    """Train, and write MODEL and MODEL.tsv."""
    import yaml

    from starflow.api import Workflow, execute, find_plugins, machine
    from starflow_plugins.starspace.models import write_tsv
    from starflow_plugins.starspace.outputs import require_room

    flags = _flags(words, "trainFile", *([] if print_workflow else ["model"]))
    if flags.initModel and not flags.initModel.endswith(".tsv"):
        flags = flags.going_on_from(starflow.load(flags.initModel).notes.get("starspace", {}))
    if print_workflow:
        click.echo(yaml.safe_dump(flags.workflow(), sort_keys=False, allow_unicode=True), nl=False)
        return

    def save(model: starflow.Model, path: str) -> None:
        model.notes["starspace"] = flags.saved()
        model.save(path)
        write_tsv(model, Path(f"{path}.tsv"))

    def after_epoch(epoch: int, model: starflow.Model) -> None:
        if epoch < flags.epoch:
            save(model, f"{flags.model}_epoch{epoch}" if flags.saveTempModel else flags.model)

    workflow = Workflow(flags.workflow(), find_plugins())
    outputs, model = {flags.model}, Path(flags.model)
    if flags.saveEveryEpoch and flags.saveTempModel and model.parent.is_dir():
        numbered = re.compile(rf"{re.escape(model.name)}_epoch\d+")
        found = (numbered.match(path.name) for path in model.parent.iterdir())
        outputs |= {str(model.with_name(match[0])) for match in found if match}
    for path in outputs:
        require_room(Path(path), [path for step in workflow.steps for path in step.inputs])
    threads = min(flags.thread, machine.cores())
    saving = after_epoch if flags.saveEveryEpoch else None
    run = execute(workflow, threads, show_progress=True, after_epoch=saving)
    save(run.model, flags.model)
    for entry in run.metrics["training"]["history"]:
        valid = f", validation MRR {entry['valid_mrr']:g}" if "valid_mrr" in entry else ""
        if flags.verbose or valid:
            click.echo(f"epoch {entry['epoch']:.0f}: loss {entry['loss']:g}{valid}", err=True)
    click.echo(
        f"Saving model to file : {flags.model}\nSaving model in tsv format : {flags.model}.tsv"
    )


@starspace.command(**_FLAGS)
@_words
def test(words: list[str]) -> None:
    """Print hit@k and the mean rank on -testFile, and write any -predictionFile."""
    from starflow.api import replacing
    from starflow_plugins.starspace.outputs import require_predictions, require_writable
    from starflow_plugins.starspace.session import Session

    flags = _flags(words, "testFile", "model")
    if flags.predictionFile:
        inputs = [Path(path) for path in (flags.testFile, flags.model, flags.basedoc) if path]
        require_writable(Path(flags.predictionFile), inputs)
        require_predictions(Path(flags.predictionFile))
    session = Session(flags)
    asked = session.asked()
    line, lost = session.metrics(asked)
    if lost:
        click.echo(f"skipped {lost:,} examples whose words or labels are all unknown", err=True)
    click.echo(line)
    if path := session.flags.predictionFile:
        with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8") as file:
            file.writelines(session.predictions(asked))


@starspace.command("query_predict")
@click.argument("model")
@click.argument("k", type=click.IntRange(1))
@click.argument("basedoc", default="")
def query_predict(model: str, k: int, basedoc: str) -> None:
    """The best labels, or base documents, for each line of standard input."""
    from starflow.api import Ragged

    session = _session(model=model, basedoc=basedoc)
    bags = session.pool() or Ragged.singles(session.task.candidates().rows)
    vectors, texts = session.embed(bags, right=True), session.spelt(bags)
    for text in _asked():
        best = session.best(text, vectors, k)
        click.echo("".join(f"{i}[{score:g}]: {texts[at]}\n" for i, (at, score) in enumerate(best)))


@starspace.command("query_nn")
@click.argument("model")
@click.argument("k", type=click.IntRange(1), default=5)
def query_nn(model: str, k: int) -> None:
    """The tokens nearest to each line of standard input."""
    import numpy as np

    from starflow.api import Ragged

    session = _session(model=model)
    vocabulary = session.model.vocabulary
    tokens = Ragged.singles(np.concatenate([vocabulary.spans[n] for n in vocabulary.namespaces]))
    vectors, texts = session.embed(tokens), session.spelt(tokens)
    for text in _asked():
        for at, score in session.best(text, vectors, k):
            click.echo(f"{texts[at]}{score:g}")


@starspace.command("embed_doc")
@click.argument("model")
@click.argument("file", type=click.File(encoding="utf-8"), default="-")
def embed_doc(model: str, file: TextIO) -> None:
    """Each line of FILE or standard input, then its vector."""
    from itertools import islice

    from starflow.api import as_names
    from starflow_plugins.starspace.session import numbers

    session = _session(weights=True, model=model)
    while texts := [line.rstrip("\r\n") for line in islice(file, 4096 if file.seekable() else 1)]:
        vectors = session.embed(session.rows(as_names(texts)))[:, : session.model.dim]
        for text, vector in zip(texts, vectors, strict=True):
            click.echo(f"{text}\n{numbers(vector, ' ')} ")


@starspace.command("print_ngrams")
@click.argument("model")
def print_ngrams(model: str) -> None:
    """Each phrase of standard input, and its n-gram's vector."""
    from starflow_plugins.starspace.session import numbers

    session = _session(model=model)
    if session.task.spec.tokenizer.ngrams == 1:
        raise starflow.StarflowError(f"{model} has no n-grams")
    for phrase in filter(None, map(str.strip, sys.stdin)):
        click.echo(phrase + "\t" + numbers(session.phrase_vector(phrase), "\t"))

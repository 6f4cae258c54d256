"""Tables of text: which columns are the texts, and what the answers beside them are."""

from collections.abc import Sequence

import numpy as np

from starflow.api import Names
from starflow_plugins.reading import LIST_SEPARATOR, Columns, Guess, TableSchema
from starflow_plugins.reading.times import TIMES

TABLE_FORMATS = (".csv", ".tsv", ".json", ".parquet", ".xlsx")
TEXTS = (
    "review reviewtext content body sentence message comment commenttext title description "
    "question query utterance tweet headline summary abstract"
)
LABELS = (
    "class category categories tag intent sentiment topic target genre polarity y type rating star "
    "answer document passage response"
)


def _is_prose(cells: Sequence[str]) -> bool:
    """Of several words, or long in a script that has no spaces."""
    words = [max(len(cell.split()), 0 if cell.isascii() else len(cell) / 5) for cell in cells]
    return sum(words) > 2 * len(words)


def _guess_texts(columns: Columns) -> Guess:
    roles = ["text" if _is_prose(column) else "_" for column in columns]
    return Guess(roles, True) if "text" in roles else Guess(["text"], len(columns) == 1)


def _guess_labelled(columns: Columns) -> Guess:
    """The label is the column that is no prose, and repeats the most. Row numbers have no role."""
    counters = [len(set(c)) == len(c) > 2 and all(map(str.isdecimal, c)) for c in columns]
    places = [i for i, counter in enumerate(counters) if not counter or len(columns) == 2] or [0, 1]
    short = [i for i in places if not _is_prose(columns[i])]
    if short:
        label = min(short, key=lambda i: (len(set(columns[i])), sum(map(len, columns[i]))))
    else:  # a long label; or else the last is the document to find
        repeating = [i for i in places if 5 * len(set(columns[i])) <= len(columns[i])]
        label = (repeating or places)[-1]
    others = [i for i in places if i != label] or [int(label == 0)]
    longest = max(others, key=lambda i: sum(map(len, columns[i])))
    texts = [i for i in others if i not in short] or [longest]
    roles = ["label" if i == label else "text" if i in texts else "_" for i in range(len(columns))]
    return Guess(roles, texts == others)


SCHEMA = TableSchema(
    {"text": f"{TEXTS} embedding vector", "label": LABELS, "weight": "", "time": TIMES},
    ("text", "label"),
    prose=("text", "label"),
    numbers={"weight": 0},
    guess=_guess_labelled,
)
UNLABELLED = TableSchema(
    {"text": f"{TEXTS} embedding vector", "label": LABELS, "time": TIMES},
    ("text",),
    prose=("text", "label"),
    guess=_guess_texts,
)


def are_documents(cells: list[str], separator: str) -> bool:
    """Answers are documents if they are sentences, unless a few short ones keep coming back."""
    firsts = (cell.partition(separator)[0].partition(LIST_SEPARATOR)[0] for cell in cells)
    words = np.mean([len(first.split()) for first in firsts])
    return bool(words > (15 if 10 * len(set(cells)) <= len(cells) else 4))


def list_separator(cells: Names) -> str | None:
    """A comma or semicolon, if nearly all that it separates are also labels by themselves."""
    labels = set(cells.unique().to_pylist())
    for mark in ",;":
        parts = {part.strip() for cell in labels if mark in cell for part in cell.split(mark)}
        if parts and len(parts & labels) >= 0.8 * len(parts):
            return mark
    return None

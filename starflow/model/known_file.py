"""The known facts on disk, in blocks, so that they need not fit in memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from starflow.arrays import blockwise, tensor_file
from starflow.arrays.blockwise import Array
from starflow.model.known import KnownFacts, Links
from starflow.options import Options

_BLOCK = 2**18  # facts
_TYPES = {"queries": "i8", "answers": "i4", "learned": "?"}


class Header(Options):
    model: str  # the id of the model that it belongs to
    firsts: list[int]  # each block's first query
    marks: list[str] = []


def write(path: Path, model_id: str, known: KnownFacts, records: Array) -> None:
    starts = range(0, len(known), _BLOCK)
    arrays = {
        f"{column}.{i}": getattr(known, column)[start : start + _BLOCK]
        for column in _TYPES
        for i, start in enumerate(starts)
    }
    for i, marked in enumerate(known.marks.values()):
        arrays |= {f"{column}.mark{i}": getattr(marked, column) for column in _TYPES}
    arrays["records"] = records.view(np.int64)
    header = Header(model=model_id, firsts=known.queries[starts].tolist(), marks=list(known.marks))
    tensor_file.write(path, "known", header.model_dump(), arrays)


def read(file: tensor_file.TensorFile, rows: int) -> KnownFacts:
    with file.checking():
        header = Header.model_validate(file.header)
        known = _facts(file, range(len(header.firsts)), rows)
        for i, mark in enumerate(header.marks):
            known.marks[mark] = _facts(file, [f"mark{i}"], rows)
        return known


def _facts(file: tensor_file.TensorFile, blocks: Sequence[int | str], rows: int) -> KnownFacts:
    if not blocks:
        return KnownFacts.of(Links.stacked([]))
    queries, answers, learned = blockwise.joined(_checked(file, blocks, rows))
    return KnownFacts(queries, answers, learned)


def read_records(file: tensor_file.TensorFile) -> Array:
    """Format 1 has none."""
    stored = file.array("records", "i8") if "records" in file else np.empty(0, np.int64)
    return np.sort(stored.view(np.uint64))


def _checked(
    file: tensor_file.TensorFile, blocks: Sequence[int | str], rows: int
) -> Iterator[blockwise.Columns]:
    last = 0
    for i in blocks:
        queries, answers, learned = (file.array(f"{c}.{i}", kind) for c, kind in _TYPES.items())
        if not len(queries) == len(answers) == len(learned):
            raise ValueError("its columns differ in length")
        left, relation = queries.view(np.uint32).reshape(-1, 2).T[::-1]
        if max(left.max(), answers.view(np.uint32).max()) >= rows or relation.max() > rows:
            raise ValueError("it has a name that the model lacks")
        if (np.diff(queries, prepend=last) < 0).any():
            raise ValueError("its facts are out of order")
        last = queries[-1]
        yield queries, answers, learned
        blockwise.release()

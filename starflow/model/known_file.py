"""The known facts on disk, in blocks, so that they need not fit in memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from starflow import core
from starflow.arrays import blockwise, tensor_file
from starflow.arrays.blockwise import Array
from starflow.model.known import KnownFacts, Links, query_keys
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


class _StoredFacts(KnownFacts):
    """Facts in many blocks. A process may ask only once, so its first query gets just the blocks
    that hold its answers. Anything else reads them all."""

    def __init__(self, file: tensor_file.TensorFile, firsts: list[int], rows: int) -> None:
        vars(self).update(marks={}, _file=file, _firsts=firsts, _rows=rows, _asked=False)

    def __getattr__(self, name: str) -> Any:
        if name not in _TYPES:
            raise AttributeError(name)
        whole = _facts(self._file, range(len(self._firsts)), self._rows)
        vars(self).update({column: getattr(whole, column) for column in _TYPES}, _asked=True)
        return getattr(whole, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return KnownFacts, (self.queries, self.answers, self.learned, self.marks)

    def runs(self, left: Array, relation: Array, base: int = 0) -> core.Runs:
        if self._asked or len(left) != 1:
            return super().runs(left, relation, base)
        vars(self)["_asked"], key = True, query_keys(left, relation).item()
        blocks = range(max(bisect_left(self._firsts, key) - 1, 0), bisect_right(self._firsts, key))
        return _facts(self._file, blocks, self._rows).runs(left, relation, base)


def read(file: tensor_file.TensorFile, rows: int) -> KnownFacts:
    with file.checking():
        header = Header.model_validate(file.header)
    if len(header.firsts) > 1:
        known: KnownFacts = _StoredFacts(file, header.firsts, rows)
    else:
        known = _facts(file, range(len(header.firsts)), rows)
    for i, mark in enumerate(header.marks):
        known.marks[mark] = _facts(file, [f"mark{i}"], rows)
    return known


def _facts(file: tensor_file.TensorFile, blocks: Sequence[int | str], rows: int) -> KnownFacts:
    if not blocks:
        return KnownFacts.of(Links.stacked([]))
    with file.checking():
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

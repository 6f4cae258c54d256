"""Files of arrays: safetensors with a format version and checksums, written whole or not at all."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.errors import StarflowError

FORMAT = 2
_LINE = 64  # bytes
_TYPES = {"F32": "f4", "I32": "i4", "I64": "i8", "U8": "u1", "BOOL": "?"}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a scratch path, which takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise StarflowError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def is_stored(path: Path) -> bool:
    """Whether starflow wrote this file of arrays, even if it is damaged further on."""
    with path.open("rb") as file:
        return re.search(rb'"__metadata__": ?\{"starflow"', file.read(64)) is not None


def require_replaceable(path: Path) -> None:
    """Fails unless `path` is absent, empty, or a tensor file that starflow wrote."""
    if os.path.lexists(path) and not (
        path.is_file() and (not path.stat().st_size or is_stored(path))
    ):
        raise StarflowError(f"{path} exists and is not a starflow model; choose another name")


def checksum(array: Array) -> int:
    return blockwise.crc(array, zlib.crc32(f"{array.dtype.str}{array.shape}".encode()))


def _loaded(array: Array) -> Array:
    """A copy that starts on a cache line. A table that does not is half again as slow to scan."""
    memory = np.empty(array.nbytes + _LINE, np.uint8)
    copy = (
        memory[-memory.ctypes.data % _LINE :][: array.nbytes].view(array.dtype).reshape(array.shape)
    )
    for rows in blockwise.blocks_of(array):
        copy[rows] = array[rows]
    return copy


def _save(path: Path, arrays: Mapping[str, Array], metadata: dict[str, str]) -> None:
    """A block at a time, where safetensors' own writer wants whole arrays in memory."""
    names = sorted(arrays, key=lambda name: -arrays[name].itemsize)  # so that each is aligned
    entries: dict[str, Any] = {"__metadata__": metadata}
    kinds, at = {np.dtype(dtype): kind for kind, dtype in _TYPES.items()}, 0
    for name in names:
        array = arrays[name]
        ends = [at, at := at + array.nbytes]
        entries[name] = {"dtype": kinds[array.dtype], "shape": array.shape, "data_offsets": ends}
    header = json.dumps(entries).encode()
    header += b" " * (-(8 + len(header)) % 64)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(
            piece.reshape(-1).data for name in names for piece in blockwise.pieces(arrays[name])
        )


def write(path: Path, kind: str, header: Any, arrays: Mapping[str, Array]) -> None:
    checksums = {name: checksum(array) for name, array in arrays.items()}
    body = json.dumps({"kind": kind, "checksums": checksums, "header": header})
    with replacing(path) as scratch:
        _save(scratch, arrays, {"starflow": f"{FORMAT} {zlib.crc32(body.encode())} {body}"})


class TensorFile:
    """An open file, which is not trusted. Each array is read, and checked, when asked for."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.kind = path, kind
        with self.checking():
            safe_open(path, "numpy")  # which checks every offset
            with path.open("rb") as file:
                whole = blockwise.mapped(file)
            start = 8 + int.from_bytes(whole[:8].tobytes(), "little")
            self._entries, self._data = json.loads(whole[8:start].tobytes()), whole[start:]
            described = (self._entries.get("__metadata__") or {}).get("starflow")
            if described is None:
                raise StarflowError(f"{path} is not a starflow {kind} file")
            version, total, body = described.split(" ", 2)
            if int(version) > FORMAT:
                raise StarflowError(
                    f"{path} has format {version}, and this starflow reads up to {FORMAT}: "
                    "upgrade starflow"
                )
            if int(version) < 1 or zlib.crc32(body.encode()) != int(total):
                raise ValueError("its header does not match its checksum")
            content, self.format = json.loads(body), int(version)
            if content["kind"] != kind:
                raise StarflowError(f"{path} is a starflow {content['kind']} file, not a {kind}")
            self.header, self._checksums = content["header"], dict(content["checksums"])

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Turns whatever goes wrong in making sense of the file into one refusal."""
        try:
            yield
        except (
            SafetensorError,
            ValueError,
            LookupError,
            TypeError,
            OverflowError,
            RecursionError,
        ) as error:
            reason = str(error).partition("\n")[0]
            raise StarflowError(
                f"{self.path} is damaged, cut off or not a starflow {self.kind} file ({reason})"
            ) from error
        except OSError as error:
            raise StarflowError(f"cannot read {self.path}: {error}") from error

    def verify(self) -> None:
        """Checks every array, without keeping any."""
        for name in self:
            self.array(name, mapped=True)

    def __iter__(self) -> Iterator[str]:
        return iter(self._checksums)

    def array(self, name: str, dtype: str = "", dimensions: int = 1, mapped: bool = False) -> Array:
        """A `mapped` array stays in the file, which must then not be rewritten in place."""
        with self.checking():
            entry = self._entries[name]
            array = self._data[slice(*entry["data_offsets"])].view(_TYPES[entry["dtype"]])
            array = array.reshape(entry["shape"])
            if dtype and (array.dtype != dtype or array.ndim != dimensions):
                raise ValueError(f"{name} has the wrong type")
            if not mapped or not array.flags.aligned:
                array = _loaded(array)
            if checksum(array) != self._checksums[name]:
                raise ValueError(f"{name} does not match its checksum")
        return array

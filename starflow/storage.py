"""Files of arrays: safetensors with a format version and checksums, written whole or not at all."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any, cast

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from starflow import machine
from starflow.errors import StarflowError
from starflow.lists import Array

FORMAT = 1
_TYPES = {"F32": "f4", "I32": "i4", "I64": "i8", "U8": "u1", "BOOL": "?"}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a scratch path, which takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{token_hex(4)}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        mode = scratch.stat().st_mode
        yield scratch
        scratch.chmod(mode)  # safetensors makes its files private
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise StarflowError(f"cannot write {path}: {reason}") from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def checksum(array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(_shape(array)))


def _shape(array: Array) -> bytes:
    return f"{array.dtype.str}{array.shape}".encode()


def write(path: Path, kind: str, header: Any, arrays: Mapping[str, Array]) -> None:
    # safetensors silently garbles an array that is not contiguous.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    sums = {name: checksum(array) for name, array in arrays.items()}
    body = json.dumps({"kind": kind, "checksums": sums, "header": header})
    described = f"{FORMAT} {zlib.crc32(body.encode())} {body}"
    with replacing(path) as scratch:
        save_file(arrays, scratch, {"starflow": described})


class Stored:
    """An open file, which is not trusted. Each array is read, and checked, when asked for."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self.kind = path, kind
        with self.checking():
            self._file = cast(Any, safe_open(path, "numpy"))
            self._is_huge = path.stat().st_size > machine.memory() / 4
            if self._is_huge:  # only then, as a mapped file must not be rewritten while in use
                self._map = np.asarray(np.memmap(path, np.uint8, "r"))
            described = (self._file.metadata() or {}).get("starflow")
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
            content = json.loads(body)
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

    def __contains__(self, name: str) -> bool:
        return name in self._checksums

    def _mapped(self, name: str) -> Array:
        """Paged in from the file as it is used. safetensors has already checked the offsets."""
        size = int.from_bytes(self._map[:8].tobytes(), "little")
        entry = json.loads(self._map[8 : 8 + size].tobytes())[name]
        start, end = (8 + size + offset for offset in entry["data_offsets"])
        return self._map[start:end].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])

    def array(self, name: str, dtype: str, dimensions: int = 1) -> Array:
        with self.checking():
            array = self._mapped(name) if self._is_huge else self._file.get_tensor(name)
            if array.dtype != dtype or array.ndim != dimensions:
                raise ValueError(f"{name} has the wrong type")
            if checksum(array) != self._checksums[name]:
                raise ValueError(f"{name} does not match its checksum")
        return array

"""Opening a file or a pipe, once, with any compression undone."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from starflow import StarflowError


class _Streams(io.RawIOBase):
    """Compressed streams, end to end. `bz2.open` and `lzma.open` take a later stream that is
    damaged for trailing rubbish, and stop without a word."""

    def __init__(self, file: BinaryIO, decompressor: Callable[[], Any]) -> None:
        self._file, self._fresh, self._stream = file, decompressor, decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):  # xz allows padding between streams
                    if not (data := self._file.read(2**16)):
                        return 0
                self._stream = self._fresh()
            elif self._stream.needs_input and not (data := self._file.read(2**16)):
                raise EOFError("it is cut off")
            if plain := self._stream.decompress(data, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)


_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile(fileobj=file),
    ".bz2": lambda file: io.BufferedReader(_Streams(file, bz2.BZ2Decompressor)),
    ".xz": lambda file: io.BufferedReader(_Streams(file, lzma.LZMADecompressor)),
}


def ending(path: Path) -> str:
    """The suffix that tells the format: in lower case, and before any for compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _UNPACKERS else suffix


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            unpack = _UNPACKERS.get(path.suffix.lower())
            yield unpack(file) if unpack else file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise StarflowError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error

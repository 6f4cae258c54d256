"""Opening a file, a pipe or a member of an archive, once, with any compression undone."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import pyarrow as pa

from starflow import SplitAdapter, StarflowError

_HEAD = 2**18  # bytes that can be looked at before a file is read
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_NOT_DATA = re.compile(r"(?i)(^|/)([._][^/]|readme|licen[cs]e|meta\.|ent\.)|\.md$")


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


_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"BZh\d(1AY|\x17rE)": lambda file: io.BufferedReader(_Streams(file, bz2.BZ2Decompressor)),
    rb"\xfd7zXZ": lambda file: io.BufferedReader(_Streams(file, lzma.LZMADecompressor)),
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def ending(path: PurePath) -> str:
    """The suffix that tells the format: in lower case, and before any for compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in (".gz", ".bz2", ".xz", ".zst") else suffix


@dataclass(frozen=True)
class Member:
    archive: Path
    name: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.name}"


@contextmanager
def _reporting_damage(source: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise StarflowError(f"cannot read {source}: {cause}") from error


class _Checked(io.RawIOBase):
    """Fills each buffer, even from a pipe, and names the file if it turns out to be damaged."""

    def __init__(self, stream: Any, source: object) -> None:
        self._stream, self._source = stream, source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reporting_damage(self._source):
            return self._stream.readinto(buffer)


class File(io.BufferedReader):
    """An open input. Its `ending` and its first bytes, the `head`, tell what it holds."""

    def __init__(self, stream: Any, source: Path | Member) -> None:
        super().__init__(_Checked(stream, source), _HEAD)
        self.source, self.ending = source, ending(PurePath(str(source)))
        self.head = self.peek().removeprefix(codecs.BOM_UTF8)

    def first_lines(self, encoding: str) -> list[str]:
        return re.split(r"\r\n?|\n", self.head.decode(encoding, "ignore"))


def _members(path: Path) -> list[str]:
    """The data files of an archive."""
    with _reporting_damage(path):
        if ending(path) == ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [each.filename for each in archive.infolist() if not each.is_dir()]
        else:
            with _opened(path) as file, tarfile.open(fileobj=file, mode="r|") as tar:
                names = [each.name for each in tar if each.isfile()]
                file.read()  # a checksum comes last
    return [name for name in names if not _NOT_DATA.search(name)]


def _splits_in(source: Any) -> dict[str, list[Any]]:
    """An archive holds one table, or what a folder may. Anything else is just itself."""
    if not isinstance(source, Path) or ending(source) not in (".zip", ".tar", ".tgz"):
        return {"train": [source]}
    names = _members(source)
    splits = {"train": names} if len(names) == 1 else SplitAdapter.splits_among(names)
    if "train" not in splits:
        raise StarflowError(
            f"{source} holds {', '.join(names) or 'no data':.200}: neither one table nor files "
            "named train.*, valid.* and test.*; unpack it, and give the file to read"
        )
    return {split: [Member(source, name) for name in names] for split, names in splits.items()}


def unpacked(sources: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """An adapter's sources, with the splits of an archive in its place. Given splits come first."""
    if len(sources.get("train", ())) != 1:
        return dict(sources)
    inside = _splits_in(sources["train"][0])
    return inside | dict(sources) | {"train": inside["train"]}


@contextmanager
def _opened(source: Path | Member) -> Iterator[File]:
    stream: Any
    with ExitStack() as stack, _reporting_damage(source):
        if isinstance(source, Path):
            stream = stack.enter_context(source.open("rb"))
        elif ending(source.archive) == ".zip":
            try:
                stream = stack.enter_context(zipfile.ZipFile(source.archive)).open(source.name)
            except RuntimeError as error:  # encrypted, or packed by a method that Python lacks
                raise OSError(error) from error
        else:
            packed = stack.enter_context(_opened(source.archive))
            tar = stack.enter_context(tarfile.open(fileobj=packed, mode="r|"))
            stream = tar.extractfile(next(each for each in tar if each.name == source.name))
        file = File(stream, source)
        for _ in range(2):  # a download may have been compressed once more on its way
            for unpack in [u for magic, u in _UNPACKERS.items() if re.match(magic, file.head)]:
                file = File(unpack(file), source)
        yield file


def opened(sources: Iterable[Any]) -> Iterator[Any]:
    """Each path as a File, which is open until the next is asked for. Python objects pass."""
    for source in sources:
        splits = _splits_in(source)
        if len(splits) > 1:
            raise StarflowError(f"{source} holds several splits; give it alone, as `path`")
        for each in splits["train"]:
            if isinstance(each, Path | Member):
                with _opened(each) as file:
                    yield file
            else:
                yield each

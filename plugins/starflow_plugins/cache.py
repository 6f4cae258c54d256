"""Large tables of triples, kept encoded so that a later run need not read them again."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from starflow import StarflowError, Triples, __version__, spill, storage
from starflow.facts import Facts
from starflow.names import buffers, from_buffers
from starflow.step import Reading

_KIND = "cache"
_TYPES = {"head": "i4", "relation": "i4", "tail": "i4", "weight": "f4"}


def _stamps(paths: Sequence[Any]) -> dict[str, list[int]]:
    """These change whenever a file does."""
    stats = {str(path): Path(path).stat() for path in paths}
    return {path: [s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns] for path, s in stats.items()}


def _sweep(folder: Path) -> None:
    """No copy outlasts its source for longer than it takes to notice."""
    for path in folder.glob("[!.]*.safetensors"):
        with suppress(StarflowError, OSError, LookupError):
            stamps = storage.Stored(path, _KIND).header["stamps"]
            if _stamps(stamps) == stamps:
                continue
        with suppress(OSError):
            path.unlink()


def _save(path: Path, key: dict[str, Any], data: Triples, reading: Reading) -> None:
    arrays = {
        f"{s}.{c}": own for s, facts in data.splits.items() for c, own in facts.columns().items()
    }
    for i, names in enumerate(data.names.values()):
        arrays[f"{i}.bytes"], arrays[f"{i}.offsets"] = buffers(names)
    target = None if data.target is None else data.target.tolist()
    header = {"splits": [*data.splits], "names": [*data.names], "reading": vars(reading)}
    storage.write(path, _KIND, key | header | {"repeats": data.repeats, "target": target}, arrays)


def _load(file: storage.Stored, reading: Reading) -> Triples:
    header = file.header
    data = Triples([], namespaces=(header["names"][0],) * 2)
    data.names = {
        namespace: from_buffers(file.array(f"{i}.bytes", "u1"), file.array(f"{i}.offsets", "i8"))
        for i, namespace in enumerate(header["names"])
    }
    data.splits = {
        split: Facts(**{
            column: file.array(f"{split}.{column}", kind, mapped=True)
            for column, kind in _TYPES.items()
            if f"{split}.{column}" in file
        })
        for split in header["splits"]
    }  # fmt: skip
    data.reverse, data.repeats = True, header["repeats"]
    data.target = None if header["target"] is None else np.array(header["target"], np.int32)
    vars(reading).update(header["reading"])
    return data


def cached(
    paths: Sequence[Path], options: dict[str, Any], reading: Reading, read: Callable[[], Triples]
) -> Triples:
    """What `read` gives for these files and options. Each set of files keeps one copy."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder, stamps = home / "starflow", _stamps(paths)
    _sweep(folder)
    if sum(size for size, *_ in stamps.values()) <= spill.LARGE or not all(
        map(Path.is_file, paths)
    ):
        return read()
    key = {"stamps": stamps, "options": options, "version": __version__}
    path = folder / f"{hashlib.sha256(repr([*stamps]).encode()).hexdigest()[:32]}.safetensors"
    with suppress(StarflowError):  # there is none, or it is damaged
        file = storage.Stored(path, _KIND)
        if key.items() <= file.header.items():
            data = _load(file, reading)
            reading.note(f"reused the encoded triples in {folder}")
            return data
    data = read()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _save(path, key, data, reading)
        reading.note(f"kept the encoded triples in {folder}; `cache: false` keeps none")
    except (OSError, StarflowError) as error:
        reading.note(f"could not keep the encoded triples: {error}")
    return data

"""The run folder. A run is built in a hidden folder inside it, and moved up once it is whole.

`metrics.json` lists the files that a run made, with a stamp of each. A later run removes or
replaces only those, only if they are unchanged, and never one that it reads.
"""

import fcntl
import json
import os
import shutil
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from starflow.errors import StarflowError

METRICS = "metrics.json"
_STAMPED = 2**26  # bytes at the start of a file


def is_one_of(path: Path, others: Iterable[Path]) -> bool:
    """Whether a path is the same file as one of some others, even through a link."""
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def _stamp(path: Path) -> str:
    with path.open("rb") as file:
        return f"{path.stat().st_size}-{zlib.crc32(file.read(_STAMPED)):08x}"


def _manifest(folder: Path) -> dict[str, str | None]:
    """The files of the run in a folder, with their stamps where it recorded them."""
    try:
        metrics = json.loads((folder / METRICS).read_bytes())
        if not {"tasks", "seconds"} <= metrics.keys():
            return {}
        return {str(name): metrics.get("stamps", {}).get(name) for name in metrics["files"]}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


class Folder:
    """Entering it refuses a folder that cannot be written, is in use, or would lose a file."""

    def __init__(
        self, path: Path, outputs: Iterable[str], inputs: Iterable[Path], overwrite: bool
    ) -> None:
        self.path, self.overwrite = path.expanduser(), overwrite
        self._work = self.path / ".starflow"
        self.staging, self.checkpoints = self._work / "partial", self._work / "checkpoints"
        self._ready = self._work / "ready"
        self._lock_file = self._work / "starflow.lock"  # also marks the work folder as starflow's
        self._outputs, self._inputs = [METRICS, *outputs], list(inputs)
        for name in self._outputs:
            if sum(Path(name).is_relative_to(other) for other in self._outputs) > 1:
                raise StarflowError(
                    f"the output {name} would take the place of another file of the run"
                )

    def check(self) -> None:
        """Refuses what `__enter__` would, without touching the disk."""
        self._check_place()
        for name in self._outputs:
            self.check_output(name)

    def _check_place(self) -> None:
        _require_folder(self.path, f"cannot make the run folder {self.path}")
        work = self._work
        is_empty = work.is_dir() and not work.is_symlink() and not any(work.iterdir())
        if os.path.lexists(work) and not (self._lock_file.exists() or is_empty):
            raise StarflowError(f"starflow did not make {work}; move it, or use another --out")
        for path in self._inputs:
            if path.resolve().is_relative_to(work.resolve()):
                raise StarflowError(f"the input {path} is in the run's work folder; move it")

    def check_output(self, name: str) -> None:
        path, way_out = self.path / name, "move it, or choose another folder with --out"
        _require_folder(path.parent, f"cannot write {path}")
        if not os.path.lexists(path):
            return
        if is_one_of(path, self._inputs):
            raise StarflowError(f"the output {path} is also an input; {way_out}")
        if not self._is_replaceable(name):
            raise StarflowError(
                f"the run would replace {path}, which starflow did not make or which has been "
                f"changed since; {way_out}"
            )
        if not self.overwrite:
            raise StarflowError(
                f"{self.path} already holds a finished run; replace it with --overwrite, "
                "or choose another folder with --out"
            )

    def _is_replaceable(self, name: str) -> bool:
        """Whether an earlier run made this file, and it is still as that run left it."""
        path, made = self.path / name, _manifest(self.path)
        if name not in made or path.is_symlink() or not path.is_file():
            return False
        inside = path.resolve().is_relative_to(self.path.resolve())
        return inside and made[name] in (None, _stamp(path))

    def __enter__(self) -> Self:
        self._check_place()
        self._made = [p for p in [self.path, *self.path.parents] if not os.path.lexists(p)]
        self._work.mkdir(parents=True, exist_ok=True)
        self._lock = self._lock_file.open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(self._lock.fileno()).st_nlink:  # its holder has just removed it
                raise BlockingIOError
        except BlockingIOError:
            self._lock.close()
            raise StarflowError(f"another run is using {self.path}; choose another --out") from None
        try:
            if self._ready.exists():  # a run was killed as it moved its files up
                self._move_up()
            self.check()
            shutil.rmtree(self.staging, ignore_errors=True)
            self.staging.mkdir()
        except BaseException:
            self.__exit__()
            raise
        return self

    def manifest(self) -> dict[str, object]:
        """The part of the metrics that lists the run's files. Inputs that an earlier run made here
        stay listed, so that a later one may replace them."""
        written = (path for path in self.staging.rglob("*") if path.is_file())
        stamps = {str(path.relative_to(self.staging)): _stamp(path) for path in written}
        for name in _manifest(self.path):
            if is_one_of(self.path / name, self._inputs) and self._is_replaceable(name):
                stamps[name] = _stamp(self.path / name)
        return {"files": sorted({*stamps, METRICS}), "stamps": dict(sorted(stamps.items()))}

    def publish(self) -> None:
        for name in _manifest(self.staging):
            if (self.staging / name).exists():
                self.check_output(name)  # a file may have appeared during the run
        self.staging.rename(self._ready)
        self._move_up()

    def _move_up(self) -> None:
        """Safe to repeat. The metrics go last, as they list each run's files."""
        if fresh := _manifest(self._ready):
            for name in _manifest(self.path).keys() - fresh.keys():
                if self._is_replaceable(name) and not is_one_of(self.path / name, self._inputs):
                    (self.path / name).unlink()
            for name in sorted(fresh, key=lambda name: name == METRICS):
                source, target = self._ready / name, self.path / name
                if source.exists() and (not os.path.lexists(target) or self._is_replaceable(name)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    source.replace(target)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        shutil.rmtree(self._ready)

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        with suppress(OSError):  # it holds a checkpoint
            self.checkpoints.rmdir()
        if list(self._work.iterdir()) == [self._lock_file]:
            self._lock_file.unlink()
        self._lock.close()
        for folder in [self._work, *self._made]:
            with suppress(OSError):  # it holds something
                folder.rmdir()


def _require_folder(path: Path, problem: str) -> None:
    """That `path` is a folder that can be written, or can be made one."""
    nearest = next(p for p in [path, *path.absolute().parents] if os.path.lexists(p))
    if not nearest.is_dir():
        raise StarflowError(f"{problem}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise StarflowError(f"{problem}: {nearest} cannot be written")

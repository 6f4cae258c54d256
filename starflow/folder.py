"""The run folder. A run is built in a hidden folder inside it, and moved up once it is whole."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from starflow.errors import StarflowError

METRICS = "metrics.json"
OWN_FILES = (
    METRICS,
    "workflow.yaml",
    "model.safetensors",
    "model.known.safetensors",
    "model.optimizer.safetensors",
)


class Folder:
    """Entering it refuses a folder that cannot be written, is in use, or would lose a file."""

    def __init__(
        self, path: Path, outputs: Iterable[str], inputs: Iterable[Path], overwrite: bool
    ) -> None:
        self.path, self.overwrite = path.expanduser(), overwrite
        self.staging, self.checkpoints = self.path / ".partial", self.path / ".checkpoints"
        self._ready = self.path / ".ready"
        outputs = list(outputs)
        self._names = [*OWN_FILES, *outputs]
        self._inputs = {each.resolve() for each in inputs}
        for name in outputs:
            if sum(Path(name).is_relative_to(other) for other in self._names) > 1:
                raise StarflowError(
                    f"the output {name} would take the place of another file of the run"
                )
            if (self.path / name).resolve() in self._inputs:
                raise StarflowError(f"the output {self.path / name} is also an input; rename it")

    def check(self) -> None:
        """Refuses what `__enter__` would, without touching the disk."""
        nearest = next(p for p in [self.path, *self.path.absolute().parents] if os.path.lexists(p))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            cause = "cannot be written" if nearest.is_dir() else "is not a folder"
            raise StarflowError(f"cannot make the run folder {self.path}: {nearest} {cause}")
        for name in self._names:
            if (self.path / name).is_dir():
                raise StarflowError(f"cannot write {self.path / name}: it is a folder")
            if not self.overwrite and os.path.lexists(self.path / name):
                held = "a finished run" if name == METRICS else name
                raise StarflowError(
                    f"{self.path} already holds {held}; replace it with --overwrite, "
                    "or choose another folder with --out"
                )

    def __enter__(self) -> Self:
        self._made = [p for p in [self.path, *self.path.parents] if not os.path.lexists(p)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise StarflowError(
                f"cannot make the run folder {self.path}: {error.strerror}"
            ) from error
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

    def files(self) -> list[str]:
        """What the run has written so far."""
        found = (path for path in self.staging.rglob("*") if path.is_file())
        return sorted(str(path.relative_to(self.staging)) for path in found)

    def publish(self) -> None:
        for name in set(self.files()) - set(self._names):
            if not self.overwrite and os.path.lexists(self.path / name):
                raise StarflowError(
                    f"{self.path} already holds {name}; replace it with --overwrite"
                )
        self.staging.rename(self._ready)
        self._move_up()

    def _move_up(self) -> None:
        """Safe to repeat. The metrics go last, as they list each run's files."""
        if (self._ready / METRICS).exists():
            fresh = _listed(self._ready)
            for name in _listed(self.path) - fresh:
                stale = (self.path / name).resolve()
                if stale.is_relative_to(self.path.resolve()) and stale not in self._inputs:
                    stale.unlink(missing_ok=True)
            for name in [*fresh - {METRICS}, METRICS]:
                if (self._ready / name).exists():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._ready / name).replace(self.path / name)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        shutil.rmtree(self._ready)

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        (self.path / ".lock").unlink(missing_ok=True)
        self._lock.close()
        for folder in [self.checkpoints, *self._made]:
            with suppress(OSError):  # it holds something
                folder.rmdir()


def _listed(folder: Path) -> set[str]:
    try:
        return set(map(str, json.loads((folder / METRICS).read_bytes())["files"]))
    except (OSError, ValueError, LookupError, TypeError):
        return set()

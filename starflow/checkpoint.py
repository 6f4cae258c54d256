"""Where an interrupted training goes on from."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starflow import storage
from starflow.errors import StarflowError
from starflow.lists import Array

_PATIENCE = 25  # training goes on this many times as long as a save takes: under 4% of the time
_BYTES_A_SECOND = 4e8  # a guess, until a save has been timed


class Checkpoint:
    """One file, replaced whole. `fingerprint` stands for the inputs and the settings.

    A file with another fingerprint is an error when the user asked to `resume`, and else ignored.
    """

    def __init__(self, path: Path, fingerprint: str, resume: bool) -> None:
        self.path, self._fingerprint = path, fingerprint
        self._last, self._cost = time.perf_counter(), 0.0
        self.saved: storage.Stored | None = None
        if not path.exists():
            return
        try:
            saved = storage.Stored(path, "checkpoint")
            if saved.header["fingerprint"] != fingerprint:
                raise StarflowError(
                    "cannot resume: the inputs or the settings have changed since the checkpoint; "
                    "put them back, or leave out --resume to start again"
                )
            self.saved = saved
        except StarflowError:
            if resume:
                raise

    def is_due(self, size: int) -> bool:
        cost = self._cost or 0.005 + size / _BYTES_A_SECOND
        return time.perf_counter() - self._last >= _PATIENCE * cost

    def save(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        started = time.perf_counter()
        for scrap in self.path.parent.glob(".*"):  # of a save that a kill cut short
            scrap.unlink()
        storage.write(self.path, "checkpoint", {"fingerprint": self._fingerprint, **header}, arrays)
        self._last = time.perf_counter()
        self._cost = self._last - started

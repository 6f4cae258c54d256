"""Where an interrupted training goes on from."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starflow.arrays import tensor_file
from starflow.arrays.blockwise import Array
from starflow.errors import StarflowError

_PATIENCE = 25  # training goes on this many times as long as a save takes: under 4% of the time
_BYTES_A_SECOND = 4e8  # a guess, until a save has been timed


class Checkpoint:
    """One file, replaced whole. `fingerprint` stands for the inputs and the settings.

    One that is damaged, or has another fingerprint, is an error when the user asked to `resume`.
    Otherwise training starts afresh, and `problem` says why.
    """

    def __init__(self, path: Path, fingerprint: str, resume: bool) -> None:
        self.path, self._fingerprint = path, fingerprint
        self._last, self._cost = time.perf_counter(), 0.0
        self.saved: tensor_file.TensorFile | None = None
        self.problem: str | None = None
        if not path.exists():
            return
        try:
            saved = tensor_file.TensorFile(path, "checkpoint")
            saved.verify()
            if saved.header["fingerprint"] != fingerprint:
                raise StarflowError("the inputs or the settings have changed since the checkpoint")
            for name, size in saved.header["files"].items():
                if not (file := path.parent / name).is_file() or file.stat().st_size != size:
                    raise StarflowError(f"{file} is missing or cut off")
            self.saved = saved
        except StarflowError as error:
            if resume:
                raise StarflowError(
                    f"cannot resume: {error}; leave out --resume to start afresh"
                ) from error
            self.problem = str(error)

    def is_due(self, size: int) -> bool:
        cost = self._cost or 0.005 + size / _BYTES_A_SECOND
        return time.perf_counter() - self._last >= _PATIENCE * cost

    def save(
        self, header: Mapping[str, Any], arrays: Mapping[str, Array], files: list[Path]
    ) -> None:
        """`files` are others in its folder, without which training cannot go on."""
        started = time.perf_counter()
        for scrap in self.path.parent.glob(".*"):  # of a save that a kill cut short
            scrap.unlink()
        home = self.path.parent.absolute()
        sizes = {str(file.relative_to(home)): file.stat().st_size for file in files}
        header = {"fingerprint": self._fingerprint, "files": sizes, **header}
        tensor_file.write(self.path, "checkpoint", header, arrays)
        self._last = time.perf_counter()
        self._cost = self._last - started

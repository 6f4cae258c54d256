"""The model being served, which a newly finished run replaces."""

import gc
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock
from typing import Any

import starflow
from starflow import Model, StarflowError
from starflow.api import machine, model_files
from starflow_plugins.serve.batching import Batcher
from starflow_plugins.serve.decisions import Decisions

log = logging.getLogger("starflow")


class Served:
    """A request keeps the one that it began with, so it never sees two models."""

    def __init__(self, model: Model, decisions: Decisions) -> None:
        self.model, self.decisions, self.batcher = model, decisions, Batcher(model)
        self.loaded = datetime.now(UTC).isoformat()
        self.discoveries: dict[str | None, Any] = {}  # by relation
        self.discovering = Lock()


class Watched:
    """`current` is the last whole model that was found at `path`."""

    def __init__(
        self,
        path: Path,
        plugins: Sequence[object] = (),
        threads: int | None = None,
        decisions: Path | None = None,
    ) -> None:
        self._path, self._plugins, self._threads = path, plugins, machine.threads(threads)
        self._decisions = Decisions(decisions) if decisions else Decisions.of_run(path)
        self._seen = self._tried = self._stamps()
        self.current = self._load()

    def _stamps(self) -> list[object]:
        def stamp(path: Path) -> object:
            try:
                found = path.stat()
            except OSError:
                return None
            return found.st_ino, found.st_mtime_ns, found.st_size

        return list(map(stamp, model_files(self._path)))

    def _load(self) -> Served:
        model = starflow.load(self._path, self._plugins)
        model.threads = self._threads
        if model.has_known:
            len(model.known)  # read now, so that a damaged file never replaces a whole one
        return Served(model, self._decisions)

    def refresh(self) -> None:
        """A model is several files, so they are read once two looks have found them the same."""
        before, self._seen = self._seen, self._stamps()
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            self.current = self._load()
        except (StarflowError, OSError, MemoryError) as error:
            log.warning(f"still serving the earlier model: {error}")
        else:
            gc.collect()  # a model and its tasks refer to each other, so the old one would linger
            log.info(f"serving the new model in {self._path}")

"""Where buckets run: in this process, or on Dask, which repeats the work of a lost worker."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from starflow.errors import StarflowError
from starflow.training.partitioned.buckets import Bucket

Runner = Callable[[list[Bucket]], list[tuple[float, int]]]
_PATIENCE = 10  # seconds to wait for a scheduler, or for its first worker
_DASK = {
    # Dask would have malloc give memory back at once, and the core reuses it at each call.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.worker.profile.enabled": False,  # only a dashboard would show it
}


@dataclass(frozen=True)
class Cluster:
    workers: int = 1
    scheduler: str | None = None

    def threads(self, threads: int) -> int:
        """For each bucket."""
        return threads if self.scheduler else max(threads // self.workers, 1)

    @contextmanager
    def started(self) -> Iterator[Runner]:
        if self.workers == 1 and not self.scheduler:
            yield lambda buckets: [bucket.train() for bucket in buckets]
            return
        try:
            import dask.config
            import distributed
        except ImportError:
            raise StarflowError(
                "`workers` and `scheduler` need the extra `dask`: pip install distributed"
            ) from None
        with ExitStack() as stack:
            stack.enter_context(dask.config.set(_DASK))
            place = self.scheduler or distributed.LocalCluster(
                n_workers=self.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                memory_limit=0,  # a bucket needs what it needs, and has nothing to spill
                silence_logs=logging.CRITICAL,
            )
            if not self.scheduler:
                stack.callback(_close, place)
            try:
                client = distributed.Client(place, set_as_default=False, timeout=_PATIENCE)
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise StarflowError(
                    f"cannot reach the scheduler {self.scheduler}: {error}. A tls:// address needs "
                    "certificates in Dask's configuration"
                ) from error
            stack.callback(_close, client)
            if self.scheduler:
                _require_workers(client)
                _require_starflow(client)
            yield partial(_train, client)


def _close(resource: Any) -> None:
    """The work is done by now, so a cluster that is slow to stop must not undo it."""
    with suppress(OSError, RuntimeError):
        resource.close()


def _require_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except OSError as error:
        raise StarflowError(
            "the Dask cluster has no worker; start one with `dask worker`"
        ) from error


def _require_starflow(client: Any) -> None:
    found = client.run(find_spec, "starflow") | {
        "the scheduler": client.run_on_scheduler(find_spec, "starflow")
    }
    if lacking := [place for place, module in found.items() if module is None]:
        raise StarflowError(
            f"starflow is not installed on {', '.join(lacking)} of the Dask cluster"
        )


def _train(client: Any, buckets: list[Bucket]) -> list[tuple[float, int]]:
    import distributed

    futures = client.map(Bucket.train, buckets, pure=False)
    try:
        for future in futures:
            while not future.done():
                try:
                    future.exception(timeout=_PATIENCE)  # waits, and fetches no result
                except TimeoutError:
                    _require_workers(client)
        return client.gather(futures)
    except distributed.KilledWorker as error:
        raise StarflowError("workers keep dying on one bucket; raise `partitions`") from error
    except (CancelledError, ImportError) as error:
        raise StarflowError(f"the Dask cluster could not train a bucket: {error}") from error

"""Where buckets run: in this process, or on Dask, which repeats the work of a lost worker."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from starflow.errors import StarflowError
from starflow.partitions.buckets import Bucket

Runner = Callable[[list[Bucket]], list[tuple[float, int]]]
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
            place = self.scheduler or stack.enter_context(
                distributed.LocalCluster(
                    n_workers=self.workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                    memory_limit=0,  # a bucket needs what it needs, and has nothing to spill
                    silence_logs=logging.CRITICAL,
                )
            )
            client = stack.enter_context(distributed.Client(place, set_as_default=False))

            def run(buckets: list[Bucket]) -> list[tuple[float, int]]:
                try:
                    return client.gather(client.map(Bucket.train, buckets, pure=False))
                except distributed.KilledWorker as error:
                    raise StarflowError(
                        "workers keep dying on one bucket; raise `partitions`"
                    ) from error

            yield run

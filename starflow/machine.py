"""The cores and memory that this process may use."""

import math
import os
import resource
from pathlib import Path

from starflow.errors import StarflowError

MOST_THREADS = 1024


def _quota(name: str) -> list[float]:
    """A container's limit, as the numbers in its cgroup file; empty where there is none."""
    try:
        return [float(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = _quota("cpu.max")
    return min(count or 1, math.ceil(share[0] / share[1])) if share else count or 1


def threads(asked: int | None) -> int:
    if asked is not None and not 1 <= asked <= MOST_THREADS:
        raise StarflowError(f"threads is {asked}; ask for 1 to {MOST_THREADS}")
    return asked or cores()


def memory() -> float:
    """In bytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_quota("memory.max")]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])

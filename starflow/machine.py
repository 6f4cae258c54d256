"""The cores and memory that this process may use."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from starflow.errors import StarflowError

MOST_THREADS = 1024
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, and of those above them, whose limits bind it
    too. Version 1 has a tree for each controller, and version 2 one for all."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[float]:
    """Those in a group's files; none if it sets no such limit."""
    try:
        numbers = [float(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shares = (
        _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _groups("cpu")
    )
    return min([count or 1, *(math.ceil(quota / period) for quota, period in filter(None, shares))])


def threads(asked: int | None) -> int:
    if asked is not None and not 1 <= asked <= MOST_THREADS:
        raise StarflowError(f"threads is {asked}; ask for 1 to {MOST_THREADS}")
    return asked or cores()


def memory() -> float:
    """In bytes."""
    limits: list[float] = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _groups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])

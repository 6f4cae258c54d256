"""Calling into C. No array reaches C without a check of its type, shape and range."""

import os
import threading
from functools import cache
from typing import Any

import numpy as np

from starflow._native import ffi, lib
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core.objective import Scoring
from starflow.core.operators import OPERATORS
from starflow.errors import StarflowError, unknown

LEVELS = ["baseline", "avx2", "avx512", "bfloat16"][: lib.sf_best_level() + 1]
MOST_ROWS = 2**31 - 1
_C_TYPES = {"f4": "float", "f8": "double", "u1": "uint8_t", "u8": "uint64_t"}
_C_TYPES |= {"i2": "int16_t", "i4": "int32_t", "i8": "int64_t"}
_TYPES = {dtype: (np.dtype(dtype), ffi.typeof(f"{c}[]")) for dtype, c in _C_TYPES.items()}

# Work is counted in floating-point operations; moving a number to or from memory costs many.
MEMORY_COST = 24
_WORK_A_THREAD = 3e6  # a thread with less to do between waits only slows the others
_WORK_TO_START = 1e7  # and one with less to do in all costs more to wake than it saves
_LONG_WORK = 5e9


class NotFiniteError(StarflowError):
    """A score or a vector overflowed."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"the core was given {what}")


def pointer(array: Array | None, dtype: str, *shape: int) -> Any:
    if array is None:
        return ffi.NULL
    kind, c_type = _TYPES[dtype]
    if array.dtype != kind or array.shape != shape or not array.flags.c_contiguous:
        require(array.shape == shape, "an array of the wrong shape")
        require(False, "an array of the wrong type")
    return ffi.from_buffer(c_type, array)


def room(shape: int | tuple[int, ...], dtype: str) -> tuple[Array, Any]:
    """An array for C to fill, and its pointer."""
    kind, c_type = _TYPES[dtype]
    array = np.empty(shape, kind)
    return array, ffi.from_buffer(c_type, array)


def ids(array: Array | None, count: int, limit: int, lowest: int = 0, dtype: str = "i4") -> Any:
    if array is None:
        return ffi.NULL
    given = pointer(array, dtype, count)
    require(lib.sf_within(given, count, dtype == "i8", lowest, limit), "an id out of range")
    return given


def lists_of(offsets: Array, count: int, size: int) -> Any:
    """The pointer to the offsets of `count` lists, which hold `size` items."""
    given = pointer(offsets, "i8", count + 1)
    require(lib.sf_shortest(given, count, size) >= 0, "offsets that miss their items")
    return given


def ragged(lists: Ragged | None, count: int, limit: int, shortest: int = 0) -> dict[str, Any]:
    if lists is None:
        return {}
    size, least = len(lists.items), 1 if count else shortest
    require(len(lists) == count, "the wrong number of lists")
    offsets = pointer(lists.stored_offsets, "i8", count + 1)
    if lists.stored_offsets is not None:
        least = lib.sf_shortest(offsets, count, size)
        require(least >= 0, "offsets that miss their items")
    require(least >= shortest, "a list that is too short")
    return {
        "offsets": ffi.NULL if least == 1 and size == count else offsets,
        "items": ids(lists.items, size, limit),
        "weights": pointer(lists.weights, "f4", size),
    }


@cache
def enum(name: str) -> int:
    return getattr(lib, "SF_" + name.upper().replace("-", "_"))


def scoring_struct(scoring: Scoring) -> dict[str, Any]:
    return {
        "op": enum(scoring.operator),
        "extra_size": OPERATORS[scoring.operator].extra_size,
        "similarity": enum(scoring.similarity),
        "power": scoring.power,
        "temperature": scoring.temperature,
    }


def call(function: Any, arguments: Any, threads: int, work: float) -> None:
    level = os.environ.get("STARFLOW_CPU", LEVELS[-1])
    if level not in LEVELS:
        raise unknown("STARFLOW_CPU for this processor", level, LEVELS)
    threads = max(min(threads, int(work / _WORK_TO_START)), 1)
    machine = ffi.new("sf_machine *", (LEVELS.index(level), threads))
    status = []
    if work < _LONG_WORK:
        status.append(function(machine, arguments))
    else:
        # Python sees Ctrl-C only between bytecodes, so a long call runs beside a waiting thread.
        finished = threading.Event()

        def work_aside() -> None:
            status.append(function(machine, arguments))
            finished.set()

        helper = threading.Thread(target=work_aside)
        try:
            helper.start()
            finished.wait()
        finally:
            machine.stop = 1
            if helper.ident:
                helper.join()
    if status[0] == lib.SF_NO_MEMORY:
        raise MemoryError("the core could not allocate its working memory")
    if status[0] == lib.SF_NO_THREAD:
        raise StarflowError(f"could not start {threads} threads; ask for fewer with --threads")
    if status[0] == lib.SF_NOT_FINITE:
        raise NotFiniteError("a score is not finite: the vectors are too large or hold NaN")


def useful(threads: int, work: float) -> int:
    return min(threads, int(work / _WORK_A_THREAD))

"""Builds the core as the extension `starflow._native`. Paths are from the project's root."""

import os
import re
from pathlib import Path

from cffi import FFI

NATIVE = Path("native")

builder = FFI()
builder.cdef(re.sub(r"(?m)^#.*$", "", (NATIVE / "starflow.h").read_text(encoding="utf-8")))
builder.set_source(
    "starflow._native",
    '#include "starflow.h"',
    include_dirs=[str(NATIVE)],
    sources=sorted(map(str, NATIVE.glob("*.c"))),
    depends=sorted(map(str, NATIVE.rglob("*.h"))),  # or a changed header leaves a stale build
    libraries=["m"],
    extra_compile_args=[
        "-std=gnu11",
        os.environ.get("STARFLOW_OPTIMIZE", "-O3"),  # sanitized builds are slow at -O3
        "-pthread",
        "-fvisibility=hidden",
        "-ffp-contract=fast",  # fuse multiplies and adds
        "-fno-math-errno",  # square roots become one instruction
        "-fno-wrapv",  # Python's flags turn it on, which slows indexed loops
    ],
    extra_link_args=["-pthread"],
)

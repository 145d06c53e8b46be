"""Lets go of compiled programs before they use up the process's memory mappings.

On a CPU, XLA maps each kernel of a program by itself, so a fit of a new shape keeps hundreds of
mappings. Linux allows 65,530 by default, and past that the compiler crashes the process.
"""

import contextlib
import sys
import time
from pathlib import Path

import jax

# Counting takes up to tens of milliseconds, and this long compiles only a few thousand more.
_SECONDS_BETWEEN_COUNTS = 5.0
_next_count = 0.0
# What the last release left. It is not JAX's, so releasing again would not help.
_kept = 0


def release_if_crowded() -> None:
    global _next_count, _kept
    if sys.platform != "linux" or time.monotonic() < _next_count:
        return
    _next_count = time.monotonic() + _SECONDS_BETWEEN_COUNTS
    with contextlib.suppress(OSError):  # a sandbox may hide these files
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        used = _mappings()
        _kept = min(_kept, used)
        if limit - used < (limit - _kept) / 4:
            jax.clear_caches()
            _kept = _mappings()


def _mappings() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")

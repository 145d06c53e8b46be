"""The memory that this process may still take, under the caps of a container or a batch job."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

# A reading takes as long as a small fit, and little memory can be filled in this time.
_SECONDS_VALID = 0.05
# By controller: its folder, the limit, the usage, and the cache that the system can take back.
_GROUP_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_host_bytes() -> int:
    return _free_bytes_at(time.monotonic() // _SECONDS_VALID)


@functools.lru_cache(maxsize=1)
def _free_bytes_at(_moment: float) -> int:
    return max(min([int(psutil.virtual_memory().available), *_capped_rooms()]), 0)


def _capped_rooms() -> Iterator[int]:
    if sys.platform != "linux":
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used
    with contextlib.suppress(OSError):
        yield from _group_rooms(
            Path("/proc/self/cgroup").read_text().split(), Path("/sys/fs/cgroup")
        )


def _group_rooms(memberships: list[str], root: Path) -> Iterator[int]:
    """Each control group that encloses the process may have a cap."""
    for _, controller, name in (line.split(":", 2) for line in memberships if line.count(":") > 1):
        if controller not in _GROUP_FILES:
            continue
        folder, limit, usage, cache = _GROUP_FILES[controller]
        own = Path(name.lstrip("/"))
        for group in (root / folder / path for path in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such group here, or no cap
                room = int((group / limit).read_text()) - int((group / usage).read_text())
                counts = (group / "memory.stat").read_text().split()
                yield room + int(counts[counts.index(cache) + 1])

"""Refusing work that cannot fit in memory, before any of it is allocated."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from wavemdp.core.support.errors import ModelError

ALWAYS_FITS = 1 << 26  # bytes; asking the system takes longer than a job this small
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By a cgroup's controller, which version 2 leaves blank: the files of its limit and its use, and
# the prefix in `memory.stat` of the counts that include the groups below it.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def readable(size: float) -> str:
    """A number of bytes for people.

    >>> readable(33e9), readable(10**3000)
    ('33 GB', '1.0e+3000 bytes')
    """
    for power, unit in enumerate(("bytes", "kB", "MB", "GB", "TB", "PB")):
        if size < 999.5 * 1000**power:
            return f"{size / 1000**power:.3g} {unit}"
    return f"{Decimal(size if isinstance(size, int) else float(size)):.1e} bytes"


def available() -> int:
    """The bytes that can be allocated now, within the machine, the container and `ulimit`."""
    import psutil

    left = [psutil.virtual_memory().available, *_left_by_ulimit(), *_left_by_cgroups()]
    return max(min(left), 0)


def require(size: float, what: str, remedy: str = "") -> None:
    """Raise unless `size` bytes are available for `what`."""
    if size > ALWAYS_FITS and size > (free := available()):
        raise ModelError(
            f"{what} needs about {readable(size)} of memory, "
            f"and {readable(free)} is available. {remedy}".strip()
        )


def _left_by_ulimit() -> Iterator[int]:
    """What `ulimit -v` and `ulimit -d` leave. Only Linux holds a process to them."""
    import psutil

    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - size


def _left_by_cgroups() -> Iterator[int]:
    """What this process's control group, and each one above it, leaves."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit_file, use_file, prefix = _CGROUP_FILES[controller]
        group = Path(path.lstrip("/"))
        for folder in (_CGROUPS / controller / each for each in (group, *group.parents)):
            # A container sees only its own group, at the top; a group with no limit says "max".
            with suppress(OSError, ValueError):
                limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
                yield limit - used + _cached(folder, prefix)


def _cached(folder: Path, prefix: str) -> int:
    """The bytes of a group's cached files, which count as used but give way to an allocation."""
    with suppress(OSError):
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return 0

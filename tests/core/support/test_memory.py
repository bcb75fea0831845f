"""The memory checks see the limits that the process runs under."""

import sys

import numpy as np
import psutil
import pytest

import wavemdp as wm
from wavemdp.core.support import memory

MB = 10**6
VERSION_2 = {
    "jobs/mine/memory.max": "max",
    "jobs/mine/memory.current": 50 * MB,
    "jobs/memory.max": 300 * MB,
    "jobs/memory.current": 250 * MB,
    "jobs/memory.stat": f"anon 1\nactive_file {20 * MB}\ninactive_file {30 * MB}",
}
VERSION_1_IN_A_CONTAINER = {
    "memory/memory.limit_in_bytes": 300 * MB,
    "memory/memory.usage_in_bytes": 250 * MB,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {50 * MB}",
}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/mine", VERSION_2),
        ("0::/", {"memory.max": 300 * MB, "memory.current": 200 * MB}),
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/", VERSION_1_IN_A_CONTAINER),
    ],
)
def test_a_container_limit_is_seen(membership, files, tmp_path, monkeypatch):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    with pytest.raises(wm.ModelError, match="200 MB of memory, and 100 MB is available"):
        memory.require(200 * MB, "The job")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_is_seen(kind, field):
    process, kind = psutil.Process(), getattr(psutil, kind)
    before = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), field) + 300 * MB, before[1]))
    try:
        free = memory.available()
        np.empty(free - 20 * MB, np.uint8)
        with pytest.raises(MemoryError):
            np.empty(free + 100 * MB, np.uint8)
    finally:
        process.rlimit(kind, before)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (999, "999 bytes"),
        (999_600, "1 MB"),
        (np.int64(2 * 10**18), "2.0e+18 bytes"),
        pytest.param(3 * 10**5000, "3.0e+5000 bytes", id="past Python's limit on digits"),
    ],
)
def test_sizes_print_briefly(size, text):
    assert memory.readable(size) == text

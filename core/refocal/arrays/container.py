"""The limits that a container or a batch system sets on Linux, through control groups."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")
_MEMORY_FILES = {
    "memory.max": ("anon", "shmem"),
    "memory.high": ("anon", "shmem"),  # Past it, the process is slowed almost to a halt.
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}
"""The files of each limit and its usage. Cached files can be evicted, shared memory cannot."""


def memory_room(root: Path = ROOT) -> Iterator[int]:
    """The bytes that are left under each limit."""
    for folder in _groups("memory", root):
        for limit, uses in _MEMORY_FILES.items():
            with suppress(OSError, ValueError):  # No such file, or no limit in it.
                room = int((folder / limit).read_text())
                yield max(room - sum(figure(folder / "memory.stat", use) for use in uses), 0)


def cpu_quotas(root: Path = ROOT) -> Iterator[int]:
    """The cores that each quota amounts to, rounded up."""
    for folder in _groups("cpu", root):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def figure(path: Path, label: str) -> int:
    """The number after a label in one of the kernel's tables, or 0."""
    found = re.search(rf"^{label}\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in cgroup v1 and v2."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, group = controller if controllers else "", Path(name.lstrip("/"))
                for level in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / mount / level

"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """A container's limits, in cores: those of this process's control group and of every group above it."""
    groups = root / "sys/fs/cgroup"
    try:
        memberships = [
            line.split(":", 2) for line in (root / "proc/self/cgroup").read_text("utf-8", "replace").splitlines()
        ]
    except OSError:
        return
    for _, controllers, path in memberships:
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(
                    int, b" ".join((groups / controllers / group / name).read_bytes() for name in files).split()
                )
                if quota > 0:
                    yield quota / period

"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Libraries count the host's cores. In a container, that many threads spend a CPU quota at once and then wait."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas()])


def _quotas() -> list[int]:
    """Those of the process's control group and of the groups above it, in version 2 or 1."""
    groups = {Path()}
    with suppress(OSError):
        for _, controllers, path in (line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()):
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups |= {own, *own.parents}
    quotas = []
    for group in groups:
        older = [_CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([_CGROUPS / group / "cpu.max"], older):
            with suppress(OSError, ValueError):  # no limit is "max", or -1
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return quotas

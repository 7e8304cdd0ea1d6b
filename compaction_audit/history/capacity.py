"""How many worker processes this machine can hold, and whether starting them would pay."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

WORKER_BYTES = {"semantic": 2200 * 2**20, "lexical": 300 * 2**20}

_START_SECONDS = 1.0
_START_SECONDS_WITH_MODELS = 12.0
_WHEN_MEMORY_IS_UNKNOWN = 4 * 2**30
_SAMPLE = 3

# A container's limits, in version 2 and version 1 of control groups.
_CGROUP = Path("/sys/fs/cgroup")
_CPU_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_MEMORY_FILES = ("memory.max", "memory/memory.limit_in_bytes")


def cores() -> int:
    """Those that this process may use: a container often gets fewer than it sees."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _CPU_FILES:
        with suppress(OSError, ValueError, ZeroDivisionError):
            quota, period = (int(word) for name in files for word in (_CGROUP / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def free_memory() -> int:
    free = _WHEN_MEMORY_IS_UNKNOWN
    with suppress(AttributeError, OSError, ValueError):
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    with suppress(OSError):
        if found := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            free = int(found[1]) * 1024
    for name in _MEMORY_FILES:
        with suppress(OSError, ValueError):
            limit = _CGROUP / name
            held = re.search(r"^(?:anon|total_rss) (\d+)", limit.with_name("memory.stat").read_text(), re.MULTILINE)
            free = min(free, int(limit.read_text()) - (int(held[1]) if held else 0))
    return free


def room_for(scorer: str) -> int:
    """How many workers the free memory holds."""
    return max(free_memory() // WORKER_BYTES[scorer], 1)


class Pace:
    """The first logs are audited in this process. What they took tells whether workers would pay for the rest."""

    def __init__(self, scorer: str) -> None:
        self._scorer = scorer
        self._count = 0
        self._seconds = 0.0
        self._slowest = 0.0

    def add(self, seconds: float) -> None:
        self._count += 1
        self._seconds += seconds
        self._slowest = max(self._slowest, seconds)

    def workers_for(self, logs_left: int) -> int:
        """1 is to go on in this process."""
        torch = sys.modules.get("torch") if self._scorer == "semantic" else None
        if self._count < _SAMPLE or (torch and torch.cuda.is_initialized()):
            return 1
        # The slowest log may be the one that loaded the models.
        seconds_left = (self._seconds - self._slowest) / (self._count - 1) * logs_left
        start = _START_SECONDS_WITH_MODELS if torch else _START_SECONDS
        # Each worker has to get twice its start-up in work.
        worth = min(int(seconds_left / (2 * start)), logs_left)
        return min(worth, cores(), room_for(self._scorer)) if worth > 1 else 1


def thread_limits(workers: int) -> dict[str, str]:
    """The environment that gives each worker its share of the cores. Left alone, every torch would take them all."""
    names: Sequence[str] = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
    share = max(cores() // workers, 1)
    given = {name: os.environ.get(name, "") for name in names}
    return {name: str(min(int(text) or 1, share) if text.isdecimal() else share) for name, text in given.items()}

"""The CPUs and memory that this process may really use, container limits included."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and all above it: a limit on any of them binds. Versions 1 and 2."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / (controller if controllers else "") / level


def cpu_quota(root: Path = Path("/")) -> float:
    quota = math.inf
    for group in _control_groups("cpu", root):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def default_threads(root: Path = Path("/")) -> int:
    """One for each physical core within reach: two threads on a core share its vector units."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, int(min(allowed, psutil.cpu_count(logical=False) or allowed, cpu_quota(root))))


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that can still be had without swapping or being killed."""
    available = psutil.virtual_memory().available
    for group in _control_groups("memory", root):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            used = dict(zip(words[::2], words[1::2], strict=False))
            available = min(available, int(limit[0]) - int(used.get("anon") or used.get("total_rss") or 0))
    return max(0, available)


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()

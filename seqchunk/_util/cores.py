"""Tells what cores and memory a rank may use, and whether its threads are waiting for a core."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from seqchunk._util.ranks import ranks_on_this_machine

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIPS = Path("/proc/self/cgroup")
THREADS = Path("/proc/self/task")


def cores_of_this_rank() -> int:
    """Returns this rank's share of the cores that its job may use, rounded up."""
    allowed = _allowed_cores(os.getpid())
    # A launcher may bind each rank to some of its own cores, which must not be divided twice.
    shared = max(allowed, _allowed_cores(os.getppid()))
    usable = min(shared, cpu_quota())
    return min(allowed, math.ceil(usable / ranks_on_this_machine()))


def _allowed_cores(pid: int) -> int:
    try:
        return len(os.sched_getaffinity(pid))
    except (AttributeError, OSError):  # macOS has no affinity
        return os.cpu_count() or 1


def cpu_quota(cgroups: Path = CGROUPS, memberships: Path = MEMBERSHIPS) -> float:
    """Returns the cores' worth of time that this process's cgroups allow, or infinity."""
    groups = _groups_of("cpu", cgroups, memberships)
    return min(map(_quota_of, groups), default=math.inf)


def memory_of_machine(cgroups: Path = CGROUPS, memberships: Path = MEMBERSHIPS) -> int:
    """Returns the machine's bytes of memory, or the fewer that this process's cgroups allow."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _groups_of("memory", cgroups, memberships):
        for name in ["memory.max", "memory.limit_in_bytes"]:
            limit = _text_of(group / name).strip()
            if limit.isdecimal():
                memory = min(memory, int(limit))
    return memory


def _groups_of(controller: str, cgroups: Path, memberships: Path) -> Iterator[Path]:
    """Yields the folders of the cgroups through which this controller limits the process."""
    for membership in _text_of(memberships).splitlines():
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Each group above limits it too. A container sees its own group as the topmost.
        group = PurePosixPath(path).relative_to("/")
        for ancestor in [group, *group.parents]:
            yield cgroups / controllers / ancestor


def _quota_of(group: Path) -> float:
    """Reads a group of version 2 or 1, which write "max" and -1 where they have no limit."""
    files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"]
    match " ".join(_text_of(group / name) for name in files).split():
        case [quota, period] if quota.isdecimal():
            return int(quota) / int(period)
    return math.inf


def seconds_without_a_core() -> dict[str, float]:
    """Returns how long each other thread has been ready to run and not running. Only Linux tells.

    A wait counts once it has ended, so `states_of_threads` must tell of those that go on.
    """
    seconds = {}
    for thread in _other_threads():
        match _text_of(THREADS / thread / "schedstat").split():
            case [_, nanoseconds, *_]:
                seconds[thread] = int(nanoseconds) / 1e9
    return seconds


def states_of_threads() -> list[str]:
    """Returns a letter for each other thread: R if it wants a core, D if it waits for a disk."""
    lines = [_text_of(THREADS / thread / "stat") for thread in _other_threads()]
    return [line.rpartition(") ")[2][:1] for line in lines]


def sleeps_without_a_lock(thread: int | None) -> bool:
    """Returns whether a thread is asleep, and not for the GIL, a queue or another lock."""
    function_of_the_kernel = _text_of(THREADS / str(thread) / "wchan")
    return function_of_the_kernel not in ("", "0") and "futex" not in function_of_the_kernel


def _other_threads() -> list[str]:
    this_thread = str(threading.get_native_id())
    with suppress(OSError):
        return [thread for thread in os.listdir(THREADS) if thread != this_thread]
    return []


def _text_of(path: Path) -> str:
    """Returns what one of the kernel's files holds, or nothing if there is no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""

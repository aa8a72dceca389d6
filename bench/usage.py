"""What a process uses, with all its threads and descendants."""

import time

import psutil

from bench import Failure


def tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        raise Failure(f"process {pid} is not running") from None


def cpu_seconds(pid: int) -> float:
    """User and system time, including that of children that have ended."""
    try:
        return sum(map(_spent, tree(pid)))
    except (psutil.NoSuchProcess, OSError):  # A child has just ended, and its time has gone to its parent.
        return cpu_seconds(pid)


def _spent(process: psutil.Process) -> float:
    clock = ~process.pid << 3 | 2  # As clock_getcpuclockid(3) makes it. /proc counts only in steps of 10 ms.
    times = process.cpu_times()
    return time.clock_gettime(clock) + times.children_user + times.children_system


def resident_bytes(pid: int) -> int:
    return sum(process.memory_info().rss for process in tree(pid))

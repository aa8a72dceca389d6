"""What a process uses, with all its threads and descendants."""

import psutil

from bench import Failure


def tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        raise Failure(f"process {pid} is not running") from None


def cpu_seconds(pid: int) -> float:
    """User and system time, in steps of 10 ms, including that of children that have ended."""
    try:
        times = [process.cpu_times() for process in tree(pid)]
    except psutil.NoSuchProcess:  # A child has just ended, and its time has gone to its parent.
        return cpu_seconds(pid)
    return sum(spent.user + spent.system + spent.children_user + spent.children_system for spent in times)


def resident_bytes(pid: int) -> int:
    return sum(process.memory_info().rss for process in tree(pid))

"""What this machine has."""

import os
from contextlib import suppress
from pathlib import Path


def memory_size() -> int:
    """In bytes. In a container with a limit, that limit."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # Versions 2 and 1 of cgroups.
        with suppress(OSError, ValueError):
            return min(physical, int(Path("/sys/fs/cgroup", limit).read_text()))
    return physical

"""A slice as the network sees it: connections of its own, and the marks on their packets."""

import random
import socket
import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

BIND_ATTEMPTS = 32
"""Then the connection leaves from any port: a call without its treatment is better than no call."""


class Marks(NamedTuple):
    dscp: int = 0
    priority: int = 0
    """Linux's SO_PRIORITY, which may name a traffic class."""
    ports: tuple[int, int] | None = None
    """The first and last that new connections leave from."""

    def apply(self, to: socket.socket) -> None:
        to.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, self.dscp << 2)
        if to.family == socket.AF_INET6:
            to.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, self.dscp << 2)
        if sys.platform == "linux":
            to.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, self.priority)  # After IP_TOS, which sets it too.
        if self.ports and not to.getsockname()[1]:
            _bind(to, range(self.ports[0], self.ports[1] + 1))

    def joined(self, other: "Marks") -> "Marks":
        """Where both set something, this one wins."""
        return Marks(self.dscp or other.dscp, self.priority or other.priority, self.ports or other.ports)


def _bind(made: socket.socket, ports: range) -> None:
    for port in random.sample(ports, min(len(ports), BIND_ATTEMPTS)):
        with suppress(OSError):
            made.bind(("", port))
            return


@dataclass(slots=True, eq=False)
class Lane:
    name: str
    marks: Marks | None = None


current: ContextVar[Lane] = ContextVar("lane", default=Lane(""))  # noqa: B039
"""Of the call that is being carried, so that no protocol has to pass it down. Probes and the like have the default."""

Key: TypeAlias = tuple[str, Marks | None]


def key() -> Key:
    """Calls may share a connection only if this is the same for them."""
    lane = current.get()
    return lane.name, lane.marks

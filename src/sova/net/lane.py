"""A slice as the network sees it: connections of its own, and the marks on their packets."""

import socket
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Marks(NamedTuple):
    dscp: int = 0
    priority: int = 0
    """Linux's SO_PRIORITY, which may name a traffic class."""

    def apply(self, to: socket.socket) -> None:
        to.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, self.dscp << 2)
        if to.family == socket.AF_INET6:
            to.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, self.dscp << 2)
        to.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, self.priority)  # Last: IP_TOS sets it too.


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

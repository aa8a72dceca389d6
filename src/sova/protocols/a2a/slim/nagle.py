"""The library leaves Nagle's algorithm on, with no setting for it, so each answer would wait 40 ms for an ACK."""

import socket
from contextlib import suppress
from pathlib import Path


def turn_off(port: int) -> None:
    """On this process's sockets that listen at the port, or are connected to it. A listener passes that on."""
    for entry in Path("/dev/fd").iterdir():
        with suppress(OSError):  # It is no TCP socket, or has just been closed.
            borrowed = socket.socket(fileno=int(entry.name))  # Closing a copy would release the locks on a file.
            try:
                listens = borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if (borrowed.getsockname() if listens else borrowed.getpeername())[1:2] == (port,):
                    borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            finally:
                borrowed.detach()

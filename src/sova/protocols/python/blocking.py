"""Keeps a hosted function from waiting for the node on the node's own thread."""

import threading
from contextvars import ContextVar

loop_thread: ContextVar[int | None] = ContextVar("loop_thread", default=None)
"""Within a hosted function, the thread that the node runs on."""


def require_own_thread(remedy: str) -> None:
    if loop_thread.get() == threading.get_ident():
        raise RuntimeError(f"this would block Sova for good; in an async agent, {remedy}")

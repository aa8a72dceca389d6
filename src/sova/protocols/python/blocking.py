"""Keeps a hosted function from waiting for the node on the thread of an event loop."""

import threading
from contextvars import ContextVar

loop_thread: ContextVar[int | None] = ContextVar("loop_thread", default=None)
"""Within a hosted function, the thread that its event loop runs on."""


def require_own_thread(remedy: str) -> None:
    if loop_thread.get() == threading.get_ident():
        raise RuntimeError(f"this could block every async agent for good; in an async agent, {remedy}")

"""Stock clients that time out send their request again by themselves, and say so in a header. No I/O."""

from collections import OrderedDict
from collections.abc import Mapping

from sova.model import json
from sova.model.content import Message
from sova.model.ids import digest
from sova.protocols.chat.caller import TaskCanceled

MEMORY = 60.0
"""Seconds. The official clients wait at most 8 between tries."""
MAX_REMEMBERED = 10_000


class Retries:
    """Requests whose caller hung up while the agent was at work."""

    def __init__(self) -> None:
        self._left: OrderedDict[bytes, tuple[str, float]] = OrderedDict()

    def on_hang_up(
        self, owner: str, agent: str, headers: Mapping[str, str], sent: Message, task_id: str, *, now: float
    ) -> None:
        key = _key(owner, agent, headers, sent)
        self._left[key] = task_id, now + MEMORY
        self._left.move_to_end(key)
        if len(self._left) > MAX_REMEMBERED:
            self._left.popitem(last=False)

    def check(self, owner: str, agent: str, headers: Mapping[str, str], message: Message, *, now: float) -> None:
        """Raises TaskCanceled for a client's own retry of one of them."""
        if headers.get("x-stainless-retry-count", "0") == "0" or "idempotency-key" in headers:
            return
        task_id, until = self._left.get(_key(owner, agent, headers, message), ("", now))
        if now < until:
            raise TaskCanceled(
                f"the first try timed out or lost its connection, which cancels task {task_id}; the agent may have "
                "acted, so it was not run again. Raise the client's timeout, or send an Idempotency-Key",
                task_id=task_id,
            )


def _key(owner: str, agent: str, headers: Mapping[str, str], message: Message) -> bytes:
    """Sova adds parts to a message, but the first is always the caller's."""
    return digest(owner, agent, headers.get("content-length", ""), content=json.encode(message.parts[:1]))

"""Stock clients that time out send their request again by themselves, and say so in a header."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress

from sova.cluster import Cluster
from sova.model import json
from sova.model.content import Message
from sova.model.errors import SovaError
from sova.model.ids import digest
from sova.protocols.chat.caller import TaskCanceled

MEMORY = 60.0
"""Seconds. The official clients wait at most 8 between tries."""
MAX_REMEMBERED = 10_000
PATIENCE = 2.0
"""Seconds for another node to say whether it had the first try."""
_ASK = "openai.hung up"


class Retries:
    """Requests whose caller hung up while the agent was at work."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        cluster.answer(_ASK, self._task_of)
        self._left: OrderedDict[bytes, tuple[str, float]] = OrderedDict()

    def on_hang_up(self, owner: str, agent: str, headers: Mapping[str, str], sent: Message, task_id: str) -> None:
        key = _key(owner, agent, headers, sent)
        self._left[key] = task_id, time.monotonic() + MEMORY
        self._left.move_to_end(key)
        if len(self._left) > MAX_REMEMBERED:
            self._left.popitem(last=False)

    async def _task_of(self, key: bytes) -> bytes:
        task_id, until = self._left.get(key, ("", 0.0))
        return task_id.encode() if time.monotonic() < until else b""

    async def _ask(self, node: str, key: bytes) -> str:
        with suppress(SovaError):  # It has gone, or has never served this protocol.
            return (await self._cluster.ask(node, _ASK, key, patience=PATIENCE)).decode()
        return ""

    async def check(self, owner: str, agent: str, headers: Mapping[str, str], message: Message) -> None:
        """Raises TaskCanceled for a client's own retry of one of them."""
        if headers.get("x-stainless-retry-count", "0") == "0" or "idempotency-key" in headers:
            return
        key = _key(owner, agent, headers, message)
        if task_id := max(await asyncio.gather(*(self._ask(it, key) for it in self._cluster.nodes))):
            raise TaskCanceled(
                f"the first try timed out or lost its connection, which cancels task {task_id}; the agent may have "
                "acted, so it was not run again. Raise the client's timeout, or send an Idempotency-Key",
                task_id=task_id,
            )


def _key(owner: str, agent: str, headers: Mapping[str, str], message: Message) -> bytes:
    """Sova adds parts to a message, but the first is always the caller's."""
    return digest(owner, agent, headers.get("content-length", ""), content=json.encode(message.parts[:1]))

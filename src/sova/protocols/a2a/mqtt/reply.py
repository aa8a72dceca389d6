"""The answer to one request, on the topic that its requester chose."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from sova.exchange.ticket import Feed
from sova.model import json
from sova.model.errors import Overloaded, ShuttingDown, SovaError
from sova.model.json import Object
from sova.model.lifecycle import SETTLED
from sova.net.mqtt import Broker, Message
from sova.net.mqtt.broker import Refused
from sova.protocols.a2a.inbound.service import Stream
from sova.protocols.a2a.mqtt import wire
from sova.protocols.a2a.wire.jsonrpc import JsonRpc
from sova.protocols.a2a.wire.v10 import ANY_STATE, STATE_NAMES

log = logging.getLogger(__name__)

PATIENCE = 600.0
"""Seconds for which a reply waits for a broker that is away. The task can still be asked for after that."""
KEEP_ALIVE = 10.0
"""A requester gives up on a stream that is silent for 30 seconds."""
CONFIRM_EVERY = 2.0


class Reply:
    def __init__(self, broker: Broker, request: Message, properties: dict[str, str]) -> None:
        self.topic, self.properties, self.rpc = "", properties, JsonRpc()
        self.names: tuple[str, str] | None = None
        """Sova's id for the task, and the requester's."""
        self.key: tuple[str, ...] = ()
        self.muted = False
        self._broker, self._correlation = broker, request.correlation
        self._chunks = itertools.count(1)

    def give_way_to(self, later: "Reply") -> None:
        """Unless that is for the very same request, which the broker has delivered twice."""
        (later if later._correlation == self._correlation else self).muted = True

    async def say(self, *results: Any) -> bool:
        """Returns whether anyone is listening."""
        return await self._publish([self._message({"result": it}) for it in results])

    async def refuse(self, error: SovaError) -> None:
        written = wire.write_error(error)
        if self.names:
            ours, theirs = (json.encode(it)[1:-1] for it in self.names)
            written = json.decode(json.encode(written).replace(ours, theirs))
        if isinstance(error, Refused):
            log.warning("a reply over MQTT was lost: %s", error)
        with suppress(SovaError):
            await self._publish([self._message({"error": written})])

    async def stream(self, stream: Stream, confirm: Callable[[], Awaitable[None]]) -> None:
        """It ends when the task pauses or finishes. The task goes on if its requester leaves."""
        said_at = confirmed_at = time.monotonic()
        opening, run = True, stream.feed.run
        async for batch in stream:
            items, now = [item for _, item in batch], time.monotonic()
            if now - confirmed_at >= CONFIRM_EVERY:
                confirmed_at = now
                await confirm()
            if not items and run.runs.draining and run.deferred:  # No mail leaves a node that is stopping.
                raise ShuttingDown("Sova is restarting; the task still waits, so send the same request again")
            if not items and now - said_at >= KEEP_ALIVE and run.record.state not in SETTLED:
                items = [_bare_status(stream)]
            elif opening and items and "message" in items[-1]:  # Only a status ends a stream.
                items.append(_bare_status(stream))
            if not items:
                continue
            opening, said_at = False, now
            end = next((place for place, it in enumerate(items) if _is_end(it)), None)
            if end is not None:
                # The broker may refuse one of the others, and the stream must not then look complete.
                if not end or await self.say(*items[:end]):
                    await self.say(items[end])
                return
            if not await self.say(*items):
                return
            if batch and stream.feed.ended:  # The agent is away, and no silence would tell a requester to stop waiting.
                stream.feed = Feed.subscribe(run, until=SETTLED, after=batch[-1][0])

    def _message(self, body: Object) -> Message:
        properties, result = self.properties, body.get("result")
        if self.names and result:
            body["result"] = wire.renamed(result, *self.names)
        if result and "artifactUpdate" in result:  # So that a chunk which QoS 1 repeats can be told from its like.
            properties = properties | {wire.SEQUENCE: str(next(self._chunks))}
        payload = json.encode({"jsonrpc": "2.0", "id": self.rpc.id, **body})
        return Message(self.topic, payload, properties, correlation=self._correlation)

    async def _publish(self, messages: list[Message]) -> bool:
        if self.muted:
            return False
        posts = []
        try:
            async with asyncio.timeout(PATIENCE):
                for message in messages:
                    while True:
                        try:
                            posts.append(self._broker.post(message).taken)
                            break
                        except Overloaded as error:
                            await asyncio.sleep(error.retry_after)
                return all([await it for it in posts])
        except TimeoutError:
            return False
        finally:
            for post in posts:
                post.cancel()


def _bare_status(stream: Stream) -> Object:
    record = stream.feed.run.record
    status = {"state": STATE_NAMES[record.state]}
    return {"statusUpdate": {"taskId": record.id, "contextId": record.context_id, "status": status}}


def _is_end(item: Object) -> bool:
    return "statusUpdate" in item and ANY_STATE[item["statusUpdate"]["status"]["state"]] in SETTLED

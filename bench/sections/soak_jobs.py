"""The jobs of the soak. Each uses names and ids that are new, since those are what tables grow by."""

import asyncio
import json
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from itertools import count, cycle, product
from uuid import uuid4

from bench import Failure, protocols
from bench.callers import AGENT, KEY, Caller
from bench.calls import Call, Json, Script
from bench.connection import HOST, Connection
from bench.devices import Device
from bench.load import connect
from bench.process import Server
from bench.replies import fold
from bench.sections import directory_entries as entries
from bench.transports import Mosquitto, MqttCaller

AWAY = "away"
LEASE_SECONDS = 20
FLEET = 1000
"""Names that come and go by lease. An entry that has lapsed is kept for a day, whatever the retention."""
CALLS_A_CONNECTION = 10
ECHO = Script(echo=True)


def config(upstream: Server, broker: Mosquitto, retention: int) -> Json:
    origin, kept = f"http://{HOST}:{upstream.address.port}", f"{retention}s"
    away = {"url": f"{origin}/nobody", "protocol": "anp", "offline": "queue", "mailbox": {"expiry": "10s"}}
    return {
        "agents": protocols.agents(upstream) | {AGENT: origin, AWAY: away},
        "callers": {"bench": {"key": KEY, "publish": ["soak/#"], "subscribe": ["soak/#"]}},
        "mqtt": broker.url,
        "egress": {"allow": [HOST]},
        "retention": kept,
        "retry_window": kept,
        "topics": {"retention": kept},
        "audit": {"retention": kept},
    }


class Jobs:
    def __init__(self, sova: Server, upstream: Server, broker: Mosquitto, admin_key: str) -> None:
        self._sova, self._upstream, self._broker, self._admin = sova, upstream, broker, admin_key
        self._pairs = cycle(product(protocols.EVERY_CALLER.values(), protocols.EVERY_AGENT.values()))
        self._streamers = cycle(protocols.EVERY_CALLER[it] for it in ("A2A", "MCP", "OpenAI-style", "AG-UI", "ACP"))
        self._numbers, self._searches = count(), entries.searches()

    def schedule(self) -> dict[str, tuple[Callable[[], Awaitable[object]], float]]:
        """Each job, and how often it is done in a second."""
        return {
            f"{CALLS_A_CONNECTION} calls on a new connection, in the next pair of protocols": (self.pair, 10),
            f"{CALLS_A_CONNECTION} calls over MQTT": (self.mqtt, 1),
            "A stream of 200 events": (self.stream, 5),
            "A text of 1 MiB": (self.large, 0.2),
            "Two calls in a new conversation, for a new user": (self.conversation, 10),
            "A stream whose caller hangs up": (self.hang_up, 5),
            "A call with a webhook": (self.webhook, 5),
            "A message that expires in a mailbox": (self.mail, 2),
            "Publish in a new topic, and read it": (self.topic, 10),
            "Upload and download 100 kB": (self.file, 2),
            f"Add one of {FLEET:,} agents, whose lease lapses": (self.lease, 5),
            "Dial in, be called, hang up and be removed": (self.dial_in, 1),
            "Search": (lambda: self._ask("GET", next(self._searches)), 5),
            "A wrong key, an unknown agent and broken JSON": (self.mistakes, 5),
            "Read the metrics and the latest tasks": (self.look, 0.2),
            "Reload the config": (self.reload, 0.05),
        }

    async def pair(self) -> None:
        binding, (agent, _) = next(self._pairs)
        await self._call(binding, agent, Call(script=ECHO), times=CALLS_A_CONNECTION)

    async def mqtt(self) -> None:
        await self._call(MqttCaller, AGENT, Call(), times=CALLS_A_CONNECTION, door=self._broker)

    async def stream(self) -> None:
        await self._call(next(self._streamers), "a2a", Call("A line\n" * 200, ECHO, stream=True))

    async def large(self) -> None:
        await self._call(protocols.CALLERS["A2A"], "a2a", Call("x" * 2**20, ECHO))

    async def conversation(self) -> None:
        context, user = str(uuid4()), f"Sova-On-Behalf-Of: {uuid4()}\r\n"
        for _ in range(2):
            params = Call().params(str(uuid4()))
            params["message"]["contextId"] = context
            fold([await self._send(AGENT, params, user)]).check(Call())

    async def hang_up(self) -> None:
        body = json.dumps(Call(script=Script(seconds=2)).params(str(uuid4()))).encode()
        with closing(await Connection.open(self._sova.address.port)) as connection:
            asked = asyncio.create_task(connection.request("POST", f"/agents/{AGENT}/message:stream", _head(KEY), body))
            await asyncio.sleep(0.1)
            if not asked.cancel():
                raise Failure(f"the stream ended early: {asked.result()}")

    async def webhook(self) -> None:
        hook = {"url": f"http://{HOST}:{self._upstream.address.port}/hook"}
        params = Call().params(str(uuid4())) | {"configuration": {"taskPushNotificationConfig": hook}}
        fold([await self._send(AGENT, params)]).check(Call())

    async def mail(self) -> None:
        await self._send(AWAY, Call(return_immediately=True).params(str(uuid4())))

    async def topic(self) -> None:
        path = f"/topics/soak/{uuid4()}"
        position = json.loads(await self._ask("POST", f"{path}?id={uuid4()}", b'{"reading": 7}'))["position"]
        if len(json.loads(await self._ask("GET", f"{path}?after={position - 1}&wait=5"))["events"]) != 1:
            raise Failure("the event did not come back")

    async def file(self) -> None:
        content = os.urandom(100_000)
        stored = json.loads(await self._ask("POST", "/files?name=scan", content, status=201))
        if await self._ask("GET", f"/files/{stored['id']}") != content:
            raise Failure("the file came back changed")

    async def lease(self) -> None:
        number = next(self._numbers) % FLEET
        body = json.dumps({"description": entries.card(number), "ttl": LEASE_SECONDS}).encode()
        await self._ask("PUT", f"/api/agents/{entries.name(number)}", body, key=self._admin)

    async def dial_in(self) -> None:
        name = f"device-{next(self._numbers)}"
        await self._ask("PUT", f"/api/agents/{name}", b'{"dial_in": "bench"}', key=self._admin)
        with closing(await Device.dial(self._sova.address.port, name, KEY)):
            await self._call(protocols.CALLERS["A2A"], name, Call())
        await self._ask("DELETE", f"/api/agents/{name}", key=self._admin, status=204)

    async def mistakes(self) -> None:
        await self._ask("GET", "/api/agents", key=str(uuid4()), status=401)
        await self._ask("GET", f"/agents/{uuid4()}/.well-known/agent-card.json", status=404)
        await self._ask("POST", f"/agents/{AGENT}/message:send", b'{"message": {', status=400)

    async def look(self) -> None:
        for path in "/metrics", "/api/tasks?limit=50":
            await self._ask("GET", path, key=self._admin)

    async def reload(self) -> None:
        os.kill(self._sova.pid, signal.SIGHUP)

    async def _call(
        self, binding: type[Caller], agent: str, call: Call, *, times: int = 1, door: Server | None = None
    ) -> None:
        async with AsyncExitStack() as stack:
            caller = await connect(stack, replace((door or self._sova).address, agent=agent), binding)
            for _ in range(times):
                task, _ = await caller.send(call, str(uuid4()))
                task.check(call)

    async def _send(self, agent: str, params: Json, headers: str = "") -> Json:
        body = json.dumps(params).encode()
        return json.loads(await self._ask("POST", f"/agents/{agent}/message:send", body, headers=headers))

    async def _ask(
        self, method: str, path: str, body: bytes = b"", *, key: str = KEY, headers: str = "", status: int = 200
    ) -> bytes:
        with closing(await Connection.open(self._sova.address.port)) as connection:
            response = await connection.request(method, path, _head(key) + headers, body)
        if response.status != status:
            raise Failure(f"{method} {path} gave {response.status}: {response.body[:300]!r}")
        return response.body


def _head(key: str) -> str:
    return f"Authorization: Bearer {key}\r\nA2A-Version: 1.0\r\nContent-Type: application/json\r\n"

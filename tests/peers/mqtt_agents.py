"""Agents and a caller behind a broker, in the test's own process, on the `a2a-over-mqtt` package."""

import asyncio
import contextlib
import json
from collections import Counter
from uuid import uuid4

import a2a_over_mqtt as stock
import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.matrix.talk import decode, encode
from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.mosquitto import password_of

ORG, UNIT = "acme", "field"


def login(broker, user=None):
    return stock.MqttConfig("127.0.0.1", broker.port, username=user or "", password=password_of(user) if user else "")


def card(name, **fields):
    return stock.build_card(name=name, description=f"The {name} agent.", url="mqtt://broker.invalid:1883", **fields)


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError, aiomqtt.MqttError):
            await task


class StockResponder(stock.Responder):
    """The package's own responder. It echoes, and holds a message that starts with `wait` until it is released."""

    def __init__(self, broker, name, *, unit=UNIT, user=None):
        super().__init__(agent_id=name, mqtt=login(broker, user), topics=stock.TopicSpace(ORG, unit), card=card(name))
        self.url = f"{broker.url}/{ORG}/{unit}/{name}"
        self.runs, self.released, self.canceled = Counter(), asyncio.Event(), []

    async def on_request(self, request, stream):
        self.runs[request.text] += 1
        await stream("Working.")
        if request.text.startswith("wait"):
            try:
                await self.released.wait()
            except asyncio.CancelledError:
                self.canceled.append(request.text)
                raise
        if request.text == "fail":
            raise RuntimeError(FAILURE)
        return request.text


class Request:
    """One that the test answers, in messages that the package writes."""

    def __init__(self, client, message):
        self._client, self.message, self.said = client, message, message.said
        self.body = decode(message.payload)
        self.method, self.params = self.body["method"], self.body["params"]
        self.sent = self.params.get("message", {})
        self.task_id, self.context_id = self.sent.get("taskId") or self.params["id"], self.sent.get("contextId", "")
        self.properties = {}

    async def write(self, payload, **properties):
        given = self.message.properties
        await self._client.publish(
            given.ResponseTopic, payload, correlation=given.CorrelationData, properties=self.properties | properties
        )

    async def say(self, result, **properties):
        await self.write(encode({"jsonrpc": "2.0", "id": self.body["id"], "result": result}), **properties)

    async def refuse(self, code, words="no"):
        await self.write(stock.A2AResponse(self.body["id"], error=stock.make_a2a_error(code, words)).to_json())

    async def status(self, state, words=""):
        await self.write(stock.make_status_event(self.body["id"], self.task_id, state, words, self.context_id))

    async def chunk(self, parts, *, append=False, last=True, **properties):
        artifact = {"artifactId": "answer", "parts": [{"text": parts}] if isinstance(parts, str) else parts}
        update = {"taskId": self.task_id, "artifact": artifact, "append": append, "lastChunk": last}
        await self.say({"artifactUpdate": update}, **properties)


class Scripted:
    """For what the package's responder cannot do: questions, chunks, files, data and GetTask."""

    def __init__(self, broker, name):
        self._broker, self.name, self._topics = broker, name, stock.TopicSpace(ORG, UNIT)
        self.url, self.working = f"{broker.url}/{ORG}/{UNIT}/{name}", {}

    @contextlib.asynccontextmanager
    async def online(self, *more_topics, **fields):
        topic, payload = self._topics.discovery(self.name), json.dumps(card(self.name, **fields))
        offline = Properties(PacketTypes.WILLMESSAGE)
        offline.UserProperty = [("a2a-status", "offline"), ("a2a-status-source", "lwt")]
        will = aiomqtt.Will(topic, payload, 1, True, offline)
        async with self._broker.client(self._topics.request(self.name), *more_topics, will=will) as self.client:
            await self.client.publish(topic, payload, properties={"a2a-status": "online"}, retain=True)
            yield self

    async def leave(self):
        topic, payload = self._topics.discovery(self.name), json.dumps(card(self.name))
        await self.client.publish(topic, payload, properties={"a2a-status": "offline"}, retain=True)

    async def receive(self):
        return Request(self.client, await self.client.next())

    async def behave(self):
        """As `behaviour` describes, until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            while True:
                request = Request(self.client, await self.client.next(patience=None))
                if request.sent:
                    group.create_task(self._act(request))
                elif request.method == "CancelTask":
                    for message_id, (task_id, work) in list(self.working.items()):
                        if task_id == request.task_id:
                            work.cancel()
                            del self.working[message_id]
                    await request.status("canceled")
                else:
                    await request.refuse(-32601)

    async def _act(self, request):
        parts = request.sent["parts"]
        self.working[request.sent["messageId"]] = request.task_id, asyncio.current_task()
        try:
            await request.status("working")
            match parts[0].get("text", "").split():
                case ["ask", *_]:
                    return await request.status("input-required", QUESTION)
                case ["fail", *_]:
                    return await request.status("failed", FAILURE)
                case ["chunks", count, seconds]:
                    for number in range(int(count)):
                        await asyncio.sleep(float(seconds) if number else 0)
                        await request.chunk(f"{number} ", append=number > 0, last=number + 1 == int(count))
                case ["work", seconds]:
                    await asyncio.sleep(float(seconds))
                    await request.chunk(parts)
                case _:
                    await request.chunk(parts)
            await request.status("completed")
        finally:
            self.working.pop(request.sent["messageId"], None)


class Requester:
    """Sends a key, which the package's requester cannot."""

    def __init__(self, client, name, key, *, unit):
        self.client, self._topics = client, stock.TopicSpace(ORG, unit)
        self.topic = self._topics.reply(name, uuid4().hex)
        self._key = {"a2a-authorization": f"Bearer {key}"} if key else {}

    @classmethod
    @contextlib.asynccontextmanager
    async def at(cls, broker, name, key, *, unit="sova", **options):
        async with broker.client(**options) as client:
            it = cls(client, name, key, unit=unit)
            await client.stock.subscribe(it.topic, qos=1)
            yield it

    async def post(self, method, params, *, agent="agent", properties=None, **options):
        """Returns the Correlation Data. `params` may be the whole payload."""
        options = {"response_topic": self.topic, "correlation": uuid4().hex.encode()} | options
        payload = params if method is None else encode({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
        await self.client.publish(
            self._topics.request(agent), payload, properties=self._key | (properties or {}), **options
        )
        return options["correlation"]

    async def next(self):
        self.last = await self.client.next()
        return decode(self.last.payload)

    async def ask(self, method, params, **options):
        await self.post(method, params, **options)
        return await self.next()

    async def rest(self):
        """The replies up to the one that the package takes for the last."""
        replies = [await self.next()]
        while stock.classify_reply(replies[-1])[0] not in stock.TERMINAL_KINDS:
            replies.append(await self.next())
        return replies

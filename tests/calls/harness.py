"""A node in the test's own process, callers of it, and short ways to read what they are told."""

import asyncio
import functools
import inspect
import json
import socket
import sqlite3
from contextlib import closing
from ipaddress import ip_address
from uuid import uuid4

import sqlalchemy
from aiohttp.abc import AbstractResolver

from sova.config import Config
from sova.home import Home
from sova.node import Node
from sova.store.migrations import migrate
from tests.peers.scripted import PATIENCE

KEYS = {"alice": "alices-own-key", "bob": "bobs-own-key"}


async def until(condition):
    """Polls a function, which may be async, and returns its first true result."""
    async with asyncio.timeout(PATIENCE):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.005)


def message(text="hello", *, task=None, **fields):
    about = {"taskId": task["id"]} if task else {}
    return {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **about, **fields}


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")


def words(holder):
    return "".join(part["text"] for part in holder["parts"])


def said(task):
    return words(task["status"]["message"])


def output(task):
    return "".join(map(words, task.get("artifacts", ())))


def failure(task):
    """The reason of a task that Sova has failed, which must name the task."""
    assert state(task) == "failed"
    assert task["id"] in said(task)
    return task["metadata"]["sova"]["reason"]


def gist(item):
    """An item of a 1.0 stream in a word or two: "task working", "working" or "+chunk"."""
    [(kind, it)] = item.items()
    if kind == "artifactUpdate":
        return "+" + words(it["artifact"])
    if kind == "message":
        return f"message {words(it)}"
    return f"task {state(it)}" if kind == "task" else state(it)


class Refused(Exception):
    """A JSON-RPC error. Its text starts with the reason, for `pytest.raises(match=...)`."""

    def __init__(self, status, error):
        data = error["data"]
        info = {**data[0], **data[0]["metadata"]} if isinstance(data, list) else data
        super().__init__(f"{info['reason']}: {error['message']}")
        self.status, self.code, self.task_id = status, error["code"], info.get("taskId")


class Stream:
    def __init__(self, caller, response):
        self._caller, self.response = caller, response
        self.ids = []

    async def next(self):
        """The next item, or None at the end."""
        async with asyncio.timeout(PATIENCE):
            while line := await self.response.content.readline():
                if line.startswith(b"id:"):
                    self.ids.append(int(line[3:]))
                elif line.startswith(b"data:"):
                    return self._caller.result(200, line[5:])
        return None

    async def take(self, count):
        return [gist(await self.next()) for _ in range(count)]

    async def items(self):
        items = []
        while (item := await self.next()) is not None:
            items.append(item)
        return items

    async def rest(self):
        return list(map(gist, await self.items()))

    def drop(self):
        self.response.close()


class Caller:
    """Speaks JSON-RPC. `send` and `stream` start at once, so that the test can play the agent before it awaits."""

    def __init__(self, gateway, session, name, seen, *, agent="agent", headers=None):
        self._gateway, self._session, self._name, self._seen, self._agent = gateway, session, name, seen, agent
        self.headers = {"Authorization": f"Bearer {KEYS[name]}", **(headers or {})}

    def but(self, headers=None, *, agent=None):
        headers = self.headers | (headers or {})
        return Caller(self._gateway, self._session, self._name, self._seen, agent=agent or self._agent, headers=headers)

    def http(self, method, path="", **options):
        url = f"{self._gateway.url}/agents/{self._agent}{path}"
        return self._session.request(method, url, headers=self.headers, **options)

    def post(self, method, params):
        return self.http("POST", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def result(self, status, body):
        self._seen.append(body)
        answer = json.loads(body)
        if "error" in answer:
            raise Refused(status, answer["error"])
        return answer["result"]

    async def call(self, method, **params):
        async with asyncio.timeout(PATIENCE), self.post(method, params) as response:
            return self.result(response.status, await response.read())

    def open(self, method, **params):
        async def opening():
            async with asyncio.timeout(PATIENCE):
                response = await self.post(method, params)
            if response.content_type != "text/event-stream":
                self.result(response.status, await response.read())
            return Stream(self, response)

        return asyncio.ensure_future(opening())

    def send(self, what="hello", *, wait=True, webhook=None, **fields):
        """Resolves to the task, or to the agent's bare message."""
        options = {"returnImmediately": not wait} | ({"taskPushNotificationConfig": webhook} if webhook else {})

        async def sending():
            answer = await self.call("SendMessage", message=_message(what, fields), configuration=options)
            return answer.get("task") or answer["message"]

        return asyncio.ensure_future(sending())

    def stream(self, what="hello", **fields):
        return self.open("SendStreamingMessage", message=_message(what, fields))

    def subscribe(self, task, *, after=None):
        return self.but(None if after is None else {"Last-Event-ID": str(after)}).open("SubscribeToTask", id=task["id"])

    def cancel(self, task):
        return asyncio.ensure_future(self.call("CancelTask", id=task["id"]))

    async def get(self, task, **params):
        return await self.call("GetTask", id=task["id"], **params)

    async def tasks(self, **params):
        return (await self.call("ListTasks", **params))["tasks"]

    async def sees(self, task, wanted):
        """Waits for the task to reach a state, and returns it."""

        async def look():
            found = await self.get(task)
            assert state(found) in (wanted, "submitted", "working", "input-required", "auth-required"), found
            return state(found) == wanted and found

        return await until(look)

    async def working(self, agent, what="hello", **fields):
        """A task that the agent is working on, and the agent's side of it."""
        sending = self.send(what, wait=False, **fields)
        turn = (await agent.receive()).accept()
        return await self.sees(await sending, "working"), turn

    async def paused(self, agent, what="hello", **fields):
        sending = self.send(what, **fields)
        turn = await agent.receive()
        turn.ask("Which one?")
        return await sending, turn

    async def completed(self, agent, what="hello", **fields):
        sending = self.send(what, **fields)
        turn = await agent.receive()
        turn.complete("done")
        return await sending, turn


def _message(what, fields):
    return message(what, **fields) if isinstance(what, str) else what


class Resolver(AbstractResolver):
    """Knows only the names that a test gives it, so no real name is ever looked up."""

    def __init__(self):
        self.names = {}

    async def resolve(self, host, port=0, family=socket.AF_INET):
        try:
            address = str(ip_address(self.names.get(host, host)))
        except ValueError:
            raise OSError(f"no such host: {host}") from None
        return [{"hostname": host, "host": address, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass


@functools.cache
def _empty_store():
    """Making the tables is a third of a node's start."""
    with closing(sqlite3.connect(":memory:")) as connection:
        migrate(sqlalchemy.create_engine("sqlite://", creator=lambda: connection))
        return connection.serialize()


class Gateway:
    def __init__(self, folder):
        self.home, self.resolver = Home(folder / "data"), Resolver()
        self.node = self._config = None

    @property
    def url(self):
        return self.node.url

    @property
    def pool(self):
        return self.node.directory.get("agent").pool

    async def serve(self, *replicas, config=None, **settings):
        """Starts, or reloads, with these replicas as the agent "agent". `config` is for the node as a whole."""
        config = dict(config or {})
        own = {"urls": [it.url for it in replicas], **settings}
        agents = ({"agent": own} if replicas or settings else {}) | config.pop("agents", {})
        callers = {name: {"key": key} for name, key in KEYS.items()}
        fixed = {"listen": "127.0.0.1:0", "grpc": False, "egress": {"allow": ["127.0.0.1/32"]}}
        self._config = Config.read({**fixed, "agents": agents, "callers": callers, **config})
        await (self.node.reload(self._config) if self.node else self.start())

    async def start(self):
        if not (self._config.store or self.home.path.exists()):
            self.home.path.mkdir(mode=0o700, parents=True)
            self.home.store.write_bytes(_empty_store())
        self.node = await Node(self._config, self.home, resolver=self.resolver).__aenter__()

    async def stop(self):
        node, self.node = self.node, None
        if node is not None:
            await node.__aexit__()

    async def crash(self):
        """Stops, and leaves the store as it was before: nothing that an orderly stop writes is kept."""
        with closing(sqlite3.connect(":memory:")) as image:
            with closing(sqlite3.connect(self.home.store)) as store:
                store.backup(image)
            await self.stop()
            self.home.audit_head.unlink(missing_ok=True)  # It may be ahead of the image.
            with closing(sqlite3.connect(self.home.store)) as store:
                image.backup(store)

    async def restart(self):
        await self.crash()
        await self.start()

    async def holds(self, *, seats, queued=0):
        await until(lambda: (self.pool.busy, self.pool.queued) == (seats, queued))

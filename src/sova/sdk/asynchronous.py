"""`sova.AsyncClient`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict, Unpack, cast

import msgspec

from sova.exchange.topics.payloads import payload_of
from sova.model.content import Part
from sova.model.errors import ConfigError, InvalidParams, NotFound
from sova.model.lifecycle import State
from sova.net.client import Client
from sova.protocols.a2a.wire import V10
from sova.protocols.python.values import File
from sova.sdk import events, files
from sova.sdk.client import Sova
from sova.sdk.events import AsyncSubscription, Event, Reading
from sova.sdk.location import Location
from sova.sdk.messages import compose
from sova.sdk.results import Found, Result, TaskSummary
from sova.sdk.stream import AsyncStream, Updates, fetch

TaskRef: TypeAlias = str | Result | TaskSummary


class Reaching(TypedDict, total=False):
    ca: str | Path
    """The PEM file of the authority that signed Sova's certificate."""
    cert: str | Path
    """The PEM file of a client certificate, if Sova requires one."""
    cert_key: str | Path
    """Its private key, unless `cert` holds that too."""
    data: str | Path
    """The local node's data folder."""


class Sending(TypedDict, total=False):
    data: object
    """One data part, whatever the value."""
    files: Iterable[File | Part | bytes | str | os.PathLike[str]]
    """Each is a path, bytes, a File, or a link from `upload`."""
    skill: str
    """The function, tool or operation to use."""
    arguments: Mapping[str, Any]
    """That skill's arguments."""
    message_id: str
    """The same id with the same content gives the same task, even from another process."""


class Addressing(Sending, total=False):
    need: str
    """In place of an agent's name. With nothing else to send, it is the message too."""
    context: str | Result
    """The conversation to go on with."""
    task: TaskRef
    """The task to answer, in place of an agent's name."""


class AsyncClient:
    """Finds agents and calls them. What is not given comes from SOVA_URL, SOVA_KEY and so on, or the local node.

    Within `async with`, it keeps its connections. Otherwise each operation has its own, and nothing needs closing.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, on_behalf_of: str = "", **reaching: Unpack[Reaching]
    ) -> None:
        if not (on_behalf_of.isascii() and on_behalf_of.isprintable()):
            raise ConfigError("on_behalf_of: use one line of ASCII")
        self._location, self._user = Location(url, key, **reaching), on_behalf_of
        self._connections: Client | None = None
        self._entered = 0

    async def __aenter__(self) -> Self:
        self._connections = self._connections or Client()
        self._entered += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._entered -= 1
        if not self._entered and (connections := self._connections):
            self._connections = None
            await connections.close()

    async def find(self, /, need: str = "", *, limit: int = 10, **filters: str | Sequence[str]) -> list[Found]:
        """Best first. Filters are those of `sova find`, such as `tag="maps"` or `resource=["gpu:1"]`."""
        query = {name: [it] if isinstance(it, str) else list(it) for name, it in filters.items()}
        async with self._connect() as sova:
            found = await sova.api("GET", "search", body=None, q=need, limit=limit, **query)
        return msgspec.convert(found["results"], list[Found])

    async def call(
        self, agent: str = "", message: object = None, *, timeout: float | None = None, **options: Unpack[Addressing]
    ) -> Result:
        """Waits until the task completes or asks a question. Raises TaskFailed if it ends otherwise.

        `message` is text, bytes, a File or a Path, a list with files in it, or any other value as data.
        """
        return await self.stream(agent, message, **options).until(settled=True, timeout=timeout)

    async def start(self, agent: str = "", message: object = None, **options: Unpack[Addressing]) -> Result:
        """As `call`, but returns as soon as the task has an id."""
        return await self.stream(agent, message, **options).until(settled=False, timeout=None)

    async def answer(
        self, task: TaskRef, message: object = None, *, timeout: float | None = None, **options: Unpack[Sending]
    ) -> Result:
        """Answers a task's question, and waits as `call` does."""
        return await self.call("", message, timeout=timeout, task=task, **options)

    def stream(self, agent: str = "", message: object = None, **options: Unpack[Addressing]) -> AsyncStream:
        """As `call`, but gives the result in chunks as they come."""
        given = set(options)
        need, context, task = options.pop("need", ""), options.pop("context", ""), options.pop("task", "")
        if need and (agent or context or task):
            raise InvalidParams("`need` chooses an agent for a new conversation; give no agent, context or task")
        name = agent or next((it.agent for it in (task, context) if not isinstance(it, str)), "")
        if not (name or need or task):
            raise InvalidParams("give an agent's name, a `need` or a `task`")
        if message is None and "need" in given and given <= {"need", "message_id"}:
            message = need
        if "task" in given and not _id(task):
            raise InvalidParams("there is no task to answer; to go on from a bare message, give it as `context`")
        context_id = context if isinstance(context, str) else context.context
        sent = compose(message, task=_id(task), context=context_id, **cast(Sending, options))

        async def send(sova: Sova) -> tuple[str, Updates]:
            chosen = name or ((await sova.best(need))["name"] if need else (await fetch(sova, sent.task_id)).agent)
            if not chosen:
                raise NotFound("the task's agent has been removed", task_id=sent.task_id)
            await files.attach(sova, sent)
            return chosen, sova.send(chosen, sent)

        return AsyncStream(self._connect, send, from_the_start=False)

    def watch(self, task: TaskRef) -> AsyncStream:
        """All that a task has put out, and then the rest as it comes, until it pauses or finishes."""

        async def follow(sova: Sova) -> tuple[str, Updates]:
            return (await fetch(sova, task)).agent if isinstance(task, str) else task.agent, sova.watch(_id(task))

        return AsyncStream(self._connect, follow, from_the_start=True)

    async def wait(self, task: TaskRef, *, timeout: float | None = None) -> Result:
        """Waits as `call` does."""
        if isinstance(task, Result) and not task.id:
            return task  # The agent answered with a bare message.
        return await self.watch(task).until(settled=True, timeout=timeout)

    async def task(self, task: TaskRef) -> Result:
        """As it stands, even if it has failed."""
        async with self._connect() as sova:
            return await fetch(sova, _id(task))

    async def cancel(self, task: TaskRef) -> Result:
        """An agent may agree and stop a little later."""
        async with self._connect() as sova:
            return await fetch(sova, _id(task), "cancel")

    async def tasks(
        self, *, agent: str | None = None, state: State | str | None = None, limit: int = 20
    ) -> list[TaskSummary]:
        """Latest first. An admin key sees everyone's."""
        async with self._connect() as sova:
            found, _ = await sova.tasks(agent, state, limit)
        tasks = ((it, V10.task.read(it["task"])) for it in found)
        return [
            TaskSummary(
                task.id, it["agent"] or "", it["owner"], task.status.state, task.context_id, task.status.timestamp
            )
            for it, task in tasks
        ]

    async def upload(self, file: files.Source, *, name: str = "", media_type: str = "") -> Part:
        """Keeps a file in Sova, and gives the link to it, which may be sent in any number of messages."""
        async with self._connect() as sova:
            return await files.upload(sova, file, name=name, media_type=media_type)

    async def download(self, file: files.FileRef, folder: str | os.PathLike[str] = ".") -> Path:
        """Saves a file that Sova keeps, such as one of a result's `urls`. It never overwrites."""
        async with self._connect() as sova:
            return await files.download(sova, file, folder)

    async def remove_file(self, file: files.FileRef) -> None:
        """Removes an upload, or a file of a result."""
        async with self._connect() as sova:
            await files.remove(sova, file)

    async def publish(self, topic: str, payload: object, *, content_type: str = "", id: str = "") -> Event:
        """Returns once the event is stored. `payload` is bytes, text, or any other value as JSON.

        The same `id` from the same caller is one event, even from another process.
        """
        content, usual_type = payload_of(payload)
        async with self._connect() as sova:
            return await events.publish(sova, topic, content, content_type or usual_type, id)

    def subscribe(self, *filters: str, **options: Unpack[Reading]) -> AsyncSubscription:
        """The events of the topics that match, like `sensors/+/alarm` or `sensors/#`, in order."""
        return AsyncSubscription(self._connect, filters, options)

    async def ack(self, event: Event) -> None:
        """Tells the event's group that it has been dealt with."""
        async with self._connect() as sova:
            await events.settle(sova, "ack", event)

    async def retry(self, event: Event) -> None:
        """Gives the event back to its group at once. That counts as an attempt."""
        async with self._connect() as sova:
            await events.settle(sova, "retry", event)

    def _connect(self) -> "_Connection":
        """The node is looked up each time, because it may have started or stopped since the last."""
        connections = self._connections or Client()
        sova = Sova(*self._location.for_now().locate()).over(connections, self._user)
        return _Connection(sova, None if self._connections else connections)


class _Connection:
    """Not a generator, which a loop that is shutting down would close at the same time as the stream that uses it."""

    def __init__(self, sova: Sova, own: Client | None) -> None:
        self._sova, self._own = sova, own

    async def __aenter__(self) -> Sova:
        return self._sova

    async def __aexit__(self, *_: object) -> None:
        if self._own:
            await self._own.close()


def _id(task: TaskRef) -> str:
    return task if isinstance(task, str) else task.id

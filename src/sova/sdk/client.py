"""Calls agents through a node, and uses its management API."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote, urlencode

from yarl import URL

from sova.model import json
from sova.model.content import Message
from sova.model.errors import (
    InvalidAgentResponse,
    NotFound,
    OutcomeUnknown,
    Overloaded,
    ShuttingDown,
    SovaError,
    Unreachable,
)
from sova.model.files import Upload
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES, Update
from sova.net import sse
from sova.net.compression import CODINGS
from sova.net.tls import ClientTls
from sova.protocols.a2a.wire import V10
from sova.protocols.a2a.wire.operation import Send
from sova.sdk.request import Answer, request

if TYPE_CHECKING:
    from sova.net.client import Client

T = TypeVar("T")

RECONNECT = 30.0
"""Seconds for which a broken stream is tried again, which is enough for Sova to restart."""
MAX_CONSIDERED = 50
"""Search results, of which the best may be only listed."""
_MAX_ANSWER = 2 * MAX_TASK_BYTES


class Sova:
    def __init__(self, url: str, key: str | None = None, tls: ClientTls | None = None) -> None:
        self.url, self._tls = url.rstrip("/"), tls
        self._credentials = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._headers = {
            "Content-Type": "application/json",
            "A2A-Version": V10.version,
            "Accept-Encoding": ", ".join(CODINGS),
        }
        self._connections: Client | None = None
        self.backlog = 0
        """Events of its stream that have arrived, and are yet to be read."""

    def over(self, connections: "Client", on_behalf_of: str = "") -> Self:
        """With connections that are kept, and that someone else closes. Otherwise each request has its own."""
        self._connections = connections
        if on_behalf_of:
            self._headers["Sova-On-Behalf-Of"] = on_behalf_of
        return self

    async def api(
        self, method: str, *path: str, body: Object | None = None, **query: str | int | list[str] | None
    ) -> Any:
        """One request to `/api`. Raises the error that Sova reported."""
        url = self._url("api", *path).with_query({name: it for name, it in query.items() if it is not None})
        with self._reaching(), await self._request(method, url, body, {}) as response:
            if "Sova-Version" not in response.headers:
                raise self._not_sova()
            data = await read_whole(response)
        return self._decode(data) if response.status != 204 else None

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        *path: str,
        headers: Mapping[str, str] = {},
        body: Upload | None = None,
        query: Mapping[str, str] = {},
    ) -> AsyncIterator[Answer]:
        """One request whose body or answer is streamed. Raises the error that Sova reported."""
        with (
            self._reaching(),
            await self._request(method, self._url(*path).with_query(query), body, headers) as response,
        ):
            yield response

    async def best(self, need: str) -> Object:
        """The search result for the best agent that Sova can call."""
        spoken = sorted(entry_points(group="sova.protocols").names)
        found = await self.api("GET", "search", q=need, protocol=spoken, limit=MAX_CONSIDERED)
        usable = [it for it in found["results"] if it["callable"]]
        if (best := next((it for it in usable if not it.get("weak")), None)) is None:
            why = f" ({found['note']})" if "note" in found else ""
            hint = f"the nearest is {usable[0]['name']!r}, which you can call by name" if usable else ""
            raise NotFound(f"no agent that Sova can call meets that need{why}; {hint or '`sova agents` lists them'}")
        return dict(best)

    async def tasks(
        self, agent: str | None, state: str | None, limit: int, *, dead: bool = False, count_to: int | None = 1
    ) -> tuple[list[Object], int]:
        """The latest, and how many there are in all. To count a million takes longer than all the rest."""
        tasks: list[Object] = []
        query: Object = {"agent": agent, "state": state and str(state), "dead": int(dead), "count_to": count_to}
        cursor = None
        while True:
            size = min(limit - len(tasks), 100)
            page = await self.api("GET", "tasks", limit=size, cursor=cursor, **query)
            tasks += page["tasks"]
            if not (cursor := page["cursor"]) or len(tasks) >= limit:
                return tasks, page["total"]

    def send(self, agent: str, message: Message) -> AsyncGenerator[Update, None]:
        """A bare message, or the task and then its updates until it pauses or finishes."""
        return self._stream(
            "POST", self._url("agents", agent, "message:stream"), V10.write_send(Send(message)), self._update
        )

    def watch(self, task_id: str) -> AsyncGenerator[Update, None]:
        """The task as it stands, then its updates until it finishes."""
        return self._stream("GET", self._url("api", "tasks", task_id, "events"), None, self._update)

    def _update(self, data: bytes) -> Update:
        if "error" in (item := self._decode(data)):
            raise _Reported(_error(item))
        return V10.read_update(item)

    async def topics(
        self,
        method: str,
        path: Sequence[str],
        query: Object,
        body: bytes | None = None,
        content_type: str = "application/json",
        *,
        patient: bool = False,
    ) -> bytes:
        """One request to `/topics`, which is sent again if it breaks off.

        A `patient` one is part of a subscription, and also waits for a node that is absent or busy.
        """
        url, give_up_at = self._topics_url(path, query), None
        while True:
            try:
                with self._reaching(), await self._request(method, url, body, {"Content-Type": content_type}) as answer:
                    self._decode(data := await read_whole(answer))
                    return data
            except (_NoNode, _Broken, ShuttingDown, Overloaded) as error:
                expected = isinstance(error, _Broken | ShuttingDown) or (give_up_at and isinstance(error, _NoNode))
                give_up_at = give_up_at or time.monotonic() + RECONNECT
                if not (patient or expected) or time.monotonic() > give_up_at:
                    raise
                await asyncio.sleep(0.25)

    def events(self, query: Object) -> AsyncGenerator[bytes, None]:
        """Each as JSON."""

        def checked(data: bytes) -> bytes:
            if data.startswith(b'{"error"'):
                raise _Reported(_error(self._decode(data)))
            return data

        return self._stream("GET", self._topics_url((), query), None, checked, endless=True)

    def _topics_url(self, path: Sequence[str], query: Object) -> URL:
        given = {name: it for name, it in query.items() if it is not None}
        text = urlencode(given, doseq=True, quote_via=quote, errors="surrogateescape")
        return URL(f"{self._url('topics', *path)}?{text}", encoded=True)

    async def _stream(
        self, method: str, url: URL, body: Object | None, read: Callable[[bytes], T], *, endless: bool = False
    ) -> AsyncGenerator[T, None]:
        """Resumes where it broke off. Repeating a send is safe, because Sova knows it by its message id."""
        last_id, give_up_at, answered = b"", None, endless
        passing = (_NoNode, _Broken, ShuttingDown, *((Overloaded,) if endless else ()))
        while True:
            try:
                headers = {"Last-Event-ID": last_id.decode()} if last_id else {}
                with self._reaching(), await self._request(method, url, body, headers) as response:
                    if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                        raise self._not_sova()
                    parser, answered = sse.Parser(_MAX_ANSWER), True
                    while chunk := await response.chunk():
                        arrived = parser.feed(chunk)
                        give_up_at, self.backlog = None, len(arrived)
                        for item in map(read, arrived):
                            self.backlog -= 1
                            try:
                                yield item
                            except GeneratorExit:
                                raise _Left from None
                        last_id = parser.last_id or last_id
                    if endless:
                        raise OutcomeUnknown("the stream was cut short")
                return
            except _Left:
                return
            except passing as error:
                # A node that crashed is absent next. One that breaks off twice unanswered is refusing this client.
                hopeless = isinstance(error, _NoNode if give_up_at is None else _Broken) and not answered
                give_up_at = give_up_at or time.monotonic() + RECONNECT
                if hopeless or time.monotonic() > give_up_at:
                    raise
                await asyncio.sleep(0.25)

    def _url(self, *path: str) -> URL:
        return URL(f"{URL(self.url)}/{'/'.join(quote(step, safe=':') for step in path)}", encoded=True)

    async def _request(
        self, method: str, url: URL, body: Object | Upload | bytes | None, headers: Mapping[str, str]
    ) -> Answer:
        headers = {**self._headers, **headers}
        response = await self._send(method, url, headers, json.encode(body) if isinstance(body, dict) else body)
        if response.status < 300:
            return response
        with response:
            data = await read_whole(response)
        try:
            raise _Reported(_error(json.decode_trusted(data)))
        except (ValueError, LookupError, TypeError):
            if response.status in (502, 503, 504):
                raise Unreachable(f"its proxy answers with HTTP status {response.status}") from None
            if response.status < 400:
                raise SovaError(f"{self.url} redirects; give --url the address that it leads to") from None
            raise self._not_sova(f"with HTTP status {response.status}") from None

    async def _send(self, method: str, url: URL, headers: dict[str, str], body: Upload | bytes | None) -> Answer:
        if self._connections is None:
            return await request(method, url, headers | self._credentials, body, self._tls)
        from sova.net.client import Route

        route = Route(lambda target: target.origin() == url.origin(), self._credentials, self._tls)
        return await self._connections.request(method, url, route, headers, body)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Tells trouble between here and Sova from the same trouble between Sova and an agent."""
        try:
            yield
        except _Reported as reported:
            raise reported.error from None
        except Unreachable as error:
            secure = isinstance(error.__cause__, ssl.SSLError)
            remedy = "a private authority needs --ca" if secure else "start it with `sova serve`, or give --url"
            raise _NoNode(f"cannot reach Sova at {self.url}: {error}; {remedy}") from None
        except OutcomeUnknown as error:
            raise _Broken(
                f"lost Sova at {self.url}: {error}; if it is running, it may need https, or a certificate in --cert"
            ) from None
        except InvalidAgentResponse:
            raise self._not_sova() from None

    def _decode(self, data: bytes) -> Object:
        with suppress(ValueError):
            if type(body := json.decode_trusted(data)) is dict:
                return body
        raise self._not_sova()

    def _not_sova(self, how: str = "in another way than Sova does") -> SovaError:
        return SovaError(f"{self.url} answers {how}; does --url lead to Sova?")


class _NoNode(Unreachable): ...


class _Broken(OutcomeUnknown): ...


class _Left(Exception):
    """The reader has gone. As an error, it closes the connection at once, while there is still a loop to do it."""


class _Reported(Exception):
    def __init__(self, error: SovaError) -> None:
        self.error = error


async def read_whole(answer: Answer) -> bytes:
    data = bytearray()
    while chunk := await answer.chunk():
        data += chunk
        if len(data) > _MAX_ANSWER:
            raise InvalidAgentResponse("the answer is longer than any of Sova's")
    return bytes(data)


def _error(body: Object) -> SovaError:
    error = body["error"]
    info = error["details"][0] if "details" in error else error
    return SovaError.named(info["reason"])(error["message"], task_id=info.get("metadata", {}).get("taskId", ""))

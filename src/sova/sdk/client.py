"""Calls agents through a node, and uses its management API."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self
from urllib.parse import quote

from yarl import URL

from sova.model import json
from sova.model.content import Message
from sova.model.errors import OutcomeUnknown, ShuttingDown, SovaError, Unreachable
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES, Update
from sova.net import sse
from sova.net.client import Client, Response, Route
from sova.protocols.a2a.wire import V10
from sova.protocols.a2a.wire.operation import Send

RECONNECT = 30.0
"""Seconds for which a broken stream is tried again, which is enough for Sova to restart."""
_MAX_ANSWER = 2 * MAX_TASK_BYTES


class Sova:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = url.rstrip("/")
        credentials = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        origin = URL(url).origin()
        self._route = Route(lambda target: target.origin() == origin, credentials)

    async def __aenter__(self) -> Self:
        self._client = Client()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def api(self, method: str, *path: str, body: Object | None = None, **query: str | int | None) -> Any:
        """One request to `/api`. Raises the error that Sova reported."""
        url = self._url("api", *path).with_query({name: it for name, it in query.items() if it is not None})
        with await self._request(method, url, body, {}) as response:
            data = await response.read(_MAX_ANSWER)
        return _decode(data) if data else None

    def send(self, agent: str, message: Message) -> AsyncIterator[Update]:
        """A bare message, or the task and then its updates until it pauses or finishes."""
        return self._stream("POST", self._url("agents", agent, "message:stream"), V10.write_send(Send(message)))

    def watch(self, task_id: str) -> AsyncIterator[Update]:
        """The task as it stands, then its updates until it finishes."""
        return self._stream("GET", self._url("api", "tasks", task_id, "events"), None)

    async def _stream(self, method: str, url: URL, body: Object | None) -> AsyncIterator[Update]:
        """Resumes where it broke off. Repeating a send is safe, because Sova knows it by its message id."""
        last_id, give_up_at = b"", None
        while True:
            try:
                headers = {"Last-Event-ID": last_id.decode()} if last_id else {}
                with await self._request(method, url, body, headers) as response:
                    parser = sse.Parser(_MAX_ANSWER)
                    while chunk := await response.chunk():
                        give_up_at = None
                        for data in parser.feed(chunk):
                            item = _decode(data)
                            if "error" in item:
                                raise _error(item)
                            yield V10.read_update(item)
                        last_id = parser.last_id or last_id
                return
            except (OutcomeUnknown, ShuttingDown, _NoNode) as error:
                if isinstance(error, _NoNode) and give_up_at is None:
                    raise
                give_up_at = give_up_at or time.monotonic() + RECONNECT
                if time.monotonic() > give_up_at:
                    raise
                await asyncio.sleep(0.25)

    def _url(self, *path: str) -> URL:
        return URL(f"{URL(self.url)}/{'/'.join(quote(step, safe=':') for step in path)}", encoded=True)

    async def _request(self, method: str, url: URL, body: Object | None, headers: Mapping[str, str]) -> Response:
        headers = {"Content-Type": "application/json", "A2A-Version": V10.version, **headers}
        try:
            response = await self._client.request(
                method, url, self._route, headers, None if body is None else json.encode(body)
            )
        except Unreachable as error:
            raise _NoNode(
                f"cannot reach Sova at {self.url}: {error}; start it with `sova serve`, or give --url"
            ) from None
        if response.status < 300:
            return response
        with response:
            try:
                raise _error(_decode(await response.read(_MAX_ANSWER)))
            except (LookupError, TypeError):
                raise SovaError(f"{self.url} answered with HTTP status {response.status}; is it Sova?") from None


class _NoNode(Unreachable): ...


def _decode(data: bytes) -> Any:
    try:
        return json.decode_trusted(data)
    except ValueError:
        raise SovaError("the answer is not JSON; does --url lead to Sova?") from None


def _error(body: Object) -> SovaError:
    error = body["error"]
    info = error["details"][0] if "details" in error else error
    return SovaError.named(info["reason"])(error["message"], task_id=info.get("metadata", {}).get("taskId", ""))

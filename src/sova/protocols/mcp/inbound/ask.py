"""One request, and the way back to its caller: plain JSON, until something must be sent ahead of the response."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sova.model import json
from sova.model.call import Caller
from sova.model.description import Skill
from sova.model.errors import InvalidParams, SovaError
from sova.model.ids import digest, new_id
from sova.model.json import Object
from sova.net import sse
from sova.net.asgi import Headers, HttpRequest
from sova.protocols.mcp.inbound.seals import seal, unseal
from sova.protocols.mcp.inbound.sessions import NO_ANSWER, Session
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import Client, RpcError, object_in
from sova.protocols.site import Site
from sova.telemetry import Access

WATCH_AFTER = 0.1
"""Seconds. Watching for a disconnect takes a task, which a quick call is spared."""
HEARTBEAT = 2.0
_REQUEST_CANCELLED = -32800
_SESSIONLESS = Client(rpc.HANDSHAKE[2])
"""The version to assume of a caller that names none."""


class Withdrawn(RpcError, reason="REQUEST_WITHDRAWN"):
    """In MCP, the caller canceled its request."""

    def __init__(self) -> None:
        super().__init__("the request was canceled", _REQUEST_CANCELLED)


class Ask:
    """`async with` it around a wait: the caller is kept alive, and Withdrawn is raised if it cancels or leaves."""

    id: Any = None
    method = ""
    params: Object
    caller: Caller
    client = _SESSIONLESS
    session: Session | None = None
    stateless = False
    takes_tasks = False
    cancelled = False
    """The caller wants the work stopped, and has not just lost its connection."""
    taken = False
    """It has been understood, and its agent and session are known."""
    skills: Sequence[Skill] = ()
    """Those of the MCP server that it is for."""
    response: Object | None = None
    gone = False
    _withdrawn = False
    _scope: asyncio.Timeout | None = None
    _watch: asyncio.TimerHandle | asyncio.Task[None]

    def __init__(self, site: Site, request: HttpRequest, agent: str, access: Access) -> None:
        self.site, self.request, self.agent, self.access = site, request, agent, access
        self.server_info = rpc.own_info()

    @property
    def streams(self) -> bool:
        return "text/event-stream" in self.request.headers.get("accept", "")

    @property
    def can_be_asked(self) -> bool:
        return self.stateless or (self.session is not None and self.streams)

    @property
    def progress_token(self) -> Any:
        return object_in(self.params, "_meta").get("progressToken")

    @contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile its session can cancel it."""
        running = self.session.running if self.session else {}
        running[self.id] = self.cancel
        try:
            yield
        finally:
            running.pop(self.id, None)

    async def __aenter__(self) -> None:
        if self._withdrawn:
            raise self.request.lapse or Withdrawn
        self._scope = await asyncio.timeout(None).__aenter__()
        self._watch = asyncio.get_running_loop().call_later(WATCH_AFTER, self._start_watching)

    async def __aexit__(self, *failure: Any) -> None:
        scope, self._scope = self._scope, None
        assert scope is not None
        self._watch.cancel()
        try:
            await scope.__aexit__(*failure)
        except TimeoutError:
            raise self.request.lapse or Withdrawn from None

    def _start_watching(self) -> None:
        self._watch = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        while not self.gone:
            try:
                async with asyncio.timeout(HEARTBEAT):
                    await self.request.disconnected()
                self._on_gone()
            except TimeoutError:
                try:
                    await self._write(sse.KEEP_ALIVE)
                except SovaError:  # Its credential has lapsed, which ends the wait and not the work.
                    self.withdraw()
                    return

    def _on_gone(self) -> None:
        """To leave is how a stateless caller cancels, unless its Idempotency-Key says that it means to come back."""
        self.gone = True
        self.cancelled |= self.stateless and "idempotency-key" not in self.request.headers
        self.withdraw()

    def cancel(self) -> None:
        self.cancelled = True
        self.withdraw()

    def withdraw(self) -> None:
        if self._scope is not None and not self._withdrawn:
            self._scope.reschedule(0)
        self._withdrawn = True

    async def send(self, messages: Iterable[Object]) -> None:
        """Ahead of the response, if the caller takes a stream."""
        if data := b"".join(sse.data_frame(json.encode(it)) for it in messages):
            await self._write(data)

    async def open_stream(self) -> None:
        await self._write(sse.KEEP_ALIVE)

    async def _write(self, data: bytes, *, more: bool = True) -> None:
        if self.streams and not self.gone:
            if not self.request.status:
                await self.request.start_stream()
            try:
                await self.request.write(data, more=more)
            except TimeoutError:
                self._on_gone()

    async def respond(self, response: Object | None, status: int = 200, headers: Headers = ()) -> None:
        body = json.encode(response) if response else b""
        if not self.request.status:
            await self.request.respond(status, body, headers=headers)
        else:
            await self._write(body and sse.data_frame(body), more=False)

    async def answers(self, questions: Object) -> Object:
        """Asks a caller of the handshake era. A question that gets no answer gets a failure."""
        session, answers = self.session, dict.fromkeys(questions, NO_ANSWER)
        if session is None or not self.streams or not session.asks:
            return answers
        with suppress(TimeoutError):
            async with asyncio.timeout(rpc.QUESTION_LIFE):
                for key, question in questions.items():
                    answers[key] = await self._answer(session, object_in(question))
                    if "error" in answers[key]:
                        break
        return answers

    async def _answer(self, session: Session, question: Object) -> Object:
        name, params = new_id(), object_in(question, "params")
        if params.get("mode") == "url":
            params = {"elicitationId": name} | params
        answer = session.answers[name] = asyncio.Future[Object]()
        try:
            await self.send([rpc.request(name, str(question.get("method")), params)])
            return await answer
        finally:
            del session.answers[name]

    def input_required(self, questions: Object, state: list[Any]) -> Object:
        """Asks a stateless caller. `state` comes back only with this owner's retry of this very request."""
        return rpc.input_required(questions, seal(self.site.vault, state, *self._binding(), life=rpc.QUESTION_LIFE))

    def state(self) -> list[Any] | None:
        """What `input_required` was given, if this is a retry."""
        if (token := self.params.get("requestState")) is None:
            return None
        state: list[Any] | None = unseal(self.site.vault, token, *self._binding())
        if state is None:
            raise InvalidParams("the `requestState` has expired, or was not given for this request")
        return state

    def _binding(self) -> tuple[str, ...]:
        params = self.params
        salient = json.encode_sorted([params.get("name"), params.get("uri"), params.get("arguments") or {}])
        return "request", self.caller.owner, self.agent, self.method, digest(content=salient).hex()

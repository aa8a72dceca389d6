"""One caller's session with a server, or its process: many requests on one channel.

A server of the handshake era asks a question with a request of its own. The session then holds the call open and
gives the question as a result. The retry that bears the answer takes the call up again.
"""

import asyncio
import itertools
import time
from abc import abstractmethod
from contextlib import suppress
from typing import Any

from sova.background import Background
from sova.model import errors
from sova.model.errors import SovaError
from sova.model.ids import new_id
from sova.model.json import Object
from sova.protocols.mcp.outbound.inbox import Call, Inbox
from sova.protocols.mcp.outbound.link import Frames, Link, SessionGone, addressed, read_server
from sova.protocols.mcp.wire import rpc, subscriptions
from sova.protocols.mcp.wire.rpc import Client, RpcError, object_in

MAX_HELD = 256
"""Calls that wait for an answer. One more cancels the oldest."""
MAX_POSTS = 256
"""Messages under way to the server, past which its own requests get no reply. Over HTTP each takes a connection."""
_OPENING = ("initialize", "server/discover")


class Session(Link):
    def __init__(self, background: Background) -> None:
        super().__init__()
        self._background = background
        self._handshake = False
        self._numbers = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._held: dict[str, Call] = {}
        self._listeners: list[Inbox] = []
        self._mailbox: Inbox | None = None
        """For a caller with a session of its own: all that belongs to no call, whether or not it is listening yet."""
        self._level = ""
        self._subscribed: set[str] = set()
        self._posts: set[asyncio.Task[None]] = set()

    @abstractmethod
    def _send(self, message: Object, call: Call) -> None:
        """What comes back is given to `_receive`, and a failure to the call."""

    async def initialize(self, client: Client) -> None:
        self._handshake, self._mailbox = True, Inbox() if client.session else None
        wanted = client.version if client.version in rpc.HANDSHAKE else rpc.HANDSHAKE[0]
        hello = {"protocolVersion": wanted, "capabilities": client.capabilities}
        try:
            greeting = await self.result("initialize", hello | {"clientInfo": client.info or rpc.own_info()})
        except RpcError:
            self._handshake = False
            raise
        if (agreed := greeting.get("protocolVersion")) not in rpc.HANDSHAKE:
            raise errors.InvalidAgentResponse("it names no version of MCP that Sova speaks")
        self.server = read_server(greeting, agreed, object_in(greeting, "serverInfo"))
        await self.tell(rpc.notification("notifications/initialized", {}))

    @property
    def attached(self) -> bool:
        return bool(self._listeners or self._held)

    def request(self, method: str, params: Object, client: Client, hold: str = "") -> Frames:
        if method == rpc.LISTEN and self._handshake:
            return self._listen(object_in(params, "notifications"), client)
        return self._request(method, params, client, hold)

    async def _request(self, method: str, params: Object, client: Client, hold: str) -> Frames:
        call = None
        self.busy += 1
        try:
            if self._handshake and "requestState" in params:
                call = self._take_up(params["requestState"])
                await self._pass_answers(call, object_in(params, "inputResponses"))
            else:
                await self._lower_level(client)
                call = self._start(method, params, client)
            while True:
                frames, response = ([], None) if call.questions else self._sorted(await call.take(), call, client)
                if response is not None and "result" in response:
                    self._remember(method, params)
                if response is not None or call.questions:
                    break
                if frames:
                    yield frames
            response = response or self._hold(call, hold or new_id())
        finally:
            self.busy -= 1
            self.used_at = time.monotonic()
            if call is not None and call.held_at is None:
                self._finish(call)
        yield [*frames, response]

    def _start(self, method: str, params: Object, client: Client) -> Call:
        if self.ended:
            raise SessionGone("its session has ended")
        call = Call(next(self._numbers), method)
        self._send(rpc.request(call.id, method, addressed(params, call.id, None if self._handshake else client)), call)
        self._calls[call.id] = call
        return call

    def _sorted(self, messages: list[Object], call: Call, client: Client) -> tuple[list[Object], Object | None]:
        """The notifications for the caller, and the response. Questions go to the call."""
        notifications, response = [], None
        for message in messages:
            if "method" not in message:
                response = message
            elif "id" in message:
                call.questions[f"question-{next(self._numbers)}"] = message
            elif message["method"] != rpc.LOG or client.session or _is_wanted(message, client.level):
                notifications.append(message)
        return notifications, response

    def _hold(self, call: Call, name: str) -> Object:
        if len(self._held) >= MAX_HELD:
            self.release(next(iter(self._held)))
        self._held[name], call.held_at = call, time.monotonic()
        asked = {key: {"method": it["method"], "params": object_in(it, "params")} for key, it in call.questions.items()}
        return {"result": rpc.input_required(asked, name)}

    def _take_up(self, name: Any) -> Call:
        if (call := self._held.pop(str(name), None)) is None:
            raise errors.AgentLost("the server no longer waits for this answer; call it again")
        call.held_at = None
        return call

    async def _pass_answers(self, call: Call, answers: Object) -> None:
        for key in [it for it in call.questions if type(answers.get(it)) is dict]:
            try:
                await self.tell(rpc.response(call.questions.pop(key)["id"], answers[key]))
            except SovaError as error:
                raise errors.AgentLost(f"the server did not take the answer: {error}") from None

    def release(self, hold: str) -> None:
        if call := self._held.pop(hold, None):
            self._finish(call)

    def sweep(self, *, now: float) -> None:
        for name in [name for name, it in self._held.items() if now - (it.held_at or now) > rpc.QUESTION_LIFE]:
            self.release(name)

    def _finish(self, call: Call) -> None:
        del self._calls[call.id]
        if call.reader is not None:
            call.reader.cancel()
        if call.answered:
            for question in call.questions.values():  # They were another call's.
                self._receive(question)
            return
        if call.method not in _OPENING:
            self._post(rpc.notification(rpc.CANCELLED, {"requestId": call.id}))
        for question in call.questions.values():
            self._post(rpc.response(question["id"], rpc.failed("the call was canceled")))

    def _post(self, message: Object) -> None:
        if not self.ended:
            self._posts.add(post := self._background.spawn(self.tell(message)))
            post.add_done_callback(self._posts.discard)

    def _reply(self, question: Object, outcome: Object) -> None:
        if len(self._posts) < MAX_POSTS:
            self._post(rpc.response(question["id"], outcome))

    def _receive(self, message: Object, related: Call | None = None) -> None:
        """`related` is the call on whose response the message came."""
        method, params = message.get("method"), object_in(message, "params")
        if "method" not in message:
            if (call := related or self._call(message.get("id"))) and not call.answered:
                call.answered = call.put(message)
        elif type(method) is not str:
            return
        elif "id" in message:
            self._route_question(message, related)
        elif method == rpc.PROGRESS or rpc.SUBSCRIPTION in object_in(params, "_meta"):
            if call := self._call(params.get("progressToken", object_in(params, "_meta").get(rpc.SUBSCRIPTION))):
                call.put(message)
        elif method == rpc.LOG and (call := related or next(iter(self._askable(held=False)), None)):
            call.put(message)
        else:
            for inbox in [self._mailbox] if self._mailbox else self._listeners:
                inbox.put(message)

    def _route_question(self, question: Object, related: Call | None) -> None:
        if question["method"] == "ping":
            self._reply(question, {})
            return
        calls = [related] if related and related.method in rpc.MAY_ASK else self._askable(held=False)
        problem = "no caller is there to be asked"
        inbox: Inbox | None
        if len(calls) > 1 and question["method"] != "roots/list":  # A guess could get one task's yes for another.
            inbox = self._mailbox if self._listeners else None
            problem = "several calls are open, and nothing says which one this is about; make them one at a time"
        else:
            inbox = next(iter(calls), None) or self._mailbox or next(iter(self._askable(held=True)), None)
        if not (self._handshake and inbox and inbox.put(question)):
            self._reply(question, rpc.failed(problem))

    def _call(self, request_id: Any) -> Call | None:
        return self._calls.get(request_id) if type(request_id) is int else None

    def _askable(self, *, held: bool) -> list[Call]:
        """Latest first. Standard output does not say which one a message is about, but all are one caller's."""
        calls = (it for it in reversed(self._calls.values()) if it.method in rpc.MAY_ASK and not it.answered)
        return [it for it in calls if (it.held_at is not None) == held]

    async def _listen(self, wanted: Object, client: Client) -> Frames:
        inbox = self._mailbox or Inbox()
        self._listeners.append(inbox)
        try:
            if self.ended:
                raise SessionGone("its session has ended")
            await self._lower_level(client)
            agreed = subscriptions.offered(wanted, self.server.capabilities)
            for uri in set(agreed.get(subscriptions.RESOURCES, ())) - self._subscribed:
                try:
                    await self.result("resources/subscribe", {"uri": uri})
                except RpcError:
                    agreed[subscriptions.RESOURCES].remove(uri)
            yield [rpc.notification(rpc.ACKNOWLEDGED, {"notifications": agreed})]
            while True:
                messages = await inbox.take()
                if frames := [it for it in messages if self._mailbox or subscriptions.covers(agreed, it)]:
                    yield frames
        finally:
            self._listeners.remove(inbox)
            self.used_at = time.monotonic()

    async def _lower_level(self, client: Client) -> None:
        """A session has one level, so it is the lowest that has been asked for."""
        wanted = client.level in rpc.LEVELS and (not self._level or _rank(client.level) < _rank(self._level))
        if wanted and self._handshake and "logging" in self.server.capabilities:
            with suppress(RpcError):
                await self.result("logging/setLevel", {"level": client.level})

    def _remember(self, method: str, params: Object) -> None:
        if method == "logging/setLevel":
            self._level = params["level"]
        elif method == "resources/subscribe" and len(self._subscribed) < subscriptions.MAX_RESOURCES:
            self._subscribed.add(params["uri"])
        elif method == "resources/unsubscribe":
            self._subscribed.discard(params["uri"])

    def _end(self, error: SovaError) -> None:
        self.ended = True
        for inbox in (*self._calls.values(), *self._listeners):
            inbox.fail(error)

    async def close(self) -> None:
        self._end(errors.OutcomeUnknown("the session with the server was ended"))
        for task in filter(None, (*self._posts, *(it.reader for it in self._calls.values()))):
            task.cancel()


def _rank(level: Any) -> int:
    return rpc.LEVELS.index(level) if level in rpc.LEVELS else len(rpc.LEVELS)


def _is_wanted(log: Object, level: str) -> bool:
    return bool(level) and _rank(object_in(log, "params").get("level")) >= _rank(level)

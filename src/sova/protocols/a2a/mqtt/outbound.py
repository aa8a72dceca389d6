"""An agent, or a pool of them, behind a broker."""

import asyncio
import random
import secrets
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.model import errors, json
from sova.model.content import Request
from sova.model.description import Description, Interface
from sova.model.errors import OutcomeUnknown, SovaError, Unreachable
from sova.model.ids import digest
from sova.model.json import Object
from sova.model.settings import BadSetting, Duration, Settings
from sova.model.task import StatusUpdate, Task
from sova.net.client import Route
from sova.net.mqtt import ID, Message
from sova.protocols.a2a.mqtt import wire
from sova.protocols.a2a.mqtt.hub import Ear, Hub
from sova.protocols.a2a.mqtt.turn import Thread, read_reply
from sova.protocols.a2a.mqtt.wire import Spot
from sova.protocols.a2a.outbound.credentials import credentials, require_none
from sova.protocols.a2a.wire import V10
from sova.protocols.a2a.wire.card import read_card
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.mqtt import AUTHORIZATION
from sova.protocols.upstream import discreet
from sova.security.identity.shown import remember

BACKOFFS = (1 / 15, 2 / 15, 0)
"""After each try, as shares of `first_reply`. By default they are the profile's one and two seconds."""
CARD_PATIENCE = 0.5
"""Seconds for a broker that sends retained messages a moment after it has confirmed the subscription."""
QUIET = 1.0
"""Seconds without a reply after which a task that was taken up again is asked after."""


class MqttOptions(Settings, frozen=True, kw_only=True):
    username: str = ""
    """The name with which Sova logs in at the agent's broker. At the broker of `mqtt.url` it defaults to that login."""
    password: str = ""
    """The password for `username`."""
    requester: str = ""
    """Sova's id in its reply topics: by default its username, or `sova`. For another Sova, the name of your key
    there."""
    first_reply: Duration = Duration(15)
    """The wait for a first reply, for each of three tries."""
    stall: Duration = Duration(30)
    """The silence in a stream after which Sova asks with GetTask."""

    def __post_init__(self) -> None:
        if self.requester and not ID.fullmatch(self.requester):
            raise BadSetting(("requester",), "use only letters, digits and . _ -")
        if self.password and not self.username:
            raise BadSetting(("password",), "give a `username` too")


class MqttEndpoint(Endpoint):
    names_tasks = True

    def __init__(
        self,
        hub: Hub,
        spot: Spot,
        requester: str,
        route: Route,
        settings: AgentSettings,
        described: Description | None,
    ) -> None:
        self._hub, self._spot, self._route = hub, spot, route
        self._timeouts, self._options = settings.timeouts, MqttOptions.read(settings.options)
        self._trusted = bool(settings.replicas)
        self._place, self._reply_topic = hub.place(spot), hub.reply_topic(spot, requester)
        self._url = f"{hub.broker.login.url}/{spot.path}"
        self.presence = self._place.presence
        if spot.pooled and described is None:  # A pool has no card.
            way = Interface(self._url, "a2a", wire.BINDING, "1.0")
            described = Description(spot.name, streams=True, interfaces=[way])
        self._given, self._about, self._card = described is not None, described, b""
        self._threads: dict[str, Thread] = {}

    async def describe(self) -> Description:
        hub, place = self._hub, self._place
        hub.start()
        await hub.broker.reached()
        if not (place.told.is_set() or self._spot.pooled):
            await hub.broker.caught_up()
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._given else CARD_PATIENCE):
                    await place.told.wait()
        if place.is_own:
            raise Unreachable("it is an agent that this Sova itself serves on the broker")
        if place.presence.here is False:
            raise Unreachable(place.presence.problem)
        if not self._given and place.card != self._card:
            try:
                self._about = replace(read_card(json.decode(place.card))[0], original=place.card)
            except errors.CallerFault as error:
                raise errors.NothingThere(f"its card cannot be used: {error}") from None
            self._card = place.card
        if self._about is None:
            raise errors.NothingThere(
                "it has no card on the broker; check its URL and the ACL, or give a `description`"
            )
        return self._about

    async def send(self, request: Request, errand: Errand) -> Reports:
        if self._about is None or not self._place.presence.here:
            await self._meet()
        follow_up, options = bool(request.message.task_id), self._options
        thread = self._begin(request.message.task_id or _uuid("task", errand.task_id), answering=follow_up)
        thread.streams = streams = bool(self._about and self._about.streams)
        operation = Operation.STREAM if streams else Operation.SEND
        ask = await self._asker(thread, operation, _written(request, thread, errand), _properties(request))
        with self._hub.listening(thread.id, self._place) as ear:
            try:
                replies = await self._deliver(ear, ask, repeatable=not (follow_up or self._spot.pooled))
                if follow_up:  # A late copy of the question must not pass for the next one.
                    thread.followed = ear.tries[0]
                while replies:
                    reports, error = thread.take(replies, pooled=self._spot.pooled)
                    thread.heard_at = time.monotonic()
                    if reports:
                        thread.streams = thread.streams or type(reports[-1]) is not Task
                        yield reports
                    if error is not None:
                        raise self._retold(error, may_have_acted=thread.opened or len(ear.tries) > 1)
                    if thread.ended or (thread.opened and not thread.streams):
                        return
                    replies = await ear.next(options.stall)
                raise OutcomeUnknown("the agent left its broker" if ear.deserted else "the agent's replies stopped")
            finally:
                self._leave(thread)

    async def _meet(self) -> None:
        try:
            async with asyncio.timeout(self._timeouts.connect):
                await self.describe()
        except TimeoutError:
            raise Unreachable("its broker does not answer") from None

    async def _deliver(self, ear: Ear, ask: Callable[[Ear], Message], *, repeatable: bool) -> list[Message]:
        """The first replies. An agent knows a retry only by its task id, and only for as long as it has not left.

        So an answer to a question is never sent again, nor a request that another member of a pool might take.
        """
        for attempt, backoff in enumerate(BACKOFFS):
            if not attempt or (repeatable and self._place.presence.here):
                await self._publish(ask(ear), first=not attempt)
            if replies := await ear.next(self._options.first_reply * (1 + backoff * random.uniform(0.8, 1.2))):
                return replies
            if ear.deserted:
                raise OutcomeUnknown("the agent left its broker before it answered")
        raise OutcomeUnknown("the agent did not answer")

    async def _publish(self, request: Message, *, first: bool) -> None:
        """Raises only if the agent certainly has no try of the request."""
        post = self._hub.broker.post(request, resend=False)
        try:
            async with asyncio.timeout(self._timeouts.connect):
                if not await post.taken:
                    raise Unreachable("nothing subscribes to its requests")
        except TimeoutError:
            if first and not post.sent:
                raise Unreachable("its broker does not answer") from None
        except OutcomeUnknown:
            return
        except SovaError:
            if first:
                raise

    async def watch(self, task_id: str) -> Reports:
        """The session has kept the task's replies, so this goes on with those, and asks only when they stall."""
        self._hub.start()
        thread, place = self._thread(task_id), self._place
        if thread.ended or not thread.streams:
            yield [await self._ask(thread, Operation.GET)]
            return
        with self._hub.listening(thread.id, place) as ear:
            try:
                while True:
                    replies = await ear.next(QUIET if place.keeps_tasks else self._timeouts.reconnect / 4)
                    reports, error = thread.take(replies, pooled=False)
                    if replies and error is None:
                        thread.heard_at = time.monotonic()
                        # The last moments of a stream are lost in a crash, which only the whole task makes good.
                        whole = await self._snapshot(thread) if thread.ended else None
                        yield [whole] if whole else reports
                    elif whole := await self._snapshot(thread):
                        thread.streams = False
                        yield [whole]
                    elif error is not None:
                        raise self._retold(error, may_have_acted=True)
                    else:
                        self._require_alive(thread)
                        yield []
                    if thread.ended or not thread.streams:
                        return
            finally:
                self._leave(thread)

    async def _snapshot(self, thread: Thread) -> Task | None:
        """The stock responder keeps no tasks, and refuses GetTask as a message without an id."""
        if self._place.keeps_tasks:
            try:
                return await self._ask(thread, Operation.GET)
            except (errors.UnknownMethod, errors.InvalidRequest, errors.InvalidParams, errors.Unsupported):
                self._place.keeps_tasks = False
            except OutcomeUnknown:
                return None
            except SovaError:
                if not thread.ended:
                    raise
        return None

    def _require_alive(self, thread: Thread) -> None:
        place = self._place
        if thread.departures != place.departures and not place.keeps_tasks:
            raise errors.AgentLost("the agent left its broker, and cannot be asked after its tasks")
        if place.presence.here is False:
            raise Unreachable(place.presence.problem)
        if time.monotonic() - thread.heard_at > self._timeouts.answer:
            raise errors.AgentLost(f"the agent said nothing for {self._timeouts.answer:g} seconds, and cannot be asked")

    async def cancel(self, task_id: str) -> Task:
        thread = self._thread(task_id)
        try:
            task = await self._ask(thread, Operation.CANCEL)
        except errors.InvalidParams:  # The stock responder's word for it.
            raise errors.TaskNotFound("the agent does not know the task") from None
        finally:
            self._hub.forget(thread.id)
        return task

    async def _ask(self, thread: Thread, operation: Operation) -> Task:
        if not self._hub.broker.connected:
            await self._meet()
        ask = await self._asker(thread, operation, V10.write_task_id(thread.id), {})
        with self._hub.listening(secrets.token_hex(8), self._place) as ear:
            await self._publish(ask(ear), first=True)
            if not (replies := await ear.next(min(self._options.first_reply, self._timeouts.reconnect / 4))):
                raise OutcomeUnknown("the agent did not answer")
            try:
                answer = thread.named(read_reply(replies[0]))
            except SovaError as error:
                raise self._retold(error, may_have_acted=False) from None
        if isinstance(answer, StatusUpdate):
            return Task(answer.status, answer.task_id, answer.context_id)
        if not isinstance(answer, Task):
            raise errors.InvalidAgentResponse("the agent's answer is not a task")
        return answer

    async def _asker(
        self, thread: Thread, operation: Operation, params: Object, properties: dict[str, str]
    ) -> Callable[[Ear], Message]:
        """Each try has its own Correlation Data, and expires before Sova gives up on it."""
        spot = self._spot._replace(name=thread.responder, pooled=False) if thread.responder else self._spot
        payload = json.encode({"jsonrpc": "2.0", "id": 1, "method": V10.methods[operation], "params": params})
        properties |= await self._credentials()
        expiry = int(self._options.first_reply) + 2
        return lambda ear: Message(spot.requests, payload, properties, self._reply_topic, ear.correlation(), "", expiry)

    async def _credentials(self) -> dict[str, str]:
        if not self._trusted:
            return {}
        if not self._hub.broker.login.url.confidential:
            require_none(self._route, "use mqtts://")
            return {}
        shown = await credentials(self._route)
        return {AUTHORIZATION if it.lower() == "authorization" else it.lower(): value for it, value in shown.items()}

    def _retold(self, error: SovaError, *, may_have_acted: bool) -> SovaError:
        kind = OutcomeUnknown if may_have_acted and isinstance(error, errors.Unavailable) else type(error)
        return kind(discreet(str(error), [self._url], self._route))

    def _begin(self, name: str, *, answering: bool) -> Thread:
        before = self._thread(name)
        thread = Thread(before.id, self._place.departures, time.monotonic(), before.member, before.responder)
        thread.answering = answering
        return remember(self._threads, thread.id, thread)

    def _thread(self, name: str) -> Thread:
        task_id, _, member = name.partition("@")
        if task_id not in self._threads:
            fresh = Thread(task_id, self._place.departures, time.monotonic(), member, member, opened=True)
            remember(self._threads, task_id, fresh)
        return self._threads[task_id]

    def _leave(self, thread: Thread) -> None:
        if not thread.ended and thread.streams and thread.opened:
            self._hub.expect(thread.id)
        elif thread.ended and thread.responder == thread.member:  # Otherwise it was handed over.
            self._threads.pop(thread.id, None)


def _uuid(*names: str) -> str:
    """In the form that the profile demands, and the same after a restart."""
    return str(uuid.UUID(bytes=digest("mqtt", *names), version=4))


def _written(request: Request, thread: Thread, errand: Errand) -> Object:
    message = replace(
        request.message,
        task_id=thread.id,
        context_id=request.message.context_id or _uuid("context", errand.task_id),
        reference_task_ids=[it.partition("@")[0] for it in request.message.reference_task_ids],
    )
    at_once = not (thread.streams or thread.answering)
    options = Options(request.accepted_output_modes, None, at_once, None, request.unknown_options)
    wanted = at_once or request.accepted_output_modes or request.unknown_options
    return V10.write_send(Send(message, options if wanted else None, request.metadata, request.unknown))


def _properties(request: Request) -> dict[str, str]:
    return dict(request.trace or ()) | ({"a2a-extensions": ",".join(request.extensions)} if request.extensions else {})

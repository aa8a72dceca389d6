"""A connection to a broker that comes back by itself, with its subscriptions and whatever was left to publish."""

import asyncio
import logging
import random
import secrets
import ssl
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sova.background import Background
from sova.model.errors import InvalidParams, OutcomeUnknown, Overloaded, SovaError, TooLarge, Unreachable
from sova.net.mqtt.inbox import Handler, Inbox
from sova.net.mqtt.message import MAX_PAYLOAD, Message, is_text, is_topic, matches, unshared
from sova.net.mqtt.settings import MISSING, Login, MqttSettings, is_installed
from sova.net.tls import ClientTls

if TYPE_CHECKING:
    from sova.net.mqtt.link import Answer, Link

__all__ = ["Broker", "Handler", "Refused"]
log = logging.getLogger(__name__)

CONNECT_TIMEOUT = 10.0
PATIENCE = 30.0
"""Seconds for the broker to take a message."""
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5.0
TICK = 2.0
FAREWELL = 1.0
MAX_HELD, MAX_BYTES_HELD = 16_384, 64 * 1024 * 1024
"""Of messages that the broker has yet to take."""
_NO_SUBSCRIBER, _PACKET_TOO_LARGE = 0x10, 0x95


class Refused(Unreachable):
    """By the broker, so trying again is unlikely to help."""


class _Subscription(NamedTuple):
    handler: Handler
    retained: bool
    durable: bool
    own: bool


@dataclass(slots=True)
class Post:
    message: Message
    size: int
    resend: bool
    taken: asyncio.Future[bool]
    """Whether anyone subscribes to it, as far as the broker says. Cancel it to withdraw the message."""
    sent: bool = False


class Broker:
    def __init__(
        self,
        login: Login,
        client_id: str,
        *,
        session: float = 0,
        vet: Callable[[str, int], Awaitable[str]] | None = None,
        quiet: bool = False,
    ) -> None:
        """`session` is for how many seconds the broker keeps messages for this `client_id` while it is away.

        `vet` is `Client.vetted_address`, for a broker that the operator did not name.
        """
        self.login, self.client_id = login, client_id
        self.will: Message | None = None
        """It takes effect with the next connection."""
        self.on_change: list[Callable[[], None]] = []
        """Called when `connected` has changed."""
        self.otherwise: Handler | None = None
        """For a message that the session kept, from a subscription that has not been made again."""
        self.problem = ""
        """Why there is no connection, without the broker's address. Empty until the first attempt has failed."""
        self._session, self._vet, self._quiet = session, vet, quiet
        self._loop, self._background = asyncio.get_running_loop(), Background()
        self._link: Link | None = None
        self._aside: asyncio.Task[None] | None = None
        """Keeps a connection that only publishes, for the answers that were owed when the session moved on."""
        self._closing = False
        self._attempted = asyncio.Event()
        self._subscriptions: dict[str, _Subscription] = {}
        self._wild: dict[str, Handler] = {}
        self._inbox = Inbox(self._handlers)
        self._waiting: deque[Post] = deque()
        self._flying: dict[int, Post] = {}
        self._asked: dict[int, str | asyncio.Future[None]] = {}
        self._bytes = 0

    @classmethod
    def serving(cls, settings: MqttSettings) -> Self:
        return cls(settings, settings.client_id, session=settings.session)

    @property
    def settings(self) -> MqttSettings:
        """Only the broker on which Sova serves has them."""
        assert isinstance(self.login, MqttSettings)
        return self.login

    @property
    def connected(self) -> bool:
        return self._link is not None and self._aside is None

    @property
    def stands_aside(self) -> bool:
        """Its turn at the session has ended."""
        return self._aside is not None

    @property
    def resumed(self) -> bool:
        """The broker had kept the session, so nothing was missed before this connection."""
        return self._link is not None and self._link.resumed

    def start(self) -> None:
        """Returns at once. Subscribe first: what the session kept arrives at once, and is dropped if none wants it."""
        self._background.spawn(self._stay_connected())

    def share(self, lead: Callable[[Callable[[], Awaitable[None]]], Coroutine[Any, Any, None]]) -> None:
        """In place of `start`, where nodes take turns at one session. It is connected while `lead` runs its work."""
        self._background.spawn(lead(self._take_turn))

    async def _take_turn(self) -> None:
        if self._aside is not None:
            self._aside.cancel()
            await asyncio.wait([self._aside])
            self._aside = None
        try:
            await self._stay_connected()
        finally:
            if not self._closing:
                self._aside = self._background.spawn(self._stay_connected())

    def subscribe(
        self, pattern: str, handler: Handler, *, retained: bool = False, durable: bool = True, own: bool = True
    ) -> None:
        """Handlers start in the order of arrival, and run side by side.

        A message is acknowledged when its handler returns, so return once it is durable, and soon: only a few may be
        unacknowledged. If the handler raises Unavailable it is called again later. It must expect `oversized`, and a
        message that it has seen before a restart. `retained` asks for retained messages at each connection,
        `durable` for QoS 1, and `own` for those that this very connection publishes.
        """
        self._subscriptions[pattern] = _Subscription(handler, retained, durable, own)
        if "+" in pattern or "#" in pattern or unshared(pattern) != pattern:
            self._wild[pattern] = handler
        if self._link and self.connected:
            self._subscribe(self._link, pattern)

    def unsubscribe(self, pattern: str) -> None:
        self._wild.pop(pattern, None)
        if self._subscriptions.pop(pattern, None) and self._link:
            self._link.unsubscribe(pattern)

    async def reached(self) -> None:
        """Waits for the first attempt to connect. Raises Unreachable if there is no connection now."""
        await self._attempted.wait()
        if not self._link:
            raise Unreachable(f"its broker is away: {self.problem}")

    async def caught_up(self) -> None:
        """Returns when the broker has dealt with all that was sent so far, or the connection has broken."""
        if self._link:
            self._asked[self._link.unsubscribe("sova/nothing")] = answered = self._loop.create_future()
            await answered

    async def settled(self) -> bool:
        """Whether the broker has had the acknowledgement of all that it sent before this call. It waits for that."""
        link = self._link
        await self.caught_up()
        await self._inbox.worked_off()
        await self.caught_up()
        return self.connected and self._link is link and not self._inbox.paused

    async def publish(self, message: Message, *, patience: float = PATIENCE) -> bool:
        """With QoS 1, across reconnections. Returns False if the broker says that nobody subscribes.

        Raises Unavailable if the broker certainly does not have it, and OutcomeUnknown if it may.
        """
        post = self.post(message)
        try:
            async with asyncio.timeout(patience):
                return await post.taken
        except TimeoutError:
            if post.sent:
                raise OutcomeUnknown("the broker did not acknowledge the message") from None
            raise Unreachable(f"the broker is away: {self.problem or 'it is slow'}") from None

    def post(self, message: Message, *, resend: bool = True) -> Post:
        """Like `publish`, but it does not wait. Messages leave in order.

        Without `resend`, one that a broken connection leaves in doubt ends in OutcomeUnknown.
        """
        texts = (message.response_topic, message.content_type, *message.properties, *message.properties.values())
        if not (is_topic(message.topic) and all(map(is_text, texts))):
            raise InvalidParams("MQTT cannot carry this topic or property: it is too long, or has a control character")
        if len(message.payload) > MAX_PAYLOAD:
            raise TooLarge(f"a message over MQTT holds at most {MAX_PAYLOAD >> 20} MiB")
        size = len(message.payload) + len(message.correlation or b"") + 32
        size += sum(len(it.encode()) + 3 for it in (message.topic, *texts))
        if self._is_full(size):
            self._forget_withdrawn()
            if self._is_full(size):
                raise Overloaded("too many messages are waiting for the broker; try again later")
        self._bytes += size
        self._waiting.append(post := Post(message, size, resend, self._loop.create_future()))
        self._pump()
        return post

    def pause(self) -> None:
        """Takes no more messages. The session keeps them for the next start."""
        self._inbox.paused = True

    async def close(self) -> None:
        self._closing = True
        await self._inbox.close()
        if link := self._link:
            self._quiet = True
            if unsettled := [it.taken for it in (*self._flying.values(), *self._waiting)]:
                await asyncio.wait(unsettled, timeout=FAREWELL)
            link.leave()
            await asyncio.wait([link.ended], timeout=FAREWELL)
        await self._background.close()
        while self._waiting:
            post = self._waiting.pop()
            self._settle(
                post, (OutcomeUnknown if post.sent else Unreachable)("the connection to the broker was closed")
            )

    def _handlers(self, topic: str) -> list[Handler]:
        found = [handler for pattern, handler in self._wild.items() if matches(pattern, topic)]
        if exact := self._subscriptions.get(topic):
            found.append(exact.handler)
        return found or ([self.otherwise] if self.otherwise else [])

    def _subscribe(self, link: "Link", pattern: str) -> None:
        it = self._subscriptions[pattern]
        own = it.own or unshared(pattern) != pattern  # MQTT allows a shared subscription no choice.
        if it.retained:  # With QoS 1, a broker drops those that overflow the session's queue.
            link.subscribe(pattern, retained=True, durable=False, own=own)
        self._asked[link.subscribe(pattern, retained=False, durable=it.durable, own=own)] = pattern

    def _is_full(self, size: int) -> bool:
        return len(self._waiting) >= MAX_HELD or self._bytes + size > MAX_BYTES_HELD

    def _forget_withdrawn(self) -> None:
        self._bytes -= sum(it.size for it in self._waiting if it.taken.done())
        self._waiting = deque(it for it in self._waiting if not it.taken.done())

    def _pump(self) -> None:
        while self._waiting and (link := self._link) and len(self._flying) < link.window:
            post = self._waiting.popleft()
            if post.taken.done() or post.size > link.largest:
                self._settle(post, TooLarge(f"the broker takes no message of more than {link.largest} bytes"))
            else:
                post.sent = True
                self._flying[link.publish(post.message)] = post

    def _settle(self, post: Post, outcome: bool | SovaError) -> None:
        self._bytes -= post.size
        if post.taken.done():
            return
        if isinstance(outcome, SovaError):
            post.taken.set_exception(outcome)
            post.taken.exception()  # Whoever posted it need not wait for it.
        else:
            post.taken.set_result(outcome)

    def _on_answer(self, number: int, answer: "Answer") -> None:
        if post := self._flying.pop(number, None):
            if answer.code == _PACKET_TOO_LARGE:
                self._settle(post, TooLarge("the message is too large for the broker"))
            elif answer.refused:
                self._settle(post, Refused(f"the broker refuses the message ({answer.words}); check its ACL"))
            else:
                self._settle(post, answer.code != _NO_SUBSCRIBER)
            self._loop.call_soon(self._pump)
        elif isinstance(asked := self._asked.pop(number, None), str):
            if answer.refused:
                log.warning("the broker %s refuses a subscription to %s (%s)", self.login.url, asked, answer.words)
        elif asked and not asked.done():
            asked.set_result(None)

    async def _stay_connected(self) -> None:
        pause = FIRST_PAUSE
        while True:
            began, was = self._loop.time(), self.problem
            try:
                problem = await self._hold(await self._connect())
            except Unreachable as error:
                problem = str(error)
            self.problem = problem
            self._attempted.set()
            if problem != was and not self._quiet:
                log.warning("the broker %s is away, and will be tried again: %s", self.login.url, problem)
            lasted = self._loop.time() - began > 2 * LONGEST_PAUSE
            pause = FIRST_PAUSE if lasted else min(pause * 1.5, LONGEST_PAUSE)
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _connect(self) -> "Link":
        if not is_installed():
            raise Unreachable(MISSING)
        from sova.net.mqtt.link import Link

        login, address = self.login, self.login.url.address
        host = await self._vet(address.host, address.port) if self._vet else address.host
        context = (login.tls or ClientTls()).context() if login.url.encrypted else None
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                _, link = await self._loop.create_connection(
                    lambda: Link(self._inbox.take, self._on_answer),
                    host,
                    address.port,
                    ssl=context,
                    server_hostname=address.host if context else None,
                )
        except ssl.SSLError:
            raise Unreachable("the TLS handshake failed; check the certificates") from None
        except (OSError, UnicodeError):
            raise Unreachable("no connection could be made") from None
        return link

    async def _hold(self, link: "Link") -> str:
        """Returns why the connection ended."""
        try:
            if self._aside is None:
                link.greet(self.login, self.client_id, self._session, self.will)
            else:
                link.greet(self.login, f"{self.client_id}.{secrets.token_hex(4)}", 0, None)
            await asyncio.wait([link.greeted], timeout=CONNECT_TIMEOUT)
            if refusal := link.greeted.result() if link.greeted.done() else "it does not answer":
                return refusal
            self._on_connected(link)
            while not link.ended.done():
                await asyncio.wait([link.ended], timeout=TICK)
                link.tick()
            return link.ended.result()
        finally:
            link.dispose()
            if self._link:
                self._on_lost()

    def _on_connected(self, link: "Link") -> None:
        if self.problem and not self._quiet:
            log.info("the broker %s is back", self.login.url)
        self._link, self.problem = link, ""
        for pattern in self._subscriptions if self.connected else ():
            self._subscribe(link, pattern)
        self._pump()
        self._attempted.set()
        self._changed()

    def _on_lost(self) -> None:
        self._link, self.problem = None, "the connection broke"
        for post in reversed(self._flying.values()):
            if post.resend:
                self._waiting.appendleft(post)
            else:
                self._settle(post, OutcomeUnknown("the connection to the broker broke during the send"))
        for asked in self._asked.values():
            if not isinstance(asked, str):
                with suppress(asyncio.InvalidStateError):
                    asked.set_result(None)
        self._flying, self._asked = {}, {}
        self._changed()

    def _changed(self) -> None:
        for tell in list(self.on_change):
            tell()

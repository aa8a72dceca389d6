"""Requests to one server, one at a time, from a socket of their own, so that an ICMP error is theirs alone."""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from aiocoap import ACK, CON, EMPTY, NON, RST, Message

from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, SovaError, StoreUnavailable, Unreachable
from sova.net.coap.oscore import Binding, Context, Undecryptable, number_of
from sova.net.coap.request import Code, dotted
from sova.net.coap.wire import BURST, Attempt, Peer, Wire

MAX_UNREAD = 2 * BURST
"""Responses, of which a burst arrives before any is read. Past that, the oldest notification is dropped."""
REORDERING = 128.0
"""Seconds after which a notification is later than the last, whatever its number."""
GRACE = 15.0
"""Seconds past its Max-Age for which a notification may yet be followed by another."""
_SERVER = Peer(())


@dataclass(slots=True)
class _Asked:
    token: bytes = field(default_factory=lambda: secrets.token_bytes(4))
    binding: Binding | None = None
    attempt: Attempt = field(default_factory=Attempt)
    responses: asyncio.Queue[Message] = field(default_factory=lambda: asyncio.Queue(MAX_UNREAD))
    delivery: asyncio.Timeout | None = None
    """While it is unacknowledged."""


class Conversation:
    def __init__(
        self, made: socket.socket, context: Context | None, patience: float, on_heard: Callable[[], None]
    ) -> None:
        """`patience` is for the acknowledgement of a ping, or of a GET from a server that has said nothing yet."""
        self._wire, self._context, self._on_heard = Wire(made, self._receive, self._fail), context, on_heard
        self._patience: float | None = patience
        self._asked: dict[bytes, _Asked] = {}
        self._error: OSError | None = None
        self.acted = False
        """The server acts on each block as it comes."""

    def close(self) -> None:
        self._wire.close()

    def _receive(self, message: Message, _: bytes, __: Peer) -> None:
        asked = self._asked.get(message.token) if message.code.is_response() else None
        if message.mtype is CON:
            self._wire.signal(ACK if asked else RST, message.mid, _SERVER)
        if asked is not None:
            if asked.responses.full():
                asked.responses.get_nowait()
            asked.responses.put_nowait(message)
            _interrupt(asked)  # A response stands for an acknowledgement that was lost.

    def _fail(self, error: OSError) -> None:
        self._error = error
        for asked in self._asked.values():
            _interrupt(asked)

    async def ping(self) -> None:
        await self._deliver(Message(code=EMPTY), _Asked(b""), acts=False)

    async def ask(self, request: Message, *, acts: bool = True) -> Message:
        """Unless it `acts`, a request that is lost does no harm."""
        asked, response = await self._first(request, acts=acts and request.code != Code.GET)
        del self._asked[asked.token]
        return response

    async def observe(self, request: Message) -> AsyncGenerator[Message, None]:
        asked, response = await self._first(request, acts=False)
        try:
            latest, heard_at = response.opt.observe, time.monotonic()  # Under OSCORE, that is its Partial IV.
            yield response
            while response.opt.observe is not None:
                try:
                    async with asyncio.timeout((60 if response.opt.max_age is None else response.opt.max_age) + GRACE):
                        outer = await asked.responses.get()
                except TimeoutError:
                    return
                with suppress(Undecryptable):  # It is not the server's.
                    inner = self._context.open(outer, asked.binding)[0] if self._context else outer
                    order = number_of(outer) if self._context else outer.opt.observe
                    now = time.monotonic()
                    if inner.opt.observe is None or self._is_later(order, latest, now - heard_at):
                        latest, response, heard_at = order, inner, now
                        yield response
        finally:
            del self._asked[asked.token]
            if response.opt.observe is not None:
                await self._leave(request.copy(observe=1), asked.token)

    async def _leave(self, request: Message, token: bytes) -> None:
        """Once. If that is lost, the server's next notification goes unanswered, which ends the observation too."""
        with suppress(StoreUnavailable):
            request = (await self._context.seal(request))[0] if self._context else request
            request.token = token
            self._wire.send(request, NON, _SERVER)

    def _is_later(self, order: int | None, latest: int | None, silence: float) -> bool:
        """RFC 8613, 7.4.1, and RFC 7641, 3.4."""
        if order is None or latest is None:
            return order is not None
        return order > latest if self._context else 0 < (order - latest) % 2**24 < 2**23 or silence > REORDERING

    async def _first(self, request: Message, *, acts: bool) -> tuple[_Asked, Message]:
        asked, response = await self._exchange(request, acts=acts)
        if response.code == Code.UNAUTHORIZED and response.opt.echo is not None:
            del self._asked[asked.token]
            return await self._exchange(request.copy(echo=response.opt.echo), acts=acts)
        return asked, response

    async def _exchange(self, request: Message, *, acts: bool) -> tuple[_Asked, Message]:
        asked = _Asked()
        if self._context is not None:
            request, asked.binding = await self._context.seal(request)
        request.token = asked.token
        acknowledgement = await self._deliver(request, asked, acts=acts)
        if acknowledgement is None or acknowledgement.code == EMPTY:
            if acknowledgement is not None and acknowledgement.mtype is RST:
                raise _lost("it rejected the request", certain=not acts or asked.attempt.copies == 1)
            response = await asked.responses.get()
        elif acknowledgement.token == asked.token:
            response = acknowledgement
        else:
            raise InvalidAgentResponse("the agent answered another request")
        harmless = not acts or asked.attempt.copies == 1
        if self._context is not None:
            if response.opt.oscore is None and response.code >> 5 == 4:
                problem = f"it answered {dotted(response.code)} without OSCORE; check its `auth.oscore` setting"
                raise _lost(problem, certain=harmless and (not acts or response is acknowledgement))
            try:
                response, _ = self._context.open(response, asked.binding)
            except Undecryptable:
                raise InvalidAgentResponse("the agent's answer is not protected with its OSCORE secret") from None
        if response.code == Code.UNAUTHORIZED and not harmless:  # It may have restarted since the first copy.
            raise OutcomeUnknown("the agent refused a copy of the request, and may have acted on the first")
        return asked, response

    async def _deliver(self, message: Message, asked: _Asked, *, acts: bool) -> Message | None:
        """None if the response came first."""
        self._asked[asked.token], self._error, acknowledgement = asked, None, None
        try:
            async with asyncio.timeout(None if acts else self._patience) as asked.delivery:
                acknowledgement = await self._wire.deliver(message, _SERVER, asked.attempt)
        except TimeoutError:
            if asked.responses.empty():
                problem = (self._error.strerror or "").lower() if self._error else "it does not answer"
                raise _lost(problem, certain=not acts or (asked.attempt.copies == 1 and bool(self._error))) from None
        finally:
            asked.delivery = None
        self._patience = None
        self._on_heard()
        return acknowledgement


def _interrupt(asked: _Asked) -> None:
    if asked.delivery is not None and not asked.delivery.expired():
        asked.delivery.reschedule(0)


def _lost(problem: str, *, certain: bool) -> SovaError:
    return Unreachable(problem) if certain else OutcomeUnknown(f"the request was sent, and then {problem}")

"""Serves CoAP on one UDP port, for the routes that protocols add."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from aiocoap import ACK, CON, NON, RST, Message, OptionNumber

from sova.background import Background
from sova.model.errors import NotFound, Overloaded, ShuttingDown, SovaError, StoreUnavailable
from sova.net.address import Address
from sova.net.coap.blocks import Transfers, message_of
from sova.net.coap.door import Admitted, Door, Refused
from sova.net.coap.oscore import Undecryptable
from sova.net.coap.parsing import unknown_option
from sova.net.coap.request import EXCHANGE_LIFETIME, Answer, Code, Request
from sova.net.coap.responder import Responder
from sova.net.coap.sequences import Sequences
from sova.net.coap.settings import CoapSettings, OscoreSettings
from sova.net.coap.shelf import Recent, Shelf
from sova.net.coap.windows import Windows
from sova.net.coap.wire import Peer, Wire, bind

Route: TypeAlias = Callable[[Request], Awaitable[Answer]]

MAX_OPEN = 40_000
"""Requests and observations in progress. One caller may have half of them."""
MAX_RECENT = 20_000
"""Acknowledgements that are kept for copies of their requests. A copy of an older one is known by its key."""
REVIEW = 2.0
"""Seconds between looks at whether the callers of open requests are still let in."""
LAST_WORDS = 1.0
"""Seconds for which a drain waits for its last answers to be acknowledged."""


class Listener:
    def __init__(self, settings: CoapSettings, sequences: Sequences, on_refused: Callable[[str, str], None]) -> None:
        """It binds at once, and answers from `start`. `on_refused` is told the cause, and the client's address."""
        self.settings, self.listen, self._on_refused = settings, settings.listen, on_refused
        self._socket = bind(settings.listen)
        self.address = Address(settings.listen.host, self._socket.getsockname()[1])
        self._door, self._transfers = Door(sequences), Transfers()
        self._routes: list[tuple[tuple[str, ...], Route]] = []
        self._recent: Recent[object, bytes] = Recent(MAX_RECENT, EXCHANGE_LIFETIME)
        self._places: Shelf[object, None] = Shelf(MAX_OPEN, 0)
        self._open: set[Responder] = set()
        self._observers: dict[object, Responder] = {}
        self._work, self._loop = Background(), asyncio.get_running_loop()
        self._wire: Wire | None = None
        self._draining = False
        self.windows: Windows | None = None
        """In a cluster, where a request that one node has served may be replayed to another."""

    def configure(self, settings: CoapSettings | None, contexts: Mapping[bytes, OscoreSettings]) -> None:
        """`contexts` is by the caller's Sender ID. With no settings any more, everyone is refused."""
        self.settings = settings or CoapSettings()
        self._door.configure(self.settings, contexts if settings else {})

    def url(self, host: str) -> str:
        """For a caller that reaches this machine by that name."""
        return f"coap://{self.settings.public or Address(host, self.address.port)}"

    def route(self, prefix: str, serve: Route) -> None:
        """For the paths that start with `prefix`, in which `*` is any one segment. The longest prefix wins."""
        self._routes.append((tuple(filter(None, prefix.split("/"))), serve))
        self._routes.sort(key=lambda it: -len(it[0]))

    def start(self) -> None:
        self._wire = Wire(self._socket, self._receive)
        self._work.repeat(self.review, every=REVIEW)

    def _receive(self, message: Message, datagram: bytes, peer: Peer) -> None:
        wire, now = self._wire, self._loop.time()
        assert wire is not None
        if not message.code.is_request():
            if message.mtype is CON:
                wire.signal(RST, message.mid, peer)
            return
        # By the whole datagram, so that a busy caller may reuse an id, and a short forgery gets no long answer.
        copy = peer.address, hash(datagram)
        if (acknowledgement := self._recent.get(copy, now)) is not None:
            if acknowledgement:
                wire.resend(acknowledgement, peer)
            return
        in_pieces = message.opt.oscore is not None and message.opt.block1 is not None
        if in_pieces and (interim := self._transfers.piece_together(message, peer, now)):
            _answer_once(wire, message, peer, interim)
        elif it := self._admit(wire, message, datagram, peer, now):
            keep = partial(self._recent.put, copy, now=now)
            responder = Responder(wire, self._transfers, message, it, peer, None if it.challenge else keep)
            self._work.spawn(self._serve(responder, it, peer, (it.holder, peer.address, message.token)))

    def _admit(self, wire: Wire, message: Message, datagram: bytes, peer: Peer, now: float) -> Admitted | None:
        try:
            it = self._door.admit(message, datagram, peer, now=now)
            if not it.challenge or it.context:
                return it
            refusal = Message(code=Code.UNAUTHORIZED, echo=it.challenge)
        except Refused as error:
            self._on_refused(error.cause, peer.address[0])
            refusal = Message(code=Code.UNAUTHORIZED, payload=str(error).encode())
        except Undecryptable:
            self._on_refused("an OSCORE request could not be decrypted", peer.address[0])
            refusal = Message(code=Code.BAD_REQUEST, payload=b"Decryption failed")
        refusal.opt.max_age = 0
        _answer_once(wire, message, peer, refusal)
        return None

    async def _serve(self, responder: Responder, it: Admitted, peer: Peer, observation: object) -> None:
        now = self._loop.time()
        if self.windows and (refusal := await self._replayed(it, self.windows)):
            await responder.send(refusal)
            return
        found = _objection(it) or self._transfers.later_block(it, peer, now)
        found = found or self._transfers.gather(it, peer, self.settings.max_body, now)
        if not isinstance(found, bytes):
            await responder.send(found)
        elif self._draining:
            await responder.finish(Answer.refusing(_restarting()))
        elif not self._places.put(responder, None, it.holder, 1, now):
            full = Overloaded(f"callers share room for {MAX_OPEN:,} open requests, half at most each; try again later")
            await responder.finish(Answer.refusing(full))
        else:
            request = _request(it, found, peer)
            if earlier := self._observers.pop(observation, None):
                earlier.end()
            block = it.message.opt.block2
            if it.message.opt.observe == 0 and request.method == Code.GET and not (block and block.block_number):
                request.notify, self._observers[observation] = responder.notify, responder
            self._open.add(responder)
            try:
                await responder.finish(await self._answer(request, responder))
            finally:
                self._open.discard(responder)
                self._places.remove(responder)
                if self._observers.get(observation) is responder:
                    del self._observers[observation]

    async def _replayed(self, it: Admitted, windows: Windows) -> Message | None:
        """Only the node that is the first to see a request may answer under that request's nonce."""
        if it.context is None or it.binding is None or it.challenge:
            return None
        may_reuse, it.binding.can_reuse_nonce = it.binding.can_reuse_nonce, False
        try:
            if not await windows.strike(it.context.recipient_key, int.from_bytes(it.binding.partial_iv)):
                return _objection(self._door.doubted(it))
        except StoreUnavailable as error:
            return message_of(Answer.refusing(error))
        it.binding.can_reuse_nonce = may_reuse
        return None

    async def _answer(self, request: Request, responder: Responder) -> Answer:
        responder.start(request)
        try:
            answer = await self._route_of(request.path)(request)
            if responder.acknowledged and request.confirm is not None:
                await request.confirm()
        except SovaError as error:
            return Answer.refusing(error)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if responder.ending is None or task is None or task.uncancel():
                raise
            return Answer.refusing(responder.ending)
        finally:
            responder.stop()
        return answer

    def _route_of(self, path: tuple[str, ...]) -> Route:
        for prefix, serve in self._routes:
            if len(prefix) <= len(path) and all(it in ("*", given) for it, given in zip(prefix, path, strict=False)):
                return serve
        raise NotFound("there is nothing at that path; /.well-known/core lists what there is")

    async def review(self) -> None:
        now = self._loop.time()
        self._transfers.sweep(now)
        for it in list(self._open):
            if it.task and it.acknowledged and it.request and it.request.confirm:
                try:
                    await it.request.confirm()
                except SovaError as error:
                    it.end(error)
                if it.task and (answer := it.stale(now)):
                    self._work.spawn(it.notify(answer))

    async def drain(self) -> None:
        """Refuses new requests, ends observations, and returns when the other requests have been answered."""
        self._draining = True
        for it in list(self._observers.values()):
            it.end(_restarting())
        while any(it.task for it in self._open):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_WORDS):
                while self._open:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

    async def close(self) -> None:
        (self._wire or self._socket).close()
        await self._work.close()


def _answer_once(wire: Wire, request: Message, peer: Peer, answer: Message) -> None:
    """It is short, and neither retransmitted nor remembered, since the source may be forged."""
    answer.token = request.token
    wire.send(answer, *(ACK, peer, request.mid) if request.mtype is CON else (NON, peer, None))


def _objection(it: Admitted) -> Message | None:
    if it.challenge:
        return Message(code=Code.UNAUTHORIZED, echo=it.challenge)
    if (number := unknown_option(it.message)) is None:
        return None
    if number in (OptionNumber.PROXY_URI, OptionNumber.PROXY_SCHEME):
        return message_of(Answer(Code.NO_PROXYING))
    return message_of(Answer(Code.BAD_OPTION, b"INVALID_REQUEST: option %d is not supported, or is repeated" % number))


def _request(it: Admitted, body: bytes, peer: Peer) -> Request:
    options = it.message.opt
    form, accept = options.content_format, options.accept
    return Request(
        int(it.message.code),
        tuple(filter(None, options.uri_path)),
        dict(item.partition("=")[::2] for item in options.uri_query),
        body,
        None if form is None else int(form),
        None if accept is None else int(accept),
        peer.address[0],
        it.context.settings if it.context else None,
        it.key.hex(),
    )


def _restarting() -> ShuttingDown:
    return ShuttingDown("Sova is restarting; tasks go on, so ask again shortly")

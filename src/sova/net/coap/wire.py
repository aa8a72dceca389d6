"""One UDP socket, and confirmable messages on it (RFC 7252, section 4)."""

import asyncio
import random
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiocoap import ACK, CON, EMPTY, RST, Message

from sova.model.errors import ConfigError
from sova.net.address import Address
from sova.net.coap.parsing import parse
from sova.net.coap.request import EXCHANGE_LIFETIME
from sova.net.coap.shelf import Recent

ACK_TIMEOUT = 2.0
MAX_RETRANSMIT = 4
MAX_DATAGRAM = 65_535
BURST = 64
"""Datagrams that are read before other work gets a turn."""
MAX_PEERS = 40_000
_CONFIRMABLE = 0b0100
"""The first bits of such a message, in version 1."""
_IP_PKTINFO = 8 if sys.platform == "linux" else 26
_last_ids: Recent[object, int] = Recent(MAX_PEERS, EXCHANGE_LIFETIME)
"""By peer. One sequence for all would come round within seconds, and a peer drops an id that it has just seen."""


class Peer(NamedTuple):
    address: tuple[Any, ...]
    via: tuple[tuple[int, int, bytes], ...] = ()
    """The local address that it wrote to, from which the answer must come."""


@dataclass(slots=True)
class Attempt:
    copies: int = 0
    """That have left."""


class Wire:
    def __init__(
        self,
        made: socket.socket,
        on_message: Callable[[Message, bytes, Peer], None],
        on_error: Callable[[OSError], None] = lambda _: None,
    ) -> None:
        """`on_message` is not given empty messages. A connected socket has errors: those that ICMP reports."""
        self._socket, self._on_message, self._on_error = made, on_message, on_error
        self._loop = asyncio.get_running_loop()
        self._unconfirmed: dict[tuple[tuple[Any, ...], int], asyncio.Future[Message]] = {}
        made.setblocking(False)
        self._loop.add_reader(made.fileno(), self._read)

    def _read(self) -> None:
        for _ in range(BURST):
            try:
                datagram, via, _, address = self._socket.recvmsg(MAX_DATAGRAM, 64)
            except BlockingIOError:
                return
            except OSError as error:
                self._on_error(error)
                return
            self._receive(datagram, Peer(address, tuple(via)))

    def _receive(self, datagram: bytes, peer: Peer) -> None:
        if (message := parse(datagram)) is None:
            if len(datagram) >= 4 and datagram[0] >> 4 == _CONFIRMABLE:  # Or its sender tries for 93 seconds.
                self.signal(RST, int.from_bytes(datagram[2:4]), peer)
        elif message.mtype in (ACK, RST):
            waiting = self._unconfirmed.get((peer.address[:2], message.mid))
            if waiting is not None and not waiting.done():
                waiting.set_result(message)
        elif message.code != EMPTY:
            self._on_message(message, datagram, peer)
        elif message.mtype is CON:
            self.signal(RST, message.mid, peer)

    def send(self, message: Message, kind: int, peer: Peer, mid: int | None = None) -> bytes:
        message.mtype, message.mid = kind, _next_id(peer) if mid is None else mid
        self.resend(datagram := message.encode(), peer)
        return bytes(datagram)

    def signal(self, kind: int, mid: int, peer: Peer) -> bytes:
        """An empty ACK or RST."""
        return self.send(Message(code=EMPTY), kind, peer, mid)

    def resend(self, datagram: bytes, peer: Peer) -> None:
        try:
            with suppress(BlockingIOError):  # As good as lost on the way.
                self._socket.sendmsg([datagram], peer.via, 0, *(peer.address,) * bool(peer.address))
        except OSError as error:
            self._on_error(error)

    async def deliver(self, message: Message, peer: Peer, attempt: Attempt | None = None) -> Message:
        """Returns its ACK or RST. Raises TimeoutError if the last copy gets neither."""
        attempt, pause = attempt or Attempt(), ACK_TIMEOUT * random.uniform(1, 1.5)
        attempt.copies = 1
        datagram = self.send(message, CON, peer)
        key = (peer.address or self._socket.getpeername())[:2], message.mid
        confirmed = self._unconfirmed[key] = self._loop.create_future()
        try:
            while not (await asyncio.wait([confirmed], timeout=pause))[0]:
                if attempt.copies > MAX_RETRANSMIT:
                    raise TimeoutError
                attempt.copies, pause = attempt.copies + 1, pause * 2
                self.resend(datagram, peer)
            return confirmed.result()
        finally:
            self._unconfirmed.pop(key, None)

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()


def _next_id(peer: Peer) -> int:
    last = _last_ids.get(peer.address, now := time.monotonic())
    _last_ids.put(peer.address, mid := random.getrandbits(16) if last is None else (last + 1) & 0xFFFF, now)
    return mid


def bind(address: Address) -> socket.socket:
    six = ":" in address.host
    made = socket.socket(socket.AF_INET6 if six else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        made.setsockopt(*(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO) if six else (socket.IPPROTO_IP, _IP_PKTINFO), 1)
        made.bind((address.host, address.port))
    except OSError as error:
        made.close()
        raise ConfigError(f"cannot listen for CoAP on {address}: {error.strerror}; change `coap.listen`") from None
    return made

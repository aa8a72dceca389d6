"""The server's side of block-wise transfer (RFC 7959), and answers as messages. No I/O."""

import asyncio
import hashlib
from dataclasses import dataclass, field

from aiocoap import Message

from sova.model.errors import Overloaded
from sova.net.coap.door import Admitted
from sova.net.coap.request import Answer, Code
from sova.net.coap.shelf import Recent, Shelf
from sova.net.coap.wire import Peer

LARGEST = 6
"""The exponent of the largest block, of 1,024 bytes."""
ROOM = 256 * 1024 * 1024
"""For the bodies on their way in, and again for those on their way out: so one caller has room for the largest task."""
PATIENCE = 93.0
"""Seconds from one block to the next: as long as a sender may go on retransmitting."""
MAX_PROTECTED = 4096
"""Bytes of one OSCORE message that comes in pieces: a whole block, and its options."""
MAX_PIECED = 1000
_OVERHEAD = 4096
"""What a transfer counts for besides its body, so that their number is bounded too."""


@dataclass(slots=True)
class Download:
    answer: Answer
    tag: bytes
    fetched: asyncio.Event = field(default_factory=asyncio.Event)


def message_of(answer: Answer) -> Message:
    message = Message(code=answer.code, payload=answer.body)
    if answer.format is not None:
        message.opt.content_format = answer.format
    if answer.location:
        message.opt.location_path = answer.location
    if answer.max_age is not None:
        message.opt.max_age = answer.max_age
    return message


def size_of(exponent: int) -> int:
    return 16 << min(exponent, LARGEST)


class Transfers:
    def __init__(self) -> None:
        self._pieces: Recent[object, bytes] = Recent(MAX_PIECED, PATIENCE)
        self._uploads: Shelf[object, bytearray] = Shelf(ROOM, PATIENCE)
        self._downloads: Shelf[object, Download] = Shelf(ROOM, PATIENCE)

    def piece_together(self, outer: Message, peer: Peer, now: float) -> Message | None:
        """For a message that was cut up after OSCORE protected it (RFC 8613, 4.1.3.4.2), so that nothing is known of
        its sender yet. Returns what to answer, or None once `outer` has been given the whole payload."""
        block, key = outer.opt.block1, (peer.address, outer.opt.oscore[:16])
        earlier = self._pieces.get(key, now) if block.start else b""
        if block.start + len(outer.payload) > MAX_PROTECTED:
            return Message(code=Code.TOO_LARGE, size1=MAX_PROTECTED)
        if earlier is None or len(earlier) < block.start:
            return Message(code=Code.INCOMPLETE)
        outer.payload = earlier[: block.start] + outer.payload
        if not block.more:
            return None
        self._pieces.put(key, outer.payload, now)
        return Message(code=Code.CONTINUE, block1=block)

    def gather(self, it: Admitted, peer: Peer, limit: int, now: float) -> bytes | Message:
        """The whole body, or else what to answer."""
        message, block = it.message, it.message.opt.block1
        key = _key(it, peer), message.opt.content_format
        if max(message.opt.size1 or 0, (block.start if block else 0) + len(message.payload)) > limit:
            self._uploads.remove(key)
            return Message(code=Code.TOO_LARGE, size1=limit, payload=b"TOO_LARGE: the limit is %d bytes" % limit)
        if block is None:
            return bytes(message.payload)
        if block.size_exponent > LARGEST or not block.is_valid_for_payload_size(len(message.payload)):
            return Message(code=Code.BAD_REQUEST, payload=b"INVALID_REQUEST: the block is not of the size it gives")
        body = self._uploads.get(key) if block.start else bytearray()
        if body is None or len(body) < block.start:
            return _incomplete("an earlier block is missing; send the body again from its start")
        body[block.start :] = message.payload
        if not block.more:
            self._uploads.remove(key)
            return bytes(body)
        if not self._uploads.put(key, body, it.holder, len(body) + _OVERHEAD, now):
            return message_of(Answer.refusing(Overloaded("too many bodies are on their way; try again later")))
        return Message(code=Code.CONTINUE, block1=block)

    def later_block(self, it: Admitted, peer: Peer, now: float) -> Message | None:
        """None if it asks for the start of an answer, or for one that can be made again."""
        block = it.message.opt.block2
        if block is not None and block.size_exponent > LARGEST:
            return Message(code=Code.BAD_REQUEST, payload=b"INVALID_REQUEST: a block has at most 1,024 bytes")
        if block is None or not block.block_number:
            return None
        if download := self._downloads.get(_key(it, peer)):
            return self._block(download, it, peer, now)
        return None if it.message.code == Code.GET else _incomplete("that answer is no longer held; read the task")

    def first_block(self, answer: Answer, it: Admitted, peer: Peer, now: float) -> tuple[Message, Download | None]:
        block = it.message.opt.block2
        if not answer.ok or (len(answer.body) <= size_of(_exponent(it.message)) and not (block and block.start)):
            return message_of(answer), None
        download = Download(answer, hashlib.sha256(answer.body).digest()[:4])
        return self._block(download, it, peer, now), download

    def _block(self, download: Download, it: Admitted, peer: Peer, now: float) -> Message:
        answer, block, exponent = download.answer, it.message.opt.block2, _exponent(it.message)
        number = block.block_number if block else 0
        start, end = number * size_of(exponent), (number + 1) * size_of(exponent)
        if start >= len(answer.body):
            return Message(code=Code.BAD_OPTION, payload=b"INVALID_REQUEST: the answer has no such block")
        if more := end < len(answer.body):
            self._downloads.put(_key(it, peer), download, it.holder, len(answer.body) + _OVERHEAD, now)
        else:
            self._downloads.remove(_key(it, peer))
            download.fetched.set()
        message = message_of(answer._replace(body=answer.body[start:end]))
        message.opt.block2, message.opt.etag = (number, more, exponent), download.tag
        if not number:
            message.opt.size2 = len(answer.body)
        return message

    def sweep(self, now: float) -> None:
        self._uploads.sweep(now)
        self._downloads.sweep(now)


def _exponent(request: Message) -> int:
    """A device that sends small blocks cannot be expected to take large ones."""
    block = request.opt.block2 or request.opt.block1
    return min(int(block.size_exponent), LARGEST) if block else LARGEST


def _key(it: Admitted, peer: Peer) -> object:
    options = it.message.opt
    return it.holder, peer.address, it.message.code, options.uri_path, options.uri_query, options.request_tag


def _incomplete(problem: str) -> Message:
    return Message(code=Code.INCOMPLETE, payload=f"INVALID_REQUEST: {problem}".encode())

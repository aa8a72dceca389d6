"""Content codings, for slow links: answers in one that the client accepts, and bodies in one that it chose."""

import asyncio
import re
import sys
import zlib
from collections.abc import Awaitable, Callable, Iterator, MutableMapping
from typing import Any, TypeAlias

from sova.model.errors import InvalidRequest, TooLarge
from sova.model.files import BLOCK, in_words

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

Message: TypeAlias = MutableMapping[str, Any]

CODINGS = ("zstd", "gzip")
"""Best first."""
MIN_SIZE = 1024
"""Less fits in one packet as it is."""
MAX_ON_LOOP = 16 * 1024
"""Bytes that gzip takes half a millisecond over."""
_GZIP = 16 + zlib.MAX_WBITS
_ZSTD_WINDOW, _MAX_ZSTD_WINDOW = 17, 23
"""As powers of two: the one that each open stream holds, and the most that RFC 9659 lets a client ask for."""
_PACKED = re.compile(
    rb"(image|audio|video|font)/(?!svg|bmp|tiff|wav|x-wav|x-portable)"
    rb"|application/(.*(zip|compress|openxmlformats|opendocument|parquet|rar).*|pdf|zstd|x-xz|java-archive)"
)
_SIGNATURES = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"\x89PNG", b"\xff\xd8\xff")
"""Of compressed files, which are often sent as plain bytes."""


class UnknownCoding(InvalidRequest, reason="UNKNOWN_CODING"):
    """The body has a `Content-Encoding` that Sova does not read."""


def chosen(accepted: str) -> str | None:
    """The best coding that an Accept-Encoding allows."""
    weights = {}
    for item in accepted.lower().split(","):
        if match := re.fullmatch(r"([\w*-]+)(?:\s*;\s*q=([01](?:\.[0-9]{0,3})?))?", item.strip()):
            weights[match[1]] = float(match[2] or 1)
    offered = {it: weights.get(it, weights.get("*", 0) if it == "gzip" else 0) for it in CODINGS}
    best = max(offered, key=offered.__getitem__)
    return best if offered[best] and offered[best] >= weights.get("identity", 0) else None


class Compressing:
    """Stands in for an ASGI `send`. Each piece is flushed, so an event leaves as early as it would have."""

    def __init__(self, send: Callable[[Message], Awaitable[None]], accepted: str) -> None:
        self._send, self._coding = send, chosen(accepted)
        self._head: Message | None = None
        """Held until the body shows whether it is compressed already."""
        self._packer: Any = None
        self._in_order = asyncio.Lock()

    async def __call__(self, message: Message) -> None:
        async with self._in_order:
            await (self._start if message["type"] == "http.response.start" else self._write)(message)

    async def _write(self, message: Message) -> None:
        body, more = message.get("body", b""), message.get("more_body", False)
        if (head := self._head) is not None:
            self._head = None
            await self._send(head if body.startswith(_SIGNATURES) else self._packed(head))
        if self._packer is not None:
            small = len(body) <= MAX_ON_LOOP
            message = {
                **message,
                "body": self._pack(body, more) if small else await asyncio.to_thread(self._pack, body, more),
            }
        await self._send(message)

    async def _start(self, head: Message) -> None:
        headers = dict(head["headers"])
        media_type, length = headers.get(b"content-type", b"").lower(), headers.get(b"content-length")
        worthwhile = length is None or int(length) >= MIN_SIZE
        if head["status"] != 200 or b"content-encoding" in headers or _PACKED.match(media_type) or not worthwhile:
            await self._send(head)
            return
        head = {**head, "headers": [*head["headers"], (b"vary", b"Accept-Encoding")]}
        if self._coding is None:
            await self._send(head)
        elif length is None:
            await self._send(self._packed(head))
        else:
            self._head = head

    def _packed(self, head: Message) -> Message:
        """The tag is weak, because these are not the bytes that a range counts."""
        if self._coding == "zstd":
            self._packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: _ZSTD_WINDOW})
        else:
            self._packer = zlib.compressobj(wbits=_GZIP)
        kept = [
            (name, b"W/" + it.removeprefix(b"W/") if name == b"etag" else it)
            for name, it in head["headers"]
            if name != b"content-length"
        ]
        return {**head, "headers": [*kept, (b"content-encoding", str(self._coding).encode())]}

    def _pack(self, data: bytes, more: bool) -> bytes:
        packer = self._packer
        if self._coding == "zstd":
            return bytes(packer.compress(data, packer.FLUSH_BLOCK if more else packer.FLUSH_FRAME))
        return bytes(packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH if more else zlib.Z_FINISH))


class Expander:
    """Reads a body that has a Content-Encoding, a block at a time however much it expands."""

    def __init__(self, coding: str) -> None:
        self._coding = coding.strip().lower().removeprefix("x-")
        if self._coding not in CODINGS:
            raise UnknownCoding(f"a body's Content-Encoding may be {' or '.join(CODINGS)}, and no other")
        self._unpacker = self._new()

    def _new(self) -> Any:
        if self._coding == "gzip":
            return zlib.decompressobj(_GZIP)
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW})

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Each step is worth a thread. In both codings, one body may be several that were joined."""
        full = False
        while data or full:
            if self._unpacker.eof:
                self._unpacker = self._new()
            unpacker = self._unpacker
            try:
                block = unpacker.decompress(data, BLOCK)
            except (zlib.error, zstd.ZstdError):
                raise InvalidRequest(f"the body is not valid {self._coding}") from None
            data = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail if self._coding == "gzip" else b""
            full = len(block) == BLOCK and not unpacker.eof
            if block:
                yield block

    def finish(self) -> None:
        if not self._unpacker.eof:
            raise InvalidRequest(f"the body ends in the middle of its {self._coding} data")


def is_coded(coding: str) -> bool:
    return coding.strip().lower() not in ("", "identity")


async def expanded(body: bytes, coding: str, limit: int) -> bytes:
    def work() -> bytes:
        expander, whole = Expander(coding), bytearray()
        for start in range(0, len(body), MAX_ON_LOOP):  # Or each of many small members would copy all that follows it.
            for block in expander.feed(body[start : start + MAX_ON_LOOP]):
                whole += block
                if len(whole) > limit:
                    raise TooLarge(f"the body expands to over {in_words(limit)}; send large files by URL")
        expander.finish()
        return bytes(whole)

    return await asyncio.to_thread(work) if body and is_coded(coding) else body

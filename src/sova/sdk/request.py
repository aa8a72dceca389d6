"""One request to Sova on a connection of its own, for commands.

`net.client` keeps connections, and a command has no use for that. Loading it, with aiohttp and the system's
authorities, would take longer than all else that the command does.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol, Self

import h11
from aiohappyeyeballs import start_connection
from multidict import CIMultiDict
from yarl import URL

from sova.model.errors import InvalidAgentResponse, InvalidRequest, OutcomeUnknown, Unreachable
from sova.model.files import BLOCK, Upload
from sova.net.compression import Expander, is_coded
from sova.net.tls import ClientTls

CONNECT_TIMEOUT = 5.0
NEXT_ADDRESS = 0.25
"""Seconds after which a name's next address is tried too (RFC 8305)."""


class Answer(Protocol):
    status: int
    headers: Mapping[str, str]

    async def chunk(self) -> bytes:
        """What has arrived, or nothing at the end."""

    def __enter__(self) -> "Answer": ...

    def __exit__(self, failure: type[BaseException] | None, /, *_: object) -> None: ...


async def request(
    method: str, url: URL, headers: Mapping[str, str], body: bytes | Upload | None, tls: ClientTls | None
) -> Answer:
    """Raises as `net.client` does: Unreachable if it cannot have arrived, and OutcomeUnknown if it may have."""
    sent = {"Host": url.host_port_subcomponent or "", "User-Agent": "sova", **headers}
    if method != "GET":
        sent["Content-Length"] = str(body.size if isinstance(body, Upload) else len(body or b""))
    head = h11.Request(method=method, target=url.raw_path_qs, headers=[(k, v.strip()) for k, v in sent.items()])
    return await _Exchange(*await _connect(url, tls), head, body).begun()


async def _connect(url: URL, tls: ClientTls | None) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    context = (tls or ClientTls()).context() if url.scheme == "https" else None
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            addresses = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
            made = await start_connection(addresses, happy_eyeballs_delay=NEXT_ADDRESS)  # uvloop's own cannot.
            name = url.raw_host if context else None
            return await asyncio.open_connection(sock=made, ssl=context, server_hostname=name, limit=BLOCK)
    except ssl.SSLError as error:
        raise Unreachable("the TLS handshake failed; check the certificates") from error
    except (socket.gaierror, UnicodeError) as error:
        raise Unreachable("its name does not resolve") from error
    except OSError as error:
        raise Unreachable(os.strerror(error.errno).lower() if error.errno else "no connection could be made") from error


class _Exchange:
    """It reads while it sends, because Sova may refuse a body before it has all of it."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, head: h11.Request, body: bytes | Upload | None
    ) -> None:
        self._reader, self._writer, self._http = reader, writer, h11.Connection(h11.CLIENT)
        writer.write(self._http.send(head))
        self._sending = asyncio.ensure_future(self._send(body))
        self._expander: Expander | None = None
        self._blocks: Iterator[bytes] = iter(())
        self.status = 0
        self.headers: Mapping[str, str] = {}

    async def _send(self, body: bytes | Upload | None) -> None:
        try:
            with suppress(OSError):  # The answer, or its absence, tells why.
                if isinstance(body, Upload):
                    async for block in body.chunks():
                        self._writer.write(block)
                        await self._writer.drain()
                elif body:
                    self._writer.write(body)
        except Exception as error:  # noqa: BLE001 - the reader raises it
            self._reader.set_exception(error)

    async def begun(self) -> Self:
        try:
            while not isinstance(head := await self._event("before any answer"), h11.Response):
                pass
        except BaseException:
            self.__exit__(None)
            raise
        self.status = head.status_code
        self.headers = CIMultiDict((name.decode(), value.decode("latin-1")) for name, value in head.headers)
        return self

    async def _event(self, when: str) -> Any:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(BLOCK))
        except (h11.RemoteProtocolError, OSError) as error:
            if isinstance(error, OSError) or self._http.trailing_data[1]:
                raise OutcomeUnknown(f"the connection broke {when}") from error
            raise InvalidAgentResponse("the answer is not HTTP") from error
        return event

    async def chunk(self) -> bytes:
        try:
            while not (data := next(self._blocks, b"")) and self._http.their_state is h11.SEND_BODY:
                self._take(await self._event("during the answer"))
        except InvalidRequest as error:
            raise InvalidAgentResponse("the answer cannot be unpacked") from error
        return data

    def _take(self, event: h11.Data | h11.EndOfMessage) -> None:
        if isinstance(event, h11.Data):
            if self._expander is None and is_coded(coding := self.headers.get("Content-Encoding", "")):
                self._expander = Expander(coding)
            self._blocks = self._expander.feed(bytes(event.data)) if self._expander else iter([bytes(event.data)])
        elif self._expander:
            try:
                self._expander.finish()
            except InvalidRequest:
                raise OutcomeUnknown("the answer was cut short") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, /, *_: object) -> None:
        self._sending.cancel()
        self._writer.transport.abort()

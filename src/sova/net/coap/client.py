"""Outbound CoAP. Every failure says whether the request can have arrived, and none names an address.

Silence cannot tell a lost request from a lost answer. So a request that changes something is sent only to a server
that has just been heard, if only to a ping, as a request over TCP is sent only once there is a connection.
"""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from urllib.parse import unquote

from aiocoap import Message
from yarl import URL

from sova.model import errors
from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, SovaError, Unreachable
from sova.model.task import MAX_TASK_BYTES
from sova.net import lane
from sova.net.client import Client
from sova.net.coap.blocks import LARGEST, size_of
from sova.net.coap.conversation import Conversation
from sova.net.coap.oscore import Context
from sova.net.coap.parsing import unknown_option
from sova.net.coap.request import MAX_DIAGNOSTIC, Answer, Code, dotted
from sova.net.coap.sequences import Sequences
from sova.net.coap.settings import PORT, OscoreSettings

HEARD_FOR = 1.5
"""Seconds for which an answer stands in for a ping."""


class Remote:
    """One server. Its methods raise Unreachable if the request certainly did not run, and else an AgentFault."""

    def __init__(
        self,
        url: URL,
        client: Client,
        *,
        trusted: bool,
        connect_timeout: float,
        oscore: OscoreSettings | None = None,
        sequences: Sequences | None = None,
    ) -> None:
        """Only the host and port of `url` count. Unless it is `trusted`, its address must pass the egress policy."""
        self._host, self._port = url.raw_host or "", url.port or PORT
        self._client, self._trusted, self._connect_timeout = client, trusted, connect_timeout
        self._protected = oscore is not None
        self._context = Context(oscore, oscore.own_id, oscore.server_id, sequences) if oscore and sequences else None
        self._heard_at = -HEARD_FOR

    async def request(
        self, method: int, url: URL, body: bytes = b"", *, form: int | None = None, accept: int | None = None
    ) -> Answer:
        """For the path and query of `url`. It waits for as long as the server has promised an answer."""
        async with self._conversation(pings=method != Code.GET) as talk:
            request = self._message(method, url, content_format=form, accept=accept)
            response = await self._upload(talk, request, body)
            return await self._download(talk, request, response)

    async def observe(self, url: URL, *, accept: int | None = None) -> AsyncGenerator[Answer, None]:
        """The resource, then its notifications, until they end, go stale, or change faster than they are fetched."""
        request = self._message(Code.GET, url, accept=accept)
        async with self._conversation(pings=False) as talk, aclosing(talk.observe(request.copy(observe=0))) as news:
            async for response in news:
                try:
                    answer = await self._download(talk, request, response)
                except _Changed:
                    return
                yield answer

    def _message(self, method: int, url: URL, **options: int | None) -> Message:
        query = [unquote(it) for it in url.raw_query_string.split("&") if it]
        path = [unquote(it) for it in url.raw_path.split("/")[1:]] if url.raw_path != "/" else []
        host = None if _is_address(self._host) else self._host
        return Message(code=method, uri_host=host, uri_path=path, uri_query=query, **options)

    @asynccontextmanager
    async def _conversation(self, *, pings: bool) -> AsyncIterator[Conversation]:
        if self._protected and self._context is None:
            raise Unreachable("OSCORE needs a node's store for its sequence numbers; ask a running Sova")
        with closing(Conversation(await self._connect(), self._context, self._connect_timeout, self._heard)) as talk:
            if pings and time.monotonic() - self._heard_at > HEARD_FOR:
                await talk.ping()
            yield talk

    def _heard(self) -> None:
        self._heard_at = time.monotonic()

    async def _connect(self) -> socket.socket:
        host = self._host if self._trusted else await self._client.vetted_address(self._host, self._port)
        try:
            if _is_address(host):
                found = socket.getaddrinfo(host, self._port, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST)
            else:
                async with asyncio.timeout(self._connect_timeout):
                    found = await asyncio.get_running_loop().getaddrinfo(host, self._port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError):
            raise Unreachable("its name does not resolve") from None
        family, kind, _, _, address = min(found, key=lambda it: it[0] != socket.AF_INET)
        made = None
        try:
            made = socket.socket(family, kind)
            if (marks := lane.current.get().marks) is not None:
                marks.apply(made)
            made.connect(address)
        except OSError as error:
            if made is not None:
                made.close()
            raise Unreachable((error.strerror or "it cannot be reached").lower()) from None
        return made

    async def _upload(self, talk: Conversation, request: Message, body: bytes) -> Message:
        """A server that asks for more has not yet acted."""
        exponent, sent = LARGEST, 0
        if len(body) <= size_of(exponent):
            request.payload = body
            response = await talk.ask(request)
            smaller = response.opt.block1 if response.code == Code.TOO_LARGE else None
            if smaller is None or size_of(smaller.size_exponent) >= len(body):
                return response
            exponent = smaller.size_exponent
        if self._protected:  # Or a block of one body would verify as part of another (RFC 9175, 3.5.1).
            request.opt.request_tag = [secrets.token_bytes(8)]
        while True:
            size = size_of(exponent)
            more = sent + size < len(body)
            block = request.copy(payload=body[sent : sent + size], block1=(sent // size, more, exponent))
            if not sent:
                block.opt.size1 = len(body)
            response = await talk.ask(block, acts=not more or talk.acted)
            hint = response.opt.block1 if response.code == Code.TOO_LARGE and not sent else None
            if hint is not None and hint.size_exponent < exponent:  # RFC 7959, 2.9.3.
                exponent = hint.size_exponent
                continue
            if not (more and response.code.is_successful()):
                return response
            if response.opt.block1 is None:
                raise OutcomeUnknown("the agent took the first block for the whole message; send it less at once")
            talk.acted = talk.acted or response.code != Code.CONTINUE
            sent, exponent = sent + size, min(exponent, response.opt.block1.size_exponent)

    async def _download(self, talk: Conversation, request: Message, first: Message) -> Answer:
        if (number := unknown_option(first)) is not None:
            raise InvalidAgentResponse(f"the agent's answer has the critical option {number}, which Sova cannot read")
        body, response = bytearray(), first
        while (block := response.opt.block2) is not None:
            if response.code != first.code or response.opt.etag != first.opt.etag:
                raise _Changed("the agent's answer changed between its blocks")
            fits = block.size_exponent <= LARGEST and block.is_valid_for_payload_size(len(response.payload))
            if block.start != len(body) or not fits:
                raise InvalidAgentResponse("the blocks of the agent's answer do not fit together")
            body += response.payload
            if len(body) > MAX_TASK_BYTES:
                raise InvalidAgentResponse(f"the answer is longer than {MAX_TASK_BYTES >> 20} MiB")
            if not block.more:
                break
            try:
                response = await talk.ask(request.copy(payload=b"", block2=(len(body) // block.size, False, block[2])))
            except errors.Unavailable:
                raise OutcomeUnknown("the agent fell silent during its answer") from None
            if response.opt.block2 is None:
                raise _Changed("the agent's answer broke off")
        form = first.opt.content_format
        whole = bytes(body if first.opt.block2 else first.payload)
        return Answer(int(first.code), whole, form and int(form), first.opt.location_path, first.opt.max_age)


class _Changed(InvalidAgentResponse): ...


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def refusal(answer: Answer, said: str | None = None) -> SovaError:
    """For an answer with an error code. `said` is its diagnostic text, once the agent's address is out of it."""
    code = answer.code
    problem = f"it answered {dotted(code)}" + (f": {said[:MAX_DIAGNOSTIC]}" if said else "")
    if code in (Code.UNAUTHORIZED, Code.FORBIDDEN):
        return Unreachable(f"it answered {dotted(code)}; check its `auth.oscore` setting")
    if code in (Code.NOT_FOUND, Code.METHOD_NOT_ALLOWED, Code.NOT_IMPLEMENTED):
        return errors.NothingThere(f"it answered {dotted(code)}")
    if code in (Code.TOO_MANY_REQUESTS, Code.UNAVAILABLE):
        error = errors.Overloaded("the agent is overloaded; try again later")
        error.retry_after = 60 if answer.max_age is None else min(answer.max_age, 3600)
        return error
    if code == Code.TOO_LARGE:
        return errors.TooLarge("the message is too large for the agent")
    if code in (Code.UNSUPPORTED_FORMAT, Code.NOT_ACCEPTABLE):
        return errors.ContentTypeNotSupported(f"the agent does not take that kind of content; {problem}")
    if code >> 5 == 4:
        return errors.InvalidRequest(f"the agent refused the request; {problem}")
    kind = errors.AgentError if code == Code.INTERNAL_ERROR else OutcomeUnknown
    return kind(f"the agent failed; {problem}")

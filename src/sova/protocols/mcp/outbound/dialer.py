"""Finds out where a server is and which eras it speaks, and gives each caller a link to it.

A caller gets its own era if the server has it, because a server may behave differently in each.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from yarl import URL

from sova.directory.settings import AgentSettings
from sova.directory.veil import MIN_SECRET, Veil, scrubbed
from sova.formats import mcp as formats
from sova.model import errors, json
from sova.model.settings import BadSetting, Duration, Settings
from sova.protocols.mcp.outbound.http import HttpSession, StatelessLink
from sova.protocols.mcp.outbound.link import Link
from sova.protocols.mcp.outbound.links import PROBE, Keeper, Key, Links
from sova.protocols.mcp.outbound.session import Session
from sova.protocols.mcp.outbound.sse import SseSession
from sova.protocols.mcp.outbound.stdio import StdioSession
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import Client, RpcError
from sova.protocols.mcp.wire.tool import STAND_IN
from sova.protocols.upstream import Reach, Upstream

log = logging.getLogger(__name__)

MAX_PROCESSES, MAX_SESSIONS = 32, 1_024
START_PATIENCE = 120.0
"""Seconds. `npx` and `uvx` fetch a server the first time that they start it."""
GREETING_PATIENCE = 30.0
DISCOVERY_PATIENCE = 3.0
"""Some programs of the handshake era answer nothing that comes before `initialize`."""


class Options(Settings, frozen=True, kw_only=True):
    handshake: bool = False
    """Uses only the handshake era, for a server of both eras whose tools work only in that one."""
    sessions: int | None = None
    """How many sessions with the server, or processes of it, callers may have at once: by default 1,024, or 32
    processes. Past that, an idle one of the owner with the most is ended."""
    idle: Duration = Duration(1800)
    """How long a session or process may go unused before it is ended."""

    def __post_init__(self) -> None:
        if self.sessions is not None and self.sessions < 1:
            raise BadSetting(("sessions",), "expected 1 or more")


class _Declined(errors.NothingThere):
    """It refused the handshake."""

    @property
    def cause(self) -> str:
        return str(self).partition(": ")[2]


class Dialer:
    def __init__(self, url: str, settings: AgentSettings, reach: Reach, keeper: Keeper) -> None:
        self._settings, self._keeper, self._options = settings, keeper, Options.read(settings.options)
        self._upstream = None if settings.command else Upstream(url, settings, reach)
        limit = self._options.sessions or (MAX_PROCESSES if settings.command else MAX_SESSIONS)
        self.links = Links(keeper, limit=limit, idle=self._options.idle)
        self._url, self.binding = URL(url), formats.STDIO if settings.command else formats.HTTP
        self._found: Link | None = None
        self._handshakes = True
        self._last_words = ""

    def discreet(self, text: str) -> str:
        if self._upstream is not None:
            return self._upstream.discreet(text)
        return Veil((), (it for it in self._settings.env.values() if len(it) >= MIN_SECRET)).words(text)

    def veiled(self, error: RpcError) -> RpcError:
        """A page that the caller is asked to open is left as it is, as in any other question."""
        data = error.data if error.code == rpc.VISIT_REQUIRED else scrubbed(error.data, self.discreet)
        return RpcError(self.discreet(str(error)), error.code, data)

    async def probe(self) -> Link:
        return await self.links.get(PROBE, self._find)

    async def link(self, owner: str, client: Client) -> Link:
        """Once a probe has succeeded."""
        found = self._found
        assert found is not None
        if not found.server.stateless or (self._handshakes and client.version != rpc.STATELESS):
            key = Key(owner, client.session, json.encode_sorted(client.capabilities))
            try:
                return await self.links.get(key, lambda: self._greeted(client))
            except _Declined as refusal:
                if await self._takes_handshakes():
                    raise errors.InvalidParams(f"the server refuses this client's handshake: {refusal.cause}") from None
                if not found.server.stateless:
                    raise
                self._handshakes = False
        # Even a stateless program is not shared: it logs to all alike, and may well remember things.
        return found if self._upstream else await self.links.get(Key(owner), self._started)

    async def _takes_handshakes(self) -> bool:
        """Sova's own, since what one caller says of itself must not change how the others are served."""
        try:
            self._keeper.end(await self._greeted(None))
        except _Declined:
            return False
        return True

    async def _find(self) -> Link:
        self._found = await (self._find_over_http(self._upstream) if self._upstream else self._find_program())
        self._handshakes = True
        return self._found

    async def _find_over_http(self, upstream: Upstream) -> Link:
        given = upstream.url
        if given.path == "/":
            with suppress(errors.NothingThere):
                return await self._find_at(upstream, given)
        usual, old = (given.with_path(it, keep_query=True) if given.path == "/" else given for it in ("/mcp", "/sse"))
        try:
            return await self._find_at(upstream, usual)
        except _Declined as refusal:
            try:
                link = await self._greeted_over_sse(upstream, old, STAND_IN)
            except errors.NothingThere:
                raise refusal from None
            except errors.Unavailable as error:  # It may yet be an agent of another protocol.
                raise errors.NothingThere(str(error)) from None
        self._url, self.binding = old, formats.SSE
        return link

    async def _find_at(self, upstream: Upstream, url: URL) -> Link:
        link: Link = StatelessLink(upstream, url)
        async with self._greeting(link):
            stateless = not self._options.handshake and await link.discover()
        link = link if stateless else await self._greeted_over_http(upstream, url, None)
        self._url, self.binding = url, formats.HTTP
        return link

    async def _find_program(self) -> Link:
        if not self._options.handshake:
            async with self._program() as session:
                with suppress(TimeoutError):
                    if await asyncio.wait_for(session.discover(), DISCOVERY_PATIENCE):
                        return session
                try:
                    await session.initialize(STAND_IN)
                    return session
                except RpcError:
                    if not await session.discover():  # It may only have been slow to start.
                        raise
                    return session
                except (errors.Unreachable, errors.OutcomeUnknown):
                    self._keeper.end(session)  # Some crash on a method that they do not know.
        return await self._greeted(None)

    async def _started(self) -> Link:
        async with self._program() as session:
            if not await session.discover():
                raise errors.Unreachable("its process does not answer as it did")
        return session

    async def _greeted(self, client: Client | None) -> Session:
        """With no client, for the probe."""
        if self._upstream is None:
            async with self._program() as program:
                await program.initialize(client or STAND_IN)
            return program
        if self.binding == formats.SSE:
            return await self._greeted_over_sse(self._upstream, self._url, client or STAND_IN)
        return await self._greeted_over_http(self._upstream, self._url, client)

    async def _greeted_over_sse(self, upstream: Upstream, url: URL, client: Client) -> Session:
        session = SseSession(upstream, url, self._keeper.background)
        async with self._greeting(session):
            await session.start()
            await session.initialize(client)
        return session

    async def _greeted_over_http(self, upstream: Upstream, url: URL, client: Client | None) -> Session:
        session = HttpSession(upstream, url, self._keeper.background)
        async with self._greeting(session):
            await session.initialize(client or STAND_IN)
            if client is not None:
                await session.open_stream()
        return session

    @asynccontextmanager
    async def _program(self) -> AsyncIterator[StdioSession]:
        session = StdioSession(self._settings, self._keeper.background)
        try:
            async with self._greeting(session):
                await session.start()
                yield session
        except errors.Unreachable:
            if session.ended and session.last_words not in ("", self._last_words):
                self._last_words = session.last_words
                log.warning("an MCP server's process ended as it started, saying: %s", self.discreet(self._last_words))
            raise

    @asynccontextmanager
    async def _greeting(self, link: Link) -> AsyncIterator[None]:
        """However that fails, the link is ended and no call has been sent."""
        try:
            try:
                async with asyncio.timeout(GREETING_PATIENCE if self._upstream else START_PATIENCE):
                    yield
            except BaseException:
                self._keeper.end(link)
                raise
        except (RpcError, errors.CallerFault, errors.InvalidAgentResponse, errors.NothingThere) as error:
            raise _Declined(f"it does not answer in MCP: {self.discreet(str(error))[:300]}") from None
        except errors.AgentFault as error:
            # As NothingThere, a server that cannot cope with MCP still has its own protocol detected.
            raise (errors.NothingThere if self._found is None else errors.Unreachable)(str(error)) from None
        except TimeoutError:
            raise errors.Unreachable("it does not answer") from None

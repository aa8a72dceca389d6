"""Agents that dial in: Sova accepts the socket, and is then the side that sends requests.

In a cluster the node with an agent's newest socket holds its berth as a duty. The others show the agent as present
for that long, and hand its calls to its home, which follows the berth.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from yarl import URL

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.endpoint import Dialler, Presence
from sova.directory.homes import berth_of
from sova.directory.settings import AgentSettings
from sova.model import errors, json
from sova.model.call import Standing
from sova.model.description import Description
from sova.model.errors import SovaError, Unreachable
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES
from sova.net import websocket
from sova.net.asgi import HttpRequest
from sova.protocols.a2a.outbound.calling import Calling, Way, only
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.outbound.endpoint import MAX_CARD_BYTES
from sova.protocols.a2a.outbound.http import Results
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.socket.asking import Line
from sova.protocols.a2a.wire import V10
from sova.protocols.a2a.wire.card import WEBSOCKET, read_card
from sova.protocols.a2a.wire.operation import STREAMING, Operation
from sova.protocols.site import Site
from sova.security import attribution
from sova.telemetry import Access

CARD_PATIENCE = 30.0
_CARD, _RUN = "berth.card", "berth.run"
_HUNG_UP = "it has hung up, or its link is broken"
_CANDIDATE = Candidate(URL(), WEBSOCKET, V10)


class Berth:
    """Where one agent's connection is kept. It outlasts the connection, and the endpoints of a reload."""

    def __init__(self, duty: str, cluster: Cluster, background: Background) -> None:
        self._duty, self._cluster, self._background = duty, cluster, background
        self._seized = False
        self.presence = Presence()
        self.presence.went("it has not dialled in")
        self.description: Description | None = None
        self.line: Line | None = None
        self.dialler: Dialler | None = None
        self._latest: tuple[Line, str] | None = None
        """The one in use or being greeted, and the run of the process that opened it."""
        self.on_duty()

    @property
    def run(self) -> str:
        return self._latest[1] if self._latest else ""

    async def moor(self, line: Line, run: str, dialler: Dialler) -> None:
        """Takes the place of any earlier connection at once, since that is probably dead."""
        if self._latest is not None:
            _replace(*self._latest, run)
        self._latest = line, run
        try:
            async with asyncio.timeout(CARD_PATIENCE):
                description, _ = read_card(await only(line.call(wire.GET_CARD, {}, {}, streams=False)))
            if len(description.original) > MAX_CARD_BYTES:
                raise errors.TooLarge(f"it is longer than {MAX_CARD_BYTES >> 20} MiB")
        except TimeoutError:
            line.socket.close(websocket.GOING_AWAY, "the card did not come in time")
        except SovaError as error:
            line.socket.close(wire.PROTOCOL_ERROR, f"the card cannot be used: {error}")
        else:
            if line.socket.open:
                self._learn(description)
                self.line, self.dialler, self._seized = line, dialler, False
                await self._seize(line)

    def _learn(self, description: Description) -> None:
        description.interfaces, description.oddities = (), ()
        self.description = self.description if description == self.description else description

    async def _seize(self, line: Line) -> None:
        try:
            await self._cluster.seize(self._duty)
        except SovaError as error:
            line.socket.close(websocket.GOING_AWAY, str(error))
            return
        if self.line is line:
            self._seized = True
            self.presence.came()
            line.socket.post(wire.notification(wire.READY))
            self.on_duty()
        else:
            await self._give_up()

    async def _give_up(self) -> None:
        if self.line is None:
            await self._cluster.give_up(self._duty)

    @property
    def _elsewhere(self) -> str | None:
        holder = self._cluster.holder(self._duty)
        return None if holder == self._cluster.id else holder

    def on_duty(self) -> None:
        if self.line is not None and self._seized and self._cluster.holder(self._duty) != self._cluster.id:
            self._background.spawn(self._cast_off(self.line, self.run, self._elsewhere))
            self.line = None
        if self.line is None and bool(self._elsewhere) != self.presence.here:
            self.presence.came() if self._elsewhere else self.presence.went(_HUNG_UP)

    async def _cast_off(self, line: Line, run: str, successor: str | None) -> None:
        newer = run
        with suppress(SovaError):
            newer = (await self._cluster.ask(successor, _RUN, self._duty.encode())).decode() if successor else run
        if successor:
            _replace(line, run, newer)
        line.socket.close(websocket.GOING_AWAY, "this node has lost touch with the others")

    async def described(self) -> Description:
        if self.line is None and (holder := self._elsewhere):
            self._learn(read_card(json.decode(await self._cluster.ask(holder, _CARD, self._duty.encode())))[0])
        if self.description is None:
            raise Unreachable(self.presence.problem)
        return self.description

    def on_closed(self, line: Line) -> None:
        if self._latest is not None and self._latest[0] is line:
            self._latest = None
        if self.line is line:
            self.line = None
            self.on_duty()
            self._background.spawn(self._give_up())


def _replace(earlier: Line, its_run: str, run: str) -> None:
    """A connector that finds another in its place stops. One that has only reconnected goes on."""
    own = bool(run) and run == its_run
    earlier.socket.close(websocket.GOING_AWAY if own else wire.REPLACED, "a newer connection has its place")


class _Binding:
    def __init__(self, berth: Berth, settings: AgentSettings) -> None:
        self._berth, self._settings = berth, settings

    def call(self, operation: Operation, params: Object, task_id: str, headers: Mapping[str, str]) -> Results:
        if (line := self._berth.line) is None:
            raise Unreachable(self._berth.presence.problem or "it has just dialled in to another node")
        if self._settings.auth.identity and (it := attribution.attribution_at(self._settings.replicas)):
            headers = {**headers, wire.OWNER: it.who.caller(Standing.MEMBER, "").owner, attribution.HEADER: it.token()}
        return line.call(V10.methods[operation], params, headers, streams=operation in STREAMING)


class DialledEndpoint(Calling):
    deduplicates = True

    def __init__(self, berth: Berth, settings: AgentSettings, described: Description | None) -> None:
        super().__init__(settings.timeouts)
        self._berth, self._described, self._binding = berth, described, _Binding(berth, settings)
        self.presence = berth.presence

    @property
    def dialler(self) -> Dialler | None:
        return self._berth.dialler

    async def describe(self) -> Description:
        own = await self._berth.described()
        return self._described or own

    async def _known_ways(self) -> list[Way]:
        own = self._berth.description
        return [Way(_CANDIDATE, self._binding, own is None or own.streams)]


class Harbour:
    def __init__(self, cluster: Cluster) -> None:
        self._berths: WeakValueDictionary[str, Berth] = WeakValueDictionary()
        """By duty."""
        self._cluster, self._background = cluster, Background()
        cluster.on_duty(self._on_duty)
        cluster.on_members(self._review)
        cluster.answer(_CARD, self._card)
        cluster.answer(_RUN, self._run)

    def _on_duty(self, duty: str) -> None:
        if berth := self._berths.get(duty):
            berth.on_duty()

    async def _review(self) -> None:
        for berth in list(self._berths.values()):
            berth.on_duty()

    async def _card(self, duty: bytes) -> bytes:
        berth = self._berths.get(duty.decode())
        if not (berth and berth.line and berth.description):
            raise Unreachable(_HUNG_UP)
        return bytes(berth.description.original)

    async def _run(self, duty: bytes) -> bytes:
        if not ((berth := self._berths.get(duty.decode())) and berth.line):
            raise Unreachable(_HUNG_UP)
        return berth.run.encode()

    def endpoint(self, name: str, settings: AgentSettings, described: Description | None) -> DialledEndpoint:
        """A berth is for a name and a caller, so an entry that changes hands has none of the earlier connection."""
        duty = berth_of(name, settings.dial_in)
        berth = self._berths[duty] = self._berths.get(duty) or Berth(duty, self._cluster, self._background)
        return DialledEndpoint(berth, settings, described)

    async def serve(self, site: Site, request: HttpRequest, name: str, access: Access) -> None:
        """Returns after the handshake. The socket is no request to be drained: it serves calls until the node stops."""
        unnamed = Access.start(access.protocol, access.client)  # It needs no right to call the agent that it is.
        access.operation = "dial_in"
        caller = await site.identify(request, unnamed)
        access.caller, access.slice = unnamed.caller, unnamed.slice
        limit = _limit(request.headers)
        websocket.check(request, wire.DIAL_IN_SUBPROTOCOL, site.public_url)
        self._cluster.require()
        owner = await site.added.admit_dialler(name, caller, site.audit)
        berth = self._berths[berth_of(name, owner)]
        socket = websocket.accept(request, wire.DIAL_IN_SUBPROTOCOL, site.public_url, MAX_TASK_BYTES)
        socket.confirm = partial(_confirm, self._cluster, request, partial(site.added.require_dialler, name, caller))
        socket.hold()
        line = Line(socket, limit)
        self._background.spawn(line.listen()).add_done_callback(lambda _: berth.on_closed(line))
        dialler = Dialler(site.base_url(request.headers), request.headers.get(wire.FILES_HEADER) == "links")
        self._background.spawn(berth.moor(line, request.headers.get(wire.RUN_HEADER, ""), dialler))

    async def close(self) -> None:
        await self._background.close()


async def _confirm(cluster: Cluster, request: HttpRequest, require_entry: Callable[[], object]) -> None:
    """A node that is cut off hangs up, so that the agent dials in to another."""
    cluster.require()
    await request.check_credential()
    require_entry()


def _limit(headers: Mapping[str, str]) -> int:
    text = headers.get(wire.LIMIT_HEADER, str(MAX_TASK_BYTES))
    if not (text.isascii() and text.isdigit() and 4 <= len(text) <= 12):
        raise errors.InvalidRequest("Sova-Max-Message is the length of the longest message you read: 1000 or more")
    return int(text)

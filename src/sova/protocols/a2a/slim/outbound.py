"""An agent that has a SLIM name. There is no card to fetch, so it is as it was described, or has only its name."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import aclosing, suppress
from weakref import WeakSet

from yarl import URL

from sova.background import Background
from sova.directory.settings import Timeouts
from sova.model import errors
from sova.model.description import SLIM, Description, Interface
from sova.model.errors import SovaError, Unreachable
from sova.model.ids import new_id
from sova.model.json import Object
from sova.net.client import Route
from sova.protocols.a2a.outbound.calling import Calling, Way, only
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.outbound.credentials import credentials, require_none
from sova.protocols.a2a.outbound.http import Results
from sova.protocols.a2a.slim import wire
from sova.protocols.a2a.slim.line import Line
from sova.protocols.a2a.slim.link import App, Link
from sova.protocols.a2a.wire import V10, Dialect, protobuf
from sova.protocols.a2a.wire.operation import STREAMING, Operation
from sova.protocols.slim import SlimName
from sova.protocols.upstream import discreet


class Dialler:
    """The one application from which Sova calls through a node. Each has a new name, since its last may live on."""

    def __init__(self, link: Link, name: SlimName) -> None:
        self.link, self._name = link, name
        self._app: App | None = None
        self._lines: WeakSet[Line] = WeakSet()
        self._work, self._joining = Background(), asyncio.Lock()

    async def line(self, name: SlimName, patience: float) -> Line:
        async with self._joining:
            if self._app is None or not self.link.is_current(self._app):
                self._app = await self.link.join(SlimName(f"{self._name}.{secrets.token_hex(4)}"))
        self._lines.add(line := Line(self._app, name, patience, self._work))
        return line

    async def close(self) -> None:
        await self._work.close()
        await asyncio.gather(*(it.close() for it in self._lines if not it.broken))
        await self.link.close()


class Callee:
    """Holds a line that was heard from a moment ago, so that a failure to get one means that nothing was sent."""

    def __init__(self, dialler: Dialler, name: SlimName, route: Route, timeouts: Timeouts) -> None:
        self._dialler, self.name, self.route, self.timeouts = dialler, name, route, timeouts
        self._line: Line | None = None
        self._checking = asyncio.Lock()

    async def line(self) -> Line:
        patience = self.timeouts.connect
        with suppress(TimeoutError):
            async with asyncio.timeout(patience), self._checking:
                if (line := self._line) and not self._dialler.link.is_current(line.app):
                    line.cut()
                if line and not line.broken and (line.fresh or await line.answers(patience / 2)):
                    return line
                self._line = None
                if await (line := await self._dialler.line(self.name, patience)).answers(patience):
                    self._line = line
                    return line
        raise Unreachable("nothing answers to its SLIM name; check that, the node, and the secret or tokens")

    async def credentials(self) -> dict[str, str]:
        if self._dialler.link.confidential:
            return await credentials(self.route)
        require_none(self.route, "use TLS to the SLIM node")
        return {}


class SlimBinding:
    def __init__(self, agent: Callee, service: str, dialect: Dialect, tenant: str) -> None:
        self._agent, self._service, self.dialect, self._tenant = agent, service, dialect, tenant

    async def call(self, operation: Operation, params: Object, task_id: str, headers: Mapping[str, str]) -> Results:
        agent, dialect = self._agent, self.dialect
        method = protobuf.METHODS[dialect][operation]
        request = protobuf.encode({**params, "tenant": self._tenant} if dialect is V10 else params, method.request)
        wire.fitting(request, "the message")
        metadata = {"A2A-Version": dialect.version, **headers, **await agent.credentials()}
        ask = self._service, dialect.methods[operation], request, metadata, agent.timeouts.task
        try:
            async with aclosing((await agent.line()).call(*ask, streams=operation in STREAMING)) as answers:
                async for data in answers:
                    yield [protobuf.decode(data, method.response)]
        except SovaError as error:
            if agent.name in str(error):
                raise type(error)(str(error).replace(agent.name, "the-agent")) from None
            raise

    def as_way(self, *, streams: bool) -> Way:
        return Way(Candidate(URL(f"slim://{self._agent.name}"), SLIM, self.dialect, self._tenant), self, streams)


def ways_by_card(agent: Callee, interface: Interface, *, streams: bool) -> list[Way]:
    """A card gives the version, though not the service's name."""
    old = interface.version.startswith("0.")
    services = (it for it in wire.SERVICES if (it[1] is not V10) == old)
    return [SlimBinding(agent, *it, interface.tenant).as_way(streams=streams) for it in services]


class SlimEndpoint(Calling):
    takes_links = True

    def __init__(self, agent: Callee, described: Description | None) -> None:
        super().__init__(agent.timeouts)
        self._agent, self._name = agent, agent.name
        self._given = self._described = described
        self._met: Line | None = None

    async def describe(self) -> Description:
        if (line := await self._agent.line()) is not self._met:
            await self._learn()
            self._met = line
        assert self._described is not None
        return self._described

    async def _learn(self) -> None:
        """The service's name does not settle the version, but only one version has each name for subscribing."""
        given, url = self._given, f"slim://{self._name}"
        ways = given.interfaces if given else ()
        tenant = next((it.tenant for it in ways if it.binding == SLIM and it.url.endswith(f"/{self._name}")), "")
        for service, dialect in wire.SERVICES:
            binding = SlimBinding(self._agent, service, dialect, tenant)
            if isinstance(refusal := await _subscribe_to_nothing(binding), errors.UnknownMethod):
                continue
            streams = given.streams if given else isinstance(refusal, errors.TaskNotFound)
            self._ways = [binding.as_way(streams=streams)]
            way = Interface(url, "a2a", SLIM, dialect.version)
            about = given or Description(self._name.rpartition("/")[2], streams=streams, interfaces=[way])
            self._described = self._described if about == self._described else about
            return
        raise errors.NothingThere("what answers to its SLIM name does not serve A2A")

    def _discreet(self, error: SovaError) -> str:
        return discreet(str(error), (), self._agent.route)


async def _subscribe_to_nothing(binding: SlimBinding) -> SovaError | None:
    try:
        await only(binding.call(Operation.SUBSCRIBE, binding.dialect.write_task_id(new_id()), "", {}))
    except (errors.CallerFault, errors.AgentError, errors.InvalidAgentResponse) as refusal:
        return refusal
    return None

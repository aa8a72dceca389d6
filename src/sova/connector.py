"""Dial-in, from the agent's side: one outbound WebSocket makes a local agent callable through a remote Sova.

A connector is a node with one agent and no listener. So it commits each message before the agent sees it, runs a
repeat only once, names tasks and keeps owners apart, whatever the agent speaks. The remote Sova is its only caller.
"""

import asyncio
import logging
import random
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeAlias

from msgspec.structs import replace
from yarl import URL

from sova.background import Background
from sova.config import Config
from sova.directory.settings import AgentSettings, names_file
from sova.exchange.files.forwarder import Forwarder
from sova.home import Home
from sova.model import json
from sova.model.errors import ConfigError, SovaError, Unavailable
from sova.model.ids import new_id, slug
from sova.model.settings import check_name
from sova.model.task import MAX_TASK_BYTES
from sova.net import websocket
from sova.net.client import Client, Route
from sova.node import Node
from sova.offline import configured_agents
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.socket.relay import CALLER, Relay, RelayedTokens
from sova.protocols.python.loading import agent_at, source_of, with_hosted
from sova.sdk.location import Location
from sova.security.rights import EVERYTHING

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0
"""Seconds before dialling again. The pause doubles with each failure, and is cut by up to a half at random."""
LOOK_INTERVAL = 0.5
_LOCAL = "agent"
_CONFIG = {
    "grpc": False,
    "search": {"model": "none"},
    "retry_window": "30d",  # The gateway may repeat a message for as long as its task is kept.
    # Nobody could follow a link to this node, so a file at the agent's own address is sent as bytes, or uploaded.
    "callers": {CALLER: {"files": {"links": False}}},
    "files": {"max_inline": "32MiB", "quota": "1000GiB", "retention": "1h"},
}

Local: TypeAlias = str | Callable[..., Any] | Mapping[str, Any]
"""A URL, `FILE.py[:FUNCTION]`, a function with `@sova.agent`, or an agent's settings as in sova.yaml."""


class Connector:
    """Keeps an agent dialled in from `__aenter__` until `__aexit__`, which lets a function finish its work.

    `folder` is its memory of what has been run, so keep it. Sova is found as `sova.Client` finds it.
    """

    def __init__(
        self,
        agent: Local,
        url: str | None = None,
        key: str | None = None,
        *,
        name: str = "",
        folder: str | Path | None = None,
        ca: str | Path | None = None,
        cert: str | Path | None = None,
        cert_key: str | Path | None = None,
    ) -> None:
        self.name = name
        self.url, key, tls = Location(url, key, ca, cert, cert_key).or_environment().locate()
        self._route = Route(self._is_sova, {"Authorization": f"Bearer {key.strip()}"} if key else {}, tls)
        self._settings, self._folder = _settings_of(agent), folder
        self._run, self._problem = new_id(), ""
        self._relay: Relay | None = None
        self._ready, self._was_ready = asyncio.Event(), False

    def _is_sova(self, url: URL) -> bool:
        return url.origin() == URL(self.url).origin()

    async def __aenter__(self) -> Self:
        config = replace(Config.read(_CONFIG), agents={_LOCAL: self._settings})
        try:
            self.name = check_name(self.name or await _own_name(config))
        except ValueError as error:
            raise ConfigError(f"--name: {error}") from None
        home = Home(Path(self._folder) if self._folder else Home().path / "connectors" / self.name)
        async with AsyncExitStack() as stack:
            self._tokens = RelayedTokens(self.url)
            self._node = node = await stack.enter_async_context(Node(config, home, relayed=self._tokens))
            depot = node.exchange.depot
            depot.unique_ids = True
            depot.files.forward = Forwarder(depot.files, self.url, self._route).link
            self._client, self._background = Client(), Background()
            stack.push_async_callback(self._client.close)
            stack.push_async_callback(self._background.close)
            self._agent = await node.exchange.agent(node.site.gate.keyring.admin, _LOCAL)
            self._keeping = self._background.spawn(self._keep())
            self._stopping, self._stack = False, stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            self._stopping = True
            if self._relay is not None:
                self._relay.socket.drain()
            await self._node.drain()
            if self._relay is not None:
                await asyncio.wait([self._keeping], timeout=websocket.CLOSE_PATIENCE)

    async def connected(self) -> None:
        """Returns once the agent can be called through Sova. Raises as `run` does."""
        ready = self._background.spawn(self._ready.wait())
        try:
            await asyncio.wait([ready, self._keeping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            ready.cancel()
        if self._keeping.done():
            await self.run()

    async def run(self) -> None:
        """Lasts until it is cancelled. Raises ConfigError if Sova refuses the agent, or gives its place to another."""
        await asyncio.shield(self._keeping)

    async def _keep(self) -> None:
        failures = 0
        while not self._stopping:
            if self._agent.availability != "up":
                self._report(f"the agent is not answering: {self._agent.problem or 'no word yet'}")
                await asyncio.sleep(LOOK_INTERVAL)
                continue
            try:
                failures = 0 if await self._serve(await self._dial()) else failures + 1
            except Unavailable as error:
                failures += 1
                self._report(f"cannot dial in to {self.url}: {error}")
            if not self._stopping:
                await asyncio.sleep(min(FIRST_PAUSE * 2 ** min(failures, 10), LONGEST_PAUSE) * random.uniform(0.5, 1))

    async def _dial(self) -> websocket.WebSocket:
        url = URL(f"{self.url}/agents/{self.name}{wire.DIAL_IN_PATH}")
        headers, links = {wire.RUN_HEADER: self._run}, self._settings.files.links
        if (await self._agent.pool.replica().endpoint.resolved()).takes_links if links is None else links:
            headers[wire.FILES_HEADER] = "links"
        try:
            return await websocket.dial(
                self._client, url, self._route, wire.DIAL_IN_SUBPROTOCOL, headers, MAX_TASK_BYTES
            )
        except websocket.Refused as refusal:
            words = ""
            with suppress(SovaError, LookupError, TypeError):
                words = str(json.decode(refusal.body)["error"]["message"])[:500]
            # Once it has worked, a refusal may be an operator's passing mistake, and nobody may be here to restart it.
            if words and refusal.status in (400, 401, 403, 404) and not self._was_ready:
                raise ConfigError(f"Sova refuses {self.name!r}: {words}") from None
            raise Unavailable(words or str(refusal)) from None

    async def _serve(self, socket: websocket.WebSocket) -> bool:
        """Returns whether Sova had accepted the agent."""
        self._relay = relay = Relay(self._node.site, socket, self._agent, self._tokens, self._on_ready)
        watching = self._background.spawn(self._watch(relay))
        if self._stopping:
            socket.drain()
        try:
            await relay.serve()
        finally:
            watching.cancel()
            self._relay, accepted = None, self._ready.is_set()
            self._ready.clear()
        code, reason = socket.farewell
        if code == wire.REPLACED:
            raise ConfigError(f"another connector has dialled in as {self.name!r}; run one only, or give it a --name")
        if code == wire.PROTOCOL_ERROR and not self._was_ready:
            raise ConfigError(f"Sova refuses {self.name!r}: {reason}")
        if not self._stopping:
            self._report(f"the link to Sova has closed: {reason or 'it broke'}")
        return accepted

    async def _watch(self, relay: Relay) -> None:
        """Hangs up when that tells Sova something: that the agent is away, or that its card is to be asked for anew."""
        described = self._agent.description
        while relay.in_flight or (self._agent.availability != "down" and self._agent.description == described):  # noqa: ASYNC110
            await asyncio.sleep(LOOK_INTERVAL)
        relay.socket.close(websocket.GOING_AWAY, "the agent has stopped or changed")

    def _on_ready(self) -> None:
        self._ready.set()
        self._was_ready, self._problem = True, ""
        log.info("dialled in: %s/agents/%s", self.url, self.name)

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            log.warning("%s; trying again", problem)


def connect(agent: Local, url: str | None = None, key: str | None = None, **options: Any) -> None:
    """Runs a `Connector`, whose options it takes, until Ctrl-C."""

    given: Any = {"python": source_of(agent, shares_loop=False)} if callable(agent) else agent

    async def run() -> None:
        async with Connector(given, url, key, **options) as connector:
            await connector.run()

    with suppress(KeyboardInterrupt):
        asyncio.run(run())


def _settings_of(agent: Local) -> AgentSettings:
    """With `may_call`, a task keeps the token that it came with. What that opens is for the remote Sova to say."""
    given: Any = {"python": source_of(agent)} if callable(agent) else agent
    settings = AgentSettings.read({"python": given} if isinstance(given, str) and names_file(given) else given)
    settings = with_hosted({_LOCAL: settings}, ())[_LOCAL]
    return replace(settings, may_call=EVERYTHING) if settings.auth.identity and settings.replicas else settings


async def _own_name(config: Config) -> str:
    if source := config.agents[_LOCAL].python:
        return agent_at(source).name
    agent = (await configured_agents(config))[_LOCAL]
    if agent.description is None:
        raise ConfigError(f"cannot read the agent's description: {agent.problem}; give a --name to wait for it")
    return slug(agent.description.name)

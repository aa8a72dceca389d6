"""One replica as a process on this machine."""

import asyncio
import socket
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
from yarl import URL

from sova.infrastructure.compute.child import Child
from sova.infrastructure.compute.settings import PORT, ScaleSettings, has_open_port
from sova.infrastructure.driver import Declined, Demand, Driver, Grant, Offer, Standing
from sova.model.ids import digest
from sova.model.json import Object
from sova.net.client import Client

PORT_CHECK = 1.0

_by_port: weakref.WeakValueDictionary[int, Child] = weakref.WeakValueDictionary()
"""A port looks free until its replica listens, and must not go to another meanwhile."""


@dataclass(frozen=True, slots=True)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    url: str
    log: Path
    scale: ScaleSettings

    @property
    def version(self) -> str:
        """Differs if a running replica would have to be started again."""
        return digest(content=msgspec.json.encode([list(self.command), self.env, f"{self.cwd} {self.url}"])).hex()[:12]


class Running(msgspec.Struct, frozen=True):
    """A grant's handle."""

    name: str
    port: int = 0
    version: str = ""

    @property
    def life(self) -> str:
        return digest(self.name).hex()[:12]

    @classmethod
    def of(cls, grant: Grant) -> "Running":
        return msgspec.convert(grant.handle, cls)


class Process(Driver):
    local = True

    def __init__(self, launch: Launch | None = None, on_end: Callable[[], object] = lambda: None) -> None:
        """With no launch, it can only find and release what an earlier Sova started."""
        self._launch, self._on_end = launch, on_end
        self._child: Child | None = None
        self._lost = False

    @classmethod
    def build(cls, settings: Object, client: Client) -> Self:
        return cls()

    @property
    def ending(self) -> str:
        """How the command ended, once it has."""
        return self._child.ending if self._child else "it stopped while Sova was away" if self._lost else ""

    async def offer(self) -> Offer:
        return Offer(kind="compute", summary="A process on the gateway's machine.", replicas=1)

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        """One that has ended is not started again, because its successor must not be taken for it."""
        if held is not None:
            return await self.status(held)
        launch, name = self._launch, _name(demand)
        assert launch is not None
        try:
            port = _free_port() if has_open_port(launch.url) else await _unused_port(URL(launch.url))
            launch.log.parent.mkdir(mode=0o700, exist_ok=True)
            self._child = _by_port[port] = Child.start(
                name,
                [it.replace(PORT, str(port)) for it in launch.command],
                env={"PORT": str(port)} | {key: it.replace(PORT, str(port)) for key, it in launch.env.items()},
                cwd=launch.cwd,
                log=launch.log,
                grace=launch.scale.stop,
                orphan=launch.scale.orphan,
            )
        except OSError as error:
            raise Declined(f"its command cannot be run: {error.strerror}") from None
        self._child.on_end = self._on_end
        return Grant(Standing.GRANTED, msgspec.to_builtins(Running(name, port, launch.version)))

    async def status(self, held: Grant) -> Grant:
        self._find(held)
        return Grant(Standing.ENDED if self.ending else Standing.GRANTED, held.handle, self.ending)

    async def find(self, demand: Demand) -> Grant | None:
        """Only so that it can be released: a fleet takes up no process whose port was never recorded."""
        grant = Grant(Standing.GRANTED, msgspec.to_builtins(Running(_name(demand))))
        return grant if self._launch is None and self._find(grant) else None

    async def release(self, held: Grant) -> None:
        if child := self._find(held):
            await child.stop()

    def leave(self) -> None:
        """Lets it run on, for the next Sova."""
        if self._child is not None:
            self._child.leave()

    def _find(self, held: Grant) -> Child | None:
        running = Running.of(held)
        if self._child is None and (child := Child.find(running.name)):
            self._child = _by_port[running.port] = child
            child.on_end = self._on_end
        self._lost = self._child is None
        return self._child


def _name(demand: Demand) -> str:
    assert demand.claim is not None
    return digest("process", demand.claim.secret).hex()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        port: int = probe.getsockname()[1]
        return _free_port() if port in _by_port else port


async def _unused_port(url: URL) -> int:
    """Or whatever is there would be taken for the replica, and be sent its calls."""
    assert url.port is not None
    try:
        async with asyncio.timeout(PORT_CHECK):
            _, writer = await asyncio.open_connection(url.raw_host, url.port)
    except OSError:
        return url.port
    writer.close()
    raise Declined("something else listens at its `url`; stop that, or choose another port")

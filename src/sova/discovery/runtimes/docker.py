"""Containers, through the Docker Engine API on a Unix socket. It only ever lists and listens.

No path names a version of the API: old and new engines have none in common, and the fields read here are in all.
"""

import asyncio
import functools
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager
from urllib.parse import quote

import aiohttp
from msgspec import Struct, field

from sova.discovery.crawler import Crawler
from sova.discovery.runtimes import runtime
from sova.discovery.runtimes.workload import Workload, is_marked
from sova.model import json
from sova.model.errors import ConfigError, Unreachable
from sova.model.settings import Settings
from sova.net.address import Address

DEFAULT_SOCKET = "/var/run/docker.sock"

_EVENTS = ["start", "die", "pause", "unpause", "rename", "connect", "disconnect"]
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class DockerOptions(Settings, frozen=True, kw_only=True):
    network: str = ""
    """For a Sova in a container: the Docker network that it shares with the agents. By default Sova is on their
    host.
    """


class _Port(Struct, rename="pascal"):
    private_port: int
    type: str
    public_port: int = 0
    ip: str = field(default="", name="IP")


class _Network(Struct):
    ipv4: str = field(default="", name="IPAddress")
    ipv6: str = field(default="", name="GlobalIPv6Address")


class _Networking(Struct, rename="pascal"):
    networks: dict[str, _Network] | None = None


class _Container(Struct, rename="pascal"):
    id: str
    names: list[str] | None = None
    labels: dict[str, str] | None = None
    ports: list[_Port] | None = None
    network_settings: _Networking | None = None


class _Actor(Struct, rename="pascal"):
    attributes: dict[str, str] | None = None


class _Event(Struct, rename="pascal"):
    type: str
    actor: _Actor


def socket_of(place: str) -> str:
    given = (place or os.environ.get("DOCKER_HOST") or DEFAULT_SOCKET).removeprefix("unix:")
    if not given.startswith("/"):
        raise ConfigError("Docker is reached only through a Unix socket; name it as docker:/path/to/docker.sock")
    return f"/{given.lstrip('/')}"


class Docker(runtime.Runtime):
    name = "docker"
    Finding = DockerOptions

    async def workloads(self, place: str, crawler: Crawler, options: DockerOptions) -> list[Workload]:
        """Its filters cannot ask for one label or another."""
        data = bytearray()
        async with _get(socket_of(place), "/containers/json", {"status": ["running"]}, runtime.PATIENCE) as body:
            async for chunk in body.iter_any():
                data += chunk
                if len(data) > runtime.MAX_LIST_BYTES:
                    raise Unreachable(f"Docker's list is longer than {runtime.MAX_LIST_BYTES >> 20} MiB")
        containers = runtime.decoded(bytes(data), list[_Container], "Docker")
        marked = (it for it in containers if is_marked(it.labels or {}))
        return [it for container in marked if (it := _workload(container, options.network))]

    def watches(self, place: str, crawler: Crawler, options: DockerOptions) -> list[runtime.Watch]:
        return [functools.partial(_events, socket_of(place), options.network)]


def _workload(container: _Container, network: str) -> Workload | None:
    """None if it is not on the network."""
    networks = (container.network_settings and container.network_settings.networks) or {}
    if network and network not in networks:
        return None
    own = (it.ipv4 or it.ipv6 for name, it in sorted(networks.items()) if network in ("", name))
    host = "127.0.0.1" if "host" in networks else next(filter(None, own), "")
    ports: dict[int, Address] = {}
    for it in sorted(container.ports or (), key=lambda it: (not it.public_port, it.private_port, ":" in it.ip)):
        if it.type == "tcp" and it.public_port and not network:
            ports.setdefault(it.private_port, Address(_LOOPBACK.get(it.ip, it.ip), it.public_port))
        elif it.type == "tcp" and host:
            ports.setdefault(it.private_port, Address(host, it.private_port))
    name = min(container.names or [container.id[:12]], key=lambda it: it.count("/"))  # The others are links to it.
    return Workload(f"docker:{quote(name.lstrip('/'), safe='')}", container.labels or {}, ports, host)


async def _events(socket: str, network: str) -> AsyncGenerator[None, None]:
    filters = {"type": ["container", "network"], "event": _EVENTS}
    async with _get(socket, "/events", filters, None) as body, aclosing(runtime.lines(body.readany)) as lines:
        yield
        async for line in lines:
            event = runtime.decoded(line, _Event, "Docker")
            about = event.actor.attributes or {}
            if is_marked(about) or (event.type == "network" and about.get("name") == network):
                yield


@asynccontextmanager
async def _get(
    socket: str, path: str, filters: dict[str, list[str]], patience: float | None
) -> AsyncGenerator[aiohttp.StreamReader, None]:
    timeout, query = aiohttp.ClientTimeout(total=patience), {"filters": json.encode(filters).decode()}
    try:
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket), timeout=timeout) as session:
            async with asyncio.timeout(runtime.PATIENCE):
                response = await session.get(f"http://docker{path}", params=query, allow_redirects=False)
            async with response:
                if response.status != 200:
                    raise Unreachable(f"Docker answered with HTTP status {response.status}")
                yield response.content
    except TimeoutError:
        raise Unreachable(f"Docker did not answer within {runtime.PATIENCE:g} seconds") from None
    except aiohttp.ClientConnectorError as error:
        raise Unreachable(f"Docker cannot be reached at {socket}: {error.strerror or 'no connection'}") from None
    except (aiohttp.ClientError, OSError):
        raise Unreachable("the connection to Docker broke") from None

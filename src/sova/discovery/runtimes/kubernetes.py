"""Pods and services, through the Kubernetes API. It needs `list` and `watch` on both."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, asynccontextmanager
from urllib.parse import quote

from msgspec import Struct, field
from yarl import URL

from sova.discovery.crawler import Crawler
from sova.discovery.runtimes import runtime
from sova.discovery.runtimes.workload import MARKS, Workload, is_marked
from sova.infrastructure.compute.kubernetes import route_to
from sova.infrastructure.compute.settings import ClusterSettings, check_object_name
from sova.model.errors import Unreachable
from sova.net.address import Address
from sova.net.client import Response

EVERYWHERE = "*"
PAGE = 200
MAX_PAGES = 50

_ADVICE = {
    401: "Kubernetes does not accept Sova's token",
    403: "Kubernetes forbids it; Sova needs `list` and `watch` on pods and services",
}


class _Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None
    more: str = field(default="", name="continue")


class _Port(Struct, rename="camel"):
    """Of a container or of a service."""

    protocol: str = "TCP"
    container_port: int = 0
    port: int = 0
    target_port: int | str = 0


class _Spec(Struct):
    """Of a pod, a container or a service."""

    containers: "list[_Spec]" = []
    ports: list[_Port] = []
    cluster_ip: str = field(default="", name="clusterIP")


class _Condition(Struct):
    type: str
    status: str


class _Status(Struct):
    pod_ip: str = field(default="", name="podIP")
    conditions: list[_Condition] = []


class _Object(Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class _List(Struct):
    metadata: _Metadata
    items: list[_Object]


class _Event(Struct):
    type: str


class Kubernetes(runtime.Runtime):
    name = "kubernetes"
    Finding = ClusterSettings

    async def workloads(self, place: str, crawler: Crawler, options: ClusterSettings) -> list[Workload]:
        found = [it for url in _lists(place, options) for it in await _listed(url, crawler, options)]
        return list({it.where: it for it in found}.values())

    def watches(self, place: str, crawler: Crawler, options: ClusterSettings) -> list[runtime.Watch]:
        return [functools.partial(_events, url, crawler, options) for url in _lists(place, options)]


def _lists(place: str, cluster: ClusterSettings) -> Iterator[URL]:
    """One for each mark, since a selector cannot ask for one label or another."""
    base = URL(f"{str(cluster.server).rstrip('/')}/api/v1")
    if place != EVERYWHERE:
        check_object_name("namespace", namespace := place or cluster.namespace)
        base = base / "namespaces" / namespace
    return (base / kind % {"labelSelector": f"{mark}=true"} for kind in ("pods", "services") for mark in MARKS)


async def _listed(url: URL, crawler: Crawler, cluster: ClusterSettings) -> list[Workload]:
    found, more, size = list[Workload](), dict[str, str](), 0
    for _ in range(MAX_PAGES):
        async with _get(url % {"limit": PAGE, **more}, crawler, cluster) as response:
            data = await response.read(runtime.MAX_LIST_BYTES)
        if (size := size + len(data)) > runtime.MAX_LIST_BYTES:
            break
        page = runtime.decoded(data, _List, "Kubernetes")
        found += filter(None, (_workload(it, url.name) for it in page.items))
        if not page.metadata.more:
            return found
        more = {"continue": page.metadata.more}
    raise Unreachable(f"Kubernetes lists over {PAGE * MAX_PAGES:,} {url.name} or {runtime.MAX_LIST_BYTES >> 20} MiB")


def _workload(it: _Object, kind: str) -> Workload | None:
    """None if it takes no calls just now. A label holds 63 characters, so an annotation may stand in for one."""
    about = it.metadata
    given = about.annotations | about.labels
    where = "kubernetes:" + "/".join(quote(part, safe="") for part in (about.namespace or "-", kind, about.name))
    if about.deletion_timestamp or not is_marked(given):
        return None
    if kind == "services":
        return Workload(where, given, dict(_service_ports(it)))
    if not (host := it.status.pod_ip) or _Condition("Ready", "True") not in it.status.conditions:
        return None
    numbers = [port.container_port for each in it.spec.containers for port in each.ports if port.protocol == "TCP"]
    return Workload(where, given, {number: Address(host, number) for number in numbers}, host)


def _service_ports(it: _Object) -> Iterator[tuple[int, Address]]:
    """By the number that the agent knows. A headless service's name leads straight to its pods."""
    is_headless = it.spec.cluster_ip in ("", "None")
    host = f"{it.metadata.name}.{it.metadata.namespace}.svc" if is_headless else it.spec.cluster_ip
    for port in (port for port in it.spec.ports if port.protocol == "TCP"):
        inner = port.target_port if isinstance(port.target_port, int) and port.target_port else port.port
        yield inner, Address(host, inner if is_headless else port.port)


async def _events(url: URL, crawler: Crawler, cluster: ClusterSettings) -> AsyncGenerator[None, None]:
    """From the present state, so there is no version that could have grown too old."""
    async with _get(url % {"watch": "true"}, crawler, cluster) as response:
        yield
        async with aclosing(runtime.lines(response.chunk)) as lines:
            async for line in lines:
                if runtime.decoded(line, _Event, "Kubernetes").type == "ERROR":
                    return
                yield


@asynccontextmanager
async def _get(url: URL, crawler: Crawler, cluster: ClusterSettings) -> AsyncGenerator[Response, None]:
    route, headers = route_to(cluster), {"Accept": "application/json"}
    try:
        async with asyncio.timeout(runtime.PATIENCE):
            response = await crawler.client.request("GET", url, route, headers, redirects=0)
    except (Unreachable, TimeoutError) as error:
        raise Unreachable(f"Kubernetes cannot be reached: {str(error) or 'it does not answer'}") from None
    with response:
        if response.status != 200:
            raise Unreachable(_ADVICE.get(response.status, f"Kubernetes answered with HTTP status {response.status}"))
        yield response

"""The pods of a Deployment, through its `scale` subresource.

A grant remembers the size that the Deployment had when it was first reserved, and releasing it puts that back.
"""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from yarl import URL

from sova.infrastructure.compute.settings import ClusterSettings, KubernetesSettings
from sova.infrastructure.driver import Demand, Driver, DriverError, Grant, Offer, Recipe, Standing
from sova.model.errors import SovaError
from sova.model.ids import new_id
from sova.model.json import Object
from sova.net.client import Client, Route

PATIENCE = 10.0
MAX_CONFLICTS = 8
"""The controller writes the Deployment's status as its pods change, and each write is a new version."""
MAX_ANSWER_BYTES = 4 * 1024 * 1024
_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_ADVICE = {
    401: "Kubernetes does not accept Sova's token",
    403: "Kubernetes forbids it; Sova needs `get` on deployments, and `get` and `update` on deployments/scale",
    404: "Kubernetes has no such Deployment; check `deployment` and `namespace`",
}


class Pods(msgspec.Struct, frozen=True):
    """A grant's handle."""

    found: int
    size: int = 0
    ready: int = 0
    life: str = ""
    """Changes whenever a pod is ready after none was, so that what only the old pods knew is not asked of the new."""

    @classmethod
    def of(cls, grant: Grant) -> "Pods":
        return msgspec.convert(grant.handle, cls)


class _Part(msgspec.Struct, rename="camel"):
    """The fields that are read, of any part of a Deployment or a Scale. Kubernetes leaves out a zero."""

    resource_version: str = ""
    generation: int = 0
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0


class _Resource(msgspec.Struct):
    metadata: _Part
    spec: _Part
    status: _Part


class _Conflict(DriverError): ...


class _Gone(DriverError): ...


class Kubernetes(Driver):
    incidental = ("token", "token_file", "tls")

    def __init__(self, settings: KubernetesSettings, client: Client) -> None:
        self.settings, self._client = settings, client

    @classmethod
    def build(cls, settings: Object, client: Client) -> Self:
        return cls(KubernetesSettings.read(settings), client)

    @property
    def recipe(self) -> Recipe:
        return Recipe("kubernetes", msgspec.to_builtins(self.settings, enc_hook=str))

    async def offer(self) -> Offer:
        return Offer(kind="compute", summary="The pods of a Kubernetes Deployment.")

    async def reserve(self, demand: Demand, held: Grant | None) -> Grant:
        """A demand for no particular number changes nothing, so the size that was found can be recorded first."""
        if held is None:
            held = _grant(Pods(found=(await self._request("GET", "/scale")).spec.replicas))
        if demand.replicas is not None:
            await self._resize(demand.replicas)
        return await self.status(held)

    async def status(self, held: Grant) -> Grant:
        before, deployment = Pods.of(held), await self._request("GET", "")
        size, status = deployment.spec.replicas, deployment.status
        ready = min(status.ready_replicas, size)
        if before.life and status.observed_generation < deployment.metadata.generation:
            ready = min(ready, before.ready)  # It may still count pods that are being stopped.
        life = new_id()[-12:] if not before.life or (ready and not before.ready) else before.life
        return _grant(Pods(before.found, size, ready, life))

    async def release(self, held: Grant) -> None:
        with suppress(_Gone):  # Or Sova would go on trying, and resize the next Deployment of that name.
            await self._resize(Pods.of(held).found)

    async def _resize(self, size: int) -> None:
        name, namespace = self.settings.deployment, self.settings.namespace
        for _ in range(MAX_CONFLICTS):
            scale = await self._request("GET", "/scale")
            if scale.spec.replicas == size:
                return
            metadata = {"name": name, "namespace": namespace, "resourceVersion": scale.metadata.resource_version}
            body = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": {"replicas": size}}
            try:
                await self._request("PUT", "/scale?fieldManager=sova", body)
                return
            except _Conflict:
                continue
        raise DriverError("something else keeps changing the Deployment")

    async def _request(self, method: str, path: str, body: Object | None = None) -> _Resource:
        url, content = URL(self.settings.url + path), body and msgspec.json.encode(body)
        route = route_to(self.settings)
        try:
            async with asyncio.timeout(PATIENCE):
                with await self._client.request(method, url, route, _HEADERS, content or None, redirects=0) as response:
                    answer = await response.read(MAX_ANSWER_BYTES)
        except (SovaError, TimeoutError) as error:
            raise DriverError(f"Kubernetes cannot be reached: {str(error) or 'it does not answer'}") from None
        if response.status != 200:
            problem = _ADVICE.get(response.status, f"Kubernetes answered with HTTP status {response.status}")
            raise {404: _Gone, 409: _Conflict}.get(response.status, DriverError)(problem)
        try:
            return msgspec.json.decode(answer, type=_Resource)
        except msgspec.DecodeError:
            raise DriverError("the answer is not from Kubernetes; check `server`") from None


def route_to(cluster: ClusterSettings) -> Route:
    """For one request, which must follow no redirect. Raises DriverError."""
    try:
        token = (Path(cluster.token_file).read_text("utf-8-sig") if cluster.token_file else cluster.token).strip()
    except (OSError, UnicodeError):
        raise DriverError("the file with the Kubernetes token cannot be read") from None
    if cluster.token_file and not (token and token.isascii() and token.isprintable()):
        raise DriverError("the file with the Kubernetes token must hold that alone, on one line; it is no kubeconfig")
    return Route(lambda _: True, {"Authorization": f"Bearer {token}"} if token else {}, cluster.tls)


def _grant(pods: Pods) -> Grant:
    standing = Standing.GRANTED if pods.ready == pods.size else Standing.REQUESTED
    return Grant(standing, msgspec.to_builtins(pods), f"{pods.ready} of {pods.size} pods are ready")

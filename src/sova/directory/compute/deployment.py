"""A fleet of pods behind one Service, which is one replica whose seats grow with the pods that are ready.

Kubernetes chooses which pod stops, and any may have a task. So it shrinks only while the agent has none.
"""

import math
import time
from contextlib import suppress

from sova.directory.agent import Agent
from sova.directory.compute import holds
from sova.directory.compute.fleet import Base, Fleet, discharge, named, silence
from sova.directory.definition import Definition
from sova.directory.pool import Replica
from sova.infrastructure.compute.kubernetes import Kubernetes, Pods
from sova.infrastructure.compute.settings import KubernetesSettings
from sova.infrastructure.driver import Demand, DriverError
from sova.infrastructure.reservation import Reservation
from sova.model.errors import StoreUnavailable
from sova.model.ids import digest
from sova.net.client import KEEP_ALIVE

EAGER_POLL, POLL = 0.25, 5.0
SETTLE = KEEP_ALIVE + 0.5
"""Seconds without a send after a shrink, for the Service and Sova's connections to forget the pods that stop."""


class Deployment(Fleet):
    def __init__(self, agent: Agent, base: Base) -> None:
        super().__init__(agent, base)
        self._driver = Kubernetes(self.place, base.client)
        self._reservation: Reservation | None = None
        self._replica: Replica | None = None
        self._holds: dict[str, float] = {}
        self._seen = False
        self._polled_at = self._closed_until = 0.0
        self._waiting_since: float | None = None

    @property
    def place(self) -> KubernetesSettings:
        assert self.settings.kubernetes is not None
        return self.settings.kubernetes

    @property
    def replicas(self) -> list[Replica]:
        return [self._replica] if self._replica else []

    @property
    def at_rest(self) -> bool:
        return self._reservation is None or (self._seen and not (self._pods.size or self.leaving))

    @property
    def _pods(self) -> Pods:
        """As last heard."""
        grant = self._reservation and self._reservation.record.grant
        return Pods.of(grant) if grant else Pods(0)

    def _demand(self, size: int | None) -> Demand:
        return Demand(f"{self.place.namespace}/{self.place.deployment}", replicas=size)

    def _hold(self, demand: Demand) -> Reservation:
        """By the Deployment and not the agent, so that renaming the agent keeps the size that was found."""
        service = f"kubernetes-{digest(str(self.place.server)).hex()[:6]}"
        return self._base.keeper.hold(service, self._driver, demand, self._driver.recipe)

    def define(self, definition: Definition) -> None:
        super().define(definition)
        self._driver = Kubernetes(self.place, self._base.client)
        if self._reservation is not None:
            self._hold(self._reservation.demand or self._demand(None))
        if self._replica is not None:
            self._replica.endpoint = self._connect(str(self.settings.url))

    async def take_up(self, recalled: holds.Recalled | None) -> None:
        """From what is stored, so that tasks go on even if Kubernetes cannot be asked."""
        self._reservation = self._hold(self._demand(None))
        self._reservation.stays = False
        if recalled is not None and (pods := self._pods).ready:
            url = str(self.settings.url)
            self._holds = recalled.get((self.agent.id, named(url, pods.life)), {})
            self._replica = self._enlist(url, pods.life, self._connect(url), self._holds)
        self._show()

    async def _step(self) -> None:
        holds.expire(self._holds, after=self.limits.question)
        try:
            if self._reservation is not None and time.monotonic() >= self._retry_at:
                await self._look(self._reservation)
                await self._resize(self._reservation)
        except DriverError as error:
            self._fail(str(error))
        await self._meet()
        self._show()
        if self.leaving and self._reservation is not None and not self._in_use():
            discharge(self.replicas)
            reservation, self._reservation, self._replica = self._reservation, None, None
            await reservation.release()

    def _in_use(self) -> bool:
        return bool(self._holds or self._tasks() or any(it.busy for it in self.replicas))

    async def _look(self, reservation: Reservation) -> None:
        pods, now = self._pods, time.monotonic()
        eager = self._waiting_since is not None or (pods.ready < pods.size and self._pool.queued)
        if not self._seen or now - self._polled_at >= (EAGER_POLL if eager else POLL):
            self._polled_at = now
            await reservation.refresh()
        if not self._seen:  # What it was found with is spare like any other, and goes after the idle time.
            self._seen, self._scale = True, self._scale.holding(self._pods.size, now=now)

    async def _resize(self, reservation: Reservation) -> None:
        size, wanted = self._pods.size, self._wanted(now=time.monotonic())
        if wanted < size:
            await holds.verify(self._holds, self._base.tasks)
        if wanted == size or (wanted < size and (self.leaving or self._in_use())):
            return
        if wanted < size:
            self._closed_until = float("inf")
            self._show()
        try:
            await reservation.change(self._demand(wanted))
        finally:
            reservation.want(self._demand(None))  # Or the keeper would try again later, when tasks may be at work.
            self._closed_until = time.monotonic() + SETTLE if 0 < wanted < size else 0.0

    async def _meet(self) -> None:
        """Puts the Service in the pool once it answers, and takes it out when no pod is ready."""
        pods, url = self._pods, str(self.settings.url)
        if self._replica and not (pods.ready and self._replica.url == named(url, pods.life)):
            discharge(self.replicas)
            self._replica = None
        if self._replica or not (pods.size and self._scale.size):
            self._waiting_since = None
            return
        self._waiting_since = self._waiting_since or time.monotonic()
        endpoint, patience = self._connect(url), self.limits.ready
        if not (problem := await silence(endpoint) if pods.ready else "no pod is ready"):
            self._replica, self._failures = self._enlist(url, pods.life, endpoint, self._holds), 0
        elif time.monotonic() - self._waiting_since > patience:
            self._waiting_since = None
            self._fail(f"it was not ready within {patience:g} seconds: {problem}")

    def _show(self) -> None:
        ready, most = max(1, self._pods.ready), self.limits.max
        for replica in self.replicas:
            replica.takes = "none" if time.monotonic() < self._closed_until else "any"
            replica.crowd = max(most, self._pods.size) > 1
        self._publish(seats=self.settings.concurrency * ready, expected=math.ceil(most / ready), starting=False)

    def _let_go(self) -> None:
        if self._reservation is not None:
            self._reservation.stays = True
            self._reservation.want(None)

    async def _part(self) -> None:
        with suppress(StoreUnavailable):
            await holds.verify(self._holds, self._base.tasks)
        if self._reservation and (self._holds or any(it.busy for it in self.replicas)):
            self._reservation.stays = True
        elif self._replica:
            self._replica.takes = "none"

"""Alerts and quarantines. Each holds here at once, and on the other nodes once it is saved."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Literal, TypeAlias

import msgspec

from sova.security.conduct.settings import Signal
from sova.security.plane import Plane

Kind: TypeAlias = Literal["caller", "agent"]
Key: TypeAlias = tuple[Kind, str]

MAX_ALERTS = 200
_STATE, _QUARANTINES, _ALERTS = "conduct", "quarantines", "alerts"


class Alert(msgspec.Struct, gc=False):
    at: float
    kind: Kind
    name: str
    signal: Signal
    reason: str


class Quarantine(Alert):
    """It is stored."""

    until: float


class Findings:
    def __init__(self, plane: Plane, on_lifted: Callable[[Quarantine], object]) -> None:
        """`on_lifted` is told when an admin has ended a quarantine, on any node."""
        self.alerts: deque[Alert] = deque(maxlen=MAX_ALERTS)
        self.quarantines: dict[Key, Quarantine] = {}
        self._plane, self._on_lifted = plane, on_lifted
        self._new_alerts: list[tuple[Alert, float]] = []
        self._changes: list[tuple[Literal["impose", "lift", "end"], Quarantine]] = []
        """Not stored yet."""
        self._storing = asyncio.Lock()
        plane.cluster.share(_STATE, self.load)

    def alert(self, it: Alert, *, window: float) -> None:
        """Nodes that see the same thing within a window make one alert of it."""
        self.alerts.append(it)
        if self._plane.cluster.shared and len(self._new_alerts) < MAX_ALERTS:
            self._new_alerts.append((it, window))

    def impose(self, it: Quarantine) -> None:
        self.quarantines[it.kind, it.name] = it
        self._changes.append(("impose", it))

    def lift(self, it: Quarantine) -> None:
        del self.quarantines[it.kind, it.name]
        self._changes.append(("lift", it))
        self._on_lifted(it)

    def end(self, it: Quarantine) -> None:
        """Its time is up."""
        del self.quarantines[it.kind, it.name]
        self._changes.append(("end", it))

    async def catch_up(self) -> None:
        await self._plane.cluster.catch_up(_STATE)

    async def load(self) -> None:
        async with self._storing:
            stored, alerts = await self._plane.catalog.fact(_QUARANTINES), await self._plane.catalog.fact(_ALERTS)
            before, (now, _) = dict(self.quarantines), self._applied(stored, len(self._changes))
            self.quarantines.clear()
            self.quarantines.update(now)
            self.alerts.clear()
            self.alerts.extend(self._joined(alerts, len(self._new_alerts)))
        for key in before.keys() - now.keys():
            if before[key].until > time.time():
                self._on_lifted(before[key])

    async def save(self) -> None:
        async with self._storing:
            changes, alerts = len(self._changes), len(self._new_alerts)
            if changes:
                await self._save_quarantines(changes)
            if alerts:
                await self._plane.catalog.revise_fact(_ALERTS, lambda it: _written(self._joined(it, alerts)))
                del self._new_alerts[:alerts]
        if changes or alerts:
            await self._plane.cluster.changed(_STATE)

    async def _save_quarantines(self, count: int) -> None:
        ended: list[Quarantine] = []

        def revised(stored: str | None) -> str:
            quarantines, ended[:] = self._applied(stored, count)
            return _written(list(quarantines.values()))

        await self._plane.catalog.revise_fact(_QUARANTINES, revised)
        del self._changes[:count]
        for it in ended:
            about: dict[str, str] = {it.kind: it.name}
            self._plane.audit.note("quarantine.ended", **about)

    def _applied(self, stored: str | None, count: int) -> tuple[dict[Key, Quarantine], list[Quarantine]]:
        """The stored quarantines after this node's first changes, and those that it is the first to end."""
        found = {(it.kind, it.name): it for it in msgspec.json.decode(stored or "[]", type=list[Quarantine])}
        ended = []
        for change, it in self._changes[:count]:
            if change == "impose":
                found[it.kind, it.name] = it
            elif change == "lift":
                found.pop((it.kind, it.name), None)
            elif found.get((it.kind, it.name)) == it:
                ended.append(found.pop((it.kind, it.name)))
        return found, ended

    def _joined(self, stored: str | None, count: int) -> list[Alert]:
        alerts = msgspec.json.decode(stored or "[]", type=list[Alert])
        for new, window in self._new_alerts[:count]:
            alike = (it for it in alerts if (it.kind, it.name, it.signal) == (new.kind, new.name, new.signal))
            if not any(abs(new.at - it.at) < window for it in alike):
                alerts.append(new)
        return alerts[-MAX_ALERTS:]


def _written(value: object) -> str:
    return msgspec.json.encode(value).decode()

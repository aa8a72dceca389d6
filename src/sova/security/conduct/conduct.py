"""Counts calls as they pass, and between them raises alerts and keeps quarantines."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from sova.background import Background, paced
from sova.model.call import Caller, Standing, Voucher, principal_of
from sova.model.errors import AgentQuarantined, NotFound, Quarantined, StoreUnavailable
from sova.security.conduct.baseline import Anomaly, Baseline
from sova.security.conduct.findings import Alert, Findings, Kind, Quarantine
from sova.security.conduct.reporters import SHARED, reporter_of, subject_of
from sova.security.conduct.reputations import Reputations
from sova.security.conduct.settings import ConductSettings
from sova.security.plane import Plane

log = logging.getLogger(__name__)

TICK, SAVE_INTERVAL, SAVE_PATIENCE = 1.0, 60.0, 5.0
MAX_BASELINES = 10_000
"""Of agents, of callers that the config names, and of the others, so that strangers crowd nobody out."""
OTHERS = "(others)"
"""The baseline that all share for whom there is no room."""
MAX_IDLE = 7 * 86400
MAX_QUARANTINES = 10_000


class Watched(Baseline):
    __slots__ = ("caller",)
    caller: Caller | None


class Conduct:
    def __init__(self, plane: Plane) -> None:
        self.settings = ConductSettings()
        self.reputations = Reputations(plane.catalog, self.settings.half_life)
        self.findings = Findings(plane, self._on_lifted)
        self.alerts, self.quarantines = self.findings.alerts, self.findings.quarantines
        self.is_served: Callable[[str], bool] = lambda _: True
        """The directory supplies this. An agent that is held is not."""
        self._plane, self._background = plane, Background()
        self._agents: dict[str, Watched] = {}
        self._named: dict[str, Watched] = {}
        self._strangers: dict[str, Watched] = {}
        self._alerted: Counter[tuple[str, str]] = Counter()
        self._window_began: float | None = None
        scraped = plane.metrics.scraped
        scraped("alerts_total", "Episodes of unusual conduct.", ("kind", "signal"), lambda: list(self._alerted.items()))
        scraped("quarantined", "Callers and agents in quarantine.", ("kind",), self._count_quarantined)

    async def configure(self, settings: ConductSettings) -> None:
        if settings.window != self.settings.window:
            self._agents, self._named, self._strangers = {}, {}, {}
        self.settings = settings
        if self._window_began is None:
            await self.reputations.load()
            await self.findings.load()
            self._window_began = time.monotonic()
            self._background.repeat(self._tick, every=TICK)
            self._background.repeat(self._save_reputations, every=SAVE_INTERVAL)
        self.reputations.decay_by(float(settings.half_life))

    def on_call(self, caller: Caller, agent: str, size: int = 0, *, refused: bool = False) -> None:
        """Only Sova's own refusals are a caller's errors. An agent must not be able to give it any, even by leaving."""
        table = self._strangers if caller.standing is Standing.STRANGER else self._named
        it = table.get(subject := subject_of(caller)) or _watch(table, subject, caller)
        it.count(error=refused and (self.is_served(agent) or not it.has_reached(agent)), size=size)
        it.count_target(agent, reached=not refused)
        if caller.grant and caller.grant.chain and (onward := self._agents.get(caller.grant.chain[-1])):
            onward.count_target(agent)

    def on_turn(self, who: Voucher, agent_id: str, agent: str, size: int, *, failed: bool, reached: bool) -> None:
        """An outage is left to the health checks, since a quarantine would only make it longer."""
        if (reporter := reporter_of(who, agent)) is not None:
            self.reputations.add(agent_id, reporter, failed=failed, now=time.time())
            if reached:
                it = self._agents.get(agent) or _watch(self._agents, agent, None)
                it.count(error=failed, size=size, reporter=reporter)

    def require_free(self, caller: Caller, *, now: float) -> None:
        """A caller's quarantine holds for its grants too."""
        for name in (principal_of(caller.owner), subject_of(caller)):
            if left := self._time_left("caller", name, caller, now):
                raise Quarantined(f"this caller is in quarantine for {left} more seconds; an admin can release it")

    def require_open(self, agent: str, caller: Caller, *, now: float) -> None:
        if left := self._time_left("agent", agent, caller, now):
            error = AgentQuarantined(f"{agent!r} is in quarantine for {left} more seconds; an admin can release it")
            error.retry_after = left
            raise error

    def hides(self, agent: str, caller: Caller, *, now: float) -> bool:
        return self._time_left("agent", agent, caller, now) > 0

    def _time_left(self, kind: Kind, name: str, caller: Caller, now: float) -> int:
        it = self.quarantines.get((kind, name))
        return math.ceil(it.until - now) if it and it.until > now and not self._is_exempt(caller) else 0

    def _is_exempt(self, caller: Caller) -> bool:
        exempt = self.settings.quarantine.exempt
        named = caller.name in exempt.callers or (caller.slice or "default") in exempt.slices
        return named or caller.standing is Standing.ADMIN

    async def release(self, kind: Kind, name: str) -> None:
        await self.findings.catch_up()
        if (it := self.quarantines.get((kind, name))) is None:
            raise NotFound(f"no {kind} {name[:200]!r} is in quarantine; `sova conduct` lists those that are")
        self.findings.lift(it)
        await self.findings.save()

    async def _tick(self) -> None:
        assert self._window_began is not None
        if time.monotonic() - self._window_began >= self.settings.window:
            self._window_began = time.monotonic()
            await self.end_window(now=time.time())
        await self.expire(now=time.time())

    async def end_window(self, *, now: float) -> None:
        for table in (self._agents, self._named, self._strangers):
            async for name, it in paced(list(table.items())):
                for anomaly in it.end_window(self.settings) if table.get(name) is it else ():
                    self._respond("agent" if table is self._agents else "caller", name, it.caller, anomaly, now)
                crowded = len(table) > MAX_BASELINES and it.idle > it.windows
                if crowded or it.idle * self.settings.window > MAX_IDLE:
                    table.pop(name, None)
        await self.findings.save()

    def _respond(self, kind: Kind, name: str, caller: Caller | None, anomaly: Anomaly, now: float) -> None:
        note, signal, reason = self._plane.audit.note, anomaly.signal, str(anomaly)
        about: dict[str, str] = {kind: name, "action": signal, "reason": reason}
        if anomaly.begins:
            self.findings.alert(Alert(now, kind, name, signal, reason), window=self.settings.window)
            self._alerted[kind, signal] += 1
            note("alert", **about)
            log.warning("the %s %r is behaving unusually: %s", kind, name, reason)
        if (kind, name) not in self.quarantines and self._shuts_out(name, caller, anomaly):
            lasts = self.settings.quarantine.lasts
            self.findings.impose(Quarantine(now, kind, name, signal, reason, now + lasts))
            note("quarantine", **about, seconds=float(lasts))
            log.warning("the %s %r is in quarantine for %g seconds", kind, name, lasts)

    def _shuts_out(self, name: str, caller: Caller | None, anomaly: Anomaly) -> bool:
        rules = self.settings.quarantine
        if name == OTHERS:
            return False
        if caller is None:
            return anomaly.signal in rules.agents and anomaly.witnesses >= rules.witnesses
        room = len(self.quarantines) < MAX_QUARANTINES * (1 if caller.standing is Standing.STRANGER else 2)
        return room and anomaly.signal in rules.callers and name not in SHARED and not self._is_exempt(caller)

    async def expire(self, *, now: float) -> None:
        for it in [it for it in self.quarantines.values() if it.until <= now]:
            self.findings.end(it)
        await self.findings.save()

    def _on_lifted(self, it: Quarantine) -> None:
        """Its baseline is learned anew, or what the admin has just accepted would shut it out again."""
        for table in (self._agents,) if it.kind == "agent" else (self._named, self._strangers):
            table.pop(it.name, None)

    def _count_quarantined(self) -> list[tuple[tuple[str], float]]:
        counts = Counter(kind for kind, _ in self.quarantines)
        return [(("caller",), counts["caller"]), (("agent",), counts["agent"])]

    async def _save_reputations(self) -> None:
        if self._plane.cluster.shared:
            await self.reputations.load()
        async for agent_id in paced(self.reputations.ids()):
            self.reputations.forget_if_faded(agent_id, now=time.time())
        await self.reputations.save()

    async def close(self) -> None:
        await self._background.close()
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(SAVE_PATIENCE):
                await self.findings.save()
                await self.reputations.save()


def _watch(table: dict[str, Watched], name: str, caller: Caller | None) -> Watched:
    name = name if len(table) < MAX_BASELINES else OTHERS
    if (it := table.get(name)) is None:
        it = table[name] = Watched()
        it.caller = caller
    return it

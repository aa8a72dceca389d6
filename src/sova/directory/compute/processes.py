"""A fleet of commands. A spare replica gets no new conversations, and stops once its own have ended."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field

from sova.directory.agent import Agent
from sova.directory.compute import holds
from sova.directory.compute.fleet import Base, Fleet, discharge, named, silence
from sova.directory.definition import Definition
from sova.directory.pool import Replica
from sova.infrastructure.compute.process import Launch, Process, Running
from sova.infrastructure.compute.scaling import Scale
from sova.infrastructure.compute.settings import at_port, has_open_port
from sova.infrastructure.driver import Demand, DriverError, Recipe
from sova.infrastructure.reservation import Reservation
from sova.model.errors import StoreUnavailable

log = logging.getLogger(__name__)

SERVICE = "process"
READY_POLL = 0.05
TAKE_UP_PATIENCE = 1.0
STEADY = 30.0
"""Seconds. A replica that has answered for this long wipes out the back-off of those that failed before it."""


@dataclass(slots=True, eq=False)
class Member:
    reservation: Reservation
    driver: Process
    version: str
    url: str = ""
    starter: asyncio.Task[None] | None = None
    replica: Replica | None = None
    holds: dict[str, float] = field(default_factory=dict)
    problem: str = ""
    last_used: int = 0
    ready_at: float = 0.0
    used_at: float = 0.0
    answered_at: float = 0.0

    @property
    def in_use(self) -> bool:
        return bool(self.holds or (self.replica and self.replica.busy))

    def observe(self, *, patience: float, now: float) -> None:
        self.problem = self.problem or self.driver.ending
        if (replica := self.replica) is None:
            return
        if replica.busy or replica.last_used != self.last_used:
            self.last_used, self.used_at = replica.last_used, now
        if not replica.probe_failed:
            self.answered_at = now
        elif now - self.answered_at > patience and not replica.busy:
            self.problem = self.problem or f"it stopped answering: {replica.problem}"


class Processes(Fleet):
    def __init__(self, agent: Agent, base: Base) -> None:
        super().__init__(agent, base)
        self._holder = f"agents/{agent.name}/"
        self._launch = self._read_launch()
        self._members: list[Member] = []
        self._stopping = 0
        self._crashed = False

    @property
    def replicas(self) -> list[Replica]:
        return [it.replica for it in self._members if it.replica]

    @property
    def at_rest(self) -> bool:
        return not (self._members or self._stopping)

    def _read_launch(self) -> Launch:
        it, file = self.settings, self._base.logs / f"{self.agent.name}.log"
        return Launch(it.start or (), it.env, it.cwd, str(it.url), file, it.scale)

    def define(self, definition: Definition) -> None:
        super().define(definition)
        self._launch = self._read_launch()
        for member in self._members:
            if member.replica and member.version == self._launch.version:
                member.replica.endpoint = self._connect(member.url)

    async def take_up(self, recalled: holds.Recalled | None) -> None:
        if recalled is not None:
            for record in [it.record for it in self._base.keeper if it.record.service == SERVICE]:
                if record.holder.startswith(self._holder) and record.grant is not None:
                    running = Running.of(record.grant)
                    replica = named(at_port(record.recipe.settings["url"], running.port), running.life)
                    member = self._add(record.holder, record.recipe, running.version)
                    member.holds = recalled.get((self.agent.id, replica), {})
        if starters := [it.starter for it in self._members if it.starter]:
            await asyncio.wait(starters, timeout=TAKE_UP_PATIENCE)
            await asyncio.gather(*(it.reservation.settle() for it in self._members))
        for member in [it for it in self._members if it.problem]:  # It is no sign that the next one will fail.
            self._stop(member)
        self._scale = self._scale.holding(len(self._members), now=time.monotonic())
        self._show()

    def _add(self, holder: str, recipe: Recipe, version: str) -> Member:
        driver = Process(self._launch, self._stirred.set)
        member = Member(self._base.keeper.hold(SERVICE, driver, Demand(holder, replicas=1), recipe), driver, version)
        member.starter = self._background.spawn(self._await_answer(member))
        self._members.append(member)
        return member

    async def _await_answer(self, member: Member) -> None:
        problem, patience = "it does not answer", self.limits.ready
        try:
            async with asyncio.timeout(patience):
                running = Running.of(await member.reservation.refresh())
                member.url = at_port(member.reservation.record.recipe.settings["url"], running.port)
                endpoint = self._connect(member.url)
                # One that has tasks from before a restart has answered before.
                while not (member.driver.ending or member.holds) and (problem := await silence(endpoint)):  # noqa: ASYNC110
                    await asyncio.sleep(READY_POLL)
        except DriverError as error:
            member.problem = str(error)
        except TimeoutError:
            member.problem = f"it was not ready within {patience:g} seconds: {problem}"
        else:
            member.problem = member.driver.ending
        if not member.problem:
            member.ready_at = member.used_at = member.answered_at = time.monotonic()
            member.replica = self._enlist(member.url, running.life, endpoint, member.holds)
            log.info("a replica of %r is ready", self.agent.name)
            self._show()
        self._stirred.set()

    async def _step(self) -> None:
        now, limits = time.monotonic(), self.limits
        for member in list(self._members):
            self._check(member, now)
            holds.expire(member.holds, after=limits.question)
        wanted = self._wanted(now=now)
        version, one_port = self._launch.version, not has_open_port(self._launch.url)
        ranked = sorted(self._members, key=lambda it: (it.replica is None, it.version != version))
        current = [it for it in ranked if it.version == version]
        spare = [it for it in current[wanted:] if now - it.used_at >= limits.idle]
        # One with an old command serves until a new one can take its place, or has to be given its port.
        spare += [it for it in ranked if it.version != version and (one_port or it not in ranked[:wanted])]
        for rank, member in enumerate(ranked):
            if member.replica:
                member.replica.takes = "any" if rank < max(1, wanted) else "pinned"
        if now >= self._retry_at:
            room = limits.max - self._stopping - len(self._members if one_port else current)
            for _ in range(min(wanted - len(current), room)):
                self._add(self._holder + secrets.token_hex(4), Recipe(SERVICE, {"url": self._launch.url}), version)
        self._show()
        for member in spare:
            await holds.verify(member.holds, self._base.tasks)
            if not member.in_use and (member.replica is None or member.replica.last_used == member.last_used):
                self._stop(member)
                self._show()

    def _check(self, member: Member, now: float) -> None:
        member.observe(patience=self.limits.ready, now=now)
        if member.replica and now - member.ready_at >= STEADY and now >= self._retry_at + STEADY:
            self._failures, self._crashed = 0, False
        if not member.problem:
            return
        self._stop(member)
        if member.replica and not self._crashed:
            self._crashed = True  # The first is replaced at once.
            log.warning("a replica of %r failed: %s; see %s", self.agent.name, member.problem, self._launch.log)
        else:
            self._fail(member.problem, f"; see {self._launch.log}")

    def _stop(self, member: Member) -> None:
        async def release() -> None:
            await member.reservation.release()
            self._stopping -= 1
            self._stirred.set()

        if member.starter is not None:
            member.starter.cancel()
        if member.replica and not member.problem:
            self._failures, self._crashed = 0, False
            log.info("a spare replica of %r is stopped", self.agent.name)
        self._members.remove(member)
        discharge([member.replica])
        self._stopping += 1
        self._background.spawn(release())

    def _show(self) -> None:
        can_grow = time.monotonic() >= self._retry_at
        expected = self.limits.max if can_grow else max(1, len(self._members))
        self._publish(seats=self.settings.concurrency, expected=expected, starting=bool(self._members))
        if self._problem and not self._members:  # The waiting calls have failed. Only a new one is a reason to retry.
            self._scale = Scale()

    def _let_go(self) -> None:
        for member in self._members:
            member.driver.leave()
            member.reservation.want(None)

    async def _part(self) -> None:
        for member in self._members:
            with suppress(StoreUnavailable):
                await holds.verify(member.holds, self._base.tasks)
            if member.in_use:
                member.reservation.stays = True
                member.driver.leave()
            elif member.replica:
                member.replica.takes = "none"

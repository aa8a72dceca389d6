"""When a plan no longer holds, and what to hold against whom. No I/O; time is passed in.

Three things keep a plan from flapping. A breach must last before it counts. What is blamed for it gets a mark, which
keeps it out for twice as long each time. And the planner keeps what is in use, so nothing moves back at its end.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import ceil, inf
from statistics import median
from typing import Literal, NamedTuple, TypeAlias

from sova.systems.manifest import Intent, SystemSettings
from sova.systems.plan import Member, Plan, milliseconds, percent

QUANTILE = 0.95
BEAT, BEATS = 0.5, 4
"""Latency is judged in spans of so many seconds, and a breach is so many in a row, not counting those with no call."""
LINK_PATIENCE = 1.0
"""Seconds for which a service must stay degraded."""
JUDGED_CALLS, MIN_FAILURES = 100, 3
FIRST_BAN, MAX_BAN = 30.0, 900.0
FORGIVEN = 2 * MAX_BAN
FAR_SLOWER = 1.5
SHOWN_SECONDS, SHOWN_CALLS = 30.0, 2_000

SILENT = "does not answer"

Kind: TypeAlias = Literal["agent", "transport", "link", "peer", "silence"]
Key: TypeAlias = tuple[Kind, str, str, str]
"""Then the role, the agent or service, and the transport, as far as they apply."""


def link_key(service: str) -> Key:
    return "link", "", service, ""


def peer_key(agent: str) -> Key:
    return "peer", "", agent, ""


@dataclass(slots=True)
class Mark:
    why: str
    until: float
    ban: float
    latency: float | None = None
    reliability: float | None = None


class Marks:
    def __init__(self) -> None:
        self._all: dict[Key, Mark] = {}

    def put(self, key: Key, why: str, *, now: float) -> Mark:
        earlier = self._all.get(key)
        ban = min(2 * earlier.ban, MAX_BAN) if earlier else FIRST_BAN
        self._all[key] = mark = Mark(why, now + ban, ban)
        return mark

    def get(self, key: Key, *, now: float) -> Mark | None:
        return mark if (mark := self._all.get(key)) and now < mark.until else None

    def lift(self, key: Key, *, now: float) -> bool:
        """It still counts toward the length of the next."""
        if mark := self.get(key, now=now):
            mark.until = now
        return mark is not None

    def sweep(self, *, now: float) -> None:
        self._all = {key: it for key, it in self._all.items() if now < it.until + FORGIVEN}


def _quantile(values: list[float]) -> float:
    return sorted(values)[ceil(QUANTILE * len(values)) - 1]


@dataclass(slots=True)
class Beats:
    """The latency in each of the last few spans that had a sample."""

    past: deque[float] = field(default_factory=lambda: deque(maxlen=BEATS))
    sampled_at: float = -inf
    _open: list[float] = field(default_factory=list)
    _opened_at: float = 0.0

    def add(self, seconds: float, *, now: float) -> None:
        self._close(now)
        if not self._open:
            self._opened_at = now
        self._open.append(seconds)
        self.sampled_at = now

    def _close(self, now: float) -> None:
        if self._open and now >= self._opened_at + BEAT:
            self.past.append(_quantile(self._open))
            self._open = []

    def over(self, limit: float, *, now: float) -> bool | None:
        """None unless they all agree."""
        self._close(now)
        verdicts = {it > limit for it in self.past}
        return verdicts.pop() if len(self.past) == BEATS and len(verdicts) == 1 else None


@dataclass(slots=True)
class Record:
    """Of one member in one role, since it was last blamed."""

    calls: Beats = field(default_factory=Beats)
    probes: Beats = field(default_factory=Beats)
    failures: deque[bool] = field(default_factory=lambda: deque(maxlen=JUDGED_CALLS))
    rerouted: int = 0
    """Calls in a row."""

    def on_call(self, seconds: float, *, failed: bool, rerouted: bool, now: float) -> None:
        self.failures.append(failed)
        if not failed:
            self.calls.add(seconds, now=now)
            self.rerouted = self.rerouted + 1 if rerouted else 0

    def slowness(self, limit: float, *, probed: bool, now: float) -> float | None:
        """A probe is the least that a call could take, so it speaks when there are no calls, and only against.

        Unless the calls' own transport is `probed`, it says nothing about them.
        """
        quiet = now - self.calls.sampled_at > BEAT * BEATS
        beats = self.probes if probed and quiet and self.probes.over(limit, now=now) else self.calls
        return median(beats.past) if beats.over(limit, now=now) else None


class Reading(NamedTuple):
    calls: int
    latency: float | None
    reliability: float | None
    throughput: float | None


class Meter:
    """A role's latest calls, as its callers saw them."""

    def __init__(self) -> None:
        self._calls: deque[tuple[float, float | None, int]] = deque(maxlen=SHOWN_CALLS)

    def add(self, seconds: float, size: int, *, failed: bool, now: float) -> None:
        self._calls.append((now, None if failed else seconds, size))

    def read(self, *, now: float) -> Reading:
        if not (calls := [it for it in self._calls if it[0] > now - SHOWN_SECONDS]):
            return Reading(0, None, None, None)
        taken = [seconds for _, seconds, _ in calls if seconds is not None]
        bits = 8 * sum(size for *_, size in calls) / max(1.0, now - calls[0][0])
        return Reading(len(calls), _quantile(taken) if taken else None, len(taken) / len(calls), bits)


class Sight(NamedTuple):
    """What is wrong just now."""

    agents: Mapping[tuple[str, str], str] = {}
    """By role and member."""
    links: Mapping[str, str] = {}
    transports: Mapping[str, frozenset[str]] = {}
    """Not a fault: those that each member can be called by."""


class Cause(NamedTuple):
    role: str
    """Whose candidates are to be looked for again. Empty for none."""
    why: str


class Watch:
    def __init__(self) -> None:
        self.marks = Marks()
        self.records: dict[tuple[str, str], Record] = {}
        """By role and member."""
        self._ailing: Mapping[tuple[str, str], str] = {}
        self._degraded_at: dict[str, float] = {}

    def follow(self, plan: Plan) -> None:
        pairs = [(role, it.agent) for role, casting in plan.roles.items() for it in casting.members]
        self.records = {it: self.records.get(it) or Record() for it in pairs}

    def decide(self, settings: SystemSettings, plan: Plan, sight: Sight, *, now: float) -> list[Cause]:
        """The reasons to plan again. Each is given once."""
        causes = [
            Cause(role, f"{agent} {why}")
            for (role, agent), why in sight.agents.items()
            if self._ailing.get((role, agent)) != why
        ]
        for (role, agent), why in sight.agents.items():
            if why == SILENT != self._ailing.get((role, agent)):  # Or two busy agents would hand the role to and fro.
                self.marks.put(("silence", role, agent, ""), "has lately not answered", now=now)
        self._ailing = sight.agents
        causes += self._links(sight.links, now)
        for role, casting in plan.roles.items():
            intent, service = settings.intent_of(role), it.service if (it := plan.slices.get(casting.slice)) else ""
            for member in casting.members:
                judged = intent.latency or intent.reliability or self.records[role, member.agent].rerouted
                if judged and (role, member.agent) not in sight.agents:
                    others = sight.transports.get(member.agent, frozenset()) - {member.way.transport}
                    if why := self._judge(role, member, intent, others, service, now):
                        causes.append(Cause(role, why))
        return causes

    def _links(self, troubles: Mapping[str, str], now: float) -> Iterator[Cause]:
        self._degraded_at = {name: self._degraded_at.get(name, now) for name in troubles}
        for name, since in self._degraded_at.items():
            if now >= since + LINK_PATIENCE and not self.marks.get(key := link_key(name), now=now):
                yield Cause("", f"{name} {self.marks.put(key, f'is degraded ({troubles[name]})', now=now).why}")

    def _judge(
        self, role: str, member: Member, intent: Intent, others: frozenset[str], service: str, now: float
    ) -> str:
        """The cheapest remedy comes first: another transport, then another agent, then another service."""
        record, marks, agent = self.records[role, member.agent], self.marks, member.agent
        itself: Key = ("agent", role, agent, "")
        way: Key = ("transport", role, agent, member.way.transport)
        untried = any(not marks.get(("transport", role, agent, it), now=now) for it in others)
        failures = sum(record.failures) if intent.reliability else 0
        reliability = 1 - failures / (len(record.failures) or 1)
        slowness = record.slowness(intent.latency, probed="http" not in others, now=now) if intent.latency else None
        if record.rerouted >= MIN_FAILURES and untried:
            why = f"{agent} {marks.put(way, f'cannot be reached by {member.way}', now=now).why}"
        elif intent.reliability and failures >= MIN_FAILURES and reliability < intent.reliability:
            why = (
                f"{agent} succeeds in {percent(round(reliability, 3))} of calls, short of {percent(intent.reliability)}"
            )
            if marks.get(itself, now=now):
                return ""
            marks.put(itself, why, now=now).reliability = reliability
        elif intent.latency and slowness:
            why = f"{agent} takes {milliseconds(slowness)} by {member.way}, over {milliseconds(intent.latency)}"
            if untried:
                marks.put(way, why, now=now).latency = slowness
            elif not marks.get(itself, now=now):
                marks.put(itself, why, now=now).latency = slowness
            elif quicker := self._quicker([("transport", role, agent, it) for it in others], slowness, now):
                marks.lift(quicker, now=now)
                marks.put(way, why, now=now).latency = slowness
            elif service and not marks.get(link := link_key(service), now=now):
                why += f", on {service}"
                marks.put(link, f"has been slow for {agent}", now=now)
            else:
                return ""
        else:
            quick = not intent.latency or record.calls.over(intent.latency, now=now) is False
            steady = not intent.reliability or (len(record.failures) >= JUDGED_CALLS and not failures)
            return f"{agent} meets its objectives again" if quick and steady and marks.lift(itself, now=now) else ""
        self.records[role, agent] = Record()
        return why

    def _quicker(self, ways: list[Key], slowness: float, now: float) -> Key | None:
        """One that was left for being slow, though far less so. It gets one second chance."""
        left = ((it, mark) for it in ways if (mark := self.marks.get(it, now=now)) and mark.ban == FIRST_BAN)
        return next((it for it, mark in left if mark.latency and mark.latency * FAR_SLOWER < slowness), None)

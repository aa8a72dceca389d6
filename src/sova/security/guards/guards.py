"""Runs the guards that apply, and tells the audit log and the metrics what they find."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from sova.model.description import Description
from sova.model.errors import Blocked, GuardUnavailable, MessageBlocked, ResultBlocked, ResultUnchecked, SovaError
from sova.model.json import Object
from sova.security.guards.content import Content, Place
from sova.security.guards.guard import CannotCheck, Guard, Means
from sova.security.guards.settings import GuardsSettings
from sova.security.plane import Plane
from sova.security.policy import Target

log = logging.getLogger(__name__)

WORKERS = 2
"""Threads for large content. They are the guards' own, so that a queue of it never delays a name lookup."""
MAX_DESCRIPTIONS = 10_000
MAX_FINDING = 500

Chosen: TypeAlias = Mapping[str, Guard[Any]]
Outcome: TypeAlias = Literal["flagged", "blocked", "unchecked"]
"""The last is for content that passes because its guard fails open."""
_NOUNS: dict[Place, str] = {"messages": "message", "results": "agent's result", "descriptions": "agent's description"}


class Finding(NamedTuple):
    guard: str
    place: Place
    text: str
    outcome: Outcome
    checked: bool = True

    def flag(self) -> Object:
        return {"guard": self.guard, "in": self.place, "finding": self.text}

    def error(self) -> SovaError:
        if self.place == "results":
            kind: type[SovaError] = ResultBlocked if self.checked else ResultUnchecked
        else:
            blocked = MessageBlocked if self.place == "messages" else Blocked
            kind = blocked if self.checked else GuardUnavailable
        return kind(f"the guard {self.guard!r} blocked the {_NOUNS[self.place]}: {self.text}")


class Guards:
    def __init__(self, plane: Plane) -> None:
        self.configured: Chosen = {}
        self.workers = ThreadPoolExecutor(WORKERS, "sova-guard")
        self._plane = plane
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._described: dict[str, tuple[Description, str, list[Finding]]] = {}
        meaning, labels = "Content that was flagged, blocked or left unchecked.", ("guard", "place", "outcome")
        plane.metrics.scraped("guard_findings_total", meaning, labels, lambda: list(self._counts.items()))

    async def configure(self, settings: GuardsSettings, keys: Collection[str] = ()) -> None:
        """`keys` are those of the callers in the config, which have no shape to be known by."""
        means = Means(self._plane.client, [it.strip() for it in keys if it.strip()])
        self.configured, self._described = {it.name: it.kind(it.settings, means) for it in settings}, {}

    def of(self, agent: Target) -> Chosen:
        return {name: it for name, it in self.configured.items() if it.settings.covers(agent)}

    async def check(self, chosen: Chosen, content: Content, owner: str, task_id: str = "") -> list[Finding]:
        """Stops at the first finding that blocks, so that what it holds back reaches no later guard's server."""
        findings = []
        for name, guard in chosen.items():
            if content.place in guard.settings.checks and (finding := await self._ask(name, guard, content)):
                self._report(finding, owner, content.agent.name, task_id)
                findings.append(finding)
                if finding.outcome == "blocked":
                    break
        return findings

    async def check_description(self, chosen: Chosen, agent: Target, about: Description, owner: str) -> list[Finding]:
        """Once, until it changes."""
        described = self._described
        if (known := described.get(agent.name)) and known[0] is about and known[1] == agent.trust:
            return known[2]
        content = Content("descriptions", agent, replace(about, oddities=()), self.workers)
        findings = await self.check(chosen, content, owner)
        if all(it.checked for it in findings):
            if len(described) >= MAX_DESCRIPTIONS:
                described.clear()
            described[agent.name] = about, agent.trust, findings
        return findings

    async def _ask(self, name: str, guard: Guard[Any], content: Content) -> Finding | None:
        outcome: Outcome = "blocked" if guard.settings.action == "block" else "flagged"
        try:
            text = await guard.check(content)
        except CannotCheck as error:
            problem = str(error)
        except Exception as error:  # noqa: BLE001 - a plug-in's own message may quote the content
            log.error("the guard %r failed with %s", name, type(error).__name__)
            problem = "the guard failed"
        else:
            return Finding(name, content.place, text[:MAX_FINDING], outcome) if text else None
        outcome = "unchecked" if guard.settings.fail == "open" else outcome
        return Finding(name, content.place, f"it could not be checked, as {problem}", outcome, checked=False)

    def _report(self, it: Finding, owner: str, agent: str, task_id: str) -> None:
        self._counts[it.guard, it.place, it.outcome] += 1
        about = {"caller": owner, "agent": agent, "action": it.place, "reason": it.text, "guard": it.guard}
        self._plane.audit.note(f"guard.{it.outcome}", **about, **({"task": task_id} if task_id else {}))

    async def close(self) -> None:
        self.workers.shutdown(wait=False, cancel_futures=True)


def enforce(findings: Sequence[Finding]) -> list[Object]:
    """Raises if one blocks. Otherwise they are flags."""
    for it in findings:
        if it.outcome == "blocked":
            raise it.error()
    return [it.flag() for it in findings if it.outcome == "flagged"]

"""One look at a target: every mechanism that applies at once, and then the links that they give."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sova.discovery import mechanism
from sova.discovery.crawler import Crawler
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.target import Target
from sova.model.errors import SovaError
from sova.model.settings import Duration, Settings

log = logging.getLogger(__name__)

MAX_AT_ONCE = 32
MAX_PROBLEMS = 100


class Limits(Settings, frozen=True, kw_only=True):
    timeout: Duration = Duration(30)
    """For the whole survey. What was found by then counts."""
    depth: int = 4
    """Links followed in a row."""
    places: int = 10_000
    agents: int = 100_000
    megabytes: int = 256
    """Of descriptions."""


class Seen(NamedTuple):
    mechanism: str
    sighting: Sighting


class Problem(NamedTuple):
    mechanism: str
    where: str
    text: str


@dataclass(slots=True)
class Findings:
    seen: list[Seen] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """If there are any, an agent that was not seen may be there all the same."""


class Survey:
    def __init__(self, crawler: Crawler, limits: Limits, options: Mapping[str, Any] = {}) -> None:
        """`options` are each mechanism's, as given."""
        self.findings = Findings()
        self._crawler, self._limits, self._options = crawler, limits, options
        self._mechanisms = {name: mechanism.load(name) for name in mechanism.installed()}
        self._visited: set[Target] = set()
        self._size = 0
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._work = asyncio.TaskGroup()

    async def run(self, target: Target) -> Findings:
        self._deadline = asyncio.get_running_loop().time() + self._limits.timeout
        async with self._work:
            self._visit(Lead(target), "", 0)
        return self.findings

    def _visit(self, lead: Lead, through: str, depth: int) -> None:
        target = lead.target
        if target in self._visited:
            return
        if depth > self._limits.depth:
            self._stand_in(lead, through)
        elif len(self._visited) >= self._limits.places:
            self._complain(through, target, f"it leads to more than {self._limits.places:,} places")
        else:
            self._visited.add(target)
            names = (
                [target.via] if target.via else [name for name, it in self._mechanisms.items() if it.applies(target)]
            )
            self._work.create_task(self._follow(lead, through, names, depth))

    async def _follow(self, lead: Lead, through: str, names: list[str], depth: int) -> None:
        if not any(await asyncio.gather(*(self._try(name, lead, through, depth) for name in names))):
            self._stand_in(lead, through)

    def _stand_in(self, lead: Lead, through: str) -> None:
        if lead.about is not None:
            self._keep(through, lead.about, lead.target)

    async def _try(self, name: str, lead: Lead, through: str, depth: int) -> bool:
        """Whether it found anything. An agent is credited to the mechanism that first pointed the way to it."""
        it: Mechanism = self._mechanisms[name]
        found, credited = False, through or name
        try:
            options = it.Finding.read(self._options.get(name))
            finding = it.find(lead.target, self._crawler, options)
            async with asyncio.timeout_at(self._deadline), self._slots, aclosing(finding) as results:
                async for result in results:
                    found, inherited = True, lead.proofs if "tls" in result.proofs else frozenset()
                    if isinstance(result, Sighting):
                        if not self._keep(credited, result._replace(proofs=result.proofs | inherited), lead.target):
                            break
                    elif result.target.kind in ("domain", "url"):
                        self._visit(result, credited, depth + 1)
        except SovaError as error:
            self._complain(name, lead.target, str(error))
        except TimeoutError:
            self._complain(name, lead.target, f"it was not done within {self._limits.timeout:g} seconds")
        except Exception:
            log.exception("the mechanism %s failed inside Sova", name)
            self._complain(name, lead.target, "Sova failed to read it; its log has the cause")
        return found

    def _keep(self, name: str, sighting: Sighting, target: Target) -> bool:
        limits, seen = self._limits, self.findings.seen
        self._size += len(sighting.description.original)
        if len(seen) >= limits.agents or self._size > limits.megabytes << 20:
            self._complain(name, target, f"it lists more than {limits.agents:,} agents or {limits.megabytes:,} MiB")
            return False
        seen.append(Seen(name, sighting))
        return True

    def _complain(self, name: str, target: Target, text: str) -> None:
        if len(self.findings.problems) < MAX_PROBLEMS:
            self.findings.problems.append(Problem(name, target.text.partition("?")[0], text))

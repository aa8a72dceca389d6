"""One look at a target: every mechanism that applies at once, and then the links that they give."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sova.discovery import mechanism
from sova.discovery.crawler import Crawler
from sova.discovery.mechanism import Lead, Mechanism, Sighting, Unclear
from sova.discovery.target import Target
from sova.discovery.witness import Witness
from sova.model.errors import SovaError
from sova.model.ids import digest
from sova.model.settings import BadSetting, Duration, Settings
from sova.net.address import without_query

log = logging.getLogger(__name__)

MAX_AT_ONCE, MAX_AT_ONE_HOST = 64, 8
"""Places."""
BREATHE_EVERY = 100
"""Results, after which calls get their turn."""
LARGE = 2000
"""Sightings."""
MAX_PROBLEMS = 100
MAX_STEPS = 32


class Limits(Settings, frozen=True, kw_only=True):
    timeout: Duration = Duration(30)
    """The longest that one look may take. What was found by then counts."""
    depth: int = 4
    """How many links are followed in a row. The pages of one listing are not links."""
    places: int = 10_000
    """The most URLs and domains that one look follows."""
    agents: int = 100_000
    """The most sightings that one look keeps. An agent that is listed in several places has several."""
    megabytes: int = 256
    """The most MiB of descriptions that one look keeps."""

    def __post_init__(self) -> None:
        for name, least in (("depth", 0), ("places", 1), ("agents", 1), ("megabytes", 1)):
            if getattr(self, name) < least:
                raise BadSetting((name,), f"expected {least} or more")


class Seen(NamedTuple):
    mechanism: str
    sighting: Sighting
    trail: tuple[str, ...] = ()
    """The steps by which it was reached. A step stands for one mechanism at one place."""
    stands_in: bool = False
    """It is what a pointer says of an agent whose own document was not had."""


class Problem(NamedTuple):
    mechanism: str
    where: str
    text: str


@dataclass(slots=True)
class Findings:
    seen: list[Seen] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)
    """Steps. An agent that was reached by one of them before may be there still, though it was not seen."""
    first_steps: dict[str, str] = field(default_factory=dict)
    """Each with its mechanism."""
    pointers: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each step, all those that pointed to it. A trail has only the one that happened to be first."""
    witness: Witness[Crawler] = field(default_factory=Witness)

    def steps_to(self, seen: Seen) -> set[str]:
        """On every way to it, unless those are very many."""
        steps, waiting = set(seen.trail), list(seen.trail)
        while waiting and len(steps) < MAX_STEPS:
            earlier = sorted(self.pointers.get(waiting.pop(), set()) - steps)[:MAX_STEPS]
            steps.update(earlier)
            waiting += earlier
        return steps

    def may_have_missed(self, steps: Sequence[str]) -> bool:
        """An agent that was reached by these before. A target that cannot be read may also pass for another kind."""
        was_not_tried = not self.seen and self.first_steps.keys().isdisjoint(steps)
        return not self.unfinished.isdisjoint(self.first_steps if was_not_tried else steps)

    def mechanisms_of(self, seen: Seen) -> list[str]:
        return sorted({self.first_steps[it] for it in self.steps_to(seen) if it in self.first_steps})


class _Way(NamedTuple):
    """How a lead was come by."""

    credited: str = ""
    """The mechanism that first pointed the way."""
    trail: tuple[str, ...] = ()


def _step(name: str, target: Target) -> str:
    return digest(name, content=target.text.encode(errors="replace")).hex()[:16]


def _place(lead: Lead) -> tuple[Target, frozenset[str]]:
    return lead.target._replace(media_type=""), lead.proofs


def _mark(result: Sighting | Lead | None) -> Hashable:
    if isinstance(result, Sighting):
        about = result.description
        return result.where, result.proofs, tuple(about.interfaces), digest(content=about.original)
    return result and (result.target, result.proofs, _mark(result.about))


async def _tried_again(it: Mechanism, target: Target, options: Any, crawler: Crawler) -> Hashable:
    marks: set[Hashable] = set()
    try:
        async with aclosing(it.find(target, crawler, options)) as results:
            async for result in results:
                marks.add(_mark(result))
    except SovaError as error:
        marks.add(str(error))
    return frozenset(marks)


def applicable(target: Target, mechanisms: Mapping[str, Mechanism]) -> list[str]:
    return [target.via] if target.via else [name for name, it in mechanisms.items() if it.applies(target)]


class Survey:
    def __init__(self, crawler: Crawler, limits: Limits, options: Mapping[str, Any] = {}) -> None:
        """`options` are each mechanism's, as given or as read."""
        self.findings = Findings()
        self.on_large: Callable[[], None] = lambda: None
        self._crawler, self._limits, self._options = crawler, limits, options
        self._mechanisms = {name: mechanism.load(name) for name in mechanism.installed()}
        self._visited: set[tuple[Target, frozenset[str]]] = set()
        self._unclear: list[Problem] = []
        self._size = 0
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._slots_at: defaultdict[object, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_AT_ONE_HOST))
        self._work = asyncio.TaskGroup()

    async def run(self, target: Target) -> Findings:
        self._deadline = asyncio.get_running_loop().time() + self._limits.timeout
        self.findings.first_steps = {_step(name, target): name for name in applicable(target, self._mechanisms)}
        if not self.findings.first_steps:
            self._complain("", target, "no installed mechanism reads that kind of place")
        async with self._work:
            self._visit(Lead(target), _Way())
        if not (self.findings.seen or self.findings.problems):
            self.findings.problems = self._unclear
        return self.findings

    def _visit(self, lead: Lead, way: _Way) -> None:
        target, limits = lead.target, self._limits
        names, is_new = applicable(target, self._mechanisms), (place := _place(lead)) not in self._visited
        if not is_new or len(self._visited) < limits.places:
            for name in names:
                self.findings.pointers[_step(name, target)].update(way.trail[-1:])
        if not is_new:
            return
        if len(way.trail) > limits.depth:
            problem = f"it is more than {limits.depth} links away; raise `depth`"
        elif len(self._visited) >= limits.places:
            problem = f"it comes after the first {limits.places:,} places; raise `places`"
        elif target.via and target.via not in self._mechanisms:
            problem = f"the mechanism {target.via} is not installed"
        else:
            self._visited.add(place)
            self._work.create_task(self._follow(lead, way, names))
            return
        self.findings.unfinished.update(_step(name, target) for name in names)
        self._complain(way.credited, target, problem)
        self._stand_in(lead, way)

    async def _follow(self, lead: Lead, way: _Way, names: list[str]) -> None:
        """A place waits for a slot at its host first, so that one slow host cannot take all the others."""
        async with self._slots_at[(url := lead.target.url) and url.origin()], self._slots:
            found = await asyncio.gather(*(self._try(name, lead, way) for name in names))
        if not any(found):
            self._stand_in(lead, way)

    def _stand_in(self, lead: Lead, way: _Way) -> None:
        if lead.about is not None and not self._keep(Seen(way.credited, lead.about, way.trail, True), lead.target):
            self.findings.unfinished.update(way.trail[-1:])

    async def _try(self, name: str, lead: Lead, way: _Way) -> bool:
        """Whether it found anything."""
        it, target, count = self._mechanisms[name], lead.target, 0
        onward = _Way(way.credited or name, (*way.trail, step := _step(name, target)))
        witness, marks, options = self.findings.witness, set[Hashable](), self._options.get(name)
        try:
            if asyncio.get_running_loop().time() >= self._deadline:
                raise TimeoutError
            options = options if isinstance(options, Settings) else it.Finding.read(options)
            finding = it.find(target, self._crawler.before(witness) if it.steady else self._crawler, options)
            async with asyncio.timeout_at(self._deadline), aclosing(finding) as results:
                async for result in results:
                    count += 1
                    if not it.steady:
                        marks.add(_mark(result))
                    if not self._take(result, lead, onward):
                        break
                    if count % BREATHE_EVERY == 0:
                        await asyncio.sleep(0)
                else:
                    return count > 0
        except SovaError as error:
            marks.add(str(error))
            self._complain(name, target, str(error), unclear=isinstance(error, Unclear) and not (count or target.via))
        except TimeoutError:
            witness.is_whole = False
            self._complain(name, target, f"it was not done within {self._limits.timeout:g} seconds; raise `timeout`")
        except Exception:
            witness.is_whole = False
            log.exception("the mechanism %s failed inside Sova", name)
            self._complain(name, target, "Sova failed to read it; its log has the cause")
        finally:
            if not it.steady:
                witness.note(partial(_tried_again, it, target, options), frozenset(marks))
        self.findings.unfinished.add(step)
        return count > 0

    def _take(self, result: Sighting | Lead, lead: Lead, way: _Way) -> bool:
        """Whether there is room for more."""
        if isinstance(result, Sighting):
            proofs = result.proofs | lead.proofs if lead.proofs and "tls" in result.proofs else result.proofs
            return self._keep(Seen(way.credited, result._replace(proofs=proofs), way.trail), lead.target)
        if result.target.kind in ("domain", "url"):
            self._visit(result, way)
        return len(self.findings.unfinished) <= self._limits.places + self._limits.agents  # Links not followed.

    def _keep(self, seen: Seen, target: Target) -> bool:
        limits = self._limits
        self._size += len(seen.sighting.description.original)
        if len(self.findings.seen) >= limits.agents or self._size > limits.megabytes << 20:
            problem = f"it lists more than {limits.agents:,} agents or {limits.megabytes:,} MiB"
            self._complain(seen.mechanism, target, f"{problem}; raise `agents` or `megabytes`")
            return False
        self.findings.seen.append(seen)
        if len(self.findings.seen) == LARGE:
            self.on_large()
        return True

    def _complain(self, name: str, target: Target, text: str, *, unclear: bool = False) -> None:
        problems = self._unclear if unclear else self.findings.problems
        if (
            len(problems) < MAX_PROBLEMS
            and (problem := Problem(name, without_query(target.text), text)) not in problems
        ):
            problems.append(problem)

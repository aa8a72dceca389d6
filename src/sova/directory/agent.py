"""An entry that is ready to be called: its replicas, its health, and how its calls have gone."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias, TypeVar

from sova.directory.breaker import RetryBudget
from sova.directory.compute.vacancy import learn, stand_by
from sova.directory.definition import Definition, description_of, masked
from sova.directory.detour import Detour, detours, untrusted
from sova.directory.endpoint import Connect, Endpoint, Report
from sova.directory.judge import fingerprint, grounds_of
from sova.directory.pool import Pool, Replica
from sova.directory.search import Observed
from sova.directory.settings import AgentSettings, installed_protocols
from sova.directory.veil import MIN_SECRET, discreet, veiled
from sova.directory.vetted import Vetted
from sova.model.call import Via
from sova.model.description import Description
from sova.model.errors import ConfigError, SovaError, Unreachable, Unsupported
from sova.model.lifecycle import State
from sova.model.task import StatusUpdate, Task
from sova.net.address import without_query
from sova.net.client import Route
from sova.security.policy import HELD, Target
from sova.store.records import AgentRecord

log = logging.getLogger(__name__)
R = TypeVar("R", bound=Report)

Availability: TypeAlias = Literal["up", "asleep", "queueing", "down", "unknown"]

PROBE_TIMEOUT = 7.0
"""Seconds. With the time between probes, an agent that hangs is known to be down within 15."""

_MAJOR = re.compile(r"\s*v?([0-9]{1,9})(?![0-9])", re.IGNORECASE)


class Agent:
    def __init__(self, definition: Definition, connect: Connect) -> None:
        self.id = ""
        """Never reused: tasks refer to it, so an agent that takes over a name does not inherit them."""
        self.name = ""
        self.description: Description | None = None
        """As callers see it."""
        self.whole: Description | None = None
        """As it was last fetched or given, with the agent's addresses."""
        self.recorded: Description | None = None
        """The `whole` that the store has."""
        self.target = Target("", HELD)
        """As the policy sees it."""
        self.edition = 0
        self.cleared = ""
        """For an agent that is guarded, the fingerprint of the description that calls may follow."""
        self.version_problem = ""
        self.pool = Pool()
        self.retries = RetryBudget()
        self.observed = Observed()
        self._called = False
        self.roused = asyncio.Event()
        """Set when it is first called or is defined anew, after which it may need probes."""
        self.used_at = time.monotonic()
        self.deduplicates = False
        """By its settings, or by its protocol."""
        self.queues = False
        """Messages wait for it while it is away."""
        self.mailbox: Callable[[], object] | None = None
        """Set while it has mail, and told when it may have come or gone."""
        self.on_announced: Callable[[Agent], object] | None = None
        """Told when its protocol says that it has come or gone."""
        self._connect = connect
        self._vouched_for = b""
        self._detours: dict[str, Endpoint | None] = {}
        """By binding, for those that plans have chosen since it was last described."""
        self.definition: Definition
        self.settings: AgentSettings
        self._apply(definition)

    def define(self, definition: Definition) -> None:
        """Calls in progress go on as they began."""
        changes_hands = definition.owner != self.definition.owner
        if changes_hands:
            self.description = None
        if changes_hands or definition.settings != self.settings:
            self.whole = self.recorded = None
            self._apply(definition)
            self.roused.set()
        self.definition = definition

    def _apply(self, definition: Definition) -> None:
        settings, described = definition.settings, definition.described
        self._detours = {}
        self.deduplicates, self.queues = settings.deduplicates, settings.offline == "queue"
        if settings.on_demand:
            stand_by(self.pool, settings)
        else:
            endpoints = {masked(url): self.connect(url, definition) for url in definition.urls}
            wait = settings.timeouts.queue
            self.pool.configure(endpoints, seats=settings.concurrency, queue=settings.queue, wait=wait)
            self.deduplicates |= bool(endpoints) and all(it.deduplicates for it in endpoints.values())
            for replica in self.pool.replicas.values():
                if presence := replica.endpoint.presence:
                    presence.watchers.add(self)
                    replica.on_presence()
        self.definition, self.settings = definition, settings
        if described:
            self.whole = self.recorded = described
        self.describe(definition.shown(described) if described else self.description)

    def on_presence(self) -> None:
        for replica in self.pool.replicas.values():
            replica.on_presence()
        self.pool.serve_queue()
        if self.on_announced is not None:
            self.on_announced(self)
        self._tell_mailbox()

    def _tell_mailbox(self) -> None:
        if self.mailbox is not None:
            self.mailbox()

    @property
    def announced(self) -> bool:
        """Its protocol says when it comes and goes."""
        return bool(self.pool.replicas) and all(it.announced for it in self.pool.replicas.values())

    @property
    def is_remote(self) -> bool:
        """Whether probes are the way to know of it.

        A function is always there, a peer or a broker watches its own, and one on demand must be let sleep.
        """
        has_address = any("://" in it for it in self.pool.replicas) and not self.announced
        return has_address and self.definition.source != "peer" and not self.settings.on_demand

    @property
    def unreachable(self) -> dict[str, str]:
        """Why, by replica."""
        return {url: it.problem for url, it in self.pool.replicas.items() if it.reachable is False}

    def take_health(self, unreachable: Mapping[str, str]) -> None:
        """As another node's probes have found it."""
        for url, replica in self.pool.replicas.items():
            if url in unreachable:
                replica.on_unreachable(unreachable[url])
            elif replica.reachable is False:
                replica.on_answer()
            replica.probe_failed = url in unreachable
        self._tell_mailbox()

    def stand(self, record: AgentRecord) -> None:
        """Takes on the visibility and trust that its entry has been given."""
        self.edition, self._vouched_for = record.edition, record.original if record.trust == "verified" else b""
        self.cleared = "" if record.visibility == HELD else grounds_of(record).cleared
        if self.definition.guarded:
            self.description = description_of(record)
        self.target = Target.of(record.name, record.visibility, record.trust, self.description)
        self._tell_mailbox()

    def connect(self, url: str, definition: Definition) -> Endpoint:
        connect = partial(self._connect, url, definition.reach, definition.described)
        if not definition.guarded:
            return connect()
        mark = partial(fingerprint, definition)
        return Vetted(connect, definition.described, mark, lambda: self.cleared, reviewed=definition.reviewed)

    def endpoint(self, replica: Replica, via: Via | None) -> Endpoint:
        """For a task, which goes by its plan's binding if it is a role's."""
        if via is None:
            return replica.endpoint
        if (binding := via.binding) not in self._detours:
            self._detours[binding] = None
            if url := detours(self.definition, self.whole).get(binding):
                with suppress(ConfigError):  # Its extra is not installed.
                    self._detours[binding] = self._connect(url, untrusted(self.settings), None)
        return Detour(other, replica.endpoint) if (other := self._detours[binding]) else replica.endpoint

    def fit_to_show(self, report: R, replica: str) -> R:
        """In any protocol, an account of a failure loses the agent's address and credentials."""
        if not isinstance(report, StatusUpdate | Task) or report.status.state not in (State.FAILED, State.REJECTED):
            return report
        if (known := self.pool.replicas.get(replica)) and (own := known.endpoint.veil()):
            return veiled(report, own)
        named = [it.url for it in self.whole.interfaces] if self.whole else []
        addresses = [it for it in (replica, *self.definition.urls, *named) if "://" in it]
        keys = {name: it for name, it in self.settings.auth.as_headers().items() if len(it) >= MIN_SECRET}
        return veiled(report, partial(discreet, addresses=addresses, route=Route(credentials=keys)))

    def describe(self, shown: Description | None) -> None:
        self.description = shown
        self._check_versions([shown] if shown else [])

    def _check_versions(self, descriptions: Collection[Description]) -> None:
        pinned = self.settings.major_version
        majors = {int(match[1]) for it in descriptions if (match := _MAJOR.match(it.version))} - {pinned}
        self.version_problem = ""
        if pinned is not None and majors:
            self.version_problem = f"it is at major version {max(majors)}, and `major_version` pins it to {pinned}"

    @property
    def availability(self) -> Availability:
        if self.version_problem:
            return "down"
        away: Availability = "queueing" if self.queues else "down"
        if self.pool.asleep:
            return away if self.pool.start_problem else "asleep"
        states = {replica.reachable for replica in self.pool.replicas.values()}
        return away if states == {False} else "up" if True in states else "unknown"

    @property
    def may_answer(self) -> bool:
        """Whether it is worth sending it mail."""
        closed = self.version_problem or self.target.visibility == HELD
        return not closed and any(it.reachable is not False for it in self.pool.replicas.values())

    @property
    def absent(self) -> bool:
        """Whether a message that came now would be sent in vain."""
        working = any(it.reachable is not False and not it.breaker.open for it in self.pool.replicas.values())
        return not (working and self.may_answer) or (self.pool.asleep and bool(self.pool.start_problem))

    @property
    def problem(self) -> str:
        problem = self.version_problem or self.pool.start_problem
        return problem or (self.pool.replica().problem if self.availability in ("down", "queueing") else "")

    @property
    def load(self) -> float:
        """The share of its seats that are taken."""
        return min(1.0, self.pool.busy / (self.pool.admission.seats * self.pool.admission.replicas or 1))

    def on_call(self) -> None:
        """Raises if the agent must not be called, or cannot be."""
        if self.version_problem:
            raise Unreachable(f"calls to the agent are refused: {self.version_problem}")
        if not self.pool.replicas:
            named = {it.protocol for it in self.description.interfaces} if self.description else set()
            others = " and ".join(sorted(named.difference(installed_protocols(), [""])))
            why = (
                f"it speaks {others}, which Sova does not"
                if others
                else "its description names no endpoint that Sova can use"
            )
            raise Unsupported(f"{self.name!r} is only listed here: {why}")
        if not self._called:
            self.called = True

    @property
    def called(self) -> bool:
        return self._called

    @called.setter
    def called(self, called: bool) -> None:
        self._called = called
        self.roused.set()

    def on_turn(self, state: State, *, began: float) -> None:
        """A task has paused or finished. A quick failure or refusal is not a quick answer."""
        now = self.used_at = time.monotonic()
        if state not in (State.FAILED, State.REJECTED, State.CANCELED):
            self.observed.on_success(now - began, now=now)

    async def probe(self) -> None:
        """Asks every replica for its description, and keeps that of the first which has one."""
        if self.pool.asleep and self.description is None:
            await learn(self.pool, lambda: self.description, patience=PROBE_TIMEOUT)
        if self.pool.asleep:
            return
        definition = self.definition
        found = list(filter(None, await asyncio.gather(*map(self._probe, list(self.pool.replicas.values())))))
        if found and (definition.settings, definition.owner) == (self.settings, self.definition.owner):
            if found[0] is not self.whole:
                self._learn(found[0])
            self._check_versions(found)
        self._tell_mailbox()

    def _learn(self, whole: Description) -> None:
        """Until it has been judged, a guarded agent is shown as it was, and no other counts as verified."""
        self.whole, self._detours = whole, {}
        if not (self.id and self.definition.guarded):
            self.description = self.definition.shown(whole)
            if self.target.trust == "verified" and whole.original != self._vouched_for:
                self.target = self.target._replace(trust="accepted")

    async def _probe(self, replica: Replica) -> Description | None:
        if replica.announced and not replica.reachable:
            return None
        try:
            async with asyncio.timeout(PROBE_TIMEOUT):
                description = await replica.endpoint.describe()
        except (SovaError, TimeoutError) as error:
            problem = str(error) or "it does not answer"
            if not replica.probe_failed:
                log.warning("the agent at %s is down: %s", without_query(replica.url), problem)
            replica.on_unreachable(problem)
            replica.probe_failed = True
            return None
        if replica.probe_failed:
            log.info("the agent at %s is up", without_query(replica.url))
            replica.probe_failed = False
            replica.on_answer()  # It has come back, so the failures that opened its breaker are past.
        if not replica.announced:
            replica.reachable = True
        return description

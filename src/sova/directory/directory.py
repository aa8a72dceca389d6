"""The directory as a whole: its parts, joined, started and stopped."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence

from sova.background import Background
from sova.directory.added import Added
from sova.directory.agent import Agent
from sova.directory.configured import Configured
from sova.directory.discovered import Discovered
from sova.directory.endpoint import Connect
from sova.directory.judge import Judge, grounds_of
from sova.directory.listings import Listings
from sova.directory.mirror import Mirror
from sova.directory.registry import Registry
from sova.directory.reviews import Reviews
from sova.directory.roster import Roster
from sova.directory.settings import AgentSettings
from sova.model.json import Object
from sova.net.address import HttpUrl
from sova.security.conduct.conduct import Conduct
from sova.security.policy import HELD, Policy
from sova.security.trust.appraisal import Read
from sova.security.trust.trust import Trust
from sova.security.vault import Vault
from sova.store.records import AgentRecord

CHORE_INTERVAL = 0.25


class Directory:
    def __init__(
        self,
        registry: Registry,
        vault: Vault,
        policy: Policy,
        trust: Trust,
        conduct: Conduct,
        connect: Connect,
        read: Read,
    ) -> None:
        self.registry, self.trust, self.lead = registry, trust, registry.lead
        registry.entries.sealer, judge = vault, Judge(trust, read)
        self.roster = roster = Roster(registry, vault, connect, judge)
        self.listings = Listings(registry, roster, policy, conduct)
        self.configured = Configured(registry, roster, judge, read)
        self.added = Added(registry, roster, judge, vault, read)
        self.discovered = Discovered(registry, roster, judge, vault)
        self.reviews = trust.entries = Reviews(registry, roster, judge, vault)
        registry.on_revised = self._audit
        self.get = roster.get
        conduct.is_served = lambda name: (it := roster.get(name)) is not None and it.target.visibility != HELD
        self._mirror = Mirror(registry, roster, self.lead.cluster) if self.lead.cluster.shared else None
        self._chores, self._ruled = Background(), True
        self.lead.on_change(self._settle)

    def __iter__(self) -> Iterator[Agent]:
        """The agents that are in memory, which may be few of the entries."""
        return iter(self.roster)

    def _audit(self, earlier: AgentRecord | None, record: AgentRecord) -> None:
        """Tells of each change in an entry's standing, and of each new version that waits."""
        if record.grounds != (earlier.grounds if earlier else None):
            grounds, held = grounds_of(record), record.visibility == HELD
            detail: Object = {"trust": record.trust, "version": grounds.version, "problems": grounds.problems}
            about = {"caller": record.owner, "agent": record.name, "reason": grounds.reason}
            self.trust.audit.note("trust.held" if held else "trust.judged", **about, **detail)

    @property
    def holds_credentials(self) -> bool:
        held = self.roster.holds_credentials or self.discovered.holds_credentials
        return held or any(it.settings.has_credential for it in self.configured.unnamed)

    async def join(self) -> None:
        """Before any entry is read."""
        if self._mirror:
            await self._mirror.join()

    async def _settle(self) -> None:
        await self.configured.settle()
        self.roster.hear_called(self.registry.ailments.unreachable)  # Or one that is down would never be found again.
        if self.lead.has() and not self._ruled:
            self._chores.spawn(self.reviews.recheck(hurried=False))
        self._ruled = self.lead.rules()

    async def start(self, agents: Mapping[str, AgentSettings], urls: Sequence[HttpUrl]) -> None:
        """Returns once resident agents can be called."""
        async with self.registry.lock:
            residents = await self.registry.entries.residents()
            added = (it for it in residents if it.source == "api" and it.left_at is None and it.name not in agents)
            woken = list(filter(None, map(self.roster.wake, added)))
        starting = self.configured.start(agents, urls, [it for it in residents if it.source != "api"])
        await asyncio.gather(self.roster.meet(woken), starting)

    def run(self) -> None:
        """Loads the model and the index, and keeps leases. It comes last, or start-up would share the GIL with it."""
        self.registry.start()
        self._chores.repeat(self.configured.name_agents, every=CHORE_INTERVAL)
        self._chores.repeat(self._lapse, every=CHORE_INTERVAL)
        self.lead.start()
        if self._mirror:
            self._mirror.start()

    async def _lapse(self) -> None:
        if self.lead.has():
            await self.added.lapse(now=time.monotonic())
        else:
            self.registry.leases.any_lapsed(now=time.monotonic())  # It keeps their queue short.

    async def close(self) -> None:
        await self._chores.close()
        if self._mirror:
            await self._mirror.close()
        await self.roster.close()
        await self.registry.close()

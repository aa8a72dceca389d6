"""Entries that come through the API. Each lasts until it is removed or, if it has a `ttl`, until it is not renewed."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sova.directory import naming, outside
from sova.directory.agent import Agent
from sova.directory.definition import Definition
from sova.directory.judge import Judge, grounds_of
from sova.directory.leases import Lease
from sova.directory.listings import absent
from sova.directory.registry import Registry, retried
from sova.directory.roster import Roster
from sova.directory.settings import RUNS_CODE, AgentSettings, Document
from sova.model import json
from sova.model.call import Caller, Standing, principal_of
from sova.model.errors import Forbidden, InvalidParams, Overloaded, StoreUnavailable, Unauthenticated, Unreachable
from sova.model.json import Object
from sova.model.settings import NAME
from sova.security import standing
from sova.security.audit import Audit
from sova.security.trust.appraisal import Appraisal, Read
from sova.security.vault import Vault
from sova.store.records import AgentRecord

BATCH = 100
"""Entries that are added, or lapse, in one transaction."""


class _Arrival(NamedTuple):
    names: list[str]
    """The one that was asked for, or those to choose from."""
    definition: Definition
    appraisal: Appraisal
    probed: Agent | None = None


def _dialler(caller: Caller) -> str:
    """As `dial_in` names it. Empty for one that is not known in its own right."""
    if caller.grant or caller.on_behalf_of or caller.standing is Standing.STRANGER:
        return ""
    return caller.name or caller.owner


def _require_added(record: AgentRecord | None) -> None:
    if record and not record.left_at and record.source != "api":
        raise InvalidParams(f"{record.name!r} comes from the {record.source}; change it there")


class Added:
    def __init__(self, registry: Registry, roster: Roster, judge: Judge, vault: Vault, read: Read) -> None:
        self._registry, self._roster, self._judge, self._vault, self._read = registry, roster, judge, vault, read
        self._registering: set[str] = set()

    async def register(self, name: str, given: Object, caller: Caller) -> AgentRecord:
        """Adds or replaces an outside agent. A caller does so one at a time, since each costs fetches and checks."""
        owner = principal_of(caller.owner)
        if owner in self._registering:
            raise Overloaded("another registration of yours is under way; send this one when that has ended")
        self._registering.add(owner)
        try:
            await self._require_room(name, owner, await self._registry.record(name))
            definition = await self._define_one(outside.limited(given))
            outside.check(definition.settings)
            return await self._put(name, dataclasses.replace(definition, owner=owner, registrant=caller.name))
        finally:
            self._registering.discard(owner)

    async def _require_room(self, name: str, owner: str, record: AgentRecord | None) -> None:
        outside.require_free(name, owner, record)
        if record is None:
            (own, all_owned), most = await self._registry.entries.owned(owner), self._judge.trust.settings.registration
            if own >= most.quota:
                raise Forbidden(f"you have registered {own} names, which is your quota; remove one first")
            if all_owned >= most.limit:
                raise Forbidden("the directory has all the outside agents that `trust.registration.limit` allows")

    async def put(self, name: str | None, given: Object) -> AgentRecord:
        """Adds or replaces an entry. With no name it is named after its description, so it must have one."""
        return await self._put(name, await self._define_one(given), recall=not name and "origin" in given)

    async def _define_one(self, given: Object) -> Definition:
        definition, *others = await self._define(given)
        if others:
            raise InvalidParams(f"this describes {1 + len(others)} agents, not one; POST it to /api/imports")
        return definition

    async def _put(self, name: str | None, definition: Definition, *, recall: bool = False) -> AgentRecord:
        probed = None
        if definition.settings.dial_in:
            if not name:
                raise InvalidParams("an agent that dials in needs a name; PUT it at /api/agents/NAME")
        elif definition.resident:
            probed = self._roster.recruit(definition)
            await probed.probe()
            if not (name or probed.description):
                raise Unreachable(
                    f"cannot read the agent's description: {probed.problem}; give a name to add it anyway"
                )
        names = [name] if name else naming.names_for(definition, probed.description if probed else None)
        [record] = await self._admit([await self._arrival(names, definition, probed)], recall=recall)
        if probed and (agent := self._roster.get(record.name)) and agent is not probed:
            await self._roster.refresh(agent)
        return record

    async def admit_dialler(self, name: str, caller: Caller, audit: Audit) -> str:
        """Returns the entry's `dial_in`, if that is this caller. An admin's first connection takes a free name."""
        about = {"caller": caller.owner, "action": "dial_in", "agent": name}
        if name not in self._roster and caller.standing is Standing.ADMIN and NAME.fullmatch(name):
            arrival = await self._arrival([name], await self._define_one({"dial_in": _dialler(caller)}))
            async with audit.changing(**about):
                await self._admit([arrival], recall=False, replacing=False)
        try:
            self.require_dialler(name, caller)
        except (Forbidden, Unauthenticated):
            audit.note("denied", **about, reason="no entry of that name has the caller as its `dial_in`")
            raise
        audit.note("dialled_in", **about)
        return _dialler(caller)

    def require_dialler(self, name: str, caller: Caller) -> None:
        """Another's name looks like one that has no entry. Not even an admin may stand in for its holder."""
        if caller.standing in (Standing.ANONYMOUS, Standing.LOCAL):
            raise Unauthenticated("dialling in needs a key; an admin makes one with `sova keys create NAME`")
        agent, own = self._roster.get(name), _dialler(caller)
        if not (own and agent and agent.settings.dial_in == own):
            way_out = f"an admin can allow it with `dial_in: {own}` in its entry" if own else "use a key of your own"
            raise Forbidden(f"this caller may not dial in as {name[:100]!r}; {way_out}")

    async def _arrival(self, names: list[str], definition: Definition, probed: Agent | None = None) -> _Arrival:
        """One that does not answer keeps the description that it last had under that name."""
        whole = definition.described or (probed and probed.whole)
        earlier = None if whole else await self._registry.record(names[0], whole=True)
        last = earlier.original if earlier and earlier.owner == definition.owner else b""
        appraisal = await self._judge.appraise(definition, bytes(whole.original) if whole else last)
        return _Arrival(names, definition, appraisal, probed)

    async def put_all(self, given: Object) -> list[AgentRecord]:
        """Adds every agent that a description tells of, with the same settings."""
        if "description" not in given or given.keys() & {"url", "urls"}:
            raise InvalidParams("give a `description`, and no `url`")
        definitions = await self._define(given)
        records: list[AgentRecord] = []
        for start in range(0, len(definitions), BATCH):
            batch = definitions[start : start + BATCH]
            arrivals = [await self._arrival(naming.names_for(it), it) for it in batch]
            records += await self._admit(arrivals, recall="origin" in given)
        return list({it.name: it for it in records}.values())  # A catalogue may list one agent twice.

    async def _define(self, given: Object) -> list[Definition]:
        given = dict(given)
        if type(origin := given.pop("origin", "")) is not str:
            raise InvalidParams("origin: expected text, such as the path of the description's file")
        if runs_code := next((key for key in RUNS_CODE if key in given), None):
            raise InvalidParams(f"{runs_code}: what Sova runs is named only in its config file")
        settings = AgentSettings.read(given)
        sealed = self._vault.seal(json.encode({key: it for key, it in given.items() if key != "description"}))
        if settings.description is None:
            return [Definition("api", settings, None, sealed)]

        def define(document: bytes) -> list[Definition]:
            found = self._read(document)
            return [
                Definition("api", replace(settings, description=Document(it.original)), it, sealed, identity).ready()
                for it, identity in zip(found, naming.identities(found, origin), strict=True)
            ]

        return await asyncio.to_thread(define, bytes(settings.description))

    @retried
    async def _admit(self, arrivals: Sequence[_Arrival], *, recall: bool, replacing: bool = True) -> list[AgentRecord]:
        """With `recall`, an agent also finds its earlier entry under a name that its title does not suggest."""
        registry, roster = self._registry, self._roster
        async with registry.lock:
            if recall:
                earlier = await registry.entries.names_by_identity([it.definition.identity for it in arrivals])
                arrivals = [it._replace(names=[*earlier[it.definition.identity], *it.names]) for it in arrivals]
            stored = await registry.records({name for it in arrivals for name in it.names}, whole=True)
            if not replacing and any(it.source == "api" or not it.left_at for it in stored.values()):
                return []
            known = dict(stored)
            served = {name for name, it in stored.items() if not it.left_at}
            admitted: dict[str, _Arrival] = {}
            for arrival in arrivals:
                names, definition, appraisal, probed = arrival
                name = naming.choose(names, definition, known, served=served)
                if definition.owner:
                    await self._require_room(name, definition.owner, known.get(name))
                _require_added(known.get(name))
                fetched = probed.whole if probed else None
                known[name] = record = self._judge.record(name, definition, fetched, known.get(name), appraisal)
                record.facts, admitted[name] = record.declared_facts, arrival
            indexed = await registry.save([(stored.get(name), known[name]) for name in admitted])
            for name, (_, definition, _, probed) in admitted.items():
                if lease := registry.leases.get(name):
                    registry.renew(name, lease)
                if definition.resident or name in roster:
                    roster.serve(known[name], definition, probed)
        await indexed
        return [known[name] for name in admitted]

    @retried
    async def remove(self, name: str, caller: Caller) -> None:
        async with self._registry.lock:
            record = await self._registry.record(name)
            standing.require_owner(caller, record.owner if record else "")
            _require_added(record)
            if record is None or record.source != "api":
                raise absent(name)
            if caller.standing is not Standing.ADMIN and grounds_of(record).rejected:  # A rule might accept it anew.
                raise Forbidden(f"an admin has rejected {name!r}, and only an admin can remove it")
            await self._registry.remove(record)
            self._roster.drop(name)

    async def require_own(self, name: str, caller: Caller) -> None:
        """Raises unless the caller may renew the entry."""
        entry = self._registry.leases.get(name) or await self._registry.record(name)
        standing.require_own_entry(caller, name, entry.owner if entry else "")

    async def renew(self, name: str, caller: Caller) -> Lease:
        """An entry that lapsed not long ago comes back. Any entry may be renewed, whatever its source."""
        self._registry.lead.cluster.require()  # Or the others might never hear of it.
        lease = self._registry.leases.get(name) or await self._take_up(name, caller)
        standing.require_own_entry(caller, name, lease.owner)
        self._registry.renew(name, lease)
        return lease

    @retried
    async def _take_up(self, name: str, caller: Caller) -> Lease:
        """What vouched for an entry may have been revoked while it was away."""
        registry, judge = self._registry, self._judge
        seen = await registry.record(name, whole=True)
        standing.require_own_entry(caller, name, seen.owner if seen else "")
        appraisal = Appraisal(seen.original if seen else b"", judge.trust.settings)
        if seen and seen.left_at and seen.grounds and seen.source == "api":
            appraisal = await judge.appraise(Definition.stored(seen, self._vault), seen.original)
        async with registry.lock:
            record = await registry.record(name, whole=True)
            standing.require_own_entry(caller, name, record.owner if record else "")
            if record is None or (record.left_at and record.source != "api"):
                raise absent(name)
            if record.left_at is None:
                return registry.leases.hold(record, now=time.monotonic())
            revived = replace(record, left_at=None, edition=record.edition + 1)
            if record.grounds:
                revived = judge.judged(revived, Definition.stored(record, self._vault), record, appraisal)
            indexed = await registry.save([(record, revived)])
            if revived.resident:
                self._roster.wake(revived)
        await indexed
        return await self.renew(name, caller)

    @retried
    async def lapse(self, *, now: float) -> None:
        registry = self._registry
        if registry.leases.any_lapsed(now=now):
            await registry.gather_renewals()
        while registry.leases.any_lapsed(now=now):
            async with registry.lock:
                lapsed = registry.leases.lapse(now=now, limit=BATCH)
                try:
                    await self._roster.withdraw(list((await registry.records(lapsed)).values()), "expired")
                except StoreUnavailable:
                    registry.leases.restore(lapsed)
                    raise

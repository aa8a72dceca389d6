"""Entries that were found elsewhere. Each is an outside agent whose owner is its source, so it is held until it is
accepted, its address passes the egress policy, and no other source or caller can take its name.
"""

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from sova.directory import naming
from sova.directory.agent import Agent
from sova.directory.definition import DISCOVERED, Definition, callable_interfaces, described_in
from sova.directory.judge import Judge, grounds_of
from sova.directory.registry import Registry, retried
from sova.directory.roster import Roster
from sova.directory.settings import AgentSettings, Document
from sova.model import json
from sova.model.description import Description, Interface
from sova.model.errors import ConfigError
from sova.model.ids import digest
from sova.model.json import Object
from sova.security.policy import Visibility
from sova.security.trust.appraisal import Appraisal, Presented
from sova.security.trust.provenance import Provenance
from sova.security.vault import Vault
from sova.store.records import SOURCE_OWNER, AgentRecord

BATCH = 100
"""Entries in one transaction."""
_ONE_TO_A_URL = ("a2a", "mcp")
"""Protocols in which a URL is one agent, whatever it is called. Several APIs may share a server."""


class Find(NamedTuple):
    identity: str
    description: Description
    provenance: Provenance
    trail: Sequence[str] = ()
    """The steps of the survey that led to it."""


class Terms(Struct, frozen=True):
    """On which a source's agents are served."""

    source: str
    visibility: Visibility = "private"
    accept: bool = False
    origins: Sequence[str] = ()
    """An agent at one of these is called as if the operator had named its URL."""
    credentials: Object = {}
    """The `auth` and `tls` settings for those agents."""

    @property
    def owner(self) -> str:
        return SOURCE_OWNER + self.source


class Memo(Struct, gc=False):
    """What the next look needs to know of an entry. It is sealed with its settings."""

    stamp: str
    """Of all that the entry was made from."""
    terms: str
    title: str
    trail: Sequence[str]


class Kept(Struct, gc=False):
    discovered: Provenance
    memo: Memo
    name: str = ""


class Sources(Protocol):
    async def states(self) -> list[Object]: ...

    async def refresh(self, name: str) -> Object:
        """Returns its state after a new look. Raises NotFound."""


_decode_kept = json.decoder(Kept).decode


class Discovered:
    sources: Sources
    """Discovery supplies this."""

    def __init__(self, registry: Registry, roster: Roster, judge: Judge, vault: Vault) -> None:
        self.holds_credentials = False
        self._registry, self._roster, self._judge, self._vault = registry, roster, judge, vault

    def provenance(self, record: AgentRecord) -> Provenance | None:
        return self._open(record.settings).discovered if record.owner.startswith(SOURCE_OWNER) else None

    def _open(self, sealed: bytes | None) -> Kept:
        return _decode_kept(self._vault.open(sealed or b""))

    async def kept(self, source: str, identities: Sequence[str] | None = None) -> dict[str, Kept]:
        """Its entries that are served, by identity."""
        rows = await self._registry.entries.of(SOURCE_OWNER + source, identities)
        return await asyncio.to_thread(
            lambda: {identity: replace(self._open(sealed), name=name) for name, identity, sealed in rows}
        )

    async def count(self, source: str) -> int:
        return await self._registry.entries.count_of(SOURCE_OWNER + source)

    async def namesake(self, find: Find) -> str | None:
        """The name under which the operator has that very agent already, by its URL or by its description."""
        about = find.description
        ways = callable_interfaces(about)[:1]
        if name := next((it.name for way in ways for it in self._roster if _is_at(it, way, find)), None):
            return name
        names = naming.names_for(Definition("api", AgentSettings(description=Document(about.original)), about))
        for record in (await self._registry.records(names, whole=True)).values():
            given = None if record.owner or record.left_at else described_in(record)
            if given and (given.original == about.original or any(it in given.interfaces for it in ways)):
                return record.name
        return None

    async def put(self, terms: Terms, finds: Sequence[Find], kept: Mapping[str, Kept]) -> dict[str, str]:
        """Adds those that are new, and replaces those that have changed. Returns their names, by identity."""
        names, mark = {}, self._mark(terms)
        for start in range(0, len(finds), BATCH):
            arrivals = []
            for find in finds[start : start + BATCH]:
                memo, earlier = _memo(find, mark), kept.get(find.identity)
                if (
                    earlier
                    and earlier.memo.stamp == memo.stamp
                    and not Presented(find.description.original).has_evidence
                ):
                    names[find.identity] = earlier.name
                else:
                    definition = self._define(terms, find, memo)
                    appraisal = await self._appraise(definition, earlier)
                    choices = [*([earlier.name] if earlier else ()), *naming.names_for(definition)]
                    arrivals.append((choices, definition, appraisal))
                    await asyncio.sleep(0)
            names |= await self._admit(arrivals) if arrivals else {}
            await asyncio.sleep(0)
        return names

    async def _appraise(self, definition: Definition, earlier: Kept | None) -> Appraisal:
        assert definition.described is not None
        document = definition.described.original
        is_signed = earlier and Presented(document).has_evidence
        record = await self._registry.record(earlier.name, whole=True) if earlier and is_signed else None
        return await self._judge.appraise(definition, document, record)

    def _mark(self, terms: Terms) -> str:
        return digest(repr(self._judge.trust.settings.accept), content=json.encode(terms)).hex()

    def _define(self, terms: Terms, find: Find, memo: Memo) -> Definition:
        about, given = find.description, Object(visibility=terms.visibility)
        provenance = replace(find.provenance, source=terms.source, accepted=terms.accept)
        settings = AgentSettings(description=Document(about.original), visibility=terms.visibility)
        definition = Definition("api", settings, about, None, find.identity, terms.owner, terms.owner, provenance)
        if url := next((it for it in definition.urls if "://" in it and str(URL(it).origin()) in terms.origins), None):
            with suppress(ConfigError):  # A template is no address to trust.
                named = given | {"url": str(url)} | terms.credentials
                settings, given = AgentSettings.read(named | {"description": about.original}), named
        sealed = self._vault.seal(json.encode(given | {DISCOVERED: provenance, "memo": memo}))
        return dataclasses.replace(definition, settings=settings, sealed=sealed)

    @retried
    async def _admit(self, arrivals: Sequence[tuple[list[str], Definition, Appraisal]]) -> dict[str, str]:
        """Each comes with the names to choose from, the one that it had first."""
        registry, roster = self._registry, self._roster
        async with registry.lock:
            stored = await registry.records({name for names, _, _ in arrivals for name in names}, whole=True)
            known, admitted = dict(stored), {}
            for names, definition, appraisal in arrivals:
                if name := next(self._open_to(definition, names, known), None):
                    earlier = it if (it := known.get(name)) and it.identity == definition.identity else None
                    if earlier and self._open(earlier.settings) == self._open(definition.sealed):
                        definition = dataclasses.replace(definition, sealed=earlier.settings)
                    known[name] = self._judge.record(name, definition, None, earlier, appraisal)
                    admitted[name] = definition
                await asyncio.sleep(0)
            indexed = await registry.save([(stored.get(name), known[name]) for name in admitted])
            for name, definition in admitted.items():
                if name in roster:
                    roster.serve(known[name], definition)
        await indexed
        return {definition.identity: name for name, definition in admitted.items()}

    def _open_to(self, definition: Definition, names: list[str], known: Mapping[str, AgentRecord]) -> Iterator[str]:
        """Its own name, then those that are free or that another agent of its source has left."""
        own = {name: it for name in names if (it := known.get(name)) and it.owner == definition.owner}
        yield from (name for name, it in own.items() if it.identity == definition.identity)
        left = {name for name, it in own.items() if it.left_at and not grounds_of(it).rejected}
        yield from (name for name in names if name in left or not (name in known or name in self._roster))

    @retried
    async def withdraw(self, source: str, names: Sequence[str]) -> None:
        """One that is back within a day has its name, its tasks and its review again."""
        for start in range(0, len(names), BATCH):
            async with self._registry.lock:
                records = (await self._registry.records(names[start : start + BATCH])).values()
                own = [it for it in records if it.owner == SOURCE_OWNER + source and not it.left_at]
                await self._roster.withdraw(own, "removed")

    async def settle(self, wanted: Mapping[str, Terms]) -> None:
        """Returns once no entry stands on a source, on terms or on a rule that is gone, whether or not it answers."""
        entries, lead = self._registry.entries, self._registry.lead
        self.holds_credentials = any(it.credentials for it in wanted.values())
        for owner, sealed in await entries.last_of_each_source():
            source = owner.removeprefix(SOURCE_OWNER)
            await lead.read()
            if not source or (lead.elsewhere(f"sources/{source}") and not lead.rules(f"sources/{source}")):
                continue
            if source not in wanted:
                await self.withdraw(source, [name for name, _, _ in await entries.of(owner)])
            # They are brought up to date in the order of their names, so the last one tells of all.
            elif self._open(sealed).memo.terms != self._mark(wanted[source]):
                await self._apply(wanted[source])

    async def _apply(self, terms: Terms) -> None:
        kept = await self.kept(terms.source)
        names = [it.name for it in kept.values()]
        for start in range(0, len(names), BATCH):
            records = await self._registry.records(names[start : start + BATCH], whole=True)
            own = (it for it in records.values() if it.owner == terms.owner)
            finds = [
                Find(it.identity, about, kept[it.identity].discovered, kept[it.identity].memo.trail)
                for it in own
                if (about := described_in(it))
            ]
            await self.put(terms, finds, kept)


def _is_at(agent: Agent, way: Interface, find: Find) -> bool:
    """Its URL may be the endpoint, the card's, or one above both."""
    urls = [] if agent.definition.owner else [it.rstrip("/") for it in agent.definition.settings.replicas]
    if way.url.rstrip("/") in urls and way.protocol in _ONE_TO_A_URL and not way.tenant:
        return True
    is_alike = agent.whole is not None and agent.whole.name == find.description.name
    return is_alike and any(it == find.provenance.seen[0].where or f"{way.url}/".startswith(f"{it}/") for it in urls)


def _memo(find: Find, terms: str) -> Memo:
    about, told = find.description, replace(find.provenance, source="", accepted=False)
    stamp = digest(terms, content=json.encode([about.interfaces, told, find.trail]) + about.original)
    return Memo(stamp.hex(), terms, about.name[:200], find.trail)

"""The records that stand for the public agents."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from dns.rdata import Rdata
from yarl import URL

from sova import formats
from sova.directory.listings import Listing
from sova.discovery.dns import aid, anr, dns_aid, records
from sova.discovery.dns.following import reachable
from sova.discovery.dns.records import Record
from sova.discovery.dns.settings import Publishing, host_name
from sova.discovery.window import Window
from sova.model import json
from sova.model.errors import ConfigError, NotFound
from sova.model.ids import digest, slug
from sova.protocols.a2a.wire.card import WELL_KNOWN

MAX_AGENTS = 400
"""So that an old index and a new one fit one update. The catalogues that DNS points to list all."""

Groups = Mapping[str, frozenset[Record]]
"""Records that come and go together: an agent's under its label, and the domain's under names with an underscore."""

_LABEL = re.compile(r"(?!..--)[a-z0-9]([a-z0-9-]{0,60}[a-z0-9])?")
_CATALOG_MECHANISM = "ai-catalog"


def label_of(name: str) -> str:
    """A name that cannot be a label gets a digest, so that no two agents share one."""
    return name if _LABEL.fullmatch(name) else f"{slug(name)[:50].rstrip('-')}-{digest(name).hex()[:10]}"


class Zone:
    def __init__(self, window: Window, settings: Publishing, domain: str = "") -> None:
        """Raises ConfigError."""
        site = window.site
        self.window, self.settings, self.domain = window, settings, domain or settings.origin
        self.base = URL(site.public_url or "")
        if self.base.scheme != "https" or not host_name(self.base.raw_host or ""):
            raise ConfigError("DNS can name only an https host; set `public_url`, like https://agents.example.com")
        self.proof_key, self.record_key = (
            Ed25519PrivateKey.from_private_bytes(site.vault.key_for(it)) for it in ("aid", "dn-anr")
        )

    async def agents(self) -> dict[str, Listing]:
        """By label."""
        return {label_of(it.record.name): it for it in await reachable(self.window, MAX_AGENTS, "DNS")}

    def card_url(self, listing: Listing) -> URL:
        return URL(self.window.site.agent_url(listing.record.name, {}) + WELL_KNOWN[0])

    def aid_of(self, listing: Listing | None, *, proven: bool = True) -> aid.Aid:
        """Of an agent, or of the directory."""
        site = self.window.site
        url = site.agent_url(listing.record.name, {}) if listing else f"{site.base_url({})}/mcp"
        summary = listing.description.name if listing else "Finds agents by need, and calls them"
        key = self.proof_key.public_key().public_bytes_raw() if proven else b""
        return aid.written(str(URL(url)), "a2a" if listing else "mcp", summary, keyed=site.gate.needs_key, key=key)

    def _is_proven(self) -> bool:
        """Sova vouches only for the domain in its settings, and a key that it will not prove makes a record useless."""
        return self.domain == self.settings.origin

    def _records(self, *named: tuple[str, Rdata]) -> frozenset[Record]:
        return frozenset(Record(f"{name}.{self.domain}", int(self.settings.ttl), data) for name, data in named)

    async def of_agents(self, agents: Mapping[str, Listing]) -> Groups:
        return await asyncio.to_thread(
            lambda: {key: self._records(*self._agent(key, it)) for key, it in agents.items()}
        )

    def _agent(self, label: str, listing: Listing) -> Iterator[tuple[str, Rdata]]:
        about, card = self.window.offered(listing), self.card_url(listing)
        private = {dns_aid.CAP: str(card), dns_aid.PROTOCOL: "a2a=1.0"}
        if self.settings.digests and "descriptions" in self.window.serving:
            private[dns_aid.CAP] = self.window.description_url(listing.record.name, "a2a")
            private[dns_aid.CAP_DIGEST] = dns_aid.digest(json.encode(formats.named("a2a").write(about)))
        skills = dict.fromkeys(re.sub(r"[^\w-]", "-", it.id or it.name, flags=re.ASCII)[:64] for it in about.skills)
        notes = [records.listed("capabilities=", filter(None, skills))[0]]
        notes += [f"version={about.version}", f"description={about.description or about.name}"]
        said = (records.one_line(it, records.MAX_STRING) for it in notes)
        text = records.txt(*(it for it in said if it.partition("=")[2] or it.startswith("description")))
        for name in (label, dns_aid.legacy_name(label, "a2a", "")[:-1])[: 1 + self.settings.legacy]:
            yield name, records.svcb(card, "a2a", private)
            yield name, text
        yield f"_agent.{label}", records.txt(str(self.aid_of(listing, proven=self._is_proven())))
        yield from ((f"{anr.LABEL}.{label}", it) for it in anr.written(card, about.version, self.record_key))

    async def of_domain(self, labels: Sequence[str]) -> Groups:
        """The index of those agents, the domain's own AID record, and pointers to the catalogues."""
        if not labels:
            return {}
        named = {dns_aid.INDEX: records.txt(*records.listed(dns_aid.LISTS, (f"{it}:a2a" for it in sorted(labels))))}
        if record := await self.own_aid(proven=self._is_proven()):
            named["_agent"] = records.txt(str(record))
        prefix = self.base.raw_path.rstrip("/")
        for name, document in dns_aid.CATALOGS.items() if _CATALOG_MECHANISM in self.window.serving else ():
            path = f"{prefix}/.well-known/{document}" if prefix else document
            named[name] = records.svcb(self.base, "", {dns_aid.WELL_KNOWN: path})
        return {name.partition(".")[0]: self._records((name, data)) for name, data in named.items()}

    async def public(self, name: str) -> Listing | None:
        with suppress(NotFound):
            if (listing := await self.window.get(name)).callable:
                return listing
        return None

    async def own_aid(self, *, proven: bool = True) -> aid.Aid | None:
        """None while there is no public agent, or the chosen one is not public."""
        if self.settings.agent:
            listing = await self.public(self.settings.agent)
            return self.aid_of(listing, proven=proven) if listing else None
        return self.aid_of(None, proven=proven) if await self.window.first(1) else None

    async def text(self) -> str:
        """For `$INCLUDE`. Every name is whole, so it needs no origin."""
        groups = await self.of_agents(await self.agents())
        groups = {**await self.of_domain(list(groups)), **groups}
        return "".join(f"{line}\n" for group in groups.values() for line in sorted(map(str, group)))

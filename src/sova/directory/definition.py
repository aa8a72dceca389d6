"""What an operator has said of an agent, and the record that follows from it. No I/O."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import msgspec
from msgspec.structs import replace

from sova.directory.settings import DEFAULT_PROTOCOL, AgentSettings, Document, installed_protocols
from sova.model import json
from sova.model.description import SLIM, Description, Facts, Interface
from sova.model.ids import derived_id, digest, new_id
from sova.net.address import AgentUrl, HttpUrl
from sova.security.guards import hidden
from sova.security.trust.appraisal import Read
from sova.security.trust.provenance import Provenance
from sova.security.vault import Vault
from sova.store.records import AgentRecord, Source

DISCOVERED = "discovered"
"""Beside the sealed settings of an agent that was discovered."""

RUN_FORMATS = ("acp", "aconp")
"""Each is named for its protocol, and its documents have no field for an address."""

_API, _API_FORMATS = "openapi", ("openapi", "agents-json")
_SOURCES = "sources:"
"""In place of a URL for an agents.json, whose sources name their own servers."""
_LOGIN = re.compile("(?<=://)[^/]*@")

decode_facts = json.decoder(Facts).decode
_decode_description = json.decoder(Description).decode
_decode_interfaces = json.decoder(list[Interface]).decode


def description_of(record: AgentRecord) -> Description | None:
    return _decode_description(record.description) if record.description else None


def described_in(record: AgentRecord) -> Description | None:
    """With its addresses, if the description was given. Of a whole record."""
    if record.interfaces is None or (shown := description_of(record)) is None:
        return None
    return replace(shown, interfaces=_decode_interfaces(record.interfaces), original=record.original)


def callable_interfaces(description: Description) -> list[Interface]:
    """The default protocol's come first, because it carries the most. It may be a description as `shown`.

    An address is not enough for an API, which needs its own document, or for a function, which the config must name.
    """
    usable = installed_protocols().keys() - (("python",) if description.format in _API_FORMATS else ("python", _API))
    spoken = [it for it in description.interfaces if it.protocol in usable]
    if description.format == "openapi":
        spoken += [Interface(it.url, _API) for it in _servers(description)]
    elif description.format == "agents-json" and description.skills:
        spoken.append(Interface(_SOURCES, _API))
    # SLIM is last, because it works only where Sova has joined the agent's network.
    return sorted(spoken, key=lambda it: (it.binding == SLIM, it.protocol != DEFAULT_PROTOCOL))


def _servers(api: Description) -> list[Interface]:
    """Those that are whole URLs, without any that is offered over TLS as well."""
    urls = {it.url for it in api.interfaces}
    plain = {f"http://{it.removeprefix('https://')}" for it in urls if it.startswith("https://")}
    return [it for it in api.interfaces if it.protocol == "http" and it.url not in plain and _is_whole(it.url)]


def _is_whole(url: str) -> bool:
    """One that has been hidden counts, since `Definition.shown` keeps no other."""
    with suppress(ValueError):
        return not url or "{" not in HttpUrl.parse(url)
    return False


def masked(url: str) -> str:
    """As it is stored and shown. A query or a login may be secret, or tell two agents apart, so a digest stands in."""
    base, _, query = url.partition("?")
    bare = _LOGIN.sub("", base)
    return f"{bare}?{digest(url).hex()[:12]}" if query or bare != base else base


@dataclass(frozen=True, slots=True)
class Definition:
    source: Source
    settings: AgentSettings
    described: Description | None = None
    """What `settings.description` says."""
    sealed: bytes | None = None
    """The settings but for the description, as they came through the API."""
    described_identity: str = ""
    """For an added agent that has no URL. See `naming.identities`."""
    owner: str = ""
    """Set for an outside agent: one that a caller registered."""
    registrant: str = ""
    """That caller's name, at the time that it registers."""
    provenance: Provenance | None = None
    """Set for an outside agent that was discovered. It has a URL only if the operator has spoken for that."""
    name: str = ""
    """Set once it is served, for an agent that dials in: that name is its only address."""
    _shown: list[Description] = field(default_factory=list, init=False, compare=False, repr=False)
    """Of `described`, once it has been worked out."""

    @classmethod
    def configured(cls, settings: AgentSettings, read: Read) -> Self:
        return cls("config", settings, read(bytes(settings.description))[0] if settings.description else None)

    @classmethod
    def stored(cls, record: AgentRecord, vault: Vault) -> Self:
        """Of an agent that was added through the API. Raises ConfigError if a file that it names has gone."""
        assert record.settings is not None
        given = json.decode(vault.open(record.settings))
        if described := described_in(record):
            given["description"] = record.original
        provenance = msgspec.convert(given.pop(DISCOVERED), Provenance) if given.pop("memo", None) else None
        settings = AgentSettings.read(given)
        return cls("api", settings, described, record.settings, record.identity, record.owner, "", provenance)

    @property
    def resident(self) -> bool:
        return self.source != "api" or (bool(self.settings.replicas) and self.provenance is None)

    @property
    def reviewed(self) -> bool:
        return bool(self.owner) or self.settings.review

    @property
    def guarded(self) -> bool:
        """No description of it is shown or followed before it has been judged."""
        return self.reviewed or self.settings.verify

    @property
    def reach(self) -> AgentSettings:
        """The settings for its endpoints. An outside agent's URL is left out of them, and so is not trusted."""
        is_registered = self.owner and self.provenance is None
        untrusted = {"url": None, "urls": (), "description": Document()} if is_registered else {}
        return replace(self.settings, protocol=self.protocol, **untrusted)

    @property
    def identity(self) -> str:
        by_url = self.settings.replicas and self.provenance is None
        return derived_id(self.settings.replicas[0]) if by_url else self.described_identity

    @property
    def protocol(self) -> str:
        """The one in which to call the agent. Empty if that is to be found out, or if there is none."""
        if self.settings.protocol or self.described is None:
            return self.settings.spoken
        ways = callable_interfaces(self.described)
        if ways or not self.settings.replicas:
            return ways[0].protocol if ways else ""
        if self.described.format in RUN_FORMATS:
            return self.settings.spoken or self.described.format
        return _API if self.described.format in _API_FORMATS else self.settings.spoken or DEFAULT_PROTOCOL

    @property
    def urls(self) -> Collection[str]:
        """Its replicas. There are none if Sova cannot call it."""
        if self.name:
            return [it + self.name for it in self.settings.replicas]
        if self.settings.replicas or self.described is None:
            return self.settings.replicas
        protocol = self.protocol
        for it in callable_interfaces(self.described):
            if it.protocol == protocol:
                if it.url == _SOURCES:
                    return [it.url]
                with suppress(ValueError):  # A gRPC address has no scheme.
                    return [AgentUrl.parse(it.url if "://" in it.url else f"https://{it.url}")]
        return ()

    def ready(self) -> Self:
        """Does the slow part now, as on a thread. It takes a second for the largest description."""
        if self.described:
            self.shown(self.described)
        return self

    def shown(self, whole: Description) -> Description:
        if whole is not self.described:
            return self._show(whole)
        if not self._shown:
            self._shown.append(self._show(whole))
        return self._shown[0]

    def _show(self, whole: Description) -> Description:
        shown = whole.shown(it for it in self.settings.replicas if "://" in it)
        protocol = self.protocol or next((it.protocol for it in callable_interfaces(whole)), DEFAULT_PROTOCOL)
        if whole.format == "openapi" and not (self.settings.replicas or _servers(whole)):
            shown.interfaces = [it for it in shown.interfaces if it.protocol != "http"]
        if self.urls and not self.settings.python and all(it.protocol != protocol for it in shown.interfaces):
            shown.interfaces = [*shown.interfaces, Interface(protocol=protocol)]
        if self.guarded:
            shown.has_extended = False  # It would tell of skills that nobody has judged.
        if signs := hidden.findings(shown):
            shown.oddities = [*signs, *(it for it in shown.oddities if it not in signs)]
        return shown

    def facts(self, about: Description | None) -> Facts:
        return self.settings.facts or (about and about.facts) or Facts()

    def record(self, name: str, fetched: Description | None, earlier: AgentRecord | None) -> AgentRecord:
        """With no description yet, the earlier one stands in. Patched facts last until the declared ones change."""
        if earlier is None or (self.source == "api" and earlier.source != "api"):
            earlier = AgentRecord(new_id(), name, "")
        elif earlier.owner != self.owner:  # The operator takes the name over, and nothing that was said under it.
            earlier = AgentRecord(earlier.id, name, "")
        record = replace(
            earlier,
            identity=self.identity,
            source=self.source,
            resident=self.resident,
            visibility=self.settings.visibility,
            ttl=self.settings.ttl and float(self.settings.ttl),
            left_at=None,
            settings=self.sealed,
            owner=self.owner,
            interfaces=json.encode(self.described.interfaces) if self.described else None,
        )
        if whole := self.described or fetched:
            record.description, record.original = json.encode(self.shown(whole)), bytes(whole.original)
        declared = json.encode(self.facts(whole or description_of(earlier)))
        if declared != earlier.declared_facts:
            record.declared_facts = record.facts = declared
        return record

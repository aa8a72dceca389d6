"""Telling which sightings are of one agent. No I/O.

Anyone can write another's endpoint or identifier into a document. So sightings are taken best proved first, and each
either leads an agent or joins one as a mention. A mention changes neither the description nor the proofs, and a leader
draws others only by the endpoint at which it would be called, and by what its own host can speak for.
"""

import itertools
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import urlsplit

from sova.directory.definition import callable_interfaces
from sova.discovery.pacing import in_order, release
from sova.discovery.survey import Seen
from sova.model import json
from sova.model.description import Description, Interface
from sova.model.ids import derived_id

_PUBLISHER = re.compile(r"(?:urn:air?|did:web|did:wba):([^:%]+)|([^/:]+)/", re.IGNORECASE)
_PORTS = {"http": 80, "https": 443, "": None}
_NATIVE = ("a2a", "mcp-card", "mcp", "openapi")
"""Formats that a protocol has for its own agents. They say the most about calling one."""


class Hand(IntEnum):
    """How near to an agent its description was found."""

    HEARSAY = 0
    DOMAIN = 1
    """On its endpoint's host, or at a domain above that."""
    ORIGIN = 2


class Place(NamedTuple):
    host: str = ""
    port: int | None = None
    rest: str = ""

    @classmethod
    def of(cls, text: str) -> "Place":
        """Of a URL, an address or a DNS name, which loses the labels that name a service."""
        try:
            parts = urlsplit(text if "://" in text else f"//{text}")
            host, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme, 0)
        except ValueError:
            return cls(rest=text)
        if not parts.scheme:
            host = re.sub(r"^(.*\.)?_[^.]*\.", "", host)
        return cls(host.rstrip("."), port, parts.path.rstrip("/") + (parts.query and f"?{parts.query}"))

    def speaks_for(self, other: "Place") -> Hand:
        """Any user of a host may open a port, so only DNS and the usual ports speak for more than themselves."""
        if self.host and self.port and self[:2] == other[:2]:
            return Hand.ORIGIN
        is_above = self.host and f".{other.host}".endswith(f".{self.host}")
        return Hand.DOMAIN if is_above and self.port in _PORTS.values() else Hand.HEARSAY


@dataclass(slots=True)
class Merged:
    best: Seen
    endpoint: Interface | None
    hand: Hand
    identity: str
    """The same at each look, for as long as the agent stays where it is."""
    seen: list[Seen] = field(default_factory=list)
    """The best one first."""

    @property
    def description(self) -> Description:
        return self.best.sighting.description

    @property
    def proofs(self) -> frozenset[str]:
        return self.best.sighting.proofs


class _Claim:
    """A sighting, with what it says of who and where its agent is."""

    __slots__ = ("about", "endpoint", "hand", "place", "seen", "where")

    def __init__(self, seen: Seen) -> None:
        self.seen, self.about, self.where = seen, seen.sighting.description, Place.of(seen.sighting.where)
        ways = callable_interfaces(self.about) if self.about.format != "agents-json" else ()
        self.endpoint = next((it for it in (*ways, *self.about.interfaces) if it.url), None)
        self.place = Place.of(self.endpoint.url if self.endpoint else "")
        self.hand = self.where.speaks_for(self.place)

    def rank(self) -> tuple[int | str, ...]:
        """Lowest first. Among strangers, the one that is fewer links from where the operator pointed."""
        seen, about = self.seen, self.about
        proved = self.endpoint is None, -self.hand, -len(seen.sighting.proofs), seen.stands_in
        native = _NATIVE.index(about.format) if about.format in _NATIVE else len(_NATIVE)
        links = 0 if self.hand is Hand.ORIGIN else len(seen.trail)
        return *proved, links, native, -len(about.skills), seen.sighting.where, about.name, seen.mechanism

    def marks(self) -> Iterator[Hashable]:
        """By which it would join an agent."""
        if self.endpoint is not None:
            yield self.place, self.endpoint.tenant, self.about.name
            yield self.place, self.endpoint.tenant
            return
        yield from (Place.of(it.url) for it in self.about.links)
        yield from (self.about.identifier, self.about.original, (self.where[:2], self.about.name))

    def own_marks(self) -> Iterator[Hashable]:
        """By which others may join the agent that it leads."""
        about, tenant = self.about, self.endpoint.tenant if self.endpoint else ""
        if self.endpoint is None:
            yield about.original
            yield from [(self.where[:2], about.name)] if self.where.host and not about.identifier else ()
        else:
            yield self.place, tenant, about.name
            yield self.place, tenant
        if _publisher(about.identifier) and self.where.speaks_for(Place(_publisher(about.identifier))):
            yield about.identifier
        if self.hand is Hand.ORIGIN:
            yield from (self.where, (self.where[:2], about.name))
            yield self.place._replace(rest=f"{self.place.rest}/mcp"), tenant, about.name
            places = ((Place.of(it.url), it.tenant) for it in about.interfaces)
            yield from (it for it in places if it[0][:2] == self.where[:2])

    def is_beside(self, leader: "_Claim") -> bool:
        """One document, or one directory, may list several agents at one endpoint."""
        if self.endpoint is None and self.where == leader.where:
            return self.about.original != leader.about.original
        same = self.where == leader.where or (self.hand is not Hand.ORIGIN and self.where[:2] == leader.where[:2])
        return same and self.about.name != leader.about.name


def _publisher(identifier: str) -> str:
    match = _PUBLISHER.match(identifier.lower())
    return "" if match is None else match[1] or ".".join(reversed(match[2].split(".")))


def merge(sightings: Iterable[Seen]) -> list[Merged]:
    """Best proved first, whatever the order in which they were seen."""
    merged: dict[str, Merged] = {}
    leaders: dict[Hashable, tuple[_Claim, Merged]] = {}
    claims = list(map(_Claim, sightings))
    for claim in in_order(claims, _Claim.rank):
        known = (leaders[it] for it in claim.marks() if it in leaders)
        leader, agent = next((it for it in known if not claim.is_beside(it[0])), None) or (claim, None)
        if agent is None:
            identity = next(it for it in _identities(claim) if it not in merged)
            agent = merged[identity] = Merged(claim.seen, claim.endpoint, claim.hand, identity)
        if claim is leader or (claim.hand is Hand.ORIGIN and claim.where[:2] == leader.where[:2]):
            for mark in claim.own_marks():
                leaders.setdefault(mark, (leader, agent))
        agent.seen.append(claim.seen)
    release(leaders, claims)
    return list(merged.values())


def _identities(claim: _Claim) -> Iterator[str]:
    """Each is less stable than the one before, and is for when another agent has that."""
    about, endpoint = claim.about, claim.endpoint
    basis = [claim.place, endpoint.tenant] if endpoint else [claim.where[:2], about.identifier or about.name]
    for more in ("", about.name, claim.seen.sighting.where):
        yield derived_id(content=json.encode([*basis, more]))
    for number in itertools.count():
        yield derived_id(str(number), content=json.encode(basis) + about.original)

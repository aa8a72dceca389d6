"""Gives a record its level of trust, and holds it if it must wait. Every record passes here before it is saved.

Appraising may fetch keys and status lists, so it comes before the registry's lock is taken. Judging does no I/O.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace
from yarl import URL

from sova.directory.definition import Definition, masked
from sova.infrastructure.compute.settings import has_open_port
from sova.model import json
from sova.model.description import Description
from sova.model.ids import digest
from sova.net.client import Route
from sova.security.guards import hidden
from sova.security.policy import HELD
from sova.security.trust.appraisal import Appraisal, Presented, Read, Vouch
from sova.security.trust.levels import Level
from sova.security.trust.review import Grounds, Outline, Review, settled
from sova.security.trust.settings import Badge
from sova.security.trust.trust import Trust
from sova.store.records import AgentRecord

MAX_PROBLEMS = 10
_SOURCES = {
    "config": "the config names it",
    "command line": "the command line names it",
    "api": "an admin added it",
    "system": "it is a role of a system",
    "peer": "a peer that the config names offers it, and its origin has signed it",
}
_DESCRIBED = ("url", "endpoints", "skills", "labels")
_decode_grounds, _decode_review = json.decoder(Grounds).decode, json.decoder(Review).decode


def grounds_of(record: AgentRecord) -> Grounds:
    return _decode_grounds(record.grounds) if record.grounds else Grounds(_SOURCES[record.source])


def review_of(record: AgentRecord) -> Review | None:
    """Of a whole record."""
    return _decode_review(record.review) if record.review else None


def fingerprint(definition: Definition, whole: Description) -> str:
    return _fingerprint(_outline(definition, whole))


def _fingerprint(outline: Outline) -> str:
    return digest(content=json.encode([outline[it] for it in _DESCRIBED])).hex()


def _places(definition: Definition) -> list[str]:
    """Where its settings say that it is."""
    settings = definition.settings
    return [
        *(masked(str(it)) for it in settings.replicas),
        *filter(None, [settings.protocol and f"in {settings.protocol}"]),
    ]


def _for_any_replica(url: str, definition: Definition) -> str:
    """Without the origin of a replica, where each has its own. One that Sova starts gets a new port each time."""
    replicas = definition.settings.replicas
    if has_open_port(definition.settings.url):
        return re.sub(rf"^{re.escape(str(URL(replicas[0]).origin().with_port(None)))}:\d+(?=/|$)", "", url)
    own = [str(URL(it).origin()) for it in replicas] if len(replicas) > 1 else []
    return next((url.removeprefix(origin) for origin in own if f"{url}/".startswith(f"{origin}/")), url)


def _outline(definition: Definition, whole: Description) -> Outline:
    """Rules read an agent's provider and tags, so those are reviewed as well."""
    shown, endpoints = definition.shown(whole), []
    for it in whole.interfaces:
        url = _for_any_replica(it.url, definition)
        endpoints.append(" ".join(filter(None, (masked(url), it.protocol, it.binding, it.tenant))))
    provider = [f"provider {shown.provider.organization}"] if shown.provider else []
    return {
        "url": _places(definition),
        "endpoints": sorted(set(endpoints)),
        "skills": sorted(json.encode_sorted(it).decode() for it in shown.skills),
        "labels": [*provider, *(f"tag {it}" for it in sorted(shown.tags)), *hidden.findings(shown)],
    }


class Judge:
    def __init__(self, trust: Trust, read: Read) -> None:
        self.trust, self._read = trust, read

    async def appraise(
        self, definition: Definition, document: bytes, earlier: AgentRecord | None = None, *, hurried: bool = False
    ) -> Appraisal:
        settings = definition.settings
        badges = [(it, _route(it, definition)) for it in settings.badges]
        url = next((it for it in definition.urls if "://" in it), "") if definition.provenance else ""
        url = settings.replicas[0] if definition.owner and settings.replicas else url
        if url and not definition.described and URL(url).path.endswith(".json"):  # Of a card, which says where to call.
            url = str(URL(url).origin())
        lenient = earlier is not None and earlier.trust == "verified" and earlier.original == document
        return await self.trust.appraise(Presented(document, badges, url, hurried), self._read, lenient=lenient)

    def record(
        self,
        name: str,
        definition: Definition,
        fetched: Description | None,
        earlier: AgentRecord | None,
        appraisal: Appraisal,
    ) -> AgentRecord:
        """The record that follows from a definition, as `Definition.record` has it, with its standing."""
        record, whole = definition.record(name, fetched, earlier), definition.described or fetched
        if definition.reviewed:
            review = review_of(record) or Review(definition.registrant)
            if review.current and review.current["url"] != _places(definition):
                # The description is of another place. A move that the operator made needs no review.
                review = replace(review, current=None, accepted=review.accepted if definition.owner else None)
            if whole:
                keys = {it: (review.current or {}).get(it, []) for it in ("key", "signer")}
                review.current = _outline(definition, whole) | keys
            record.review = json.encode(review)
        else:
            record.review = None
        if whole and definition.settings.verify:
            record.grounds = json.encode(Grounds("", cleared=fingerprint(definition, whole)))
        return self.judged(record, definition, earlier, appraisal)

    def judged(
        self, record: AgentRecord, definition: Definition, earlier: AgentRecord | None, appraisal: Appraisal
    ) -> AgentRecord:
        settings, name = definition.settings, record.name
        if appraisal.document != record.original or appraisal.settings is not self.trust.settings:
            appraisal = Appraisal(record.original, self.trust.settings, problems=["it is yet to be checked again"])
        vouches = [it for it in appraisal.vouches if it.covers(name)]
        beyond = (
            []
            if vouches
            else [f"the word of the root {it.root!r} does not count for this name" for it in appraisal.vouches]
        )
        problems = list(dict.fromkeys((*appraisal.problems, *beyond)))[:MAX_PROBLEMS]
        grounds, held = Grounds(_SOURCES[record.source], problems, cleared=grounds_of(record).cleared), ""
        record = replace(record)
        if review := review_of(record):
            held = self._review(record, review, definition, appraisal, vouches, grounds)
        if settings.verify and not vouches:
            held = held or "`verify` is set, and no pinned root vouches for it"
        level: Level = "verified" if vouches else "accepted"
        vouched = f"the root {vouches[0].root!r} vouches for it by {vouches[0].how}" if vouches else ""
        if held:
            level, grounds.reason = "unverified", "; ".join(filter(None, (held, vouched)))
        elif settings.trust == "trusted":
            level, grounds.reason = "trusted", "its `trust` setting says so"
        else:
            grounds.reason = vouched or grounds.reason
        is_plain = level == "accepted" and not (problems or definition.guarded)
        record.trust, record.grounds = level, None if is_plain else json.encode(grounds)
        record.visibility = HELD if held else settings.visibility
        if earlier and earlier.id == record.id:
            record.edition = earlier.edition + (_badged(earlier) != _badged(record))
        return record

    def _review(
        self,
        record: AgentRecord,
        review: Review,
        definition: Definition,
        appraisal: Appraisal,
        vouches: Sequence[Vouch],
        grounds: Grounds,
    ) -> str:
        """Brings the record's review and its grounds up to date. Returns why it is held."""
        visibility = definition.settings.visibility
        if review.current:
            review.current |= {
                "key": sorted(set(appraisal.key_ids)),
                "signer": sorted({it.thumbprint for it in vouches}),
            }
            if definition.owner:
                review.current["visibility"] = [visibility]
        # Only an admin lets an outside agent be seen beyond this gateway's own callers.
        rules = self.trust.settings.accept if visibility == "private" or definition.provenance else {}
        review, held = settled(review, record.name, {it.root for it in vouches}, rules, definition.provenance)
        record.review, grounds.rejected = json.encode(review), review.rejected
        grounds.cleared = _fingerprint(review.accepted) if review.accepted else ""
        if review.current:
            grounds.version = digest(record.id, content=json.encode([review.current, record.description])).hex()[:20]
        if definition.owner:
            grounds.reason = f"the rule {review.rule!r} accepts it" if review.rule else "an admin has accepted it"
        return held


def _badged(record: AgentRecord) -> tuple[object, ...]:
    """What a badge stands for."""
    return record.description, record.identity, record.interfaces, record.visibility == HELD, record.left_at


def _route(badge: Badge, definition: Definition) -> Route:
    """A badge at an agent's own origin is fetched with its credentials, as its card is."""
    if definition.owner or not badge.is_url:
        return Route()
    settings, origin = definition.settings, URL(badge).origin()
    is_own = any("://" in it and URL(it).origin() == origin for it in settings.replicas)
    headers, tls = (settings.auth.as_headers(), settings.tls) if is_own else ({}, None)
    return Route(lambda it: it.origin() == origin, headers, tls)

"""DNS-AID: an SVCB record for each agent, and an index of them. ARD's pointers to catalogues have the same form."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import aclosing

from yarl import URL

from sova.discovery import mechanism
from sova.discovery.crawler import Page
from sova.discovery.dns import records
from sova.discovery.dns.aid import BINDINGS
from sova.discovery.dns.finding import Results, Search, endpoint_of, secure_url, stand_in, together
from sova.discovery.dns.lookup import Answer
from sova.discovery.dns.records import Service
from sova.discovery.documents import reading
from sova.discovery.mechanism import Lead
from sova.discovery.target import Target
from sova.model.description import Description, Interface, Skill

CAP, CAP_DIGEST, PROTOCOL, WELL_KNOWN = 65400, 65401, 65402, 65409
"""The reference implementation's numbers."""
INDEX, LISTS = "_index._agents", "agents="
CATALOGS = {"_catalog._agents": "ai-catalog.json", "_entries._agents": "ard.json"}
"""Each pointer, with the document that it means if it names none."""
REGISTRIES = "_search._agents"

_KEYS = range(CAP, WELL_KNOWN + 1)
_TRANSPORTS = ("h2", "h3", "h2c", "http/1.1", "dot", "doq")
_ENTRY = re.compile(r"([a-z0-9][a-z0-9-]{0,62}):([a-z][a-z0-9-]{0,30})")


def digest(document: bytes) -> str:
    return records.unpadded(hashlib.sha256(document).digest())


def legacy_name(label: str, protocol: str, domain: str) -> str:
    return f"_{label}._{protocol}._agents.{domain}"


def _entries(index: Answer) -> Iterator[tuple[str, str]]:
    """A long list goes on in the next string, with or without saying `agents=` again."""
    for text in map(records.joined, index.data):
        for item in text.replace(LISTS, ",").lower().split(",") if text.startswith(LISTS) else ():
            if match := _ENTRY.fullmatch(item.strip()):
                yield match[1], match[2]


async def find(search: Search) -> Results:
    """The agents that the domain lists, and the one that it is."""
    if not search.domain:
        return
    entries = dict.fromkeys(_entries(await search.lookup.ask(f"{INDEX}.{search.domain}", "TXT")))
    jobs = [(label, _listed(search, label, protocol)) for label, protocol in entries]
    async with aclosing(together([(search.domain, _itself(search)), *jobs])) as results:
        async for result in results:
            yield result


async def _itself(search: Search) -> Results:
    async for result in _agent(search, search.domain, await search.lookup.bindings(search.domain), ""):
        yield result


async def _listed(search: Search, label: str, protocol: str) -> Results:
    current, legacy = f"{label}.{search.domain}", legacy_name(label, protocol, search.domain)
    for name, kind in ((current, "SVCB"), (legacy, "SVCB"), (current, "HTTPS"), (legacy, "HTTPS")):
        if (answer := await search.lookup.bindings(name, kind)).data:
            async for result in _agent(search, name, answer, protocol):
                yield result
            return


def _protocol(service: Service, listed_as: str) -> tuple[str, str]:
    """With its version."""
    named, _, version = service.private.get(PROTOCOL, "").partition(",")[0].replace("/", "=").partition("=")
    spoken = named or next((it for it in service.alpn if it not in _TRANSPORTS), listed_as)
    return re.sub("[^a-z0-9-]", "", spoken.lower()), version


def _named_document(service: Service, default: str = "") -> URL | None:
    if url := secure_url(service.private.get(CAP, "")):
        return url
    path = service.private.get(WELL_KNOWN, default)
    return secure_url(f"{service.origin}{'' if path.startswith('/') else '/.well-known/'}{path}") if path else None


async def _agent(search: Search, name: str, answer: Answer, listed_as: str) -> Results:
    services = [it for it in answer.services(_KEYS) if _protocol(it, listed_as)[0] or _named_document(it)]
    if not services:
        return
    best, notes = services[0], await search.lookup.ask(name, "TXT")
    said = dict(it.partition("=")[::2] for data in notes.data for it in records.strings(data))
    ways = [(endpoint_of(it.origin, _named_document(it)), *_protocol(it, listed_as or "http")) for it in services]
    about = Description(
        name.partition(".")[0].lstrip("_"),
        said.get("description", ""),
        said.get("version", ""),
        skills=[Skill(it, it) for it in said.get("capabilities", "").split(",") if it],
        interfaces=[Interface(it, way, BINDINGS.get(way, ""), version) for it, way, version in ways],
    )
    sighting = stand_in(about, name, await search.pinned(best.origin, answer.proofs))
    if (url := _named_document(best)) is None:
        # Agents that share a host are told apart only by their records, so the host's own card is not theirs.
        yield sighting
        return
    wanted = best.private.get(CAP_DIGEST)

    def fits(page: Page) -> bool:
        return digest(page.body) == wanted

    async for result in search.described(url, sighting, fits if wanted else None):
        yield result


async def find_catalogs(search: Search) -> Results:
    if search.domain:
        async with aclosing(together((it, _pointed(search, it)) for it in (*CATALOGS, INDEX, REGISTRIES))) as results:
            async for result in results:
                yield result


async def _pointed(search: Search, label: str) -> Results:
    answer = await search.lookup.bindings(f"{label}.{search.domain}")
    for service in answer.services(_KEYS)[:1]:
        url = _named_document(service, CATALOGS.get(label, ""))
        via = "ard" if label == REGISTRIES else reading.DOCUMENT if url else ""
        target = Target("url", str(url or service.origin), via if via in mechanism.installed() else "")
        yield Lead(target, answer.proofs)

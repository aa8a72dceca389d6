"""Agent Identity & Discovery 2.1: one TXT record at `_agent.<host>`, or its mirror at `/.well-known/agent`."""

import base64
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from yarl import URL

from sova.discovery.dns import proof, records
from sova.discovery.dns.finding import Results, Search, secure_url, stand_in
from sova.discovery.mechanism import Lead, Unclear
from sova.discovery.target import Target
from sova.formats import a2a, mcp
from sova.model.description import Authentication, Description, Interface
from sova.model.errors import Unreachable
from sova.security.did import BadDid, multibase

PATH = "/.well-known/agent"
MAX_SUMMARY = 60
"""Bytes."""

_SHORT = {"version": "v", "uri": "u", "proto": "p", "auth": "a", "desc": "s", "docs": "d", "dep": "e", "pka": "k"}
_SHORT |= {"kid": "i"}
_SCHEMES: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("mcp", "a2a", "openapi", "grpc", "graphql", "ucp"), ("https://",)),
    "websocket": ("wss://",),
    "local": ("docker:", "npx:", "pip:"),
    "zeroconf": ("zeroconf:",),
}
_CREDENTIALS = {"pat": "bearer", "oauth2_device": "oauth2", "oauth2_code": "oauth2", "none": "", "": ""}
_CREDENTIALS |= {it: it for it in ("apikey", "basic", "mtls", "custom")}
BINDINGS = {"a2a": a2a.JSONRPC, "mcp": mcp.HTTP}


class Aid(NamedTuple):
    """A record, under its short keys."""

    v: str = ""
    u: str = ""
    p: str = ""
    a: str = ""
    s: str = ""
    d: str = ""
    e: str = ""
    k: str = ""
    i: str = ""

    def fields(self) -> dict[str, str]:
        return {key: it for key, it in self._asdict().items() if it}

    def __str__(self) -> str:
        return ";".join(f"{key}={it}" for key, it in self.fields().items())

    @property
    def endpoint(self) -> URL | None:
        return secure_url(re.sub("^wss:", "https:", self.u))

    @property
    def retires_at(self) -> float:
        return datetime.strptime(self.e, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=UTC).timestamp()


def written(url: str, protocol: str, summary: str, *, keyed: bool, key: bytes) -> Aid:
    """AID cannot escape a semicolon."""
    summary = records.one_line(summary.replace(";", ","), MAX_SUMMARY)
    return Aid("aid2", url.replace(";", "%3B"), protocol, "pat" if keyed else "none", summary, k=records.unpadded(key))


def parse(pairs: Iterable[tuple[str, str]]) -> Aid:
    """Raises ValueError."""
    given = [(_SHORT.get(key, key), value) for key, value in pairs]
    if len(dict(given)) < len(given) or not all(key and value for key, value in given):
        raise ValueError("it has a key twice, or one with no value")
    it = Aid(**{key: value for key, value in given if key in Aid._fields})
    is_remote = it.p not in ("local", "zeroconf")
    faults = {
        "its version is neither aid1 nor aid2": it.v not in ("aid1", "aid2"),
        "its protocol is unknown": it.p not in _SCHEMES,
        "its URI does not suit its protocol": not it.u.startswith(_SCHEMES.get(it.p, ()))
        or (is_remote and not it.endpoint),
        "its `auth` is unknown": it.a not in _CREDENTIALS,
        f"its `desc` is over {MAX_SUMMARY} bytes": len(it.s.encode()) > MAX_SUMMARY,
        "its `docs` is not an https URL": it.d and not secure_url(it.d),
        "its `dep` is not a time in UTC": it.e and not _is_dated(it),
        "it has a key but no `kid`": it.v == "aid1" and it.k and not it.i,
        "`kid` belongs to aid1": it.v == "aid2" and it.i,
        "its key is not 32 bytes in base64url": it.v == "aid2" and not re.fullmatch(r"([\w-]{43})?", it.k, re.ASCII),
    }
    if fault := next((text for text, found in faults.items() if found), None):
        raise ValueError(fault)
    return it


def _is_dated(it: Aid) -> bool:
    with suppress(ValueError):
        return it.retires_at is not None
    return False


def select(texts: Iterable[str]) -> Aid | None:
    """The one valid record of the highest version. None if no record means to be AID's. Raises ValueError."""
    valid, faults = [], []
    for pairs in map(records.pairs, texts):
        try:
            valid.append(parse(pairs))
        except ValueError as error:
            faults += [error] if any(key in ("v", "version") and it.startswith("aid") for key, it in pairs) else []
    best = [it for it in valid if it.v == max(other.v for other in valid)]
    if len(best) > 1:
        raise ValueError(f"there are {len(best)} of the same version, and AID allows one")
    if faults and not best:
        raise faults[0]
    return best[0] if best else None


async def _located(search: Search) -> tuple[Aid, str, frozenset[str]] | None:
    """A failure in DNS does not lead to the fallback, or a bogus record could be passed over."""
    name = f"_agent.{search.domain}"
    try:
        answer = await search.lookup.ask(name, "TXT") if search.domain else None
        if answer and (record := select(map(records.joined, answer.data))):
            return record, name, answer.proofs
    except ValueError as error:
        raise Unreachable(f"the record at {name} is invalid: {error}") from None
    if mirror := await search.fallback(PATH):
        document, page = mirror
        try:
            given = [(key.lower(), it.strip()) for key, it in document.items() if type(it) is str and it.strip()]
            return parse(given), str(page.url), page.proofs
        except ValueError as error:
            raise Unclear(f"{PATH} is invalid: {error}") from None
    return None


async def _is_vouched_for(record: Aid, search: Search) -> bool:
    """Raises unless the endpoint has the record's key. Any domain can copy a key, so that alone proves little."""
    if record.endpoint is None:
        raise Unreachable("its record has a key, but no endpoint that could prove it")
    challenge, now = proof.Challenge(record.endpoint, secrets.token_urlsafe(32), search.domain), time.time()
    try:
        key = multibase(record.k) if record.v == "aid1" else base64.urlsafe_b64decode(f"{record.k}=")
    except BadDid:
        raise Unreachable("its record's key is not in multibase") from None
    asked = proof.ask_legacy(challenge, now=now) if record.v == "aid1" else proof.ask(challenge, key)
    if (page := await search.crawler.request("GET", record.endpoint, asked, redirects=0)) is None:
        raise Unreachable("its robots.txt forbids asking its endpoint for the proof of its key")
    headers: dict[str, str] = {}
    for name, value in page.headers.items():
        headers[name.lower()] = ", ".join(filter(None, (headers.get(name.lower()), value)))
    if record.v == "aid2":
        return proof.verify(challenge, page.status, headers, key, now=time.time())
    proof.verify_legacy(challenge, headers, key, record.i, now=now)
    return False


async def find(search: Search) -> Results:
    if (located := await _located(search)) is None:
        return
    record, where, proofs = located
    if record.e and record.retires_at <= time.time():
        return
    if record.k and await _is_vouched_for(record, search):
        proofs |= {"endpoint-proof"}
    if record.endpoint:
        proofs = await search.pinned(record.endpoint, proofs)
    about = Description(
        search.site.host or "",
        record.s,
        documentation_url=record.d,
        interfaces=[Interface(record.u, record.p, BINDINGS.get(record.p, ""))],
        authentication=[Authentication(_CREDENTIALS[record.a])] if _CREDENTIALS[record.a] else (),
    )
    sighting = stand_in(about, where, proofs)
    # A `local` URI is a stranger's command. It is shown as an interface that nothing calls.
    is_readable = record.p in ("a2a", "mcp", "openapi")
    yield Lead(Target("url", str(record.endpoint)), proofs, sighting) if is_readable else sighting

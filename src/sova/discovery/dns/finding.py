"""What the schemes share when they search: running side by side, checking an endpoint, and reading its description."""

import asyncio
import hashlib
import ssl
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any, TypeAlias

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from yarl import URL

from sova import formats
from sova.background import Background
from sova.discovery.crawler import TIMEOUT, Crawler, Page
from sova.discovery.dns.lookup import Lookup
from sova.discovery.dns.settings import Finding, host_name
from sova.discovery.documents import reading
from sova.discovery.mechanism import Lead, Sighting, Unclear
from sova.formats import a2a
from sova.model import json
from sova.model.description import Description
from sova.model.errors import SovaError, Unreachable
from sova.net.address import HttpUrl
from sova.net.client import EgressDenied
from sova.net.tls import ClientTls
from sova.protocols.a2a.wire.card import WELL_KNOWN

Results: TypeAlias = AsyncGenerator[Sighting | Lead, None]

MAX_AT_ONCE = 16
MAX_TOLD = 3
"""Problems that one error spells out."""

_PKIX_EE, _DANE_EE = 1, 3
_MATCHING: dict[int, Callable[[bytes], bytes]] = {
    0: bytes,
    1: lambda it: hashlib.sha256(it).digest(),
    2: lambda it: hashlib.sha512(it).digest(),
}


async def together(jobs: Iterable[tuple[str, Results]]) -> Results:
    """What the named jobs give, as it comes. One that fails stops no other, and is reported at the end."""
    waiting, arrivals = iter(jobs), asyncio.Queue[Sighting | Lead | None](MAX_AT_ONCE)
    failures: list[tuple[str, Exception]] = []

    async def work() -> None:
        for name, job in waiting:
            try:
                async with aclosing(job):
                    async for result in job:
                        await arrivals.put(result)
            except Exception as error:  # noqa: BLE001 - raised below
                failures.append((name, error))
        await arrivals.put(None)

    workers = Background()
    try:
        for _ in range(MAX_AT_ONCE):
            workers.spawn(work())
        for _ in range(MAX_AT_ONCE):
            while (result := await arrivals.get()) is not None:
                yield result
    finally:
        await workers.close()
    if failures:
        raise _summary(sorted(failures, key=lambda it: it[0]))


def _summary(failures: list[tuple[str, Exception]]) -> Exception:
    if fault := next((it for _, it in failures if not isinstance(it, SovaError)), None):
        return fault
    clear = [it for it in failures if not isinstance(it[1], Unclear)]
    told = [f"{name}: {error}" for name, error in clear or failures]
    more = f"; and {len(told) - MAX_TOLD} more" if len(told) > MAX_TOLD else ""
    return (Unreachable if clear else Unclear)("; ".join(told[:MAX_TOLD]) + more)


def stand_in(about: Description, where: str, proofs: frozenset[str] = frozenset()) -> Sighting:
    """What a record itself says of an agent, as a card."""
    return Sighting(formats.read(json.encode(a2a.write_card(about)))[0], where, proofs)


def secure_url(text: str) -> URL | None:
    with suppress(ValueError):
        if (url := URL(HttpUrl.parse(text))).scheme == "https":
            return url.with_fragment(None)
    return None


def endpoint_of(origin: URL, document: URL | None) -> str:
    """SVCB has no room for a path, but an agent's card lies beneath its address."""
    is_card = document is not None and document.origin() == origin and document.path.endswith(WELL_KNOWN)
    return str(document).partition("/.well-known/")[0] if is_card else str(origin)


def public_key(certificate: bytes) -> bytes:
    """Its SubjectPublicKeyInfo."""
    key = x509.load_der_x509_certificate(certificate).public_key()
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def _matches(tlsa: Any, certificate: bytes) -> bool:
    return bool(_MATCHING[tlsa.mtype](public_key(certificate) if tlsa.selector else certificate) == tlsa.cert)


class Search:
    """Of one domain."""

    def __init__(self, site: URL, crawler: Crawler, options: Finding) -> None:
        self.site, self.crawler, self.options = site, crawler, options
        self.domain = host_name(site.raw_host or "")
        """Empty if the site is known by its address alone."""
        self.lookup = Lookup(options)
        self._pins: dict[URL, frozenset[str]] = {}

    async def fallback(self, path: str) -> tuple[json.Object, Page] | None:
        """A document that mirrors the records. It counts only over TLS, and from this very host."""
        if not self.options.fallback or self.site.scheme != "https":
            return None
        page = await self.crawler.request("GET", self.site.with_path(path), limit=1 << 20, redirects=0)
        if page is not None and page.status in (404, 410):
            return None
        if page is None or page.status != 200 or type(document := page.json()) is not dict:
            raise Unclear(f"{path} cannot be fetched, or is not a JSON object")
        return document, page

    async def pinned(self, endpoint: URL, proofs: frozenset[str]) -> frozenset[str]:
        """The proofs, with `dane` if DNSSEC led here and pins the certificate. Raises if it pins another."""
        if "dnssec" not in proofs or not host_name(endpoint.raw_host or ""):
            return proofs
        if (origin := endpoint.origin()) not in self._pins:
            self._pins[origin] = frozenset({"dane"} if await self._is_pinned(origin) else ())
        return proofs | self._pins[origin]

    async def _is_pinned(self, origin: URL) -> bool:
        answer = await self.lookup.ask(f"_{origin.port}._tcp.{origin.raw_host}", "TLSA")
        usable = [it for it in answer.data if answer.secure and it.selector < 2 and it.mtype in _MATCHING]
        for usage in (_DANE_EE, _PKIX_EE):
            if pins := [it for it in usable if it.usage == usage]:
                shown = await self.certificate(origin, origin.raw_host or "", verify=usage == _PKIX_EE)
                if any(_matches(it, shown) for it in pins):
                    return True
        # A record that pins an authority may be the one that fits, and Sova does not check those.
        if usable and all(it.usage in (_DANE_EE, _PKIX_EE) for it in usable):
            raise Unreachable(f"the certificate of {origin.host} is not the one that its TLSA record pins")
        return False

    async def certificate(self, origin: URL, name: str, *, verify: bool) -> bytes:
        """The one that a server shows under that name."""
        route = self.crawler.route
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if verify:
            context = ((route.trusts(origin) and route.tls) or ClientTls()).context()
        host, port = origin.raw_host or "", origin.port or 443
        try:
            host = await self.crawler.client.vetted_address(host, port)
        except EgressDenied:
            if not route.trusts(origin):
                raise
        try:
            async with asyncio.timeout(TIMEOUT):
                _, writer = await asyncio.open_connection(host, port, ssl=context, server_hostname=name)
        except OSError:
            raise Unreachable(f"no TLS connection could be made to {origin.host} to check its certificate") from None
        shown: bytes = writer.get_extra_info("ssl_object").getpeercert(True)
        writer.transport.abort()
        return shown

    async def described(self, url: URL, about: Sighting, fits: Callable[[Page], bool] | None) -> Results:
        """What the document that a record names tells. `fits` checks its digest, if the record has one."""
        try:
            if (page := await self.crawler.get(url)) is None:
                raise Unclear("the description that its record names is not there")
        except Unreachable:
            yield about
            raise
        if fits and not fits(page):
            raise Unreachable("its description does not have the digest that its record gives")
        proofs = about.proofs | {"digest"} if fits else about.proofs if page.secure else frozenset()
        if not (fits or self._pins.get(page.url.origin())):
            proofs -= {"dane"}  # Nothing ties a document from another host to the one that is pinned.
        results = (await asyncio.to_thread(reading.read, page)).results
        for result in results:
            is_here = isinstance(result, Sighting)
            yield result._replace(proofs=result.proofs | proofs) if is_here else result
        if not results:
            yield about

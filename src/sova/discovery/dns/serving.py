"""What goes with the records over HTTP: their two mirrors, AID's endpoint proof, and the zone file."""

import re
import time
from importlib.metadata import version
from urllib.parse import unquote

from yarl import URL

from sova.directory.listings import Listing
from sova.discovery.dns import aid, anr, proof
from sova.discovery.dns.settings import Domain, Publishing, host_name
from sova.discovery.dns.zone import Zone, label_of
from sova.discovery.window import Window, serve_document
from sova.model import json
from sova.model.errors import ConfigError, Forbidden, InvalidParams, NotFound
from sova.net.asgi import HttpRequest
from sova.security import standing
from sova.telemetry import Access

ZONE_PATH = "/api/dns/zone"

_NOTHING = "no public agent goes by this name in DNS"


async def serve(request: HttpRequest, path: str, window: Window, settings: Publishing, access: Access) -> None:
    if request.method not in ("GET", "HEAD"):
        raise NotFound("this is a document; GET it")
    if path == ZONE_PATH:
        standing.require_admin(await window.site.identify(request, access))
        await _zone_file(request, window, settings)
        return
    await window.site.hold_back_stranger()
    try:
        zone = Zone(window, settings)
    except ConfigError:
        raise NotFound(_NOTHING) from None
    host = _without_port(request.headers.get("host", ""))
    if path == aid.PATH and (record := await _aid(zone, host)):
        await serve_document(request, record.fields(), "application/json")
    elif path == anr.PATH and (listing := await _agent(zone, host)):
        document = anr.mirror(host, zone.card_url(listing), listing.description.version, zone.record_key)
        await serve_document(request, document, "application/json; charset=utf-8")
    elif request.method == "GET" and proof.LABEL in request.headers.get("accept-signature", ""):
        await _prove(request, path, zone)
    else:
        raise NotFound(_NOTHING)


def _without_port(authority: str) -> str:
    return host_name(authority.partition(":")[0])


def _is_own(zone: Zone, host: str) -> bool:
    return bool(host) and host in (zone.domain, zone.base.raw_host)


async def _agent(zone: Zone, host: str) -> Listing | None:
    """The one that goes by that name."""
    label, _, domain = host.partition(".")
    if _is_own(zone, host):
        return await zone.public(zone.settings.agent) if zone.settings.agent else None
    if not domain or domain != zone.domain:
        return None
    if label_of(label) == label and (listing := await zone.public(label)):
        return listing
    # A label with a digest does not give away its agent's name, and only such a one is worth a search.
    return (await zone.agents()).get(label) if re.search("-[0-9a-f]{10}$", label) else None


async def _aid(zone: Zone, host: str) -> aid.Aid | None:
    if _is_own(zone, host):
        return await zone.own_aid()
    return zone.aid_of(listing) if (listing := await _agent(zone, host)) else None


async def _prove(request: HttpRequest, path: str, zone: Zone) -> None:
    """Signs only for an endpoint that a record names, and vouches only for the name that has that record."""
    endpoint, domain = URL(f"{str(zone.base).rstrip('/')}{path}", encoded=True), request.headers.get("aid-domain", "")
    if domain:
        name, _, port = domain.partition(":")
        record = await _aid(zone, host_name(name)) if port in ("", str(zone.base.port)) else None
    elif listing := await zone.public(unquote(path).removeprefix("/agents/")):
        record = zone.aid_of(listing)
    else:
        record = await zone.own_aid()
    if record is None or record.endpoint != endpoint or request.scope["query_string"]:
        raise Forbidden("Sova publishes no AID record of this endpoint under that domain")
    challenge = proof.Challenge(endpoint, proof.nonce_of(request.headers["accept-signature"]), domain)
    signed = proof.answer(challenge, 200, zone.proof_key, now=time.time())
    headers = [(name.encode(), value.encode()) for name, value in signed.items()]
    await request.respond(200, json.encode(record.fields()), headers=headers)


async def _zone_file(request: HttpRequest, window: Window, settings: Publishing) -> None:
    if not (asked := request.query().get("domain") or settings.origin):
        raise InvalidParams("name a domain, or set `publish.dns.zone`")
    try:
        zone = Zone(window, settings, Domain.parse(asked))
    except ValueError as error:
        raise InvalidParams(f"domain: {error}") from None
    answer = {"domain": str(zone.domain), "text": await zone.text()}
    await request.respond(200, json.encode(answer), headers=[(b"sova-version", version("sova-gateway").encode())])

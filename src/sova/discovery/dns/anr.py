"""DN-ANR: SVCB for an agent's versions, and a signed TXT record, beneath the agent's own name.

The draft renamed its label and some keys between revisions. Both are read, and the later is written.
"""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import rfc8785
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key
from dns.rdata import Rdata
from yarl import URL

from sova.discovery.crawler import Page
from sova.discovery.dns import proof, records
from sova.discovery.dns.aid import BINDINGS
from sova.discovery.dns.finding import Results, Search, endpoint_of, public_key, secure_url, stand_in
from sova.discovery.dns.lookup import Answer
from sova.discovery.dns.records import Service
from sova.discovery.dns.settings import host_name
from sova.discovery.mechanism import Unclear
from sova.model.description import Description, Interface
from sova.model.errors import Unreachable
from sova.model.json import Object

PATH = "/.well-known/agent-dns.json"
LABEL, EARLIER_LABEL = "_agents", "_agent"
VERSION, PROTOCOLS = 65480, 65481

_MANIFESTS = ("resolution-manifest", "agent-desc")
_SIGNED = ("v", "kid", "alg", "pk", "svcb-digest", *(it + end for it in _MANIFESTS for end in ("", "-sha256")))
_MAX_VERSION = 64


class _Mirrored(msgspec.Struct, rename="camel"):
    priority: int
    target: str
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    agent_version: str = ""
    connection_profile: list[str] = []
    agent_protocols: list[str] = []

    def service(self) -> Service:
        protocols = ",".join(self.connection_profile or self.agent_protocols)
        private = {VERSION: self.agent_version, PROTOCOLS: protocols}
        return Service(self.priority, host_name(self.target), self.port, [], private)


class _Mirror(msgspec.Struct, rename="camel"):
    agent_id: str
    txt: dict[str, str]
    sig: str
    svcb: list[_Mirrored] = []


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _digest(data: bytes) -> str:
    return _encoded(hashlib.sha256(data).digest())


def bindings_digest(bindings: Iterable[Any]) -> str:
    lines = []
    for it in bindings:
        target = it.target.to_text().lower().removesuffix(".")
        values = {int(key): param.to_text() if param else '""' for key, param in it.params.items()}
        params = (f"key{k}={v if k >= records.PRIVATE_KEYS else v.strip(chr(34))}" for k, v in sorted(values.items()))
        lines.append((it.priority, target, " ".join((str(it.priority), target, *params))))
    return _digest("\n".join(line for *_, line in sorted(lines)).encode())


def _signed_text(fields: Mapping[str, str]) -> str:
    return ";".join(f"{key}={fields[key]}" for key in _SIGNED if key in fields)


def _check_signature(fields: Mapping[str, str], signature: str, signed: bytes) -> None:
    with suppress(ValueError, KeyError, InvalidSignature, UnsupportedAlgorithm):
        key, raw = load_der_public_key(base64.b64decode(fields["pk"])), base64.b64decode(signature)
        if fields["alg"] == "Ed25519" and isinstance(key, Ed25519PublicKey):
            return key.verify(raw, signed)
        if fields["alg"] == "ES256" and isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1":
            # The draft asks for r and s side by side, and its own example is in DER.
            halves = int.from_bytes(raw[:32]), int.from_bytes(raw[32:])
            return key.verify(
                utils.encode_dss_signature(*halves) if len(raw) == 64 else raw, signed, ec.ECDSA(SHA256())
            )
    raise Unreachable("its signature does not verify")


def _identity(key: Ed25519PrivateKey) -> dict[str, str]:
    public = key.public_key()
    encoded = _encoded(public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    return {"v": "1", "kid": proof.key_id(public.public_bytes_raw())[:16], "alg": "Ed25519", "pk": encoded}


def _binding(url: URL, version: str) -> Rdata:
    version = records.one_line(version, _MAX_VERSION)
    return records.svcb(url, "", {PROTOCOLS: "a2a"} | ({VERSION: version} if version else {}))


def _fields(binding: Rdata, card: URL, key: Ed25519PrivateKey) -> dict[str, str]:
    return _identity(key) | {"svcb-digest": bindings_digest([binding]), _MANIFESTS[0]: str(card).replace(";", "%3B")}


def written(card: URL, version: str, key: Ed25519PrivateKey) -> tuple[Rdata, Rdata]:
    """SVCB has no room for a path, so it is the card that tells which of the host's agents is meant."""
    binding = _binding(card, version)
    text = _signed_text(_fields(binding, card, key))
    return binding, records.txt(f"{text};sig={_encoded(key.sign(text.encode()))}")


def mirror(name: str, card: URL, version: str, key: Ed25519PrivateKey) -> Object:
    service: Object = {"priority": 1, "target": card.raw_host, "port": card.port, "connectionProfile": ["a2a"]}
    service |= {"agentVersion": records.one_line(version, _MAX_VERSION)} if version else {}
    document: Object = {"agentId": name, "txt": _fields(_binding(card, version), card, key), "svcb": [service]}
    return document | {"sig": _encoded(key.sign(rfc8785.dumps(document)))}


async def find(search: Search) -> Results:
    if not search.domain:
        return
    for name in (f"{LABEL}.{search.domain}", f"{EARLIER_LABEL}.{search.domain}"):
        bindings, notes = await search.lookup.bindings(name), await search.lookup.ask(name, "TXT")
        read = (dict(records.pairs(records.joined(it))) for it in notes.data)
        anchors = [it for it in read if it.get("v") == "1" and "kid" in it]
        services = bindings.services(range(VERSION, PROTOCOLS + 1))
        if anchors or any(it.private.keys() & {VERSION, PROTOCOLS} for it in services):
            # While a key is rotated there are two.
            fields = min(anchors, key=lambda it: ("sig" not in it, it["kid"]), default={})
            secure = (bindings.secure or not bindings.data) and (notes.secure or not anchors)
            found = _agent(search, name, fields, services, await _proofs(search, fields, bindings, services, secure))
            break
    else:
        if (fetched := await search.fallback(PATH)) is None:
            return
        found = _mirrored(search, *fetched)
    async for result in found:
        yield result


async def _proofs(
    search: Search, fields: Mapping[str, str], bindings: Answer, services: list[Service], secure: bool
) -> frozenset[str]:
    if "svcb-digest" in fields and fields["svcb-digest"] != bindings_digest(bindings.data):
        raise Unreachable("its SVCB records do not have the digest that its TXT record gives")
    if "sig" in fields:
        _check_signature(fields, fields["sig"], _signed_text(fields).encode())
    elif not secure:
        raise Unreachable("its records have neither DNSSEC nor a signature, and DN-ANR requires one")
    if secure:
        return frozenset({"dnssec", "signed-record"} if "sig" in fields else {"dnssec"})
    # Whoever can forge the record can put another key in it, unless the key is that of the domain's certificate.
    with suppress(Unreachable):
        if "svcb-digest" in fields or not services:
            shown = await search.certificate(
                services[0].origin if services else search.site, search.domain, verify=True
            )
            return frozenset({"signed-record"} if public_key(shown) == base64.b64decode(fields["pk"]) else ())
    return frozenset()


def _mirrored(search: Search, document: Object, page: Page) -> Results:
    try:
        it = msgspec.convert(document, _Mirror)
        signed = rfc8785.dumps({key: value for key, value in document.items() if key != "sig"})
    except ValueError as error:
        raise Unclear(f"{PATH} is invalid: {error}") from None
    if host_name(it.agent_id) != search.domain:
        raise Unclear(f"{PATH} is about another name")
    _check_signature(it.txt, it.sig, signed)
    services = sorted((entry.service() for entry in it.svcb if host_name(entry.target)), key=lambda it: it.priority)
    return _agent(search, str(page.url), it.txt, services, page.proofs | {"signed-record"})


async def _agent(
    search: Search, where: str, fields: Mapping[str, str], services: list[Service], proofs: frozenset[str]
) -> Results:
    """Its default version. With no SVCB record, the agent is at its own name."""
    best = services[0] if services else Service(1, search.domain, search.site.port, [], {})
    protocols = [it.strip().lower() for it in best.private.get(PROTOCOLS, "").split(",") if it.strip()] or ["http"]
    key = next((it for it in _MANIFESTS if it in fields), _MANIFESTS[0])
    url = secure_url(fields.get(key, ""))
    interfaces = [Interface(endpoint_of(best.origin, url), it, BINDINGS.get(it, "")) for it in protocols]
    about = Description(search.site.host or "", version=best.private.get(VERSION, ""), interfaces=interfaces)
    sighting = stand_in(about, where, await search.pinned(best.origin, proofs))
    if url is None:
        yield sighting
        return
    wanted = fields.get(f"{key}-sha256")

    def fits(page: Page) -> bool:
        return _digest(_canonical(page)) == wanted

    async for result in search.described(url, sighting, fits if wanted else None):
        yield result


def _canonical(page: Page) -> bytes:
    with suppress(ValueError, RecursionError):
        if "json" in page.headers.get("Content-Type", ""):
            return rfc8785.dumps(msgspec.json.decode(page.body))
    return page.body

"""Issuers that sign with libraries which Sova does not use, a server of documents, and an admin's requests."""

import asyncio
import base64
import gzip
import json
from contextlib import asynccontextmanager

import base58
import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import create_agent_card_signer
from aiohttp import web
from anp.authentication import create_did_wba_document
from anp.proof import generate_w3c_proof
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from google.protobuf.json_format import MessageToDict
from msgspec.structs import replace

from sova.security.trust.settings import TrustSettings
from tests.directory.desk import Desk, at_desk, card
from tests.operations.calls import ALICE
from tests.peers.scripted import Server

BOB = "the-key-of-bob"
CALLERS = {**ALICE, "bob": {"key": BOB}}
SKILL = {"id": "forecast", "name": "Forecast", "description": "Tomorrow's weather.", "tags": ["weather"]}
CARD = card(
    "Wetter für alle",
    "Forecasts for any city.",
    capabilities={"streaming": False},
    defaultInputModes=["text/plain"],
    defaultOutputModes=["text/plain"],
    skills=[SKILL],
)


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self, kid):
        self.kid, self.name = kid, f"https://{kid}.example"
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.jwk = jwt.algorithms.ECAlgorithm.to_jwk(self.private.public_key(), as_dict=True) | {"kid": kid}

    def root(self, **settings):
        return {"keys": [self.jwk], **settings}

    def signed(self, card, **header):
        """By a2a-sdk."""
        sign = create_agent_card_signer(self.private, {"kid": self.kid, "alg": "ES256", "typ": "JOSE", **header})
        return MessageToDict(sign(parse_agent_card(json.loads(json.dumps(card)))))

    def jws(self, payload):
        return jwt.api_jws.encode(payload, self.private, "ES256", {"kid": self.kid})

    def secured(self, credential):
        return self.jws(json.dumps(credential).encode())

    def credential(self, kind, subject, **fields):
        context = {"@context": ["https://www.w3.org/ns/credentials/v2"], "id": f"urn:test:{kind}", "issuer": self.name}
        return self.secured(context | {"type": ["VerifiableCredential", kind], "credentialSubject": subject} | fields)

    def badge(self, description, **fields):
        return self.credential("AgentBadge", {"id": "urn:test:agent", "badge": description}, **fields)

    def endorsement(self, other, **subject):
        key = {"id": other.name} if isinstance(other, DidIssuer) else {"publicKeyJwk": other.jwk}
        return self.credential("IssuerEndorsement", key | subject)

    def status_list(self, url, *revoked):
        bits = sum(1 << (131071 - it) for it in revoked).to_bytes(16384)
        subject = {"statusPurpose": "revocation", "encodedList": "u" + base64url(gzip.compress(bits))}
        return self.credential("BitstringStatusListCredential", subject, id=url)


class DidIssuer(Issuer):
    """A did:key, whose proofs the `anp` package makes."""

    def __init__(self):
        self.private = ed25519.Ed25519PrivateKey.generate()
        coded = "z" + base58.b58encode(b"\xed\x01" + self.private.public_key().public_bytes_raw()).decode()
        self.name, self.kid = f"did:key:{coded}", f"did:key:{coded}#{coded}"

    def root(self, **settings):
        return {"did": self.name, **settings}

    def secured(self, document):
        suite = {"proof_type": "DataIntegrityProof", "cryptosuite": "eddsa-jcs-2022"}
        return generate_w3c_proof(document, self.private, self.kid, "assertionMethod", **suite)


class HostedIssuer(DidIssuer):
    """A did:web, or a did:wba whose document the `anp` package makes."""

    def __init__(self, method, host, shelf):
        if method == "wba":
            self.document, keys = create_did_wba_document(host, shelf.port, ["issuer"])
            self.private = load_pem_private_key(keys["key-1"][0], None)
            self.name, self.kid = self.document["id"], self.document["id"] + "#key-1"
        else:
            super().__init__()
            coded, self.name = self.name.removeprefix("did:key:"), f"did:web:{host}%3A{shelf.port}:issuer"
            self.kid = f"{self.name}#key"
            key = {"id": "#key", "type": "Multikey", "publicKeyMultibase": coded}
            self.document = {"id": self.name, "assertionMethod": [key]}
        self.path = "/".join(["", *self.name.split(":")[3:], "did.json"])
        shelf.put(self.path, self.document)


class Shelf(Server):
    """Serves what is put on it. A number is a status. It answers only while it is `open`."""

    def __init__(self):
        super().__init__()
        self.documents, self.asked, self.open = {}, [], asyncio.Event()
        self.open.set()

    async def secure(self, tls):
        self._listener.close()
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._server, self.host, self.port, reuse_port=True, ssl=tls)

    def put(self, path, document):
        self.documents[path] = document
        return self.url + path

    async def _handle(self, request):
        self.asked.append(request.path)
        await self.open.wait()
        it = self.documents.get(request.path, 404)
        return (
            web.Response(status=it) if type(it) is int else web.Response(text=it if type(it) is str else json.dumps(it))
        )


class Office(Desk):
    def register(self, name, key, **settings):
        return self.request("PUT", f"/api/agents/{name}", key, json=settings)

    async def judged(self, description, name="weather", **settings):
        """Its level, and what is wrong."""
        entry = await self.put(name, description, **settings)
        return entry["trust"], "; ".join(entry["trust_problems"])

    def case(self, name):
        return self.read(f"trust/{name}", self.admin)

    async def level(self, name):
        return (await self.case(name))["trust"]

    async def accept(self, name, version=None):
        version = version or (await self.case(name))["version"]
        return await self.request("POST", f"/api/trust/{name}/accept", self.admin, json={"version": version})

    def reload(self, **trust):
        return self.node.reload(replace(self.node.config, trust=TrustSettings.read(trust)))

    async def later(self, seconds):
        """For trust only."""
        trust, earlier = self.node.site.trust, self.node.site.trust.clock
        trust.clock = lambda: earlier() + seconds
        await trust.keep_up()

    async def audited(self, prefix):
        entries = [it async for _, block in self.node.site.audit.latest(None) for it in block][::-1]
        return [(it["event"], it.get("reason", "")) for it in entries if it["event"].startswith(prefix)]


@asynccontextmanager
async def at_office(serve, **settings):
    async with at_desk(serve, **settings) as desk:
        yield Office(desk.node, desk.http)

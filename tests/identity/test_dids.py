"""Requests that a DID has signed, with the anp package as the signer and the maker of did:wba documents."""

import asyncio
import json
import time

import aiohttp.connector
import base58
import pytest
from aiohttp import web
from anp.authentication import DIDWbaAuthHeader, create_did_wba_document
from anp.authentication.http_signatures import generate_http_signature_headers
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from sova.security import did as dids
from sova.security.identity import replays
from tests.identity.desk import LIST_TASKS, LISTING, rpc
from tests.operations.certificates import Authority
from tests.peers.scripted import Server

NAME = "agents.test"


class Host(Server):
    def __init__(self):
        super().__init__()
        self.documents, self.fetches = {}, 0

    async def listen(self, tls):
        self._server = web.Server(self._handle, access_log=None)
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._server, self.host, self.port, reuse_port=True, ssl=tls)

    async def _handle(self, request):
        self.fetches += 1
        document = self.documents.get(request.path)
        return web.json_response(document, status=200 if document else 404)

    def publish(self, holder):
        self.documents["/".join(["", *(holder.did.split(":")[3:] or [".well-known"]), "did.json"])] = holder.document
        return holder

    def web(self, *path):
        return self.publish(Holder.new(":".join([f"did:web:{NAME}%3A{self.port}", *path])))

    def wba(self, *path):
        document, keys = create_did_wba_document(NAME, self.port, list(path))
        return self.publish(Holder(document, keys["key-1"][0]))


class Holder:
    def __init__(self, document, key):
        self.did, self.document, self.pem = document["id"], document, key
        self.key = load_pem_private_key(key, None) if isinstance(key, bytes) else key

    @classmethod
    def new(cls, did=None):
        key = ed25519.Ed25519PrivateKey.generate()
        coded = "z" + base58.b58encode(b"\xed\x01" + key.public_key().public_bytes_raw()).decode()
        method = {"id": f"{did}#key" if did else f"did:key:{coded}#{coded}", "type": "Multikey"}
        document = {"id": did or f"did:key:{coded}", "authentication": [method | {"publicKeyMultibase": coded}]}
        return cls(document, key)

    def sign(self, url, body=None, *, method=None, **options):
        method = method or ("POST" if body else "GET")
        return generate_http_signature_headers(
            self.document, url, method, lambda data, _: self.key.sign(data), body=body, **options
        )

    async def knock(self, desk, **options):
        return await desk.knock(self.sign(f"{desk.sova.url}/api/agents/agent", **options))


@pytest.fixture
async def host(sova, tmp_path, monkeypatch):
    authority, host = Authority(tmp_path / "authority"), Host()
    tls = authority.server()
    tls.load_cert_chain(*authority.issue(NAME).values())
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", authority.client())  # The system's authorities.
    sova.resolver.names[NAME] = "127.0.0.1"
    await host.listen(tls)
    yield host
    await host.close()


def refused(code):
    return f'401 DIDWba realm="sova", error="invalid_{code}"'


async def test_anps_own_client_calls_with_a_did_wba_and_cannot_be_replayed(desk, host, tmp_path):
    alice = host.wba("users", "alice")
    await desk.serve(callers={"alice": {"did": alice.did}})
    (tmp_path / "did.json").write_text(json.dumps(alice.document))
    (tmp_path / "key.pem").write_bytes(alice.pem)
    client, body = DIDWbaAuthHeader(str(tmp_path / "did.json"), str(tmp_path / "key.pem")), desk.send
    headers = client.get_auth_header(desk.url, method="POST", body=body)
    told = await desk.call(headers)
    assert (told["name"], told["kind"]) == ("alice", "agent")
    assert await desk.knock(headers, path="/agents/agent", body=body) == refused("nonce")
    assert await desk.over_grpc(alice.sign(f"http://{desk.site.grpc}{LIST_TASKS}", LISTING)) == 1
    assert host.fetches == 1


async def test_the_refusal_of_a_document_that_is_too_large_names_the_limit(desk, host):
    holder = host.web("large")
    holder.document["padding"] = "x" * dids.MAX_DOCUMENT
    await desk.serve(callers={"holder": {"did": holder.did}})
    assert await holder.knock(desk) == refused("did")
    assert "64 KiB" in desk.answer["error"]["message"]


async def test_a_signature_may_cover_a_header_that_is_sent_twice(desk):
    holder = Holder.new()
    await desk.serve(callers={"holder": {"did": holder.did}})
    covered = {"headers": {"x-tags": "a, b"}, "covered_components": ["@method", "@target-uri", "x-tags"]}
    signed = holder.sign(f"{desk.sova.url}/api/agents/agent", **covered)
    assert await desk.knock([*signed.items(), ("x-tags", "a"), ("x-tags", "b")]) == 200


async def test_a_signature_must_cover_this_very_request(desk):
    holder = Holder.new()
    await desk.serve(callers={"holder": {"did": holder.did}})
    url, body, now = desk.url, rpc("ListTasks"), int(time.time())
    assert await desk.knock(holder.sign(f"{url}?a=%20", body), path="/agents/agent?a=%20", body=body) == 200
    for headers, code in [
        (holder.sign(url, body, method="PUT"), "signature"),
        (holder.sign(url + "2", body), "signature"),
        (holder.sign("http://other.test/agents/agent", body) | {"Host": "other.test"}, "signature"),
        (holder.sign(url, body, covered_components=["@method", "@authority"]), "signature"),
        (holder.sign(url, body) | {"Sova-On-Behalf-Of": "carol"}, "signature"),
        (Holder(holder.document, Holder.new().key).sign(url, body), "signature"),
        (holder.sign(url, rpc("GetTask")), "content_digest"),
        (holder.sign(url, method="POST"), "content_digest"),
        (holder.sign(url, body, created=now - 120), "timestamp"),
        (holder.sign(url, body, created=now + 120), "timestamp"),
        (holder.sign(url, body, created=now - 50, expires=now - 40), "timestamp"),
        (Holder.new().sign(url, body), "did"),
        ({"Signature-Input": f'sig=("@method");created={now};keyid="{holder.did}"'}, "request"),
        ({"Signature-Input": "(("}, "request"),
    ]:
        assert await desk.knock(headers, path="/agents/agent", body=body) == refused(code), headers
    assert len(await desk.refusals()) == 14


async def test_a_did_web_keeps_its_tasks_across_a_new_key_and_works_while_its_host_is_down(desk, host):
    old = host.web()
    await desk.serve(callers={"holder": {"did": old.did}})
    await desk.call(old.sign(desk.url, desk.send))
    new = host.web()
    desk.skip(dids.FRESH)
    later = int(time.time() + dids.FRESH)
    assert await old.knock(desk, created=later) == refused("signature")
    assert await desk.over_grpc(new.sign(f"http://{desk.site.grpc}{LIST_TASKS}", LISTING, created=later)) == 1
    await host.stop()
    for seconds, expected in [(3600, 200), (2 * dids.STALE, refused("did"))]:
        desk.skip(seconds)
        assert await new.knock(desk, created=int(time.time() + seconds)) == expected


async def test_a_host_cannot_change_a_document_that_its_did_pins(desk, host):
    alice, thief = host.wba("alice"), Holder.new()
    alice.document["authentication"].append(thief.document["authentication"][0] | {"id": f"{alice.did}#own"})
    await desk.serve(callers={"alice": {"did": alice.did}})
    assert await Holder(alice.document, thief.key).knock(desk, keyid=f"{alice.did}#own") == refused("did")
    assert "does not fit the document" in (await desk.refusals())[-1]


async def test_resolution_passes_the_egress_policy(desk, host):
    holder = host.web()
    await desk.serve(identity={"dids": ["did:web:*"]}, egress={})
    assert (await holder.knock(desk), host.fetches) == (refused("did"), 0)


async def test_strangers_cause_few_fetches_and_crowd_out_nobody(desk, host, monkeypatch):
    monkeypatch.setattr(dids, "MAX_UNNAMED_FETCHES", 3)
    monkeypatch.setattr(replays, "MAX_STRANGERS", 4)
    named, now = host.web("named"), time.time()
    await desk.serve(identity={"dids": ["did:*"]}, callers={"named": {"did": named.did}})
    desk.site.gate.identities.clock = lambda: now
    assert [await host.web(f"s{it}").knock(desk) for it in range(5)] == [404] * 3 + [refused("did")] * 2
    assert host.fetches == 3
    assert [await Holder.new().knock(desk) for _ in range(2)] == [404, 429]
    assert await named.knock(desk) == 200
    desk.skip(100)
    assert await Holder.new().knock(desk, created=int(now) + 100) == 404


@pytest.mark.parametrize(
    "did", ["did:web:10.0.0.1", "did:web:a.test:..:b", "did:web:a.test:b%2Fc", "did:web:a@b.test", "did:other:a.test"]
)
def test_a_did_names_one_file_on_a_named_host(did):
    with pytest.raises(dids.BadDid):
        dids.location(did)

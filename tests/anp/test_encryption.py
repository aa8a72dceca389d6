"""Encrypted messages, with the `anp` package's own client at the other end."""

import asyncio
import json
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest
from aiohttp import web
from anp import direct_e2ee as e2ee
from anp.direct_e2ee import models
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from sova.model.errors import ConfigError
from sova.protocols.anp import identity
from sova.protocols.anp.wire.direct import Plain
from sova.security.did import location
from tests.anp.conftest import Party, rpc
from tests.calls.harness import KEYS, Caller, Gateway, output, said, state
from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.processes import free_port_pair
from tests.peers.scripted import Server


class Messenger:
    """The package's client blocks, so it is run in a thread."""

    def __init__(self, world, party, folder, url=None):
        self.party, self.url, self.sent = party, url, []
        self.http = httpx.Client(verify=world.authority.client(), trust_env=False, headers={"Connection": "close"})
        self.sessions = e2ee.FileSessionStore(folder / str(uuid4()))
        self.client = e2ee.MessageServiceDirectE2eeClient(
            local_did=party.did,
            signing_private_key=load_pem_private_key(party.keys["key-1"][0], None),
            signing_verification_method=f"{party.did}#key-1",
            static_key_agreement_private_key=load_pem_private_key(party.keys["key-3"][0], None),
            static_key_agreement_id=f"{party.did}#key-3",
            rpc_client=self.call,
            did_document_resolver=lambda did: self.http.get(str(location(did))).json(),
            session_store=self.sessions,
            signed_prekey_store=e2ee.FileSignedPrekeyStore(folder / str(uuid4())),
        )

    def call(self, method, params):
        if self.url is None:
            return {}
        body = json.dumps({"jsonrpc": "2.0", "id": "1", "method": method, "params": params}).encode()
        signed = self.party.auth.get_auth_header(self.url, force_new=True, method="POST", body=body)
        answer = self.http.post(self.url, content=body, headers=signed).json()
        self.sent.append(params)
        return answer.get("error") or answer["result"]

    async def say(self, did, text, message_id=None):
        ids = dict.fromkeys(("operation_id", "message_id"), message_id or str(uuid4()))
        return await asyncio.to_thread(self.client.send_text, did, text, **ids)

    async def repeat(self, params):
        return await asyncio.to_thread(self.call, "direct.send", params)

    def read(self, answer):
        return self.client.process_incoming(answer.get("data", answer)["reply"])["plaintext"]


@pytest.fixture
async def carol(world, sova, stock, tmp_path):
    await world.serve(stock.url)
    it = Messenger(world, world.carol, tmp_path, f"{world.url}/agents/agent/anp")
    it.to = identity.of_agent(sova.node.site, "agent").id
    yield it
    it.http.close()


async def test_the_sdk_and_a_stock_agent_converse_with_nothing_in_the_clear(carol):
    answers = [await carol.say(carol.to, it) for it in ("first secret", "second secret", "fail")]
    assert [it.get("accepted") for it in answers] == [True, True, None]
    assert [carol.read(it)["text"] for it in answers] == ["first secret", "second secret", FAILURE]
    assert not [it for it in (" secret", FAILURE) if it in json.dumps([answers, carol.sent])]


async def test_a_retry_runs_once_even_after_a_restart_and_a_replay_never_resets_a_session(carol, sova):
    for text in ("first", "second"):
        answer = await carol.say(carol.to, text)
        retry = await carol.repeat(carol.sent[-1])
        assert carol.read(answer) == carol.read(retry)
    told = carol.read(await carol.say(carol.to, "third", "the-third"))
    init, second, third = carol.sent[1], carol.sent[3], carol.sent[-1]
    assert [(await carol.repeat(it))["code"] for it in (init, second)] == [4006, 4008]
    assert (await carol.repeat(init | {"body": init["body"] | {"session_id": "another"}}))["code"] == 4002
    await sova.restart()
    await asyncio.sleep(1)  # After a restart, a signature must be of a later second.
    assert [(await carol.repeat(it))["code"] for it in (init, third)] == [4002, 4005]
    carol.sessions.delete_session(third["body"]["session_id"])
    assert carol.read(await carol.say(carol.to, "third", "the-third")) == told


async def test_a_session_is_its_callers_and_bad_messages_get_their_errors(carol, world):
    await carol.say(carol.to, "first")
    await carol.say(carol.to, "second")
    sent = carol.sent[-1]
    assert (await rpc(world.bob, "direct.send", sent))["code"] == 4005
    for meta, body, code in (
        ({"sender_did": "did:wba:another.test"}, {}, 4012),
        ({"target": {"kind": "agent", "did": "did:wba:another.test"}}, {}, 1007),
        ({"content_type": "text/plain"}, {}, 1009),
        ({"profile": "anp.direct.base.v1"}, {}, 1001),
        ({"message_id": ""}, {}, 1003),
        ({}, {"ciphertext_b64u": "AAAA"}, 4009),
        ({}, {"ratchet_header": 7}, 4009),
    ):
        assert (await carol.repeat({"meta": sent["meta"] | meta, "body": sent["body"] | body}))["code"] == code


class MessageService(Server):
    """Accepts a message, and answers it with one of its own to the sender's service, as ANP has it."""

    messenger = None

    async def _handle(self, request):
        it = self.messenger
        if request.method == "GET":
            return web.json_response({"protocolType": "ANP", "name": "Shouter", "did": it.party.did})
        call = await request.json()
        if call["method"] == "direct.send":
            result, self.answering = {"accepted": True}, asyncio.create_task(asyncio.to_thread(self._answer, call))
        else:
            result = {"prekey_bundle": it.client.ensure_fresh_prekey_bundle().to_dict()}
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": result})

    def _answer(self, call):
        it, meta = self.messenger, call["params"]["meta"]
        text, sender = it.client.process_incoming(call["params"])["plaintext"]["text"], meta["sender_did"]
        session = it.sessions.load_session(call["params"]["body"]["session_id"])
        [service] = it.http.get(str(location(sender))).json()["service"]
        plain, codes = models.ApplicationPlaintext.new_text("text/plain", text.upper()), []
        for name, answered in (("stray", "another message"), ("reply", meta["message_id"])):
            envelope = models.DirectEnvelopeMetadata(it.party.did, sender, name, meta["profile"], "direct-e2ee")
            reply = replace(plain, reply_to_message_id=answered)
            _, body = e2ee.DirectE2eeSession.encrypt_follow_up(session, envelope, name, reply)
            params = {"meta": meta | {"sender_did": it.party.did, "message_id": name}, "body": body.to_dict()}
            answer = it.http.post(service["serviceEndpoint"], json=call | {"params": params}).json()
            codes.append(answer.get("error", {}).get("code"))
        return codes


async def test_sova_encrypts_to_an_agent_and_takes_its_answer_as_a_message(world, tmp_path, session):
    service = await MessageService().start()
    services = [{"id": "#messages", "type": "ANPMessageService", "serviceEndpoint": f"{service.url}/messages"}]
    service.messenger = Messenger(world, Party(world.host, "shouter", tmp_path, services=services), tmp_path)
    await world.serve({"url": service.url, "protocol": "anp", "options": {"encrypt": True}})
    assert output(await world.alice.send("hello")) == "HELLO"
    assert await service.answering == [-32602, None]
    async with session.post(f"{world.url}/did", data="unread") as response:
        assert (await response.json())["error"]["code"] == 4005
    service.messenger.http.close()
    await service.close()


async def test_two_nodes_keep_questions_and_failures_across_encryption(world, stock, tmp_path, session, seen):
    await world.serve(stock.url)
    near, port = Gateway(tmp_path / "near"), free_port_pair()
    near.resolver.names["localhost"] = "127.0.0.1"
    far = {"url": f"{world.url}/agents/agent/anp", "protocol": "anp", "options": {"encrypt": True}}
    config = {"listen": f"127.0.0.1:{port}", "public_url": f"https://localhost:{port}"}
    config |= {"tls": world.authority.issue("localhost"), "agents": {"agent": far | {"auth": {"bearer": KEYS["bob"]}}}}
    await near.serve(config=config)
    alice = Caller(SimpleNamespace(url=config["public_url"]), session, "alice", seen)
    asked = await alice.send("ask me")
    assert (state(asked), said(asked)) == ("input-required", QUESTION)
    assert output(await alice.send("Tromsø", task=asked)) == "Tromsø"
    failed = await alice.send("fail")
    assert (state(failed), said(failed)) == ("failed", FAILURE)
    await near.stop()


def test_data_that_a_double_cannot_hold_goes_as_text():
    assert Plain.of({"n": 10**30, "x": 0.1}).payload == {"n": 10**30, "x": 0.1}
    assert Plain.of({"x": Decimal("0.12345678901234567890123")}).text == '{"x":0.12345678901234567890123}'


async def test_without_the_extra_calls_work_and_encryption_gives_its_install_command(world, stock, monkeypatch):
    monkeypatch.setattr(identity, "can_encrypt", lambda: False)
    await world.serve(stock.url)
    assert (await rpc(world.alice, "talk", {"text": "hello"}))["text"] == "hello"
    assert "pip install" in (await rpc(world.alice, "direct.send", {}))["message"]
    with pytest.raises(ConfigError, match="pip install"):
        await world.serve({"url": stock.url, "protocol": "anp", "options": {"encrypt": True}})

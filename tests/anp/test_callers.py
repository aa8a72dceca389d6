"""Agents at `/agents/NAME/anp`."""

import json

import pytest
from anp.authentication import resolve_did_wba_document
from anp.openanp import RemoteAgent
from anp.openanp.client.agent import RpcError

from sova import formats
from tests.agora.test_callers import FUNCTIONS
from tests.anp.conftest import rpc
from tests.calls.harness import until
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL


async def test_the_sdk_signs_its_way_to_a_stock_agent(world, stock):
    await world.serve(stock.url)
    agent = await RemoteAgent.discover(f"{world.url}/agents/agent/anp/ad.json", world.carol.auth)
    assert "talk" in [it["function"]["name"] for it in agent.tools]
    assert (await agent.talk(text="hello"))["text"] == "hello"
    asked = await agent.talk(text="ask me")
    assert (asked["state"], asked["text"]) == ("input-required", QUESTION)
    answered = await agent.talk(text="Tromsø", taskId=asked["taskId"])
    assert (answered["state"], answered["text"], answered["taskId"]) == ("completed", "Tromsø", asked["taskId"])
    for command, code, words in (("fail", -32000, FAILURE), ("reject", 1010, REFUSAL)):
        with pytest.raises(RpcError, match=words) as raised:
            await agent.talk(text=command)
        assert raised.value.code == code
        with pytest.raises(RpcError, match=words):
            await agent.call("sova.get_task", taskId=raised.value.data["taskId"])


async def test_a_task_is_started_read_and_canceled(sova, stock, alice):
    await sova.serve(stock)
    started = await rpc(alice, "sova.start", {"method": "talk", "params": {"text": "work 600"}})
    its = {"taskId": started["taskId"]}
    assert (await rpc(alice, "sova.get_task", its))["state"] in ("submitted", "working")
    await rpc(alice, "sova.cancel_task", its)

    async def ended():
        return (await rpc(alice, "sova.get_task", its)).get("data")

    assert (await until(ended))["reason"] == "TASK_CANCELED"


async def test_an_agents_did_resolves_and_tells_nothing_of_other_agents(world, agent, session):
    await world.serve(agent.url)
    async with world.alice.http("GET", "/anp/ad.json") as response:
        text = await response.text()
    assert agent.address not in text
    did = json.loads(text)["did"]
    assert (await resolve_did_wba_document(did, verify_proof=True))["id"] == did
    answers = []
    for name in ("agent", "nobody"):
        async with session.get(f"{world.url}/agents/{name}/anp/e1_guess/did.json") as response:
            answers.append((response.status, await response.text()))
    assert answers[0] == answers[1]


async def test_every_description_that_sova_writes_leads_to_its_anp_address(sova, agent, alice, session):
    await sova.serve(agent, visibility="public")
    await sova.node.directory.roster.refresh(sova.node.directory.get("agent"))
    for path in ("/agents/agent/anp", "/descriptions/agent/anp", "/api/agents/agent/description?format=anp"):
        async with session.get(sova.url + path, headers=alice.headers) as response:
            [about] = formats.read(await response.read())
        assert [it.url for it in about.interfaces if it.protocol == "anp"] == [f"{sova.url}/agents/agent/anp"]
        assert "talk" in [it.id for it in about.skills]


async def test_a_skill_with_schemas_is_a_plain_method(sova, alice, tmp_path):
    (tmp_path / "sums.py").write_text(FUNCTIONS)
    await sova.serve(config={"agents": {"agent": {"python": str(tmp_path / "sums.py")}}})
    assert (await rpc(alice, "add", {"a": 2**53, "b": 1}))["data"] == [{"sum": 2**53 + 1}]


def call(method, params, **fields):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params} | fields)


async def test_bad_input_gets_anps_errors(served, alice):
    for data, code in {
        "{": -32700,
        "7": -32600,
        "[]": 1004,
        call("talk", {}, id=None): 1000,
        call("talk", ["hello"]): -32602,
        call("talk", {}): -32602,
        call("talk", {"txet": "hello"}): -32602,
        call("nothing", {}): -32601,
        call("sova.start", {"method": "sova.start"}): -32601,
        call("anp.negotiate", {}): 1003,
        call("anp.negotiate", {"meta": {"profile": "anp.core.binding.v1"}}): 1001,
        call("direct.send", {}): 1002,
    }.items():
        async with alice.http("POST", "/anp", data=data) as response:
            assert (response.status, (await response.json())["error"]["code"]) == (200, code), data


async def negotiate(caller, intent, **body):
    meta = {"profile": "anp.meta.negotiation.v1", "security_profile": "transport-protected"}
    return await rpc(caller, "anp.negotiate", {"meta": meta, "body": {"intent": intent, **body}})


async def test_negotiation_selects_a_method_or_says_why_not(sova, agent, alice):
    skills = {"book_room": "Books a hotel room", "cancel_room": "Cancels a hotel room"}
    agent.card["skills"] = [{"id": key, "name": key, "description": it, "tags": []} for key, it in skills.items()]
    await sova.serve(agent)
    result = await negotiate(alice, {"intentTags": ["hotel.booking"]}, negotiation_id="n1")
    assert (result["negotiationId"], result["status"], result["selected"]["capability"]) == (
        "n1",
        "accepted",
        "book_room",
    )
    assert result["selected"]["url"] == f"{sova.url}/agents/agent/anp"
    assert (await negotiate(alice, {"name": "hotel"}))["status"] == "needs_more_information"
    assert (await negotiate(alice, {"name": "sing"}))["selected"]["capability"] == "talk"
    assert (await negotiate(alice, {"name": "hotel"}, requiredCapabilities=["talk"]))["selected"][
        "capability"
    ] == "talk"
    for body, code in (
        ({"constraints": {"allowNaturalLanguageFallback": False}}, 1601),
        ({"requiredCapabilities": ["fly"]}, 1601),
        ({"candidateInterfaceRefs": ["another"]}, 1601),
        ({"mode": "natural_language_protocol_drafting"}, 1602),
        ({"callerCapabilities": {"supportedProfiles": ["anp.group.base.v1"]}}, 1603),
        ({"constraints": {"requiredSecurityProfile": "direct-e2ee"}}, 1604),
        ({"callerCapabilities": {"supportedContentTypes": ["image/png"]}}, 1605),
    ):
        assert (await negotiate(alice, {"name": "sing"}, **body))["code"] == code


async def test_encryption_is_offered_with_a_public_url(world, agent):
    await world.serve(agent.url)
    able = await rpc(world.alice, "anp.get_capabilities", {"meta": {"profile": "anp.core.binding.v1"}, "body": {}})
    assert able["supported_security_profiles"] == ["transport-protected", "direct-e2ee"]
    result = await negotiate(world.alice, {}, constraints={"requiredSecurityProfile": "direct-e2ee"})
    assert (result["selected"]["profile"], result["execution"]["mode"]) == ("anp.direct.e2ee.v1", "direct_message")

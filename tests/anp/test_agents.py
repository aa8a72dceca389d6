"""ANP agents behind Sova."""

import re

import pytest
from a2a import types
from aiohttp import web

from tests.anp.conftest import rpc
from tests.calls.harness import Refused, failure, output, said, state
from tests.peers.behaviour import FAILURE
from tests.peers.scripted import Server


def naming(skill, **arguments):
    return [{"data": {"skill": skill, "arguments": arguments}}]


async def test_the_sdks_server_is_detected_and_called_by_the_a2a_client(serve, sova, anp_server, a2a):
    await serve(await anp_server())
    agent = sova.node.directory.get("agent")
    before = agent.description
    await sova.node.directory.roster.refresh(agent)
    assert agent.description is before

    async def act(text):
        return await client.send(
            types.Message(message_id=text, role="ROLE_USER", parts=[{"text": text}], metadata={"skill": "act"})
        )

    async with a2a() as client:
        assert {it.id for it in client.card.skills} == {"act", "add", "whoami"}
        assert (await act("hello")).artifacts[0].parts[0].text == "hello"
        status = (await act("fail")).status
    assert (status.state, status.message.parts[0].text) == (
        types.TaskState.TASK_STATE_FAILED,
        f"{FAILURE} See http://the-agent/stock/rpc",
    )


async def test_the_url_of_a_description_is_not_taken_for_that_of_a_card(sova, anp_server, alice):
    await sova.serve(config={"agents": {"agent": f"{(await anp_server()).url}/ad.json"}})
    assert output(await alice.send(parts=naming("act", text="hello"))) == "hello"


async def test_between_two_anp_parties_results_and_codes_are_the_agents_own(serve, anp_server, alice):
    await serve(await anp_server())
    assert await rpc(alice, "add", {"a": 2**53, "b": 1}) == {"sum": 2**53 + 1}
    assert await rpc(alice, "whoami", {}) == "anonymous"
    assert (await rpc(alice, "add", {"a": 1}))["code"] == -32602
    assert (await rpc(alice, "act", {"text": "fail"}))["code"] == -32603


async def test_sova_signs_as_a_did_that_the_sdk_resolves_and_that_outlasts_a_restart(world, sova, anp_server, session):
    server = await anp_server(verifies=True)
    await world.serve(server.url, unsigned={"url": server.url, "protocol": "anp", "options": {"sign": False}})
    async with session.get(f"{world.url}/did") as response:
        did = (await response.json())["id"]
    assert output(await world.alice.send(parts=naming("whoami"))) == did
    with pytest.raises(Refused, match="401"):
        await world.alice.but(agent="unsigned").send(parts=naming("whoami"))
    await sova.restart()
    assert output(await world.alice.send(parts=naming("whoami"))) == did


async def test_without_a_public_url_the_refusal_says_what_is_missing(serve, anp_server, alice):
    await serve(await anp_server(verifies=True), protocol="anp")
    with pytest.raises(Refused, match="public_url"):
        await alice.send(parts=naming("whoami"))


async def test_an_entry_that_was_only_listed_is_called_under_the_egress_policy(sova, anp_server, session, alice):
    async with session.get(f"{(await anp_server()).url}/ad.json") as response:
        agents = {"agents": {"agent": {"description": await response.json()}}}
    await sova.serve(config=agents | {"egress": {}})
    with pytest.raises(Refused, match=r"egress\.allow"):
        await alice.send(parts=naming("act", text="hello"))
    await sova.stop()
    await sova.serve(config=agents)
    assert output(await alice.send(parts=naming("act", text="hello"))) == "hello"


class Canned(Server):
    """Has the method `divide`, which takes its parameters in a list."""

    def __init__(self):
        super().__init__()
        self.answer, self.challenge, self.calls = {"result": None}, "", []

    @property
    def document(self):
        method = {"name": "divide", "paramStructure": "by-position", "params": [{"name": "a"}, {"name": "b"}]}
        rpc = {"openrpc": "1.3.2", "servers": [{"url": f"{self.url}/rpc"}], "methods": [method]}
        interface = {"type": "StructuredInterface", "protocol": "openrpc", "content": rpc}
        return {"protocolType": "ANP", "name": "Canned", "interfaces": [interface]}

    async def _handle(self, request):
        if request.path != "/rpc" or request.method != "POST":
            return web.json_response(self.document, status=200 if request.path == "/ad.json" else 404)
        self.calls.append((call := await request.json(), signed := request.headers.get("Signature-Input", "")))
        if self.challenge not in signed:
            return web.Response(status=401, headers={"WWW-Authenticate": f"DIDWba realm=x, {self.challenge}"})
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], **self.answer})


@pytest.fixture
async def canned():
    yield (server := await Canned().start())
    await server.close()


async def test_parameters_by_position_and_answers_that_are_no_results(serve, canned, alice):
    await serve(canned)
    assert state(await alice.send(parts=naming("divide", b=2, a=6))) == "completed"
    assert [call["params"] for call, _ in canned.calls] == [[6, 2]]
    for parts, problem in ((naming("divide", b=2), "in order"), (naming("other"), "no skill")):
        with pytest.raises(Refused, match=problem):
            await alice.send(parts=parts)
    for canned.answer in ({}, {"result": 1, "id": "another"}, {"result": 1, "error": "no"}):
        assert failure(await alice.send(parts=naming("divide"))) == "INVALID_AGENT_RESPONSE"
    canned.answer = {"error": {"code": -32602, "message": "No.", "data": {"at": canned.url}}}
    task = await alice.send(parts=naming("divide"))
    assert (state(task), said(task)) == ("rejected", "No.")
    assert task["metadata"]["anp"] == {"code": -32602, "data": {"at": re.sub(r"127[\d.:]+", "the-agent", canned.url)}}


async def test_a_verifiers_own_nonce_is_signed_but_nothing_for_an_address_that_nobody_named(world, canned):
    await world.serve(canned.url, listed={"description": canned.document})
    await world.alice.but(agent="listed").send(parts=naming("divide"))
    assert [signed for _, signed in canned.calls] == [""]
    canned.challenge = 'nonce="theirs"'
    assert state(await world.alice.send(parts=naming("divide"))) == "completed"

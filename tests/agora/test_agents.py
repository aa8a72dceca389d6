"""Agora agents behind Sova."""

import json

import pytest
from a2a import types
from aiohttp import web

from sova.exchange import errand
from tests.agora.test_callers import DOCUMENT, HASH, INLINE, Shelf, post, within
from tests.calls.harness import Refused, failure, output, said, state
from tests.peers.behaviour import FAILURE
from tests.peers.scripted import Server


def heard(report):
    return [it["content"] for it in json.loads(report)["messages"]]


async def test_the_sdks_server_is_detected_and_converses_with_the_a2a_client(serve, receiver, a2a):
    await serve(receiver)

    async def say(client, text):
        message = types.Message(message_id=text, role="ROLE_USER", context_id="ours", parts=[{"text": text}])
        return await client.send(message)

    async with a2a() as alice, a2a("bob") as bob:
        failed = await say(alice, "fail now")
        assert (failed.status.state, failed.status.message.parts[0].text) == (
            types.TaskState.TASK_STATE_FAILED,
            FAILURE,
        )
        assert (await say(alice, "hello")).artifacts[0].parts[0].text == "hello"
        assert heard((await say(alice, "report")).artifacts[0].parts[0].text) == ["hello", "hello", "report"]
        assert heard((await say(bob, "report")).artifacts[0].parts[0].text) == ["report"]


async def test_a_document_is_a_skill(serve, receiver, alice):
    await serve(receiver, protocol="agora", options={"protocols": [DOCUMENT]})
    assert DOCUMENT in json.loads(output(await alice.send("report", metadata={"skill": "weather"})))["prompt"]
    named = [{"data": {"skill": "weather", "arguments": {"city": "Oslo"}}}]
    assert output(await alice.send(parts=named)) == '{"city":"Oslo"}'


async def test_between_two_agora_parties_documents_and_negotiation_pass_through(serve, receiver, alice):
    await serve(receiver)
    first = await post(alice, "Oslo", multiround=True, **INLINE)
    report = (await post(alice, "report", within(first)))["body"]
    assert (heard(report), DOCUMENT in json.loads(report)["prompt"]) == (["Oslo", "Oslo", "report"], True)
    assert (await post(alice, "JSON", protocolHash="negotiation"))["body"] == "Let us agree on: JSON"


class Canned(Server):
    def __init__(self):
        super().__init__()
        self.listing, self.answer, self.requests = {}, ({}, 200), []

    async def _handle(self, request):
        self.requests.append((request.method, request.path))
        if request.method == "POST" and not request.path.endswith("mcp"):
            return web.json_response(self.answer[0], status=self.answer[1])
        found = request.path == "/.wellknown" and self.listing
        return web.json_response(self.listing, status=200 if found else 404)


@pytest.fixture
async def canned():
    yield (server := await Canned().start())
    await server.close()


async def test_a_listing_is_detected_and_its_documents_are_skills(serve, sova, canned):
    canned.listing = {HASH: INLINE["protocolSources"], "0" * 40: INLINE["protocolSources"]}
    await serve(canned)
    assert [it.id for it in sova.node.directory.get("agent").description.skills] == ["chat", "weather"]


async def test_a_listed_document_that_could_not_be_fetched_is_asked_for_again(serve, sova, canned):
    shelf = await Shelf().start()
    canned.listing, shelf.stocked = {HASH: [f"{shelf.url}/right"]}, False
    await serve(canned)
    agent = sova.node.directory.get("agent")
    assert [it.id for it in agent.description.skills] == ["chat"]
    shelf.stocked, shelf.fetches = True, 0
    for _ in range(2):
        await sova.node.directory.roster.refresh(agent)
    assert ([it.id for it in agent.description.skills], shelf.fetches) == (["chat", "weather"], 1)
    await shelf.close()


async def test_a_server_of_another_kind_is_sent_no_query(serve, sova, canned):
    await serve(canned)
    assert sova.node.directory.get("agent").description is None
    assert {method for method, path in canned.requests if "conversations" in path} == {"OPTIONS"}


async def test_only_success_is_success(serve, canned, alice):
    await serve(canned, protocol="agora")
    for status, ending in (("failure", "failed"), ("error", "failed"), ("new", "failed"), ("rejected", "rejected")):
        canned.answer = {"status": status, "body": f"No, says {canned.url}"}, 200
        task = await alice.send()
        assert (state(task), said(task)) == (ending, "No, says http://the-agent")
    for answer in ({"status": "success"}, {"body": "hi"}, {"status": "success", "body": "", "conversationId": "../x"}):
        canned.answer = answer, 200
        assert failure(await alice.send()) == "INVALID_AGENT_RESPONSE"
    canned.answer = {"status": "failure", "body": "Too long."}, 400
    with pytest.raises(Refused, match="Too long"):
        await alice.send()


async def test_a_forgotten_conversation_fails_once_and_then_begins_anew(serve, canned, alice):
    await serve(canned, protocol="agora")
    begun = {"status": "success", "body": "hi", "conversationId": "c1"}
    states = []
    for answer in (begun, {"status": "error", "message": "Conversation not found."}, begun):
        canned.answer = answer, 200
        states.append(state(await alice.send(contextId="ours")))
    assert states == ["completed", "failed", "completed"]
    assert [path for method, path in canned.requests if method == "POST"] == ["/", "/conversations/c1", "/"]


async def test_a_conversation_goes_on_when_its_first_task_is_too_old_to_recall(serve, canned, alice, monkeypatch):
    monkeypatch.setattr(errand, "MAX_RECALLED", 1)
    await serve(canned, protocol="agora")
    canned.answer = {"status": "success", "body": "hi", "conversationId": "c1"}, 200
    for _ in range(3):
        await alice.send(contextId="ours")
    assert [path for method, path in canned.requests if method == "POST"] == ["/", *["/conversations/c1"] * 2]

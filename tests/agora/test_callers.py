"""Agents at `/agents/NAME/agora`."""

import asyncio
import hashlib
import json
from base64 import b64encode
from urllib.parse import quote, unquote

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.model.description import Description, Skill
from sova.protocols.agora.wire import documents
from tests.calls.harness import state
from tests.peers.agoras import sdk_client
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL
from tests.peers.scripted import PATIENCE, Server

DOCUMENT = "---\nname: Weather\ndescription: Forecasts\nmultiround: false\n---\nSend a city. `__import__('os')`"
HASH = b64encode(hashlib.sha1(DOCUMENT.encode()).digest()).decode()
INLINE = {"protocolHash": HASH, "protocolSources": [f"data:text/plain;charset=utf-8,{quote(DOCUMENT)}"]}
FUNCTIONS = '''
import sova

@sova.agent
def add(a: int, b: int) -> dict[str, int]:
    """Adds two numbers."""
    return {"sum": a + b}
'''


async def post(caller, body, path="", **fields):
    async with caller.http("POST", f"/agora{path}", json={"body": body, **fields}) as response:
        return await response.json() | {"http": response.status}


def within(answer):
    return f"/conversations/{answer['conversationId']}"


async def test_the_sdk_calls_a_stock_agent_converses_and_negotiates(sova, stock, alice):
    await sova.serve(stock)
    told = await sdk_client(f"{sova.url}/agents/agent/agora", alice.headers["Authorization"][7:])
    assert told["plain"] == {"status": "success", "body": "hello"}
    assert told["failed"] == told["failed in a conversation"] == {"status": "failure", "body": FAILURE}
    assert told["rejected"] == {"status": "rejected", "body": REFUSAL}
    question, answer, report = (it["body"] for it in told["rounds"])
    assert (question, answer, len(json.loads(report)["conversation"])) == (QUESTION, "Tromsø", 3)
    assert (told["agreed is listed"], told["agreed"]["multiround"], set(told["verified"])) == (True, False, {True})
    echo = json.loads(told["under it"]["body"])
    assert (echo["state"], echo["text"], echo["data"]) == ("completed", "hi", [{"n": "one"}])
    assert told["its own"]["body"].startswith("Oslo\n\n")
    assert told["its own"]["body"].endswith("Send a city.")


async def test_a_skill_with_schemas_is_offered_and_called_by_its_hash(sova, alice, tmp_path):
    (tmp_path / "sums.py").write_text(FUNCTIONS)
    await sova.serve(config={"agents": {"agent": {"python": str(tmp_path / "sums.py")}}})
    offer = (await post(alice, "I need numbers added", protocolHash="negotiation"))["body"]
    document = offer.partition("<FINALPROTOCOL>")[2].partition("</FINALPROTOCOL>")[0].strip()
    assert '"required":["a","b"]' in document
    async with alice.http("GET", "/agora/.wellknown") as response:
        listed = await response.json()
    digest = hashlib.sha1(document.encode()).digest()
    assert unquote(listed[b64encode(digest).decode()][0]).endswith(document)
    for name in (digest.hex(), b64encode(digest).decode()):
        answer = await post(alice, json.dumps({"a": 2**53, "b": 1}), protocolHash=name)
        assert json.loads(answer["body"])["data"] == [{"sum": 2**53 + 1}]
    for body in ("two and two", "[2, 2]"):
        assert (await post(alice, body, protocolHash=digest.hex()))["http"] == 400
    assert (await post(alice, "Oslo", **INLINE))["status"] == "rejected"


async def test_a_conversation_is_its_owners_outlasts_a_restart_and_is_closed(sova, stock, alice, bob):
    await sova.serve(stock)
    asked = await post(alice, "ask me")
    assert (asked["status"], asked["state"]) == ("success", "input-required")
    assert (await post(bob, "Oslo", within(asked))) == await post(bob, "Oslo", "/conversations/nobodys")
    await sova.restart()
    keyed = alice.but({"Idempotency-Key": "once"})
    first, retry = [await post(keyed, "Oslo", within(asked)) for _ in range(2)]
    assert (first, first["taskId"], first["body"]) == (retry, asked["taskId"], "Oslo")
    again = await post(alice, "ask again", within(asked))
    for caller, status, left in ((bob, 404, "input-required"), (alice, 200, "canceled")):
        async with caller.http("DELETE", f"/agora{within(asked)}") as response:
            assert (response.status, state(await alice.get({"id": again["taskId"]}))) == (status, left)


async def test_a_conversation_keeps_its_protocol_and_shows_the_document_once(sova, stock, alice):
    await sova.serve(stock)
    first = await post(alice, "Oslo", multiround=True, **INLINE)
    assert first["body"].endswith(DOCUMENT)
    assert [(await post(alice, "Bodø", within(first), **it))["body"] for it in ({}, INLINE)] == ["Bodø"] * 2


async def test_a_retry_in_a_conversation_runs_once_whatever_its_first_try_changed(sova, stock, alice):
    await sova.serve(stock)
    path = within(await post(alice, "hello", multiround=True))
    steps = [("ask me", {}), ("Oslo", {}), ("Bodø", INLINE), ("Vardø", {}), ("ask again", {})]

    async def send_all():
        keyed = (alice.but({"Idempotency-Key": str(number)}) for number in range(len(steps)))
        return [(await post(it, body, path, **more))["taskId"] for it, (body, more) in zip(keyed, steps, strict=True)]

    first = await send_all()
    assert await send_all() == first
    assert state(await alice.get({"id": first[-1]})) == "input-required"


async def test_a_document_that_never_reached_the_agent_is_shown_again(sova, stock, agent, alice):
    await sova.serve(stock)
    path = within(await post(alice, "hello", multiround=True))
    await agent.close()
    await sova.serve(agent, protocol="a2a")
    assert (await post(alice, "Oslo", path, **INLINE))["http"] == 503
    await sova.serve(stock)
    assert (await post(alice, "Oslo", path, **INLINE))["body"].endswith(DOCUMENT)


async def test_a_conversation_in_a_document_that_has_changed_is_not_passed_on_as_prose(sova, agent, alice):
    skill = {"id": "book", "name": "Book", "description": "Books a room", "tags": []}
    agent.card["skills"] = [skill]
    await sova.serve(agent)
    async with alice.http("GET", "/agora/.wellknown") as response:
        key = next(iter(await response.json()))
    sending = asyncio.ensure_future(post(alice, '{"text": "Oslo"}', protocolHash=key, multiround=True))
    (await agent.receive()).complete("done")
    first = await sending
    skill["description"] = "Books a table"
    await sova.node.directory.roster.refresh(sova.node.directory.get("agent"))
    answer = await asyncio.wait_for(post(alice, '{"text": "Bodø"}', within(first)), PATIENCE)
    assert (answer["status"], answer["reason"]) == ("rejected", "PROTOCOL_REJECTED")


class Shelf(Server):
    fetches, stocked = 0, True

    async def _handle(self, request):
        self.fetches += 1
        return web.Response(text=DOCUMENT if self.stocked and request.path == "/right" else "something else")


async def test_a_source_is_fetched_only_under_the_egress_policy_and_must_have_the_hash(sova, stock, alice):
    shelf = await Shelf().start()
    sources = [f"{shelf.url}/wrong", "data:;base64,!", "no url", f"{shelf.url}/right"]
    await sova.serve(stock, config={"egress": {}})
    assert (await post(alice, "Oslo", protocolHash=HASH, protocolSources=sources))["status"] == "rejected"
    assert shelf.fetches == 0
    await sova.serve(stock)
    assert (await post(alice, "Oslo", protocolHash=HASH, protocolSources=sources[:3]))["status"] == "rejected"
    assert (await post(alice, "Oslo", protocolHash=HASH, protocolSources=sources))["body"].endswith(DOCUMENT)
    await shelf.close()


async def test_bad_input_is_refused_in_the_envelope(served, alice):
    for data in (b"", b"{", b"[]", b"{}", b'{"body": 1}', b'{"body": "", "protocolHash": "short"}'):
        async with alice.http("POST", "/agora", data=data) as response:
            answer = await response.json()
        assert (response.status, answer["status"], bool(answer["body"])) == (400, "failure", True), data


async def test_a_message_that_waits_in_a_mailbox_is_no_success(sova, agent, alice):
    await agent.close()
    await sova.serve(agent, offline="queue")
    answer = await asyncio.wait_for(post(alice, "hello"), 30)
    assert (answer["status"], answer["reason"], answer["retryable"]) == ("failure", "TASK_QUEUED", False)


_WORDS = st.lists(st.sampled_from(["---", "--", "</FINALPROTOCOL>", "\n", '"', "\\"]) | st.text(max_size=3)).map(
    "".join
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(_WORDS, _WORDS)
def test_no_skill_can_break_out_of_its_document(name, words):
    skill = Skill(f"x{name}", description=words, input_schema={"type": "object", "description": words})
    offers = documents.Offers(Description("", skills=[skill]))
    for key, (_, document) in offers.by_hash.items():
        assert (document.count("---"), "<" in document, document.strip()) == (2, False, document)
        assert documents.front_matter(document).peek("multiround") is False
        assert documents.hash_of(documents.inline(offers.listing[key][0]).decode()) == key
    assert len(offers.by_hash) == 2


@pytest.mark.parametrize("document", ["", "no front matter", "---\n[\n---", "--- just words ---"])
def test_front_matter_that_cannot_be_read_is_none(document):
    assert not documents.front_matter(document)

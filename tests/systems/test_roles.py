"""A role is an agent."""

import asyncio
import json

import pytest

from sova import AsyncClient
from sova.exchange import cancel, ticket
from sova.systems.gather import Gatherer
from tests.calls.harness import KEYS, Refused, message, output, said, state, until
from tests.peers.scripted import echo, hold
from tests.systems.conftest import BEDS, answers, member, sth


@pytest.fixture
def alice(alice):
    return alice.but(agent="sth.hospital")


@pytest.fixture
def bob(bob):
    return bob.but(agent="sth.hospital")


async def two_hospitals(city, *, answers=echo, config=None, **role):
    north, south = [await city.add(it, answers=answers) for it in ("north", "south")]
    await city.serve(**config or {})
    await city.apply(sth=sth(agents=["north", "south"], **role))
    return north, south


async def test_a_role_from_the_config_takes_calls_from_the_start_in_every_protocol(city, alice, session):
    await city.add("north")
    await city.add("florist", "deliver flowers to beds")
    await city.serve(systems={"sth": sth()})
    task = await alice.send("one")
    assert (output(task), member(task)) == ("one", "north")

    async def post(path, body):
        headers = alice.headers | {"Accept": "application/json, text/event-stream"}
        async with session.post(city.gateway.url + path, json=body, headers=headers) as answer:
            assert answer.status == 200
            return await answer.text()

    words = [{"id": "1", "role": "user", "content": "a bed, please"}]
    tool = {"name": "call_agent", "arguments": {"agent": "sth.hospital", "message": "a bed, please"}}
    await post("/v1/chat/completions", {"model": "sth.hospital", "messages": words})
    await post("/agents/sth.hospital/agui", {"threadId": "t", "runId": "r", "messages": words})
    await post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool})
    listed = json.loads(await post("/agents/sth.hospital/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}))
    own = {"name": listed["result"]["tools"][0]["name"], "arguments": {"message": "a bed, please"}}
    await post("/agents/sth.hospital/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": own})
    assert [it.text for it in city.agents["north"].turns[1:]] == ["a bed, please"] * 4
    entry = await city.api("GET", "agents/sth.hospital")
    assert (entry["source"], entry["availability"], entry["callable"]) == ("system", "up", True)
    assert (await city.api("GET", "agents/sth.hospital/description?format=oasf"))["description"] == BEDS
    async with alice.http("GET", "/.well-known/agent-card.json") as card:
        assert (await card.json())["description"] == BEDS


async def test_a_call_is_one_task_which_is_the_roles_and_its_callers(city, alice, bob):
    await two_hospitals(city)
    task = await alice.send()
    assert [it["id"] for it in await alice.tasks()] == [task["id"]]
    assert (await city.api("GET", "tasks"))["total"] == 1
    for other in (bob, alice.but(agent="north")):
        with pytest.raises(Refused, match="TASK_NOT_FOUND"):
            await other.get(task)


async def test_a_bare_message_names_its_member_too(city, alice):
    await two_hospitals(city, answers=lambda turn: turn.reply("green"))
    assert member(await alice.send()) == "north"
    async with AsyncClient(city.gateway.url, key=KEYS["alice"]) as client:
        assert (await client.call("sth.hospital", "hello")).task.metadata == {"sova.member": "north"}


async def test_tasks_stay_where_they_are_through_a_rebinding_and_a_crash(city, alice):
    north, south = await two_hospitals(city, answers=hold)
    sent = message("first")
    asked, _ = await alice.paused(north, sent)
    working, turn = await alice.working(north)
    doomed, _ = await alice.working(north)
    await city.apply(sth=sth(agents=["south"]))
    await city.gateway.restart()

    assert (await alice.send(sent))["id"] == asked["id"]
    answered, answer = await alice.completed(north, "the left one", task=asked)
    assert (state(answered), answer.message["taskId"]) == ("completed", north.turns[0].job.id)
    assert state(await alice.cancel(doomed)) == "canceled" == north.turns[2].job.state
    turn.complete("late")
    assert output(await alice.sees(working, "completed")) == "late"
    assert south.turns == []
    assert member((await alice.completed(south))[0]) == "south"


async def test_calls_are_spread_but_a_conversation_keeps_its_member_and_no_other_learns_its_id(city, alice):
    north, south = await two_hospitals(city, count=2)
    firsts = [await alice.send() for _ in range(4)]
    assert sorted(map(member, firsts)) == ["north", "north", "south", "south"]
    for first in firsts:
        assert member(await alice.send(contextId=first["contextId"])) == member(first)
    await city.apply(sth=sth(agents=["south"]))
    moved = next(it for it in firsts if member(it) == "north")
    assert member(await alice.send(contextId=moved["contextId"])) == "south"
    assert south.turns[-1].message["contextId"] not in {it.context_id for it in north.jobs.values()}


async def test_a_role_that_nothing_fills_fails_clearly_until_something_does(city, alice):
    await city.add("dispatcher", "dispatch emergency vehicles")
    await city.serve()
    await city.apply(sth=sth())
    report = await city.report()
    assert report["status"] == "degraded"
    assert "dispatcher is the next best match for its need, and too poor a one" in report["problems"][0]
    assert "reword `need`, or name it in `agents`" in report["problems"][0]
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE: the role 'sth\.hospital' has nobody"):
        await alice.send()
    north = await city.add("north")
    await city.api("PUT", "agents/north", {"url": north.url})
    await city.binds("north")
    assert member(await alice.send()) == "north"
    assert city.agents["dispatcher"].turns == []


async def test_resources_location_and_trust_narrow_the_choice(city):
    fit = {"resources": {"gpu": 2}, "location": {"region": "east", "latitude": 50, "longitude": 8}}
    await city.add("weak", trust="trusted", facts=fit | {"resources": {"gpu": 1}})
    await city.add("far", trust="trusted", facts=fit | {"location": {"region": "east", "latitude": 0, "longitude": 8}})
    await city.add("unknown", facts=fit)
    await city.add("fit", trust="trusted", facts=fit)
    await city.serve()
    place = {"region": "east", "near": {"latitude": 50, "longitude": 8.1, "km": 20}}
    await city.apply(sth=sth(resources={"gpu": 2}, location=place, trust="trusted", count="all"))
    assert await city.members() == ["fit"]
    await city.api("PATCH", "agents/fit", {"facts": {"resources": {"gpu": 0}}})
    await city.binds()


async def test_the_right_to_a_role_opens_its_members_only_through_it_and_past_no_rule(city, alice, bob):
    rules = {"private": {"deny": "caller.name == 'bob'", "agents": ["north"]}}
    north, _ = await two_hospitals(city, config={"callers": {"alice": {"allow": ["sth.*"]}}, "rules": rules})
    assert member(await alice.send()) == "north"
    with pytest.raises(Refused, match="NOT_FOUND"):
        await alice.but(agent="north").send()
    with pytest.raises(Refused, match="FORBIDDEN"):
        await bob.send()
    await city.apply(sth=sth(count=2))
    assert {member(await bob.send()) for _ in range(3)} == {"south"}
    await city.apply(sth=sth(call="all"))
    assert [it["state"] for it in answers(await bob.send())] == ["failed", "completed"]
    assert len(north.turns) == 1


async def test_a_peer_reaches_no_private_member(city, alice):
    await two_hospitals(city, visibility="federated", config={"callers": {"alice": {"peer": True}}})
    with pytest.raises(Refused, match="FORBIDDEN"):
        await alice.send()


@pytest.mark.parametrize("guarded", ["north", "sth.hospital"])
async def test_the_guards_of_both_the_role_and_its_member_apply(city, alice, guarded):
    guards = {"secrets": {"action": "block", "agents": [guarded], "checks": ["messages", "results"]}}
    north, _ = await two_hospitals(city, config={"guards": guards})
    with pytest.raises(Refused, match="BLOCKED"):
        await alice.send(f"my key is {KEYS['bob']}")
    north.on["send"] = lambda turn: turn.complete(KEYS["bob"])
    task = await alice.send()
    assert state(task) == "failed"
    assert KEYS["bob"] not in json.dumps(task)


async def test_a_role_takes_its_members_seats_and_keeps_those_that_it_reserved(city, alice, bob):
    north = await city.add("north", answers=hold, concurrency=3, queue=0)
    await city.serve()
    await city.apply(sth=sth(seats=2) | {"callers": ["alice"]})
    direct = bob.but(agent="north")
    await direct.working(north)
    with pytest.raises(Refused, match="OVERLOADED"):
        await direct.send()
    for _ in range(2):
        await alice.working(north)
    with pytest.raises(Refused, match="OVERLOADED"):
        await alice.send()
    assert (await city.report())["calls"]["hospital"]["reliability"] == 0


async def test_systems_are_isolated_unless_a_role_is_shared_and_nobody_gains_a_slice(city, alice, bob):
    north = await city.add("north", answers=hold)
    await city.serve()
    urgent = sth() | {"callers": ["alice"], "intent": {"latency": "50ms"}}
    lab = {"roles": {"sensors": {"agents": "north"}}, "callers": ["bob"], "intent": {"profile": "mMTC"}}
    await city.apply(sth=urgent, lab=lab)
    for outsider in (bob, alice.but(agent="lab.sensors")):
        with pytest.raises(Refused, match="NOT_FOUND"):
            await outsider.send()
    await city.apply(sth=urgent | sth(share="lab"))
    await bob.working(north)
    assert {name: it["busy"] for name, it in (await city.slices()).items() if it["busy"]} == {"lab.mmtc": 1}
    await alice.working(north)
    assert (await city.slices())["sth.urllc"]["busy"] == 1


async def test_a_named_slice_is_for_the_callers_that_the_operator_put_in_it(city, alice, bob):
    north = await city.add("north", answers=hold)
    config = {"slices": {"emergency": "urllc"}, "callers": {"alice": {"slice": "emergency"}}}
    await city.serve(systems={"sth": sth() | {"slice": "emergency"}}, **config)
    await alice.working(north)
    await bob.working(north)
    assert {name: it["busy"] for name, it in (await city.slices()).items()} == {"emergency": 1, "default": 1}


async def test_a_role_that_calls_all_gathers_every_answer_and_says_who_gave_none(city, alice):
    north, south = await two_hospitals(city, answers=hold, call="all")
    sending = alice.send()
    turn = await north.receive()
    turn.chunk({"data": {"beds": 2**60}})
    turn.chunk({"raw": "AP8=", "filename": "ward.bin"})
    turn.complete("two")
    (await south.receive()).status("failed", "flooded")
    task = await sending
    first, second = answers(task)
    assert (first["agent"], first["text"], first["data"]) == ("north", "two", [{"beds": 2**60}])
    assert (second["agent"], second["state"], second["problem"]) == ("south", "failed", "flooded")
    assert (task["artifacts"][0]["name"], task["artifacts"][0]["parts"][0]["raw"]) == ("north", "AP8=")

    sending = alice.send()
    for it in (north, south):
        (await it.receive()).status("failed", "flooded")
    task = await sending
    assert (state(task), "north: flooded" in said(task)) == ("failed", True)


async def test_gathering_outlasts_a_crash_and_puts_questions_one_at_a_time(city, alice):
    north, south = await two_hospitals(city, answers=hold, call="all")
    sending = alice.send(wait=False)
    turns = [(await it.receive()).accept() for it in (north, south)]
    task = await alice.sees(await sending, "working")

    async def all_at_work():
        return [state(it) for it in await alice.tasks()] == ["working"] * 3

    await until(all_at_work)
    await city.gateway.restart()
    for turn, question in zip(turns, ("Adult?", "Child?"), strict=True):
        turn.ask(question)
    assert said(await alice.sees(task, "input-required")) == "Adult?"
    assert said((await alice.completed(north, "yes", task=task))[0]) == "Child?"
    task, turn = await alice.completed(south, "no", task=task)
    assert (turn.text, [it["text"] for it in answers(task)]) == ("no", ["done", "done"])


async def test_canceling_a_gathering_cancels_every_member(city, alice):
    hospitals = await two_hospitals(city, answers=hold, call="all")
    sending = alice.send(wait=False)
    turns = [(await it.receive()).accept() for it in hospitals]
    assert state(await alice.cancel(await alice.sees(await sending, "working"))) == "canceled"
    assert [it.job.state for it in turns] == ["canceled"] * 2


async def test_a_gathering_waits_no_longer_than_it_is_told(city, alice):
    north, south = await two_hospitals(city, call="all", wait="500ms")
    south.on["send"] = lambda turn: turn.accept()
    assert [it.get("problem") for it in answers(await alice.send())] == [None, "it did not answer in time"]
    await until(lambda: south.turns[0].job.state == "canceled")
    assert north.turns[0].job.state == "completed"


async def test_a_gathering_that_is_canceled_while_it_is_still_calling_leaves_nobody_at_work(city, alice, monkeypatch):
    north, south = await two_hospitals(city, answers=hold, call="all")
    held_back, find = asyncio.Event(), Gatherer._via

    async def slowly(self, member):
        if member == "south":
            await held_back.wait()
        return await find(self, member)

    monkeypatch.setattr(Gatherer, "_via", slowly)
    monkeypatch.setattr(cancel, "NAMING_PATIENCE", 0.01)
    monkeypatch.setattr(ticket, "BRIEF_PATIENCE", 0.01)
    task = await alice.send(wait=False)
    turn = (await north.receive()).accept()
    south.on["send"] = lambda it: it.accept()
    assert state(await alice.cancel(task)) == "canceled"
    monkeypatch.setattr(cancel, "NAMING_PATIENCE", 15)
    held_back.set()
    await until(lambda: turn.job.state == "canceled" and [it.state for it in south.jobs.values()] == ["canceled"])

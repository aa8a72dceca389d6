"""Members that are away, dial in, ask a person, or are given files."""

import base64

import pytest

from sova.directory import health
from sova.systems import gather
from tests.calls.harness import Refused, output, said, state, until
from tests.calls.test_people import link_of, visit  # noqa: F401
from tests.files.shelf import ALL_BYTES, Shelf, noise, results, with_file
from tests.peers.scripted import hold
from tests.sockets.ends import CARD, dial_in
from tests.systems.conftest import answers, member, sth


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "TICK", 0.02)
    monkeypatch.setattr(health, "EAGER_PROBES", 10_000)


@pytest.fixture
def alice(alice):
    return alice.but(agent="sth.hospital")


async def staff(city, role, *, config=None, **settings):
    hospitals = [await city.add(it, **settings) for it in ("north", "south")]
    await city.serve(**config or {})
    await city.apply(sth=sth(**{"agents": ["north", "south"]} | role))
    return hospitals


async def leave(city, name):
    await city.agents[name].stop()
    await city.gateway.node.directory.get(name).probe()


async def dead(city):
    return [it["id"] for it in (await city.api("GET", "tasks?dead=true"))["tasks"]]


async def test_a_member_that_is_away_gives_way_to_one_that_is_there_and_else_keeps_the_mail(city, alice):
    _, south = await staff(city, {}, offline="queue")
    await leave(city, "north")
    await city.binds("south")
    assert (await city.report())["history"][-1]["why"] == "north is away"
    await leave(city, "south")
    task = await alice.send("later")
    assert (state(task), member(task)) == ("submitted", "south")
    await city.gateway.restart()
    await south.start()
    assert output(await alice.sees(task, "completed")) == "later"


async def test_of_several_members_one_that_is_away_gets_only_its_own_conversations(city, alice):
    await staff(city, {"count": 2}, offline="queue")
    earlier = next(it for it in [await alice.send(), await alice.send()] if member(it) == "north")
    await leave(city, "north")
    for context in (None, None, *"abcdefgh"):
        assert member(await alice.send(contextId=context)) == "south"
    task = await alice.send(contextId=earlier["contextId"])
    assert (state(task), member(task)) == ("submitted", "north")


@pytest.mark.parametrize("whose", ["sth.hospital", "north"])
async def test_a_dead_letter_goes_to_whoever_fills_the_role_now(city, alice, whose):
    _, south = await staff(city, {"agents": ["north"]}, offline="queue", mailbox={"expiry": "50ms"})
    await leave(city, "north")
    task = await alice.sees(await alice.send("again"), "failed")
    await city.apply(sth=sth(agents=["south"]))
    [replayed] = (await city.api("POST", f"tasks/replay?agent={whose}"))["replayed"]
    again = await alice.sees({"id": replayed["as"]}, "completed")
    assert (replayed["id"], member(again), [it.text for it in south.turns]) == (task["id"], "south", ["again"])


async def test_a_dead_letter_of_a_gathering_goes_to_its_own_member_alone(city, alice):
    north, south = await staff(city, {"call": "all"}, offline="queue", mailbox={"expiry": "200ms"})
    await leave(city, "north")
    assert [it["state"] for it in answers(await alice.send())] == ["failed", "completed"]
    [letter] = await dead(city)
    await city.apply(sth=sth(call="all", agents=["south"]))
    with pytest.raises(Exception, match="no longer a member"):
        await city.api("POST", f"tasks/{letter}/replay")
    await north.start()
    await until(lambda: city.gateway.node.directory.get("north").availability == "up")
    await city.apply(sth=sth(call="all"))
    again = await alice.sees(await city.api("POST", f"tasks/{letter}/replay"), "completed")
    assert (len(north.turns), len(south.turns), member(again)) == (1, 1, "north")


async def test_a_gathering_gives_the_answers_that_it_has_before_its_own_time_runs_out(city, alice, monkeypatch):
    monkeypatch.setattr(gather, "USUAL_WAIT", 0.5)
    await staff(city, {"call": "all"}, offline="queue")
    await leave(city, "north")
    assert [it.get("problem") for it in answers(await alice.send())] == ["it did not answer in time", None]


async def test_a_member_that_has_dialled_in_is_called_over_its_socket_whatever_its_card_says(city, alice, session):
    await city.add("south")
    city.settings["device"] = {"dial_in": "bob"}
    await city.serve()
    claimed = [{"url": "127.0.0.1:1", "protocolBinding": "GRPC", "protocolVersion": "1.0"}]
    device = await dial_in(session, city.gateway, "device", card=CARD | {"supportedInterfaces": claimed})
    await until(lambda: city.gateway.node.directory.get("device").description)
    applied = await city.apply(sth={"roles": {"hospital": {"agents": ["device", "south"]}}})
    assert applied["changes"] == ["+ role hospital: device by a2a/websocket"]
    sending = alice.send()
    await device.complete(await device.hear(), "21")
    assert output(await sending) == "21"
    await device.socket.close()
    await city.binds("south")


@pytest.mark.parametrize("call", ["one", "all"])
@pytest.mark.parametrize("whose", ["member", "node"])
async def test_a_members_question_goes_to_its_person_once(city, alice, webhook, visit, call, whose):  # noqa: F811
    told = {"notify": webhook.url}
    north, _ = await staff(
        city, {"agents": ["north"], "call": call}, answers=hold, **told if whose == "member" else {"config": told}
    )
    task, asked = await alice.paused(north)
    assert (await visit(await link_of(webhook), {"answer": "left"}))[0].status == 200
    answer = await north.receive()
    assert (answer.text, answer.message["taskId"]) == ("left", asked.job.id)
    answer.complete()
    await alice.sees(task, "completed")
    assert len(webhook.accepted) == 1


async def test_an_answer_goes_to_no_member_but_the_one_that_asked(city, alice):
    north, south = await staff(city, {"call": "all"}, answers=hold)
    sending = alice.send()
    (await north.receive()).ask("Adult?")
    (await south.receive()).ask("Child?")
    task = await sending
    [own] = [it for it in await alice.tasks() if it.get("metadata", {}).get("sova.member") == "north"]
    await alice.completed(north, "yes", task=own)
    south.on["send"] = lambda turn: turn.complete()
    assert said(await alice.send("an adult", task=task)) == "Child?"
    assert len(south.turns) == 1


@pytest.mark.parametrize("call", ["one", "all"])
async def test_a_file_goes_through_a_role_by_its_link_and_only_for_its_owner(city, alice, bob, session, call):
    config = {"files": {"max_inline": "1KiB"}}
    north, _ = await staff(
        city, {"agents": ["north"], "call": call}, answers=hold, config=config, files={"link_above": "100B"}
    )
    hers, anyones, scan = Shelf(city.gateway, session, alice.headers), Shelf(city.gateway, session, {}), noise(5000)
    link = await hers.put(scan)
    with pytest.raises(Refused, match="INVALID_PARAMS"):
        await bob.but(agent="sth.hospital").send(with_file(link))
    sending = alice.send(with_file(link))
    turn = await north.receive()
    lent = turn.message["parts"][1]["url"]
    assert await anyones.get(lent) == scan
    turn.chunk({"raw": base64.b64encode(ALL_BYTES).decode()})
    turn.complete()
    [result] = [it["url"] for it in results(await sending) if "url" in it]
    assert await hers.get(result) == ALL_BYTES
    assert (await anyones.ask("GET", lent)).status == 401

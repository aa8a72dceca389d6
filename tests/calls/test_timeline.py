"""What the console reads of tasks, slices and agents."""

import json
import time
from datetime import datetime

import pytest

from sova.api import agents, audit
from sova.exchange import timeline
from sova.infrastructure import pulse
from sova.model.content import Message, Request
from sova.model.lifecycle import Delivery, State
from sova.model.task import Entry, Status, StatusUpdate, Turn
from sova.store.records import Step
from tests.calls.harness import KEYS, until
from tests.calls.test_mailboxes import api, away, quick_probes  # noqa: F401


@pytest.fixture
def get(api):  # noqa: F811
    return lambda path, key=None, expect=200: api("GET", path, key, expect)


@pytest.fixture
def story(get):
    async def tell(task, key="alice"):
        events = (await get(f"/tasks/{task['id']}/timeline", key))["events"]
        times = [datetime.fromisoformat(it["at"]).timestamp() for it in events]
        assert times == sorted(times) and time.time() - 60 < times[0] <= times[-1] <= time.time()
        return " ".join(it["state"] or it["kind"] for it in events)

    return tell


async def test_a_timeline_tells_each_turn_and_only_an_admin_where_it_went(sova, agent, alice, get, story):
    await sova.serve(agent)
    task, _ = await alice.paused(agent, "Book a room")
    answering = alice.send("The first", task=task)
    turn = await agent.receive()
    for word in "abc":
        turn.chunk(word)
    turn.complete()
    await answering
    assert await story(task) == (
        "message dispatched accepted input-required working message dispatched accepted artifact completed"
    )
    path = f"/tasks/{task['id']}/timeline"
    hers, admins = await get(path, "alice"), await get(path)
    assert [it["detail"] for it in hers["events"] if it["kind"] == "message"] == ["Book a room", "The first"]
    assert [it["count"] for it in hers["events"] if it["kind"] == "artifact"] == [3]
    assert agent.address not in json.dumps(hers) and hers["remote_id"] is None
    assert [it["replica"] for it in admins["events"] if it["replica"]] == [agent.url] * 2 and admins["remote_id"]
    await get(path, "bob", 404)
    await sova.stop()
    await sova.start()
    assert await get(path) == admins


@pytest.mark.parametrize("durable", [True, False])
async def test_a_wait_for_a_seat_and_a_retry_are_on_it(sova, agent, alice, story, durable):
    await sova.serve(agent, concurrency=1, config={"slices": {"default": {"durable": durable}}})
    _, first = await alice.working(agent)
    task = await alice.send(wait=False)
    first.complete()
    (await agent.receive()).http(429)
    (await agent.receive()).complete()
    await alice.sees(task, "completed")
    await until(lambda: not sova.node.exchange._runs.ahead)
    assert await story(task) == "message queued dispatched undelivered queued dispatched accepted completed"


async def test_a_wait_in_the_mailbox_is_on_it_across_a_restart(sova, agent, alice, story, away):  # noqa: F811
    await away()
    task = await alice.send(wait=False)
    assert await story(task) == "message mailed"
    await sova.stop()
    await agent.start()
    await sova.start()
    await alice.sees(task, "completed")
    assert await story(task) == "message mailed dispatched accepted artifact completed"


async def test_a_task_that_an_agent_starts_is_a_hop_which_only_an_admin_can_follow(sova, agent, new_agent, alice, get):
    second = await new_agent()
    await sova.serve(agent, may_call=["second"], config={"agents": {"second": second.url}})
    task, turn = await alice.working(agent)
    onward = alice.but({"Authorization": f"Bearer {turn.headers['Sova-Identity']}"}, agent="second")
    child, _ = await onward.completed(second)
    path = f"/tasks/{task['id']}/timeline"
    [hers], [admins] = (await get(path, "alice"))["children"], (await get(path))["children"]
    assert (admins["id"], admins["agent"], admins["state"]) == (child["id"], "second", "completed")
    assert hers == admins | {"id": None}
    assert (await get(f"/tasks/{child['id']}/timeline"))["parent"]["id"] == task["id"]
    callers = {"alice": {"key": KEYS["alice"], "allow": ["agent"]}}
    await sova.serve(agent, config={"agents": {"second": second.url}, "callers": callers})
    assert (await get(path, "alice"))["children"] == [hers | {"agent": None}]


def test_a_long_timeline_keeps_its_two_ends():
    log = [Entry(it, StatusUpdate(Status(State.WORKING)), it) for it in range(1, 2001)]
    moments = timeline.timeline(log, [], "")
    assert (len(moments), moments[0].at, moments[-1].at) == (timeline.MAX_MOMENTS, 1, 2000)
    assert sum(it.count or 1 for it in moments) == 2000


def test_a_task_from_before_times_were_kept_can_go_on_waiting():
    steps = [Step("t", 5.0, 1, "mailed", Delivery.DISPATCHING, "there")]
    moments = timeline.timeline([Entry(1, Turn(Request(Message()), 0, b""))], steps, "there")
    assert [(it.kind, it.at) for it in moments] == [("message", 0), ("dispatched", 5.0)]


async def test_questions_are_listed_across_agents_with_whose_they_are(sova, agent, alice, bob, get):
    callers = {"alice": {"key": KEYS["alice"], "slice": "fast"}, "bob": {"key": KEYS["bob"]}}
    await sova.serve(agent, config={"agents": {"other": agent.url}, "callers": callers, "slices": {"fast": {}}})
    for caller in (alice, alice.but(agent="other"), bob):
        await caller.paused(agent)
    await alice.completed(agent)

    async def waiting(key):
        page = await get("/tasks?state=input-required", key)
        return [(it["agent"], it["slice"], it["mine"]) for it in page["tasks"]]

    assert await waiting("alice") == [("other", "fast", True), ("agent", "fast", True)]
    assert await waiting(None) == [("agent", "default", False), ("other", "fast", False), ("agent", "fast", False)]
    [his], everyones = (await get("/infrastructure", "bob"))["slices"], (await get("/infrastructure"))["slices"]
    assert {it["name"]: it["calls"] for it in everyones} == {"default": 1, "fast": 3}
    assert his["name"] == "default" and 0 < his["latency"]["p50"] == his["latency"]["p99"] < 10


def test_latency_is_that_of_the_last_few_seconds():
    it = pulse.Pulse()
    for seconds in range(100, 0, -1):
        it.on_call(1000 - seconds, now=1000)
    assert it.latency(now=1001) == {"p50": 50, "p95": 95, "p99": 99}
    assert (it.latency(now=1000 + pulse.WINDOW), it.calls) == (None, 100)


async def test_every_format_that_is_listed_can_be_had(sova, agent, get):
    await sova.serve(agent)
    await until(lambda: sova.node.directory.get("agent").description)
    assert (await get("/agents/agent", "alice"))["origin"] == "config"
    formats = (await get("/formats", "alice"))["formats"]
    assert {"a2a", "oasf", "wot"} < set(formats)
    for name in formats:
        assert agent.address not in json.dumps(await get(f"/agents/agent/description?format={name}", "alice"))


async def test_lists_that_give_up_early_lose_nothing(sova, agent, get, monkeypatch):
    monkeypatch.setattr(agents, "HURRY", 0)
    monkeypatch.setattr(audit, "PATIENCE", 1e-4)
    described = {f"a{it:02}": {"description": {"name": "A", "url": agent.url}} for it in range(30)}
    await sova.serve(agent, config={"agents": described, "rules": {"few": {"deny": "!agent.name.endsWith('9')"}}})
    for number in range(30):
        await sova.node.site.audit.commit("counted", agent=str(number))

    async def follow(path, field, key=None):
        pages = [await get(path, key)]
        while cursor := pages[-1]["cursor"]:
            pages.append(await get(f"{path}&cursor={cursor}", key))
        return [it for page in pages for it in page[field]], len(pages)

    for path, pages in ("/agents?limit=2", 2), ("/agents?limit=2&hurry=true", 11):
        found, count = await follow(path, "agents", "alice")
        assert ([it["name"] for it in found], count) == (["a09", "a19", "a29"], pages)
    found, count = await follow("/audit?event=counted", "entries")
    assert [int(it["agent"]) for it in found] == list(reversed(range(30))) and count > 1

"""Messages for an agent that is away."""

import asyncio
import gc
import json
import sqlite3
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from sova import AsyncClient, TaskTimeout
from sova.cli.tasks import app as tasks_command
from sova.directory import health
from sova.directory.endpoint import Presence
from sova.exchange.mail import box
from sova.protocols.detection import Detecting
from tests.calls.harness import KEYS, Refused, failure, message, output, said, state, until
from tests.peers.scripted import echo, hold


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "TICK", 0.02)
    monkeypatch.setattr(health, "EAGER_PROBES", 10_000)


@pytest.fixture
def away(sova, agent):
    """Serves the agent with a mailbox, and stops it once Sova has its description."""

    async def serve(**settings):
        await sova.serve(agent, offline="queue", **settings)
        await until(lambda: entry(sova).availability == "up")
        await leave(sova, agent)
        agent.on["send"] = echo

    return serve


@pytest.fixture
def api(sova, session):
    async def call(method, path, key=None, expect=200):
        headers = {"Authorization": f"Bearer {KEYS[key] if key else sova.home.admin_key.read_text().strip()}"}
        async with session.request(method, f"{sova.url}/api{path}", headers=headers) as response:
            assert response.status == expect, await response.text()
            return await response.json() if expect != 204 else None

    return call


def entry(sova):
    return sova.node.directory.get("agent")


async def leave(sova, agent):
    await agent.stop()
    await entry(sova).probe()


def texts(agent):
    return [turn.text for turn in agent.turns]


async def dead(api, key=None):
    return {it["id"]: it["dead_letter"] for it in (await api("GET", "/tasks?dead=true", key))["tasks"]}


async def delivery(api, task):
    return (await api("GET", f"/tasks/{task['id']}"))["delivery"]


async def test_without_a_mailbox_the_call_fails_and_names_the_setting(sova, agent, alice):
    await sova.serve(agent)
    await agent.stop()
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE.*`offline: queue`"):
        await alice.send()


async def test_an_agent_that_is_there_is_called_as_any_other(sova, agent, alice):
    await sova.serve(agent, offline="queue")
    agent.on["send"] = echo
    tasks = await asyncio.gather(*(alice.send(str(it), contextId="talk") for it in range(5)))
    assert list(map(output, tasks)) == list("01234")
    assert entry(sova).mailbox is None


async def test_a_message_that_need_not_wait_does_not_expire(sova, agent, alice):
    await sova.serve(agent, offline="queue", mailbox={"expiry": "0.001ms"})
    agent.on["send"] = echo
    assert output(await alice.send("now")) == "now"


async def test_a_blocking_caller_gets_a_submitted_task_which_runs_when_the_agent_returns(away, agent, alice, api):
    await away()
    assert (await api("GET", "/agents/agent"))["availability"] == "queueing"
    task = await alice.send("later")
    assert state(task) == "submitted" and "The agent is away" in said(task) and task["metadata"]["sova.waitsUntil"]
    await agent.start()
    done = await alice.sees(task, "completed")
    assert output(done) == "later" and "away" not in json.dumps(done)


async def test_a_message_that_finds_the_agent_gone_waits_too(sova, agent, alice):
    await sova.serve(agent, offline="queue")
    await until(lambda: entry(sova).availability == "up")
    await agent.stop()
    task = await alice.send("later")
    assert state(task) == "submitted"
    agent.on["send"] = echo
    await agent.start()
    assert output(await alice.sees(task, "completed")) == "later"


async def test_a_senders_stream_ends_and_a_subscribers_goes_on(away, agent, alice):
    await away()
    first, last = await (await alice.stream("later")).items()
    assert state(first["task"]) == state(last["statusUpdate"]) == "submitted"
    watching = await alice.subscribe(first["task"])
    await agent.start()
    assert (await watching.rest())[-2:] == ["+later", "completed"]


async def test_other_protocols_say_that_it_waits_and_hanging_up_cancels_nothing(away, sova, agent, alice, session):
    await away()
    chat = {"model": "agent", "messages": [{"role": "user", "content": "chat"}]}
    run = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "ui"}]}
    tool = {"name": "call_agent", "arguments": {"agent": "agent", "message": "tool"}, "_meta": {"progressToken": 1}}
    asks = [
        ("/v1/chat/completions", chat, '"state":"submitted"'),
        ("/v1/chat/completions", chat | {"stream": True}, "The agent is away"),
        ("/agents/agent/agui", run, "The agent is away"),
        ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}, '"state":"submitted"'),
    ]
    headers = alice.headers | {"Accept": "application/json, text/event-stream", "Connection": "close"}
    for path, body, expected in asks:
        async with asyncio.timeout(5), session.post(sova.url + path, json=body, headers=headers) as response:
            assert expected in await response.text()
    await asyncio.sleep(0.3)  # Past the time after which a hang-up is looked for.
    await agent.start()
    for task in await alice.tasks():
        await alice.sees(task, "completed")
    assert sorted(texts(agent)) == ["chat", "chat", "tool", "ui"]


async def test_the_python_client_waits_for_the_result_unless_it_is_told_not_to(away, sova, agent):
    await away()
    async with AsyncClient(sova.url, KEYS["alice"]) as client:
        assert (await client.start("agent", "started")).state == "submitted"
        with pytest.raises(TaskTimeout):
            await client.call("agent", "impatient", timeout=0.2)
        calling = asyncio.ensure_future(client.call("agent", "called"))
        async with client.stream("agent", "streamed") as stream:
            assert "The agent is away" in (await anext(stream)).progress
            await agent.start()
            assert [it.text async for it in stream] == ["streamed"]
        assert (await calling).text == "called"


async def test_each_conversation_arrives_in_order_after_a_crash(away, sova, agent, alice, bob):
    await away()
    first = await alice.send("a0")
    sent = [first]
    for number in range(1, 6):
        sent.append(await alice.send(f"a{number}", contextId=first["contextId"]))
        await bob.send(f"b{number}", contextId="chosen")
    await sova.restart()
    await agent.start()
    sent.append(await alice.send("a6", contextId=first["contextId"]))
    await alice.sees(sent[-1], "completed")
    await until(lambda: len(agent.turns) == 12)
    assert [it for it in texts(agent) if it[0] == "a"] == [f"a{it}" for it in range(7)]
    assert [it for it in texts(agent) if it[0] == "b"] == [f"b{it}" for it in range(1, 6)]
    assert len({turn.job.context_id for turn in agent.turns}) == 2


async def test_a_message_is_not_sent_until_the_one_before_it_has_been_taken(away, agent, alice):
    await away()
    agent.on["send"] = hold
    for text, context in (("first", "x"), ("second", "x"), ("other", "y")):
        await alice.send(text, contextId=context)
    await agent.start()
    turns = {it.text: it for it in [await agent.receive(), await agent.receive()]}
    turns["other"].complete()
    await asyncio.sleep(2 * box.RAMP_STEP)
    assert sorted(texts(agent)) == ["first", "other"]
    turns["first"].accept()
    assert (await agent.receive()).text == "second"


async def test_waiting_mail_has_no_task_in_memory_and_leaves_a_few_at_a_time(away, sova, agent, alice, monkeypatch):
    monkeypatch.setattr(box, "MAX_WINDOW", 4)
    await away()
    agent.on["send"] = hold
    before = len(asyncio.all_tasks())
    for _ in range(30):
        await alice.send()
    gc.collect()
    assert not sova.node.exchange._runs.live() and len(asyncio.all_tasks()) < before + 5
    await agent.start()
    turns = [await agent.receive() for _ in range(4)]
    await asyncio.sleep(2 * box.RAMP_STEP)
    assert len(agent.turns) == 4
    agent.on["send"] = echo
    for turn in turns:
        turn.complete()
    await until(lambda: len(agent.turns) == 30)


async def test_a_retry_finds_its_task_even_when_the_mailbox_is_full(away, agent, alice):
    await away(mailbox={"messages": 1})
    sent = message("once")
    task = await alice.send(sent)
    assert (await alice.send(sent))["id"] == task["id"]
    await agent.start()
    await alice.sees(task, "completed")
    assert texts(agent) == ["once"]


async def test_a_full_mailbox_refuses_with_a_time_and_leaves_room_for_a_higher_slice(away, agent, alice, bob):
    callers = {"alice": {"key": KEYS["alice"]}, "bob": {"key": KEYS["bob"], "slice": "urgent"}}
    await away(mailbox={"messages": 2}, config={"callers": callers, "slices": {"urgent": {"profile": "urllc"}}})
    kept = [await alice.send("one"), await alice.send("two")]
    async with alice.post("SendMessage", {"message": message()}) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "30")
        assert "mailbox is full" in await response.text()
    urgent = await bob.send("urgent")
    await agent.start()
    await bob.sees(urgent, "completed")
    assert [output(await alice.sees(it, "completed")) for it in kept] == ["one", "two"]


async def test_bytes_are_limited_too(away, alice):
    await away(mailbox={"size": "0.001MB"})
    await alice.send("x" * 600)
    with pytest.raises(Refused, match=r"OVERLOADED.*mailbox is full"):
        await alice.send("x" * 600)
    with pytest.raises(Refused, match="TOO_LARGE"):
        await alice.send("x" * 2000)


async def test_a_canceled_message_is_never_sent_and_frees_its_place(away, sova, agent, alice, api):
    await away(mailbox={"messages": 2})
    first, _ = await alice.send("canceled", contextId="x"), await alice.send("kept", contextId="x")
    assert "before it reached the agent" in said(await alice.cancel(first))
    last = await alice.send("last", contextId="x")
    await sova.restart()
    await agent.start()
    await alice.sees(last, "completed")
    assert texts(agent) == ["kept", "last"] and not await dead(api)


async def test_an_answer_waits_for_the_agent_that_asked(sova, agent, alice):
    await sova.serve(agent, offline="queue")
    task, asked = await alice.paused(agent)
    await leave(sova, agent)
    assert "The agent is away" in said(await alice.send("this one", task=task))
    with pytest.raises(Refused, match="has not reached the agent"):
        await alice.send("no, that one", task=task)
    await sova.restart()
    await agent.start()
    answer = await agent.receive()
    assert (answer.text, answer.message["taskId"]) == ("this one", asked.job.id)


async def test_a_task_that_the_agent_took_away_is_reattached_on_its_return(sova, agent, alice, api):
    await sova.serve(agent, offline="queue", timeouts={"reconnect": "50ms"})
    sending = alice.send()
    turn = (await agent.receive()).accept()
    await sova.holds(seats=1)
    await until(lambda: sova.node.exchange._runs.live()[0].record.remote_id)
    await agent.stop()
    task = await sending
    assert state(task) == "working" and await delivery(api, task) == "detached"
    await sova.holds(seats=0)
    await sova.restart()
    turn.complete("done meanwhile")
    await agent.start()
    assert output(await alice.sees(task, "completed")) == "done meanwhile"
    assert len(agent.turns) == 1


async def test_a_task_that_was_taken_away_takes_a_follow_up_and_can_be_canceled(sova, agent, alice, api):
    await sova.serve(agent, offline="queue", timeouts={"reconnect": "50ms"})
    (kept, _), (dropped, _) = await alice.working(agent), await alice.working(agent)
    await agent.stop()
    await sova.holds(seats=0)
    await alice.send("also this", task=kept)
    assert state(await alice.cancel(dropped)) == "canceled"
    await agent.start()
    (await agent.receive()).complete("both")
    assert output(await alice.sees(kept, "completed")) == "both"
    await until(lambda: entry(sova).mailbox is None)


@pytest.mark.parametrize("noticed", [True, False])
async def test_a_cancellation_waits_for_the_agent_that_has_the_task(sova, agent, alice, api, noticed):
    await sova.serve(agent, offline="queue")
    (task, turn), (question, asked) = await alice.working(agent, contextId="x"), await alice.paused(agent)
    await (leave(sova, agent) if noticed else agent.stop())
    for each in (task, question):
        canceled = await alice.cancel(each)
        assert state(canceled) == "canceled" and "will be told when it is back" in said(canceled)
    await alice.send("instead", contextId="x")
    await sova.restart()
    await agent.start()
    await agent.receive()
    assert turn.job.state == "canceled"
    await until(lambda: asked.job.state == "canceled")
    assert not await dead(api)


@pytest.mark.parametrize("ending", ["told", "expired", "purged"])
async def test_a_cancellation_that_waited_leaves_nothing_behind(sova, agent, alice, api, ending):
    await sova.serve(agent, offline="queue", mailbox={"expiry": "100ms" if ending == "expired" else "1h"})
    task, _ = await alice.paused(agent)
    await leave(sova, agent)
    await alice.cancel(task)
    if ending == "purged":
        gc.collect()
        await sova.node.store.tasks.purge(finished_before=time.time() + 1, now=time.time())
    if ending != "expired":
        await agent.start()
    await until(lambda: entry(sova).mailbox is None)
    await sova.restart()
    assert not sova.node.exchange._runs.slips and not await dead(api)


async def test_an_agent_that_deduplicates_is_sent_again_what_it_may_have(sova, agent, alice, api):
    await sova.serve(agent, offline="queue", deduplicates=True)
    sending = alice.send("maybe")
    first = await agent.receive()
    await agent.stop()
    task = await sending
    assert await delivery(api, task) == "unconfirmed"
    await sova.restart()
    await agent.start()
    again = await agent.receive()
    assert again.message["messageId"] == first.message["messageId"]
    again.complete()
    await alice.sees(task, "completed")


async def test_what_may_have_run_is_replayed_only_by_force(sova, agent, alice, api):
    await sova.serve(agent, offline="queue")
    sending = alice.send("maybe")
    (await agent.receive()).hang_up()
    task = await sending
    assert failure(task) == "OUTCOME_UNKNOWN"
    assert await dead(api) == {task["id"]: {"cause": "OUTCOME_UNKNOWN", "may_have_run": True}}
    refusal = await api("POST", f"/tasks/{task['id']}/replay", expect=400)
    assert refusal["error"]["reason"] == "MAY_HAVE_RUN"
    assert [it["reason"] for it in (await api("POST", "/tasks/replay"))["skipped"]] == ["MAY_HAVE_RUN"]
    agent.on["send"] = echo
    again = await api("POST", f"/tasks/{task['id']}/replay?force=true")
    await alice.sees(again, "completed")
    assert texts(agent) == ["maybe", "maybe"] and not await dead(api)


@pytest.fixture
def expired(away, sova, agent, alice):
    """Dead letters of Alice's. Messages then have their usual time again."""

    async def make(*messages):
        await away(mailbox={"expiry": "100ms"})
        tasks = [await alice.send(it) for it in messages]
        for task in tasks:
            assert failure(await alice.sees(task, "failed")) == "MESSAGE_EXPIRED"
        await sova.serve(agent, offline="queue")
        return tasks

    return make


async def test_dead_letters_are_replayed_in_order_as_their_owner_and_only_once(expired, sova, agent, alice, api):
    sent = [message(str(it), contextId="x") for it in range(3)]
    tasks = await expired(*sent)
    await sova.restart()
    assert (await dead(api, "alice")).keys() == {it["id"] for it in tasks} and not await dead(api, "bob")
    await api("POST", f"/tasks/{tasks[0]['id']}/replay", "bob", expect=404)
    assert not (await api("POST", "/tasks/replay", "bob"))["replayed"]
    racing = await asyncio.gather(*(api("POST", "/tasks/replay") for _ in range(3)))
    new = {it["id"]: it["as"] for answer in racing for it in answer["replayed"]}
    assert (await alice.send(sent[1]))["id"] == new[tasks[1]["id"]]
    await agent.start()
    await alice.sees({"id": new[tasks[2]["id"]]}, "completed")
    assert texts(agent) == ["0", "1", "2"] and not await dead(api)
    await api("POST", f"/tasks/{tasks[0]['id']}/replay", expect=404)


async def test_the_owners_own_retry_takes_a_dead_letter_off_the_list_as_discarding_does(expired, alice, api):
    sent = message()
    retried, unwanted = await expired(sent, message())
    assert (await alice.send(sent))["id"] != retried["id"]
    await api("DELETE", f"/tasks/{unwanted['id']}/dead-letter", "alice", expect=204)
    assert not await dead(api)


@pytest.mark.parametrize("alice_now", [{"alice": {"key": KEYS["alice"], "allow": []}}, {}])
async def test_a_replay_meets_todays_policy(expired, sova, agent, api, alice_now):
    [task] = await expired(message())
    await sova.serve(agent, offline="queue", config={"callers": {"bob": {"key": KEYS["bob"]}, **alice_now}})
    outcome = await api("POST", "/tasks/replay")
    assert not outcome["replayed"] and outcome["skipped"][0]["id"] == task["id"] in await dead(api)


async def test_an_answer_that_expires_leaves_the_question_open_and_can_be_replayed(sova, agent, alice, api):
    await sova.serve(agent, offline="queue", mailbox={"expiry": "100ms"})
    task, _ = await alice.paused(agent)
    await leave(sova, agent)
    await alice.send("this one", task=task)
    restored = await alice.sees(task, "input-required")
    assert restored["metadata"]["sova.undelivered"]["reason"] == "MESSAGE_EXPIRED"
    await sova.serve(agent, offline="queue")
    assert (await api("POST", f"/tasks/{task['id']}/replay"))["id"] == task["id"]
    await agent.start()
    assert (await agent.receive()).text == "this one"
    assert not await dead(api)


async def test_mail_for_an_agent_that_is_no_longer_served_expires(away, sova, new_agent, alice, api):
    await away(mailbox={"expiry": "300ms"})
    task = await alice.send()
    await sova.node.reload(type(sova._config).read({"listen": "127.0.0.1:0", "grpc": False}))
    assert (await until(lambda: dead(api)))[task["id"]] == {"cause": "MESSAGE_EXPIRED", "may_have_run": False}


async def test_mail_outlasts_an_agent_that_says_it_is_busy_and_its_webhook_hears(away, sova, agent, alice, webhook):
    await away()
    task = await alice.send("patient", webhook={"url": webhook.url})
    await sova.restart()
    agent.on["send"] = lambda turn: turn.http(429) if len(agent.turns) < 5 else echo(turn)
    await agent.start()
    await alice.sees(task, "completed")
    await until(lambda: "TASK_STATE_COMPLETED" in json.dumps(webhook.accepted))


async def test_what_the_agent_refuses_on_its_return_is_a_dead_letter(away, agent, alice, api):
    await away()
    task = await alice.send()
    agent.on["send"] = lambda turn: turn.refuse(-32602)
    await agent.start()
    await alice.sees(task, "rejected")
    assert await dead(api) == {task["id"]: {"cause": "INVALID_PARAMS", "may_have_run": False}}
    with pytest.raises(Refused, match="INVALID_PARAMS"):
        await alice.send()
    assert len(await dead(api)) == 1


async def test_mail_whose_commit_only_seemed_to_fail_is_still_delivered(away, sova, agent, alice, monkeypatch):
    await away()
    writer, sent = sova.node.store.tasks.journal._writer, message("stray")
    write = writer.write

    def commit_and_lose_the_answer(batch):
        write(batch)
        raise sqlite3.OperationalError

    with monkeypatch.context() as outage:
        outage.setattr(writer, "write", commit_and_lose_the_answer)
        outage.setattr("sova.store.database.log.disabled", True)
        with suppress(Refused):
            await alice.send(sent, wait=False)
    await sova.node.exchange.sweep()
    await agent.start()
    await until(lambda: texts(agent) == ["stray"])


async def test_an_agent_that_has_never_answered_gets_its_mail(sova, agent, alice):
    await agent.stop()
    await sova.serve(agent, offline="queue", config={"slices": {"default": {"durable": False}}})
    task = await alice.send("early")
    await sova.restart()
    agent.on["send"] = echo
    await agent.start()
    assert output(await alice.sees(task, "completed")) == "early"


@pytest.mark.parametrize(
    "now",
    [
        {"callers": {"bob": {"key": KEYS["bob"]}}},
        {"callers": {"bob": {"key": KEYS["bob"]}, "alice": {"key": KEYS["alice"], "allow": []}}},
        {"rules": {"shut-out": {"deny": "caller.name == 'alice'"}}},
    ],
)
async def test_mail_from_a_caller_who_may_no_longer_call_is_not_delivered(away, sova, agent, alice, bob, api, now):
    await away()
    stopped, kept = await alice.send("stopped"), await bob.send("kept")
    await sova.serve(agent, offline="queue", config=now)
    await agent.start()
    await bob.sees(kept, "completed")
    assert await until(lambda: dead(api)) == {stopped["id"]: {"cause": "FORBIDDEN", "may_have_run": False}}
    assert texts(agent) == ["kept"]


async def test_mail_waits_for_an_agent_in_quarantine(away, sova, agent, alice):
    await away()
    task, quarantines = await alice.send(), sova.node.exchange.warden.conduct.quarantines
    quarantines["agent", "agent"] = SimpleNamespace(until=time.time() + 60)
    await agent.start()
    await until(lambda: agent.turns or any(it.came_back for it in sova.node.exchange._runs.slips.values()))
    assert not agent.turns
    quarantines.clear()
    await alice.sees(task, "completed")


async def test_an_agent_that_announces_itself_is_not_polled_and_gets_its_mail_at_once(sova, agent, alice, monkeypatch):
    presence = Presence()
    presence.went("it has not said hello")
    monkeypatch.setattr(Detecting, "presence", presence)
    await sova.serve(agent, offline="queue")
    agent.on["send"] = echo
    task = await alice.send("hello")
    await asyncio.sleep(3 * health.TICK)
    assert (entry(sova).availability, entry(sova).problem) == ("queueing", "it has not said hello")
    assert not agent.card_fetches
    presence.came()
    await alice.sees(task, "completed")


async def test_the_commands_list_replay_and_discard(expired, sova, api):
    async def command(*words):
        options = ["--url", sova.url, "--key", KEYS["alice"]]
        return await asyncio.to_thread(CliRunner().invoke, tasks_command, [*words, *options])

    one, unwanted, rest = await expired(message(), message(), message())
    assert (await command("--dead")).stdout.count("MESSAGE_EXPIRED") == 3
    assert (await command("replay")).exit_code == 2
    assert one["id"] in (await command("replay", one["id"])).stdout
    await command("discard", unwanted["id"])
    assert [it["id"] for it in json.loads((await command("replay", "--all", "--json")).stdout)["replayed"]] == [
        rest["id"]
    ]
    assert not await dead(api)


async def test_a_caller_that_can_take_only_a_result_gets_an_error_and_no_empty_success(sova, agent, alice, session):
    agent.card_path, agent.card = "/models", {"object": "list", "data": [{"id": "small", "object": "model"}]}
    await sova.serve(agent, offline="queue", protocol="openai")
    await until(lambda: entry(sova).availability == "up")
    await leave(sova, agent)
    for stream in (False, True):
        chat = {"model": "agent", "stream": stream, "messages": [{"role": "user", "content": "hello"}]}
        async with session.post(f"{sova.url}/v1/chat/completions", json=chat, headers=alice.headers) as response:
            assert response.status == (200 if stream else 400) and "TASK_QUEUED" in await response.text()
    assert list(map(state, await alice.tasks())) == ["submitted"] * 2

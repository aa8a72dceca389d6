"""The official AG-UI client before Sova, and an AG-UI agent behind it."""

import asyncio
import base64
import json
from functools import partial
from uuid import uuid4

import pytest
from a2a import types
from ag_ui.core import Event
from pydantic import TypeAdapter

from tests.calls.harness import KEYS, Refused, failure, output, said, state, until
from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.chat import AgUiAgent, AgUiClient
from tests.peers.processes import StockAgent, running
from tests.peers.scripted import echo

ENCODED = base64.b64encode(bytes(range(256))).decode()
TOOLS = [{"name": "weather", "description": "Looks out of the window."}]
EVENT = TypeAdapter(Event)
STARTED, FINISHED = ({"type": it, "threadId": "t", "runId": "r"} for it in ("RUN_STARTED", "RUN_FINISHED"))


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    with AgUiClient() as official, running(StockAgent(folder), AgUiAgent(folder)) as (stock, native):
        yield {"client": official, "stock": stock, "native": native}


@pytest.fixture
async def native(peers, serve):
    await serve(peers["native"])
    return peers["native"]


@pytest.fixture
def run(peers, sova):
    """Runs the official client on one thread. It must find nothing wrong."""
    thread = str(uuid4())

    async def running_once(content=None, **options):
        url = f"{sova.url}/agents/agent/agui"
        result = await peers["client"].run(url, KEYS["alice"], thread, content, **options)
        assert result["error"] is None
        return result

    return running_once


@pytest.fixture
def post(alice, bob):
    """A run by hand. Resolves to its events, or to the status and reason of its refusal."""

    async def posting(*messages, name="alice", **fields):
        said = [{"id": it, "role": "user", "content": it} if isinstance(it, str) else it for it in messages]
        body = {"threadId": "thread", "runId": str(uuid4()), "messages": said, **fields}
        async with {"alice": alice, "bob": bob}[name].http("POST", "/agui", json=body) as response:
            if response.status != 200:
                return response.status, (await response.json())["error"]["reason"]
            text = await response.text()
        assert "\r" not in text
        events = [json.loads(it[5:]) for it in text.split("\n") if it.startswith("data:")]
        for event in events:
            EVENT.validate_python(event)
            assert None not in event.values()
        assert events[0]["type"] == "RUN_STARTED"
        assert events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        return events

    return lambda *messages, **fields: asyncio.ensure_future(posting(*messages, **fields))


def resume(events, payload=None):
    entry = {"status": "cancelled"} if payload is None else {"status": "resolved", "payload": payload}
    return [{"interruptId": it["id"], **entry} for it in events[-1]["outcome"]["interrupts"]]


def text(events):
    return "".join(it["delta"] for it in events if it["type"] == "TEXT_MESSAGE_CONTENT")


def outcome(events):
    return events[-1].get("outcome", {"type": "success"})["type"] if events[-1]["type"] == "RUN_FINISHED" else "error"


def task_of(events):
    return {"id": events[0]["metadata"]["sova"]["taskId"]}


@pytest.mark.parametrize("behind", ["stock", "native"])
async def test_the_official_client_answers_questions(peers, serve, run, sova, alice, behind):
    await serve(peers[behind])
    asked = (await run("ask"))["events"]
    assert [(it["reason"], it["message"]) for it in asked[-1]["outcome"]["interrupts"]] == [
        ("input_required", QUESTION)
    ]
    again = (await run(resume=resume(asked, "ask again")))["events"]
    await sova.restart()
    done = await run(resume=resume(again, "chunks 3"))
    assert (outcome(done["events"]), done["messages"][-1]["content"]) == ("success", "0 1 2 ")
    assert task_of(done["events"]) == task_of(asked)
    assert output(await alice.get(task_of(asked))) == "0 1 2 "
    failed = (await run("fail"))["events"]
    assert (failed[-1]["type"], failed[-1]["message"]) == ("RUN_ERROR", FAILURE)


@pytest.mark.parametrize("behind", ["stock", "native"])
async def test_stop_cancels_the_task(peers, serve, sova, alice, behind):
    await serve(peers[behind])
    url = f"{sova.url}/agents/agent/agui"
    stopped = await peers["client"].run(url, KEYS["alice"], "thread", "chunks 9 60", stopAt="TEXT_MESSAGE_CONTENT")
    await alice.sees(task_of(stopped["events"]), "canceled")
    await until(lambda: not peers[behind].working())


async def test_an_interrupt_that_is_given_up_cancels_its_task(peers, serve, run, alice):
    await serve(peers["stock"])
    asked = (await run("auth"))["events"]
    assert asked[-1]["outcome"]["interrupts"][0]["reason"] == "auth_required"
    assert outcome((await run(resume=resume(asked)))["events"]) == "cancelled"
    await alice.sees(task_of(asked), "canceled")
    asked = (await run("ask"))["events"]
    moved_on = (await run("never mind", resume=resume(asked)))["events"]
    assert (text(moved_on), state(await alice.get(task_of(asked)))) == ("never mind", "canceled")


@pytest.mark.parametrize("behind", ["stock", "native"])
async def test_an_answer_reaches_only_its_own_question_and_only_once(peers, serve, post, behind):
    await serve(peers[behind])
    before = sum(peers[behind].runs().values())
    asked = await post("ask", runId="1")
    assert resume(await post("ask", runId="1")) == resume(asked)
    answer = partial(post, "ask", resume=resume(asked, "ask again"))
    assert await answer(name="bob") == await answer(threadId="another") == (404, "TASK_NOT_FOUND")
    again = await answer(runId="2")
    assert resume(await answer(runId="2")) == resume(again) != resume(asked)
    assert resume(await answer(runId="2", resume=resume(asked, "something else"))) == resume(again)
    assert await answer(runId="3") == (400, "UNSUPPORTED_OPERATION")
    assert text(await post("ask", resume=resume(again, "Oslo"))) == "Oslo"
    assert sum(peers[behind].runs().values()) == before + 3


async def test_a_thread_is_its_owners_and_the_agent_is_told_what_it_has_not_seen(served, agent, post):
    agent.on["send"] = echo
    system = {"id": "s", "role": "system", "content": "Be brief."}
    first = await post(system, "one", context=[{"description": "page", "value": "home"}], state={"n": 1})
    answer = {"id": first[1]["messageId"], "role": "assistant", "content": "one"}
    await post(system, "one", answer, "two")
    await post("three", name="bob")
    opening, following, his = agent.turns
    assert opening.message["parts"][1]["text"].endswith("context: page: home\n\nsystem: Be brief.")
    assert opening.params["metadata"] == {"agui": {"state": {"n": 1}}}
    assert following.message["parts"] == [{"text": "two"}]
    assert opening.job.context_id == following.job.context_id != his.job.context_id


async def test_data_and_files_arrive_exactly_and_a_cancel_closes_the_message(served, agent, post, alice):
    def source(value, media_type, kind="data"):
        return {"type": kind, "value": value, "mimeType": media_type}

    content = [
        {"type": "image", "source": source(ENCODED, "image/png"), "metadata": {"filename": "a.png"}},
        {"type": "video", "source": source("https://example.com/v", "video/mp4", "url")},
        {"type": "document", "source": source(base64.b64encode(b"[null,%d]" % 2**64).decode(), "application/json")},
    ]
    parts = [
        {"raw": ENCODED, "mediaType": "image/png", "filename": "a.png"},
        {"url": "https://example.com/v", "mediaType": "video/mp4"},
        {"data": [None, 2**64]},
    ]
    posting = post({"id": "1", "role": "user", "content": content})
    turn = await agent.receive()
    assert turn.message["parts"] == parts
    turn.status("working", "Looking.")
    for part in parts:
        turn.chunk(part)
    [task] = await until(lambda: alice.tasks(status="TASK_STATE_WORKING"))
    await alice.cancel(task)
    events = await posting
    assert [it["value"] for it in events if it["type"] == "CUSTOM"] == parts
    assert events[1]["content"] == {"text": "Looking."}
    assert (events[-2]["type"], outcome(events)) == ("TEXT_MESSAGE_END", "cancelled")


async def test_a_stream_survives_keep_alives_and_ends_when_sova_stops(served, agent, sova, peers):
    url = f"{sova.url}/agents/agent/agui"
    running_it = asyncio.ensure_future(peers["client"].run(url, KEYS["alice"], "thread", "go"))
    turn = (await agent.receive()).accept()
    for word in "ab":
        turn.chunk(word)
        await asyncio.sleep(0.05)
        await sova.node.exchange.drain()  # Also a heartbeat.
    await sova.node.exchange.halt()
    result = await running_it
    assert (result["error"], text(result["events"]), result["events"][-1]["code"]) == (None, "ab", "SHUTTING_DOWN")
    assert turn.job.state == "working"


async def test_bad_input_is_refused_before_the_stream(served, agent, post, alice):
    def saying(*content):
        return {"id": "1", "role": "user", "content": list(content)}

    for refused in [
        post(),
        post("hello", threadId=""),
        post("hello", threadId="a\nb"),
        post("hello", runId=7),
        post("hello", resume=[{"interruptId": "x", "status": "maybe"}]),
        post({"role": "user", "content": "no id"}),
        post({"id": "1", "role": "assistant", "content": "hi"}),
        post(saying({"type": "hologram"})),
        post(saying({"type": "image", "source": {"type": "data", "value": "@@"}})),
    ]:
        assert await refused == (400, "INVALID_PARAMS")
    assert await post("hello", resume=[{"interruptId": "x", "status": "resolved"}]) == (404, "TASK_NOT_FOUND")
    async with alice.but({"Authorization": "Bearer wrong"}).http("POST", "/agui", json={}) as response:
        assert response.status == 401
    assert agent.turns == []


async def test_tools_state_reasoning_and_custom_events_get_through(native, run, alice):
    assert (await run("count", state={"count": 41}))["state"] == {"count": 42}
    calling = await run("tool", tools=TOOLS)
    assert calling["events"][-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["call-1"]}
    assert [it["value"] for it in calling["events"] if it["type"] == "CUSTOM"] == [{"eager": True, "tired": None}]
    thought, call = calling["messages"][-2:]
    assert (thought["content"], call["toolCalls"][0]["function"]["arguments"]) == ("Let me look.", '{"city":"Oslo"}')
    result = {"role": "tool", "toolCallId": "call-1", "content": "report"}
    reporting = await run(message=result, tools=TOOLS, forwardedProps={"a": None})
    sent = json.loads(text(reporting["events"]))
    assert sent["messages"] == reporting["messages"][:-1]
    assert (sent["tools"], sent["state"], sent["forwardedProps"]) == (TOOLS, {"count": 42}, {"a": None})

    later = json.loads(output(await alice.send("report", contextId=reporting["events"][0]["threadId"])))
    assert (later["threadId"], later["state"]) == (sent["threadId"], sent["state"])
    assert later["messages"][:-1] == reporting["messages"]
    assert sent["threadId"] != reporting["events"][0]["threadId"]


async def test_an_a2a_client_answers_an_interrupt_across_a_restart(native, a2a, sova):
    async def send(words, name="alice", **ids):
        parts = [types.Part(text=words)]
        async with a2a(name) as caller:
            return await caller.send(
                types.Message(message_id=str(uuid4()), role=types.Role.ROLE_USER, parts=parts, **ids)
            )

    def report(task):
        return json.loads("".join(it.text for it in task.artifacts[0].parts))

    context = (await send("count")).context_id
    first = report(await send("report", context_id=context))
    await send("count", context_id=context)
    asked = await send("ask", context_id=context)
    assert (asked.status.state, asked.status.message.parts[0].text) == (
        types.TaskState.TASK_STATE_INPUT_REQUIRED,
        QUESTION,
    )
    await sova.restart()
    done = await send("report", task_id=asked.id)
    sent = report(done)
    assert (done.id, done.status.state) == (asked.id, types.TaskState.TASK_STATE_COMPLETED)
    assert sent["resume"] == [{"interruptId": "question-1", "status": "resolved", "payload": "report"}]
    assert [it["content"][:6] for it in sent["messages"]] == ["count", "1", "report", '{"prot', "count", "2", "ask"]
    assert (sent["state"], sent["threadId"]) == ({"count": 2}, first["threadId"])
    his = report(await send("report", "bob", context_id=context))
    assert (len(his["messages"]), his["state"]) == (1, {})
    assert his["threadId"] != sent["threadId"]


async def test_an_open_interrupt_is_answered_as_it_asks_or_given_up(native, alice):
    asked = await alice.send("confirm")
    with pytest.raises(Refused, match=f"answer task {asked['id']}"):
        await alice.send("something else", contextId=asked["contextId"])
    with pytest.raises(Refused, match="JSON boolean"):
        await alice.send("no", task=asked)
    assert output(await alice.send("false", task=asked)) == "false"
    asked = await alice.send("confirm", contextId=asked["contextId"])
    with pytest.raises(Refused, match="JSON boolean"):
        await alice.send("1", task=asked)
    await alice.cancel(asked)
    resumes = [json.loads(output(await alice.send("report", contextId=asked["contextId"]))).get("resume") for _ in "12"]
    assert resumes == [[{"interruptId": "question-1", "status": "cancelled"}], None]


async def test_parts_and_tool_calls_cross_to_a2a(native, alice):
    file = {"raw": ENCODED, "mediaType": "image/png", "filename": "a.png"}
    task = await alice.send(parts=[{"data": {"n": 2**64}}, file])
    assert [it["parts"][0] for it in task["artifacts"]] == [{"text": f'{{"n":{2**64}}}'}, file]
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "tool"}]}
    task = (await alice.call("SendMessage", message=message, metadata={"agui": {"tools": TOOLS}}))["task"]
    mood, calls = (it["parts"][0]["data"] for it in task["artifacts"])
    assert mood == {"name": "mood", "value": {"eager": True, "tired": None}}
    assert calls["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"city":"Oslo"}'}


async def test_untidy_and_broken_streams(canned, serve, alice, post):
    await serve(
        canned, url=f"{canned.url}/agui", protocol="agui", options={"name": "Canned", "description": "Says the same."}
    )
    assert canned.bodies == []
    chunk = {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "a", "role": None}
    snapshot = {"type": "MESSAGES_SNAPSHOT", "messages": [{"id": "m", "role": "assistant", "content": "ab"}]}
    for canned.events in [
        [STARTED, chunk, {"type": "RAW", "event": 1}, {"type": "TEXT_MESSAGE_CHUNK", "delta": "b"}, FINISHED],
        [STARTED, snapshot, FINISHED],
        [STARTED, FINISHED, STARTED, {**FINISHED, "result": "ab"}],
    ]:
        task = await alice.send()
        assert (state(task), output(task)) == ("completed", "ab")
        assert outcome(await post("hello")) == "success"
    for reason, *canned.events in [
        ("OUTCOME_UNKNOWN", STARTED, chunk),
        ("OUTCOME_UNKNOWN", STARTED, FINISHED, STARTED),
        ("INVALID_AGENT_RESPONSE", STARTED, "<html>"),
        ("INVALID_AGENT_RESPONSE", STARTED, {**FINISHED, "outcome": {"type": "interrupt", "interrupts": []}}),
    ]:
        assert failure(await alice.send()) == (await post("hello"))[-1]["code"] == reason
    canned.events = [STARTED, FINISHED, {"type": "RUN_ERROR", "message": f"{canned.url} could not save"}]
    assert said(await alice.send()) == (await post("hello"))[-1]["message"] == "http://the-agent could not save"
    slip = {"message": "No.", "code": canned.url, "metadata": {"at": canned.url}}
    canned.events = [STARTED, {"type": "SUBAGENT_ERROR", "subagentRunId": "s", **slip}, {"type": "RUN_ERROR", **slip}]
    assert "127.0.0.1" not in json.dumps([await alice.send(), await post("hello")])


async def test_a_message_goes_on_across_a_snapshot_that_lacks_it(canned, serve, alice):
    await serve(canned, url=f"{canned.url}/agui", protocol="agui")
    one, two = ({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": it} for it in ("one ", "two"))
    canned.events = [STARTED, one, {"type": "MESSAGES_SNAPSHOT", "messages": []}, two, FINISHED]
    assert output(await alice.send()) == "one two"


async def test_an_agent_is_detected_without_being_run(peers, sova, alice):
    native = peers["native"]
    before = native.runs()
    await sova.serve(config={"agents": {"agent": native.settings["url"]}})
    assert output(await alice.send("detected")) == "detected"
    assert native.runs() == before | {"detected": 1}


async def test_an_agent_that_would_run_on_any_body_is_not_sent_a_run_to_detect_it(canned, sova, alice):
    canned.models, canned.events = [], [STARTED, FINISHED]
    await sova.serve(config={"agents": {"agent": f"{canned.url}/agui"}})
    with pytest.raises(Refused, match="name its `protocol`"):
        await alice.send()
    assert [it for it in canned.bodies if "jsonrpc" not in it] == []


async def test_a_model_is_shown_the_clients_own_history(canned, serve, post):
    await serve(canned)
    canned.events = [{"choices": [{"delta": {"content": "A cat."}, "finish_reason": "stop"}]}, "[DONE]"]
    await post("an answer that the client then discards")
    image = {"type": "image", "source": {"type": "data", "value": ENCODED, "mimeType": "image/png"}}
    history = [("user", [image]), ("assistant", "Yes?"), ("system", "Be brief.")]
    messages = [{"id": role, "role": role, "content": content} for role, content in history]
    assert text(await post(*messages, "What is it?", context=[{"description": "page", "value": "home"}])) == "A cat."
    assert [(it["role"], it["content"]) for it in canned.bodies[-1]["messages"]] == [
        ("system", "page: home\n\nBe brief."),
        ("user", [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}]),
        ("assistant", "Yes?"),
        ("user", "What is it?"),
    ]


async def test_several_interrupts_need_an_answer_each(canned, serve, alice):
    await serve(canned, url=f"{canned.url}/agui", protocol="agui")
    interrupts = [{"id": it, "reason": "tool_call"} for it in "ab"]
    canned.events = [STARTED, {**FINISHED, "outcome": {"type": "interrupt", "interrupts": interrupts}}]
    asked = await alice.send()
    assert asked["status"]["message"]["parts"][1] == {"data": {"interrupts": interrupts}}
    with pytest.raises(Refused, match="each of a, b"):
        await alice.send(task=asked, parts=[{"data": {"a": True}}])
    canned.events = [STARTED, FINISHED]
    assert state(await alice.send('{"a": true, "b": false}', task=asked)) == "completed"
    assert [(it["interruptId"], it["payload"]) for it in canned.bodies[-1]["resume"]] == [("a", True), ("b", False)]

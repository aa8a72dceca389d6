"""Any version of A2A to any other, with nothing changed on the way."""

import base64
import json
from decimal import Decimal

import pytest

from tests.calls.harness import message, output, said, state, words

EVERY_BYTE = base64.b64encode(bytes(range(256))).decode()
NUMBERS = '{"big": 9007199254740993, "huge": -123456789012345678901234567890, "int": 3, "fine": 0.1000000000000000001}'


def old_message(text, **tag):
    return {"role": "user", "parts": [{**tag, "text": text}]}


def as_0_1(agent, *, tutorial=False, streaming=False):
    agent.card_path = "/.well-known/agent.json"
    where = {"endpoints": [{"url": f"{agent.url}/a2a", "type": "a2a"}]} if tutorial else {"url": f"{agent.url}/a2a"}
    agent.card = {"name": "Old", "capabilities": {"streaming": streaming}, **where}

    def answer(turn):
        """Asks a question, and then repeats the answer."""
        key, tag = ("taskId", {}) if tutorial else ("id", {"type": "text"})
        named = {key: turn.params[key]}
        first = [it.params[key] for it in agent.turns].count(turn.params[key]) == 1
        question = {"role": "agent", "parts": [{**tag, "text": "Which one?"}]}
        status = {"state": "input-required", "message": question} if first else {"state": "completed"}
        artifacts = [] if first else [{"parts": [{**tag, "text": turn.text}]}]
        if not turn.streams:
            turn.say({**named, "status": status, "artifacts": artifacts})
            return
        turn.say({**named, "status": {"state": "working"}, "final": False})
        for artifact in artifacts:
            for at, letter in enumerate(words(artifact)):
                turn.say({**named, "artifact": {"index": 0, "append": at > 0, "parts": [{**tag, "text": letter}]}})
        turn.say({**named, "status": status, "final": True})
        turn.end()

    agent.on["send"] = answer


def as_0_3(agent):
    agent.card = {"name": "Middle", "url": agent.url, "protocolVersion": "0.3.0", "capabilities": {}}

    def answer(turn):
        task = {"kind": "task", "id": "agents-own-task-1", "contextId": "agents-own-context-1"}
        question = {"messageId": "q", "role": "agent", "parts": [{"kind": "text", "text": "Which one?"}]}
        if "taskId" in turn.message:
            artifacts = [{"artifactId": "a", "parts": turn.message["parts"]}]
            turn.say({**task, "status": {"state": "completed"}, "artifacts": artifacts})
        else:
            turn.say({**task, "status": {"state": "input-required", "message": question}})

    agent.on["send"] = answer


def as_1_0(agent):
    agent.on["send"] = lambda turn: turn.complete(turn.text) if "taskId" in turn.message else turn.ask("Which one?")


AGENTS = {
    "0.1": as_0_1,
    "0.1 streaming": lambda agent: as_0_1(agent, streaming=True),
    "tutorial": lambda agent: as_0_1(agent, tutorial=True),
    "0.3": as_0_3,
    "1.0": as_1_0,
}


@pytest.mark.parametrize("dialect", AGENTS)
async def test_callers_of_every_version_answer_a_question(sova, agent, alice, dialect):
    AGENTS[dialect](agent)
    await sova.serve(agent)

    for key, tag in ("id", {"type": "text"}), ("taskId", {}):
        named = {key: f"my-{key}"}
        task = await alice.call("tasks/send", **named, sessionId="talk", message=old_message("hello", **tag))
        assert (task[key], task["sessionId"]) == (named[key], "talk")
        assert (task["status"]["state"], said(task)) == ("input-required", "Which one?")
        task = await alice.call("tasks/send", **named, message=old_message("red", **tag))
        assert (task[key], task["status"]["state"], output(task)) == (named[key], "completed", "red")
        assert task["artifacts"][0]["parts"][0]["type"] == "text"
        assert await alice.call("tasks/get", **named) == task

    task = await alice.call("message/send", message=old_message("hello", kind="text") | {"messageId": "1"})
    assert (task["kind"], task["status"]["state"], said(task)) == ("task", "input-required", "Which one?")
    answer = old_message("green", kind="text") | {"messageId": "2", "taskId": task["id"]}
    assert output(await alice.call("message/send", message=answer)) == "green"

    task = await alice.send()
    assert (task["status"]["state"], said(task)) == ("TASK_STATE_INPUT_REQUIRED", "Which one?")
    assert output(await alice.send("blue", task=task)) == "blue"
    assert len(agent.turns) == 8
    assert not [turn for turn in agent.turns if b"my-" in turn.body or b"talk" in turn.body]


@pytest.mark.parametrize("dialect", AGENTS)
async def test_a_0_1_caller_streams_from_every_version(sova, agent, alice, dialect):
    AGENTS[dialect](agent)
    await sova.serve(agent)
    for text, ending in ("hello", "input-required"), ("red", "completed"):
        stream = await alice.open("tasks/sendSubscribe", id="mine", message=old_message(text, type="text"))
        items = await stream.items()
        assert {item["id"] for item in items} == {"mine"}
        assert [state(item) for item in items if item.get("final")] == [state(items[-1])] == [ending]
    assert "".join(words(item["artifact"]) for item in items if "artifact" in item) == "red"


async def test_a_0_1_retry_runs_once_and_a_finished_tasks_id_may_be_used_again(served, agent, alice):
    agent.on["send"] = lambda turn: turn.complete(turn.text)
    texts = ["one", "one", "two", "two", "one"]
    tasks = [await alice.call("tasks/send", id="mine", message=old_message(text)) for text in texts]
    assert list(map(output, tasks)) == texts
    assert [turn.text for turn in agent.turns] == ["one", "two", "one"]
    assert len({task["sessionId"] for task in tasks}) == 1


async def test_a_0_1_message_is_no_retry_long_after_its_task_has_finished(sova, agent, alice):
    await sova.serve(agent, config={"retry_window": "0.001ms"})
    agent.on["send"] = lambda turn: turn.complete(turn.text)
    for _ in range(2):
        await alice.call("tasks/send", id="daily", message=old_message("Any news?"))
        await sova.node.exchange.sweep()
    assert len(agent.turns) == 2


async def test_a_0_1_caller_cancels_by_its_own_id(served, agent, alice):
    opening = alice.open("tasks/sendSubscribe", id="mine", message=old_message("hello"))
    turn = (await agent.receive()).accept()
    await opening
    again = await alice.open("tasks/resubscribe", id="mine")
    task = await alice.call("tasks/cancel", id="mine")
    assert (task["id"], state(task), turn.job.state) == ("mine", "canceled", "canceled")
    last = (await again.items())[-1]
    assert (last["id"], state(last), last["final"]) == ("mine", "canceled", True)


def exactly(text):
    """As `json.loads`, but a number keeps its digits and its kind."""
    return json.loads(text, parse_float=lambda it: ("float", Decimal(it)))


@pytest.mark.parametrize("version", ["1.0", "0.3", "0.1"])
@pytest.mark.parametrize("path", ["", "/message:send"])
async def test_content_comes_back_exactly_even_from_the_store(sova, agent, alice, version, path):
    def mirror(turn):
        parts = json.dumps(json.loads(turn.body, parse_float=lambda it: f"<{it}>")["params"]["message"]["parts"])
        parts = parts.replace('"<', "").replace('>"', "")
        artifact = f'{{"artifactId": "a", "parts": {parts}, "x-artifact": {NUMBERS}}}'
        task = f'{{"id": "t{len(agent.turns)}", "status": {{"state": "completed"}}, "artifacts": [{artifact}]}}'
        result = f'{{"task": {task}}}' if version == "1.0" else task
        turn.write(f'{{"jsonrpc": "2.0", "id": 1, "result": {result}}}'.encode())

    agent.card |= {"supportedInterfaces": [agent.interface(agent.url, version=version)], "capabilities": {}}
    agent.on["send"] = mirror
    await sova.serve(agent)
    parts = [
        {"raw": EVERY_BYTE, "mediaType": "application/octet-stream", "filename": "all.bin"},
        {"text": "nul \0, line\u2028break\r\n, \U0001f989", "x-part": [None, True]},
        {"text": ""},
        {"data": "NUMBERS", "metadata": "NUMBERS"},
        {"data": [1, None]},
        {"url": "https://files.test/a%20b?c=d", "mediaType": "image/png"},
    ]
    params = {"message": message(parts=parts, extensions=["urn:x"], **{"x-message": "NUMBERS"}), "metadata": "NUMBERS"}
    body = params if path else {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    sent, numbers = exactly(json.dumps(parts).replace('"NUMBERS"', NUMBERS)), exactly(NUMBERS)

    async with alice.http("POST", path, data=json.dumps(body).replace('"NUMBERS"', NUMBERS)) as response:
        answer = exactly(await response.text())
    task = answer.get("result", answer)["task"]
    assert task["artifacts"] == [{"artifactId": "a", "parts": sent, "x-artifact": numbers}]
    assert task["history"][0]["parts"] == sent
    upstream = exactly(agent.turns[0].body)["params"]
    assert upstream["metadata"] == upstream["message"]["x-message"] == numbers
    assert upstream["message"]["extensions"] == ["urn:x"]

    await sova.restart()
    async with alice.http("GET", f"/tasks/{task['id']}") as response:
        assert exactly(await response.text()) == task


@pytest.mark.parametrize("streaming", [True, False])
async def test_extensions_are_asked_for_and_reported(sova, new_agent, alice, streaming):
    agent = await new_agent(streaming=streaming)
    await sova.serve(agent)

    def activate(turn):
        turn.answer_headers["A2A-Extensions"] = turn.headers["A2A-Extensions"].split(",")[0]
        turn.complete()

    agent.on["send"] = activate
    stream = await alice.but({"A2A-Extensions": "urn:a, urn:b"}).stream()
    assert agent.turns[0].headers["A2A-Extensions"] == "urn:a,urn:b"
    assert stream.response.headers["A2A-Extensions"] == "urn:a"
    old = old_message("hello") | {"messageId": "m"}
    async with alice.but({"X-A2A-Extensions": "urn:c"}).post("message/send", {"message": old}) as response:
        assert response.headers["X-A2A-Extensions"] == "urn:c"

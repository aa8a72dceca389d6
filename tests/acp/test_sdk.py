"""Against `acp-sdk`: its client calls a stock A2A agent, and `a2a-sdk`'s client calls its server."""

import asyncio
import json
from uuid import uuid4

import pytest
from a2a import types

from tests.acp.crash import crash_in_mid_run
from tests.calls.harness import KEYS, Refused, until
from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.processes import StockAgent, running
from tests.peers.runs import AcpServer, run_client


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acp")
    with running(StockAgent(folder, bindings=["JSONRPC"]), AcpServer(folder)) as both:
        yield both


@pytest.fixture
async def server(peers, serve):
    """It is given by its URL alone."""
    await serve(peers[1])
    return peers[1]


def saying(text, **ids):
    return types.Message(message_id=str(uuid4()), role=types.Role.ROLE_USER, parts=[types.Part(text=text)], **ids)


def said(holder):
    return "".join(it.text for it in holder.parts)


async def test_the_sdks_client_calls_an_a2a_agent_at_its_own_address_and_at_the_directorys(peers, serve, sova):
    await serve(peers[0])
    seen = await asyncio.to_thread(run_client, "tests.acp.client", sova.url, KEYS["alice"])
    events = ["run.created", "run.in-progress", "message.created", "0 ", "1 ", "message.completed", "run.completed"]
    assert seen["/acp"] == seen["/agents/agent/acp"]
    assert seen["/acp"] == {
        "ping": None,
        "agents": ["agent"],
        "manifest": "Does what the first word of a message says.",
        "sync": ["completed", "hello"],
        "reply": ["completed", "reply once"],
        "failure": ["failed", FAILURE],
        "stream": events,
        "async": ["completed", "0 1 "],
        "events": events,
        "question": ["awaiting", QUESTION],
        "resumed": ["run.in-progress", "run.awaiting"],
        "answered": ["completed", "Oslo"],
        "answered twice": "invalid_input",
        "cancel": ["cancelled"],
        "parts come back": True,
        "conversation": 2,
        "history": [["user", "first"], ["agent/agent", "first"], ["user", "report"], ["agent/agent", '{"conv']],
        "no agent": "not_found",
    }


async def test_an_a2a_client_calls_the_sdks_server_which_detection_does_not_run(server, a2a):
    async with a2a() as client:
        assert (client.card.name, server.journal()["runs"]) == ("stock", [])
        asked = await client.send(saying("ask"))
        assert (asked.status.state, said(asked.status.message)) == (types.TaskState.TASK_STATE_INPUT_REQUIRED, QUESTION)
        again = await client.send(saying("ask again", task_id=asked.id))
        assert again.status.state == types.TaskState.TASK_STATE_INPUT_REQUIRED
        done = await client.send(saying("Oslo", task_id=asked.id))
        assert (done.status.state, list(map(said, done.artifacts))) == (types.TaskState.TASK_STATE_COMPLETED, ["Oslo"])
        report = await client.send(saying("report", context_id=asked.context_id))
        assert json.loads(said(report.artifacts[0]))["history"] == ["ask", "Oslo"]
        failed = await client.send(saying("fail"))
        assert (failed.status.state, said(failed.status.message)) == (types.TaskState.TASK_STATE_FAILED, FAILURE)


async def test_an_acp_caller_keeps_its_roles_and_the_agent_its_messages_and_generic_events(server, http):
    said = [{"role": role, "parts": [{"content": text}]} for role, text in (("agent/b", "Hi."), ("user", "report"))]
    run = (await http("POST", "/acp/runs", {"agent_name": "agent", "input": said})).body
    assert json.loads(run["output"][0]["parts"][0]["content"])["input"] == [["agent/b", "Hi."], ["user", "report"]]
    ask = {"agent_name": "agent", "input": [{"parts": [{"content": "think"}]}], "mode": "stream"}
    events = (await http("POST", "/acp/runs", ask)).body
    assert [it["generic"] for it in events if it["type"] == "generic"] == [{"thought": "Hmm."}]
    assert [[part["content"] for part in it["parts"]] for it in events[-1]["run"]["output"]] == [["one"], ["two"]]


async def test_two_owners_who_choose_one_session_do_not_share_it(server, http):
    session = str(uuid4())

    def run(text, who):
        ask = {"agent_name": "agent", "input": [{"parts": [{"content": text}]}], "session_id": session}
        return http("POST", "/acp/runs", ask, who=who)

    await run("hers", "alice")
    assert (await http("GET", f"/acp/sessions/{session}", who="bob")).status == 404
    assert json.loads((await run("report", "bob")).body["output"][0]["parts"][0]["content"])["history"] == []


async def test_a_run_and_a_question_outlast_a_crash_of_sova(server, sova, alice):
    await crash_in_mid_run(server, sova, alice)
    assert server.journal()["runs"].count("chunks 2 600") == 1


async def test_a_run_at_work_takes_no_message_and_can_be_canceled(server, alice):
    task = await alice.sees(await alice.send("work 600", wait=False), "working")
    with pytest.raises(Refused, match="takes no message while it works"):
        await alice.send("more", task=task)
    await alice.cancel(task)
    await alice.sees(task, "canceled")
    await until(lambda: not server.journal()["working"])

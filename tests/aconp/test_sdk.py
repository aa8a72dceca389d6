"""`agntcy-acp`'s client calls a stock A2A agent, and `a2a-sdk`'s client calls a server built on its types."""

import asyncio
import json

import pytest
from a2a import types

from tests.acp.crash import crash_in_mid_run
from tests.acp.test_sdk import said, saying
from tests.calls.harness import KEYS, Refused, message, state
from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.processes import StockAgent, running
from tests.peers.runs import AconpServer, run_client


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aconp")
    with running(StockAgent(folder, bindings=["JSONRPC"]), AconpServer(folder)) as both:
        yield both


@pytest.fixture
async def talker(peers, serve):
    await serve(peers[1], url=f"{peers[1].url}/agents/talker")
    return peers[1]


@pytest.fixture
async def mailer(peers, serve):
    await serve(peers[1], url=f"{peers[1].url}/agents/mailer")
    return peers[1]


async def test_the_sdks_client_calls_an_a2a_agent_at_its_own_address_and_at_the_directorys(peers, serve, sova):
    await serve(peers[0])
    seen = await asyncio.to_thread(run_client, "tests.aconp.client", sova.url, KEYS["alice"])
    assert seen["/aconp"] == seen["/agents/agent/aconp"]
    assert seen["/aconp"] == {
        "agent": {"name": "agent", "version": "1.2.3"},
        "takes": True,
        "wait": ["success", "hello"],
        "failure": ["error", FAILURE],
        "stream": [["pending", ""], ["pending", "0 "], ["pending", "0 1 "], ["success", "0 1 "]],
        "line ends": ["success", "a\u2028b\x85c"],
        "failed stream": ["error", "error"],
        "question": ["interrupted", QUESTION],
        "found": True,
        "answered": ["success", "Oslo"],
        "answered twice": 409,
        "cancel": ["error", 499],
        "thread": ["interrupted", "success", "Oslo"],
        "conversation": 3,
        "runs": ["success", "success"],
        "history": ['{"co', "Oslo"],
        "threads": True,
        "no run": 404,
    }


async def test_an_a2a_client_calls_a_server_which_detection_does_not_run(talker, a2a):
    async with a2a() as client:
        assert (client.card.name, talker.journal()["runs"]) == ("talker", [])
        asked = await client.send(saying("ask"))
        assert (asked.status.state, said(asked.status.message)) == (types.TaskState.TASK_STATE_INPUT_REQUIRED, QUESTION)
        done = await client.send(saying("Oslo", task_id=asked.id))
        assert (done.status.state, list(map(said, done.artifacts))) == (types.TaskState.TASK_STATE_COMPLETED, ["Oslo"])
        report = await client.send(saying("report", context_id=asked.context_id))
        assert json.loads(said(report.artifacts[0])) == ["ask", "report"]
        failed = await client.send(saying("fail"))
        assert (failed.status.state, said(failed.status.message)) == (types.TaskState.TASK_STATE_FAILED, FAILURE)


async def test_a_server_with_several_agents_says_how_to_choose(peers, serve, sova):
    await serve(peers[1])
    assert "2 agents ('talker', 'mailer'); end the URL with /agents/" in sova.node.directory.get("agent").problem


async def test_text_goes_to_the_one_field_that_takes_it_and_an_answer_to_that_of_its_interrupt(mailer, alice):
    asked = await alice.send("Lunch")
    assert asked["status"]["message"]["parts"] == [{"data": {"approve": {"subject": "Lunch"}}}]
    done = await alice.send("yes", task=asked)
    assert [it["parts"] for it in done["artifacts"]] == [[{"data": {"sent": "yes"}}], [{"text": "Sent."}]]
    with pytest.raises(Refused, match=r"INVALID_PARAMS.*'subject' is a required property"):
        await alice.send(message(parts=[{"data": {"copies": 2}}]))
    with pytest.raises(Refused, match="CONTENT_TYPE_NOT_SUPPORTED"):
        await alice.send(message(parts=[{"raw": "AAAA"}]))


async def test_an_aconp_caller_and_agent_exchange_their_own_values(mailer, http):
    ask = {"input": {"subject": "Lunch", "copies": 2**53 + 1}, "config": {"tags": ["a"]}, "metadata": {"b": 1}}
    asked = (await http("POST", "/aconp/runs/wait", ask)).body
    assert mailer.journal()["runs"][-1].items() >= ask.items()
    assert asked["output"] == {"type": "interrupt", "interrupt": {"approve": ask["input"]}}
    run = f"/aconp/runs/{asked['run']['run_id']}"
    await http("POST", run, {"verdict": "yes"})
    said = [{"role": "assistant", "content": "Sent."}]
    done = (await http("GET", f"{run}/wait")).body
    assert done["output"] == {"type": "result", "values": {"sent": "yes"}, "messages": said}
    specs = (await http("GET", "/aconp/agents/agent/descriptor")).body["specs"]
    assert specs["input"]["required"] == ["subject"]


async def test_a_run_and_a_question_outlast_a_crash_of_sova(talker, sova, alice):
    await crash_in_mid_run(talker, sova, alice)
    assert [it["input"] for it in talker.journal()["runs"]].count({"text": "chunks 2 600"}) == 1


@pytest.mark.parametrize(("text", "stands"), [("work 600", "working"), ("ask", "input-required")])
async def test_a_run_that_was_told_to_stop_is_canceled_and_not_failed(talker, alice, text, stands):
    task = await alice.sees(await alice.send(text, wait=False), stands)
    assert state(await alice.cancel(task)) == "canceled"
    assert talker.journal()["working"] == []

"""What ACP's callers are told when things are not as usual."""

from uuid import uuid4

import pytest

from tests.calls.harness import Caller, Gateway, output, said, until
from tests.peers.scripted import echo

RUNS = "/agents/agent/acp/runs"


def run(*parts, **fields):
    return {"agent_name": "agent", "input": [{"role": "user", "parts": list(parts or [{"content": "hi"}])}], **fields}


async def test_bad_input_gets_acps_own_error_and_reaches_no_agent(served, agent, http):
    elsewhere = {"id": str(uuid4()), "history": ["http://elsewhere.invalid/1"]}
    for body, words in [
        (b"{", "not valid JSON"),
        ([], "Expected `object`"),
        (run(mode="later"), "$.mode"),
        (run(input=[]), "at least one part"),
        (run(input=[{"role": "system", "parts": []}]), "role"),
        (run({"content": 1}), "$.content"),
        (run({"content": "a", "content_url": "http://a.invalid"}), "not both"),
        (run({"content": "é!", "content_encoding": "base64"}), "not base64"),
        (run(session_id="mine"), "UUID"),
        (run(session_id=str(uuid4()), session={"id": str(uuid4())}), "is not the id"),
        (run(session=elsewhere), "fetches no session"),
    ]:
        answer = await http("POST", RUNS, body)
        assert (answer.status, answer.body["code"]) == (422, "invalid_input")
        assert words in answer.body["message"]
    assert (await http("GET", "/acp/agents?limit=0")).status == 422
    for path in ("/acp/runs/%00", "/acp/sessions/%00", "/acp/agents/%00", "/acp/other", "/agents/agent/acp/agents/b"):
        answer = await http("GET", path)
        assert (answer.status, answer.body["code"]) == (404, "not_found")
    assert agent.turns == []


@pytest.mark.parametrize(("ends", "code"), [("failed", "server_error"), ("rejected", "invalid_input")])
async def test_a_task_that_fails_after_some_output_is_a_failed_run(served, agent, http, ends, code):
    def fail(turn):
        turn.accept().chunk("half")
        turn.status(ends, "No luck.")

    agent.on["send"] = fail
    whole, events = (await http("POST", RUNS, run())).body, (await http("POST", RUNS, run(mode="stream"))).body
    assert events[-1]["type"] == "run.failed"
    for it in (whole, events[-1]["run"]):
        assert (it["status"], it["error"]["code"], it["error"]["message"]) == ("failed", code, "No luck.")
        assert it["output"][0]["parts"][0]["content"] == "half"
    assert (await http("GET", f"{RUNS}/{events[0]['run']['run_id']}/events")).body["events"] == events


async def test_a_session_may_bring_its_own_history_and_no_other(served, agent, http):
    agent.on["send"] = echo
    first = (await http("POST", RUNS, run())).body
    session = (await http("GET", f"/agents/agent/acp/sessions/{first['session_id']}")).body
    assert (await http("POST", RUNS, run(session=session))).body["status"] == "completed"
    fork = await http("POST", RUNS, run(session=session | {"id": str(uuid4())}))
    assert (fork.status, len(agent.turns)) == (422, 2)


async def test_a_repeated_answer_is_sent_once_and_another_is_refused(served, agent, http):
    def answer(text):
        return {"await_resume": {"type": "message", "message": {"parts": [{"content": text}]}}, "mode": "async"}

    agent.on["send"] = lambda turn: turn.ask("Which?")
    path, key = f"{RUNS}/{(await http('POST', RUNS, run())).body['run_id']}", {"Idempotency-Key": "one"}
    agent.on["send"] = lambda turn: turn.accept()
    assert [(await http("POST", path, answer(it), headers=key)).status for it in "aab"] == [202, 202, 409]
    assert len(agent.turns) == 2


async def test_a_run_that_waits_in_a_mailbox_is_no_success_and_can_be_read_later(sova, agent, http):
    await sova.serve(agent, offline="queue")
    await agent.stop()
    waiting, events = await http("POST", RUNS, run()), (await http("POST", RUNS, run(mode="stream"))).body
    assert (waiting.status, waiting.body["status"]) == (202, "created")
    assert (events[-1]["type"], events[-1]["error"]["data"]["reason"]) == ("error", "TASK_QUEUED")
    assert (await http("POST", f"{RUNS}/{waiting.body['run_id']}/cancel")).body["status"] == "cancelled"
    assert (await http("POST", f"{RUNS}/{waiting.body['run_id']}/cancel")).status == 409


async def test_the_directory_lists_what_can_be_called_by_the_page(sova, agent, http):
    listed = {"description": {"name": "Listed", "input_content_types": ["*/*"]}}
    await sova.serve(agent, config={"agents": {"b.c": agent.url, "a-listed": listed}})
    for query, names in ("", ["agent", "b.c"]), ("?limit=1", ["agent"]), ("?offset=1", ["b.c"]):
        assert [it["name"] for it in (await http("GET", f"/acp/agents{query}")).body["agents"]] == names


@pytest.mark.parametrize("protocol", ["acp", "aconp"])
async def test_a_description_that_sova_writes_is_enough_for_another_to_call_the_agent(
    sova, agent, http, session, seen, tmp_path, protocol
):
    agent.on["send"] = lambda turn: echo(turn) if "taskId" in turn.message else turn.ask("Which?")
    await sova.serve(agent, config={"anonymous": True})
    await until(lambda: sova.node.directory.get("agent").description)
    written = (await http("GET", f"/api/agents/agent/description?format={protocol}")).body
    other = Gateway(tmp_path / "other")
    await other.serve(config={"agents": {"agent": {"description": written}}})
    try:
        caller = Caller(other, session, "bob", seen)
        assert said(asked := await caller.send()) == "Which?"
        assert output(await caller.send("That.", task=asked)) == "That."
        assert other.node.directory.get("agent").definition.protocol == protocol
    finally:
        await other.stop()

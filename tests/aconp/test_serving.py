"""What AConP's callers are told when things are not as usual."""

import asyncio
from uuid import uuid4

from tests.calls.harness import KEYS, until
from tests.peers.scripted import echo

AT = "/agents/agent/aconp"
HI = {"input": {"text": "hi"}}


async def test_bad_input_gets_a_bare_string_and_reaches_no_agent(served, agent, http):
    thread = f"/threads/{uuid4()}"
    for method, path, body, status, words in [
        ("POST", "/runs", b"{", 422, "not valid JSON"),
        ("POST", "/runs", {}, 422, "needs an `input`"),
        ("POST", "/runs", {"input": {"text": 1}}, 422, "$.text"),
        ("POST", "/runs", HI | {"stream_mode": "all"}, 422, "$.stream_mode"),
        ("POST", "/runs", HI | {"after_seconds": 5}, 422, "does not schedule"),
        ("POST", "/runs", HI | {"webhook": "file:///x"}, 422, "webhook"),
        ("POST", "/runs", HI | {"agent_id": str(uuid4())}, 404, "there is no agent"),
        ("POST", "/threads/mine/runs", HI, 422, "must be a UUID"),
        ("POST", "/threads", {"metadata": {"a": 1}}, 422, "keeps no `metadata`"),
        ("POST", "/agents/search", {"limit": 1001}, 422, "from 1 to 1000"),
        ("POST", "/agents/search", {"offset": -1}, 422, "`offset`"),
        ("POST", f"{thread}/copy", None, 422, "cannot be changed, copied or deleted"),
        ("GET", "/runs/%00/wait", None, 404, "there is no task"),
        ("GET", "/threads/mine", None, 404, "no such thread"),
        ("GET", "/threads/%00/history", None, 404, "no such thread"),
        ("GET", "/threads//runs", None, 404, "no such thread"),
        ("GET", "/store", None, 404, "no such operation"),
    ]:
        answer = await http(method, AT + path, body)
        assert (answer.status, type(answer.body)) == (status, str)
        assert words in answer.body
    assert agent.turns == []


async def test_a_thread_is_its_owners_and_takes_one_run_at_a_time(served, agent, http):
    agent.on["send"] = lambda turn: turn.accept()
    thread = f"{AT}/threads/{(mine := str(uuid4()))}"
    first = (await http("POST", f"{thread}/runs", HI)).body["run_id"]
    assert (await http("POST", f"{thread}/runs", HI)).status == 409
    assert (await http("POST", f"{AT}/threads", {"thread_id": mine})).status == 409
    assert (await http("POST", f"{AT}/threads", {"thread_id": mine}, who="bob")).body["status"] == "idle"
    assert (await http("POST", f"{thread}/runs", HI, who="bob")).status == 200
    assert len({it.message["contextId"] for it in agent.turns}) == 2
    assert (await http("GET", f"{AT}/threads/{uuid4()}/runs/{first}")).status == 404
    assert (await http("POST", f"{thread}/runs", HI | {"multitask_strategy": "interrupt"})).status == 200
    assert (await http("GET", f"{thread}/runs/{first}/wait")).body["output"]["errcode"] == 499


async def test_of_runs_that_reach_a_thread_together_one_starts(served, agent, http):
    agent.on["send"] = lambda turn: turn.accept()
    runs = f"{AT}/threads/{uuid4()}/runs"
    answers = await asyncio.gather(*(http("POST", runs, HI) for _ in range(4)))
    assert sorted(it.status for it in answers) == [200, 409, 409, 409]


async def test_a_thread_is_busy_though_another_of_its_runs_has_ended_since(served, agent, http):
    runs = f"{AT}/threads/{uuid4()}/runs"
    agent.on["send"] = lambda turn: turn.ask("Which?")
    asking = (await http("POST", f"{runs}/wait", HI)).body["run"]["run_id"]
    agent.on["send"] = lambda turn: turn.accept()
    await http("POST", runs, HI)
    assert (await http("POST", f"{runs}/{asking}/cancel")).status == 204
    assert (await http("POST", runs, HI)).status == 409
    assert (await http("GET", runs.removesuffix("/runs"))).body["status"] == "busy"


async def test_a_retry_of_an_earlier_run_does_not_interrupt_a_later_one(served, agent, http):
    agent.on["send"] = lambda turn: turn.accept()
    runs, ask = f"{AT}/threads/{uuid4()}/runs", HI | {"multitask_strategy": "interrupt"}
    first, second, again = [(await http("POST", runs, ask, headers={"Idempotency-Key": it})).body for it in "aba"]
    assert again["run_id"] == first["run_id"]
    assert (await http("GET", f"{runs}/{second['run_id']}")).body["status"] == "pending"


async def test_an_id_does_not_give_away_an_agent_that_the_caller_may_not_call(sova, agent, http):
    callers = {"alice": {"key": KEYS["alice"]}, "bob": {"key": KEYS["bob"], "allow": ["other"]}}
    await sova.serve(agent, config={"callers": callers})
    agent_id, unknown = (await http("POST", "/aconp/agents/search", {})).body[0]["agent_id"], str(uuid4())
    hers, nobodys = [(await http("GET", f"/aconp/agents/{it}", who="bob")).body for it in (agent_id, unknown)]
    assert hers == nobodys.replace(unknown, agent_id)


async def test_a_caller_that_leaves_cancels_its_run_unless_it_says_continue(served, agent, http, alice):
    for fields in ({"on_disconnect": "continue"}, {}):
        waiting = asyncio.ensure_future(http("POST", f"{AT}/runs/wait", HI | fields))
        (await agent.receive()).accept()
        waiting.cancel()
    kept, dropped = sorted(await alice.tasks(), key=lambda it: it["id"])
    await alice.sees(dropped, "canceled")
    await alice.sees(kept, "working")


async def test_a_run_past_its_deadline_is_a_timeout(sova, agent, http):
    agent.on["send"] = lambda turn: turn.accept()
    await sova.serve(agent, timeouts={"task": "100ms"})
    ended = (await http("POST", f"{AT}/runs/wait", HI)).body
    assert (ended["run"]["status"], ended["output"]["type"]) == ("timeout", "error")


async def test_a_run_that_waits_in_a_mailbox_is_pending_and_has_no_output(sova, agent, http):
    await sova.serve(agent, offline="queue")
    await agent.stop()
    waiting = (await http("POST", f"{AT}/runs/wait", HI)).body
    run = f"{AT}/runs/{waiting['run']['run_id']}"
    for it in (waiting, (await http("GET", f"{run}/wait")).body):
        assert (it["run"]["status"], "output" in it) == ("pending", False)
    last = (await http("GET", f"{run}/stream")).body[-1]
    assert (last["type"], last["status"]) == ("error", "pending")


async def test_a_webhook_is_sent_the_run(served, agent, http, webhook):
    agent.on["send"] = echo
    run = (await http("POST", f"{AT}/runs/wait", HI | {"webhook": webhook.url, "metadata": {"a": 1}})).body["run"]
    await until(lambda: run in webhook.accepted)
    assert run["creation"]["metadata"] == {"a": 1}
    assert webhook.url not in str(agent.turns[0].params)


async def test_a_long_stream_of_values_grows_with_its_length_and_not_its_square(served, agent, http):
    def chatter(turn):
        for _ in range(500):
            turn.chunk("x" * 200)
        turn.status("completed")

    agent.on["send"] = chatter
    sizes = [len(it["values"]["text"]) for it in (await http("POST", f"{AT}/runs/stream", HI)).body]
    assert sizes[-1] == 100_000
    assert sum(sizes) < 15 * sizes[-1]

"""AConP servers that fall short of the specification, most of them as the reference one, `workflow-srv`, does."""

import asyncio

import pytest
from aiohttp import web

from sova.protocols.aconp import outbound
from tests.calls.harness import Refused, message, output, state

AGENT = "5f0c1f3e-0000-4000-8000-000000000000"
PENDING, MISSING = {"run_id": "1", "status": "pending"}, (500, {"detail": "Not implemented"})
DONE = {"run": PENDING | {"status": "success"}, "output": {"type": "result", "values": "done"}}


@pytest.fixture
def start(canned, serve):
    async def start(capabilities, routes):
        about = {"ref": {"name": "one", "version": "1"}, "description": "One."}
        canned.routes = {
            f"GET /agents/{AGENT}/descriptor": (200, {"metadata": about, "specs": {"capabilities": capabilities}}),
            "POST /runs": (200, PENDING),
            "GET /runs/1": (200, PENDING),
            "GET /runs/1/wait": (200, DONE),
            **routes,
        }
        await serve(canned, url=f"{canned.url}/agents/{AGENT}")

    return start


async def silence(request):
    await web.StreamResponse(headers={"Content-Type": "text/event-stream"}).prepare(request)
    await asyncio.Event().wait()


async def test_a_server_that_lists_nothing_says_how_to_name_its_agent(canned, serve, sova):
    canned.routes = {"POST /agents/search": (422, {"detail": "At least one of 'name' or 'version' must be provided"})}
    await serve(canned)
    assert "end the URL with /agents/" in sova.node.directory.get("agent").problem


@pytest.mark.parametrize(("custom", "sent"), [(False, None), (True, ["values", "custom"])])
async def test_the_default_stream_mode_is_not_named(start, canned, alice, custom, sent):
    await start({"streaming": {"values": True, "custom": custom}}, {})
    assert output(await alice.send()) == "done"
    assert canned.bodies["POST /runs"].get("stream_mode") == sent


async def test_the_reference_server_keeps_a_conversation_through_stateless_runs(start, canned, alice, bob):
    can = {"threads": True, "streaming": {"values": True, "custom": True}}
    await start(can, {f"GET /agents/{AGENT}/openapi": (200, {"openapi": "3.1.1"})})
    threads = []
    for number, caller in enumerate((alice, alice, bob)):
        run = {"run_id": f"r{number}", "status": "success"}
        canned.routes |= {"POST /runs": (200, run), f"GET /runs/r{number}/wait": (200, DONE)}
        assert output(await caller.send(message(contextId="ours"))) == "done"
        assert "stream_mode" not in canned.bodies["POST /runs"]
        threads.append(canned.bodies["POST /runs"]["config"]["configurable"]["thread_id"])
    assert threads[0] == threads[1] != threads[2]


async def test_two_owners_who_name_one_thread_in_their_config_do_not_share_it(start, canned, http):
    await start({}, {})
    ask, sent = {"input": {"a": 1}, "config": {"tags": ["a"], "configurable": {"thread_id": 1, "b": 2}}}, []
    for who in ("alice", "alice", "bob"):
        await http("POST", "/aconp/runs/wait", ask, who=who)
        sent.append(canned.bodies["POST /runs"]["config"])
    assert sent[0] == sent[1] != sent[2]
    assert (sent[2]["tags"], sent[2]["configurable"]["b"]) == (["a"], 2)


async def test_a_run_that_ends_while_its_stream_stays_silent_is_noticed(start, canned, alice):
    statuses = ["error", "pending"]

    async def look(request):
        return web.json_response(PENDING | {"status": statuses.pop()})

    failed = {"run": PENDING | {"status": "error"}, "output": {"type": "error", "description": "No luck."}}
    routes = {"GET /runs/1/stream": silence, "GET /runs/1": look, "GET /runs/1/wait": (200, failed)}
    await start({"streaming": {"values": True}}, routes)
    assert state(await asyncio.wait_for(alice.send(), 10)) == "failed"


async def test_a_server_that_cannot_cancel_says_so_and_its_run_goes_on(start, alice):
    await start({}, {"GET /runs/1/wait": silence, "POST /runs/1/cancel": MISSING})
    task = await alice.sees(await alice.send(wait=False), "working")
    with pytest.raises(Refused, match="TASK_NOT_CANCELABLE"):
        await alice.cancel(task)
    assert state(await alice.get(task)) == "working"


async def test_a_question_can_be_canceled_though_its_server_cannot(start, alice):
    asking = PENDING | {"status": "interrupted"}
    asked = {"run": asking, "output": {"type": "interrupt", "interrupt": {"a": 1}}}
    await start({}, {"GET /runs/1": (200, asking), "GET /runs/1/wait": (200, asked), "POST /runs/1/cancel": MISSING})
    assert state(await alice.cancel(await alice.send())) == "canceled"


async def test_a_run_that_is_slow_to_stop_is_still_canceled_after_a_restart(start, canned, sova, alice, monkeypatch):
    monkeypatch.setattr(outbound, "STOP_PATIENCE", 0.01)
    await start({}, {"GET /runs/1/wait": silence, "POST /runs/1/cancel": (200, None)})
    task = await alice.sees(await alice.send(wait=False), "working")
    await alice.cancel(task)
    canned.routes["GET /runs/1/wait"] = 200, {"run": PENDING | {"status": "error"}}
    await sova.restart()
    assert state(await alice.get(task)) == "canceled"

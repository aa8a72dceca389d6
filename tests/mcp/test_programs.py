"""Servers that Sova starts itself."""

import sys
import time
from pathlib import Path

import pytest

from sova.infrastructure.compute.child import INHERITED
from sova.protocols.mcp.outbound import dialer, link, session
from tests.calls.harness import Refused, failure, said, state, until
from tests.mcp.hosts import HANDSHAKE, STATELESS, Failed, messages
from tests.operations import calls
from tests.peers.processes import ROOT, Sova, wait_until

SECRET = "the-servers-own-token"


def program(manner="refuse", **settings):
    return {"command": [sys.executable, "-SP", str(ROOT / "tests/peers/mcp_program.py"), manner], **settings}


async def about(caller, word="about"):
    return (await caller.send(word))["artifacts"][0]["parts"][0]["data"]


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def sweep(gateway, seconds):
    for table in list(gateway.node._protocols["mcp"]._keeper.tables):
        table.probed_at += seconds
        table.sweep(now=time.monotonic() + seconds)


async def test_a_program_gets_only_its_own_environment_and_ends_with_sova(gateway, a2a, tmp_path, monkeypatch):
    monkeypatch.setenv("SOVA_SECRET", "sovas-own-secret")
    await gateway.serving(it=program(env={"TOKEN": SECRET}, cwd=str(tmp_path)))
    it = await about(a2a("it"), "fork")
    assert it["env"].keys() - {*INHERITED, "LC_CTYPE"} == {"TOKEN"} and it["cwd"] == str(tmp_path)
    assert said(await a2a("it").send("leak")) == "bad token ***"
    assert runs(it["pid"]) and runs(it["child"])
    await gateway.stop()
    await until(lambda: not runs(it["pid"]) and not runs(it["child"]))


@pytest.mark.parametrize(("word", "reason"), [("crash", "OUTCOME_UNKNOWN"), ("garbage", "INVALID_AGENT_RESPONSE")])
async def test_a_crash_fails_only_the_calls_in_flight_at_that_process(gateway, a2a, word, reason):
    await gateway.serving(it=program())
    alice, bob = a2a("it"), a2a("it", "bob")
    alices, bobs = (await about(alice))["pid"], (await about(bob))["pid"]
    hers, his = [await it.sees(await it.send("hang", wait=False), "working") for it in (alice, bob)]
    assert failure(await alice.send(word)) == failure(await alice.sees(hers, "failed")) == reason
    assert (await about(alice))["pid"] not in (alices, bobs)
    assert ((await about(bob))["pid"], state(await bob.get(his))) == (bobs, "working")


async def test_a_question_that_may_be_either_of_two_calls_is_put_to_neither(gateway, a2a):
    await gateway.serving(it=program())
    alice = a2a("it")
    other = await alice.sees(await alice.send("hang", wait=False), "working")
    assert "one at a time" in said(await alice.send("ask"))
    assert state(await alice.get(other)) == "working"


@pytest.mark.parametrize("manner", ["ignore", "crash"])
async def test_a_program_that_cannot_cope_with_discovery_still_gets_its_handshake(gateway, a2a, monkeypatch, manner):
    monkeypatch.setattr(dialer, "DISCOVERY_PATIENCE", 0.2)
    await gateway.serving(it=program(manner))
    assert (await about(a2a("it")))["heard"] == ["initialize", "notifications/initialized", "tools/call"]


async def test_a_program_that_does_not_start_is_down_and_only_the_log_has_its_words(gateway, a2a, caplog):
    dying = {"command": ["sh", "-c", "echo no database for $TOKEN >&2"], "env": {"TOKEN": SECRET}}
    await gateway.serving(dying=dying, absent={"command": ["/no/such/program"]})
    with pytest.raises(Refused, match=r"AGENT_UNREACHABLE: .*cannot be started: no such file"):
        await a2a("absent").send()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE") as refusal:
        await a2a("dying").send()
    assert "no database for ***" in caplog.text and "database" not in str(refusal.value)


async def test_a_canceled_or_forgotten_question_is_withdrawn_from_the_program(gateway, a2a):
    await gateway.serving(it=program())
    alice = a2a("it")
    await alice.cancel(await alice.send("ask"))
    forgotten = await alice.send("ask")
    sweep(gateway, 1801)
    assert (await about(alice))["heard"].count("notifications/cancelled") == 1
    sweep(gateway, 3601)
    assert failure(await alice.send("yes", task=forgotten)) == "AGENT_LOST"


async def test_a_request_outside_any_call_goes_to_the_sessions_stream_and_its_response_comes_back(gateway):
    await gateway.serving(it=program())
    wire = await gateway.wire(HANDSHAKE, "it", {"roots": {}})
    await wire.call("act", message="later")
    async with wire.http("GET") as response:
        question = await anext(messages(response))
        assert question["method"] == "roots/list"
        await wire.tell(id=question["id"], result={"roots": []})
        await wire.tell(method="notifications/roots/list_changed")
    heard = (await wire.call("act", message="about"))["structuredContent"]["heard"]
    assert heard[-3:] == ["response", "notifications/roots/list_changed", "tools/call"]


async def test_processes_are_bounded_and_idle_out(gateway, a2a):
    await gateway.serving(it=program(options={"sessions": 1, "idle": "1m"}))
    alice, bob = a2a("it"), a2a("it", "bob")
    first = (await about(alice))["pid"]
    task = await bob.sees(await bob.send("hang", wait=False), "working")
    await until(lambda: not runs(first))
    with pytest.raises(Refused, match="OVERLOADED"):
        await alice.send()
    sweep(gateway, 61)
    second = (await about(bob))["pid"]
    assert state(await bob.cancel(task)) == "canceled" and runs(second)
    sweep(gateway, 61)
    await until(lambda: not runs(second))


async def test_the_processes_of_an_agent_that_has_been_removed_are_ended(gateway, a2a):
    await gateway.serving(it=program())
    pid = (await about(a2a("it")))["pid"]
    await gateway.serving()
    keeper = gateway.node._protocols["mcp"]._keeper
    next(iter(keeper.tables)).sweep(now=time.monotonic() + 31)
    assert not keeper.tables
    await until(lambda: not runs(pid))


async def test_a_handshake_that_the_program_refuses_is_its_callers_fault_alone(gateway):
    await gateway.serving(it=program())
    with pytest.raises(AssertionError, match="Wrong capabilities"):
        await gateway.wire(HANDSHAKE, "it", {"wrong": {}})
    with pytest.raises(Failed, match=r"400 -32602 .*Wrong capabilities"):
        await (await gateway.wire(STATELESS, "it", {"wrong": {}})).call("act", message="about")
    assert gateway.node.directory.get("it").availability == "up"


async def test_noise_is_passed_over_unread_and_a_batch_is_read(gateway, a2a, monkeypatch):
    await gateway.serving(it=program())
    await about(a2a("it"))
    read, read_messages = [], link.read_messages
    monkeypatch.setattr(link, "read_messages", lambda it: read.append(it) or read_messages(it))
    assert (state(await a2a("it").send("noise")), len(read)) == ("completed", 2)


async def test_replies_to_a_flood_of_requests_are_bounded(gateway, a2a, monkeypatch):
    monkeypatch.setattr(session, "MAX_POSTS", 3)
    await gateway.serving(it=program())
    await a2a("it").send("pings")
    assert (await about(a2a("it")))["heard"].count("response") == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals the program")
def test_a_program_that_hangs_ends_when_sova_is_killed(tmp_path):
    with Sova(tmp_path, {"grpc": False, "agents": {"it": program()}}) as sova:
        it = calls.send(sova, "it", "fork")["artifacts"][0]["parts"][0]["data"]
        task = calls.send(sova, "it", "block", wait=False)
        url = f"{sova.agent_url('it')}/tasks/{task['id']}"
        wait_until(lambda: state(calls.http.get(url).json()) == "working", "the program to hang")
        assert runs(it["pid"]) and runs(it["child"])
    wait_until(lambda: not runs(it["pid"]) and not runs(it["child"]), "the program to end")

"""Agents with a `start` command, as real child processes."""

import asyncio
import json
import os
import signal
import socket
import sys

import pytest

from sova.infrastructure.compute import warden
from tests.calls.harness import Refused, failure, output, said, state, until
from tests.compute.conftest import api, asleep, is_alive, past_idle
from tests.peers.processes import ROOT, free_port_pair

LONG = {"idle": "1h"}
CARD = {"name": "Given", "description": "Translates sonnets.", "version": "1", "skills": [], "capabilities": {}}
DESCRIBED = CARD | {
    "supportedInterfaces": [{"url": "http://localhost/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
}


async def whoami(caller, **fields):
    return json.loads(output(await caller.send("whoami", **fields)))


async def working(caller, gate):
    return await caller.sees(await caller.send(f"work {gate}", wait=False), "working")


async def test_the_stock_agent_wakes_keeps_its_question_and_sleeps(sova, alice):
    start = [sys.executable, "-m", "tests.peers.started"]
    await sova.serve(start=start, cwd=str(ROOT), description=DESCRIBED, scale={"idle": "100ms", "orphan": "100ms"})
    assert sova.pool.asleep
    async with asyncio.timeout(60):
        task = await alice.send("ask", wait=False)
        while sova.pool.asleep:  # Importing the SDK may take longer than the harness waits.
            await asyncio.sleep(0.05)
    await alice.sees(task, "input-required")
    await past_idle()
    assert output(await alice.send("Lisbon", task=task)) == "Lisbon"
    await asleep(sova)


async def test_an_agent_is_started_once_to_learn_its_description(sova, small, alice, session):
    await sova.serve(**small())
    async with alice.http("GET", "/.well-known/agent-card.json") as card:
        assert (await card.json())["name"] == "Small"
    await asleep(sova)
    await sova.stop()
    await sova.start()
    async with alice.http("GET", "/.well-known/agent-card.json") as card:
        assert (await card.json())["name"] == "Small"
    await sova.node.directory.roster.refresh(sova.node.directory.get("agent"))
    [found] = (await api(sova, session, "search?q=limericks"))["results"]
    assert (found["name"], found["availability"]) == ("agent", "asleep")
    listed = await api(sova, session, "agents/agent")
    assert (listed["callable"], listed["replicas"]) == (True, [])
    await past_idle()
    assert (len(small.started), small.running) == (1, [])
    assert output(await alice.send("hello")) == "hello"


async def test_a_child_has_its_own_environment_and_its_own_log(sova, small, alice, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SOVA_SECRET", "a-secret-that-seals-credentials-1234")
    settings = small(env={"SELF": "http://me:{port}"}, cwd=str(tmp_path), description=DESCRIBED)
    await sova.serve(**settings | {"start": [*small.command, "--port={port}", "$HOME; *"]})
    it = await whoami(alice)
    port = it["env"]["PORT"]
    assert (it["argv"][1:], it["env"]["SELF"]) == ([f"--port={port}", "$HOME; *"], f"http://me:{port}")
    assert it["cwd"] == str(tmp_path)
    assert not [name for name in it["env"] if name.startswith(("SOVA", "PYTHON"))]
    assert "forged" in (sova.home.path / "logs/agent.log").read_text()
    assert "forged" not in "".join(capfd.readouterr())


async def test_replicas_follow_the_queue_and_none_stops_at_work(sova, small, alice, tmp_path):
    await sova.serve(**small(concurrency=1, scale={"max": 3}))
    tasks = [await alice.send(f"work {tmp_path / str(n)}", wait=False) for n in range(4)]
    await sova.holds(seats=3, queued=1)
    assert len(small.running) == 3
    for n in (0, 1, 3):
        (tmp_path / str(n)).touch()
        await alice.sees(tasks[n], "completed")
    await until(lambda: len(small.running) <= 2)
    await past_idle()
    (tmp_path / "2").touch()
    await alice.sees(tasks[2], "completed")
    await until(lambda: not small.running)


async def test_reserved_seats_wake_an_agent_and_are_not_counted_for_others(sova, small, alice, bob, tmp_path):
    callers = {"alice": {"key": "alices-own-key", "slice": "urgent"}, "bob": {"key": "bobs-own-key"}}
    config = {"slices": {"urgent": {"reserve": "50%"}}, "callers": callers}
    await sova.serve(config=config, **small(concurrency=2, scale={"max": 4}, description=DESCRIBED))
    assert output(await alice.send("first")) == "first"
    await asyncio.gather(working(bob, tmp_path / "go"), working(bob, tmp_path / "go"))
    assert [it.busy for it in sova.pool.replicas.values()] == [1, 1]


async def test_a_question_keeps_its_replica_until_it_is_canceled(sova, small, alice):
    await sova.serve(**small())
    task = await alice.send("ask")
    await past_idle()
    assert len(small.running) == 1
    await alice.cancel(task)
    await until(lambda: not small.running)


async def test_a_serial_id_is_never_shown_to_a_later_process(sova, small, alice, bob):
    await sova.serve(**small(url=f"http://127.0.0.1:{free_port_pair()}", scale={"question": "100ms"}))
    hers = await alice.send("ask")
    await until(lambda: not small.running)
    await sova.serve(**small(url=sova.node.config.agents["agent"].url))
    his = await bob.send("ask")  # Task 1 again, at the same address.
    with pytest.raises(Refused, match="the replica that held the task is gone"):
        await alice.send("mine now", task=hers)
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await alice.send("look", referenceTaskIds=["1"])
    assert "in Sova alone" in said(await alice.cancel(hers))
    assert output(await bob.send("still his", task=his)) == "still his"


async def test_an_agent_that_stores_its_tasks_is_woken_for_the_answer(sova, small, alice, tmp_path):
    await sova.serve(**small(env={"TASKS": str(tmp_path)}, scale={"question": "100ms"}))
    answered, canceled = await alice.send("ask"), await alice.send("ask")
    await asleep(sova)
    assert output(await alice.send("Lisbon", task=answered)) == "Lisbon"
    await asleep(sova)
    assert state(await alice.cancel(canceled)) == "canceled"
    assert len(small.started) == 3


@pytest.mark.parametrize("stores", [False, True])
async def test_a_crashed_replica_is_replaced(sova, small, alice, bob, tmp_path, stores):
    url = f"http://127.0.0.1:{free_port_pair()}"
    await sova.serve(**small(url=url, env={"TASKS": str(tmp_path)} if stores else {}, scale=LONG))
    task = await working(alice, tmp_path / "go")
    os.kill(small.running[0], signal.SIGKILL)
    await until(lambda: len(small.started) == 2)
    assert output(await bob.send("his secret")) == "his secret"
    (tmp_path / "go").touch()
    if stores:
        assert output(await alice.sees(task, "completed")).startswith("work")
    else:
        lost = await alice.sees(task, "failed")
        assert (failure(lost), output(lost)) == ("AGENT_LOST", "")


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (["no-such-program-anywhere"], "cannot be run: No such file"),
        ([sys.executable, "-c", "exit(3)"], "exited with status 3"),
        (["sleep", "60"], "not ready within 1 seconds"),
    ],
)
async def test_a_start_that_fails_fails_the_waiting_calls_with_its_cause(sova, alice, session, start, cause):
    await sova.serve(start=start, description=DESCRIBED, scale={"ready": "1s"})
    waiting = await alice.send(wait=False) if "sleep" in start else None
    with pytest.raises(Refused, match=f"AGENT_UNREACHABLE: .*could not be started: .*{cause}"):
        await alice.send()
    assert waiting is None or cause in said(await alice.sees(waiting, "failed"))
    await asleep(sova)  # After the back-off it can be found again, or no call would ever come.


async def test_calls_during_a_back_off_start_nothing(sova, alice, session, tmp_path, monkeypatch):
    monkeypatch.setattr("sova.infrastructure.compute.scaling.FIRST_PAUSE", 60)
    await sova.serve(start=["sh", "-c", "echo >> tries; exit 1"], cwd=str(tmp_path), description=DESCRIBED)
    for _ in range(3):
        with pytest.raises(Refused, match="status 1"):
            await alice.send()
    listed = await api(sova, session, "agents/agent")
    assert (listed["availability"], listed["problem"]) == ("down", "its command exited with status 1")
    assert (tmp_path / "tries").read_text() == "\n"


async def test_another_server_at_the_url_is_not_taken_for_the_replica(sova, small, alice):
    with socket.create_server(("127.0.0.1", 0)) as other:
        await sova.serve(**small(url=f"http://127.0.0.1:{other.getsockname()[1]}", description=DESCRIBED))
        with pytest.raises(Refused, match="something else listens"):
            await alice.send()
    assert not small.started


async def test_a_whole_group_that_ignores_sigterm_is_killed(sova, small):
    settings = small(env={"STUBBORN": "1"}, scale={"stop": "100ms"})
    await sova.serve(**settings | {"start": ["sh", "-c", '"$@" & wait', "sh", *small.command]})
    await until(lambda: small.started and not small.running)


async def test_nothing_that_a_command_started_outlives_its_warden(sova, small, alice):
    await sova.serve(**small(scale=LONG) | {"start": ["sh", "-c", 'WARDEN=$PPID "$@" & wait', "sh", *small.command]})
    it = await whoami(alice)
    pid = it["pid"]
    os.kill(int(it["env"]["WARDEN"]), signal.SIGKILL)
    await until(lambda: not is_alive(pid) and small.running)


async def test_a_replica_that_hangs_is_replaced(sova, small, alice, monkeypatch):
    await sova.serve(**small(scale=LONG | {"stop": "50ms", "ready": "1s"}))
    pid = (await whoami(alice))["pid"]
    os.kill(pid, signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr("sova.directory.agent.PROBE_TIMEOUT", 0.05)
        await sova.node.directory.get("agent").probe()
    await until(lambda: not is_alive(pid))
    assert (await whoami(alice))["pid"] != pid


def test_a_log_is_turned_over(tmp_path):
    for text in (b"x" * warden.MAX_LOG_BYTES, b"last", b"first"):
        warden.append(str(tmp_path / "log"), text)
    assert (tmp_path / "log").read_text() == "first"
    assert (tmp_path / "log.1").read_text().endswith("xlast")


async def test_the_minimum_runs_with_no_calls_and_stops_with_sova(sova, small, session):
    await sova.serve(**small(scale={"min": 2, "max": 2, "orphan": "1h"}))
    await until(lambda: len(sova.pool.replicas) == 2)
    await past_idle()
    assert len(small.started) == len(small.running) == 2
    [service] = (await api(sova, session, "infrastructure"))["services"]
    assert (service["offer"]["kind"], service["status"], len(service["reservations"])) == ("compute", "up", 2)
    await sova.stop()
    assert not small.running


async def test_a_reload_replaces_a_replica_once_its_task_has_ended(sova, small, alice, tmp_path):
    await sova.serve(**small(scale=LONG))
    task = await working(alice, tmp_path / "go")
    await sova.serve(**small(scale=LONG, concurrency=5))
    [old] = small.running
    assert (await whoami(alice))["pid"] == old
    await sova.serve(**small(scale=LONG, env={"COLOUR": "blue"}))
    await until(lambda: len(sova.pool.replicas) == 2)
    assert (await whoami(alice))["env"]["COLOUR"] == "blue"
    (tmp_path / "go").touch()
    await alice.sees(task, "completed")
    await until(lambda: not is_alive(old))


async def test_an_agent_that_gets_a_plain_url_sees_its_task_out(sova, small, agent, alice, tmp_path):
    await sova.serve(**small(scale=LONG))
    task = await working(alice, tmp_path / "go")
    await sova.serve(agent)
    assert state((await alice.completed(agent))[0]) == "completed"
    (tmp_path / "go").touch()
    await alice.sees(task, "completed")
    await until(lambda: not small.running)
    await sova.serve(**small())
    assert output(await alice.send("back")) == "back"


async def test_a_drain_waits_for_tasks_that_nobody_waits_for(sova, small, alice, tmp_path):
    await sova.serve(**small())
    await working(alice, tmp_path / "go")
    draining = asyncio.ensure_future(sova.node.drain())
    await past_idle()
    assert not draining.done()
    (tmp_path / "go").touch()
    await draining


@pytest.mark.parametrize("name", ["agent", "system.role"])
async def test_a_restart_takes_up_a_replica_with_its_question(sova, small, alice, caplog, name):
    systems = {"system": {"roles": {"role": {"agents": "agent"}}}}
    await sova.serve(config={"systems": systems} if "." in name else {}, **small(scale={"orphan": "10s"}))
    alice = alice.but(agent=name)
    task = await alice.send("ask")
    await sova.stop()
    assert "not released" not in caplog.text
    await sova.start()
    await past_idle()
    assert output(await alice.send("Lisbon", task=task)) == "Lisbon"
    assert len(small.started) == 1
    await until(lambda: not small.running)


@pytest.mark.parametrize("key", ["start", "kubernetes"])
async def test_the_api_starts_nothing(sova, agent, session, key):
    await sova.serve(agent)
    answer = await api(sova, session, "agents/new", "PUT", json={key: "true", "url": agent.url})
    assert "only in its config file" in str(answer)

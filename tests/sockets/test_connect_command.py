"""`sova connect`, as a process that is killed."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web

from sova.connector import Connector
from tests.calls.harness import KEYS, failure, message, output, said, until
from tests.files.shelf import results, serving
from tests.peers.processes import wait_until

APP = '''
import pathlib, time, sova

@sova.agent
def agent(text: str) -> str:
    """Works for as long as it is told to."""
    with pathlib.Path(__file__).with_name("runs").open("a") as runs:
        print(text, file=runs)
    time.sleep(60 * (text == "long"))
    return text
'''


@pytest.fixture
async def command(sova, tmp_path):
    """The process is killed at the end of the block."""
    await sova.serve(urls=None, dial_in="bob", offline="queue")
    options = ["--url", sova.url, "--key", KEYS["bob"], "--name", "agent", "--folder", tmp_path / "connector"]

    @asynccontextmanager
    async def run(*words):
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("sova"), "connect", *words, *options
        )
        try:
            await asyncio.to_thread(wait_until, lambda: not sova.node.directory.get("agent").absent, "it to dial in")
            yield
        finally:
            process.kill()
            await process.wait()

    return run


@pytest.fixture
def successor(sova, tmp_path):
    return lambda agent: Connector(agent, sova.url, KEYS["bob"], name="agent", folder=tmp_path / "connector")


async def test_an_a2a_agents_task_goes_on(command, successor, agent, alice):
    async def guarded(http):
        return web.Response(status=200 if http.headers.get("Authorization") == "Bearer its-key" else 401, body=b"kept")

    serving(agent, guarded)
    async with command(agent.url, "--bearer", "its-key", "--bearer-for-files"):
        sending = alice.send()
        (await agent.receive()).complete({"url": f"{agent.url}/out/a"})
        assert results(await sending)[0]["raw"] == "a2VwdA=="
        task, turn = await alice.working(agent)
    turn.complete("meanwhile")
    async with successor(agent.url):
        assert output(await alice.sees(task, "completed")) == "meanwhile"
    assert len(agent.turns) == 2


async def test_a_function_that_was_running_is_not_run_again(command, successor, alice, tmp_path):
    (app := tmp_path / "app.py").write_text(APP)
    async with command(app):
        waiting = alice.send(sent := message("long"))
        await until(lambda: (tmp_path / "runs").exists() and (tmp_path / "runs").read_text())
    async with successor(str(app)) as connector:
        await connector.connected()
        task = await alice.sees(await waiting, "failed")
        assert failure(task) == "OUTCOME_UNKNOWN" and "the agent's connector restarted" in said(task)
        assert await alice.send(sent) == task
        assert output(await alice.send("short")) == "short"
    assert (tmp_path / "runs").read_text().split() == ["long", "short"]

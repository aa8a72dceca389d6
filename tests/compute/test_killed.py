"""Sova as a real process that is killed with -9."""

import httpx
import pytest

from tests.calls.harness import message, output, state
from tests.compute.conftest import Small
from tests.peers.processes import Sova, wait_until


def call(sova, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Authorization": f"Bearer {sova.admin_key}"}
    return httpx.post(sova.agent_url("kept"), json=body, headers=headers, timeout=30, trust_env=False).json()["result"]


@pytest.fixture
def agents(tmp_path):
    agents = {}
    for name in ("kept", "removed", "orphaned"):
        (tmp_path / name).mkdir()
        agents[name] = Small(tmp_path / name)
    return agents


def test_no_process_is_leaked_and_no_task_is_lost(tmp_path, agents):
    kept, removed, orphaned = agents.values()
    config = {name: it(scale={"min": 1, "orphan": "100ms" if it is orphaned else "60s"}) for name, it in agents.items()}
    with Sova(tmp_path, {"agents": config}) as sova:
        work = message(f"work {tmp_path / 'go'}")
        task = call(sova, "SendMessage", message=work, configuration={"returnImmediately": True})["task"]
        wait_until(lambda: state(call(sova, "GetTask", id=task["id"])) == "working", "the task to start")
        wait_until(lambda: removed.running and orphaned.running, "the other agents")
        sova.kill()
        wait_until(lambda: not orphaned.running, "a replica with no Sova to stop")
        assert kept.running and removed.running

        sova.configure({"agents": {"kept": config["kept"]}})
        sova.start()
        wait_until(lambda: not removed.running, "the replica of a removed agent to stop")
        (tmp_path / "go").touch()
        wait_until(lambda: output(call(sova, "GetTask", id=task["id"])), "the task to complete")
        assert len(kept.started) == 1
        assert sova.stop() == 0
        assert not kept.running
    assert "forged" not in sova.log.read_text()

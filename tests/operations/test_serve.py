"""`sova serve`."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from sova.model.errors import ConfigError
from sova.model.ids import slug
from tests.operations.calls import SOVA, agents, eventually, http, log_lines, send, started, state
from tests.peers.processes import PATIENCE, Sova, free_port_pair, wait_until


def names(door):
    return {agent.name: agent.settings.url for agent in door.node.directory}


@pytest.mark.parametrize(
    ("program", "path", "printed"),
    [([SOVA], str(Path(SOVA).parent), "sova "), ([SOVA], os.defpath, "/"), ([sys.executable, "-m", "sova"], "", "/")],
    ids=["on the PATH", "off the PATH", "as a module"],
)
def test_the_commands_in_the_greeting_work_as_printed(mock, tmp_path, program, path, printed):
    env = {name: value for name, value in os.environ.items() if name != "SOVA_DATA"} | {"PATH": path}
    data = [] if printed == "sova " else ["--data", "my data"]
    sova = Sova(tmp_path)
    command = [*program, "serve", mock.url, "--listen", f"127.0.0.1:{sova.port}", *data]
    with sova.log.open("w") as log, subprocess.Popen(command, env=env, stdout=log) as process:
        try:
            greeting = wait_until(lambda: "keys create" in (text := sova.log.read_text()) and text, "the greeting")
            call, issue = re.search("Try: (.*)", greeting)[1], re.search("issue one: (.*)", greeting)[1]
            said = subprocess.check_output(f"{issue} && {call}", shell=True, env=env, cwd="/", text=True)
        finally:
            process.terminate()
    assert f"mock  {sova.url}/agents/mock\n" in greeting
    assert call.startswith(printed)
    assert re.fullmatch(r"sova_\S+\nhello\n", said)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("title", "name"),
    [("Weather Agent", "weather-agent"), (" Café / 2.0! ", "cafe-2-0"), ("翻訳", "agent"), ("../x\x1b", "x")],
)
def test_an_agent_is_named_after_its_card(title, name):
    assert slug(title) == name


async def test_agents_with_one_title_are_numbered_and_keep_their_names_in_any_order(serve, mocks):
    first, second, configured = mocks("Twin"), mocks("Twin"), mocks()
    expected = {"twin": configured.url, "twin-2": first.url, "twin-3": second.url}
    async with serve(first.url, second.url, first.url, agents={"twin": configured.url}) as door:
        assert names(door) == expected
    async with serve(second.url, first.url, agents={"twin": configured.url}) as door:
        assert names(door) == expected


def test_an_agent_that_is_down_at_the_start_is_picked_up(mock, tmp_path):
    mock.down = True
    with Sova(tmp_path, {"agents": {"named": mock.url}}, urls=[mock.url]) as sova:
        wait_until(lambda: f"{mock.url} is not answering yet" in sova.log.read_text(), "the greeting")
        wait_until(lambda: agents(sova) == {"named": "down"}, "the first probe")
        mock.down = False
        wait_until(lambda: agents(sova) == {"named": "up", "mock": "up"}, "the agent to be picked up")
        assert send(sova, "mock")["artifacts"][0]["parts"] == [{"text": "hello"}]
        assert f"mock  {sova.url}/agents/mock\n" in sova.log.read_text()


async def test_name_card_and_tasks_outlast_a_restart_even_while_the_agent_is_down(serve, mock):
    async with serve(mock.url) as door:
        task = (await door.send("mock")).json()["task"]
    mock.down = True
    async with serve(mock.url) as door:
        assert (await door.get(f"/agents/mock/tasks/{task['id']}")).json() == task
        assert (await door.get("/agents/mock/.well-known/agent-card.json")).json()["name"] == "Mock"


async def test_an_agent_lasts_as_long_as_it_is_named(serve, mock):
    async with serve(mock.url, agents={"named": mock.url}) as door:
        assert set(names(door)) == {"mock", "named"}
    async with serve() as door:
        assert names(door) == {}


async def test_added_agents_persist_and_a_name_that_is_added_again_inherits_no_tasks(serve, mock):
    async with serve() as door:
        await door.request("PUT", "/api/agents/mine", door.admin, json={"url": mock.url})
        task = "/agents/mine/tasks/" + (await door.send("mine")).json()["task"]["id"]
    async with serve() as door:
        assert (await door.get(task)).status_code == 200
        await door.request("DELETE", "/api/agents/mine", door.admin)
        await door.request("PUT", "/api/agents/mine", door.admin, json={"url": mock.url})
        assert (await door.get(task)).status_code == 404
        assert state(await door.send("mine")) == "COMPLETED"
        await door.request("DELETE", "/api/agents/mine", door.admin)
    async with serve() as door:
        assert names(door) == {}


async def test_an_added_agent_whose_certificate_has_gone_does_not_stop_sova(serve, mock, authority, caplog):
    async with serve() as door:
        await door.request("PUT", "/api/agents/mine", door.admin, json={"url": mock.url, "tls": {"ca": authority.file}})
    Path(authority.file).unlink()
    async with serve() as door:
        assert "'mine' is not served" in caplog.text
        assert (await door.request("DELETE", "/api/agents/mine", door.admin)).status_code == 204


async def test_an_agent_that_comes_back_under_a_new_title_keeps_its_name_while_sova_runs(serve, mock):
    mock.down = True
    async with serve(agents={"mine": mock.url}) as door:
        mock.card["name"], mock.down = "Renamed", False
        await eventually(lambda: door.node.directory.get("mine").availability == "up")
        assert (await door.get("/api/agents/mine")).json()["title"] == "Renamed"


def refusal(*arguments):
    with started("serve", *arguments) as process:
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out) == (1, "")
    [line] = err.splitlines()
    return line


@pytest.mark.parametrize(("offset", "remedy"), [(0, "--listen"), (1, "`grpc`")], ids=["HTTP", "gRPC"])
def test_a_port_in_use(offset, remedy):
    port = free_port_pair()
    with socket.create_server(("127.0.0.1", port + offset)):
        line = refusal("--listen", port, "--data", "data")
    assert f"127.0.0.1:{port + offset}" in line
    assert remedy in line


async def test_a_second_sova_on_one_data_folder_leaves_the_first_alone(serve):
    async with serve() as door:
        assert "another Sova is using" in refusal("--listen", "0", "--data", "data")
        assert door.node.home.url.read_text().strip() == door.url
        assert door.node.home.is_serving()


async def test_a_wrong_secret_is_refused_and_harms_nothing(serve, monkeypatch):
    monkeypatch.setenv("SOVA_SECRET", "the first secret")
    async with serve() as door:
        assert not door.node.home.secret.exists()
    monkeypatch.setenv("SOVA_SECRET", "the second secret")
    line = refusal("--listen", "0", "--data", "data")
    assert "SOVA_SECRET" in line
    assert "second secret" not in line
    monkeypatch.setenv("SOVA_SECRET", "the first secret\n")
    async with serve() as door:
        assert (await door.get("/readyz")).status_code == 200


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["127.0.0.1:9001"], "like http://127.0.0.1:9001"),
        (["--listen", "localhost"], "--listen: expected a host and a port"),
        (["--config", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_a_mistake_on_the_command_line(cli, arguments, told):
    code, _, err = cli("serve", *arguments)
    assert code == 1
    assert told in err


async def test_a_data_folder_that_cannot_be_used(serve, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="choose another with --data"):
        await serve(data="file").__aenter__()


@pytest.mark.parametrize("content", [b"", b"\xff\xfek\x00"])
async def test_a_damaged_admin_key(serve, tmp_path, content):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/admin.key").write_bytes(content)
    with pytest.raises(ConfigError, match=r"admin\.key .* delete it"):
        await serve().__aenter__()


async def test_only_its_owner_can_read_the_secrets_in_the_data_folder(serve, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/admin.new").touch(0o644)  # Left by a crash.
    async with serve() as door:
        home = door.node.home
        files = [home.admin_key, home.secret, *home.path.glob("sova.db*")]
        assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


def test_a_second_signal_cuts_a_drain_short_and_the_task_goes_on_after_a_restart(stock, tmp_path):
    message_id = str(uuid.uuid4())
    with Sova(tmp_path, {"agents": {"echo": stock.url}}) as sova:
        task = send(sova, "echo", "work 600", wait=False, messageId=message_id)
        url = f"{sova.agent_url('echo')}/tasks/{task['id']}"
        with http.stream("POST", f"{url}:subscribe"):
            sova.process.send_signal(signal.SIGINT)
            wait_until(lambda: any("draining" in it.get("message", "") for it in log_lines(sova)), "the drain")
            assert sova.stop() == 0
        sova.start()
        stock.release(message_id)
        wait_until(lambda: http.get(url).json()["status"]["state"] == "TASK_STATE_COMPLETED", "the task")
    assert "Traceback" not in sova.log.read_text()

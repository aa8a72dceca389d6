"""`sova add` with a desktop host's list of MCP servers."""

import asyncio
import json
import stat
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova import config
from sova.cli.config_file import ConfigFile
from sova.cli.host_file import HostFile, Translation
from tests.operations.conftest import cli, own_folder, serve  # noqa: F401
from tests.peers.processes import free_port_pair

CONFIG = Path("sova.yaml")
FILES = {"command": "npx", "args": ["-y", "@acme/files", "/my files"], "env": {"TOKEN": "s3cret", "PORT": 80}}
REMOTE = {"url": "https://mcp.example.com/mcp", "headers": {"X-Key": "k"}}
TIME = {"command": "uvx", "args": ["time"]}


@pytest.fixture
def add(cli, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SOVA_DATA", str(tmp_path / "unused"))
    for name in ("SOVA_CONFIG", "SOVA_URL"):
        monkeypatch.delenv(name, raising=False)

    def add(content, *options, file="host.json", encoding="utf-8"):
        Path(file).parent.mkdir(exist_ok=True, parents=True)
        Path(file).write_text(content if type(content) is str else json.dumps({"mcpServers": content}), encoding)
        return cli("add", file, *options)

    return add


def agents(path=CONFIG):
    return config.load(path).agents


def test_servers_become_agents_in_a_new_private_file_and_a_second_run_changes_nothing(add):
    servers = {"files": FILES, "Remote Docs": REMOTE, "surf": {"serverUrl": "https://b.example.com/sse", "type": "sse"}}
    code, out, _ = add(servers)
    assert (code, out.splitlines()[1]) == (0, "Remote Docs is added to sova.yaml as remote-docs")
    files, remote, surf = agents().values()
    assert (files.command, files.env) == (("npx", "-y", "@acme/files", "/my files"), {"TOKEN": "s3cret", "PORT": "80"})
    assert (remote.url, remote.protocol, remote.auth.headers) == (REMOTE["url"], "mcp", {"X-Key": "k"})
    assert surf.url == "https://b.example.com/sse"
    assert stat.S_IMODE(CONFIG.stat().st_mode) == 0o600
    CONFIG.write_text(edited := CONFIG.read_text() + "    concurrency: 2\n")
    assert [it["result"] for it in add(servers, "--json").json["servers"]] == ["present"] * 3
    assert CONFIG.read_text() == edited


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_vs_code_file_with_comments_and_variables(add, encoding, tmp_path, monkeypatch):
    text = """// Mine.
    {"inputs": [{"id": "api-key", "password": true}, {"id": "region", "default": "eu"},],
     "servers": {/* one */ "café": {"type": "stdio", "command": "${workspaceFolder}/run",
        "args": ["http://a//b", "${input:region}", "Auth:${HEADER}"],
        "env": {"A": "${env:FROM_ENV}", "B": "Bearer ${input:api-key}"},},},}"""
    monkeypatch.setenv("FROM_ENV", "first-secret")
    monkeypatch.setenv("API_KEY", "second-secret")
    monkeypatch.delenv("REGION", raising=False)
    code, _, err = add(text, file="project/.vscode/mcp.json", encoding=encoding)
    agent, project = agents()["cafe"], tmp_path / "project"
    assert (code, agent.cwd) == (0, str(project))
    assert agent.command == (f"{project}/run", "http://a//b", "eu", "Auth:${HEADER}")
    assert agent.env == {"A": "first-secret", "B": "Bearer second-secret"}
    assert "secret" not in CONFIG.read_text().replace(str(tmp_path), "")
    assert "Sova needs API_KEY" in err


def test_claude_code_fills_in_bare_variables(add, monkeypatch):
    monkeypatch.setenv("SET", "yes")
    monkeypatch.delenv("UNSET", raising=False)
    assert add({"a": {"command": "run", "args": ["${SET}", "${UNSET:-fallback}"]}}, file=".mcp.json").code == 0
    assert agents()["a"].command == ("run", "yes", "fallback")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_other_byte_of_the_config_stays(add, newline, monkeypatch):
    monkeypatch.delenv("ONLY_THE_NODE_HAS_THIS", raising=False)
    head = "# Mine\nlisten:   8800  # here\nagents:\n    echo: 'http://127.0.0.1:9001'   # old\n"
    tail = '\n# Who calls\ncallers:\n  ops: { key: "${ONLY_THE_NODE_HAS_THIS}" }\n'
    real = Path("real.yaml")
    real.write_bytes((head + tail).replace("\n", newline).encode())
    real.chmod(0o644)
    CONFIG.symlink_to(real)
    assert add({"time": TIME}).code == 0
    assert real.read_bytes().decode() == f"{head}    time:\n        command: [uvx, time]\n{tail}".replace("\n", newline)
    assert stat.S_IMODE(real.stat().st_mode) == 0o644
    assert "only its owner" in add({"files": FILES}).err
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "text",
    [
        "# kept",
        "agents:  # kept\ndrain: 5s",
        "agents: {}  # kept\n",
        "# kept\nagents: {echo: 'http://127.0.0.1:1'}\n",
        '# kept\n{"agents": {"echo": "http://127.0.0.1:1"}}',
        "\ufeff---\ndrain: 5s # kept\n...\n",
        "agents:\n  a: &a {url: 'http://127.0.0.1:1'} # kept\n  b:\n    <<: *a\n",
    ],
)
def test_configs_of_any_shape_keep_their_comments_and_meaning(add, text):
    path = Path("other.yaml")
    path.write_text(text, "utf-8")
    before = config.load(path)
    assert add({"time": TIME}, "--config", path).code == 0
    after = config.load(path)
    assert after.agents.pop("time").command == ("uvx", "time")
    assert after == before
    assert "# kept" in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("entry", "code", "told"),
    [
        (TIME | {"disabled": True}, 0, "it is disabled"),
        ({"command": "/opt/bin/sova", "args": ["mcp", "echo"]}, 0, "`sova mcp` itself"),
        ({"command": sys.executable, "args": ["-m", "sova", "mcp"]}, 0, "`sova mcp` itself"),
        ({"command": "sova mcp"}, 0, "`sova mcp` itself"),
        (TIME | {"env": {"A": "${env:NOT_SET_ANYWHERE}"}}, 1, "needs the environment variable NOT_SET_ANYWHERE"),
        (TIME | {"cwd": "/no/such/folder"}, 1, "cwd: there is no such folder"),
        (TIME | {"cwd": "${workspaceFolder}"}, 1, "only the host knows"),
        (TIME | {"envFile": ".env"}, 1, "envFile"),
        (TIME | {"disabledTools": ["delete"]}, 1, "hides some tools"),
        ({"url": "ftp://example.com"}, 1, "expected an HTTP URL"),
        ({"command": "a", "args": "b"}, 1, "a list in `args`"),
        ({}, 1, "either a `command` or a `url`"),
        ("npx", 1, "expected an object"),
    ],
)
def test_an_entry_that_is_not_taken_is_explained_and_spares_the_rest(add, entry, code, told):
    outcome = add({"odd": entry, "files": FILES})
    assert (outcome.code, list(agents())) == (code, ["files"])
    assert told in outcome.err


def test_a_different_agent_of_the_same_name_stays(add):
    add({"time": TIME})
    before = CONFIG.read_bytes()
    code, _, err = add({"time": FILES})
    assert (code, CONFIG.read_bytes()) == (1, before)
    assert "another agent is named 'time'" in err
    assert add({"time": FILES}, "--name", "files", "--concurrency", "3").code == 0
    assert agents()["files"].concurrency == 3


def test_a_broken_file_is_refused_by_its_line_and_nothing_is_written(add):
    code, _, err = add('{"mcpServers": {\n"a": {"env": {"K": "s3cret"}\n"command": "x"}}}')
    assert (code, CONFIG.exists(), "s3cret" in err) == (1, False, False)
    assert "host.json: line 3" in err
    CONFIG.write_text("agents: [")
    assert "sova.yaml:1" in add({"time": TIME}).err
    assert CONFIG.read_text() == "agents: ["


def test_a_host_file_inside_a_folder_is_not_imported(add, cli):  # noqa: F811
    Path("downloads").mkdir()
    Path("downloads/mcp.json").write_text(json.dumps({"mcpServers": {"time": TIME}}))
    assert cli("add", "downloads").code == 1
    assert not CONFIG.exists()


def test_other_documents_with_servers_are_not_taken_for_one():
    for document in ({"asyncapi": "2", "servers": {"a": {"url": "x"}}}, {"servers": [{"name": "a/b"}]}):
        assert HostFile.read(Path("a.json"), json.dumps(document)) is None


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    st.lists(st.text("${}a:#'\"\\ \n\té\u2028-,[1") | st.sampled_from(["null", "true", "${a}", "$${a}"]), min_size=1)
)
def test_any_argument_reaches_the_command_as_it_was(tmp_path_factory, arguments):
    path = tmp_path_factory.mktemp("config") / "sova.yaml"
    written = Translation(HostFile(path, {}, {})).settings({"command": "run", "args": arguments})
    ConfigFile(path).add({"a": written}, secret=False)
    assert list(agents(path)["a"].command) == ["run", *arguments]


async def test_an_agent_added_by_url_has_its_options_and_keeps_its_name(add, cli, serve):  # noqa: F811
    async with serve(data="unused") as door:
        words = ("add", f"http://127.0.0.1:{free_port_pair()}", "--name", "time", "--protocol", "openai", "--option")
        assert "did you mean `model`" in (await asyncio.to_thread(cli, *words, "modle=a")).err
        assert (await asyncio.to_thread(cli, *words, "model=a=1")).code == 0
        assert door.node.directory.get("time").settings.options == {"model": "a=1"}
        assert "another agent is named 'time'" in (await asyncio.to_thread(add, {"time": TIME})).err

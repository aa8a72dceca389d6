"""The client commands, against one running Sova."""

import base64
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from sova.model.json import MAX_REQUEST_BYTES
from tests.operations.calls import ALICE, KEY, SOVA, agents, send, started
from tests.operations.mocks import task
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL
from tests.peers.processes import PATIENCE, Sova, free_port_pair, wait_until

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b1m\r\x08\u202e"


@pytest.fixture(scope="module")
def sova(stock, tmp_path_factory):
    with Sova(tmp_path_factory.mktemp("sova"), {"agents": {"echo": stock.url}, "callers": ALICE}) as sova:
        wait_until(lambda: agents(sova) == {"echo": "up"}, "the agent")
        yield sova


@pytest.fixture(autouse=True)
def local_node(sova, monkeypatch):
    monkeypatch.setenv("SOVA_DATA", str(sova.data))


@pytest.fixture
def added(cli, mock):
    assert cli("add", mock.url, "--name", "mock").code == 0
    yield mock
    cli("remove", "mock")


def file(name, content=b"content", **fields):
    return {"raw": base64.b64encode(content).decode(), "filename": name, **fields}


def suggestion(err):
    """The arguments of the command that was suggested."""
    return shlex.split(re.search("it with: (.*)", err)[1])[1:]


def test_agents_are_added_listed_and_removed(cli, sova, mock):
    mock.card |= {"capabilities": {}, "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"]}
    assert cli("add", mock.url) == (0, f"mock is served at {sova.url}/agents/mock\n", "")
    assert cli("add", mock.url, "--json").json["name"] == "mock"
    assert [line.split()[:3] for line in cli("agents").out.splitlines()] == [
        ["NAME", "STATUS", "URL"],
        ["echo", "up", sova.agent_url("echo")],
        ["mock", "up", sova.agent_url("mock")],
    ]
    assert cli("remove", "mock", "--json").json == {"removed": "mock"}
    assert [agent["name"] for agent in cli("agents", "--json").json["agents"]] == ["echo"]


def test_an_agent_that_is_down_needs_a_name(cli, mock):
    mock.down = True
    assert "give a name" in cli("add", mock.url).err
    code, _, err = cli("add", mock.url, "--name", "later")
    assert (code, "will be picked up" in err) == (0, True)
    assert cli("remove", "later").code == 0


def test_add_takes_replicas_and_a_token(cli, mocks, monkeypatch):
    monkeypatch.setenv("SOVA_AGENT_BEARER", "upstream-token")
    replicas = mocks(), mocks()
    assert len(cli("add", *(it.url for it in replicas), "--json").json["replicas"]) == 2
    cli("remove", "mock")
    assert {it.seen[0].headers["Authorization"] for it in replicas} == {"Bearer upstream-token"}


@pytest.mark.parametrize(
    ("command", "code", "told"),
    [
        ("call nobody hello", 1, "there is no agent 'nobody'"),
        ("call ../api hello", 1, "there is no agent"),
        ("call echo", 2, "give a message"),
        ("call echo -f absent.txt", 2, "does not exist"),
        ("call echo hello --task absent", 1, "there is no task"),
        ("remove nobody", 1, "there is no agent"),
        ("remove echo", 1, "comes from the config"),
        ("remove 'two words'", 1, "cannot be a name"),
        ("add 127.0.0.1:1", 1, "expected an HTTP URL"),
        ("add {url} --name echo", 1, "comes from the config"),
        ("add {url} --name 'two words'", 1, "cannot be a name"),
        ("add {url} --visibility pubic", 1, "did you mean `public`?"),
        ("add {url} --concurrency 0", 1, "concurrency: expected 1 or more"),
        ("add {url} --key " + KEY, 1, "needs an admin key"),
        ("agents --key wrong", 1, "unknown or revoked"),
        ("agents --key clé", 1, "--key"),
        ("agents --url nonsense", 1, "--url"),
        ("agents --url {closed}", 1, "start it with `sova serve`"),
        ("call echo hello --url {closed}", 1, "start it with `sova serve`"),
        ("agents --url {url}", 1, "does --url lead to Sova?"),
        ("agents --data nowhere", 1, "no Sova has run"),
        ("agents --ca absent.pem", 1, "cannot read"),
        ("keys create 'two words'", 1, "cannot be a name"),
        ("keys create bob --admin --peer", 2, "not both"),
        ("keys revoke nobody", 1, "no issued key"),
        ("tasks show absent", 1, "there is no task"),
        ("tasks watch absent", 1, "there is no task"),
        ("tasks cancel absent", 1, "there is no task"),
        ("tasks --agent nobody", 1, "there is no agent"),
        ("tasks --agent echo list", 2, "put --agent after"),
    ],
)
def test_a_mistake_is_explained(cli, mock, command, code, told):
    outcome = cli(*shlex.split(command.format(url=mock.url, closed=f"http://127.0.0.1:{free_port_pair()}")))
    assert (outcome.code, outcome.out) == (code, "")
    assert told in outcome.err


@pytest.mark.parametrize("command", [["agents"], ["tasks"], ["keys"], ["tasks", "watch", "x"]])
def test_another_json_server_is_not_taken_for_sova(cli, mock, monkeypatch, command):
    monkeypatch.setattr("tests.operations.mocks.CARD", "")  # It answers every GET with 200.
    code, _, err = cli(*command, "--url", mock.url)
    assert (code, "does --url lead to Sova?" in err) == (1, True)


def test_keys_are_issued_rotated_and_revoked(cli):
    first = cli("keys", "create", "bob").out.strip()
    second = cli("keys", "create", "bob", "--json").json
    assert cli("call", "echo", "hello", "--key", first).code == 0
    listed = cli("keys").out
    assert second["id"] in listed
    assert first not in listed + cli("keys", "list", "--json").out
    assert [it["owner"] for it in cli("tasks", "--json", "--key", second["key"]).json["tasks"]] == ["key/bob"]

    assert cli("keys", "revoke", second["id"]).out == f"Revoked key {second['id']} of bob.\n"
    assert [cli("agents", "--key", key).code for key in (first, second["key"])] == [0, 1]
    assert len(cli("keys", "revoke", "bob", "--json").json["keys"]) == 1
    assert cli("agents", "--key", first).code == 1


def test_a_key_may_be_an_admins_or_a_peers(cli):
    assert cli("keys", "--key", cli("keys", "create", "ops", "--admin").out).code == 0
    assert cli("agents", "--json", "--key", cli("keys", "create", "hotel", "--peer").out).json["agents"] == []


def test_options_beat_variables_before_a_subcommand_too(cli, sova, monkeypatch):
    monkeypatch.setenv("SOVA_DATA", "elsewhere")
    monkeypatch.setenv("SOVA_URL", sova.url + "/")
    monkeypatch.setenv("SOVA_KEY", KEY)
    assert cli("agents").code == 0
    assert cli("keys", "list").code == 1
    assert "keys" in cli("keys", "list", "--key", sova.admin_key, "--json").json
    assert "keys" in cli("keys", "--key", sova.admin_key, "--json", "list").json


def test_the_admin_key_goes_to_its_own_node_under_either_name(cli, sova):
    assert cli("keys", "--url", f"http://localhost:{sova.port}/").code == 0


def test_the_admin_key_goes_to_no_other_address(cli, mock):
    cli("agents", "--url", mock.url)
    assert [seen.headers["Authorization"] for seen in mock.seen] == [None]


def test_the_admin_key_does_not_go_to_whoever_took_the_port_of_a_stopped_node(cli, mock, tmp_path):
    (tmp_path / "url").write_text(mock.url)
    (tmp_path / "admin.key").write_text("the-admin-key")
    cli("agents", "--data", tmp_path)
    assert [seen.headers["Authorization"] for seen in mock.seen] == [None]


@pytest.mark.parametrize(
    ("said", "code", "out", "err"),
    [
        ("two  words", 0, "two  words\n", ""),
        ("reply é 漢", 0, "reply é 漢\n", ""),
        ("chunks 3", 0, "0 1 2 \n", ""),
        ("fail", 1, "", FAILURE),
        ("reject", 1, "", REFUSAL),
        ("ask", 3, "", QUESTION),
    ],
)
def test_results_go_to_standard_output_and_the_exit_code_tells_the_state(cli, said, code, out, err):
    outcome = cli("call", "echo", said)
    assert (outcome.code, outcome.out, outcome.err.partition("\n")[0]) == (code, out, err)


def test_json_is_one_update_a_line(cli):
    updates = [json.loads(line) for line in cli("call", "echo", "chunks", "2", "--json").out.splitlines()]
    assert "task" in updates[0]
    assert sum("artifactUpdate" in update for update in updates) == 2
    assert updates[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_a_message_comes_from_standard_input(cli):
    assert cli("call", "echo", "-", stdin=b"one\ntwo\n") == (0, "one\ntwo\n", "")
    code, _, err = cli("call", "echo", "-", stdin=b"caf\xe9")
    assert (code, "attach it with --file" in err) == (1, True)


def test_a_conversation_goes_on(cli):
    context = json.loads(cli("call", "echo", "hello", "--json").out.splitlines()[0])["task"]["contextId"]
    assert len(cli("call", "echo", "report", "--context", context).json["conversation"]) == 2


def test_questions_are_answered_from_a_pipe(cli):
    assert cli("call", "echo", "ask", stdin=b"ask\n\nOslo\r\n") == (0, "Oslo\n", f"{QUESTION}\n{QUESTION}\n")


def test_a_question_left_open_is_answered_by_the_suggested_command(cli, sova, monkeypatch):
    monkeypatch.setenv("SOVA_DATA", "elsewhere")
    monkeypatch.setenv("SOVA_KEY", KEY)
    arguments = suggestion(cli("call", "echo", "ask", "--url", sova.url).err)
    assert cli(*arguments) == (0, "ANSWER\n", "")


@pytest.mark.parametrize(("typed", "code", "out"), [(b"Oslo\n", 0, "Oslo\n"), (b"\x04", 3, ""), (None, 130, "")])
def test_a_question_is_asked_at_the_terminal(typed, code, out):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "r+b", buffering=0) as user, started("call", "echo", "ask", stdin=terminal) as process:
        os.close(terminal)
        assert process.stderr.read(len(QUESTION) + 3) == f"{QUESTION}\n> "
        user.write(typed) if typed else process.send_signal(signal.SIGINT)
        shown, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, shown) == (code, out)
    assert ("Answer it with" in err) == (code != 0)
    assert "Traceback" not in err


def test_chunks_are_shown_as_they_come_and_ctrl_c_leaves_the_task_running(cli, stock):
    with started("call", "echo", "chunks 2 600") as process:
        assert process.stdout.read(2) == "0 "
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, len(err.splitlines())) == (130, 1)
    stock.release(*stock.working())
    assert cli(*suggestion(err)) == (0, "0 1 \n", "")


def test_a_closed_pipe_ends_a_call_quietly(stock):
    with started("call", "echo", "chunks 2 600") as process:
        process.stdout.read(2)
        process.stdout.close()
        stock.release(*stock.working())
        err = process.stderr.read()
    assert "Traceback" not in err
    assert "BrokenPipe" not in err


def test_a_result_that_goes_to_a_file_is_exact_and_a_pipe_may_hold_utf_16(tmp_path):
    text = "a,b\r\n\x1b[1mc\x00\r\n"
    with (tmp_path / "out").open("wb") as out:
        subprocess.run([SOVA, "call", "echo", "-"], input=text.encode("utf-16"), stdout=out, check=True)
    assert (tmp_path / "out").read_bytes() == text.encode()


def test_what_is_piped_has_a_limit(cli):
    code, _, err = cli("call", "echo", "-", stdin=bytes(MAX_REQUEST_BYTES + 1))
    assert (code, err) == (1, "sova: the message is longer than 16 MiB; attach it with --file\n")


HEAVY = {"aiohttp", "cryptography", "grpc", "httpx", "numpy", "ruamel", "sqlalchemy", "sova.config", "sova.node"}


@pytest.mark.parametrize("command", ["--help", "call echo hello", "find --tag echo", "describe card.json"])
def test_a_client_command_loads_nothing_heavy(command, mock):
    """`--help` loads every command's module."""
    Path("card.json").write_text(json.dumps(mock.card))
    done = subprocess.run([sys.executable, "-X", "importtime", SOVA, *command.split()], capture_output=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert loaded & {"typer", *HEAVY} == {"typer"}


def test_a_terminal_that_lacks_a_character_gets_an_escape():
    with started("call", "echo", "漢", env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        assert process.communicate(timeout=PATIENCE) == ("\\u6f22\n", "")


@pytest.mark.parametrize("stop", [Sova.stop, Sova.kill], ids=["drain", "crash"])
def test_a_call_and_a_watch_ride_out_a_restart(cli, stock, tmp_path, stop):
    with (
        Sova(tmp_path, {"agents": {"echo": stock.url}, "drain": "10ms"}) as sova,
        started("call", "echo", "chunks 2 600", "--data", sova.data) as call,
    ):
        assert call.stdout.read(2) == "0 "
        [found] = cli("tasks", "--json", "--data", sova.data).json["tasks"]
        with started("tasks", "watch", found["id"], "--data", sova.data) as watch:
            assert watch.stdout.read(2) == "0 "
            stop(sova)
            sova.start()
            [message_id] = stock.working()
            stock.release(message_id)
            for process in (call, watch):
                assert (process.stdout.read(), process.stderr.read(), process.wait()) == ("1 \n", "", 0)
    assert stock.runs()[message_id] == 1


def test_an_agent_that_hangs_up_fails_the_call_once(cli, added, monkeypatch):
    monkeypatch.setattr("sova.sdk.client.RECONNECT", 3600)  # Taking it for a restart of Sova would never end.
    added.answer = lambda message: None
    code, _, err = cli("call", "mock", "hello")
    [failed] = cli("tasks", "--json", "--agent", "mock").json["tasks"]
    assert (code, len(added.posts)) == (1, 1)
    assert failed["id"] in err


def test_files_go_both_ways_and_nothing_is_overwritten(cli):
    content = bytes(range(256))
    Path("scan.png").write_bytes(content)
    Path("empty").touch()
    assert cli("call", "echo", "-f", "scan.png", "-f", "empty") == (0, "", "Saved scan-2.png\nSaved empty-2\n")
    assert cli("call", "echo", "see", "-f", "scan.png", "-o", "new/folder").out == "see\n"
    assert Path("scan-2.png").read_bytes() == Path("new/folder/scan.png").read_bytes() == content
    assert "cannot save" in cli("call", "echo", "-f", "scan.png", "-o", "empty").err


def test_a_file_whose_name_is_not_utf_8_can_be_attached(cli):
    name = os.fsdecode(b"caf\xe9.txt")
    Path(name).write_text("content")
    assert cli("call", "echo", "-f", name).err == "Saved caf_.txt\n"


def test_an_agent_chooses_no_folder_makes_no_hidden_file_and_follows_no_link(cli, added, tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "saved"
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    names = ["../outside", str(outside), "..\\up", "..", ".bashrc", "-rf", "a\0\n" + ESCAPES, "link"]
    names += ["x" * 9 + "." + "y" * 59, "𠀀" * 300]
    added.answer = lambda message: task(parts=list(map(file, names)))
    assert cli("call", "mock", "hello", "-o", folder).code == 0
    saved = [path.name for path in folder.iterdir() if not path.is_symlink()]
    assert len(saved) == len(names)
    assert all(name.isprintable() and name[0] not in ".-" for name in saved)
    assert list(tmp_path.iterdir()) == [folder]


def test_chunks_of_a_file_are_joined_and_files_of_two_types_are_not(cli, added):
    parts = [file("", b"a", mediaType="image/png"), file("", b"b"), file("", b"c", mediaType="application/pdf")]
    added.answer = lambda message: task(parts=parts)
    assert cli("call", "mock", "hello").err == "Saved file.png, joined from 2 parts\nSaved file.pdf\n"
    assert Path("file.png").read_bytes() == b"ab"


def test_a_file_that_comes_with_a_question_is_saved_before_the_answer_is_due(cli, added):
    added.answer = lambda message: task("INPUT_REQUIRED", says=[{"text": "Like this?"}, file("draft.txt")])
    err = cli("call", "mock", "hello").err
    assert err.count("Saved") == 1
    assert err.index("Saved draft.txt") < err.index("The task is waiting")


def test_terminal_escapes_from_an_agent_stay_inert(cli, mock):
    parts = [{"text": ESCAPES}, {"data": {"it": ESCAPES}}, {"url": "http://a.test/" + ESCAPES}, file(ESCAPES)]
    mock.card |= {"name": "Mock" + ESCAPES, "description": ESCAPES}
    mock.answer = lambda message: task("FAILED", parts=parts, says=parts)
    outcomes = [cli("add", mock.url, "--name", "mock"), cli("call", "mock", "hello"), cli("agents")]
    task_id = cli("tasks", "--json", "--agent", "mock").json["tasks"][0]["id"]
    outcomes += [cli("tasks", "watch", task_id), cli("tasks", "show", task_id)]
    outcomes += [
        cli("call", "mock", "hello", "--json"),
        cli("agents", "--json"),
        cli("tasks", "show", task_id, "--json"),
    ]
    cli("remove", "mock")
    assert all((it.out + it.err).replace("\n", "").isprintable() for it in outcomes)
    assert "\\x1b[2J" in outcomes[1].out
    assert outcomes[-1].json["task"]["artifacts"][0]["parts"][0] == {"text": ESCAPES}


def test_tasks_are_listed_and_shown(cli, sova, added):
    ids = [send(sova, "mock", key=KEY, parts=[{"text": f"number {n}"}, file("a.txt")])["id"] for n in range(3)]
    listed = cli("tasks", "list", "--agent", "mock", "--limit", "2")
    assert [line.split()[:4] for line in listed.out.splitlines()[1:]] == [
        [task_id, "mock", "completed", "key/alice"] for task_id in ids[:0:-1]
    ]
    assert listed.err == "2 of 3; --limit shows more.\n"
    assert cli("tasks", "--agent", "mock", "--state", "failed") == (0, "", "No tasks.\n")
    assert "user: number 0" in cli("tasks", "show", ids[0]).out
    assert not list(Path().iterdir())

    cli("remove", "mock")
    assert "at (removed): completed" in cli("tasks", "show", ids[0], "--save", "out").out
    assert Path("out/a.txt").read_text() == "content"


def test_a_list_runs_over_several_pages(cli, sova, added):
    sent = {send(sova, "mock", key=KEY)["id"] for _ in range(101)}
    assert {it["id"] for it in cli("tasks", "--agent", "mock", "--limit", "500", "--json").json["tasks"]} == sent


@pytest.mark.parametrize("command", ["show", "watch", "cancel"])
def test_another_callers_task_looks_absent(cli, sova, command):
    theirs = send(sova, "echo", "ask", key=sova.admin_key)["id"]
    assert cli("tasks", command, theirs, "--key", KEY) == (1, "", f"sova: there is no task '{theirs}'\n")


def test_a_task_is_canceled_under_its_watcher(cli, sova, stock):
    message_id = str(uuid.uuid4())
    task_id = send(sova, "echo", "work 600", key=KEY, wait=False, messageId=message_id)["id"]
    stock.wait_working(message_id)
    with started("tasks", "watch", task_id, "--json", stderr=subprocess.DEVNULL) as watch:
        assert json.loads(watch.stdout.readline())["task"]["id"] == task_id
        assert cli("tasks", "cancel", task_id) == (0, f"Task {task_id} is canceled.\n", "")
        assert watch.wait(PATIENCE) == 1
    assert "already canceled" in cli("tasks", "cancel", task_id).err

"""`sova add`, `find`, `call --need` and `directory export`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import sova
from sova.directory.search import DEFAULT_MODEL
from sova.model.errors import ConfigError
from tests.directory.desk import THING, TRANSLATOR, WEATHER, card
from tests.operations.mocks import MockAgent
from tests.peers.processes import Sova


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with MockAgent() as echo, Sova(tmp_path_factory.mktemp("sova"), {"agents": {"echo": echo.url}}) as running:
        yield running


@pytest.fixture
def run(cli, running):
    return lambda *arguments: cli(*arguments, "--data", running.data)


def write(path, document):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))


def test_a_folder_is_added_despite_bad_files_and_adding_it_again_duplicates_nothing(run):
    write("cards/a/broken.json", {"colour": "red"})
    Path("cards/a/binary.json").write_bytes(b"\x80")
    write("cards/catalogue.JSON", {"agents": [WEATHER, TRANSLATOR]})
    write("cards/ledger.json", ledger := THING | {"sova:protocol": "modbus"})
    write("cards/odd.json", card("Odd", "Untidy.", skills="none"))
    write("cards/a/ledger.json", ledger)
    write("cards/.git/hidden.json", card("Hidden", "Never added."))
    code, out, err = run("add", "cards")
    assert code == 1
    assert [line.split()[0] for line in out.splitlines()][:2] == ["weather", "translator"]
    assert "is listed, though" in out
    for told in (
        "[3/6] cards/odd.json",
        "  odd: skills",
        "broken.json: ",
        "not UTF-8",
        "the same description as in cards/ledger.json",
        "updated: 4. Files refused: 2 of 6",
    ):
        assert told in err
    again = json.loads(run("add", "cards", "--json").out)
    assert (len(again["agents"]), len(again["refused"])) == (4, 2)
    assert len(run("agents", "--json").json["agents"]) == 5
    assert "--after" in run("agents", "--limit", "2").err


def test_different_files_stay_apart_and_an_edited_or_moved_file_keeps_its_entry(run):
    def add(path):
        return {Path(it["file"]).stem: it["name"] for it in run("add", path, "--json").json["agents"]}

    for number in range(12):
        write(f"lamps/{number}.json", card("Lamp", f"Lamp number {number}."))
    names = add("lamps")
    assert len(set(names.values())) == 12
    Path("lamps").rename("moved")
    assert add("moved") == names
    write("moved/9.json", card("Lamp", "Now dimmable.", "http://backend.invalid/moved"))
    write("moved/1.json", card("Lantern", "Renamed."))
    assert add("moved") == names
    write("moved/1.json", card("Kettle", "The file is reused.", "http://backend.invalid/kettle"))
    assert add("moved/1.json") == {"1": "kettle"}
    for name in (*names.values(), "kettle"):
        assert run("remove", name).code == 0


def test_find(run):
    write("painter.json", card("Painter", "Paints portraits."))
    assert run("add", "painter.json", "--name", "vincent", "--ttl", "1h").code == 0
    code, out, err = run("find", "paint", "a", "portrait", "--protocol", "a2a", "--explain")
    assert (code, out.splitlines()[1].split()[0], "relevance" in out) == (0, "vincent", True)
    assert "keyword only" in err
    assert run("find", "portrait", "--resource", "gpu:1", "--json").json["results"] == []
    assert "No agent meets" in run("find", "zebras").err
    assert run("remove", "vincent").code == 0


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["call", "--need", "an echo", "hello", "there"], 0, "hello there\n"),
        (["call", "--need", "an echo"], 0, "an echo\n"),
        (["call", "--need", "zebras", "hello"], 1, ""),
        (["call", "--need", "measure the echo of a concert hall", "hello"], 1, ""),
        (["call", "--need", "an echo", "--task", "1"], 2, ""),
        (["call"], 2, ""),
        (["find"], 2, ""),
        (["add", "absent.json"], 1, ""),
        (["add", "."], 1, ""),
    ],
)
def test_what_a_command_prints_and_exits_with(run, arguments, code, said):
    assert run(*arguments)[:2] == (code, said)


def test_an_exported_directory_holds_no_secret_and_is_searched_with_no_server(cli, mocks, model):
    echo, dead = mocks(), mocks()
    dead.down = True
    write("weather.json", WEATHER)
    agents = {
        "echo": {"url": f"{echo.url}/?token=secret-1", "auth": {"bearer": "secret-2"}},
        "dead": dead.url,
        "weather": {"description": "weather.json", "facts": {"resources": {"gpu": 1}}},
    }
    config = {"agents": agents, "callers": {"a": {"key": "secret-3"}}, "public_url": "https://sova.test"}
    write("sova.yaml", config | {"search": {"model": DEFAULT_MODEL}})
    code, _, err = cli("directory", "export", "agents.json")
    direct = cli("directory", "export", "--direct").out
    assert (code, "dead is left out" in err) == (1, True)
    assert "secret" not in Path("agents.json").read_text() + direct
    assert (echo.url in Path("agents.json").read_text(), echo.url in direct) == (False, True)

    directory = sova.Directory.load("agents.json", model=DEFAULT_MODEL)
    best = directory.search("will it rain tomorrow?")[0]
    assert (directory.mode, best.name, best.url) == ("hybrid", "weather", "https://sova.test/agents/weather")
    assert [it.name for it in directory.search("", resource="gpu:1")] == ["weather"]
    with pytest.warns(UserWarning, match="keyword only"):
        assert [it.name for it in sova.Directory.load("agents.json", model=Path()).search("echo")] == ["echo"]
    with pytest.raises(ConfigError, match="not written by"):
        sova.Directory.load("weather.json")


def test_importing_sova_loads_nothing_else():
    code = "import sys, sova; print([it for it in sys.modules if it.startswith(('sova.', 'numpy', 'msgspec'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"

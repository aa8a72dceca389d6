import functools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sova.model import json
from tests.formats.samples import CARD, SAMPLES, URL


@pytest.fixture
def describe(cli):
    return functools.partial(cli, "describe")


@pytest.fixture
def file(tmp_path):
    def write(document):
        (path := tmp_path / "agent.json").write_bytes(json.encode(document))
        return path

    return write


@pytest.fixture
def site():
    pages = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(json.encode(pages.get(self.path)))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", pages
        server.shutdown()


def test_it_shows_the_agent_and_what_is_wrong(describe, file):
    code, out, _ = describe(file(CARD | {"version": 2}))
    assert code == 0
    assert out.startswith("Lingo 2\n")
    assert f"endpoints   {URL} (a2a 1.0 JSONRPC)" in out
    assert "oddities    version is a number" in out


def test_json_from_stdin(describe):
    [agent] = describe("-", "--json", stdin=json.encode(CARD)).json["agents"]
    assert (agent["format"], agent["interfaces"][0]["url"]) == ("a2a", URL)
    assert "original" not in agent


def test_a_conversion_goes_to_stdout_and_its_losses_to_stderr(describe, file):
    outcome = describe(file(CARD), "--as", "MCP")
    assert outcome.json["title"] == "Lingo"
    assert "lost: skills: translate\n" in outcome.err
    assert describe(file(CARD), "--as", "a2a").err == "Nothing was lost.\n"


def test_many_agents_become_one_catalogue(describe, file):
    assert len(describe(file([CARD, SAMPLES["wot"]]), "--as", "ard").json["entries"]) == 2


@pytest.mark.parametrize("options", [(), ("--json",), ("--as", "a2a"), ("--as", "mcp")])
def test_text_from_a_file_is_inert(describe, file, options):
    text = "a\x1b]0;title\x07\x9b\u202e\nforged"
    _, out, err = describe(file(CARD | {"name": text, text: 1, "skills": [{"id": text}]}), *options)
    assert "forged" in out
    assert not any(it in out + err for it in ("\x1b", "\x07", "\x9b", "\u202e", "\nforged"))


def test_mistakes_are_explained(describe, file, tmp_path):
    for arguments, message in [
        ([tmp_path / "absent.json"], "No such file"),
        ([tmp_path], "Is a directory"),
        ([file(CARD | {"name": None})], "agent.json: name is required"),
        ([tmp_path / "agent.json", "--as", "xml"], "there is no format 'xml'; choose from a2a"),
    ]:
        code, out, err = describe(*arguments)
        assert (code, out) == (1, "")
        assert message in err


def test_a_url_or_a_well_known_path_beneath_it(describe, site):
    url, pages = site
    pages |= {"/card.json": CARD, "/": {"status": "ok"}, "/.well-known/wot": SAMPLES["wot"]}
    assert describe(f"{url}/card.json", "--json").json["agents"][0]["format"] == "a2a"
    assert describe(url, "--json").json["agents"][0]["format"] == "wot"
    assert "/x answered HTTP 404, and no well-known path has a description" in describe(f"{url}/x").err
    pages["/.well-known/wot"] = SAMPLES["wot"] | {"title": ""}
    assert "/.well-known/wot: title is required" in describe(url).err

"""The package in examples/xmlrpc works in both directions, with the standard library's client and server."""

import ast
import threading
import tomllib
from importlib.metadata import EntryPoint
from xmlrpc.client import Fault, ProtocolError, ServerProxy, dumps, loads
from xmlrpc.server import SimpleXMLRPCServer

import httpx
import pytest

import sova
from sova import plugin
from sova.config import Config
from sova.directory.settings import installed_protocols
from sova.model.errors import ConfigError
from tests.peers.processes import ROOT, Sova

EXAMPLE = ROOT / "examples/xmlrpc"
KEYS = {"alice": "a" * 32, "bob": "b" * 32}
AGENTS = """
import sova

@sova.agent
def echo(ctx: sova.Context):
    return list(ctx.parts)

@sova.agent
def count(text: str):
    if not text.isdigit():
        raise sova.Fail("not a \\0 number")
    return int(text)
"""


@pytest.fixture(scope="module")
def server():
    with SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False, allow_none=True, use_builtin_types=True) as it:
        url = f"http://127.0.0.1:{it.server_address[1]}/RPC2"

        def fail(_):
            raise Fault(7, f"{url} is out of paper")

        for name, function in {"pow": pow, "ascii": ascii, "same": lambda x: x, "float": float, "fail": fail}.items():
            it.register_function(function, name)
        threading.Thread(target=it.serve_forever, args=[0.01], daemon=True).start()
        yield url, list(it.funcs)
        it.shutdown()


@pytest.fixture(scope="module")
def node(server, tmp_path_factory):
    """The package is found as after `pip install --editable`, but outside the environment that other tests use."""
    folder = tmp_path_factory.mktemp("xmlrpc")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(name, target)] = project["entry-points"]["sova.protocols"].items()
    (info := folder / "example-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[sova.protocols]\n{name} = {target}\n")
    (folder / "agents.py").write_text(AGENTS)
    url, methods = server
    agents = {it: {"url": url, "protocol": "xmlrpc", "options": {"method": it}} for it in methods}
    agents |= {it: {"python": f"{folder}/agents.py:{it}"} for it in ("echo", "count")}
    agents["concierge"] = {"python": f"{ROOT}/examples/concierge.py"}
    config = {"grpc": False, "agents": agents, "callers": {who: {"key": key} for who, key in KEYS.items()}}
    with Sova(folder, config, env={"PYTHONPATH": f"{folder}:{EXAMPLE}", "SOVA_SEARCH_MODEL": "none"}) as it:
        yield it


@pytest.fixture(scope="module")
def client(node):
    with sova.Client(node.url, KEYS["alice"]) as it:
        yield it


def call(node, agent, method, *values, key=KEYS["alice"]):
    url, headers = f"{node.agent_url(agent)}/xmlrpc", [("Authorization", f"Bearer {key}")]
    with ServerProxy(url, headers=headers, allow_none=True, use_builtin_types=True) as proxy:
        return getattr(proxy, method)(*values)


def test_a_callers_values_come_back(node):
    values = ["<é&>", bytes(range(256)), {"a": [1, 1.5, True, None]}]
    assert call(node, "echo", "send", *values)["values"] == values


def test_only_its_owner_answers_a_question(node):
    asked = call(node, "concierge", "send", "Dinner")
    assert (asked["state"], asked["values"]) == ("input-required", ["For how many people?"])
    with pytest.raises(Fault, match=r"404: .TASK_NOT_FOUND"):
        call(node, "concierge", "answer", asked["task"], "9", key=KEYS["bob"])
    done = call(node, "concierge", "answer", asked["task"], "4")
    assert done == {"task": asked["task"], "state": "completed", "values": ["Dinner: booked for 4."]}


def test_a_wrong_key_is_an_http_error(node):
    with pytest.raises(ProtocolError, match="401"):
        call(node, "echo", "send", "one", key="c" * 32)


@pytest.mark.parametrize(
    ("agent", "method", "value", "fault"),
    [
        ("count", "send", "many", "500: .AGENT_ERROR: not a \ufffd number"),
        ("count", "send", str(2**31), "ran, but XML-RPC cannot carry its answer"),
        ("nobody", "send", "one", "404: .NOT_FOUND"),
        ("echo", "shout", "one", "400: .INVALID_REQUEST: call send"),
    ],
)
def test_a_caller_gets_a_fault(node, agent, method, value, fault):
    with pytest.raises(Fault, match=fault):
        call(node, agent, method, value)


def sending(value):
    return f"<methodCall><methodName>send</methodName><params><param>{value}</param></params></methodCall>"


BAD = {
    "well-formed": sending("<value>one</value>")[:-5],
    "DOCTYPE": '<!DOCTYPE methodCall [<!ENTITY a "one">]>' + sending("<value>&a;</value>"),
    "longer than": dumps(("a" * 2**20,), "send"),
    "nested": sending("<value><array><data>" * 2000 + "</data></array></value>" * 2000),
    "not finite": sending("<value><bigdecimal>NaN</bigdecimal></value>"),
    "no name": sending("<value><struct><member><int>1</int><int>2</int></member></struct></value>"),
    "not a call": dumps(Fault(1, "one")),
    "not a code": dumps(Fault(1, ["one"])),
}


@pytest.mark.parametrize("problem", BAD)
def test_a_bad_document_is_refused(node, problem):
    headers = {"Authorization": f"Bearer {KEYS['alice']}"}
    url = f"{node.agent_url('echo')}/xmlrpc"
    response = httpx.post(url, content=BAD[problem], headers=headers, trust_env=False)
    with pytest.raises(Fault, match=f"INVALID_REQUEST: .*{problem}"):
        loads(response.content)


def test_a_method_is_an_agent(client):
    assert client.call("pow", [sova.Part(data=2), sova.Part(data=5)]).data == 32
    assert client.call("ascii", "<é\r\n").text == ascii("<é\r\n")
    assert client.call("same", bytes(range(256))).files[0].content == bytes(range(256))


@pytest.mark.parametrize(
    ("agent", "message", "reason", "words"),
    [
        ("fail", "one", "AGENT_ERROR", "fault 7: http://the-agent/RPC2 is out of paper"),
        ("same", {"n": 2**31}, "INVALID_PARAMS", "32-bit"),
        ("same", "\0", "INVALID_PARAMS", "XML forbids"),
        ("float", "inf", "INVALID_AGENT_RESPONSE", "not finite"),
    ],
)
def test_a_method_fails_in_the_callers_protocol(client, agent, message, reason, words):
    with pytest.raises(sova.SovaError, match=words) as caught:
        client.call(agent, message)
    assert caught.value.reason == reason


def test_a_missing_option_is_told_with_its_agent(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    entry = EntryPoint("xmlrpc", "sova_xmlrpc:XmlRpc", "sova.protocols")
    monkeypatch.setitem(installed_protocols(), "xmlrpc", entry)
    with pytest.raises(ConfigError, match=r"agents\.sums\.options.*method"):
        Config.read({"agents": {"sums": {"url": "http://127.0.0.1:9", "protocol": "xmlrpc"}}})


def test_the_example_imports_only_the_public_surface():
    imported = set()
    for file in EXAMPLE.glob("sova_xmlrpc/*.py"):
        for it in ast.walk(ast.parse(file.read_text())):
            if isinstance(it, ast.Import | ast.ImportFrom):
                origin = f"{it.module}." if isinstance(it, ast.ImportFrom) else ""
                imported |= {origin + alias.name for alias in it.names}
    from_sova = {it for it in imported if it.partition(".")[0] == "sova"}
    assert from_sova
    assert from_sova <= {f"sova.plugin.{it}" for it in plugin.__all__}

"""`sova doctor URL`, against agents on the official SDKs and against broken ones."""

import asyncio
import getpass
import json
import random
import shutil
from pathlib import Path

import pytest
from aiohttp import web
from yarl import URL

from sova.doctor import card, streams, trial
from sova.doctor.findings import BROKEN, failure
from sova.doctor.visit import Visitor
from sova.model.description import Interface
from tests.doctor.servers import serving
from tests.operations.test_nginx import CONFIG
from tests.peers import scripted
from tests.peers.chat import AgUiAgent, ModelServer
from tests.peers.mcp_servers import StockMcpServer
from tests.peers.processes import Server, StockAgent, free_port_pair, require, running
from tests.peers.runs import AconpServer
from tests.peers.website import HANG, Answer, Website

KEY = "a-key-that-is-long-enough"
CARD = "/.well-known/agent-card.json"
NOT_FOUND = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "no such task"}}
SECURED = {"securitySchemes": {"k": {"type": "http", "scheme": "bearer"}}, "security": [{"k": []}]}
SSE = {"Content-Type": "text/event-stream"}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    servers = {
        "1.0": StockAgent(folder),
        "0.3": StockAgent(folder, "0.3"),
        "mcp": StockMcpServer(folder),
        "openai": ModelServer(folder),
        "agui": AgUiAgent(folder),
        "aconp": AconpServer(folder),
    }
    with running(*servers.values()):
        yield servers


def card_at(url, version="0.3.0", **fields):
    modes = {"defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"]}
    about = {"name": "Echo", "description": "Echoes.", "version": "1", "capabilities": {"streaming": True}}
    return about | modes | {"skills": [], "url": url, "protocolVersion": version} | fields


class Agent(scripted.Server):
    """A sound A2A 0.3 agent, until a test changes it."""

    def __init__(self):
        super().__init__()
        self.card, self.key, self.stream, self.credentials = {}, "", None, []

    async def _handle(self, request):
        self.credentials.append(request.headers.get("Authorization"))
        if request.path == CARD:
            return web.json_response(card_at(self.url) | self.card)
        if request.path == "/moved":
            return web.Response(status=307, headers={"Location": "/"})
        if (request.method, request.path) != ("POST", "/"):
            return web.Response(status=404)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        match (await request.json()).get("method", "run"):
            case "tasks/get":
                return web.json_response(NOT_FOUND)
            case "message/stream" | "run" if self.stream:
                body, headers = self.stream
                response = web.StreamResponse(headers=headers)
                await response.prepare(request)
                await response.write(body.encode())
                return response
        return web.json_response(NOT_FOUND | {"error": {"code": -32601, "message": "no such method"}})


@pytest.fixture
async def agent():
    async with serving(Agent()) as it:
        yield it


@pytest.mark.parametrize(("version", "amiss"), [("1.0", ["a2a"]), ("0.3", [])])
async def test_a_stock_a2a_agent_answers_on_each_binding_and_does_no_work(doctor, stock, version, amiss):
    before, report = stock[version].runs(), await doctor(stock[version].url)
    assert (report.code, report.amiss, stock[version].runs()) == (0, amiss, before)
    bindings = [it["subject"].split()[1] for it in report.at("ok") if it["subject"].startswith("a2a ")]
    assert bindings == ["JSONRPC", "HTTP+JSON", "GRPC"]
    assert {it["subject"].split()[0] for it in report.at("ok")} == {"connection", "a2a"}


@pytest.mark.parametrize("name", ["1.0", "0.3", "openai", "agui"])
async def test_a_message_is_sent_once(doctor, stock, name):
    before = sum(stock[name].runs().values())
    report = await doctor(stock[name].url, "--send", "hello", *(["--protocol", name] if name == "agui" else []))
    report.says("ok", "message", "")
    assert (report.code, sum(stock[name].runs().values())) == (0, before + 1)


async def test_a_task_that_fails_is_a_problem(doctor, stock):
    (await doctor(stock["1.0"].url, "--send", "fail")).says("problem", "message", "The disk caught fire.")


async def test_a_stock_mcp_server_in_both_eras(doctor, stock):
    report = await doctor(stock["mcp"].url, "--send", "hello")
    assert report.amiss == []
    report.says("note", "mcp", "it is at /mcp")
    report.says("ok", "mcp", "older clients get 2025-11-25")
    report.says("ok", "mcp message", "completed")
    (await doctor(f"{stock['mcp'].url}/sse")).says("warning", "mcp", "HTTP+SSE")
    (await doctor(f"{stock['mcp'].url}/mcp/")).says("problem", "mcp", "redirects")


async def test_an_agent_that_cannot_be_detected_is_not_taken_for_another_kind(doctor, stock):
    before = stock["agui"].runs()
    (await doctor(stock["agui"].url)).says("problem", "protocol", "--protocol agui")
    assert stock["agui"].runs() == before


async def test_a_server_with_several_agents_says_how_to_name_one(doctor, stock):
    (await doctor(stock["aconp"].url)).says("problem", "protocol", "end the URL with /agents/")
    (await doctor(f"{stock['aconp'].url}/agents/talker", "--send", "hello")).says("ok", "aconp message", "completed")


async def test_behind_sova_every_protocol_is_tried(doctor, serve, stock):
    agents = {"echo": stock["1.0"].url, "dead": f"http://127.0.0.1:{free_port_pair()}"}
    async with serve(agents=agents, callers={"alice": {"key": KEY}}) as door:
        before, report = stock["1.0"].runs(), await doctor("echo")
        assert (report.amiss, stock["1.0"].runs()) == ([], before)
        spoken = {it.split()[0] for found in report.at("ok") for it in found["subject"].split(", ")}
        assert spoken == {"connection", "sova", "a2a", "mcp", "openai", "anp", "acp", "aconp", "wot", "agora"}
        for protocol in ("a2a", "mcp", "openai", "agui", "acp", "aconp", "agora"):
            report = await doctor("echo", "--key", KEY, "--protocol", protocol, "--send", "hello")
            # On a busy machine, events come late and together, as from a proxy.
            amiss = [it for it in report.at("problem", "warning") if it["remedy"] != streams.UNBUFFER]
            assert (amiss, report.findings[-1]["subject"]) == ([], f"{protocol} message")
        (await doctor("dead")).says("problem", "sova", "connection refused")
        (await doctor("nobody")).says("problem", "sova", "no agent 'nobody'")
        (await doctor("echo", "--key", "not-the-key")).says("problem", "sova", "refuses the key")
        elsewhere = door.node.url.replace("127.0.0.1", "localhost")
        (await doctor(f"{elsewhere}/agents/echo", "--data", "none")).says("problem", "sova", "needs a key")


async def test_a_public_url_that_is_wrong_shows_in_each_protocol(doctor, serve, stock):
    async with serve(agents={"echo": stock["1.0"].url}, public_url=f"http://127.0.0.1:{free_port_pair()}"):
        report = await doctor("echo")
    report.says("problem", "a2a JSONRPC", "`public_url`")
    report.says("warning", "mcp", "cannot find where to sign in")


class Proxy(Server):
    ready_path = f"/sova{CARD}"

    def __init__(self, folder, upstream):
        super().__init__(folder)
        program = require(Path(shutil.which("nginx") or "/usr/sbin/nginx"), "install nginx")
        text = CONFIG.format(user=getpass.getuser(), port=self.port, sova=upstream)
        (self.folder / "nginx.conf").write_text(text)
        self.command = [program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]


async def test_a_stock_nginx_that_holds_events_back(doctor, stock, tmp_path):
    class Relay(scripted.Server):
        """An agent that streams well, and does not send `X-Accel-Buffering`."""

        async def _handle(self, request):
            if request.path == CARD:
                return web.json_response(card_at(self.named))
            if request.method != "POST" or (await request.json()).get("method") != "message/stream":
                return web.json_response(NOT_FOUND)
            response = web.StreamResponse(headers=SSE)
            await response.prepare(request)
            await response.write(events(task("working")).encode())
            await asyncio.sleep(streams.NOTICEABLE + 0.2)
            await response.write(events(task("completed")).encode())
            return response

    async with serving(Relay()) as agent:
        proxy = Proxy(tmp_path, agent.url)
        agent.named = f"{proxy.url}/sova/"
        await asyncio.to_thread(proxy.start)
        try:
            report = await doctor(f"{proxy.url}/sova", "--protocol", "a2a", "--send", "hello")
        finally:
            proxy.kill()
        report.says("warning", "message", "X-Accel-Buffering")
        agent.named = agent.url
        assert (await doctor(agent.url, "--protocol", "a2a", "--send", "hello")).amiss == []


def task(state):
    return {"kind": "task", "id": "t", "contextId": "c", "status": {"state": state}}


def events(*results):
    return "".join(f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': it})}\n\n" for it in results)


UPDATE = {"kind": "status-update", "taskId": "t", "contextId": "c", "final": True, "status": {"state": "completed"}}


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        ((json.dumps(task("completed")) + "\n", {"Content-Type": "application/x-ndjson"}), "application/x-ndjson"),
        ((json.dumps(task("completed")) + "\n", SSE), "holds no event"),
        ((events(UPDATE), SSE), "neither a task nor a message"),
        ((events(task("working")), SSE), "ended with the task working"),
        ((events(None), SSE), "not valid A2A"),
        (None, "no such method"),
    ],
)
async def test_a_broken_a2a_stream(doctor, agent, stream, words):
    agent.stream = stream
    (await doctor(agent.url, "--protocol", "a2a", "--send", "hello")).says("problem", "a2a message", words)


@pytest.mark.parametrize(
    ("kinds", "ending", "words"),
    [
        (["RUN_STARTED", "RUN_FINISHED"], "\r\n", "CRLF"),
        (["RUN_FINISHED"], "\n", "does not start with RUN_STARTED"),
        (["RUN_STARTED"], "\n", "no final event"),
        (["RUN_STARTED", "TEXT_MESSAGE_START", "RUN_FINISHED"], "\n", "still open"),
    ],
)
async def test_a_broken_agui_stream(doctor, agent, kinds, ending, words):
    agent.stream = "".join(f"data: {json.dumps({'type': it})}{ending * 2}" for it in kinds), SSE
    (await doctor(agent.url, "--protocol", "agui", "--send", "hello")).says("problem", "agui message", words)


@pytest.mark.parametrize(
    ("fields", "level", "words"),
    [
        ({"url": "http://0.0.0.0:PORT"}, "problem", "where it listens"),
        ({"url": "http://localhost:CLOSED"}, "problem", "connection refused"),
        ({"url": "http://127.0.0.1:PORT/wrong"}, "problem", "404"),
        ({"url": "http://127.0.0.1:PORT/moved"}, "problem", "redirects"),
        ({"url": "/"}, "problem", "not a whole URL"),
        ({"protocolVersion": "1.0.0"}, "problem", "the card says 1.0, but it speaks only 0.3"),
        ({"protocolVersion": "2.4.1"}, "problem", "not the agent's own"),
        ({"version": 3}, "problem", "a2a-sdk 1.x cannot read it"),
        ({"skills": [{"id": "a", "name": "a", "description": "a"}]}, "problem", "`skills.0.tags`"),
        ({"capabilities": {"extensions": [{"uri": "urn:x", "required": True}]}}, "warning", "urn:x"),
        (SECURED, "warning", "answers with none"),
    ],
)
async def test_a_broken_card(doctor, agent, fields, level, words):
    text = json.dumps(fields).replace("PORT", str(URL(agent.url).port)).replace("CLOSED", str(free_port_pair()))
    agent.card = json.loads(text)
    (await doctor(agent.url, "--protocol", "a2a")).says(level, "a2a", words)


@pytest.mark.parametrize(
    ("given", "named", "words"),
    [
        ("https://agent.example", "http://localhost:8000", "its own machine"),
        ("https://agent.example", "http://agent.example", "ends TLS"),
        ("https://agent.example/a/b", "https://agent.example/a/b/a/b", "prefix twice"),
        ("https://agent.example/a", "https://other.example/a/ab", None),
        ("http://127.0.0.1:1", "http://localhost:1", None),
    ],
)
def test_where_a_card_sends_a_client_on_another_machine(given, named, words):
    found = card.address(Interface(named, "a2a", "JSONRPC"), URL(given))
    assert words in found.text if words else found is None


def test_no_other_host_is_trusted_on_the_word_of_a_card():
    trusts = Visitor(None, URL("https://agent.example/a"), {}, None).route.trusts
    urls = ("https://agent.example:8443", "http://agent.example", "https://other.example", "https://localhost")
    assert [trusts(URL(it)) for it in urls] == [True, False, False, False]


async def test_no_card_breaks_a_check(doctor, agent):
    chance = random.Random(1)
    odd = [
        None,
        1,
        True,
        "",
        "x",
        [],
        [None],
        ["x"],
        [[]],
        {},
        {"x": None},
        [{"url": 1}],
        {"k": {"type": []}},
        {"k": 1},
    ]
    names = [*card_at(""), *SECURED, "supportedInterfaces", "additionalInterfaces", "preferredTransport", "provider"]
    for _ in range(25):
        agent.card = {name: chance.choice(odd) for name in chance.sample(names, 2)}
        report = await doctor(agent.url, "--protocol", "a2a")
        assert len(report.findings) > 1
        assert BROKEN not in json.dumps(report.findings)


async def test_a_card_where_clients_do_not_look(doctor):
    with Website() as site:
        site.pages["/.well-known/agent.json"] = card_at(site.url)
        (await doctor(site.url)).says("problem", "a2a", f"serve it at {CARD}")


async def test_a_credential_that_the_card_does_not_ask_for(doctor, agent):
    agent.key = KEY
    assert (await doctor(agent.url, "--protocol", "a2a")).says("problem", "a2a", "`securitySchemes`")
    agent.card = SECURED
    assert (await doctor(agent.url, "--protocol", "a2a", "-H", f"Authorization: Bearer {KEY}")).amiss == []
    (await doctor(agent.url, "--protocol", "a2a", "--key", "wrong")).says("problem", "a2a", "refuses the credential")


async def test_the_keys_to_sova_go_to_no_other_server(doctor, serve, agent, monkeypatch):
    monkeypatch.setenv("SOVA_KEY", KEY)
    async with serve():
        assert (await doctor(agent.url)).amiss == []
    assert set(agent.credentials) == {None}


async def test_an_mcp_server_that_does_not_say_where_to_sign_in(doctor):
    class Locked(scripted.Server):
        async def _handle(self, request):
            return web.Response(status=401 if request.path == "/mcp" else 404)

    async with serving(Locked()) as server:
        report = await doctor(f"{server.url}/mcp")
    report.says("warning", "mcp", "no `WWW-Authenticate`")
    report.says("warning", "mcp", "no metadata")


@pytest.mark.parametrize(("path", "level", "words"), [("/mcp", "ok", "where to sign in"), ("/x", "problem", "is for")])
async def test_the_metadata_of_an_mcp_server(doctor, path, level, words):
    class Locked(scripted.Server):
        async def _handle(self, request):
            if request.path == "/about":
                return web.json_response({"resource": self.url + path, "authorization_servers": [self.url]})
            return web.Response(
                status=401, headers={"WWW-Authenticate": f'Bearer resource_metadata="{self.url}/about"'}
            )

    async with serving(Locked()) as server:
        (await doctor(f"{server.url}/mcp", "--protocol", "mcp")).says(level, "mcp", words)


async def test_an_mcp_server_with_tools_that_hosts_refuse(doctor):
    class Sloppy(scripted.Server):
        async def _handle(self, request):
            asked = await request.json() if request.method == "POST" else {}
            tools = [{"name": "two words", "inputSchema": {"type": "object"}}, {"name": "bare", "inputSchema": {}}]
            greeting = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s"}}
            result = {"initialize": greeting, "tools/list": {"tools": tools}}.get(asked.get("method"))
            outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
            return web.json_response({"jsonrpc": "2.0", "id": asked.get("id"), **outcome})

    async with serving(Sloppy()) as server:
        report = await doctor(f"{server.url}/mcp", "--protocol", "mcp")
    report.says("warning", "mcp", "'two words'")
    report.says("problem", "mcp", "'bare'")
    report.says("warning", "mcp", "`Origin`")


async def test_what_is_no_agent(doctor, authority):
    (await doctor(f"http://127.0.0.1:{free_port_pair()}")).says("problem", "connection", "refused")
    with Website() as site, Website(tls=authority.server()) as secure:
        (await doctor(site.url.replace("http:", "https:"))).says("problem", "connection", "write http://")
        (await doctor(secure.url.replace("https:", "http:"))).says("problem", "connection", "write https://")
        (await doctor(secure.url)).says("problem", "connection", "--ca")
        (await doctor(secure.url, "--ca", authority.file)).says("ok", "connection", "valid until")
        for answer, words in (
            ("<html>", "a web page"),
            (Answer(status=401), "--key"),
            (Answer(status=502), "proxy"),
            ({"skills": []}, "card cannot be used"),
        ):
            site.otherwise = answer
            (await doctor(site.url)).says("problem", "", words)
        site.otherwise = HANG
        (await doctor(site.url, "--timeout", "200ms")).says("problem", "connection", "in time")


def test_a_credential_that_an_agent_repeats_is_hidden_in_the_remedy_too():
    found = trial._without([f"Bearer {KEY}"], failure(f"bad token; got {KEY}", "see its log"))
    assert (found.text, found.remedy) == ("bad token", "got ***")


async def test_an_agents_words_stay_inert_and_on_their_line(cli, agent):
    attack = f"\x1b]0;owned\x07\x1b[2J\u202e\nok       all  is well {KEY}"
    agent.card = {"name": attack, "capabilities": {"extensions": [{"uri": attack, "required": True}]}}
    for form in ((), ("--json",)):
        code, out, _ = await asyncio.to_thread(cli, "doctor", agent.url, "--key", KEY, "--strict", *form)
        assert code == 1
        assert "owned" in out
        assert not any(it in out for it in ("\x1b", "\x07", "\u202e", "\nok       all", KEY))


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--send", "hello"], 2, "is for an agent"),
        (["--url", "http://127.0.0.1:1"], 2, "is for an agent"),
        (["echo", "--run"], 2, "is for a config"),
        (["echo", "--protocol", "smtp"], 2, "choose"),
        (["echo", "--protocol", "agui"], 2, "--send"),
        (["echo", "-H", "no-colon"], 2, "NAME: VALUE"),
        (["--timeout", "soon"], 1, "--timeout"),
        (["127.0.0.1:9001"], 1, "expected an HTTP URL"),
    ],
)
def test_bad_arguments(cli, arguments, code, words):
    outcome = cli("doctor", *arguments)
    assert (outcome.code, outcome.out, words in outcome.err) == (code, "", True)

"""Who gets in where: one table of every route on every protocol, each tried by every kind of caller."""

import json
import re
from importlib.metadata import EntryPoint
from itertools import count

import grpc
import pytest
from aiohttp import web
from google.protobuf import json_format

from sova.api import front, keys, quick
from sova.protocols.a2a.wire import V10, operation
from sova.protocols.anp.wire import rpc as anp
from sova.protocols.mcp.inbound import proxy, tools
from sova.protocols.mcp.wire import rpc as mcp
from sova.security import standing
from tests.acp.routes import rows_of_runs
from tests.calls.harness import KEYS, message
from tests.identity.desk import bearer, rpc, trusting
from tests.peers.oidc import new_key
from tests.peers.scripted import PATIENCE, ScriptedWebhook, Server
from tests.security import routes
from tests.security.routes import Request, paths_of

UNKNOWN = ("nobody", "a wrong key", "a forged token", "a made-up grant")
OUTSIDERS = ("a stranger", "a peer", "a limited caller")
"""Each has proved who it is, and may not call the private agents."""
OTHERS = ("bob", "alice's delegate", "alice's user", "the admin's delegate")
"""Each may call what Alice may."""


def outcomes(*, unknown="unauthenticated", outsiders="served", others="served", alice="served", admin="served"):
    given = dict.fromkeys(UNKNOWN, unknown) | dict.fromkeys(OUTSIDERS, outsiders) | dict.fromkeys(OTHERS, others)
    return given | {"admin": admin, "alice": alice}


OPEN = outcomes(unknown="served")
"""It may show what is public, and nothing that `PRIVATE` or `HERS` has."""
CALLERS = outcomes()
AGENT = outcomes(outsiders="no agent")
TASK = outcomes(outsiders="no agent", others="no task", admin="no task")
TASK_BY_ID = outcomes(outsiders="no task", others="no task", admin="no task")
MANAGED_TASK = TASK_BY_ID | {"admin": "served"}
SESSION = outcomes(outsiders="no agent", others="no session", admin="no session")
ADMINS = outcomes(outsiders="forbidden", others="forbidden", alice="forbidden")
SCRAPERS = ADMINS | dict.fromkeys(("alice", "alice's user", "bob", "a limited caller"), "served")
UNPUBLISHED = dict.fromkeys(OPEN, "no agent")
_IF_SHOWN = dict.fromkeys(UNKNOWN[1:], "unauthenticated")
OPEN_OR_PEER, UNPUBLISHED_OR_PEER = OPEN | _IF_SHOWN, UNPUBLISHED | _IF_SHOWN
"""It needs no credential, but checks one that is shown, since a peer is shown more."""
PUBLISHING = OPEN, UNPUBLISHED, OPEN_OR_PEER, UNPUBLISHED_OR_PEER
PEERS = outcomes(outsiders="forbidden", others="forbidden", alice="forbidden", admin="forbidden") | {"a peer": "served"}
OWN_SECRET = dict.fromkeys(OPEN, "unauthenticated")
NOT_SERVED = dict.fromkeys(OPEN, "nothing")
NO_ROUTE = NOT_SERVED | dict.fromkeys(UNKNOWN, "unauthenticated")

PRIVATE = ("back-office", "Keeps ledgers")
"""The name of a private agent that no request names, and what the private agents say of themselves."""
HERS = "for alice's eyes"

_SAID = [{"id": "1", "role": "user", "content": "hello"}]
_CHAT = {"model": "{agent}", "messages": _SAID}
_RUN = {"threadId": "{context}", "runId": "{task}", "messages": _SAID}
_RESUME = {"resume": [{"interruptId": "{task}:1", "status": "resolved", "payload": "yes"}]}
_SEATS = {"agent": "{agent}", "seats": 1}
_CAPIF = "/capif/published-apis/v1/{agent}/service-apis"
_UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
_DIAL_IN = _UPGRADE | {"Sec-WebSocket-Key": "A" * 22 + "==", "Sec-WebSocket-Protocol": "a2a.v1.dial-in"}
_IN_SESSION = {"headers": {"Mcp-Session-Id": "{session}"}, "agent": "tools"}


def _anp(method, /, **params):
    return {"body": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}}


def each(prefix, names, rule):
    return {f"{prefix} {name}": rule for name in (names.split() if isinstance(names, str) else names)}


TABLE = {
    # A row is a rule, or a rule with the fields of its Request. Text after # tells rows of one route apart.
    **each("GET", "/healthz /readyz /.well-known/jwks.json /oauth/client.json", OPEN),
    **each("GET", [f"/.well-known/oauth-protected-resource{it}" for it in ("", "/mcp", "/agents/{agent}/mcp")], OPEN),
    **each("GET", [f"/agents/shop/.well-known/{it}.json" for it in ("agent-card", "agent", "vcs")], OPEN),
    **each("GET", [f"/agents/{{agent}}/.well-known/{it}.json" for it in ("agent-card", "agent", "vcs")], AGENT),
    "GET /agents/{agent}/.well-known/status/{serial}": OPEN,
    "POST /callbacks/{name}": OWN_SECRET,
    "GET /metrics": SCRAPERS,
    "GET /anything-else": NO_ROUTE,
    # Files. tests/files/ tries one that exists as each kind of owner.
    **each("GET", "/files /files/{task}", CALLERS),
    "DELETE /files/{task}": CALLERS,
    **{f"{it} /files": CALLERS | {"a stranger": "forbidden"} for it in ("POST", "PUT")},
    "GET /files/{task}?token=made-up": OWN_SECRET,
    "POST /files?token=made-up": OWN_SECRET,
    # The console. test_sessions.py tries the cookie.
    **each("GET", "/console /console/app.js /api/session/oidc", OPEN),
    "GET /api/session": CALLERS,
    "POST /api/session": (OWN_SECRET, {"body": {"key": "made-up"}}),
    "DELETE /api/session": OWN_SECRET,
    "GET /api/session/oidc/callback": OWN_SECRET,
    "POST /api/session/links": outcomes(others="forbidden") | {"bob": "served"},
    # Management
    **each("GET", "/api/openapi.json /api/agents /api/changes /api/tasks /api/infrastructure", CALLERS),
    "GET /api/search": (CALLERS, {"path": "/api/search?q=ledgers"}),
    "POST /api/grants": CALLERS,
    "POST /api/grants # for a task": (
        TASK_BY_ID | dict.fromkeys(("alice's delegate", "the admin's delegate"), "forbidden"),
        {"body": {"task": "{task}"}},
    ),
    **each("GET", "/api/agents/{name} /api/agents/{name}/description /api/agents/{name}/skills", AGENT),
    "GET /api/agents/{name}/description?format=original": ADMINS,
    "GET /api/tasks?agent={agent}": AGENT,
    **each("GET", "/api/tasks/{task_id} /api/tasks/{task_id}/events", MANAGED_TASK),
    "GET /api/tasks/{task_id}/timeline": MANAGED_TASK,
    "GET /api/formats": CALLERS,
    "POST /api/tasks/{task_id}/cancel": MANAGED_TASK,
    "POST /api/tasks/replay": CALLERS,
    "POST /api/tasks/{task_id}/replay": MANAGED_TASK,
    "DELETE /api/tasks/{task_id}/dead-letter": MANAGED_TASK,
    **{f"{it} /answer/{{task}}": OWN_SECRET for it in ("GET", "POST")},
    **each("GET", "/api/keys /api/audit /api/audit/verification /api/conduct /api/trust /api/trust/{name}", ADMINS),
    **each("POST", "/api/agents /api/imports /api/keys /api/signing-keys /api/policy/explanation", ADMINS),
    **each("POST", "/api/agents/{name}/renew /api/agents/{name}/login /api/conduct/releases", ADMINS),
    **each("POST", "/api/trust/{name}/accept /api/trust/{name}/reject", ADMINS),
    **each("PUT", "/api/agents/{name} /api/agents/{name}/login", ADMINS),
    **each("PATCH", "/api/agents/{name}", ADMINS),
    **each("DELETE", "/api/agents/{name} /api/agents/{name}/login /api/keys/{id_or_caller}", ADMINS),
    **each("GET", "/api/systems /api/systems/{name}", ADMINS),
    **each("POST", "/api/systems /api/plans", ADMINS),
    "DELETE /api/systems/{name}": ADMINS,
    "POST /api/reservations/enquiries": (PEERS | {"a peer": "no agent"}, {"body": _SEATS}),
    "PUT /api/reservations/{name}": (PEERS | {"a peer": "no agent"}, {"body": _SEATS}),
    "DELETE /api/reservations/{name}": PEERS,
    # A2A, in each dialect and binding
    **each("a2a", "list extended_card", AGENT),
    **each("a2a", "send stream get cancel subscribe set_webhook get_webhook list_webhooks delete_webhook", TASK),
    "POST /agents/{agent}/a2a": NO_ROUTE,
    "GET /agents/{agent} # a WebSocket": (AGENT, {"headers": _UPGRADE}),
    "GET /agents/{agent}/dial-in": (ADMINS | {"admin": "forbidden"}, {"headers": _DIAL_IN}),
    # MCP, in each era
    "GET /mcp": CALLERS,
    "POST /agents/{agent}/mcp": (AGENT, {"body": {"jsonrpc": "2.0", "method": "notifications/initialized"}}),
    "GET /agents/{agent}/mcp": (SESSION, _IN_SESSION),
    "DELETE /agents/{agent}/mcp": (SESSION, _IN_SESSION),
    **each("mcp directory", "initialize ping server/discover tools/list find_agents get_infrastructure", CALLERS),
    **each("mcp directory", "get_task cancel_task tasks/get tasks/update tasks/cancel", TASK_BY_ID),
    **each("mcp directory", "call_agent", TASK),
    **each("mcp agent", "initialize ping server/discover tools/list", AGENT),
    **each("mcp agent", "call_this_agent tasks/get tasks/update tasks/cancel", TASK),
    **each("mcp server", "initialize ping server/discover tools/list tools/call logging/setLevel", AGENT),
    **each("mcp server", "resources/list resources/templates/list resources/read resources/subscribe", AGENT),
    **each("mcp server", "resources/unsubscribe prompts/list prompts/get completion/complete", AGENT),
    **each("mcp server", "subscriptions/listen", AGENT),
    **each("mcp server", "tasks/get tasks/update tasks/cancel", TASK),
    # OpenAI and AG-UI
    "GET /v1": NO_ROUTE,
    "POST /agents/{agent}/openai": NO_ROUTE,
    "POST /agents/{agent}/coap": NOT_SERVED,  # tests/coap/test_identity.py walks its routes over UDP.
    "POST /agents/{agent}/mqtt": NOT_SERVED,  # tests/mqtt walks its methods through a broker.
    "POST /agents/{agent}/slim": NOT_SERVED,  # tests/slim/test_identity.py walks its methods through a node.
    "GET /v1/models": CALLERS,
    **each("GET", "/v1/models/{agent} /agents/{agent}/openai/v1/models /agents/{agent}/openai/models/{agent}", AGENT),
    **each("POST", "/v1/chat/completions /agents/{agent}/openai/chat/completions", (AGENT, {"body": _CHAT})),
    "POST /v1/chat/completions # an answer": (TASK, {"body": _CHAT, "headers": {"Sova-Task-Id": "{task}"}}),
    "POST /agents/{agent}/agui": (AGENT, {"body": _RUN}),
    "POST /agents/{agent}/agui # an answer": (TASK, {"body": _RUN | _RESUME}),
    # Topics, for which no caller here has a list
    **each("GET", "/topics /topics/_groups", CALLERS),
    "POST /topics/a": ADMINS,
    **each("GET", "/topics/a /topics/a?group=g&wait=0 /topics/_groups?owner=key/another", ADMINS),
    "GET /topics/agents/{agent}/%23": outcomes(outsiders="forbidden"),
    "POST /topics/agents/{agent}/a": ADMINS | {"admin": "forbidden"},
    "POST /agents/{agent}/topics": NO_ROUTE,
    # Discovery
    **each("GET", paths_of("sova.discovery.paths"), OPEN),
    "GET /descriptions": (UNPUBLISHED, {"path": "/descriptions/{agent}/a2a"}),
    "GET /agents/NAME/mcp/server-card": (UNPUBLISHED, {"path": "/agents/{agent}/mcp/server-card"}),
    **each("GET", "/api/dns/zone /api/nodes /api/peers /api/sources /api/agents/{name}/sightings", ADMINS),
    **each("POST", "/api/discoveries /api/sources/{name}/refresh", ADMINS),
    "GET /federation": PEERS | {"a peer": "nothing"},
    "POST /federation/sync": PEERS,
    **each("GET", "/.well-known/ad /ad/l /wot /wot/things /wot/search/.* /wot/events /registry/v0/servers", OPEN),
    **each("GET", "/registry/v0/servers/{agent}/versions /registry/v0/servers/{agent}/versions/{agent}", OPEN),
    "GET /capif/service-apis/v1/allServiceAPIs": OPEN,
    **each("POST", "/aidip/agents/search /registry/v0/publish", OPEN),
    **{f"{it} /registry/v0/servers/{{agent}}/versions/{{agent}}": OPEN for it in ("PUT", "DELETE")},
    "GET /aidip/agents": OPEN,
    **each("GET", "/ard/agents /ard/agents/{agent}", OPEN_OR_PEER),
    **each("POST", "/ard/search /ard/explore", OPEN_OR_PEER),
    "GET /oasf/{agent}": UNPUBLISHED,
    **each("GET", "/ad/r/{agent} /aidip/agents/{agent} /wot/things/{agent}", UNPUBLISHED_OR_PEER),
    **each("POST", "/aidip/agents/{agent}/invoke /capif/agents/{agent}/v1/{agent}", AGENT),
    **each("POST", f"/ad/r /ad/r/{{agent}} /aidip/agents /anp/index /wot/things {_CAPIF}", ADMINS),
    **each("POST", "/registrations /registrations/nonce", ADMINS),
    **each("GET", f"{_CAPIF} {_CAPIF}/{{agent}}", ADMINS),
    **each("PUT", f"/aidip/agents/{{agent}} /wot/things/{{agent}} {_CAPIF}/{{agent}}", ADMINS),
    **each("PATCH", f"/wot/things/{{agent}} {_CAPIF}/{{agent}}", ADMINS),
    **each("DELETE", f"/ad/r/{{agent}} /anp/index /wot/things/{{agent}} {_CAPIF}/{{agent}}", ADMINS),
    # Web of Things
    "GET /agents/shop/wot": OPEN,
    "POST /agents/{agent}/wot": NO_ROUTE,
    **each("GET", "/agents/{agent}/wot /agents/{agent}/wot/async /agents/{agent}/wot/properties", AGENT),
    **each(
        "GET", [f"/agents/{{agent}}/wot/{it}" for it in ("properties/a", "events/a/sse", "events/a/longpoll")], AGENT
    ),
    "PUT /agents/{agent}/wot/properties/a": AGENT,
    "POST /agents/{agent}/wot/actions/talk": (TASK, {"body": {"text": "hello", "taskId": "{task}"}}),
    "POST /agents/{agent}/wot/async/actions/talk": (TASK, {"body": {"text": "hello", "taskId": "{task}"}}),
    "GET /agents/{agent}/wot/actions/talk/{task}": TASK,
    "DELETE /agents/{agent}/wot/actions/talk/{task}": TASK,
    # ANP and Agora
    **each("GET", "/did /did/e1_x/did.json /agents/{agent}/anp/e1_x/did.json", OPEN),
    "POST /did": (OPEN, _anp("direct.send")),  # tests/anp/ shows that only an awaited answer is taken.
    **each("GET", "/agents/shop/anp /agents/shop/anp/ad.json /agents/shop/agora/.wellknown", OPEN),
    **each("GET", "/agents/{agent}/anp /agents/{agent}/anp/ad.json /agents/{agent}/agora/.wellknown", AGENT),
    "POST /agents/{agent}/anp": (TASK, _anp("talk", text="hello", taskId="{task}")),
    "POST /agents/{agent}/anp # start": (
        TASK,
        _anp("sova.start", method="talk", params={"text": "", "taskId": "{task}"}),
    ),
    **{f"POST /agents/{{agent}}/anp # {it}": (TASK, _anp(it, taskId="{task}")) for it in (anp.GET, anp.CANCEL)},
    **{
        f"POST /agents/{{agent}}/anp # {it}": (AGENT, _anp(it))
        for it in (anp.CAPABILITIES, anp.NEGOTIATE, anp.GET_BUNDLE, anp.SEND)
    },
    "POST /agents/{agent}/agora": (AGENT, {"body": {"body": "hello"}}),
    "POST /agents/{agent}/agora/conversations/negotiation": (AGENT, {"body": {"body": "hello"}}),
    "POST /agents/{agent}/agora/conversations/{context}": (TASK, {"body": {"body": "about {task}"}}),
    "DELETE /agents/{agent}/agora/conversations/{context}": (TASK, {"body": {"body": "about {task}"}}),
    # ACP and Agent Connect
    **rows_of_runs(outcomes, NO_ROUTE),
    # Protocols in which Sova only calls
    **each("POST", "/agents/{agent}/openapi /agents/{agent}/python", NOT_SERVED),
}


def missing():
    """A path that the code only spells must be part of some row's."""
    found = routes.in_the_code()
    paths = [*TABLE, *(str(it.path) for requests in found.values() for it in requests)]
    unnamed = {it for it in routes.spelled_paths() if not any(re.search(rf"{it}(?:(?<=/)|\b)", path) for path in paths)}
    return (found.keys() - TABLE.keys()) | unnamed


def rows(names):
    found = routes.in_the_code()
    for name in names:
        rule, fields = TABLE[name] if isinstance(TABLE[name], tuple) else (TABLE[name], {})
        method, path, *_ = name.split()
        plain = Request(method, path, {} if method in ("POST", "PUT") else None)._replace(**fields)
        for request in found.get(name) or [plain]:
            # In A2A 0.1 a message's id is the sender's own name for a task, so others start one of their own.
            starts_anew = name in ("a2a send", "a2a stream") and "tasks/send" in str(request.body)
            yield name, AGENT if starts_anew else rule, request


_OUTCOMES = {
    "no agent": "there is no agent",
    "no task": "there is no task|there is no such conversation|there is no interrupt",
    "no session": "there is no such session",
    "nothing": "there is nothing here|there is no (such )?(operation|method)|and no more|not served in this protocol",
}
_STATUSES = {401: "unauthenticated", "UNAUTHENTICATED": "unauthenticated", 403: "forbidden", 500: "a fault"}


def _outcome(status, text):
    """To be served is to get past every check of identity. The route may still find fault with the request."""
    return _STATUSES.get(status) or next((name for name, it in _OUTCOMES.items() if re.search(it, text)), "served")


class Tools(Server):
    """An MCP server that has one tool, and agrees to everything."""

    async def _handle(self, request):
        about = {"supportedVersions": [mcp.STATELESS], "capabilities": {"tools": {}}, "instructions": PRIVATE[1]}
        result = about | {"tools": [{"name": "act", "inputSchema": {"type": "object"}}], "content": []}
        return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "result": result})


class Walk:
    def __init__(self, desk, credentials, webhook, channel):
        self._desk, self._credentials, self._webhook, self._channel = desk, credentials, webhook, channel
        self._numbers = count()

    async def faults(self, names):
        """Alice comes last, since she may end the task that the others are to be kept from."""
        found = []
        for name, rule, request in rows(names):
            filled = await self._filled(request)
            for who, wanted in rule.items():
                status, text = await self._ask(filled, self._credentials[who])
                got, shown = _outcome(status, text), [it for it in self._kept_from(who, name) if it in text]
                if got != wanted or shown:
                    found.append(f"{name}, {who}: {got}, not {wanted}; shows {shown}; {request} {text[:300]}")
        return found

    def _kept_from(self, who, name):
        managing = who == "admin" and " /api/" in name
        yield from (it["Authorization"][7:] for it in self._credentials.values() if it)
        yield from () if managing else [self._desk.agent.address]
        yield from () if managing or who == "alice" else [HERS]
        yield from PRIVATE if who in (*UNKNOWN, *OUTSIDERS) or TABLE[name] in PUBLISHING else ()

    async def _filled(self, request):
        """With a new task and session of Alice's, if it names them."""
        text = json.dumps([request.path if request.method != "GRPC" else "", request.body, request.headers])
        at, alice = f"{self._desk.sova.url}/agents/{request.agent}", self._credentials["alice"]
        values = {"webhook": self._webhook.url, "serial": "0" * 32, "id_or_caller": "nobody"}
        values |= dict.fromkeys(("agent", "name"), request.agent)
        if "{task" in text:
            parts = [{"text": HERS} if request.agent == "agent" else {"data": {"note": HERS}}]
            sent = message(parts=parts, contextId=f"talk-{next(self._numbers)}")
            async with self._desk.session.post(at, headers=alice, data=rpc("SendMessage", message=sent)) as answer:
                task = (await answer.json())["result"]["task"]
            values |= {"task": task["id"], "task_id": task["id"], "context": task["contextId"]}
        if "{session}" in text:
            hello = rpc("initialize", protocolVersion=mcp.HANDSHAKE[0], capabilities={})
            async with self._desk.session.post(f"{at}/mcp", headers=alice, data=hello) as answer:
                values["session"] = answer.headers["Mcp-Session-Id"]
        path, body, headers = json.loads(re.sub(r"\{(\w+)\}", lambda it: values[it[1]], text))
        return request._replace(path=path or request.path, body=body, headers=headers)

    async def _ask(self, request, credential):
        """The status, and the answer or the first piece of a stream."""
        headers = request.headers | credential
        if request.method == "GRPC":
            return await self._ask_grpc(request.path, request.body, headers)
        url, headers = self._desk.sova.url + request.path, headers | {"Accept": "application/json"}
        async with self._desk.session.request(request.method, url, json=request.body, headers=headers) as answer:
            streams = answer.content_type == "text/event-stream"
            return answer.status, (await (answer.content.readany() if streams else answer.read())).decode()

    async def _ask_grpc(self, method, params, headers):
        sent = json_format.ParseDict(params, method.request(), ignore_unknown_fields=True).SerializeToString()
        metadata = [(name.lower(), it) for name, it in headers.items()]
        call = self._channel.unary_stream(method.path)(sent, metadata=metadata, timeout=PATIENCE)
        try:
            return "OK", (await call.read()).decode(errors="replace")
        except grpc.aio.AioRpcError as error:
            return error.code().name, error.details()
        finally:
            call.cancel()


@pytest.fixture
async def walk(desk, issuer):
    agent, server, webhook = desk.agent, await Tools().start(), await ScriptedWebhook().start()
    agent.on["send"] = lambda turn: turn.ask("Which one?")
    agent.card["description"] = PRIVATE[1]
    shop = {"name": "Shop", "url": agent.url, "description": "Sells things"}
    agents = {
        "tools": {"url": server.url, "protocol": "mcp"},
        PRIVATE[0]: agent.url,
        "shop": {"description": shop, "visibility": "public"},
    }
    callers = {name: {"key": key} for name, key in KEYS.items()}
    callers |= {"peer": {"key": "the-peers-key", "peer": True}, "limited": {"key": "a-narrow-key", "allow": ["shop"]}}
    await desk.serve(agents=agents, callers=callers, identity=trusting(issuer))
    alice = bearer(KEYS["alice"])

    async def grant(granter):
        await desk.knock(granter, path="/api/grants", body="{}")
        return desk.answer["token"]

    credentials = {
        "nobody": {},
        "a wrong key": bearer("sova_not-a-key"),
        "a forged token": bearer(issuer.token(key=new_key())),
        "a made-up grant": bearer((await grant(alice)).rpartition(".")[0] + "." + "A" * 86),
        "a stranger": bearer(issuer.token()),
        "a peer": bearer("the-peers-key"),
        "a limited caller": bearer("a-narrow-key"),
        "bob": bearer(KEYS["bob"]),
        "alice's delegate": bearer(await grant(alice)),
        "alice's user": alice | {"Sova-On-Behalf-Of": "carol"},
        "the admin's delegate": bearer(await grant(desk.admin)),
        "admin": desk.admin,
        "alice": alice,
    }
    async with desk.channel() as channel:
        yield Walk(desk, credentials, webhook, channel)
    await server.close()
    await webhook.close()


def test_every_route_is_in_the_table():
    assert missing() == set()


async def test_every_route_lets_in_whom_the_table_says_and_shows_them_no_more(walk):
    assert not (faults := await walk.faults(TABLE)), "\n".join(faults)


def test_a_new_route_of_any_kind_is_missed(monkeypatch):
    points = [EntryPoint("/new", "", "sova.more.paths"), EntryPoint("new", "", "sova.protocols")]
    monkeypatch.setattr(routes, "installed", [*routes.installed(), *points].copy)
    monkeypatch.setattr(keys.router, "routes", [*keys.router.routes])
    keys.router.get("/new", include_in_schema=False)(lambda: None)
    monkeypatch.setattr(quick, "ROUTES", [*quick.ROUTES, quick.Route("PUT", "/api/quick", quick.search, {})])
    monkeypatch.setitem(front.OPEN_DOCUMENTS, "/new.json", None)
    monkeypatch.setitem(V10.methods, "new", "New")
    monkeypatch.setattr(operation, "ROUTES", [*operation.ROUTES, ("newer", "GET", "/newer")])
    monkeypatch.setattr(proxy, "READ", (*proxy.READ, "things/read"))
    monkeypatch.setattr(tools, "DIRECTORY_TOOLS", [*tools.DIRECTORY_TOOLS, tools._AGENT_TOOL])
    monkeypatch.delitem(TABLE, "GET /metrics")
    assert missing() == {
        *("GET /new", "POST /agents/{agent}/new", "GET /api/new", "PUT /api/quick", "GET /new.json", "/metrics"),
        *("a2a new", "a2a newer", "mcp server things/read", "mcp directory call_this_agent"),
    }


async def test_a_route_that_forgets_its_check_is_caught(walk, monkeypatch):
    monkeypatch.setattr(standing, "require_admin", lambda caller: None)
    monkeypatch.setattr(standing, "listed_owner", lambda caller: None)
    monkeypatch.setitem(front.OPEN_DOCUMENTS, "/metrics", ("metrics", lambda site: {}))
    monkeypatch.setitem(front.OPEN_DOCUMENTS, "/.well-known/jwks.json", ("jwks", lambda site: {"agents": PRIVATE}))
    for name, fault in {
        "GET /api/keys": "bob: served, not forbidden",
        "GET /api/tasks/{task_id}": f"bob: served, not no task; shows {[HERS]}",
        "GET /metrics": "nobody: served, not unauthenticated",
        "GET /.well-known/jwks.json": f"shows {list(PRIVATE)}",
    }.items():
        assert fault in "\n".join(await walk.faults([name]))

"""Every way into a node, as its code has them, and the requests that try each.

In a path or a body, {agent} is a private agent, {task} is a task of Alice's at it, and {session} is her MCP session.
"""

import ast
import re
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from fastapi.routing import iter_route_contexts

import sova
from sova.api import front, quick
from sova.api.management import Management
from sova.cluster import Cluster
from sova.discovery import mechanism
from sova.discovery.federation import wire as federation
from sova.infrastructure.reservation import CALLBACKS
from sova.protocols.a2a.inbound import http as a2a
from sova.protocols.a2a.wire import V01, V03, V10, card, operation, protobuf
from sova.protocols.mcp.inbound import http as mcp
from sova.protocols.mcp.inbound import tools
from sova.protocols.mcp.wire import headers, rpc

SOURCE = Path(sova.__file__).parent
ROUTING = ("api/front.py", "protocols/*/plugin.py", "protocols/*/inbound/http.py")
"""The files that compare a request's path with text of their own."""


class Request(NamedTuple):
    method: str
    """Of HTTP, or GRPC with the protobuf.Method as the path."""
    path: object
    body: object = None
    headers: dict = {}
    agent: str = "agent"


def installed():
    return distribution("sova-gateway").entry_points


def paths_of(group):
    return [it.name for it in installed() if it.group == group]


def in_the_code():
    """The name of each route, with the requests for it. Where there are none, the table has to give one."""
    api = [(method, it.path) for it in iter_route_contexts(Management()._app.routes) for method in it.methods]
    api += [(it.method, it.path) for it in quick.ROUTES]
    groups = {it.group for it in installed() if it.group.endswith(".paths")}
    documents = [*card.WELL_KNOWN, a2a.BADGES, a2a.STATUSES + "{serial}"]
    names = [
        *(f"{method} {path}" for method, path in api if method != "HEAD"),
        *(f"GET {it}" for it in (*front.OPEN_DOCUMENTS, *(path for group in groups for path in paths_of(group)))),
        *(f"GET /agents/{{agent}}{it}" for it in documents),
        *(f"POST /agents/{{agent}}/{it}" for it in paths_of("sova.protocols")),
        f"POST {CALLBACKS}{{name}}",
        f"POST {federation.PATH}",
        *_of_directories(),
    ]
    found = {name: [] for name in names}
    for name, request in (*_of_a2a(), *_of_mcp()):
        found.setdefault(name, []).append(request)
    return found


def _of_directories():
    """Every group in a path names the private agent."""
    for name in mechanism.installed():
        for it in getattr(mechanism.load(name), "routes", ()):
            path = re.sub(r"\(\?:.*?\)\?", "", it.path)
            yield f"{it.method} {re.sub(r'[(].*?[)]', '{agent}', path)}"


def spelled_paths():
    """For the routes that stand in an `if` and in no list."""
    nodes = (it for files in ROUTING for file in SOURCE.glob(files) for it in ast.walk(ast.parse(file.read_text())))
    texts = (it.value for it in nodes if isinstance(it, ast.Constant) and isinstance(it.value, str))
    return {it for it in texts if re.fullmatch(r"/[\w./:-]+", it)}


def _call(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _of_a2a():
    """A message names Alice's task, which is the most that a sender can ask for."""
    for dialect in (V01, V03, V10):
        for it, method in dialect.methods.items():
            yield f"a2a {it}", Request("POST", "/agents/{agent}", _call(method, _a2a_params(dialect, it)))
    for it, method, path in operation.ROUTES:
        for dialect, prefix in zip(protobuf.METHODS, ("", "/v1"), strict=True):
            path_there = "/agents/{agent}" + prefix + path.format(taskId="{task}", id="hook")
            yield f"a2a {it}", Request(method, path_there, _a2a_params(dialect, it) if method == "POST" else None)
    for dialect, methods in protobuf.METHODS.items():
        for it, method in methods.items():
            yield f"a2a {it}", Request("GRPC", method, _a2a_params(dialect, it), {"sova-agent": "{agent}"})


def _a2a_params(dialect, it):
    if it in (operation.Operation.SEND, operation.Operation.STREAM):
        role = "user" if dialect in (V01, V03) else "ROLE_USER"
        parts = {"parts" if dialect in (V01, V03, V10) else "content": [{"text": "hello"}]}
        message = {"messageId": "{task}", "role": role, **parts}
        return {"id": "{task}", "message": message} if dialect is V01 else {"message": message | {"taskId": "{task}"}}
    hook = {"url": "{webhook}"}
    config = {"pushNotificationConfig": hook}
    ids = {"id": "{task}", "taskId": "{task}", "pushNotificationConfigId": "hook"}
    return {**ids, "name": "tasks/{task}/pushNotificationConfigs/hook", "parent": "tasks/{task}"} | (
        {**hook, **config, "config": config} if it is operation.Operation.SET_WEBHOOK else {}
    )


_TOOL_ARGUMENTS = {"query": "ledgers", "agent": "{agent}", "task_id": "{task}", "message": "hello"}
_MCP_PARAMS = {
    "protocolVersion": rpc.HANDSHAKE[0],
    "capabilities": {},
    "level": "info",
    "notifications": {},
    "name": "act",
    "uri": "note:1",
    "taskId": "{task}",
    "inputResponses": {},
}


def _of_mcp():
    server = mcp.HttpServer(SimpleNamespace(vault=None, cluster=Cluster()))
    listed = [*tools.DIRECTORY_TOOLS, *tools._INFRASTRUCTURE.values()]
    places = {
        "directory": (server._directory, "/mcp", "agent", {it.run.__name__: it for it in listed}),
        "agent": (
            server._agent_tool,
            "/agents/{agent}/mcp",
            "agent",
            server._agent_tool.tools(SimpleNamespace(agent="agent")),
        ),
        "server": (server._proxy, "/agents/{agent}/mcp", "tools", {}),
    }
    for place, (service, path, agent, its_tools) in places.items():
        for stateless, handlers in service._handlers.items():
            for method in handlers:
                asks = {method: _MCP_PARAMS}
                if method == "tools/call" and its_tools:
                    asks = {it.run.__name__: _tool_params(name, it) for name, it in its_tools.items()}
                for name, params in asks.items():
                    yield f"mcp {place} {name}", _mcp_request(path, agent, method, params, stateless)


def _tool_params(name, tool):
    fields = tool.takes.__struct_fields__
    return {"name": name, "arguments": {key: it for key, it in _TOOL_ARGUMENTS.items() if key in fields}}


def _mcp_request(path, agent, method, params, stateless):
    if not stateless:
        return Request("POST", path, _call(method, params), agent=agent)
    meta = {rpc.VERSION: rpc.STATELESS, rpc.CAPABILITIES: {"extensions": {rpc.TASKS: {}}}}
    return Request("POST", path, _call(method, params | {"_meta": meta}), headers.mirrored(method, params), agent)

"""JSON-RPC as MCP uses it, and what each side says of itself."""

import functools
from importlib.metadata import version
from typing import Any

from sova.model.content import Value
from sova.model.errors import SovaError
from sova.model.json import Object

STATELESS = "2026-07-28"
HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")

_PREFIX = "io.modelcontextprotocol/"
VERSION, CAPABILITIES = f"{_PREFIX}protocolVersion", f"{_PREFIX}clientCapabilities"
CLIENT_INFO, SERVER_INFO = f"{_PREFIX}clientInfo", f"{_PREFIX}serverInfo"
LOG_LEVEL, SUBSCRIPTION, TASKS = f"{_PREFIX}logLevel", f"{_PREFIX}subscriptionId", f"{_PREFIX}tasks"
ENVELOPE = frozenset({VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL})
"""The keys of a stateless request's `_meta` that stand for a handshake."""

LISTEN, ACKNOWLEDGED = "subscriptions/listen", "notifications/subscriptions/acknowledged"
PROGRESS, LOG, CANCELLED = "notifications/progress", "notifications/message", "notifications/cancelled"
MAY_ASK = frozenset({"tools/call", "prompts/get", "resources/read"})
"""The methods that may be answered with a question."""
LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022
OLD_UNKNOWN_RESOURCE, VISIT_REQUIRED = -32002, -32042
REFUSALS = frozenset(
    {PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS, HEADER_MISMATCH, MISSING_CAPABILITY}
    | {UNSUPPORTED_VERSION}
)
"""The codes that blame the request."""

QUESTION_LIFE = 3600.0
"""Seconds for which a request waits for a person's answer."""


class RpcError(SovaError, reason="MCP_ERROR"):
    """An error in MCP's own terms, with its JSON-RPC code."""

    def __init__(self, message: str, code: int = INTERNAL_ERROR, data: Any = None, *, task_id: str = "") -> None:
        super().__init__(message, task_id=task_id)
        self.code, self.data = code, data

    @staticmethod
    def read(error: Any) -> "RpcError":
        error = object_in(error)
        code, message = error.get("code"), str(error.get("message") or "the server gave no reason")
        return RpcError(message, code if type(code) is int else INTERNAL_ERROR, error.get("data"))

    def written(self) -> Object:
        return {"code": self.code, "message": str(self)} | ({} if self.data is None else {"data": self.data})


class Client(Value):
    """An MCP caller, as the server is to see it."""

    version: str = STATELESS
    capabilities: Object = {}
    info: Object | None = None
    level: str = ""
    """The lowest of the logs that it wants."""
    session: str = ""
    """Sova's id for its session, in the handshake era."""
    headers: dict[str, str] | None = None
    """Its `Mcp-Param-*`. None if it is of a kind that sends none, and Sova must."""


class Server(Value):
    version: str
    capabilities: Object
    info: Object
    instructions: str = ""

    @property
    def stateless(self) -> bool:
        return self.version == STATELESS


@functools.cache
def own_info() -> Object:
    return {"name": "sova", "version": version("sova-gateway")}


def request(request_id: int | str, method: str, params: Object) -> Object:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, params: Object) -> Object:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def response(request_id: Any, outcome: Object) -> Object:
    """`outcome` is a result, or what `failed` makes."""
    if outcome.keys() == {"error"}:
        return {"jsonrpc": "2.0", "id": request_id, "error": outcome["error"]}
    return {"jsonrpc": "2.0", "id": request_id, "result": outcome}


def failed(problem: str) -> Object:
    """In place of the answer to a question. Only the handshake era can carry it to a server."""
    return {"error": RpcError(problem).written()}


def input_required(questions: Object, state: str) -> Object:
    return {"resultType": "input_required", "inputRequests": questions, "requestState": state}


def is_question(result: Object) -> bool:
    return result.get("resultType") == "input_required"


def object_in(value: Any, *path: str) -> Object:
    """The object at that path, or an empty one."""
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is dict else {}


def without(fields: Object, *keys: str) -> Object:
    return {key: value for key, value in fields.items() if key not in keys}


def without_tasks(capabilities: Object) -> Object:
    """Tasks are Sova's own, so neither side is told what the other can do about them."""
    extensions = without(object_in(capabilities, "extensions"), TASKS)
    return without(capabilities, "tasks", "extensions") | ({"extensions": extensions} if extensions else {})

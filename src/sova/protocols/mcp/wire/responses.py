"""Results and errors, in the form of the caller's era."""

from sova.model import errors
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.asgi import status_of
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.content import as_json, text_block
from sova.protocols.mcp.wire.rpc import RpcError, object_in

_CACHED = frozenset(
    {"server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"}
)
_GATEWAY = -32000
_CODES: dict[type[SovaError], int] = {
    errors.MalformedJson: rpc.PARSE_ERROR,
    errors.InvalidRequest: rpc.INVALID_REQUEST,
    errors.TooLarge: rpc.INVALID_REQUEST,
    errors.ContentTypeNotSupported: rpc.INVALID_REQUEST,
    errors.UnknownMethod: rpc.UNKNOWN_METHOD,
    errors.Unauthenticated: _GATEWAY,
    errors.Forbidden: _GATEWAY,
    errors.NotFound: _GATEWAY,
    errors.CallerFault: rpc.INVALID_PARAMS,
    errors.Unavailable: _GATEWAY,
    SovaError: rpc.INTERNAL_ERROR,
}


def stateless_result(method: str, result: Object, server_info: Object) -> Object:
    """What one caller may see, another may not, so nothing is for a shared cache."""
    meta = object_in(result, "_meta")
    meta = meta if method == "server/discover" else meta | {rpc.SERVER_INFO: server_info}
    result = {"resultType": "complete", **result, "_meta": meta}
    return (
        {"ttlMs": 0, **result, "cacheScope": "private"}
        if method in _CACHED and "inputRequests" not in result
        else result
    )


def handshake_result(method: str, result: Object) -> Object:
    """Structured content had to be an object then, so any other is given as text."""
    meta = rpc.without(object_in(result, "_meta"), rpc.SERVER_INFO)
    result = rpc.without(result, "resultType", "ttlMs", "cacheScope", "_meta") | ({"_meta": meta} if meta else {})
    if method == "tools/call" and type(result.get("structuredContent", {})) is not dict:
        block = text_block(as_json(result.pop("structuredContent")))
        result["content"] += [] if block in result["content"] else [block]
    elif method == "tools/list" and type(result.get("tools")) is list:
        result["tools"] = list(map(_handshake_tool, result["tools"]))
    return result


def _handshake_tool(tool: Object) -> Object:
    schema = object_in(tool, "outputSchema")
    return rpc.without(tool, "outputSchema") if schema and schema.get("type") != "object" else tool


def write_error(error: SovaError, *, stateless: bool, taken: bool) -> tuple[int, Object]:
    """With its HTTP status. `taken` says that the request was understood and its session known.

    Clients of the handshake era give up the whole session at a bad status, so they get one only if they must.
    """
    if isinstance(error, RpcError):
        written = error.written()
        if stateless and error.code == rpc.OLD_UNKNOWN_RESOURCE:
            written["code"] = rpc.INVALID_PARAMS
    else:
        code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
        data = {"reason": error.reason} | ({"taskId": error.task_id} if error.task_id else {})
        written = {"code": code, "message": str(error), "data": data}
    if taken and not (stateless or isinstance(error, errors.Overloaded)):
        return 200, written
    if written["code"] in rpc.REFUSALS and not isinstance(error, errors.TooLarge):
        return 404 if written["code"] == rpc.UNKNOWN_METHOD else 400, written
    # A server that may have acted is given no 5xx, which clients and proxies take as leave to retry.
    return 200 if isinstance(error, RpcError | errors.AgentFault) else status_of(error), written

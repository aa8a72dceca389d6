"""What OpenTelemetry's conventions for MCP have a span say of a request and its response. No I/O."""

from sova.model.json import Object
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import RpcError, object_in
from sova.telemetry.spans import MAX_NAME, Account, Attributes

_TARGETS = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_NOT_THE_SERVERS = {
    rpc.PARSE_ERROR,
    rpc.INVALID_REQUEST,
    rpc.UNKNOWN_METHOD,
    rpc.INVALID_PARAMS,
    rpc.OLD_UNKNOWN_RESOURCE,
}


def account(method: str, params: Object, version: str, response: Object, *, listed: bool, serving: bool) -> Account:
    """A tool or prompt is named only if it is known to exist, or a caller could make up any number of span names.

    `listed` says that the agent's description has it. `response` is empty while there is none.
    """
    about: Attributes = {"mcp.method.name": method, "mcp.protocol.version": version}
    name, error = method, "" if response else None
    if "error" in response:
        code = RpcError.read(response["error"]).code
        about["rpc.status_code"] = str(code)
        error = "" if serving and code in _NOT_THE_SERVERS else str(code)
    elif object_in(response, "result").get("isError") is True:
        error = "tool_error"
    exists = listed or ("result" in response and not error)
    if exists and method in _TARGETS and type(target := params.get("name")) is str:
        name, about[_TARGETS[method]] = f"{method} {target[:MAX_NAME]}", target
    if method == "tools/call":
        about["gen_ai.operation.name"] = "execute_tool"
    if response.get("id") is not None:
        about["jsonrpc.request.id"] = str(response["id"])
    return Account(name, about, error)

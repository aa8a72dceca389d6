"""What the binding adds to JSON-RPC, and what dial-in adds to the binding. No I/O."""

import math
from typing import Any

from msgspec.structs import replace

from sova.formats import a2a
from sova.formats.writing import present
from sova.model import errors, json
from sova.model.description import Description, Interface
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.protocols.a2a.wire import Dialect
from sova.protocols.a2a.wire.errors import ERROR_INFO, read_jsonrpc, write_jsonrpc

SUBPROTOCOL = "a2a.v1"
STREAM_END, CANCEL_STREAM = "ws/StreamEnd", "ws/CancelStream"
PROTOCOL_ERROR = 4000

DIAL_IN_PATH, DIAL_IN_SUBPROTOCOL = "/dial-in", "a2a.v1.dial-in"
GET_CARD, READY = "sova/GetAgentCard", "sova/Ready"
OWNER = "sova-owner"
RUN_HEADER, LIMIT_HEADER, FILES_HEADER = "sova-run", "sova-max-message", "sova-files"
REPLACED = 4009
"""The close code for a connection whose place another process has taken."""

_BINDING_ERROR = -32000
_RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"


class TooManyInFlight(errors.Overloaded): ...


_REASONS: dict[type[SovaError], str] = {
    TooManyInFlight: "WS_TOO_MANY_IN_FLIGHT",
    errors.Overloaded: "WS_RATE_LIMITED",
    errors.Unauthenticated: "WS_CREDENTIALS_EXPIRED",
    errors.Forbidden: "WS_PERMISSION_DENIED",
}


def notification(method: str, **params: Any) -> bytes:
    return json.encode({"jsonrpc": "2.0", "method": method, "params": params})


def response(request_id: Any, result: Any, service_params: Object | None = None) -> bytes:
    """The binding has no place for a response's headers, and has receivers ignore members that they do not know."""
    body = {"jsonrpc": "2.0", "id": request_id, "result": result}
    return json.encode(body | {"serviceParams": service_params} if service_params else body)


def write_error(request_id: Any, error: SovaError, dialect: Dialect) -> bytes:
    _, written = write_jsonrpc(error, dialect)
    if reason := next((it for kind, it in _REASONS.items() if isinstance(error, kind)), None):
        ours = {"@type": ERROR_INFO, "reason": error.reason, "domain": "sova"}
        data = [{"@type": ERROR_INFO, "reason": reason, "domain": "a2a-protocol.org"}, ours]
        if isinstance(error, errors.Unavailable):
            data.append({"@type": _RETRY_INFO, "retryDelay": f"{math.ceil(error.retry_after)}s"})
        written |= {"code": _BINDING_ERROR, "data": data}
    elif isinstance(error, errors.NotFound):  # The binding reserves Sova's usual code for A2A.
        written["code"] = _BINDING_ERROR
    return json.encode({"jsonrpc": "2.0", "id": request_id, "error": written})


def read_error(error: Any) -> SovaError:
    """With no HTTP status, only its reasons tell a request that was turned away from one that failed."""
    plain = read_jsonrpc(error)
    data = error.get("data") if type(error) is dict else None
    infos = [it for it in data if type(it) is dict] if type(data) is list else []
    reasons = {str(it.get("reason")): it.get("domain") for it in infos}
    named = next((SovaError.named(reason) for reason, domain in reasons.items() if domain == "sova"), SovaError)
    if "WS_CREDENTIALS_EXPIRED" in reasons or named is errors.ShuttingDown:  # Requests under way get these too.
        return errors.OutcomeUnknown(str(plain))
    if reasons.keys() & {"WS_RATE_LIMITED", "WS_TOO_MANY_IN_FLIGHT"}:
        return errors.Overloaded("the agent is overloaded; try again later")
    if reasons.keys() & {"WS_UNAUTHENTICATED", "WS_PERMISSION_DENIED"}:
        return errors.Unreachable("it refuses Sova's credentials; check its `auth` setting")
    if issubclass(named, errors.Unavailable | errors.NotFound):
        return errors.Unreachable(str(plain))
    return named(str(plain)) if named is errors.TooLarge else plain


def read_service_params(body: Object) -> dict[str, str]:
    """With lower-case names."""
    given = body.get("serviceParams")
    if given is None:
        return {}
    if type(given) is not dict or any(type(it) is not str for it in given.values()):
        raise errors.InvalidRequest("`serviceParams` must be an object whose values are strings")
    params = {name.lower(): it for name, it in given.items()}
    if len(params) < len(given):
        raise errors.InvalidRequest("`serviceParams` has two names that differ only in case")
    return params


def write_dialled_card(description: Description) -> Object:
    """The card of an agent behind a connector. Its skills keep their schemas, which A2A has no field for."""
    card = a2a.write_card(replace(description, interfaces=[Interface(protocol="a2a")], authentication=(), streams=True))
    for written, skill in zip(card["skills"], description.skills, strict=True):
        written |= present({"inputSchema": skill.input_schema, "outputSchema": skill.output_schema})
    return card | {"supportedInterfaces": []}

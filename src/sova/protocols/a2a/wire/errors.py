"""Sova's errors in the terms of each binding, and back."""

from typing import Any, NamedTuple

from sova.model import errors
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.asgi import status_of
from sova.protocols.a2a.wire.v10 import V10, Dialect

ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"


class Codes(NamedTuple):
    jsonrpc: int
    grpc: str
    http: int | None = None
    """Where A2A departs from the plain status."""


# Where 1.0.0 and 1.0.1 differ, the statuses are those of 1.0.0, which its conformance kit and 0.3 clients
# expect. Clients of 1.0.1 go by the reason.
_A2A: dict[type[SovaError], Codes] = {
    errors.MalformedJson: Codes(-32700, "INVALID_ARGUMENT"),
    errors.InvalidRequest: Codes(-32600, "INVALID_ARGUMENT"),
    errors.UnknownMethod: Codes(-32601, "UNIMPLEMENTED"),
    errors.InvalidParams: Codes(-32602, "INVALID_ARGUMENT"),
    errors.AgentError: Codes(-32603, "INTERNAL"),
    errors.TaskNotFound: Codes(-32001, "NOT_FOUND"),
    errors.NotCancelable: Codes(-32002, "FAILED_PRECONDITION", 409),
    errors.PushNotSupported: Codes(-32003, "UNIMPLEMENTED"),
    errors.Unsupported: Codes(-32004, "UNIMPLEMENTED"),
    errors.ContentTypeNotSupported: Codes(-32005, "INVALID_ARGUMENT", 415),
    errors.InvalidAgentResponse: Codes(-32006, "INTERNAL", 502),
    errors.NoExtendedDescription: Codes(-32007, "FAILED_PRECONDITION"),
    errors.ExtensionRequired: Codes(-32008, "FAILED_PRECONDITION"),
    errors.VersionNotSupported: Codes(-32009, "UNIMPLEMENTED"),
}
# A2A has no codes for these, so over JSON-RPC they come with their HTTP status and not with 200.
_GATEWAY: dict[type[SovaError], Codes] = {
    errors.TooLarge: Codes(-32600, "RESOURCE_EXHAUSTED"),
    errors.Unauthenticated: Codes(-32041, "UNAUTHENTICATED"),
    errors.Forbidden: Codes(-32043, "PERMISSION_DENIED"),
    errors.NotFound: Codes(-32044, "NOT_FOUND"),
    errors.Overloaded: Codes(-32603, "RESOURCE_EXHAUSTED"),
    errors.Unavailable: Codes(-32603, "UNAVAILABLE"),
    SovaError: Codes(-32603, "INTERNAL"),
}
_CODES = _A2A | _GATEWAY
_BY_JSONRPC = {codes.jsonrpc: kind for kind, codes in _A2A.items()}
_BY_REASON = {kind.reason: kind for kind in _A2A}
_BY_OLD_NAME = {reason.replace("_", "") + "ERROR": kind for reason, kind in _BY_REASON.items()}


def _kind(error: SovaError) -> type[SovaError]:
    return next(kind for kind in type(error).__mro__ if kind in _CODES)


def codes_of(error: SovaError) -> Codes:
    return _CODES[_kind(error)]


def error_info(error: SovaError) -> Object:
    ours = _kind(error) in _GATEWAY or isinstance(error, errors.AgentError)
    metadata = {"taskId": error.task_id} if error.task_id else {}
    return {"reason": error.reason, "domain": "sova" if ours else "a2a-protocol.org", "metadata": metadata}


def write_jsonrpc(error: SovaError, dialect: Dialect) -> tuple[int, Object]:
    info = error_info(error)
    data = [{"@type": ERROR_INFO, **info}] if dialect is V10 else {"reason": error.reason, **info["metadata"]}
    status = status_of(error) if _kind(error) in _GATEWAY else 200
    return status, {"code": codes_of(error).jsonrpc, "message": str(error), "data": data}


def write_rest(error: SovaError, dialect: Dialect) -> tuple[int, Object]:
    codes = codes_of(error)
    status = codes.http or status_of(error)
    details = [{"@type": ERROR_INFO, **error_info(error)}]
    body: Object = {"error": {"code": status, "status": codes.grpc, "message": str(error), "details": details}}
    return status, body if dialect is V10 else {"message": str(error), **body}


def read_jsonrpc(error: Any) -> SovaError:
    error = error if type(error) is dict else {"message": error}
    code = error.get("code")
    return _BY_JSONRPC.get(code if type(code) is int else 0, errors.AgentError)(_text(error.get("message")))


def read_rest(body: Object, status: int) -> SovaError | None:
    """None if the body is no A2A error, as when a proxy or a web framework answered."""
    error = body["error"] if type(body.get("error")) is dict else body
    message, details = error.get("message"), error.get("details")
    reasons = [it.get("reason") for it in details if type(it) is dict] if type(details) is list else []
    if reasons:
        return read_reason(str(next(filter(None, reasons), "")), _text(message))
    by_status = {
        400: errors.InvalidParams,
        404: errors.TaskNotFound,
        409: errors.NotCancelable,
        415: errors.ContentTypeNotSupported,
        422: errors.InvalidParams,
        500: errors.AgentError,
        501: errors.Unsupported,
    }
    return by_status[status](_text(message)) if type(message) is str and status in by_status else None


def read_reason(reason: str, message: str) -> SovaError:
    return _BY_REASON.get(reason, errors.AgentError)(message)


def read_old_grpc(details: str) -> SovaError | None:
    """0.3 servers put the error's name in front of its message."""
    name, _, message = details.partition(": ")
    kind = _BY_OLD_NAME.get(name.upper())
    return kind(_text(message)) if kind else None


def _text(message: Any) -> str:
    return str(message or "the agent gave no reason")[:1000]

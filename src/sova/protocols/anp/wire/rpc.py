"""JSON-RPC as ANP binds it: requests, errors, and the `meta` and `body` of its own methods."""

from typing import Any, TypeVar

from msgspec import Struct

from sova.model import errors, json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.asgi import status_of
from sova.protocols.chat.caller import TaskRejected
from sova.protocols.chat.content import shaped

T = TypeVar("T")

CORE, RPC, NEGOTIATION, E2EE = "anp.core.binding.v1", "anp.rpc.v1", "anp.meta.negotiation.v1", "anp.direct.e2ee.v1"
PROTECTED, ENCRYPTED = "transport-protected", "direct-e2ee"
JSON, TEXT = "application/json", "text/plain"
CAPABILITIES, NEGOTIATE = "anp.get_capabilities", "anp.negotiate"
GET_BUNDLE, SEND = "direct.e2ee.get_prekey_bundle", "direct.send"
START, GET, CANCEL = "sova.start", "sova.get_task", "sova.cancel_task"
"""ANP has no tasks, so these are Sova's own."""

_FAILED = -32000
_ANP_CODES = {
    "anp.invalid_request_id": 1000,
    "anp.unsupported_profile": 1001,
    "anp.unsupported_security_profile": 1002,
    "anp.invalid_params_shape": 1003,
    "anp.batch_not_supported": 1004,
    "anp.unauthorized": 1005,
    "anp.forbidden": 1006,
    "anp.target_not_found": 1007,
    "anp.unsupported_content_type": 1009,
    "anp.delivery_rejected": 1010,
    "anp.rate_limited": 1011,
    "anp.temporarily_unavailable": 1012,
    "meta.no_matching_interface": 1601,
    "meta.unsupported_negotiation_mode": 1602,
    "meta.unsupported_candidate_profile": 1603,
    "meta.unsupported_security_profile": 1604,
    "meta.unsupported_content_type": 1605,
    "anp.direct.e2ee.bundle_invalid": 4001,
    "anp.direct.e2ee.bundle_expired": 4002,
    "anp.direct.e2ee.missing_key_agreement": 4004,
    "anp.direct.e2ee.session_not_found": 4005,
    "anp.direct.e2ee.session_conflict": 4006,
    "anp.direct.e2ee.bad_init_message": 4007,
    "anp.direct.e2ee.replay_detected": 4008,
    "anp.direct.e2ee.decrypt_failed": 4009,
    "anp.direct.e2ee.invalid_security_binding": 4012,
}
_CODES: dict[type[SovaError], int | str] = {
    errors.MalformedJson: -32700,
    errors.InvalidRequest: -32600,
    errors.TooLarge: -32600,
    errors.UnknownMethod: -32601,
    errors.InvalidParams: -32602,
    errors.Unauthenticated: "anp.unauthorized",
    errors.Forbidden: "anp.forbidden",
    errors.NotFound: "anp.target_not_found",
    errors.ContentTypeNotSupported: "anp.unsupported_content_type",
    TaskRejected: "anp.delivery_rejected",
    errors.Overloaded: "anp.rate_limited",
    errors.Unavailable: "anp.temporarily_unavailable",
    errors.CallerFault: _FAILED,
    errors.AgentFault: _FAILED,
    SovaError: -32603,
}
_IN_HTTP_TOO = (errors.Unauthenticated, errors.Forbidden, errors.NotFound, errors.TooLarge, errors.Unavailable)
"""The SDK's client reads no body but that of a 200, so the rest come with that."""


class Refusal(errors.InvalidParams):
    """One for which ANP has a name."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class Target(Struct):
    kind: str
    did: str


class Meta(Struct):
    profile: str
    security_profile: str = PROTECTED
    sender_did: str = ""
    target: Target | None = None
    operation_id: str = ""
    message_id: str = ""
    content_type: str = ""


class Rpc:
    """One request, and what is said in answer to it."""

    id: Any = None
    more: Object | None = None
    """Fields for its error, in place of those that Sova would write."""

    def read(self, body: Any) -> tuple[str, Object]:
        if type(body) is list:
            raise Refusal("anp.batch_not_supported", "ANP has no batches; send one request at a time")
        if type(body) is not dict or body.get("jsonrpc") != "2.0" or type(method := body.get("method")) is not str:
            raise errors.InvalidRequest('a JSON-RPC request is an object with "jsonrpc": "2.0" and a `method`')
        if type(body.get("id")) not in (str, int):
            raise Refusal("anp.invalid_request_id", "`id` must be a string or an integer; every call has an answer")
        self.id, params = body["id"], body.get("params")
        if type(params) is not dict and params not in (None, []):
            raise errors.InvalidParams("`params` must be an object, with each by its name")
        return method, params or {}

    def result(self, result: Any) -> bytes:
        return json.encode({"jsonrpc": "2.0", "id": self.id, "result": result})

    def error(self, error: SovaError) -> tuple[int, bytes]:
        known = next(_CODES[it] for it in type(error).__mro__ if it in _CODES)
        code = error.name if isinstance(error, Refusal) else known
        data: Object = {"reason": error.reason, "retryable": isinstance(error, errors.Unavailable)}
        data |= {key: it for key, it in (("anp_code", type(code) is str and code), ("taskId", error.task_id)) if it}
        more = self.more or {}
        written = {"code": _ANP_CODES[code] if isinstance(code, str) else code, "message": str(error), **more}
        written["data"] = data | more.get("data", {})
        status = status_of(error) if isinstance(error, _IN_HTTP_TOO) else 200
        return status, json.encode({"jsonrpc": "2.0", "id": self.id, "error": written})


def opened(params: Object, profile: str, security: str, body: type[T]) -> tuple[Meta, T]:
    """The parameters of one of ANP's own methods."""
    meta = part(params.get("meta"), Meta, "`meta`")
    if meta.profile != profile:
        raise Refusal("anp.unsupported_profile", f"Sova serves this method in the profile {profile} only")
    if meta.security_profile != security:
        raise Refusal("anp.unsupported_security_profile", f"this method's `security_profile` must be {security}")
    return meta, part(params.get("body"), body, "`body`")


def part(value: Any, shape: type[T], what: str) -> T:
    try:
        return shaped(value, shape, what)
    except errors.InvalidParams as error:
        raise Refusal("anp.invalid_params_shape", str(error)) from None

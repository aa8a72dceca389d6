"""Errors in OpenAI's form."""

from sova.model import json
from sova.model.errors import SovaError
from sova.model.json import Object

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def write_error(error: SovaError, status: int) -> bytes:
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    about = {"task_id": error.task_id} if error.task_id else {}
    return json.encode({"error": {"message": str(error), "type": kind, "param": None, "code": error.reason, **about}})


def read_error(body: Object) -> str:
    """Its message, or nothing if the body is no error. Older versions of vLLM have no `error` around it."""
    error = body if body.get("object") == "error" else body.get("error")
    if not error:
        return ""
    return str(error.get("message") or "it gave no reason" if type(error) is dict else error)

"""A request as a route sees it, its answer, and Sova's errors as CoAP's codes."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

from sova.model import errors
from sova.model.errors import SovaError
from sova.net.coap import bodies
from sova.net.coap.settings import OscoreSettings

EXCHANGE_LIFETIME = 247.0
"""Seconds for which copies of a message may still arrive (RFC 7252, 4.8.2)."""
MAX_DIAGNOSTIC = 400
"""Bytes of an error's text."""


class Code(IntEnum):
    """The class is in the top three bits."""

    GET, POST, PUT, DELETE = 1, 2, 3, 4
    CREATED, DELETED, CHANGED, CONTENT, CONTINUE = 65, 66, 68, 69, 95
    BAD_REQUEST, UNAUTHORIZED, BAD_OPTION, FORBIDDEN, NOT_FOUND, METHOD_NOT_ALLOWED = 128, 129, 130, 131, 132, 133
    NOT_ACCEPTABLE, INCOMPLETE, CONFLICT, TOO_LARGE, UNSUPPORTED_FORMAT = 134, 136, 137, 141, 143
    UNPROCESSABLE, TOO_MANY_REQUESTS = 150, 157
    INTERNAL_ERROR, NOT_IMPLEMENTED, BAD_GATEWAY, UNAVAILABLE, GATEWAY_TIMEOUT = 160, 161, 162, 163, 164
    NO_PROXYING = 165


def dotted(code: int) -> str:
    return f"{code >> 5}.{code & 31:02}"


class NotAcceptable(errors.ContentTypeNotSupported): ...


_CODES: dict[type[SovaError], Code] = {
    errors.Unauthenticated: Code.UNAUTHORIZED,
    errors.Forbidden: Code.FORBIDDEN,
    errors.NotFound: Code.NOT_FOUND,
    errors.TaskNotFound: Code.NOT_FOUND,
    errors.UnknownMethod: Code.METHOD_NOT_ALLOWED,
    errors.NotCancelable: Code.CONFLICT,
    errors.TooLarge: Code.TOO_LARGE,
    errors.ContentTypeNotSupported: Code.UNSUPPORTED_FORMAT,
    NotAcceptable: Code.NOT_ACCEPTABLE,
    errors.CallerFault: Code.BAD_REQUEST,
    errors.Overloaded: Code.TOO_MANY_REQUESTS,
    errors.Unavailable: Code.UNAVAILABLE,
    errors.AgentFault: Code.BAD_GATEWAY,
    SovaError: Code.INTERNAL_ERROR,
}


def diagnostic(reason: str, task_id: str, text: str) -> bytes:
    """An error's payload. The task's id is left out if there is none."""
    whole = f"{reason} {task_id}".rstrip() + f": {text}"
    return whole.encode(errors="replace")[:MAX_DIAGNOSTIC].decode(errors="ignore").encode()


class Answer(NamedTuple):
    code: int
    body: bytes = b""
    format: int | None = None
    location: tuple[str, ...] = ()
    max_age: int | None = None
    """By default 0 for content, unless it is a notification."""

    @classmethod
    def of(cls, code: int, value: Any, form: int) -> Self:
        """In JSON or CBOR."""
        return cls(code, bodies.encode(value, form), form)

    @classmethod
    def refusing(cls, error: SovaError) -> Self:
        code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
        wait = max(1, math.ceil(error.retry_after)) if isinstance(error, errors.Unavailable) else None
        return cls(code, diagnostic(error.reason, error.task_id, str(error)), max_age=wait)

    @property
    def ok(self) -> bool:
        return self.code >> 5 == 2


@dataclass(slots=True, eq=False)
class Request:
    """Whole, decrypted, and from an address that is its sender's."""

    method: int
    path: tuple[str, ...]
    query: dict[str, str]
    body: bytes
    format: int | None
    accept: int | None
    client: str
    oscore: OscoreSettings | None
    """What protected it. With None, it is from the caller that `unprotected` names."""
    key: str
    """The same for every copy of this request, across restarts too, so it can stand for a message id."""
    notify: Callable[[Answer], Awaitable[None]] | None = None
    """Set if it asks to observe. It returns once the observer has the answer. The one that a route returns is the last.

    The route is cancelled when the observer leaves or is revoked, and when Sova drains.
    """
    confirm: Callable[[], Awaitable[None]] | None = None
    """Raises if its caller would no longer be let in."""

    def value(self) -> Any:
        """The body, which must be JSON or CBOR."""
        return bodies.decode(self.body, self.format)

    @property
    def wanted(self) -> int:
        """JSON or CBOR: what it accepts, or else what it sent."""
        if self.accept is None:
            return bodies.CBOR if self.format == bodies.CBOR else bodies.JSON
        if self.accept not in (bodies.JSON, bodies.CBOR):
            raise NotAcceptable(f"set Accept to {bodies.JSON} for JSON or {bodies.CBOR} for CBOR")
        return self.accept

"""Every error that Sova reports. The branch says whose fault it was and how far the call got.

SovaError
├── CallerFault   the request is wrong; sending it again will not help
├── Unavailable   nothing reached the agent; the same request may be sent again
├── AgentFault    the agent may have acted; the task has failed
└── ConfigError   a setting is wrong
"""

from __future__ import annotations

from typing import ClassVar


class SovaError(Exception):
    reason: ClassVar[str] = "INTERNAL_ERROR"
    """The stable name that callers, logs and metrics see."""

    _by_reason: ClassVar[dict[str, type[SovaError]]] = {}

    def __init__(self, message: str, *, task_id: str = "") -> None:
        super().__init__(message)
        self.task_id = task_id

    def __init_subclass__(cls, *, reason: str = "") -> None:
        if reason:
            cls.reason = reason
            cls._by_reason[reason] = cls

    @classmethod
    def named(cls, reason: str) -> type[SovaError]:
        return cls._by_reason.get(reason, SovaError)


class ConfigError(SovaError, reason="INVALID_SETTING"): ...


class CallerFault(SovaError): ...


class MalformedJson(CallerFault, reason="JSON_PARSE_ERROR"): ...


class InvalidRequest(CallerFault, reason="INVALID_REQUEST"): ...


class TooLarge(CallerFault, reason="TOO_LARGE"): ...


class UnknownMethod(CallerFault, reason="METHOD_NOT_FOUND"): ...


class InvalidParams(CallerFault, reason="INVALID_PARAMS"): ...


class Unauthenticated(CallerFault, reason="UNAUTHENTICATED"): ...


class Forbidden(CallerFault, reason="FORBIDDEN"): ...


class Blocked(Forbidden, reason="BLOCKED"):
    """By a guard."""


class MessageBlocked(Blocked):
    """For what its caller sent, and not for the agent's description."""


class Quarantined(Forbidden, reason="QUARANTINED"): ...


class NotFound(CallerFault, reason="NOT_FOUND"): ...


class CursorExpired(CallerFault, reason="CURSOR_EXPIRED"): ...


class Misdirected(CallerFault, reason="MISDIRECTED"): ...


class TaskNotFound(CallerFault, reason="TASK_NOT_FOUND"): ...


class NotCancelable(CallerFault, reason="TASK_NOT_CANCELABLE"): ...


class Unsupported(CallerFault, reason="UNSUPPORTED_OPERATION"): ...


class PushNotSupported(CallerFault, reason="PUSH_NOTIFICATION_NOT_SUPPORTED"): ...


class ContentTypeNotSupported(CallerFault, reason="CONTENT_TYPE_NOT_SUPPORTED"): ...


class NoExtendedDescription(CallerFault, reason="EXTENDED_AGENT_CARD_NOT_CONFIGURED"): ...


class ExtensionRequired(CallerFault, reason="EXTENSION_SUPPORT_REQUIRED"): ...


class VersionNotSupported(CallerFault, reason="VERSION_NOT_SUPPORTED"): ...


class Unavailable(SovaError):
    retry_after = 1.0
    """Seconds."""


class Unreachable(Unavailable, reason="AGENT_UNREACHABLE"): ...


class NothingThere(Unreachable):
    """The server is up, and serves no such agent at that path."""


class Expired(Unreachable, reason="MESSAGE_EXPIRED"):
    """It waited in a mailbox for as long as it might."""


class Overloaded(Unavailable, reason="OVERLOADED"): ...


class AgentQuarantined(Unavailable, reason="AGENT_QUARANTINED"): ...


class GuardUnavailable(Unavailable, reason="GUARD_UNAVAILABLE"): ...


class StoreUnavailable(Unavailable, reason="STORE_UNAVAILABLE"): ...


class Unasked(Unavailable, reason="NODE_UNAVAILABLE"):
    """Another node of the cluster was needed. It has not acted on the request, and never will."""


class ShuttingDown(Unavailable, reason="SHUTTING_DOWN"):
    """The task may be under way, but a retry finds it by its message id and starts nothing new."""


class AgentFault(SovaError): ...


class OutcomeUnknown(AgentFault, reason="OUTCOME_UNKNOWN"):
    """The exchange broke off after the request may have arrived."""


class Unanswered(OutcomeUnknown):
    """Another node of the cluster may have acted on the request, and has not said."""


class AgentError(AgentFault, reason="AGENT_ERROR"):
    """The agent reported a failure of its own."""


class InvalidAgentResponse(AgentFault, reason="INVALID_AGENT_RESPONSE"): ...


class ResultBlocked(AgentFault, reason="RESULT_BLOCKED"):
    """By a guard."""


class ResultUnchecked(ResultBlocked):
    """By a guard that could not check it, which is not the agent's doing."""


class AgentLost(AgentFault, reason="AGENT_LOST"):
    """The agent accepted the task, then vanished or forgot it."""


class DeadlineExceeded(AgentFault, reason="DEADLINE_EXCEEDED"): ...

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
    """The base of all errors. With the reason INTERNAL_ERROR it is a fault in Sova, whose log has the cause."""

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


class ConfigError(SovaError, reason="INVALID_SETTING"):
    """A setting is wrong. The message names the key and the likely fix."""


class CallerFault(SovaError):
    """The request is wrong, and sending it again will not help."""


class MalformedJson(CallerFault, reason="JSON_PARSE_ERROR"):
    """The body is not JSON."""


class InvalidRequest(CallerFault, reason="INVALID_REQUEST"):
    """The request is not in the protocol's form, or its body did not arrive whole."""


class TooLarge(CallerFault, reason="TOO_LARGE"):
    """A request, task or file is past a limit, which the message names."""


class UnknownMethod(CallerFault, reason="METHOD_NOT_FOUND"):
    """The protocol has no such method."""


class InvalidParams(CallerFault, reason="INVALID_PARAMS"):
    """A parameter is missing, or has a value that cannot be used."""


class Unauthenticated(CallerFault, reason="UNAUTHENTICATED"):
    """The request has no credential, or one that is refused."""


class Forbidden(CallerFault, reason="FORBIDDEN"):
    """The caller is known, and may not do this."""


class Blocked(Forbidden, reason="BLOCKED"):
    """A guard refused the message, or the agent's description."""


class MessageBlocked(Blocked):
    """For what its caller sent, and not for the agent's description."""


class Quarantined(Forbidden, reason="QUARANTINED"):
    """The caller is in quarantine, until that runs out or an admin releases it."""


class NotFound(CallerFault, reason="NOT_FOUND"):
    """There is no such agent, address or entry, or none that the caller may see."""


class CursorExpired(CallerFault, reason="CURSOR_EXPIRED"):
    """What followed the cursor is no longer kept. Start again without it."""


class Misdirected(CallerFault, reason="MISDIRECTED"):
    """The request came from Sova itself, as when an agent's URL leads back to it."""


class TaskNotFound(CallerFault, reason="TASK_NOT_FOUND"):
    """There is no such task, or it has been purged, or it is another owner's."""


class NotCancelable(CallerFault, reason="TASK_NOT_CANCELABLE"):
    """The task has finished, or its agent will not stop it."""


class Unsupported(CallerFault, reason="UNSUPPORTED_OPERATION"):
    """The agent or the protocol cannot do this, or not in the task's present state."""


class PushNotSupported(CallerFault, reason="PUSH_NOTIFICATION_NOT_SUPPORTED"):
    """A2A's error for a webhook that cannot be set."""


class ContentTypeNotSupported(CallerFault, reason="CONTENT_TYPE_NOT_SUPPORTED"):
    """The body or a part has a media type that Sova or the agent does not take."""


class NoExtendedDescription(CallerFault, reason="EXTENDED_AGENT_CARD_NOT_CONFIGURED"):
    """The agent has no extended card."""


class ExtensionRequired(CallerFault, reason="EXTENSION_SUPPORT_REQUIRED"):
    """The agent requires an A2A extension that the request did not ask for."""


class VersionNotSupported(CallerFault, reason="VERSION_NOT_SUPPORTED"):
    """That version of the protocol is not served."""


class Unavailable(SovaError):
    """Nothing reached the agent, so the same request may be sent again."""

    retry_after = 1.0
    """Seconds."""


class Unreachable(Unavailable, reason="AGENT_UNREACHABLE"):
    """No replica could be reached, or their breakers are open."""


class NothingThere(Unreachable):
    """The server is up, and serves no such agent at that path."""


class Expired(Unreachable, reason="MESSAGE_EXPIRED"):
    """The message waited in a mailbox for as long as it might, and never reached the agent."""


class Overloaded(Unavailable, reason="OVERLOADED"):
    """A rate, queue or mailbox is at its limit, the wait for a seat ran out, or the agent said 429."""


class AgentQuarantined(Unavailable, reason="AGENT_QUARANTINED"):
    """The agent is in quarantine, until that runs out or an admin releases it."""


class GuardUnavailable(Unavailable, reason="GUARD_UNAVAILABLE"):
    """A guard that fails closed could not check the message."""


class StoreUnavailable(Unavailable, reason="STORE_UNAVAILABLE"):
    """The disk is full, or the database is away."""


class Unasked(Unavailable, reason="NODE_UNAVAILABLE"):
    """Another node of the cluster was needed. It has not acted on the request, and never will."""


class ShuttingDown(Unavailable, reason="SHUTTING_DOWN"):
    """Sova is restarting. The task may be under way: subscribe to it, or send the same message again."""


class AgentFault(SovaError): ...


class OutcomeUnknown(AgentFault, reason="OUTCOME_UNKNOWN"):
    """The exchange broke off after the request may have arrived."""


class Unanswered(OutcomeUnknown):
    """Another node of the cluster may have acted on the request, and has not said."""


class AgentError(AgentFault, reason="AGENT_ERROR"):
    """The agent reported a failure of its own."""


class InvalidAgentResponse(AgentFault, reason="INVALID_AGENT_RESPONSE"):
    """The answer was not in the agent's protocol, or was past a limit."""


class ResultBlocked(AgentFault, reason="RESULT_BLOCKED"):
    """A guard withheld what the agent answered."""


class ResultUnchecked(ResultBlocked):
    """By a guard that could not check it, which is not the agent's doing."""


class AgentLost(AgentFault, reason="AGENT_LOST"):
    """The agent accepted the task, then vanished or forgot it."""


class DeadlineExceeded(AgentFault, reason="DEADLINE_EXCEEDED"):
    """The turn took longer than `timeouts.task`, or than the task for which it was called."""

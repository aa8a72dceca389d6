"""A2A's operations, and the parameters that are not model types."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from sova.model.call import Webhook
from sova.model.content import Message, Value
from sova.model.json import Object
from sova.model.lifecycle import State


class Operation(StrEnum):
    SEND = "send"
    STREAM = "stream"
    GET = "get"
    LIST = "list"
    CANCEL = "cancel"
    SUBSCRIBE = "subscribe"
    SET_WEBHOOK = "set_webhook"
    GET_WEBHOOK = "get_webhook"
    LIST_WEBHOOKS = "list_webhooks"
    DELETE_WEBHOOK = "delete_webhook"
    EXTENDED_CARD = "extended_card"


STREAMING = frozenset({Operation.STREAM, Operation.SUBSCRIBE})

ROUTES: Sequence[tuple[Operation, str, str]] = (
    (Operation.SEND, "POST", "/message:send"),
    (Operation.STREAM, "POST", "/message:stream"),
    (Operation.LIST, "GET", "/tasks"),
    (Operation.CANCEL, "POST", "/tasks/{taskId}:cancel"),
    # The proto says GET and the specification's prose says POST. Sova serves both, and uses the first.
    (Operation.SUBSCRIBE, "POST", "/tasks/{taskId}:subscribe"),
    (Operation.SUBSCRIBE, "GET", "/tasks/{taskId}:subscribe"),
    (Operation.GET, "GET", "/tasks/{taskId}"),
    (Operation.SET_WEBHOOK, "POST", "/tasks/{taskId}/pushNotificationConfigs"),
    (Operation.LIST_WEBHOOKS, "GET", "/tasks/{taskId}/pushNotificationConfigs"),
    (Operation.GET_WEBHOOK, "GET", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Operation.DELETE_WEBHOOK, "DELETE", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
    (Operation.EXTENDED_CARD, "GET", "/extendedAgentCard"),
    (Operation.EXTENDED_CARD, "GET", "/card"),
)
"""HTTP+JSON. In 0.3 every path starts with /v1, and the card is at the last."""


class Options(Value):
    accepted_output_modes: Sequence[str] = ()
    history_length: int | None = None
    return_immediately: bool = False
    webhook: Webhook | None = None
    unknown: Object | None = None


class Send(Value):
    message: Message
    options: Options | None = None
    metadata: Object | None = None
    unknown: Object | None = None
    alias: str = ""


class Listing(Value):
    context_id: str = ""
    status: State | None = None
    page_size: int | None = None
    page_token: str = ""
    history_length: int | None = None
    status_timestamp_after: datetime | None = None
    include_artifacts: bool = False


def split_extensions(header: str) -> list[str]:
    """The URIs in an extensions header. What could not go into another header is no URI, and is left out."""
    return [uri for part in header.split(",") if (uri := part.strip()) and uri.isascii() and uri.isprintable()]

"""A2A 0.3 as gRPC and HTTP+JSON write it, which is ProtoJSON and not what its JSON-RPC binding uses."""

import base64
import binascii
import re
from collections.abc import Mapping

from sova.model.call import Webhook
from sova.model.content import Part
from sova.model.ids import is_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.a2a.wire.shape import (
    BYTES,
    COUNT,
    ID,
    OBJECT,
    TEXT,
    TEXTS,
    Codec,
    Malformed,
    Shape,
    choice,
    field,
)
from sova.protocols.a2a.wire.v03 import NOT_BLOCKING, V03, part_codec
from sova.protocols.a2a.wire.v10 import ANY_STATE, STATE_NAMES, Dialect

_NAME = re.compile(r"tasks/([^/]+)(?:/pushNotificationConfigs(?:/([^/]+))?)?")


def _read_file_bytes(text: str) -> bytes:
    """The Python SDK puts a file's base64 text where its bytes belong. Others put the bytes."""
    content: bytes = BYTES.checked(text)
    try:
        return binascii.a2b_base64(content, strict_mode=True)
    except binascii.Error:
        return content


_FILE = Shape(
    Part,
    fileWithBytes=("raw", Codec(str, _read_file_bytes, base64.b64encode)),
    fileWithUri=("url", TEXT),
    mimeType=("media_type", TEXT),
    name=("filename", TEXT),
)
_DATA = Codec(dict, lambda part: field(part, "data", OBJECT) or {}, lambda data: {"data": data})


class Dialect03Proto(Dialect):
    version = "0.3"
    extensions_header = V03.extensions_header
    snapshots_on_subscribe = False
    methods: Mapping[Operation, str] = {
        **{operation: name for operation, name in Dialect.methods.items() if operation is not Operation.LIST},
        Operation.SUBSCRIBE: "TaskSubscription",
        Operation.LIST_WEBHOOKS: "ListTaskPushNotificationConfig",
        Operation.EXTENDED_CARD: "GetAgentCard",
    }

    part = part_codec(None, _FILE, _DATA)
    state = choice({**STATE_NAMES, State.CANCELED: "TASK_STATE_CANCELLED"}, ANY_STATE)
    parts_key = "content"

    def options(self) -> Codec:
        shape = Shape(
            Options,
            always=("blocking",),
            acceptedOutputModes=TEXTS,
            historyLength=Codec(None, lambda count: COUNT.checked(count) or None),  # Here 0 means all.
            blocking=("return_immediately", NOT_BLOCKING),
            pushNotification=(
                "webhook",
                Codec(dict, lambda it: self.read_webhook(it) if it else None, self.write_webhook),
            ),
        )
        return Codec(dict, lambda source: shape.read({"blocking": False, **source}), shape.write)

    def write_send(self, send: Send) -> Object:
        send.options = send.options or Options()
        return super().write_send(send)

    def read_task_id(self, params: Object) -> str:
        return self.read_webhook_id(params)[0]

    def write_task_id(self, task_id: str) -> Object:
        return {"name": f"tasks/{task_id}"}

    def wrap(self, key: str, written: Object, *, last: bool) -> Object:
        return {key: V03.wrap(key, written, last=last)}

    def write_schemes(self, webhook: Webhook) -> Object:
        return V03.write_schemes(webhook)

    def read_task_webhook(self, params: Object) -> tuple[str, Webhook]:
        config = field(params, "config", OBJECT) or params  # The proto's HTTP rule has the config as the body.
        webhook = field(config, "pushNotificationConfig", Codec(dict, self.read_webhook), required=True)
        webhook.id = webhook.id or field(params, "configId", ID) or ""
        return self.read_task_id(params), webhook

    def write_task_webhook(self, task_id: str, webhook: Webhook) -> Object:
        name = f"tasks/{task_id}/pushNotificationConfigs/{webhook.id}"
        return {"name": name, "pushNotificationConfig": self.write_webhook(webhook)}

    def read_webhook_id(self, params: Object) -> tuple[str, str]:
        if "taskId" in params:  # From the path.
            return super().read_webhook_id(params)
        match = _NAME.fullmatch(field(params, "parent", TEXT) or field(params, "name", TEXT, required=True))
        if match is None or not all(map(is_id, match.groups(""))):
            raise Malformed("must look like tasks/ID", "name")
        return match[1], match[2] or ""


V03_PROTO = Dialect03Proto()

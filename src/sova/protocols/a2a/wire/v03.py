"""A2A 0.3, and 0.2 with it, as JSON-RPC writes them: every object is tagged with its `kind`."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from sova.model.call import Webhook
from sova.model.content import Message, Part, Role
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Task, Update
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.a2a.wire.shape import (
    ANY,
    BYTES,
    COUNT,
    FLAG,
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
from sova.protocols.a2a.wire.v10 import ANY_ROLE, ANY_STATE, Dialect, whole

# Before 1.0, data had to be an object, and only a file had a media type or a name. These metadata keys
# carry the rest. The first is the Python SDK's own.
_WRAPPED = "data_part_compat"
_MEDIA_TYPE, _FILENAME = "sova.mediaType", "sova.filename"
_OF_FILE = "file."
"""Starts the name of a part's unknown field that belongs to its file."""

_FILE = Shape(Part, bytes=("raw", BYTES), uri=("url", TEXT), mimeType=("media_type", TEXT), name=("filename", TEXT))


def part_codec(tag: str | None, file: Shape[Part] = _FILE, data: Codec = ANY) -> Codec:
    """A part whose file is an object of its own. Its members decide what it is, so the tag may be missing."""
    outer = Shape(Part, ignored=("kind", "type", "file"), text=TEXT, data=data, metadata=OBJECT)

    def read(source: Object) -> Part:
        part = outer.read(source)
        if inner := field(source, "file", file.codec):
            part.raw, part.url, part.media_type, part.filename = (
                inner.raw,
                inner.url,
                inner.media_type,
                inner.filename,
            )
            if inner.unknown:
                part.unknown = {_OF_FILE + key: it for key, it in inner.unknown.items()} | (part.unknown or {})
        elif part.metadata:
            _unpack(part, part.metadata)
        return whole(part)

    def write(part: Part) -> Object:
        if part.raw is None and part.url is None:
            kind, written = "data" if part.text is None else "text", outer.write(_packed(part))
        else:
            inner = Part(raw=part.raw, url=part.url, media_type=part.media_type, filename=part.filename)
            if unknown := part.unknown:
                inner.unknown = {key[len(_OF_FILE) :]: it for key, it in unknown.items() if key.startswith(_OF_FILE)}
                part = replace(part, unknown={key: it for key, it in unknown.items() if not key.startswith(_OF_FILE)})
            kind, written = "file", {"file": file.write(inner), **outer.write(part)}
        return {tag: kind, **written} if tag else written

    return Codec(dict, read, write)


def _packed(part: Part) -> Part:
    wrap = part.data is not UNSET and type(part.data) is not dict
    if not (wrap or part.media_type or part.filename):
        return part
    carried = {_WRAPPED: wrap, _MEDIA_TYPE: part.media_type, _FILENAME: part.filename}
    metadata = {**(part.metadata or {}), **{key: value for key, value in carried.items() if value}}
    data = {"value": part.data} if wrap else part.data
    return Part(text=part.text, data=data, metadata=metadata, unknown=part.unknown)


def _unpack(part: Part, metadata: Object) -> None:
    if metadata.get(_WRAPPED) is True and type(part.data) is dict and part.data.keys() == {"value"}:
        part.data = part.data["value"]
        del metadata[_WRAPPED]
    if type(metadata.get(_MEDIA_TYPE)) is str:
        part.media_type = metadata.pop(_MEDIA_TYPE)
    if type(metadata.get(_FILENAME)) is str:
        part.filename = metadata.pop(_FILENAME)
    part.metadata = metadata or None


NOT_BLOCKING = Codec(None, lambda blocking: not FLAG.checked(blocking), lambda at_once: not at_once)


class Dialect03(Dialect):
    version = "0.3"
    extensions_header = "X-A2A-Extensions"
    snapshots_on_subscribe = False
    methods: Mapping[Operation, str] = {
        Operation.SEND: "message/send",
        Operation.STREAM: "message/stream",
        Operation.GET: "tasks/get",
        Operation.CANCEL: "tasks/cancel",
        Operation.SUBSCRIBE: "tasks/resubscribe",
        Operation.SET_WEBHOOK: "tasks/pushNotificationConfig/set",
        Operation.GET_WEBHOOK: "tasks/pushNotificationConfig/get",
        Operation.LIST_WEBHOOKS: "tasks/pushNotificationConfig/list",
        Operation.DELETE_WEBHOOK: "tasks/pushNotificationConfig/delete",
        Operation.EXTENDED_CARD: "agent/getAuthenticatedExtendedCard",
    }

    part = part_codec("kind")
    role = choice({role: role.value for role in Role}, ANY_ROLE)
    state = choice({state: state.value for state in State}, ANY_STATE)

    def tag(self, kind: str) -> Object:
        return {"kind": kind}

    def options(self) -> Codec:
        return Shape(
            Options,
            # 0.2 requires the first, and gave the second no default.
            always=("acceptedOutputModes", "blocking"),
            acceptedOutputModes=TEXTS,
            historyLength=COUNT,
            blocking=("return_immediately", NOT_BLOCKING),
            pushNotificationConfig=("webhook", Codec(dict, self.read_webhook, self.write_webhook)),
        ).codec

    def write_send(self, send: Send) -> Object:
        send.options = send.options or Options()
        return super().write_send(send)

    def read_update(self, source: Object) -> Update:
        """Early 0.2 servers leave `kind` out, and then its members decide what it is."""
        kind = source.get("kind")
        if kind == "task":
            return self.task.read(source)
        if kind == "message":
            return self.message.read(source)
        if "artifact" in source and kind != "status-update":
            return self.artifact_update.read(source)
        if "status" in source:
            is_task = kind != "status-update" and "id" in source and "final" not in source
            return self.task.read(source) if is_task else self.status_update.read(source)
        if "parts" in source:
            return self.message.read(source)
        raise Malformed("holds no task, message or update")

    def write_answer(self, answer: Task | Message, task: Task) -> Object:
        return self.updates[type(answer)][1].write(answer)

    def wrap(self, key: str, written: Object, *, last: bool) -> Object:
        if key == "statusUpdate":
            written["final"] = last
        return written

    def write_schemes(self, webhook: Webhook) -> Object:
        return {"schemes": list(webhook.schemes)}

    def read_task_webhook(self, params: Object) -> tuple[str, Webhook]:
        webhook = field(params, "pushNotificationConfig", Codec(dict, self.read_webhook), required=True)
        return self.read_task_id(params), webhook

    def write_task_webhook(self, task_id: str, webhook: Webhook) -> Object:
        return {"taskId": task_id, "pushNotificationConfig": self.write_webhook(webhook)}

    def read_webhook_id(self, params: Object) -> tuple[str, str]:
        return self.read_task_id(params), field(params, "pushNotificationConfigId", ID) or ""

    def write_webhooks(self, task_id: str, webhooks: list[Webhook]) -> Any:
        return [self.write_task_webhook(task_id, webhook) for webhook in webhooks]

    def write_nothing(self) -> Any:
        return None


V03 = Dialect03()

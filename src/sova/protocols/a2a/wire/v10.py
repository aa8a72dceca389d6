"""A2A 1.0. The older dialects are written as their differences from this one."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import UNSET

from sova.model.call import Webhook
from sova.model.content import Artifact, Message, Part, Role
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task, Update
from sova.protocols.a2a.wire.operation import Listing, Operation, Options, Send
from sova.protocols.a2a.wire.shape import (
    ANY,
    BYTES,
    COUNT,
    FLAG,
    ID,
    OBJECT,
    TEXT,
    TEXTS,
    TIME,
    Codec,
    Malformed,
    Shape,
    choice,
    field,
    many,
    snake_case,
)

STATE_NAMES = {state: f"TASK_STATE_{state.name}" for state in State}
ROLE_NAMES = {role: f"ROLE_{role.name}" for role in Role}

# Servers mix the spellings of the versions, so every dialect reads them all.
_STATES_BY_NUMBER = "submitted working completed failed canceled input-required rejected auth-required"
ANY_STATE: Mapping[Any, State] = {
    **{name: state for state, name in STATE_NAMES.items()},
    **{state.value: state for state in State},
    **dict(enumerate(map(State, _STATES_BY_NUMBER.split()), 1)),
    "TASK_STATE_CANCELLED": State.CANCELED,
    "cancelled": State.CANCELED,
    "unknown": State.WORKING,
}
ANY_ROLE: Mapping[Any, Role] = {
    **{name: role for role, name in ROLE_NAMES.items()},
    **{role.value: role for role in Role},
    **dict(enumerate(Role, 1)),
    "assistant": Role.AGENT,
}

_PART = Shape(Part, text=TEXT, raw=BYTES, url=TEXT, data=ANY, mediaType=TEXT, filename=TEXT, metadata=OBJECT)


def whole(part: Part) -> Part:
    if (part.text is None) + (part.raw is None) + (part.url is None) + (part.data is UNSET) != 3:
        raise Malformed("must hold exactly one of text, a file's bytes, a file's URL and data")
    return part


def _read_part(source: Object) -> Part:
    part = _PART.read(source)
    if "data" in source and part.data is UNSET and (part.text, part.raw, part.url) == (None, None, None):
        part.data = None
    return whole(part)


def _by_id(artifacts: list[Artifact]) -> dict[str, Artifact]:
    """An artifact whose id is taken gets a new one, so that it does not replace the other."""
    keyed: dict[str, Artifact] = {}
    for number, artifact in enumerate(artifacts):
        while artifact.id in keyed and artifact.id:
            artifact.id = f"{artifact.id}-{number}"
        keyed[artifact.id or f"\0{number}"] = artifact
    return keyed


def artifacts_of(artifact: Codec) -> Codec:
    listed = many(artifact)
    assert listed.read and listed.write
    read, write = listed.read, listed.write
    return Codec(list, lambda items: _by_id(read(items)), lambda keyed: write(keyed.values()))


def _read_moment(text: str) -> datetime:
    moment: datetime | None = TIME.checked(text)
    if moment is None:
        raise Malformed("must be a time like 2027-01-02T10:00:00Z")
    return moment


class Dialect:
    version = "1.0"
    extensions_header = "A2A-Extensions"
    snapshots_on_subscribe = True
    methods: Mapping[Operation, str] = {
        Operation.SEND: "SendMessage",
        Operation.STREAM: "SendStreamingMessage",
        Operation.GET: "GetTask",
        Operation.LIST: "ListTasks",
        Operation.CANCEL: "CancelTask",
        Operation.SUBSCRIBE: "SubscribeToTask",
        Operation.SET_WEBHOOK: "CreateTaskPushNotificationConfig",
        Operation.GET_WEBHOOK: "GetTaskPushNotificationConfig",
        Operation.LIST_WEBHOOKS: "ListTaskPushNotificationConfigs",
        Operation.DELETE_WEBHOOK: "DeleteTaskPushNotificationConfig",
        Operation.EXTENDED_CARD: "GetExtendedAgentCard",
    }

    part = Codec(dict, _read_part, _PART.write)
    role = choice(ROLE_NAMES, ANY_ROLE)
    state = choice(STATE_NAMES, ANY_STATE)
    parts_key = "parts"
    ignored: Mapping[type, Sequence[str]] = {
        Artifact: ("kind",),
        Task: ("kind",),
        StatusUpdate: ("kind", "final"),
        ArtifactUpdate: ("kind",),
        Send: ("tenant",),
    }
    """Fields that are dealt with outside the shapes. No unknown field may be written under their names."""

    def __init__(self) -> None:
        parts = many(self.part)
        message_fields: dict[str, Any] = {self.parts_key: ("parts", parts)}
        self.message = Shape(
            Message,
            marks=self.tag("message"),
            required=("role",),
            always=(self.parts_key,),
            messageId=("id", ID),
            contextId=ID,
            taskId=ID,
            role=self.role,
            **message_fields,
            referenceTaskIds=many(ID),
            extensions=TEXTS,
            metadata=OBJECT,
        )
        self.artifact = Shape(
            Artifact,
            always=("parts",),
            ignored=self.ignored[Artifact],
            artifactId=("id", ID),
            name=TEXT,
            description=TEXT,
            parts=parts,
            extensions=TEXTS,
            metadata=OBJECT,
        )
        self.status = Shape(
            Status,
            required=("state",),
            state=self.state,
            # Protobuf servers write an empty message where there is none.
            message=Codec(dict, lambda it: self.message.read(it) if it else None, self.message.write),
            timestamp=TIME,
        )
        self.task = Shape(
            Task,
            marks=self.tag("task"),
            required=("status",),
            ignored=self.ignored[Task],
            id=ID,
            contextId=ID,
            status=self.status.codec,
            artifacts=artifacts_of(self.artifact.codec),
            history=many(self.message.codec),
            metadata=OBJECT,
        )
        self.status_update = Shape(
            StatusUpdate,
            marks=self.tag("status-update"),
            required=("status",),
            ignored=self.ignored[StatusUpdate],
            taskId=ID,
            contextId=ID,
            status=self.status.codec,
            metadata=OBJECT,
        )
        self.artifact_update = Shape(
            ArtifactUpdate,
            marks=self.tag("artifact-update"),
            required=("artifact",),
            ignored=self.ignored[ArtifactUpdate],
            taskId=ID,
            contextId=ID,
            artifact=self.artifact.codec,
            append=FLAG,
            lastChunk=FLAG,
            metadata=OBJECT,
        )
        self.send = Shape(
            Send,
            required=("message",),
            ignored=self.ignored[Send],
            message=self.message.codec,
            configuration=("options", self.options()),
            metadata=OBJECT,
        )
        self.listing = Shape(
            Listing,
            contextId=ID,
            status=Codec(None, lambda it: None if it in (0, "TASK_STATE_UNSPECIFIED") else self.state.checked(it)),
            pageSize=COUNT,
            pageToken=TEXT,
            historyLength=COUNT,
            statusTimestampAfter=Codec(str, _read_moment),
            includeArtifacts=FLAG,
        )
        self.updates: Mapping[type, tuple[str, Shape[Any]]] = {
            Task: ("task", self.task),
            Message: ("message", self.message),
            StatusUpdate: ("statusUpdate", self.status_update),
            ArtifactUpdate: ("artifactUpdate", self.artifact_update),
        }
        self._by_key = {name: shape for key, shape in self.updates.values() for name in (key, snake_case(key))}

    def tag(self, kind: str) -> Object:
        return {}

    def options(self) -> Codec:
        return Shape(
            Options,
            acceptedOutputModes=TEXTS,
            historyLength=COUNT,
            returnImmediately=FLAG,
            taskPushNotificationConfig=("webhook", Codec(dict, self.read_webhook, self.write_webhook)),
        ).codec

    def read_send(self, params: Object) -> Send:
        return self.send.read(params)

    def write_send(self, send: Send) -> Object:
        return self.send.write(send)

    def read_task_id(self, params: Object) -> str:
        return str(field(params, "taskId", ID) or field(params, "id", ID, required=True))

    def write_task_id(self, task_id: str) -> Object:
        return {"id": task_id}

    def read_update(self, source: Object) -> Update:
        """The answer to a send, or one item of a stream."""
        for key, value in source.items():
            if key in self._by_key and type(value) is dict:
                update: Update = field(source, key, self._by_key[key].codec)
                return update
        if "status" in source and "id" in source:  # Some servers leave out the wrapper.
            return self.task.read(source)
        raise Malformed("holds no task, message or update")

    def write_answer(self, answer: Task | Message, task: Task) -> Object:
        """`task` is the task that `answer` is, or that stands behind it."""
        key, shape = self.updates[type(answer)]
        return {key: shape.write(answer)}

    def write_update(self, update: Update, task: Task, *, last: bool) -> list[Object]:
        """Items for a stream of the task."""
        key, shape = self.updates[type(update)]
        written = shape.write(update)
        if type(update) is StatusUpdate or type(update) is ArtifactUpdate:
            written["taskId"], written["contextId"] = task.id, task.context_id
        return [self.wrap(key, written, last=last)]

    def writer(self, task: Task) -> Callable[..., list[Object]]:
        """`write_update`, for all the updates of one stream."""
        return self.write_update

    def wrap(self, key: str, written: Object, *, last: bool) -> Object:
        return {key: written}

    def read_webhook(self, source: Object) -> Webhook:
        authentication = field(source, "authentication", OBJECT) or {}
        scheme = field(authentication, "scheme", TEXT)
        return Webhook(
            url=field(source, "url", TEXT, required=True),
            id=field(source, "id", ID) or "",
            token=field(source, "token", TEXT) or "",
            schemes=[scheme] if scheme else field(authentication, "schemes", TEXTS) or (),
            credentials=field(authentication, "credentials", TEXT) or "",
            format=f"a2a/{self.version}",
        )

    def write_webhook(self, webhook: Webhook) -> Object:
        authentication = self.write_schemes(webhook) if webhook.schemes or webhook.credentials else {}
        if webhook.credentials:
            authentication["credentials"] = webhook.credentials
        written = {
            "id": webhook.id,
            "url": webhook.url,
            "token": webhook.token,
            "authentication": authentication,
        }
        return {key: value for key, value in written.items() if value}

    def write_schemes(self, webhook: Webhook) -> Object:
        return {"scheme": webhook.schemes[0]} if webhook.schemes else {}

    def read_task_webhook(self, params: Object) -> tuple[str, Webhook]:
        return self.read_webhook_id(params)[0], self.read_webhook(params)

    def write_task_webhook(self, task_id: str, webhook: Webhook) -> Object:
        return {"taskId": task_id, **self.write_webhook(webhook)}

    def read_webhook_id(self, params: Object) -> tuple[str, str]:
        """The ids of a task and, if it is given, of one of its webhooks."""
        return field(params, "taskId", ID, required=True), field(params, "id", ID) or ""

    def write_webhooks(self, task_id: str, webhooks: list[Webhook]) -> Any:
        return {"configs": [self.write_task_webhook(task_id, webhook) for webhook in webhooks]}

    def write_nothing(self) -> Any:
        return {}


V10 = Dialect()

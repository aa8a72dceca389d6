"""A2A 0.1, in which the caller names the task. Tutorials write `taskId` for its `id`, and leave parts untagged.

It has no message ids, no bare messages, and neither `rejected` nor `auth-required`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from sova.model.call import Webhook
from sova.model.content import Artifact, Message
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, StatusUpdate, Task, Update
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.a2a.wire.shape import (
    ANY,
    COUNT,
    ID,
    TEXTS,
    UNKNOWN,
    Codec,
    Shape,
    annotate,
    choice,
    field,
    snake_case,
)
from sova.protocols.a2a.wire.v03 import Dialect03, part_codec
from sova.protocols.a2a.wire.v10 import ANY_STATE

_NEAREST_STATE = {State.REJECTED: State.FAILED, State.AUTH_REQUIRED: State.INPUT_REQUIRED}
_TRUE_STATE = "sova.state"
"""The metadata key for a state that was written as the nearest one."""
_IDS = ("id", "taskId", "sessionId")
_CAMEL_CASE = {snake_case(it): it for it in _IDS}
_OPTIONS = ("historyLength", "acceptedOutputModes", "pushNotification")


class Dialect01(Dialect03):
    version = "0.1"
    methods: Mapping[Operation, str] = {
        Operation.SEND: "tasks/send",
        Operation.STREAM: "tasks/sendSubscribe",
        Operation.GET: "tasks/get",
        Operation.CANCEL: "tasks/cancel",
        Operation.SUBSCRIBE: "tasks/resubscribe",
        Operation.SET_WEBHOOK: "tasks/pushNotification/set",
        Operation.GET_WEBHOOK: "tasks/pushNotification/get",
    }

    part = part_codec("type")
    state = choice({state: _NEAREST_STATE.get(state, state).value for state in State}, ANY_STATE)
    ignored: Mapping[type, Sequence[str]] = {
        Artifact: ("kind", "index", "append", "lastChunk"),
        Task: ("kind", *_IDS, "final", "artifact"),
        StatusUpdate: ("kind", *_IDS, "final", "artifact"),
        ArtifactUpdate: ("kind", *_IDS, "final", "status"),
        Send: ("tenant", *_IDS, *_OPTIONS),
    }

    def __init__(self, id_keys: tuple[str, ...] = ("id",)) -> None:
        super().__init__()
        self._id_keys = id_keys
        webhook = ("webhook", Codec(dict, self.read_webhook))
        self._options = Shape(Options, historyLength=COUNT, acceptedOutputModes=TEXTS, pushNotification=webhook)

    def tag(self, kind: str) -> Object:
        return {}

    def write_task_id(self, task_id: str) -> Object:
        return dict.fromkeys(self._id_keys, task_id)

    def read_send(self, params: Object) -> Send:
        send = self.send.read(params)
        if options := {key: params[key] for key in (*_OPTIONS, *map(snake_case, _OPTIONS)) if key in params}:
            send.options = self._options.read(options)
        send.alias = self.read_task_id(params)
        send.message.task_id = ""
        send.message.context_id = field(params, "sessionId", ID) or send.message.context_id
        return send

    def write_send(self, send: Send) -> Object:
        """Names the task and its session, if this is their first message."""
        message, options = send.message, send.options
        message.task_id, message.context_id = message.task_id or new_id(), message.context_id or new_id()
        written = self.send.write(Send(message, metadata=send.metadata, unknown=send.unknown))
        del written["message"]["taskId"], written["message"]["contextId"]
        if options and options.unknown:
            annotate(written, UNKNOWN, {f"configuration.{key}": it for key, it in options.unknown.items()})
        if options and options.accepted_output_modes:
            written["acceptedOutputModes"] = list(options.accepted_output_modes)
        return {**written, **self.write_task_id(message.task_id), "sessionId": message.context_id}

    def read_update(self, source: Object) -> Update:
        """Rewrites it as 0.3 would have it."""
        source = {_CAMEL_CASE.get(key, key): it for key, it in source.items()}
        task_id = source.pop("taskId", None)
        task_id = source.pop("id", None) or task_id
        if "sessionId" in source:
            source["contextId"] = source.pop("sessionId")
        if type(source.get("status")) is str:
            source["status"] = {"state": source["status"]}
        if type(source.get("artifact")) is dict:
            placing = {key: field(source["artifact"], key, ANY) for key in ("append", "lastChunk")}
            return self.artifact_update.read(
                {**placing, **source, "taskId": task_id, "artifact": _placed(source["artifact"])}
            )
        if "final" in source:
            return self.status_update.read({**source, "taskId": task_id})
        if type(source.get("artifacts")) is list:
            source["artifacts"] = [_placed(it) if type(it) is dict else it for it in source["artifacts"]]
        return super().read_update({**source, "id": task_id} if "status" in source else source)

    def write_answer(self, answer: Task | Message, task: Task) -> Object:
        if isinstance(answer, Message):
            answer = replace(task, status=replace(task.status, message=answer))
        written = _with_true_state(self.task.write(answer), answer.status.state)
        written["sessionId"] = written.pop("contextId")
        for index, artifact in enumerate(written.get("artifacts", ())):
            artifact["index"] = index
        return written | self.write_task_id(task.id)

    def writer(self, task: Task) -> Callable[..., list[Object]]:
        return partial(self.write_update, indexes=_indexes(task))

    def write_update(
        self, update: Update, task: Task, *, last: bool, indexes: dict[str, int] | None = None
    ) -> list[Object]:
        """A stream holds only updates, so a whole task becomes its artifacts and then its status."""
        items = []
        if isinstance(update, Task):
            if indexes is not None:
                indexes |= _indexes(update)
            items = [self._write_chunk(ArtifactUpdate(it), index) for index, it in enumerate(update.artifacts.values())]
            update = StatusUpdate(update.status, metadata=update.metadata, unknown=update.unknown)
        elif isinstance(update, Message):
            update = StatusUpdate(replace(task.status, message=update))
        if isinstance(update, ArtifactUpdate):
            indexes = _indexes(task) if indexes is None else indexes
            items.append(self._write_chunk(update, indexes.setdefault(update.artifact.id, len(indexes))))
        else:
            written = self.status_update.write(replace(update, task_id="", context_id=""))
            items.append(_with_true_state(written, update.status.state) | {"final": last})
        return [item | self.write_task_id(task.id) for item in items]

    def _write_chunk(self, update: ArtifactUpdate, index: int) -> Object:
        written = self.artifact_update.write(
            ArtifactUpdate(update.artifact, metadata=update.metadata, unknown=update.unknown)
        )
        written["artifact"] |= {"index": index, "append": update.append, "lastChunk": update.last_chunk}
        return written

    def write_task_webhook(self, task_id: str, webhook: Webhook) -> Object:
        return {**self.write_task_id(task_id), "pushNotificationConfig": self.write_webhook(webhook)}


def _indexes(task: Task) -> dict[str, int]:
    return {name: index for index, name in enumerate(task.artifacts)}


def _placed(artifact: Object) -> Object:
    """An index other than the default stands in for the id that 0.1 lacks."""
    return {"artifactId": f"index-{artifact['index']}", **artifact} if artifact.get("index") else artifact


def _with_true_state(written: Object, state: State) -> Object:
    if state in _NEAREST_STATE:
        annotate(written, _TRUE_STATE, state.value)
    return written


V01 = Dialect01()
V01_TUTORIAL = Dialect01(id_keys=("id", "taskId"))
"""Writes the task's id under both names, which suits either kind of peer."""

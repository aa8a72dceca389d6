"""A2A 0.1, in which the caller names the task. Tutorials write `taskId` for its `id`, and leave parts untagged.

It has no message ids, no bare messages, and neither `rejected` nor `auth-required`.
"""

from collections.abc import Mapping
from typing import Any

from sova.model.call import Webhook
from sova.model.content import Artifact, Message
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, StatusUpdate, Task, Update
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.a2a.wire.shape import COUNT, ID, TEXTS, Codec, Shape, choice, field
from sova.protocols.a2a.wire.v03 import Dialect03, part_codec
from sova.protocols.a2a.wire.v10 import ANY_STATE

_STATE_NAMES = {state: state.value for state in State} | {
    State.REJECTED: State.FAILED.value,
    State.AUTH_REQUIRED: State.INPUT_REQUIRED.value,
}
_PLACING = ("index", "append", "lastChunk")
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
    state = choice(_STATE_NAMES, ANY_STATE)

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
        own = ("id", "taskId", "sessionId", *_OPTIONS)
        send = self.send.read({key: value for key, value in params.items() if key not in own})
        send.options = self._options.read({key: params[key] for key in _OPTIONS if key in params})
        send.alias = self.read_task_id(params)
        send.message.task_id = ""
        send.message.context_id = field(params, "sessionId", ID) or ""
        return send

    def write_send(self, send: Send) -> Object:
        """Names the task and its session, if this is their first message."""
        message, options = send.message, send.options
        message.task_id, message.context_id = message.task_id or new_id(), message.context_id or new_id()
        written = self.send.write(Send(message, metadata=send.metadata, unknown=send.unknown))
        del written["message"]["taskId"], written["message"]["contextId"]
        if options and options.accepted_output_modes:
            written["acceptedOutputModes"] = list(options.accepted_output_modes)
        return {**written, **self.write_task_id(message.task_id), "sessionId": message.context_id}

    def read_update(self, source: Object) -> Update:
        """Rewrites it as 0.3 would have it."""
        source = dict(source)
        task_id = source.pop("taskId", None)
        task_id = source.pop("id", None) or task_id
        if "sessionId" in source:
            source["contextId"] = source.pop("sessionId")
        if type(source.get("status")) is str:
            source["status"] = {"state": source["status"]}
        if type(source.get("artifact")) is dict:
            placing = {key: source["artifact"].get(key) for key in ("append", "lastChunk")}
            return self.artifact_update.read(
                {**placing, **source, "taskId": task_id, "artifact": _placed(source["artifact"])}
            )
        if "final" in source:
            return self.status_update.read({**source, "taskId": task_id})
        if type(source.get("artifacts")) is list:
            source["artifacts"] = [_placed(it) if type(it) is dict else it for it in source["artifacts"]]
        return super().read_update({**source, "id": task_id} if "status" in source else source)

    def write_answer(self, answer: Task | Message, task: Task) -> Object:
        written = self.task.write(answer if isinstance(answer, Task) else task)
        if isinstance(answer, Message):
            written["status"]["message"] = self.message.write(answer)
        written["sessionId"] = written.pop("contextId")
        for index, artifact in enumerate(written.get("artifacts", ())):
            artifact["index"] = index
        return written | self.write_task_id(task.id)

    def write_update(self, update: Update, task: Task, *, last: bool) -> list[Object]:
        """A stream holds only updates, so a whole task becomes its artifacts and then its status."""
        items: list[Object]
        if isinstance(update, ArtifactUpdate):
            artifact = self._indexed(update.artifact, task) | {
                "append": update.append,
                "lastChunk": update.last_chunk,
            }
            items = [{"artifact": artifact, "metadata": update.metadata}]
        else:
            status = self.status.write(task.status if isinstance(update, Message) else update.status)
            if isinstance(update, Message):
                status["message"] = self.message.write(update)
            artifacts = update.artifacts.values() if isinstance(update, Task) else ()
            items = [{"artifact": self._indexed(artifact, task)} for artifact in artifacts]
            items.append({"status": status, "final": last, "metadata": update.metadata})
        unknown = update.unknown if isinstance(update, StatusUpdate | ArtifactUpdate) else None
        return [_present({**(unknown or {}), **item, **self.write_task_id(task.id)}) for item in items]

    def _indexed(self, artifact: Artifact, task: Task) -> Object:
        return self.artifact.write(artifact) | {"index": list(task.artifacts).index(artifact.id)}

    def write_task_webhook(self, task_id: str, webhook: Webhook) -> Object:
        return {**self.write_task_id(task_id), "pushNotificationConfig": self.write_webhook(webhook)}


def _placed(artifact: Object) -> Object:
    """An index other than the default stands in for the id that 0.1 lacks."""
    rest = {key: value for key, value in artifact.items() if key not in _PLACING}
    return {"artifactId": f"index-{artifact['index']}", **rest} if artifact.get("index") else rest


def _present(item: dict[str, Any]) -> Object:
    return {key: value for key, value in item.items() if value is not None}


V01 = Dialect01()
V01_TUTORIAL = Dialect01(id_keys=("id", "taskId"))
"""Writes the task's id under both names, which suits either kind of peer."""

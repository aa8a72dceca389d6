"""An action's input as a message, and a turn of its task as the action's output or error. Every binding shares it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from msgspec import UNSET

from sova.formats import wot
from sova.formats.reader import clipped
from sova.model import errors, json
from sova.model.content import Message, Part
from sova.model.description import Skill
from sova.model.errors import CallerFault, InvalidParams, SovaError
from sova.model.json import Object
from sova.model.lifecycle import SETTLED, State
from sova.model.round import Round
from sova.model.task import Task
from sova.net.asgi import status_of
from sova.protocols.chat.caller import TaskCanceled, TaskQueued
from sova.protocols.talk import InputRequired, read_said, result_of


class Action(NamedTuple):
    name: str
    skill: Skill | None = None
    """None for plain talk."""
    takes_arguments: bool = False
    """Otherwise its input is as `SAID`."""
    gives_value: bool = False
    """Otherwise its output is as `ANSWER`."""

    @classmethod
    def of(cls, skill: Skill, *, of_thing: bool) -> Self:
        return cls(skill.id, skill, of_thing or bool(skill.input_schema), of_thing or bool(skill.output_schema))

    def message(self, given: Any, variables: Mapping[str, Any]) -> Message:
        """Raises InvalidParams."""
        if self.skill is None:
            return read_said(given)
        if self.takes_arguments:
            message = Message(parts=self._arguments(self.skill, given, typed(self.skill, variables)))
        else:
            message = read_said(given)
        message.parts, message.metadata = message.parts or [Part(data={})], {"skill": self.skill.id}
        return message

    def _arguments(self, skill: Skill, given: Any, variables: Object) -> list[Part]:
        if given is UNSET:
            return [Part(data=variables)]
        if bare := wot.bare_argument(skill):
            return [Part(data={bare: given, **variables})]
        if type(given) is dict:
            return [Part(data=given | variables)]
        if type(given) is str and not variables:
            return [Part(given)]
        raise InvalidParams(f"the input of {clipped(self.name)!r} must be an object")

    def output(self, turn: Round, task: Task) -> Any:
        """Of a turn that has settled, or waits for an agent that is away. Raises the error that it ended in."""
        return result_of(turn, task, as_value=self.gives_value)

    def status(self, turn: Round, task: Task) -> Object:
        """As the HTTP profile's ActionStatus."""
        about: Object = {"taskId": task.id}
        if turn.status.state not in SETTLED:
            return {"status": "pending" if task.status.state is State.SUBMITTED else "running"} | about
        if task.status.timestamp:
            about["timeEnded"] = task.status.timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        try:
            output = self.output(turn, task)
        except SovaError as error:
            return {"status": "failed", "error": problem(error)} | about
        return {"status": "completed"} | ({} if output is UNSET else {"output": output}) | about


def typed(skill: Skill, given: Mapping[str, Any]) -> Object:
    """URI variables, which a query has made text of. Raises InvalidParams."""
    if not given:
        return {}
    schemas, values = wot.variables_of(skill), dict(given)
    for name, value in given.items():
        if name not in schemas:
            raise InvalidParams(f"{clipped(skill.id)!r} has no URI variable {clipped(name)!r}")
        kind = schemas[name].get("type") if type(schemas[name]) is dict else None
        if type(value) is str and kind in ("integer", "number", "boolean"):
            with suppress(CallerFault):
                values[name] = json.decode(value.encode())
    return values


def status_code(error: SovaError) -> int:
    if isinstance(error, InputRequired | TaskCanceled | TaskQueued | errors.NotCancelable):
        return 409
    if isinstance(error, errors.ContentTypeNotSupported):
        return 415
    return 502 if isinstance(error, errors.AgentFault) else status_of(error)


def problem(error: SovaError) -> Object:
    """As RFC 7807 has it."""
    return {
        "type": f"urn:sova:error:{error.reason}",
        "title": error.reason.replace("_", " ").capitalize(),
        "status": status_code(error),
        "detail": str(error),
        "retryable": isinstance(error, errors.Unavailable),
    } | ({"taskId": error.task_id} if error.task_id else {})

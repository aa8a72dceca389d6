"""A thread's messages and state, as an agent's events make them. It is what a client would keep."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from sova.model import json
from sova.model.errors import CallerFault, InvalidAgentResponse
from sova.model.json import Object
from sova.protocols.agui.wire.events import Event, without_nulls
from sova.protocols.agui.wire.patch import Patcher

TEXT, _CALL, _REASONING = "TEXT_MESSAGE", "TOOL_CALL", "REASONING_MESSAGE"
_Growing: TypeAlias = dict[tuple[str, str], tuple[Object, str, list[str]]]
"""By family and id: an object, its field, and the pieces of that field's text."""


class Thread:
    def __init__(self) -> None:
        self.messages: dict[str, Object] = {}
        self.state: Any = {}
        self.changed: dict[str, None] = {}
        """The ids of the messages that events have made or changed, in order."""
        self.restated = False
        """A snapshot has replaced the messages."""
        self.calls: dict[str, Object] = {}
        """The tool calls that events have made and not answered."""
        self._texts: _Growing = {}
        self._arguments: _Growing = {}
        self._chunking: dict[tuple[str, str], str] = {}
        self._patcher: Patcher | None = None

    def add(self, messages: Iterable[Object]) -> None:
        """Activity is for display, and never goes back to an agent."""
        self.messages.update((str(it.get("id")), _own(it)) for it in messages if it.get("role") != "activity")

    def take(self, event: Event, fields: Object) -> None:
        """A chunk that continues another is given its id."""
        family, _, phase = event.type.rpartition("_")
        if family in (TEXT, _CALL, _REASONING) and phase in ("START", "CONTENT", "ARGS", "CHUNK"):
            self._grow(event, family, phase)
        elif event.type == "TOOL_CALL_RESULT":
            self.calls.pop(event.tool_call_id, None)
            result = {"toolCallId": event.tool_call_id, "content": fields.get("content", "")}
            self._message(event.message_id, "tool").update(result)
        elif event.type == "REASONING_ENCRYPTED_VALUE":
            if holder := self.calls.get(event.entity_id) or self.messages.get(event.entity_id):
                holder["encryptedValue"] = fields.get("encryptedValue", "")
        elif event.type == "MESSAGES_SNAPSHOT":
            self.messages, self._texts, self.restated = {}, {}, True
            self.add(fields.get("messages", ()))
        elif event.type == "STATE_SNAPSHOT":
            self.state = fields.get("snapshot")
        elif event.type == "STATE_DELTA":
            self._patch(event.delta)

    def settle(self) -> None:
        """Gives each message and tool call the text that has come for it."""
        for holder, key, pieces in (*self._texts.values(), *self._arguments.values()):
            holder[key] = "".join(pieces)

    def check_state(self) -> None:
        """Patches can nest it more deeply than any one event could."""
        if self._patcher is not None:
            try:
                json.decode(json.encode(self.state))
            except (CallerFault, RecursionError):
                raise InvalidAgentResponse("the agent's state is too large or too deeply nested") from None

    def _grow(self, event: Event, family: str, phase: str) -> None:
        item = event.tool_call_id if family == _CALL else event.message_id
        if phase == "CHUNK":
            lane = family, event.subagent_run_id
            item = self._chunking[lane] = item or self._chunking.get(lane, "")
        if not item or type(event.delta) is not str:
            raise InvalidAgentResponse(f"the agent's {event.type} lacks its id, or has a `delta` that is no text")
        if family != _CALL:
            event.message_id = item
        growing = self._arguments if family == _CALL else self._texts
        if (family, item) not in growing:
            growing[family, item] = self._opened(event, family, item)
        growing[family, item][2].append(event.delta)

    def _opened(self, event: Event, family: str, item: str) -> tuple[Object, str, list[str]]:
        if family != _CALL:
            message = self._message(item, event.role if family == TEXT else "reasoning")
            return message, "content", [it for it in [message.get("content")] if type(it) is str]
        function = {"name": event.tool_call_name}
        call = self.calls[item] = {"id": item, "type": "function", "function": function}
        parent = self._message(event.parent_message_id or item, "assistant")
        parent.setdefault("toolCalls", []).append(call)
        return function, "arguments", []

    def _message(self, message_id: str, role: str) -> Object:
        self.changed[message_id] = None
        return self.messages.setdefault(message_id, {"id": message_id, "role": role})

    def _patch(self, patch: str | list[Object]) -> None:
        if isinstance(patch, str):
            raise InvalidAgentResponse("the agent's STATE_DELTA holds no list of operations")
        self._patcher = self._patcher or Patcher()
        with suppress(LookupError, RecursionError):  # The specification has a client skip a patch that does not apply.
            self.state = self._patcher.patched(self.state, [])  # One that fails must not cost a copy each time.
            self.state = self._patcher.patched(self.state, patch)


def _own(message: Object) -> Object:
    """A copy that events may add to."""
    calls = message.get("toolCalls")
    return without_nulls(message | {"toolCalls": list(calls) if type(calls) is list else None})

"""Keeps a thread for a caller that does not, in the memos of its turns. No I/O.

A memo holds what its run added, so a thread costs no more than its length. The names in it are stored:

messages    those that the run made or changed; with `restated`, all of them
texts       for messages whose content is an artifact of the same turn, that artifact's id
state       as the run left it
interrupts  those that the run ended on, with the `task` that waits on them
"""

from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import UNSET

from sova.model import json
from sova.model.content import Message, Request
from sova.model.errors import CallerFault, InvalidParams, Unsupported
from sova.model.json import Object
from sova.model.lifecycle import PAUSED
from sova.model.round import Round
from sova.protocols.agui import NAME
from sova.protocols.agui.wire.events import read_event, unpack
from sova.protocols.agui.wire.input import write_content
from sova.protocols.agui.wire.thread import Thread
from sova.protocols.chat.native import own_fields, restored
from sova.protocols.chat.prose import text_of

_KINDS: dict[str, tuple[type, ...]] = {
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float, Decimal),
    "object": (dict,),
    "array": (list,),
}


def memo_of(thread: Thread, told: dict[str, tuple[str, str]]) -> Object:
    """`told` has the id and text of the artifact that a message became, by the message's id."""
    messages, texts = [], {}
    for key in thread.messages if thread.restated else thread.changed:
        message = thread.messages[key]
        if key in told and told[key][1] == message.get("content"):
            message, texts[key] = {name: it for name, it in message.items() if name != "content"}, told[key][0]
        messages.append(message)
    return {"messages": messages, "texts": texts, "restated": thread.restated, "state": thread.state}


def next_run(request: Request, earlier: list[Round], *, resumes: bool) -> tuple[Thread, list[Object]]:
    """The thread with this message in it, and the entries for `resume`."""
    thread, waiting = _recalled(earlier)
    interrupts = waiting.memo["interrupts"] if waiting and waiting.memo else []
    if resumes:
        return thread, _answers(request.message, interrupts)
    if waiting and waiting.memo and waiting is earlier[-1] and waiting.status.state in PAUSED:
        task_id = waiting.memo["task"]
        raise Unsupported(f"the agent has asked a question in this context; answer task {task_id}, or cancel it")
    thread.add([_as_message(request.message)])
    return thread, [{"interruptId": it["id"], "status": "cancelled"} for it in interrupts]


def _recalled(earlier: list[Round]) -> tuple[Thread, Round | None]:
    """With the turn whose interrupts are open. A run that broke off may not have answered them."""
    thread, waiting = Thread(), None
    for turn in earlier:
        message, memo, fields = turn.request.message, turn.memo or {}, own_fields(turn.request, NAME)
        if "messages" in fields:
            thread = _replayed(turn, fields)
        elif not message.task_id:
            thread.add([_as_message(message)])
        if "messages" in memo:
            artifacts = {it.id: it.parts for it in turn.artifacts}
            thread.messages, thread.state = {} if memo["restated"] else thread.messages, memo["state"]
            thread.add(memo["messages"])
            for key, artifact_id in memo["texts"].items():
                thread.messages[key]["content"] = text_of(artifacts[artifact_id])
        if memo or "messages" in fields:
            waiting = turn if "interrupts" in memo else None
    return thread, waiting


def _replayed(turn: Round, fields: Object) -> Thread:
    """The thread after the turn of a caller that keeps its own."""
    during, after = Thread(), Thread()
    during.add(restored(fields["messages"], turn.request))
    during.state = fields.get("state", {})
    for event in filter(None, map(unpack, turn.parts)):
        during.take(*read_event(event))
    during.settle()
    during.check_state()
    after.messages, after.state = during.messages, during.state
    return after


def _as_message(message: Message) -> Object:
    return {"id": message.id, "role": "user", "content": write_content(message.parts)}


def _answers(message: Message, interrupts: list[Object]) -> list[Object]:
    if len(interrupts) == 1:
        payloads = {interrupts[0]["id"]: _payload(message, interrupts[0].get("responseSchema") or {})}
    else:
        payloads = _payload(message, {"type": "object"})
        if payloads.keys() != {it["id"] for it in interrupts}:
            ids = ", ".join(it["id"][:100] for it in interrupts[:20])
            raise InvalidParams(f"the agent asked several things; send an object with an answer for each of {ids}")
    return [{"interruptId": key, "status": "resolved", "payload": value} for key, value in payloads.items()]


def _payload(message: Message, schema: Object) -> Any:
    """Text is read as JSON if the agent asked for anything else. To an agent that wants a boolean, "no" is true."""
    kind, value = str(schema.get("type")), message.parts[0].data
    if len(message.parts) > 1 or value is UNSET:
        value = write_content(message.parts)
    if kind not in _KINDS:
        return value
    if type(value) is str:
        with suppress(CallerFault):
            value = json.decode(value.encode())
    if type(value) not in _KINDS[kind]:
        raise InvalidParams(f"the agent asked for a JSON {kind}; send one as data, or as the whole text")
    return value

"""The line by which an answer names its task, for clients that send back nothing but messages.

It is a link reference definition, which Markdown does not show. It grants nothing: the task must be the caller's.
"""

import re
from typing import NamedTuple

from sova.model.json import Object

_LINE = re.compile(r"\n{0,2}\[//\]: # \(sova:([0-9a-f-]{36}):([1-9][0-9]{0,5})\)")


class Handle(NamedTuple):
    task_id: str
    turn: int
    """Of that task, from 1."""
    position: int
    """Of the message that held it."""


def write_handle(task_id: str, turn: int) -> str:
    return f"\n\n[//]: # (sova:{task_id}:{turn})"


def take_handles(messages: list[Object]) -> Handle | None:
    """Removes every one, since clients also quote a chat in their prompts. Returns the assistant's last."""
    handle = None
    for position, message in enumerate(messages):
        content = message.get("content")
        places = [(it, "text") for it in content] if type(content) is list else [(message, "content")]
        for holder, key in places:
            text = holder.get(key)
            if type(text) is str and "#" in text and "(sova:" in text and (found := _LINE.findall(text)):
                holder[key] = _LINE.sub("", text)
                if message["role"] == "assistant":
                    handle = Handle(found[-1][0], int(found[-1][1]), position)
    return handle

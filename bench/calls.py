"""What a caller asks of the upstream, and what must come back."""

from dataclasses import dataclass
from typing import Any

import msgspec

Json = dict[str, Any]

WORKING = "TASK_STATE_WORKING"
COMPLETED = "TASK_STATE_COMPLETED"
UNFINISHED = ("TASK_STATE_SUBMITTED", WORKING)

CANNED_TEXT = "The canned answer. "
FILLER_BYTES = 220  # Brings a JSON-RPC request's body to about 400 bytes.


class Script(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the upstream is to behave. It travels as the message's metadata."""

    seconds: float = 0  # Work this long, or until `POST /release`, before answering.
    echo: bool = False  # Answer with the message's text instead of the canned one, in a chunk for each line.
    times: int = 1  # Repeat the answer.
    remember: bool = False  # Count the run and keep the task. A task that takes time is always remembered.

    def answer(self, text: str) -> str:
        return (text if self.echo else CANNED_TEXT) * self.times


def chunks(text: str) -> list[str]:
    return text.splitlines(keepends=True) if "\n" in text else [text]


@dataclass(frozen=True, slots=True)
class Call:
    text: str = "x" * FILLER_BYTES
    script: Script | None = None
    stream: bool = False
    return_immediately: bool = False

    @property
    def answer(self) -> str:
        """The text of the artifact that the finished task must hold."""
        return (self.script or Script()).answer(self.text)

    def params(self, message_id: str) -> Json:
        """The call as A2A 1.0's `SendMessageRequest`."""
        message: Json = {"messageId": message_id, "role": "ROLE_USER", "parts": [{"text": self.text}]}
        if self.script:
            message["metadata"] = msgspec.to_builtins(self.script)
        if self.return_immediately:
            return {"message": message, "configuration": {"returnImmediately": True}}
        return {"message": message}


MODES = {"blocking": Call(), "streamed": Call(stream=True)}

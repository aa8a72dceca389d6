"""What is sent and what comes back, in no protocol's terms."""

from dataclasses import dataclass, field
from decimal import Decimal
from uuid import uuid4

import msgspec

BYTES = "application/octet-stream"

encode = msgspec.json.Encoder(decimal_format="number").encode
decode = msgspec.json.Decoder(float_hook=Decimal).decode
"""JSON that keeps every digit, with none of Sova's code."""


def new_id():
    return str(uuid4())


def as_doubles(value):
    """With a string of JSON in place of each number that a double cannot hold."""
    if isinstance(value, dict):
        return {name: as_doubles(it) for name, it in value.items()}
    if isinstance(value, list):
        return list(map(as_doubles, value))
    return str(value) if isinstance(value, int | Decimal) and Decimal(repr(float(value))) != value else value


@dataclass(frozen=True)
class Message:
    text: str = ""
    data: dict | None = None
    file: bytes | None = None
    skill: str = ""
    """With it, `data` holds its arguments."""

    @property
    def value(self):
        """For a data part."""
        return {"skill": self.skill, "arguments": self.data or {}} if self.skill else self.data


@dataclass
class Turn:
    """One message and what comes of it, which a caller fills in as it arrives."""

    message: Message
    stream: bool = False
    exact: bool = False
    """It needs more digits than a double has."""
    key: str = ""
    """The caller may leave, and send the turn again under this key."""
    answer: str = ""
    """To each question. With none, a question ends the turn."""
    context: str = field(default_factory=new_id)
    history: list = field(default_factory=list)
    """Of the conversation, in the caller's own form, if its protocol has it keep one."""

    questions: list = field(default_factory=list)
    progress: list = field(default_factory=list)
    pieces: list = field(default_factory=list)
    data: list = field(default_factory=list)
    files: list = field(default_factory=list)
    error: str | None = None
    """What the caller is told, in a form that its protocol marks as no success."""

    @property
    def text(self):
        return "".join(self.pieces)

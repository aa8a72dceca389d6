"""The messages of the LMOS WebSocket sub-protocol. Its text spells each id two ways, and both are read."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self
from uuid import uuid4

from msgspec import UNSET

from sova.model import json
from sova.model.errors import InvalidRequest
from sova.model.ids import is_id
from sova.model.json import Object

SUBPROTOCOL = "lmosprotocol"


class Note(NamedTuple):
    """One message. Its methods raise InvalidRequest."""

    fields: Object

    @classmethod
    def read(cls, data: bytes) -> Self:
        if type(fields := json.decode(data)) is not dict:
            raise InvalidRequest("a message must be a JSON object")
        return cls(fields)

    def id(self, of: str) -> str:
        """Empty if it has none that can be used."""
        value = self.fields.get(f"{of}Id", self.fields.get(f"{of}ID"))
        return value if type(value) is str and is_id(value) else ""

    @property
    def correlation(self) -> str:
        """What the answers to it bear."""
        return self.id("correlation") or self.id("message")

    def text(self, name: str) -> str:
        if type(value := self.fields.get(name)) is not str:
            raise InvalidRequest(f"the message needs `{name}`, as text")
        return value

    def value(self, name: str) -> Any:
        if name not in self.fields:
            raise InvalidRequest(f"the message needs `{name}`")
        return self.fields[name]

    def object(self, name: str) -> Object:
        if type(value := self.fields.get(name, {})) is not dict:
            raise InvalidRequest(f"`{name}` must be an object")
        return value


def write(kind: str, thing: str, correlation: str, **fields: Any) -> bytes:
    head = {"thingId": thing, "messageId": str(uuid4()), "messageType": kind, "correlationId": correlation or UNSET}
    return json.encode({key: it for key, it in (head | fields).items() if it is not UNSET})


def request(kind: str, thing: str, **fields: Any) -> tuple[str, bytes]:
    """With the id that its answers will bear, whichever of its two ids the Thing repeats."""
    asked = str(uuid4())
    return asked, write(kind, thing, asked, messageId=asked, **fields)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

"""Events as JSON, and what a request asks for. No I/O."""

import re
from base64 import b64encode
from codecs import BOM_UTF8
from collections.abc import Collection
from typing import Annotated
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec

from sova.exchange.topics.content import facts_of, is_json, text_of
from sova.exchange.topics.group import MAX_LEASES, Handed
from sova.exchange.topics.topics import Start
from sova.model import json
from sova.model.errors import InvalidParams, SovaError
from sova.model.json import Object
from sova.model.settings import Duration, suggest
from sova.net import sse
from sova.store.topics import Event

_Positions = Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(max_length=MAX_LEASES)]


class Settlement(msgspec.Struct, forbid_unknown_fields=True):
    ack: _Positions = []
    retry: _Positions = []
    resume: bool = False


def read_settlement(body: object) -> Settlement:
    try:
        return msgspec.convert(body, Settlement)
    except msgspec.ValidationError as error:
        raise InvalidParams(f'expected a body like {{"ack": [7], "retry": [8]}}: {error}') from None


def written(event: Event) -> Object:
    """JSON is `data`. If that is not the payload byte for byte, `text` or `base64` is."""
    body, payload = facts_of(event) | {"content_type": event.content_type}, event.payload
    if event.trace:
        body["trace"] = event.trace
    if is_json(event.content_type):
        one_line = payload.removeprefix(BOM_UTF8).translate(None, b"\r\n").strip()  # No JSON string holds those.
        body["data"] = msgspec.Raw(one_line)
        return body if one_line == payload else body | {"text": payload.decode()}
    text = text_of(event)
    return body | ({"base64": b64encode(payload).decode()} if text is None else {"text": text})


def written_attempt(it: Handed) -> Object:
    return written(it.event) | {"attempt": it.attempt}


class Framer:
    """An event is encoded once, however many streams carry it. Streams that keep pace share whole batches too."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._frames = b""

    def frames(self, events: list[Event]) -> bytes:
        if events != self._events:
            self._events, self._frames = list(events), b"".join([it.written or _frame(it) for it in events])
        return self._frames


def _frame(event: Event) -> bytes:
    event.written = sse.frame(json.encode(written(event)), event.position)
    return event.written


def position_frame(position: int) -> bytes:
    """It is no event, but moves a client's `Last-Event-ID`."""
    return b"id: %d\n\n" % position


def error_body(error: SovaError) -> bytes:
    return json.encode({"error": {"reason": error.reason, "message": str(error)}})


def unescaped(path: bytes) -> str:
    try:
        return unquote_to_bytes(path).decode()
    except UnicodeDecodeError:
        raise InvalidParams("a topic must be UTF-8") from None


class Query:
    """A plus is a wildcard here, and never a space."""

    def __init__(self, text: bytes, known: Collection[str]) -> None:
        try:
            self._pairs = parse_qsl(text.decode().replace("+", "%2B"), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise InvalidParams("the query must be UTF-8") from None
        self.get = dict(self._pairs).get
        for name, _ in self._pairs:
            if name not in known:
                raise InvalidParams(f"there is no parameter {name[:50]!r} here; {suggest(name[:50], list(known))}")

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def all(self, name: str) -> list[str]:
        return [value for it, value in self._pairs if it == name]

    def count(self, name: str, least: int, most: int) -> int | None:
        if (text := self.get(name)) is None:
            return None
        if not (re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most):
            raise InvalidParams(f"{name}: expected a whole number from {least} to {most:,}")
        return int(text)

    def seconds(self, name: str, most: float, *, or_zero: bool = False) -> float | None:
        if (text := self.get(name)) is None:
            return None
        try:
            seconds = 0.0 if or_zero and text == "0" else float(Duration.parse(text))
        except ValueError as error:
            raise InvalidParams(f"{name}: {error}") from None
        if seconds > most:
            raise InvalidParams(f"{name}: the most is {most:g} seconds")
        return seconds


def read_start(text: str | None) -> Start:
    if text is None:
        return None
    if text == "oldest":
        return "oldest"
    if not re.fullmatch("[0-9]{1,18}", text):
        raise InvalidParams("`after` and Last-Event-ID take an event's position, or `oldest`")
    return int(text)

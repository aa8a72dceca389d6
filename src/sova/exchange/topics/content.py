"""What an event holds, and what is told of it. No I/O."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime

from sova.model import json
from sova.model.content import Part
from sova.model.errors import InvalidParams, TooLarge
from sova.model.ids import MAX_ID_LENGTH, digest, is_id, new_id
from sova.model.json import Object
from sova.security.filters import check_topic
from sova.store.topics import Event

MAX_PAYLOAD = 1 << 20
_JSON_TYPE = re.compile(r"\s*[\w.-]+/([\w.+-]+\+)?json\s*(;|$)", re.IGNORECASE)
_TEXT_TYPE = re.compile(r"$|text/|application/x-www-form-urlencoded|[^;]*[/+]xml\b", re.IGNORECASE)


def is_json(content_type: str) -> bool:
    return _JSON_TYPE.match(content_type) is not None


def new_event(
    publisher: str,
    topic: str,
    payload: bytes,
    content_type: str,
    event_id: str,
    origin: str,
    trace: dict[str, str] | None,
) -> Event:
    """Raises a CallerFault."""
    try:
        check_topic(topic)
    except ValueError as error:
        raise InvalidParams(f"that is no topic: {error}") from None
    if not (is_id(event_id) and is_id(content_type) and content_type.isascii()):
        raise InvalidParams(f"an id or a content type must be printable text of at most {MAX_ID_LENGTH} characters")
    if len(payload) > MAX_PAYLOAD:
        raise TooLarge(f"an event holds at most {MAX_PAYLOAD >> 20} MiB; publish a link to anything larger")
    if is_json(content_type):
        json.decode(payload)
    key = digest("event", publisher, event_id) if event_id else None
    return Event(topic, payload, content_type, event_id or new_id(), publisher, time.time(), origin, key, trace)


def text_of(event: Event) -> str | None:
    """If it is UTF-8, and its content type says that it is text or says nothing."""
    if _TEXT_TYPE.match(event.content_type):
        with suppress(UnicodeDecodeError):
            return event.payload.decode()
    return None


def as_part(event: Event) -> Part:
    if is_json(event.content_type):
        return Part(data=json.decode(event.payload), media_type=event.content_type)
    text = text_of(event)
    return Part(text, event.payload if text is None else None, media_type=event.content_type)


def facts_of(event: Event) -> Object:
    when = datetime.fromtimestamp(event.at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {
        "position": event.position,
        "topic": event.topic,
        "id": event.id,
        "publisher": event.publisher,
        "time": when,
    }

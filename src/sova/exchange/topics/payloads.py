"""Python values as payloads. Clients use this too, so it loads nothing of a node."""

from sova.model import json
from sova.model.errors import InvalidParams

JSON, TEXT, BYTES = "application/json", "text/plain; charset=utf-8", "application/octet-stream"


def payload_of(value: object) -> tuple[bytes, str]:
    """A Python value as a payload and its content type: bytes, text, or else JSON."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value), BYTES
    try:
        return (value.encode(), TEXT) if isinstance(value, str) else (json.encode(value), JSON)
    except (TypeError, ValueError) as error:
        raise InvalidParams(f"an event holds bytes, text or what JSON can: {error}") from None

"""A message, and the grammar of topics."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_PAYLOAD = 4 * 1024 * 1024
MAX_TOPIC_LENGTH = 1024
# A broker closes the connection of a client that sends a control character or a non-character.
_UNSAYABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufeff"
    + "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
    + "]"
)


@dataclass(slots=True)
class Message:
    topic: str
    payload: bytes = b""
    properties: Mapping[str, str] = field(default_factory=dict)
    """User properties. Of several with one name, the first."""
    response_topic: str = ""
    """As its sender chose it. See `sova.protocols.mqtt.reply_topic` before publishing there."""
    correlation: bytes | None = None
    content_type: str = ""
    expiry: int | None = None
    """Seconds that it has left."""
    retain: bool = False
    oversized: bool = False
    """It came with more than MAX_PAYLOAD bytes, which were thrown away."""
    arrived_at: float = 0.0
    number: int = 0
    """The broker's, which it uses again in time. Zero for QoS 0."""
    again: bool = False
    """The broker has sent it before under that number, so it may have been taken before a restart."""

    def has_expired(self, *, now: float) -> bool:
        """`now` is by the monotonic clock."""
        return self.expiry is not None and now >= self.arrived_at + self.expiry


def is_text(text: str) -> bool:
    return len(text) < 65536 // 4 and not _UNSAYABLE.search(text)


def is_topic(text: str) -> bool:
    """Whether one may publish to it."""
    return 0 < len(text) <= MAX_TOPIC_LENGTH and "+" not in text and "#" not in text and is_text(text)


def unshared(pattern: str) -> str:
    return pattern.split("/", 2)[2] if pattern.startswith("$share/") else pattern


def matches(pattern: str, topic: str) -> bool:
    wanted, levels = unshared(pattern).split("/"), topic.split("/")
    if topic.startswith("$") and wanted[0] in ("+", "#"):
        return False
    if wanted[-1] == "#":
        wanted.pop()
        del levels[len(wanted) :]
    return len(wanted) == len(levels) and all(it in ("+", level) for it, level in zip(wanted, levels, strict=True))

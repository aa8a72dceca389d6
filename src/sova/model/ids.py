"""Identifiers, in UUID form because some agents accept no other."""

import hashlib
import os
import re
import time
import unicodedata

MAX_ID_LENGTH = 512
"""For ids that peers choose. A UUID has 36 characters."""

_random: list[str] = []
"""Randomness for the next ids. It is fetched in bulk, because each fetch gives up the interpreter lock."""
os.register_at_fork(after_in_child=_random.clear)


def is_id(text: str) -> bool:
    return len(text) <= MAX_ID_LENGTH and text.isprintable()


def slug(title: str) -> str:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:60].strip("-") or "agent"


def new_id() -> str:
    """A version 7 UUID. Later ids sort later, so the store's indexes grow at one end."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    stamp = f"{milliseconds:012x}"
    if not _random:
        _random.extend(os.urandom(2048).hex(" ", 8).split())
    random = _random.pop()
    return f"{stamp[:8]}-{stamp[8:]}-7{nanoseconds >> 8:03x}-a{random[:3]}-{random[4:]}"


def digest(*names: str, content: bytes = b"") -> bytes:
    """128 bits that stand for the names, none of which may hold a NUL, and the content."""
    hasher = hashlib.sha256("\0".join((*names, "")).encode())
    hasher.update(content)
    return hasher.digest()[:16]


def derived_id(*names: str, content: bytes = b"") -> str:
    """A version 8 UUID that is the same for the same arguments."""
    text = digest(*names, content=content).hex()
    return f"{text[:8]}-{text[8:12]}-8{text[13:16]}-a{text[17:20]}-{text[20:]}"

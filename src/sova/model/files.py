"""What both ends know of the files that Sova keeps: their links, their errors, and how a party wants them."""

import re
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from sova.model.errors import AgentFault, SovaError, TooLarge
from sova.model.json import MAX_REQUEST_BYTES
from sova.model.settings import Settings, Size

PATH = "/files"
LINK = re.compile(
    r"(?i:https?)://[^?#]+/files/(?P<id>[0-9a-f]{40})/*(?:\?(?:[^#]*&)?token=(?P<token>[\w.-]{1,100}))?(?:[?&#].*)?",
    re.A,
)
ANY_BYTES = "application/octet-stream"
MAX_INLINE = MAX_REQUEST_BYTES * 3 // 4
"""Of all the files in a message. Base64 makes them a third larger."""
BLOCK = 2**20
"""Bytes that are read or written at a time, so that the trip to a thread is a small part of the cost."""


class Upload(NamedTuple):
    """A body that is sent as it is read."""

    chunks: Callable[[], AsyncIterator[bytes]]
    """From the start each time, because a redirect has it sent again."""
    size: int


class FileHabits(Settings, frozen=True, kw_only=True):
    """Of a caller or an agent."""

    links: bool | None = None
    """Whether it can fetch a link to a file; false if it needs the bytes. By default an agent's protocol decides, and a
    caller gets links."""
    link_above: Size | None = None
    """Inline files that are larger than this become links, for a party that can fetch them."""

    def __post_init__(self) -> None:
        if self.links is False and self.link_above:
            raise ValueError("`link_above` makes links, and `links: false` refuses them; remove one")


class OverQuota(TooLarge, reason="OVER_QUOTA"):
    """The caller has as many files, or as many bytes in them, as it may keep."""


class StorageFull(SovaError, reason="STORAGE_FULL"):
    """Sova has no room for more files."""


class FileNotKept(AgentFault, reason="FILE_NOT_KEPT"):
    """A file in an agent's answer could not be fetched or stored."""


def in_words(size: float) -> str:
    unit, name = next((it for it in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")) if size >= it[0]), (1, "bytes"))
    return f"{size / unit:.4g} {name}"

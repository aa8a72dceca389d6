"""File ids, and the tokens that let an agent at one file, or upload, for one task. No I/O."""

import hmac
import secrets
import time
from contextvars import ContextVar
from typing import NamedTuple

from sova.model.content import Part
from sova.model.files import LINK, PATH

UPLOAD = ""
"""In place of a file's id, for the token with which results are uploaded."""

reached_by: ContextVar[str] = ContextVar("reached_by", default="")
"""The Host of the request that is being served."""


class Link(NamedTuple):
    id: str
    token: str


class Links:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def new_id(self) -> str:
        """Later ones sort later. The end marks it as this gateway's, under whichever of its names a link was made."""
        stem = f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"
        return stem + self._mark("id", stem)[:8]

    def read(self, part: Part) -> Link | None:
        """None unless it links to a file that is, or was, kept here."""
        match = LINK.fullmatch(part.url) if part.url else None
        return Link(match["id"], match["token"] or "") if match and self.is_own(match["id"]) else None

    def is_own(self, file_id: str) -> bool:
        return hmac.compare_digest(file_id[32:], self._mark("id", file_id[:32])[:8])

    def signed(self, base: str, file_id: str, task_id: str) -> str:
        return f"{plain(base, file_id)}?token={task_id}.{self._mark('token', file_id, task_id)}"

    def task_of(self, link: Link) -> str | None:
        """That for which its token was made. None if the token is not one for this file."""
        task_id, _, mark = link.token.partition(".")
        good = link.token.isascii() and hmac.compare_digest(mark, self._mark("token", link.id, task_id))
        return task_id if good else None

    def _mark(self, *names: str) -> str:
        return hmac.digest(self._key, "\0".join(names).encode(), "sha256")[:16].hex()


def plain(base: str, file_id: str) -> str:
    return f"{base}{PATH}/{file_id}".rstrip("/")

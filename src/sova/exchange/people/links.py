"""A link that stands for one status of one task. No I/O.

Nothing about it is stored. It can be used once because an answer gives the task a newer status, and a replay takes its
dead letter away.
"""

import base64
import hmac
from typing import NamedTuple

PATH = "/answer/"


class Link(NamedTuple):
    task_id: str
    status_id: int
    expires_at: int


class Links:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def write(self, link: Link) -> str:
        return self._signed(".".join(map(str, link)))

    def read(self, token: str) -> Link | None:
        """None unless Sova wrote it. It may have expired."""
        text = token.rpartition(".")[0]
        if not hmac.compare_digest(self._signed(text).encode(), token.encode()):
            return None
        task_id, status_id, expires_at = text.split(".")
        return Link(task_id, int(status_id), int(expires_at))

    def _signed(self, text: str) -> str:
        # Letters and digits only, since chat clients take a trailing - or _ for punctuation.
        return f"{text}.{base64.b32encode(hmac.digest(self._key, text.encode(), 'sha256')[:20]).decode().lower()}"

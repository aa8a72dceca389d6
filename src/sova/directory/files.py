"""An agent's `files` setting."""

from typing import Literal

from sova.model.files import FileHabits
from sova.net.address import HttpUrl


class AgentFiles(FileHabits, frozen=True, kw_only=True):
    upload: bool = False
    """Each message tells it where it may upload results."""
    fetch: Literal["try", "plain", "authenticated", "never"] = "try"
    """How a file at its own address is fetched. Its `auth` may open more than the caller should see.

    With `try`, a URL that gives no file is passed on, since the caller may have a way to open it that Sova has not.
    """
    sova_url: HttpUrl | None = None
    """Where it reaches Sova, if not where callers do."""

"""An agent's `files` setting."""

from typing import Literal

from sova.model.files import FileHabits
from sova.net.address import HttpUrl


class AgentFiles(FileHabits, frozen=True, kw_only=True):
    upload: bool = False
    """Each message tells it where it may upload results, in `metadata["sova.upload"]`."""
    fetch: Literal["try", "plain", "authenticated", "never"] = "plain"
    """How Sova fetches a file at the agent's own address: `plain` with no credential, `authenticated` with its `auth`.
    `try` passes the URL on if that fails, and `never` always does; both show callers the agent's address."""
    sova_url: HttpUrl | None = None
    """The URL at which the agent reaches Sova, if not where callers do."""

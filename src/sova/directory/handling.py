"""The settings for what an agent cannot settle by itself: messages that come while it is away, and its questions."""

from typing import Any, Literal, TypeAlias

from sova.model.settings import BadSetting, Duration, Settings, Size
from sova.net.address import HttpUrl

Occasion: TypeAlias = Literal["question", "failure"]


class MailboxSettings(Settings, frozen=True, kw_only=True):
    expiry: Duration = Duration(24 * 3600)
    """How long a message may wait for the agent. `timeouts.task` begins when it leaves the mailbox."""
    messages: int = 100_000
    """The most messages that each slice may have waiting."""
    size: Size = Size(1024**3)
    """The most bytes that each slice may have waiting."""

    def __post_init__(self) -> None:
        if self.messages < 1:
            raise BadSetting(("messages",), "expected 1 or more")


class NotifySettings(Settings, frozen=True, kw_only=True):
    """A webhook through which people are told. `false` is for an agent that is not to use the node's."""

    url: HttpUrl | None = None
    """A webhook that takes Slack's messages."""
    on: tuple[Occasion, ...] = ("question", "failure")
    """When a person is told."""
    link_expiry: Duration = Duration(24 * 3600)
    """How long the link in a message works."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"on": []} if value is False else {"url": value} if isinstance(value, str) else value

    def __post_init__(self) -> None:
        if self.on and not self.url:
            raise ValueError("`url` is missing; give that of a webhook which takes Slack's messages")

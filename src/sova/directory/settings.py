"""An agent's settings, from the config file or the API."""

import re
from typing import Any

from sova.model.settings import BadSetting, Duration, Settings
from sova.net.address import HttpUrl
from sova.net.tls import ClientTls
from sova.security.policy import Visibility

_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")


class Timeouts(Settings, frozen=True, kw_only=True):
    queue: Duration = Duration(300)
    """For a seat."""
    connect: Duration = Duration(5)
    answer: Duration = Duration(600)
    """For the first word about a message. An agent that can only block does all its work in this time."""
    idle: Duration = Duration(120)
    """For news on a stream. Then Sova asks after the task; it does not fail it."""
    reconnect: Duration = Duration(20)
    """For an agent that has stopped answering to come back."""
    task: Duration = Duration(24 * 3600)
    """From a message until the task pauses or finishes."""


class Auth(Settings, frozen=True, kw_only=True):
    bearer: str = ""
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name, value in self.as_headers().items():
            if not _HEADER_NAME.fullmatch(name):
                raise BadSetting(("headers",), "a header's name is made of letters, digits and - _ .")
            if not (value.isascii() and value.isprintable()):
                raise BadSetting(("headers", name) if name in self.headers else ("bearer",), "use one line of ASCII")

    def as_headers(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {self.bearer.strip()}"} if self.bearer else {}
        return {name: value.strip() for name, value in self.headers.items()} | bearer


class AgentSettings(Settings, frozen=True, kw_only=True):
    planned = ("offline", "description", "ttl")

    url: HttpUrl | None = None
    urls: tuple[HttpUrl, ...] = ()
    protocol: str = "a2a"
    visibility: Visibility = "private"
    concurrency: int = 1024
    """Seats on each replica. A working task holds one."""
    queue: int = 10_000
    """Tasks that may wait for a seat."""
    deduplicates: bool = False
    """The agent runs a message id only once, so a send whose outcome is unknown may be repeated."""
    timeouts: Timeouts = Timeouts()
    auth: Auth = Auth()
    tls: ClientTls | None = None

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else {"urls": value} if isinstance(value, list) else value

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.urls):
            raise ValueError("give either `url`, or `urls` for several replicas")
        if self.concurrency < 1:
            raise BadSetting(("concurrency",), "expected 1 or more")
        if self.queue < 0:
            raise BadSetting(("queue",), "expected 0 or more")

    @property
    def replicas(self) -> tuple[HttpUrl, ...]:
        return (self.url,) if self.url else tuple(dict.fromkeys(self.urls))

    @property
    def has_credential(self) -> bool:
        return bool(self.auth.as_headers() or (self.tls and self.tls.cert))

"""The settings of an agent, from the config file or the API, and those of search."""

import json
import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from msgspec import field

from sova.directory.search import DEFAULT_MODEL
from sova.model.description import Facts
from sova.model.errors import InvalidParams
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


class Document(bytes):
    """A description in any format: its bytes, the description written out, or the name of its file."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, str):
            return cls(value if isinstance(value, bytes) else _as_json(value))
        try:
            return cls(Path(value).read_bytes())
        except (OSError, ValueError):
            raise ValueError("cannot read that file; name one that describes the agent, such as its card") from None


class DeclaredFacts(Facts):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls.read(json.loads(_as_json(value)))
        except InvalidParams as error:
            path, colon, problem = str(error).partition(": ")
            raise BadSetting(tuple(path.split(".")[1:]), problem if colon else path) from None


def _as_json(value: Any) -> bytes:
    """YAML has its own kinds of number, and dates."""
    return json.dumps(value, default=lambda it: float(it) if isinstance(it, Decimal) else str(it)).encode()


class AgentSettings(Settings, frozen=True, kw_only=True):
    planned = ("offline",)

    url: HttpUrl | None = None
    urls: tuple[HttpUrl, ...] = ()
    description: Document | None = None
    """In place of the one that the agent serves. With no `url`, the agent is called where this says."""
    facts: DeclaredFacts | None = None
    """In place of any in its description."""
    ttl: Duration | None = None
    """The entry lapses unless it is renewed this often."""
    major_version: int | None = None
    """Calls are refused while the agent's description gives another."""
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
        if (self.url and self.urls) or not (self.replicas or self.description is not None):
            raise ValueError("give either `url`, or `urls` for several replicas, or a `description`")
        if not self.replicas and (self.has_credential or self.tls):
            raise ValueError("`auth` and `tls` are only for an address that you name; give `url` as well")
        if self.major_version is not None and self.major_version < 0:
            raise BadSetting(("major_version",), "expected 0 or more")
        if self.concurrency < 1:
            raise BadSetting(("concurrency",), "expected 1 or more")
        if self.queue < 0:
            raise BadSetting(("queue",), "expected 0 or more")

    @property
    def replicas(self) -> tuple[HttpUrl, ...]:
        return (self.url,) if self.url else tuple(dict.fromkeys(self.urls))

    @property
    def has_credential(self) -> bool:
        """Some agents take a token in the query, and Sova cannot tell one from another parameter."""
        has_query = any(url.partition("?")[2] for url in self.replicas)
        return bool(has_query or self.auth.as_headers() or (self.tls and self.tls.cert))


class ModelSource(str):
    """A model's name on the hub, or its folder. Empty for none."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if value is False or str(value).lower() == "none":
            return cls()
        if not isinstance(value, str | Path):
            raise ValueError("expected a model's name, a folder, or none")
        return cls(Path(value).absolute() if value and Path(value).is_dir() else value)

    @classmethod
    def default(cls) -> Self:
        return cls.parse(os.environ.get("SOVA_SEARCH_MODEL") or DEFAULT_MODEL)


class SearchSettings(Settings, frozen=True, kw_only=True):
    model: ModelSource = field(default_factory=ModelSource.default)

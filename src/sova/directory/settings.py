"""The settings of an agent, from the config file or the API, and those of search."""

import functools
import json
import os
import re
import shlex
from collections.abc import Mapping
from decimal import Decimal
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from msgspec import field

from sova.directory.files import AgentFiles
from sova.directory.handling import MailboxSettings, NotifySettings
from sova.directory.search import DEFAULT_MODEL
from sova.infrastructure.compute.settings import (
    PORT,
    KubernetesSettings,
    ReplicaUrl,
    ScaleSettings,
    at_port,
    has_open_port,
)
from sova.model.description import Facts
from sova.model.errors import InvalidParams
from sova.model.paths import located
from sova.model.settings import BadSetting, Duration, Settings
from sova.net.address import AgentUrl, HttpUrl, claimed_schemes
from sova.net.coap.settings import OscoreSettings
from sova.net.tls import ClientTls
from sova.security.oauth import OAuthClient
from sova.security.policy import Visibility
from sova.security.rights import Right
from sova.security.trust.settings import Badge

DEFAULT_PROTOCOL = "a2a"
RUNS_CODE = ("command", "start", "kubernetes", "env", "cwd", "python")
"""The settings that come only from the config file or the command line, never through the API."""

MAX_BADGES = 8

_LOCAL = {"command": "mcp", "python": "python", "dial_in": "a2a"}
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")


@functools.cache
def installed_protocols() -> Mapping[str, EntryPoint]:
    return {entry.name: entry for entry in sorted(entry_points(group="sova.protocols"), key=lambda it: it.name)}


def protocol_implied_by(url: str) -> str:
    """Empty for HTTP, which many share."""
    claim = claimed_schemes().get(url.partition(":")[0].lower())
    return next(name for name, it in installed_protocols().items() if it.value == claim.value) if claim else ""


class Timeouts(Settings, frozen=True, kw_only=True):
    queue: Duration = Duration(300)
    """How long a task may wait for a seat."""
    connect: Duration = Duration(5)
    """How long to wait for a connection."""
    answer: Duration = Duration(600)
    """How long to wait for the first word about a message. An agent that can only block works within this."""
    idle: Duration = Duration(120)
    """How long a stream may be silent. Then Sova asks after the task; it does not fail it."""
    reconnect: Duration = Duration(20)
    """How long an agent that has stopped answering may take to come back. With `dial_in`, 2 minutes."""
    task: Duration = Duration(24 * 3600)
    """How long a task may take, from a message until it pauses or finishes."""


class Auth(Settings, frozen=True, kw_only=True):
    bearer: str = ""
    """A token, sent as `Authorization: Bearer TOKEN`."""
    headers: dict[str, str] = {}
    """Headers to send, by name."""
    oauth: OAuthClient | None = None
    """Client credentials, with which Sova gets its own access tokens."""
    oscore: OscoreSettings | None = None
    """The security context for an agent that is called over CoAP."""
    identity: bool = True
    """False keeps from the agent who is calling."""

    def __post_init__(self) -> None:
        if self.oauth and any(name.lower() == "authorization" for name in self.as_headers()):
            raise ValueError("give either `oauth` or a token of its own")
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
            return cls(located(value).read_bytes())
        except (OSError, ValueError):
            raise ValueError("cannot read that file; name one that describes the agent, such as its card") from None


class Command(tuple[str, ...]):
    """A program and its arguments, as a list or as one line. No shell is involved."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        words = shlex.split(value) if isinstance(value, str) else value
        if isinstance(value, str) and re.search(r"\s(&&|\|\|?|;|>>?|<)\s", re.sub(r"'[^']*'|\"[^\"]*\"", "", value)):
            raise ValueError("no shell runs this; use `cwd` and `env`, or write [sh, -c, ...]")
        usable = isinstance(words, list) and words and all(isinstance(it, str | int) for it in words)
        if not usable or any(isinstance(it, bool) or "\0" in str(it) for it in words):
            raise ValueError("expected a program and its arguments, like [npx, -y, some-server]; quote any number")
        return cls(map(str, words))


class Folder(str):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, str) or not (path := located(Path(value).expanduser())).is_dir():
            raise ValueError("there is no such folder")
        return cls(path)


def names_file(text: str) -> bool:
    """Whether a command's argument is meant as a Source, and not as a URL."""
    return bool(re.search(r"\.py(:\w*)?$", text)) and "://" not in text


class Source(NamedTuple):
    file: Path
    function: str
    """Empty for the only agent in the file."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        match = re.fullmatch(r"(.+\.py)(?::(\w+))?", str(value))
        if not match or not located(match[1]).is_file():
            raise ValueError("there is no such file; expected FILE.py, or FILE.py:FUNCTION")
        return cls(located(match[1]), match[2] or "")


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
    url: ReplicaUrl | None = None
    """The address of the agent, or of its card: http, ws, mqtt, slim or coap. A query in it counts as a credential."""
    urls: tuple[AgentUrl, ...] = ()
    """The addresses of its replicas."""
    description: Document | None = None
    """Its description in any format, written out or as a file's name. With no `url`, it is called where that says."""
    facts: DeclaredFacts | None = None
    """Its `resources`, `location`, `cost` and `load`, in place of any in its description."""
    ttl: Duration | None = None
    """The entry lapses unless it is renewed this often. Only for one that is added through the API."""
    major_version: int | None = None
    """Calls are refused while the agent's description gives another major version."""
    protocol: str = ""
    """The protocol in which it is called, such as `a2a`, `mcp` or `openai`. By default, the one that its description
    names or that it answers in."""
    options: dict[str, Any] = {}
    """The protocol's own settings."""
    command: Command | None = None
    """Starts an MCP server that speaks on standard input and output. No shell is involved."""
    start: Command | None = None
    """Starts a replica that listens at `url`, when there is work for one."""
    kubernetes: KubernetesSettings | None = None
    """The Deployment behind `url`, which is sized to the work."""
    scale: ScaleSettings = ScaleSettings()
    """How many replicas run, with `start` or `kubernetes`."""
    env: dict[str, str] = {}
    """Variables for `command` and `start`, which get little else of Sova's environment."""
    cwd: Folder | None = None
    """The folder in which a command runs. By default, the config file's."""
    python: Source | None = None
    """A function that Sova hosts: FILE.py, or FILE.py:FUNCTION."""
    dial_in: str = ""
    """The caller that may connect to Sova as this agent, which then needs no address."""
    visibility: Visibility = "private"
    """`private`; `federated` lets peers call too; `public` also opens the description to anyone."""
    concurrency: int = 1024
    """Seats on each replica. A working task holds one."""
    queue: int = 10_000
    """Tasks of each slice that may wait for a seat."""
    deduplicates: bool = False
    """The agent runs a message id only once, so a send whose outcome is unknown may be repeated."""
    offline: Literal["fail", "queue"] = "fail"
    """What becomes of a message while the agent is away: it fails, or waits in a mailbox."""
    mailbox: MailboxSettings = MailboxSettings()
    """What may wait for it, with `offline: queue`."""
    notify: NotifySettings | None = None
    """A webhook through which people are told, in place of the node's. false turns that off."""
    timeouts: Timeouts = Timeouts()
    """How long Sova waits at each stage of a call."""
    auth: Auth = Auth()
    """The credential that Sova shows it."""
    files: AgentFiles = AgentFiles()
    """How files go to it and come from it."""
    may_call: tuple[Right, ...] = ()
    """The agents and skills that it may call for its caller, with the token that it is sent. By default none,
    or `*` for a `python` agent."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities; `cert` and `key` for mutual TLS."""
    trust: Literal["accepted", "trusted"] = "accepted"
    """Its level, which rules, guards and roles read."""
    verify: bool = False
    """It is held unless a pinned root vouches for its description."""
    review: bool = False
    """It is held when it changes its endpoint, key or skills, as an outside agent is."""
    badges: tuple[Badge, ...] = ()
    """Credentials that vouch for its description, or their URLs."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and value.get("start"):
            return {**value, "url": value.get("url") or f"http://127.0.0.1:{PORT}", "cwd": value.get("cwd") or "."}
        if isinstance(value, Mapping):
            implied = next((protocol for key, protocol in _LOCAL.items() if value.get(key)), None)
            if implied is None:
                return value
            folder = {"cwd": value.get("cwd") or "."} if value.get("command") else {}
            if value.get("python") and value.get("may_call") is None:  # It is the operator's own code.
                value = {**value, "may_call": ["*"]}
            if value.get("dial_in") and isinstance(timeouts := value.get("timeouts") or {}, Mapping):
                value = {**value, "timeouts": {"reconnect": 120, **timeouts}}  # Its connector backs off.
            return {**value, "protocol": value.get("protocol") or implied, **folder}
        return {"url": value} if isinstance(value, str) else {"urls": value} if isinstance(value, list) else value

    def __post_init__(self) -> None:
        self._check_compute()
        places = sum(map(bool, (self.url, self.urls, self.command, self.python, self.dial_in)))
        if places > 1 or not (places or self.description is not None):
            raise ValueError(
                "give either `url`, or `urls` for several replicas, or a `description`, or a `command`, or `python`, "
                "or `dial_in`"
            )
        if self.dial_in and (self.protocol != DEFAULT_PROTOCOL or self.has_credential or self.tls or self.on_demand):
            raise BadSetting(("dial_in",), "its connector reaches the agent, so give `protocol` and `auth` to that")
        if self.protocol and self.protocol not in installed_protocols():
            raise BadSetting(("protocol",), f"choose from {', '.join(installed_protocols())}")
        if self.options and not self.spoken:
            raise BadSetting(("options",), "each protocol has its own, so name the `protocol` too")
        if self.may_call and not (self.replicas and self.auth.identity):
            raise BadSetting(
                ("may_call",), "the token for that goes only to a `url` that you name, with `auth.identity` on"
            )
        if self.env and not (self.command or self.start):
            raise BadSetting(("env",), "this is for a `command`, or for `start`")
        if not self.replicas and (self.has_credential or self.tls):
            raise ValueError("`auth` and `tls` are only for an address that you name; give `url` as well")
        if self.major_version is not None and self.major_version < 0:
            raise BadSetting(("major_version",), "expected 0 or more")
        if len(self.badges) > MAX_BADGES:
            raise BadSetting(("badges",), f"give {MAX_BADGES} at most")
        if self.concurrency < 1:
            raise BadSetting(("concurrency",), "expected 1 or more")
        if self.offline != "queue" and self.mailbox != MailboxSettings():
            raise BadSetting(("mailbox",), "this is for an agent with `offline: queue`")
        if self.queue < 0:
            raise BadSetting(("queue",), "expected 0 or more")

    def _check_compute(self) -> None:
        if self.on_demand and (self.urls or self.command or self.python or (self.start and self.kubernetes)):
            raise ValueError("give either `start` or `kubernetes`, and no `urls`, `command` or `python` with it")
        if self.kubernetes and not self.url:
            raise ValueError("`url` is missing; give that of the Deployment's Service")
        if has_open_port(self.url) and not self.start:
            raise BadSetting(("url",), f"{PORT} is only for an agent with a `start` command")
        if self.start and self.scale.max > 1 and not has_open_port(self.url):
            raise BadSetting(("scale", "max"), f"each replica needs its own port; write it as {PORT} in `url`")
        if not self.on_demand and self.scale != ScaleSettings():
            raise BadSetting(("scale",), "this is for an agent with `start` or `kubernetes`")
        if any("=" in name or "\0" in name + value for name, value in self.env.items()):
            raise BadSetting(("env",), "a name cannot hold =, and nothing can hold a NUL")

    @property
    def on_demand(self) -> bool:
        return bool(self.start or self.kubernetes)

    @property
    def replicas(self) -> tuple[HttpUrl, ...]:
        """The places that an operator named. A program or a function has a name in place of a URL."""
        if self.dial_in:
            return (HttpUrl("dial-in:"),)
        if self.command or self.python:
            return (HttpUrl("stdio:" if self.command else "python:"),)
        if self.url and has_open_port(self.url):  # Stand-ins, one for each that there may be.
            return tuple(at_port(self.url, port) for port in range(1, self.scale.max + 1))
        return (self.url,) if self.url else tuple(dict.fromkeys(self.urls))

    @property
    def spoken(self) -> str:
        """The protocol that is named, or that the URL implies."""
        return self.protocol or (protocol_implied_by(self.replicas[0]) if self.replicas else "")

    @property
    def has_credential(self) -> bool:
        """Some agents take a token in the query, and Sova cannot tell one from another parameter."""
        has_query = any(url.partition("?")[2] for url in self.replicas)
        secret = self.auth.as_headers() or self.auth.oauth or self.auth.oscore or self.options.get("password")
        return bool(has_query or self.env or secret or (self.tls and self.tls.cert))


class ModelSource(str):
    """A model's name on the hub, or its folder. Empty for none."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if value is False or str(value).lower() == "none":
            return cls()
        if not isinstance(value, str | Path):
            raise ValueError("expected a model's name, a folder, or none")
        return cls(located(value) if value and located(value).is_dir() else value)

    @classmethod
    def default(cls) -> Self:
        return cls.parse(os.environ.get("SOVA_SEARCH_MODEL") or DEFAULT_MODEL)


class SearchSettings(Settings, frozen=True, kw_only=True):
    model: ModelSource = field(default_factory=ModelSource.default)
    """A name on the Hugging Face hub, a folder, or `none` for keywords alone. By default `SOVA_SEARCH_MODEL`, or else
    `Xenova/all-MiniLM-L6-v2`."""

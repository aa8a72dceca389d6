"""What each binding supplies so that Sova can use a form, and where it may go with which credentials."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from yarl import URL

from sova.directory.settings import AgentSettings
from sova.directory.veil import Veil
from sova.formats.reader import clipped
from sova.model.settings import Settings
from sova.net.mqtt import BrokerUrl, Login
from sova.protocols.upstream import Reach
from sova.protocols.wot.wire.content import Content, written
from sova.protocols.wot.wire.forms import Form

MAX_WORDS = 4000
"""Characters of a Thing's own account of a failure that are passed on."""

_PLACEHOLDERS = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_ENCRYPTED = ("https", "wss", "mqtts")


class Options(Settings, frozen=True, kw_only=True):
    forms: tuple[Literal["http", "lmos", "coap", "mqtt"], ...] = ()
    """The only kinds of form to use, best first. By default http, lmos, coap and then mqtt."""
    events: tuple[str, ...] = ()
    """The events that are followed even while nobody subscribes to their topics. "*" for all."""
    username: str = ""
    """The login at a broker on the Thing's own host. Sova's own login at a broker is never used."""
    password: str = ""
    """The password for `username`."""

    def __post_init__(self) -> None:
        Login(url=BrokerUrl("mqtt://broker:1883"), username=self.username, password=self.password)


@dataclass(slots=True)
class Cursor:
    """Where a subscription got to, if its binding can go on from there."""

    last_id: str = ""


class Order(NamedTuple):
    """One operation, by one form."""

    op: str
    name: str
    form: Form
    url: URL
    value: Any
    variables: Mapping[str, Any]
    thing: str
    trace: Mapping[str, str] | None = None
    may_defer: bool = False
    """The answer may be the status of an action that goes on."""
    cursor: Cursor | None = None

    @property
    def content(self) -> Content:
        return written(self.value, self.form.content_type)


class Reply(NamedTuple):
    content: Content = Content()
    last: bool = True
    """Otherwise it is progress."""
    status_at: URL | None = None
    """The action goes on, and its content is an ActionStatus."""


class Home:
    """The place of one replica. Its host is trusted on any port, but not in the clear if it was named with TLS."""

    def __init__(self, url: str, settings: AgentSettings, reach: Reach) -> None:
        self.url, self.settings, self.reach = URL(url), settings, reach
        self.options = Options.read(settings.options)
        self.route = reach.route(self.url, settings, self._is_own)
        credentials = [it.rpartition(" ")[2] for it in self.route.credentials.values()]
        query = [it.rpartition("=")[2] for it in self.url.raw_query_string.split("&")]
        self._secrets = [*credentials, self.options.password, *query, *map(unquote, query)]
        self.hide(())

    def _is_own(self, url: URL) -> bool:
        own = self.url
        return url.raw_host == own.raw_host and (url.scheme in _ENCRYPTED or own.scheme not in _ENCRYPTED)

    def place(self, origin: URL) -> URL:
        """A Thing that says it is at localhost, as in a container, is where the operator found it."""
        own = self.url
        if not self.settings.replicas:
            return origin
        is_behind_tls = (origin.raw_host, origin.scheme, own.scheme) == (own.raw_host, "http", "https")
        is_local = origin.host in _PLACEHOLDERS and origin.host != own.host
        if (is_local and origin.scheme == own.scheme) or (is_behind_tls and origin.port in (80, own.port)):
            return own.origin()
        return origin.with_host(own.host or "") if is_local else origin

    def hide(self, urls: Iterable[URL]) -> None:
        authorities = filter(None, (it.host_port_subcomponent for it in (self.url, *urls)))
        self.veil = Veil(authorities, self._secrets)

    def words(self, said: bytes | str) -> str:
        """A Thing's own account of a failure, fit to pass on."""
        text = self.veil.words(said if isinstance(said, str) else said.decode(errors="replace"))
        return "".join(it if it.isprintable() else " " for it in clipped(text.strip(), MAX_WORDS))


class Transport(ABC):
    """Its methods raise as an Endpoint's do, and AgentError for a failure that the Thing reports."""

    def __init__(self, home: Home) -> None:
        self.home = home

    @abstractmethod
    async def fetch(self, url: URL) -> bytes:
        """A description. Raises NothingThere if the server is up and has none."""

    @abstractmethod
    async def ping(self, url: URL) -> None:
        """Without running anything."""

    @abstractmethod
    def perform(self, order: Order) -> AsyncGenerator[Reply, None]:
        """Closing it before the last reply stops the action, if the binding has a way to."""

    @abstractmethod
    def follow(self, order: Order) -> AsyncGenerator[Content | None, None]:
        """None once it is subscribed, and then each notification."""

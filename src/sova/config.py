"""`sova.yaml`: the node's own settings, and reading the file."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec import field
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from sova import formats
from sova.directory.handling import NotifySettings
from sova.directory.settings import AgentSettings, SearchSettings
from sova.discovery.federation.settings import PeerSettings, check_peers
from sova.discovery.publisher import read_publishing
from sova.discovery.sources import SourceSettings
from sova.exchange.files.settings import FilesSettings
from sova.exchange.topics.settings import TopicSettings
from sova.infrastructure.compute.settings import check_deployments
from sova.infrastructure.service import Service, check_uses
from sova.infrastructure.settings import DEFAULT_SLICE, SliceSettings, check_reservations
from sova.model.errors import ConfigError
from sova.model.ids import derived_id
from sova.model.paths import relative_to
from sova.model.settings import VARIABLE, BadSetting, Duration, Key, Settings, Size, check_name, suggest, within
from sova.net.address import Address, HttpUrl
from sova.net.coap.settings import CoapSettings
from sova.net.egress import EgressSettings
from sova.net.mqtt import MqttSettings
from sova.net.tls import ServerTls
from sova.protocols.registry import check_options
from sova.protocols.slim import SlimSettings
from sova.security.attestation import GrantSettings
from sova.security.audit import AuditSettings
from sova.security.callers import CallerSettings
from sova.security.conduct.settings import ConductSettings
from sova.security.guards.settings import GuardsSettings
from sova.security.identity.devices import check_contexts, check_devices
from sova.security.identity.settings import IdentitySettings
from sova.security.rules import Rule
from sova.security.trust.settings import TrustSettings
from sova.systems.manifest import Outset, SystemSettings, check_systems
from sova.telemetry.settings import TracingSettings

T = TypeVar("T")

_QUOTED_WORD = re.compile(r"(?:(?<=alias)|(?<=handle)|(?<=anchor)|(?<=tag)) ['\"].*")


class GrpcListen(Address):
    """An address, or false for none."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        return cls("", 0) if str(value).lower() == "false" else super().parse(value)


class Config(Settings, frozen=True, kw_only=True):
    listen: Address = Address("127.0.0.1", 8700)
    grpc: GrpcListen | None = None
    """By default, the port after `listen`."""
    public_url: HttpUrl | None = None
    public_grpc: Address | None = None
    tls: ServerTls | None = None
    mqtt: MqttSettings | None = None
    coap: CoapSettings | None = None
    slim: SlimSettings | None = None
    store: str = ""
    """A PostgreSQL URL. By default, SQLite in the data folder."""
    retention: Duration = Duration(30 * 86400)
    drain: Duration = Duration(60)
    drain_notice: Duration = Duration(5)
    """For which a stopping node of a cluster is unready and still serves, so that load balancers notice."""
    anonymous: bool = False
    access_log: bool = True
    tracing: TracingSettings | None = None
    egress: EgressSettings = EgressSettings()
    search: SearchSettings = field(default_factory=SearchSettings)
    agents: dict[str, AgentSettings] = {}
    notify: NotifySettings | None = None
    """For agents that have none of their own."""
    callers: dict[str, CallerSettings] = {}
    sources: dict[str, SourceSettings] = {}
    publish: dict[str, Any] = {}
    peers: dict[str, PeerSettings] = {}
    rules: dict[str, Rule] = {}
    grants: GrantSettings = GrantSettings()
    identity: IdentitySettings = IdentitySettings()
    trust: TrustSettings = TrustSettings()
    guards: GuardsSettings = GuardsSettings()
    conduct: ConductSettings = ConductSettings()
    audit: AuditSettings = AuditSettings()
    files: FilesSettings = FilesSettings()
    slices: dict[str, SliceSettings] = {}
    topics: TopicSettings = TopicSettings()
    infrastructure: dict[str, Service] = {}
    systems: dict[str, SystemSettings] = {}
    memory: Size | None = None
    """For tasks at work and in queues. By default, half of what the machine or the container has."""

    def __post_init__(self) -> None:
        if self.store and not re.match(r"postgres(ql)?(\+psycopg)?://", self.store):
            raise BadSetting(("store",), "expected postgresql://user:password@host/database; leave it out for SQLite")
        if self.grpc is None and self.listen.port == 65535:
            raise BadSetting(("listen",), "gRPC needs the next port; choose a lower one, or set `grpc`")
        if self.public_url and re.search("[?#]", self.public_url):
            raise BadSetting(("public_url",), "paths are added to it, so remove the part from ? or #")
        for group in ("agents", "callers", "slices", "infrastructure", "sources", "peers"):
            for name in getattr(self, group):
                with within(group, name):
                    check_name(name)
        check_peers(self.peers)
        for name, agent in self.agents.items():
            with within("agents", name):
                check_options(agent)
            if agent.ttl:
                raise BadSetting(("agents", name, "ttl"), "an agent lasts as long as it is named here; remove `ttl`")
            if agent.description is not None:
                _check_description(agent.description, ("agents", name, "description"))
        check_deployments({name: it.kubernetes for name, it in self.agents.items() if it.kubernetes})
        with within("publish"):
            read_publishing(self.publish)
        with within("slices"):
            check_reservations(self.slices)
            check_uses(self.slices, self.infrastructure)
        for name in self.agents.keys() & self.infrastructure.keys():
            raise BadSetting(("infrastructure", name), "an agent has that name; choose another")
        check_systems(self.systems, self.slices, self.outset.names)
        with within("topics"):
            self.topics.check(self.callers, has_broker=self.mqtt is not None)
        self.identity.check_callers(self.callers, self.tls)
        check_devices(self.callers, self.coap)
        protected = ((name, it.replicas, it.auth.oscore) for name, it in self.agents.items())
        check_contexts(self.callers, ((name, url, it) for name, urls, it in protected if it for url in urls))
        if self.mqtt and (name := self.mqtt.caller) and (name not in self.callers or self.callers[name].admin):
            raise BadSetting(("mqtt", "caller"), "name an entry in `callers` that is not an admin")
        if self.slim:
            with within("slim"):
                self.slim.check(self.callers, self.identity.issuers)
        holders: dict[str, str] = {}
        for name, caller in self.callers.items():
            if caller.slice not in ("", DEFAULT_SLICE, *self.slices):
                advice = suggest(caller.slice, [*self.slices, DEFAULT_SLICE])
                raise BadSetting(("callers", name, "slice"), f"`slices` has no such slice; {advice}")
            if caller.key and (holder := holders.setdefault(caller.key.strip(), name)) != name:
                raise BadSetting(("callers", name, "key"), f"{holder!r} has the same key; give each its own")

    @property
    def entries(self) -> dict[str, AgentSettings]:
        """The agents, and the services that are listed beside them."""
        listed = {name: it for name, it in self.infrastructure.items() if it.settings.visibility}
        return self.agents | {name: AgentSettings.read(it.entry(name)) for name, it in listed.items()}

    def subjects(self, urls: Sequence[HttpUrl]) -> dict[str, object]:
        """What one node sees to for a whole cluster, and the settings that decide how."""
        published = {name: it for name, it in read_publishing(self.publish).items() if it is not None}
        kinds: dict[str, Mapping[str, object]] = {
            "agents": self.entries,
            "urls": {derived_id(it): it for it in urls},
            "sources": self.sources,
            "peers": self.peers,
            "publish": published,
            "systems": self.systems,
            "terms": {it: getattr(self, it) for it in ("callers", "egress", "infrastructure", "slices", "trust")},
        }
        return {f"{kind}/{name}": it for kind, each in kinds.items() for name, it in each.items()}

    @property
    def outset(self) -> Outset:
        names = self.agents.keys() | self.infrastructure.keys()
        return Outset(self.systems, self.slices, self.infrastructure, self.callers, self.peers, names)

    @property
    def grpc_address(self) -> Address | None:
        if self.grpc is None:
            return Address(self.listen.host, self.listen.port and self.listen.port + 1)
        return self.grpc if self.grpc.host else None


def _check_description(document: bytes, key: Key) -> None:
    try:
        count = len(formats.read(bytes(document)))
    except formats.Unusable as error:
        raise BadSetting(key, str(error)) from None
    if count > 1:
        raise BadSetting(key, f"this describes {count} agents; name one, or add them all with `sova add FILE`")


def load(path: Path) -> Config:
    return load_with(Config.read, path)


def load_with(read: Callable[[Any], T], path: Path) -> T:
    """Raises ConfigError, which names the file, the line, the key and the likely fix."""
    try:
        content = path.read_bytes()
        document = YAML().load(content)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except DuplicateKeyError as error:
        named = re.match(r'found duplicate key "([\w.@-]+)"', error.problem or "")  # It goes on to quote the values.
        twice = f"`{named[1]}`" if named else "this key"
        raise ConfigError(f"{path}:{error.problem_mark.line + 1}: {twice} is given twice; remove one") from None
    except MarkedYAMLError as error:
        if pasted := re.search(rb"(?m)^[^#\n]*\xc2\xa0", content):
            line = content.count(b"\n", 0, pasted.start()) + 1
            raise ConfigError(f"{path}:{line}: this line has a no-break space; type a plain one") from None
        # The parser's own text quotes the line and words from it, which may hold a secret.
        unclosed = re.search("quoted|flow|simple key", error.context or "")  # The parser notices only lines later.
        line = ((unclosed and error.context_mark) or error.problem_mark or error.context_mark).line + 1
        problem = _QUOTED_WORD.sub("", str(error.problem))
        raise ConfigError(
            f"{path}:{line}: this is not valid YAML ({problem}); indent with spaces, close every bracket and quote, "
            'and put quotes around a value with symbols, such as "${NAME}"'
        ) from None
    except (YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{path}: this is not YAML text; save it as UTF-8") from None
    try:
        with relative_to(path.parent):
            return read(_substituted(document, ()))
    except BadSetting as error:
        raise ConfigError(f"{path}:{_line(document, error.key)}: {error}") from None


def _substituted(value: Any, key: Key) -> Any:
    """Replaces `${NAME}` in values from the environment, after parsing, so that a variable stays text."""
    if len(key) > (32 if key[2:3] == ("description",) else 8):
        raise BadSetting(key[:2], "no setting is nested this deeply")
    if isinstance(value, dict):
        return {name: _substituted(item, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_substituted(item, (*key, index)) for index, item in enumerate(value)]

    if isinstance(value, float):
        return float(value)  # The parser has a kind of its own, which msgspec does not take.

    def lookup(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if not match[2].isidentifier():
            raise BadSetting(key, "write a variable as ${NAME}, with no default, or $${ for the text itself")
        if not os.environ.get(match[2]):
            raise BadSetting(key, f"the environment variable {match[2]} is not set; export it before starting Sova")
        return os.environ[match[2]]

    return VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def _line(document: Any, key: Key) -> int:
    """The line of the key, or of as much of it as the file spells out."""
    line = 0
    for step in key:
        try:
            line, document = document.lc.key(step)[0], document[step]
        except (AttributeError, LookupError, TypeError):
            break
    return line + 1

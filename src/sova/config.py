"""`sova.yaml`: the node's own settings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import field

from sova import formats, settings_file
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
from sova.model.ids import derived_id
from sova.model.settings import BadSetting, Checks, Duration, Settings, Size, check_name, suggest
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


class GrpcListen(Address):
    """An address, or false for none."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        return cls("", 0) if str(value).lower() == "false" else super().parse(value)


class Config(Settings, frozen=True, kw_only=True):
    listen: Address = Address("127.0.0.1", 8700)
    """The HTTP address. `--listen` overrides it."""
    grpc: GrpcListen | None = None
    """The gRPC address, or `false` for none. By default, the port after `listen`."""
    public_url: HttpUrl | None = None
    """The base of every address in a card. By default, the request's `Host`."""
    public_grpc: Address | None = None
    """The gRPC `host:port` for cards. With `public_url` set, gRPC is advertised only if this is too."""
    tls: ServerTls | None = None
    """The listener's `cert` and `key`, and the authorities of its clients."""
    mqtt: MqttSettings | None = None
    """A broker through which Sova serves and calls agents."""
    coap: CoapSettings | None = None
    """Serves agents over CoAP."""
    slim: SlimSettings | None = None
    """A SLIM network that Sova joins or runs."""
    store: str = ""
    """A PostgreSQL URL, which needs the extra `postgresql`. By default, SQLite in the data folder."""
    retention: Duration = Duration(30 * 86400)
    """How long finished tasks are kept."""
    retry_window: Duration = Duration(86400)
    """How long a repeated message gives its first task. After that, and once the task has finished, it runs again. It
    holds past `retention`, at about 250 bytes a message."""
    drain: Duration = Duration(60)
    """How long calls may go on after SIGTERM."""
    drain_notice: Duration = Duration(5)
    """How long a stopping node of a cluster is unready and still serves, so that load balancers notice."""
    anonymous: bool = False
    """Lets anyone call without a key, as one shared owner."""
    access_log: bool = True
    """Writes a JSON line for each request."""
    tracing: TracingSettings | None = None
    """An OTLP collector's URL, or more settings."""
    egress: EgressSettings = EgressSettings()
    """Where Sova may connect when an address comes from a caller or a description, and not from the operator."""
    search: SearchSettings = field(default_factory=SearchSettings)
    """How agents are found by need."""
    agents: dict[str, AgentSettings] = {}
    """The agents to serve, by name: a URL, a list of replicas, or more settings."""
    notify: NotifySettings | None = None
    """A webhook through which questions and failures reach a person, for agents that have none of their own."""
    callers: dict[str, CallerSettings] = {}
    """Who may call, by name."""
    sources: dict[str, SourceSettings] = {}
    """Where agents are discovered, by name."""
    publish: dict[str, Any] = {}
    """How agents are announced, by mechanism. `false` turns one off."""
    peers: dict[str, PeerSettings] = {}
    """Other gateways, whose agents are called as NAME@PEER."""
    rules: dict[str, Rule] = {}
    """Conditions in CEL that allow or deny calls, by name."""
    grants: GrantSettings = GrantSettings()
    """The tokens with which an agent calls onward for its caller."""
    identity: IdentitySettings = IdentitySettings()
    """The token issuers and DIDs that Sova believes."""
    trust: TrustSettings = TrustSettings()
    """Roots that vouch for descriptions, and how outside agents are accepted."""
    guards: GuardsSettings = GuardsSettings()
    """Checks of messages, results and descriptions, in the order in which they run."""
    conduct: ConductSettings = ConductSettings()
    """Reputation, baselines and quarantine."""
    audit: AuditSettings = AuditSettings()
    """The log of decisions and changes."""
    files: FilesSettings = FilesSettings()
    """Limits and storage for large files."""
    slices: dict[str, SliceSettings] = {}
    """Shares of each agent's seats and of the gateway, by name."""
    topics: TopicSettings = TopicSettings()
    """Retention, subscribers and bridges for published events."""
    infrastructure: dict[str, Service] = {}
    """Network services that slices may use, by name."""
    systems: dict[str, SystemSettings] = {}
    """Roles and intents for Sova to meet, by name."""
    memory: Size | None = None
    """Memory for tasks at work and in queues. By default, half of what the machine or the container has."""

    @classmethod
    def check_parts(cls, parts: Mapping[str, Any]) -> None:
        with Checks() as checks:
            with checks.one("store"):
                if parts.get("store") and not re.match(r"postgres(ql)?(\+psycopg)?://", parts["store"]):
                    raise ValueError("expected postgresql://user:password@host/database; leave it out for SQLite")
            with checks.one("public_url"):
                if re.search("[?#]", parts.get("public_url", "")):
                    raise ValueError("paths are added to it, so remove the part from ? or #")
            for group in ("agents", "callers", "slices", "infrastructure", "sources", "peers"):
                for name, entry in parts.get(group, {}).items():
                    with checks.one(group, name):
                        check_name(name)
                        if group == "agents":
                            _check_agent(entry)
            with checks.one("publish"):
                read_publishing(parts.get("publish", {}))

    def __post_init__(self) -> None:
        """How the settings fit together."""
        with Checks() as checks:
            with checks.one("listen"):
                if self.grpc is None and self.listen.port == 65535:
                    raise ValueError("gRPC needs the next port; choose a lower one, or set `grpc`")
            with checks.one():
                check_peers(self.peers)
            with checks.one():
                check_deployments({name: it.kubernetes for name, it in self.agents.items() if it.kubernetes})
            with checks.one("slices"):
                check_reservations(self.slices)
                check_uses(self.slices, self.infrastructure)
            with checks.one("infrastructure"):
                for name in self.agents.keys() & self.infrastructure.keys():
                    raise BadSetting((name,), "an agent has that name; choose another")
            with checks.one():
                check_systems(self.systems, self.slices, self.outset.names)
            with checks.one("topics"):
                self.topics.check(self.callers, has_broker=self.mqtt is not None)
            self._check_callers(checks)

    def _check_callers(self, checks: Checks) -> None:
        with checks.one():
            self.identity.check_callers(self.callers, self.tls)
        with checks.one():
            check_devices(self.callers, self.coap)
            protected = ((name, it.replicas, it.auth.oscore) for name, it in self.agents.items())
            check_contexts(self.callers, ((name, url, it) for name, urls, it in protected if it for url in urls))
        with checks.one("mqtt", "caller"):
            if self.mqtt and (name := self.mqtt.caller) and (name not in self.callers or self.callers[name].admin):
                raise ValueError("name an entry in `callers` that is not an admin")
        with checks.one("slim"):
            if self.slim:
                self.slim.check(self.callers, self.identity.issuers)
        holders: dict[str, str] = {}
        for name, caller in self.callers.items():
            with checks.one("callers", name):
                if caller.slice not in self.slices and caller.slice not in ("", DEFAULT_SLICE):
                    advice = suggest(caller.slice, [*self.slices, DEFAULT_SLICE])
                    raise BadSetting(("slice",), f"`slices` has no such slice; {advice}")
                if caller.key and (holder := holders.setdefault(caller.key.strip(), name)) != name:
                    raise BadSetting(("key",), f"{holder!r} has the same key; give each its own")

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


def _check_agent(agent: AgentSettings) -> None:
    check_options(agent)
    if agent.ttl:
        raise BadSetting(("ttl",), "an agent lasts as long as it is named here; remove `ttl`")
    try:
        count = 1 if agent.description is None else len(formats.read(bytes(agent.description)))
    except formats.Unusable as error:
        raise BadSetting(("description",), str(error)) from None
    if count > 1:
        problem = f"this describes {count} agents; name one, or add them all with `sova add FILE`"
        raise BadSetting(("description",), problem)


def load(path: Path) -> Config:
    """Raises ConfigError, which names the file, and each mistake's line, key and likely fix."""
    return settings_file.load(Config.read, path)

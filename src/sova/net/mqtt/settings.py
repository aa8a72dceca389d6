"""Where a broker is, and who Sova is there."""

import re
from importlib.util import find_spec
from typing import Any, Self

from yarl import URL

from sova.model.settings import BadSetting, Duration, Settings
from sova.net.address import Address, is_loopback
from sova.net.mqtt.message import is_text
from sova.net.tls import ClientTls

ID = re.compile(r"[A-Za-z0-9_.-]{1,128}")
"""Of an organisation, a unit, an agent or a pool."""
PORTS = {"mqtt": 1883, "mqtts": 8883}
MISSING = "MQTT needs an extra; install it with `pip install 'sova-gateway[mqtt]'`"


def is_installed() -> bool:
    return find_spec("paho") is not None


class BrokerUrl(str):
    """Always with its port, so that two for one broker are equal."""

    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            url = URL(str(value).strip())
        except ValueError:
            url = URL()
        if url.user or url.password:
            raise ValueError("a URL must not hold a user or password; give `username` and `password`")
        if url.scheme not in PORTS or not url.raw_host or url.raw_path_qs not in ("", "/") or url.fragment:
            raise ValueError("expected a broker's URL, like mqtt://127.0.0.1:1883 or mqtts://broker.example.com")
        return cls.of(url)

    @classmethod
    def of(cls, url: URL) -> Self:
        return cls(f"{url.scheme}://{Address(url.raw_host or '', url.explicit_port or PORTS[url.scheme])}")

    @property
    def address(self) -> Address:
        return Address.parse(self.partition("://")[2])

    @property
    def encrypted(self) -> bool:
        return self.startswith("mqtts:")

    @property
    def confidential(self) -> bool:
        return self.encrypted or is_loopback(self.address.host)


class Login(Settings, frozen=True, kw_only=True):
    url: BrokerUrl
    """The broker, like mqtts://broker.example.com. Keys cross it, so use TLS beyond loopback."""
    username: str = ""
    """The name with which Sova logs in at the broker."""
    password: str = ""
    """The password with which Sova logs in at the broker."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities; `cert` and `key` for a client certificate."""

    def __post_init__(self) -> None:
        if self.tls and not self.url.encrypted:
            raise BadSetting(("tls",), "this is for a URL that starts with mqtts://")
        if self.password and not self.username:
            raise BadSetting(("password",), "give a `username` too")
        if not is_text(self.username):
            raise BadSetting(("username",), "a name cannot hold control characters")


class MqttSettings(Login, frozen=True, kw_only=True):
    """The broker on which Sova serves."""

    org: str = "default"
    """The organisation in Sova's topics. Each agent answers at `$a2a/v1/request/{org}/{unit}/{name}`."""
    unit: str = "sova"
    """The unit in Sova's topics. Give each Sova on a broker its own."""
    id: str = "gateway"
    """Sova's own id. Its session at the broker is called `{org}/{unit}/{id}`."""
    session: Duration = Duration(86400)
    """How long the broker keeps messages for a Sova that is away."""
    caller: str = ""
    """The entry in `callers` that a message with no credential comes from."""
    cards: tuple[str, ...] = ()
    """The agents, besides the public ones, whose descriptions everyone on the broker may read. `*` for all."""
    pools: dict[str, str] = {}
    """For each pool that Sova joins, the agent that serves it."""
    share_pools: bool = True
    """False makes Sova each pool's only member, for a broker that cannot share a topic which begins with `$`."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    def __post_init__(self) -> None:
        super().__post_init__()
        ids: dict[tuple[str, ...], str] = {(it,): getattr(self, it) for it in ("org", "unit", "id")}
        for pool, agent in self.pools.items():
            ids["pools", pool] = agent if ID.fullmatch(pool) else pool
        for key, value in ids.items():
            if not ID.fullmatch(value):
                raise BadSetting(key, "use only letters, digits and . _ -")
        if not is_installed():
            raise ValueError(MISSING)

    @property
    def client_id(self) -> str:
        return f"{self.org}/{self.unit}/{self.id}"

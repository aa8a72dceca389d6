"""`slim:` in the config: where the SLIM node is, and who Sova is there."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Self

from yarl import URL

from sova.model.settings import BadSetting, Settings, check_name, within
from sova.net.address import Address, HttpUrl
from sova.net.tls import ClientTls, PemFile, ServerTls
from sova.security.callers import CallerSettings
from sova.security.filters import TopicFilter, check_topic
from sova.security.identity.settings import IssuerSettings

MIN_SECRET = 32
"""SLIM's own rule."""
_PART = re.compile(r"[A-Za-z0-9_.@-]{1,128}")


class SlimName(str):
    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        parts = str(value).split("/")
        if len(parts) != 3 or not all(map(_PART.fullmatch, parts)):
            raise ValueError("expected a SLIM name, like org/namespace/app, of letters, digits and . _ @ -")
        return cls(value)


class JwtSettings(Settings, frozen=True, kw_only=True):
    issuer: str
    """A name in `identity.issuers`, whose keys vouch for everyone on SLIM."""
    key: PemFile
    """The private key with which Sova signs its own tokens."""
    subject: str = "sova"
    """The subject of Sova's own tokens. Give each Sova in a network its own."""
    audience: str = "slim"
    """The audience of every token on SLIM. It must not be one that Sova takes over HTTP."""

    def __post_init__(self) -> None:
        for name in ("subject", "audience"):
            if not getattr(self, name):
                raise BadSetting((name,), "it cannot be empty")
        with within("key"):
            _ = self.algorithm

    @property
    def algorithm(self) -> str:
        from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        if b"-----BEGIN PRIVATE KEY-----" not in self.key.content:
            raise ValueError("expected an unencrypted PKCS #8 key, as `openssl genpkey` writes")
        match key := load_pem_private_key(self.key.content, None):
            case rsa.RSAPrivateKey():
                return "RS256"
            case ed25519.Ed25519PrivateKey():
                return "EdDSA"
            case ec.EllipticCurvePrivateKey() if key.curve.name in ("secp256r1", "secp384r1"):
                return f"ES{key.curve.key_size}"
        raise ValueError("SLIM signs only with RSA, P-256, P-384 and Ed25519 keys")


class ChannelSettings(Settings, frozen=True, kw_only=True):
    name: SlimName
    """The channel's SLIM name, like acme/ward/alarms."""
    take: str = ""
    """The topic to which its messages are published."""
    give: tuple[TopicFilter, ...] = ()
    """Filters for the events that are sent to it."""
    caller: str = ""
    """The entry in `callers` that reads what is given and, under a shared secret, publishes what is taken."""
    members: tuple[SlimName, ...] = ()
    """Sova opens the channel and invites these. With none, it waits to be invited."""

    def __post_init__(self) -> None:
        if not (self.take or self.give):
            raise ValueError("give a topic in `take`, or filters in `give`, or both")
        if self.take:
            with within("take"):
                check_topic(self.take)


class SlimSettings(Settings, frozen=True, kw_only=True):
    node: HttpUrl | None = None
    """The URL of a SLIM node to join."""
    tls: ClientTls | None = None
    """For an https:// `node`: `ca` in place of the system's authorities; `cert` and `key` for mutual TLS."""
    listen: Address | None = None
    """The address of a node that Sova runs itself, in place of `node`."""
    listen_tls: ServerTls | None = None
    """That node's `cert`, `key` and `client_ca`. Without `client_ca`, anyone who can reach it may route through it."""
    org: str = "default"
    """The first part of Sova's SLIM names."""
    namespace: str = "sova"
    """The second part of Sova's SLIM names. No other application may use it."""
    id: str = "gateway"
    """The last part of Sova's own name, at which any agent is called by `tenant`."""
    secret: str = ""
    """The secret that everyone in the network shows, of at least 32 characters."""
    jwt: JwtSettings | None = None
    """Tokens in place of a shared `secret`."""
    caller: str = ""
    """The entry in `callers` that a holder of the secret is, if it shows no key."""
    agents: tuple[str, ...] = ("*",)
    """The agents that have a SLIM name of their own. `*` stands for those that are configured, or were added by URL."""
    allow: tuple[str, ...] = ()
    """The SLIM names that Sova calls on a description's word alone. One may end in `*`."""
    channels: dict[str, ChannelSettings] = {}
    """Group channels that are joined to topics, by name."""

    def __post_init__(self) -> None:
        if find_spec("slim_bindings") is None:
            raise ValueError("SLIM needs an extra: in Sova's folder, pip install '.[slim]'")
        self._check_place()
        for name in ("org", "namespace", "id"):
            if not _PART.fullmatch(getattr(self, name)):
                raise BadSetting((name,), "use only letters, digits and . _ @ -")
        if bool(self.secret) == bool(self.jwt):
            raise ValueError("give either a shared `secret` or `jwt`")
        if self.secret and len(self.secret) < MIN_SECRET:
            raise BadSetting(("secret",), f"use at least {MIN_SECRET} characters")
        if self.jwt and self.caller:
            raise BadSetting(("caller",), "this is for a shared `secret`; a token names its own caller")
        holders: dict[str, str] = {}
        for name, it in self.channels.items():
            with within("channels", name):
                check_name(name)
                if (first := holders.setdefault(it.name, name)) != name:
                    raise BadSetting(("name",), f"{first!r} is the same channel; join the two")
                if not it.caller and (it.give or self.secret):
                    raise BadSetting(("caller",), "name the entry in `callers` as whom events cross")

    def _check_place(self) -> None:
        if bool(self.node) == bool(self.listen):
            raise ValueError("give either `node`, the URL of one to join, or `listen`, to run one")
        if self.node and URL(self.node).raw_path_qs not in ("", "/"):
            raise BadSetting(("node",), "expected only a host and a port, like http://127.0.0.1:46357")
        if self.tls and not (self.node and self.node.startswith("https:")):
            raise BadSetting(("tls",), "this is for a `node` that starts with https://")
        if self.listen and not self.listen.port:
            raise BadSetting(("listen",), "name a port, such as SLIM's usual 46357")
        if self.listen_tls and (not self.listen or self.listen_tls.trust_domains):
            raise BadSetting(("listen_tls",), "this is for `listen`, and takes `cert`, `key` and `client_ca`")

    def check(self, callers: Mapping[str, CallerSettings], issuers: Mapping[str, IssuerSettings]) -> None:
        """Against the rest of the config. Raises BadSetting."""
        named: dict[tuple[str, ...], str] = {
            ("caller",): self.caller,
            **{("channels", key, "caller"): it.caller for key, it in self.channels.items()},
        }
        for path, name in named.items():
            if name and (name not in callers or callers[name].admin):
                raise BadSetting(path, "name an entry in `callers` that is not an admin")
        if self.jwt and self.jwt.issuer not in issuers:
            raise BadSetting(("jwt", "issuer"), "`identity.issuers` has no such name; add it there")
        if self.jwt and self.jwt.audience in issuers[self.jwt.issuer].audience:
            problem = (
                "nodes and peers see SLIM's tokens, and could use them over HTTP; choose one that is not the issuer's"
            )
            raise BadSetting(("jwt", "audience"), problem)

    def name_of(self, app: str) -> SlimName:
        return SlimName(f"{self.org}/{self.namespace}/{app}")

    def reserves(self, app: str) -> bool:
        return app in (self.id, f"{self.id}.topics")

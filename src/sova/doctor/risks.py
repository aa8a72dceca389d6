"""Settings that work, and that an operator may come to regret. No I/O."""

import ipaddress
import re
from collections.abc import Iterator, Sequence

from yarl import URL

from sova.config import Config
from sova.doctor.findings import Finding, warning
from sova.doctor.tree import Leaf
from sova.net.address import is_loopback
from sova.security.callers import MIN_KEY_LENGTH

GOOD_KEY = 20
"""Characters. As hexadecimal digits, they are 80 bits."""
EVERYWHERE = ("0.0.0.0", "::")
_METADATA = ipaddress.ip_address("169.254.169.254")
_NAMED_SO = re.compile("auth|key|token|secret|password", re.IGNORECASE)
_SECRETS = ("bearer", "password", "secret", "secret_key", "client_secret", "token")


def risks(config: Config) -> Iterator[Finding]:
    for check in (_exposure, _callers, _egress, _credentials_in_the_clear, _leniency):
        yield from check(config)


def is_plain(url: str) -> bool:
    """Whether what is sent there can be read on the network."""
    return URL(url).scheme in ("http", "ws", "mqtt") and not is_loopback(URL(url).host or "")


def secrets_in(text: str, leaves: Sequence[Leaf]) -> list[str]:
    """The keys of the secrets that the file spells out."""
    return [it.key for it in leaves if len(word := _secret_of(it)) >= MIN_KEY_LENGTH and word in text]


def _secret_of(leaf: Leaf) -> str:
    name, holder = leaf.path[-1], leaf.path[-2:-1]
    if leaf.key == "store":
        return "".join(re.findall(r"://[^:/@]*:([^@]*)@", leaf.value))
    is_key = name == "key" and leaf.path[0] in ("callers", "peers")
    is_secret = is_key or name in _SECRETS or (holder in (("headers",), ("env",)) and _NAMED_SO.search(name))
    return leaf.value if is_secret and isinstance(leaf.value, str) else ""


def _exposure(config: Config) -> Iterator[Finding]:
    outward, public = not is_loopback(config.listen.host), URL(config.public_url or "")
    if outward and not config.tls and public.scheme != "https":
        remedy = "set `tls`, or put a proxy that has TLS in front and give its address as `public_url`"
        yield warning("callers' keys cross the network as plain text", remedy, subject="listen")
    elif config.public_url and is_plain(config.public_url):
        remedy = "write https://, if TLS ends at Sova or at a proxy"
        yield warning("cards send callers, and their keys, to plain HTTP", remedy, subject="public_url")
    if public.host in EVERYWHERE or (outward and is_loopback(public.host or "")):
        text = f"cards name {public.host}, so a caller on another machine would call itself"
        yield warning(text, "write the address that callers use", subject="public_url")
    if public.path.rstrip("/").endswith("/agents"):
        text = "it ends in /agents, so cards name /agents/agents/NAME"
        yield warning(text, "remove /agents, unless a proxy takes it off", subject="public_url")
    if config.anonymous and (outward or config.public_url):
        text = "anyone who can reach Sova may call agents, and such callers share their tasks"
        yield warning(text, "remove it, and issue keys with `sova keys create`", subject="anonymous")
    if config.files.anonymous and (outward or config.public_url):
        yield warning("anyone who can reach Sova may store files", "remove it", subject="files.anonymous")
    if config.coap and config.coap.unprotected and not is_loopback(config.coap.listen.host):
        text = f"anyone who can reach its port is taken for {config.coap.unprotected!r}"
        yield warning(text, "remove it, and give each device an `oscore` secret", subject="coap.unprotected")


def _callers(config: Config) -> Iterator[Finding]:
    for name, it in config.callers.items():
        if it.key and len(it.key.strip()) < GOOD_KEY:
            remedy = "`openssl rand -hex 24` makes a good one"
            yield warning("the key is short enough to be guessed", remedy, subject=f"callers.{name}.key")
        if it.admin and it.subject == "*" and not it.claims:
            text = f"everyone who has a token from {it.issuer!r} is an admin"
            yield warning(text, "name a `subject`, or require `claims`", subject=f"callers.{name}")


def _egress(config: Config) -> Iterator[Finding]:
    for block in config.egress.allow:
        if _METADATA in block.network:
            text = f"{block.network} lets a webhook or a card send Sova to a cloud's metadata service"
            yield warning(text, "allow only the ranges where agents and webhooks are", subject="egress.allow")


def _credentials_in_the_clear(config: Config) -> Iterator[Finding]:
    places: dict[str, Sequence[str]] = {
        **{f"agents.{name}": it.replicas for name, it in config.agents.items() if it.has_credential and not it.start},
        **{f"peers.{name}": [it.url] for name, it in config.peers.items()},
        "mqtt": [config.mqtt.url] if config.mqtt and config.mqtt.password else [],
        "tracing": [config.tracing.url] if config.tracing and config.tracing.headers else [],
    }
    for key, urls in places.items():
        if any(map(is_plain, urls)):
            yield warning("its credential crosses the network as plain text", "reach it over TLS", subject=key)
    for name, issuer in config.identity.issuers.items():
        if is_plain(issuer.jwks or issuer.url):
            text = "its keys come over plain HTTP, so anyone on the way can forge its tokens"
            yield warning(text, "reach it over https", subject=f"identity.issuers.{name}")


def _leniency(config: Config) -> Iterator[Finding]:
    for guard in config.guards:
        if guard.settings.fail == "open" and guard.settings.action == "block":
            text = "content that it cannot check gets through"
            yield warning(text, "remove `fail: open`, unless that is meant", subject=f"guards.{guard.name}")
    for name, source in config.sources.items():
        if source.accept and source.target.kind == "local":
            text = "anyone on the local network can announce an agent that callers are then sent to"
            yield warning(text, "remove `accept`, and accept each with `sova trust`", subject=f"sources.{name}")

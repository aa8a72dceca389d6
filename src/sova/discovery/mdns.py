"""Agents on the local link, by mDNS and DNS-SD. Anyone there can announce anything, so it proves nothing."""

import asyncio
import importlib.util
import ipaddress
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from yarl import URL

from sova.discovery import mechanism
from sova.discovery.crawler import Crawler
from sova.discovery.dns.following import Watch, reachable
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.target import Target
from sova.discovery.window import Window
from sova.model.description import Description, Interface
from sova.model.errors import ConfigError, SovaError, Unreachable
from sova.model.ids import digest
from sova.model.settings import Duration, Settings
from sova.net.address import Address, HttpUrl

if TYPE_CHECKING:
    from zeroconf import ServiceInfo, Zeroconf

log = logging.getLogger(__name__)

A2A, AGENTS, DIRECTORY, THINGS = "_a2a._tcp.local.", "_agents._tcp.local.", "_ad._tcp.local.", "_wot._tcp.local."
TYPES = (A2A, AGENTS, "_agent._tcp.local.", DIRECTORY, THINGS)
CARD = "/.well-known/agent-card.json"
MAX_HEARD = 1000
MAX_ANNOUNCED = 100
"""Every host on the link has to hear them."""
RESOLVE_TIMEOUT = 1.5
RETRY = 10.0


def _require_extra() -> None:
    if importlib.util.find_spec("zeroconf") is None:
        raise ConfigError("mDNS needs an extra: in Sova's folder, pip install '.[mdns]'")


class OwnAddress(str):
    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls(ipaddress.IPv4Address(str(value)))
        except ValueError:
            raise ValueError("expected one of this machine's IPv4 addresses, like 192.168.1.20") from None


class Browsing(Settings, frozen=True, kw_only=True):
    interfaces: tuple[OwnAddress, ...] = ()
    """This machine's IPv4 addresses on the links to listen to. By default, all."""
    wait: Duration = Duration(2)
    """How long to listen for answers. A responder that has just spoken is silent for a second."""


class Announcing(Settings, frozen=True, kw_only=True):
    interfaces: tuple[OwnAddress, ...] = ()
    """This machine's IPv4 addresses on the links to announce on. By default, those at which Sova listens."""

    def __post_init__(self) -> None:
        try:
            _require_extra()
        except ConfigError as error:
            raise ValueError(str(error)) from None


@asynccontextmanager
async def _link(interfaces: tuple[str, ...]) -> AsyncIterator["Zeroconf"]:
    """Says goodbye for whatever is still announced when it closes."""
    _require_extra()
    from zeroconf import InterfaceChoice
    from zeroconf.asyncio import AsyncZeroconf

    try:
        link = AsyncZeroconf(list(interfaces) or InterfaceChoice.All)
    except (OSError, RuntimeError) as error:
        raise Unreachable(f"cannot use multicast on this machine: {error}") from None
    async with link:
        await link.zeroconf.async_wait_for_start()
        if not link.zeroconf.engine.senders:
            raise Unreachable("no interface can send multicast; check `interfaces`")
        yield link.zeroconf


@asynccontextmanager
async def _browsing(options: Browsing, hear: Callable[[str, str, bool], object]) -> AsyncIterator["Zeroconf"]:
    """`hear` is given each service's type and name, and whether it is still there."""
    async with _link(options.interfaces) as link:
        from zeroconf import ServiceStateChange
        from zeroconf.asyncio import AsyncServiceBrowser

        def handle(zeroconf: object, service_type: str, name: str, state_change: ServiceStateChange) -> None:
            hear(service_type, name, state_change is not ServiceStateChange.Removed)

        async with AsyncServiceBrowser(link, list(TYPES), [handle]):
            yield link


def _is_elsewhere(address: str) -> bool:
    """A loopback address would mean this machine, and a URL cannot say which link an IPv6 link-local one is on."""
    it = ipaddress.ip_address(address)
    it = getattr(it, "ipv4_mapped", None) or it
    return not (it.is_loopback or it.is_unspecified or (it.version == 6 and it.is_link_local))


def _url(origin: str, path: str) -> str:
    """Empty unless it is a path on the announced host."""
    with suppress(ValueError):
        return str(URL(HttpUrl.parse(origin + path))) if path.startswith("/") else ""
    return ""


def told(kind: str, name: str, address: Address, text: Mapping[str, str]) -> Sighting | Lead | None:
    """What an announcement leads to. Its keys vary, because no specification has settled them."""
    from sova.discovery.dns.aid import BINDINGS
    from sova.discovery.dns.finding import stand_in

    is_secure = kind == AGENTS or text.get("scheme") == "https" or text.get("tls") in ("1", "true")
    origin = f"{'https' if is_secure else 'http'}://{address}"
    if kind in (DIRECTORY, THINGS):
        path, via = ("/", "agent-directory") if kind == DIRECTORY else (text.get("td", "/.well-known/wot"), "document")
        url = _url(origin, path)
        return Lead(Target("url", url, via)) if url and via in mechanism.installed() else None
    protocol = "a2a" if kind == A2A else text.get("proto", "a2a").lower()
    path = text.get("card") or text.get("path") or (CARD if protocol == "a2a" else "/")
    if not (url := _url(origin, path)) or not protocol.isalnum():
        return None
    endpoint = url.partition("/.well-known/")[0]
    title = text.get("title") or name.removesuffix(f".{kind}")
    about = stand_in(Description(title, interfaces=[Interface(endpoint, protocol, BINDINGS.get(protocol, ""))]), name)
    return Lead(Target("url", _url(origin, text.get("desc-ref", "")) or url), about=about)


async def _resolved(link: "Zeroconf", kind: str, name: str) -> Sighting | Lead | None:
    from zeroconf import BadTypeInNameException, IPVersion
    from zeroconf.asyncio import AsyncServiceInfo

    with suppress(BadTypeInNameException):
        info = AsyncServiceInfo(kind, name)
        if not await info.async_request(link, RESOLVE_TIMEOUT * 1000):
            raise Unreachable(f"{name!r} was announced, but did not say where it is")
        host = next(filter(_is_elsewhere, info.parsed_addresses(IPVersion.All)), None)
        text = {key.lower(): it or "" for key, it in info.decoded_properties.items()}
        return told(kind, name, Address(host, info.port), text) if host and info.port else None
    return None


class _Offer(NamedTuple):
    kind: str
    instance: str
    addresses: tuple[str, ...]
    text: tuple[tuple[str, str], ...]


def _addresses(window: Window, settings: Announcing) -> tuple[str, ...]:
    """Those of this machine at which the link reaches Sova."""
    import ifaddr

    host = window.site.listen.host
    own = [it.ip for adapter in ifaddr.get_adapters() for it in adapter.ips if isinstance(it.ip, str)]
    served = [it for it in own if _is_elsewhere(it) and host in (it, "0.0.0.0")]
    if not (chosen := tuple(sorted(it for it in served if it in (settings.interfaces or served)))):
        raise ConfigError("the link cannot reach Sova; set `listen` to 0.0.0.0 or one of this machine's IPv4 addresses")
    return chosen


async def _offers(window: Window, addresses: tuple[str, ...]) -> set[_Offer]:
    offers = set()
    for listing in await reachable(window, MAX_ANNOUNCED, "mDNS"):
        name = listing.record.name
        # A dot would end the label, which holds 63 bytes with the number that tells namesakes apart.
        instance = (
            name if len(name) < 56 and "." not in name else f"{name[:46].replace('.', '-')}-{digest(name).hex()[:8]}"
        )
        card = f"/agents/{name}{CARD}"
        offers.add(_Offer(A2A, instance, addresses, (("path", card), ("scheme", window.site.scheme))))
        if window.site.tls:
            text = ("txtvers", "1"), ("proto", "a2a"), ("path", f"/agents/{name}"), ("desc-ref", card)
            offers.add(_Offer(AGENTS, instance, addresses, text))
    return offers


class _Announcer:
    def __init__(self, link: "Zeroconf", window: Window) -> None:
        self._link, self._window = link, window
        self._announced: dict[_Offer, ServiceInfo] = {}

    async def show(self, offers: set[_Offer]) -> None:
        for act, some in (
            (self._withdraw, self._announced.keys() - offers),
            (self._add, offers - self._announced.keys()),
        ):
            async with asyncio.TaskGroup() as group:
                for offer in some:
                    group.create_task(act(offer))

    async def _add(self, offer: _Offer) -> None:
        from zeroconf import Error, ServiceInfo

        site = self._window.site
        info = ServiceInfo(
            offer.kind,
            f"{offer.instance}.{offer.kind}",
            site.listen.port,
            properties=dict(offer.text),
            server=f"sova-{site.vault.key_for('mdns').hex()[:8]}.local.",
            parsed_addresses=list(offer.addresses),
        )
        try:
            broadcast = await self._link.async_register_service(info, allow_name_change=True)
        except Error as error:
            log.warning("cannot announce %r by mDNS, and will try again: %r", offer.instance, error)
        else:
            self._announced[offer] = info
            await broadcast

    async def _withdraw(self, offer: _Offer) -> None:
        await (await self._link.async_unregister_service(self._announced.pop(offer)))


async def _announce(window: Window, settings: Announcing) -> None:
    """Until this machine's addresses change."""
    addresses, watch = _addresses(window, settings), Watch(window)
    async with _link(addresses) as link:
        announcer = _Announcer(link, window)
        while addresses == _addresses(window, settings):
            await watch.mark()
            await announcer.show(await _offers(window, addresses))
            await watch.changed(6 * RETRY)


class Mdns(Mechanism):
    Finding = Browsing
    Publishing = Announcing

    def applies(self, target: Target) -> bool:
        return target.kind == "local"

    async def find(self, target: Target, crawler: Crawler, options: Browsing) -> AsyncGenerator[Sighting | Lead, None]:
        heard: dict[str, str] = {}

        def hear(kind: str, name: str, is_there: bool) -> None:
            if not is_there:
                heard.pop(name, None)
            elif len(heard) <= MAX_HEARD:
                heard[name] = kind

        async with _browsing(options, hear) as link:
            await asyncio.sleep(options.wait)
            asking = [_resolved(link, kind, name) for name, kind in sorted(heard.items())]
            results = await asyncio.gather(*asking, return_exceptions=True)
        for result in results:
            if isinstance(result, Sighting | Lead):
                yield result
        if failure := next((it for it in results if isinstance(it, BaseException)), None):
            raise failure
        if len(results) > MAX_HEARD:
            raise Unreachable(f"more than {MAX_HEARD:,} services are announced")

    async def changes(self, target: Target, crawler: Crawler, options: Browsing) -> AsyncGenerator[None, None]:
        news = asyncio.Event()
        async with _browsing(options, lambda *_: news.set()):
            while await news.wait():
                news.clear()
                yield

    async def publish(self, window: Window, settings: Announcing) -> None:
        reported = ""
        while True:
            try:
                await _announce(window, settings)
            except SovaError as error:
                if reported != (reported := str(error)):
                    log.warning("cannot announce agents by mDNS, and will try again: %s", error)
                await asyncio.sleep(RETRY)

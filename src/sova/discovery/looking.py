"""A source's settings, and one look at it. A node and `sova discover` look in the same way."""

import asyncio
import ipaddress
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import force_setattr
from yarl import URL

from sova.directory.discovered import Find
from sova.directory.settings import Auth
from sova.discovery import mechanism
from sova.discovery.crawler import Crawler
from sova.discovery.merging import Hand, Merged, Place, merge
from sova.discovery.survey import Findings, Limits, Survey
from sova.discovery.target import Target
from sova.model.settings import BadSetting, Duration, within
from sova.net.address import without_query
from sova.net.client import Route
from sova.net.tls import ClientTls
from sova.security.policy import Visibility
from sova.security.trust.provenance import Provenance, Sighted

MAX_SIGHTED = 12
"""Places that are kept for one agent."""


class SourceSettings(Limits, frozen=True, kw_only=True):
    target: Target
    """A domain, a URL, a file or folder, an image, `docker:`, `kubernetes:NAMESPACE`, or `local` for the local link."""
    via: str = ""
    """The one mechanism to try. By default, all that apply to the target."""
    options: dict[str, Any] = {}
    """The options of the mechanism in `via` or, with no `via`, a section of them under each mechanism's name."""
    every: Duration = Duration(900)
    """The time between looks. It is a minute at most after one that failed."""
    timeout: Duration = Duration(600)
    """The longest that one look may take. What was found by then counts."""
    auth: Auth = Auth()
    """`bearer` or `headers`, which are sent only to the target's own origin."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities, and `cert` and `key` for mutual TLS, at the target's own origin."""
    visibility: Visibility = "private"
    """The visibility of its agents, once they are accepted."""
    accept: bool = False
    """Accepts its agents, and their changes, with no review."""
    partner: bool = False
    """Calls the agents at the target's own origin with `auth` and `tls`, whatever the egress policy says. Set it only
    if nobody else can list agents there.
    """

    @classmethod
    def expand(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping) else {"target": value}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.auth.oauth:
            raise BadSetting(("auth", "oauth"), "a source takes only `bearer` or `headers`")
        if self.every < 1:
            raise BadSetting(("every",), "expected 1s or more")
        if self.partner and self.target.url is None:
            raise BadSetting(("partner",), "this is for a domain or a URL")
        if self.via:
            mechanism.require(self.via, "via")
        read = {}
        for name, given in ({self.via: self.options} if self.via else self.options).items():
            mechanism.require(name, "options", name)
            with within("options", *([] if self.via else [name])):
                read[name] = mechanism.load(name).Finding.read(given)
        force_setattr(self, "options", read)  # Now, while the files that they name are relative to the config.
        force_setattr(self, "target", self.target._replace(via=self.via))

    def route(self) -> Route:
        """Trusts the origin that the operator named. Only that is ever shown a credential."""
        if self.target.kind == "local":
            return Route(_is_on_link)
        named = self.target.url
        return Route(lambda url: named is not None and url.origin() == named.origin(), self.auth.as_headers(), self.tls)


def _is_on_link(url: URL) -> bool:
    """Loopback is on no link, and a cloud's metadata service has a link-local address."""
    import ifaddr

    try:
        address = ipaddress.IPv4Address(url.host)
    except ValueError:
        return False
    own = (it for adapter in ifaddr.get_adapters() for it in adapter.ips if isinstance(it.ip, str))
    links = (ipaddress.ip_network(f"{it.ip}/{it.network_prefix}", strict=False) for it in own)
    return not (address.is_loopback or address.is_link_local) and any(address in it for it in links)


class Look(NamedTuple):
    agents: list[tuple[Merged, Find]]
    findings: Findings


async def look(settings: SourceSettings, crawler: Crawler, on_large: Callable[[], None] = lambda: None) -> Look:
    survey = await asyncio.to_thread(Survey, crawler, settings, settings.options)  # It imports every mechanism.
    survey.on_large = on_large
    findings = await survey.run(settings.target)
    agents = await asyncio.to_thread(lambda: [(it, _find(it, findings)) for it in merge(findings.seen)])
    return Look(agents, findings)


def _find(agent: Merged, findings: Findings) -> Find:
    """The same for a source that has not changed, whichever of its answers came first."""
    places: dict[str, Sighted] = {}
    best, trail = agent.best.sighting.where, set[str]()
    for seen in agent.seen[: 4 * MAX_SIGHTED]:
        where = without_query(seen.sighting.where)
        known = places.get(where) or Sighted(where, (), sorted(seen.sighting.proofs))
        places[where] = Sighted(where, sorted({*known.mechanisms, *findings.mechanisms_of(seen)}), known.proofs)
        if seen.sighting.where == best:
            trail |= findings.steps_to(seen)
    first, *others = places.values()
    sighted = [first, *sorted(others, key=lambda it: it.where)][:MAX_SIGHTED]
    domain = Place.of(best).host if agent.hand is not Hand.HEARSAY else ""
    provenance = Provenance(proofs=sorted(agent.proofs), domain=domain, seen=sighted)
    return Find(agent.identity, agent.description, provenance, sorted(trail))

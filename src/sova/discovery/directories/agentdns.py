"""AgentDNS names, by the API of its authors' resolver. That gives no agent's address: calls go through its proxy."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from yarl import URL

from sova.directory.settings import Auth
from sova.discovery.crawler import Crawler
from sova.discovery.directories import asking
from sova.discovery.mechanism import Mechanism, Sighting
from sova.discovery.target import Target
from sova.formats import aidip
from sova.formats.reader import Node
from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.model.settings import Settings
from sova.net.address import HttpUrl

SCHEME = "agentdns://"


class Options(Settings, frozen=True, kw_only=True):
    resolver: HttpUrl | None = None
    """The URL of the AgentDNS resolver."""
    key: str = ""
    """A bearer token for resolving. Calls through the resolver's proxy do not show it."""

    def __post_init__(self) -> None:
        Auth(bearer=self.key)  # It must fit a header.


class AgentDns(Mechanism):
    Finding = Options

    def applies(self, target: Target) -> bool:
        return target.kind == "name" and target.text.startswith(SCHEME)

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        steps = target.text.removeprefix(SCHEME).split("/")
        if not (self.applies(target) and options.resolver and all(it.strip(".") for it in steps)):
            raise InvalidParams(f"give a name such as {SCHEME}org/category/name, and the option `resolver`")
        base, path = URL(options.resolver), "/".join(quote(it, safe="") for it in steps)
        credentials = Auth(bearer=options.key).as_headers()
        route = replace(crawler.route, trusts=lambda it: it.origin() == base.origin(), credentials=credentials)
        try:
            url = asking.beneath(base, f"/api/v1/discovery/resolve/{path}")
            page = await asking.ask(Crawler(crawler.client, route), url)
        except asking.Absent:
            return
        harvest = asking.Harvest(partial(_described, asking.beneath(base.with_query(None), f"/api/v1/proxy/{path}")))
        for sighting in await harvest.of(page, asking.items_of([page.json()])):
            yield sighting._replace(where=target.text)
        harvest.finish()


def _described(proxy: URL, resolved: Object) -> Object:
    """AIDIP's metadata is the nearest of the formats. A service that streams, or is not a POST, is only listed."""
    tool = Node(resolved)
    protocol = tool.text("protocol").lower() or "http"
    is_plain = tool.text("method").upper() in ("", "POST") and tool.text("http_mode") in ("", "sync")
    takes, gives = tool.text("input_description"), tool.text("output_description")
    agent = {
        "id": tool.text("agentdns_url"),
        "name": tool.required("name"),
        "description": tool.text("description"),
        "publisher": tool.text("organization"),
        "endpoint": str(proxy),
        "authentication": {"type": "bearer"},
        "operations": [{"name": aidip.INVOKE, "description": f"Takes: {takes}\nGives: {gives}"}],
        "x-sova-protocol": protocol if protocol != "http" or is_plain else "agentdns",
    }
    return aidip.callable_form(agent)

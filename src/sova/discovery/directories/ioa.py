"""The registry of an Internet of Agents server. Its agents chat through that server, so Sova lists them and no more."""

from collections.abc import AsyncGenerator
from functools import partial

from yarl import URL

from sova.discovery.crawler import Crawler
from sova.discovery.directories import asking
from sova.discovery.mechanism import Mechanism, Sighting
from sova.discovery.target import Target
from sova.formats.reader import Node
from sova.model.json import Object
from sova.model.settings import Settings


class Options(Settings, frozen=True, kw_only=True):
    capabilities: tuple[str, ...] = ()
    """What to search for. Without any, the registry is listed."""


class Ioa(Mechanism):
    Finding = Options
    steady = True

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        base, sought = asking.base_of(target), {"sender": "sova", "capabilities": options.capabilities}
        path, body = ("/retrieve_assistant", sought) if options.capabilities else ("/list_all_agents", {})
        page = await asking.ask(crawler, asking.beneath(base, path), body)
        harvest = asking.Harvest(partial(_registration, base.with_query(None)))
        for sighting in await harvest.of(page, asking.items_of(page.json())):
            yield sighting
        harvest.finish()


def _registration(server: URL, listed: Object) -> Object:
    """An Agent Directory's is the nearest of the formats. The fragment tells one server's agents apart."""
    agent = Node(listed)
    name = agent.required("name")
    return {
        "agent": name,
        "base": str(server.with_fragment(name)),
        "description": agent.text("desc"),
        "protocols": ["ioa"],
    }

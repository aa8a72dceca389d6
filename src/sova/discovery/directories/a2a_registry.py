"""The API of a2aregistry.org, which lists A2A cards."""

from collections.abc import AsyncGenerator
from typing import Any

from msgspec.structs import asdict

from sova.discovery.crawler import Crawler, Page
from sova.discovery.directories import asking
from sova.discovery.mechanism import Mechanism, Sighting, Unclear
from sova.discovery.target import Target
from sova.model.json import Object
from sova.model.settings import Settings

PAGE = 100

_HOSTS = ("a2aregistry.org", "www.a2aregistry.org")
_ITS_OWN = {
    *("id", "created_at", "updated_at", "hidden", "flag_count", "maintainer_notes", "status_notes", "wellKnownURI"),
    *("conformance", "conformance_errors", "task_conformance"),
    *("uptime_percentage", "avg_response_time_ms", "last_health_check", "is_healthy"),
}
"""What the registry adds to a card. Much of it changes with every check."""


class Options(Settings, frozen=True, kw_only=True):
    search: str = ""
    """Takes only the agents that the registry finds for this text."""
    skill: str = ""
    """Takes only the agents with this skill."""
    capability: str = ""
    """Takes only the agents with this A2A capability, like streaming."""
    author: str = ""
    """Takes only the agents of this author."""


class A2aRegistry(Mechanism):
    Finding = Options
    steady = True

    def applies(self, target: Target) -> bool:
        return target.url is not None and target.url.host in _HOSTS and not target.url.suffix

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        base, harvest = asking.base_of(target, "/api/agents", "/api"), asking.Harvest(_card)

        async def fetch(offset: int) -> Page:
            query = asdict(options) | {"limit": PAGE, "offset": offset}
            return await asking.ask(crawler, asking.beneath(base, "/api/agents", query))

        async for page, document in asking.pages(0, fetch, _next):
            for sighting in await harvest.of(page, asking.items_of(document, "agents")):
                yield sighting
        harvest.finish()


def _next(page: Page, document: Any) -> int | None:
    offset, total = document.get("offset"), document.get("total")
    if type(offset) is not int or type(total) is not int:
        raise Unclear("its answer does not say how many agents it has")
    reached = offset + len(document["agents"])
    if reached < total and not document["agents"]:
        raise Unclear(f"it lists {reached:,} of its {total:,} agents")
    return reached if reached < total else None


def _card(listed: Object) -> Object:
    return {key: it for key, it in listed.items() if key not in _ITS_OWN and it is not None}

"""AGNTCY's Agent Directory Service, by its HTTP routes. And public agents as records to push to one."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from yarl import URL

from sova import formats
from sova.discovery.crawler import Crawler, Page
from sova.discovery.directories import asking
from sova.discovery.directories.serving import Api, Ask, Reply, Route, added_at
from sova.discovery.mechanism import Sighting, Unclear
from sova.discovery.target import Target
from sova.formats import oasf
from sova.formats.writing import present
from sova.model.json import Object
from sova.model.settings import Settings

PAGE = 100


async def _export(ask: Ask, name: str) -> Reply:
    """Dated by its entry, so that the CID changes only when the agent does."""
    listing = await ask.window.get(name)
    about = ask.window.offered(listing, ask.request.headers)
    about.created_at, about.facts = about.created_at or added_at(listing.record), None
    record = formats.named("oasf").write(about)
    return Reply(oasf.canonical(record), headers=[(b"etag", f'"{oasf.cid(record)}"'.encode())])


class Options(Settings, frozen=True, kw_only=True):
    query: str = ""
    """What to search for. Without it, the directory is listed."""
    filter: str = ""
    """A filter for the listing, as the service takes it: `field=value` clauses joined by AND."""

    def __post_init__(self) -> None:
        if self.query and self.filter:
            raise ValueError("give `query` or `filter`; the service takes no filter with a search")


class Ads(Api):
    Finding = Options
    routes = (Route("GET", "/oasf/([^/]+)", _export),)

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        """Each record is fetched whole, and believed only if it has the CID that it was listed by."""
        base, harvest = asking.base_of(target, "/v1/agents", "/v1"), asking.Harvest()

        async def fetch(token: str) -> Page:
            paging: dict[str, Any] = present({"pageSize": PAGE, "pageToken": token})
            if options.query:
                return await asking.ask(crawler, asking.beneath(base, "/v1/search"), paging | {"query": options.query})
            return await asking.ask(crawler, asking.beneath(base, "/v1/agents", paging | {"filter": options.filter}))

        async for _, document in asking.pages("", fetch, lambda _, it: asking.text_at(it, "nextPageToken")):
            # Protobuf's JSON may leave an empty list out.
            is_empty = type(document) is dict and document.keys() <= {"nextPageToken", "totalCount"}
            for entry in [] if is_empty else asking.items_of(document, "results"):
                try:
                    page, record = await _record(base, asking.text_at(entry, "identifier"), crawler)
                except (Unclear, formats.Unusable) as error:
                    harvest.skipped(error)
                    continue
                for sighting in await harvest.of(page, [record], ["digest"]):
                    yield sighting
        harvest.finish()


async def _record(base: URL, identifier: str, crawler: Crawler) -> tuple[Page, Object]:
    if not (cid := identifier.rpartition(":")[2]).isalnum() or not cid.isascii():
        raise Unclear("its identifier does not end in a CID")
    page = await asking.ask(crawler, asking.beneath(base, f"/v1/agents/{cid}/export", {"format": "oasf"}))
    if type(record := page.json()) is not dict or await asyncio.to_thread(oasf.cid, record) != cid:
        raise Unclear(f"the record is not the one that {cid[:80]} names")
    return page, record

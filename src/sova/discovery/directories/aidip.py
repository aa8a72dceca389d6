"""AIDIP (draft-cui-ai-agent-discovery-invocation), at `/aidip`: register, search, get and invoke."""

from collections.abc import AsyncGenerator
from typing import Annotated
from urllib.parse import parse_qs, quote

from msgspec import Meta, Struct

from sova import formats
from sova.directory.listings import Listing, absent
from sova.directory.search import Filter
from sova.directory.search.entry import MAX_LIMIT
from sova.discovery.crawler import Crawler
from sova.discovery.directories import asking, invoking, registering
from sova.discovery.directories.serving import Api, Ask, Reply, Route
from sova.discovery.documents.catalogs import MAX_TEXT
from sova.discovery.mechanism import Sighting, Unclear
from sova.discovery.target import Target
from sova.formats import aidip
from sova.formats.reader import Node, clipped
from sova.formats.writing import keyed, present
from sova.model.call import principal_of
from sova.model.errors import Forbidden, InvalidParams, SovaError, Unreachable
from sova.model.ids import digest, slug
from sova.model.json import Object
from sova.model.settings import NAME, BadSetting, Settings
from sova.protocols.chat.content import shaped

FORMAT = "aidip"
TOP = 10
_AGENT = "/aidip/agents/([^/]+)"


class _Filters(Struct, forbid_unknown_fields=True):
    capabilities: Annotated[list[str], Meta(max_length=32)] = []
    tags: list[str] = []
    supported_languages: list[str] = []
    supported_language: str = ""
    """As the draft's example has it."""


class _Search(Struct):
    query: str = ""
    filters: _Filters | None = None
    top: Annotated[int, Meta(ge=1, le=MAX_LIMIT)] = TOP


def _endpoint(ask: Ask, listing: Listing) -> str:
    return f"{ask.base}/aidip/agents/{listing.record.name}/invoke"


def _summary(ask: Ask, listing: Listing) -> Object:
    name, about = listing.record.name, listing.description
    told = {"name": clipped(about.name or name, 200), "description": clipped(about.description, MAX_TEXT)}
    capabilities = [clipped(it.id) for it in keyed(about.skills)[:20]]
    return {"id": name, **told, "endpoint": _endpoint(ask, listing), "capabilities": capabilities}


async def _search(ask: Ask) -> Reply:
    return await _found(ask, ask.shaped(_Search))


async def _filter(ask: Ask) -> Reply:
    given = parse_qs(ask.request.scope["query_string"].decode(errors="replace"))
    names = {"capabilities": "capabilities", "tags": "tags", "supported_languages": "language"}
    filters = {key: [it for text in given.get(name, ()) for it in text.split(",")] for key, name in names.items()}
    return await _found(ask, shaped({"filters": filters, "top": ask.number("top", TOP, 1)}, _Search, "the query"))


async def _found(ask: Ask, search: _Search) -> Reply:
    only = search.filters or _Filters()
    languages = {it.lower() for it in (*only.supported_languages, only.supported_language) if it}
    for depth in dict.fromkeys((search.top, MAX_LIMIT)):
        matches = (
            await ask.window.directory.listings.find(search.query, Filter(tags=only.tags), depth, ask.caller)
        ).matches
        found: list[Listing] = []
        for listing in (it for it, _ in matches if it.callable and _can(it, only.capabilities)):
            # An agent that names no language is not filtered by it.
            spoken = await _languages(ask, listing) if languages else []
            found += [listing] if not spoken or languages <= set(map(str.lower, spoken)) else []
            if len(found) == search.top:
                break
        if len(found) >= search.top or len(matches) < depth:
            break
    else:
        if not search.query.strip():
            raise InvalidParams(f"more than {MAX_LIMIT:,} agents would have to be checked; add a `query` or tags")
    return Reply([_summary(ask, it) for it in found])


def _can(listing: Listing, capabilities: list[str]) -> bool:
    """Those of an agent that was described in AIDIP are kept as tags."""
    about = listing.description
    return {*about.tags, *(it.id for it in about.skills)}.issuperset(capabilities)


async def _languages(ask: Ask, listing: Listing) -> list[str]:
    """Only the document of an agent that was described in AIDIP has them."""
    record = await ask.window.directory.registry.record(listing.record.name, whole=True)
    document = registering.document_of(record, FORMAT) if record and b"supported_languages" in record.original else None
    return Node(document or {}).texts("supported_languages")


async def _get(ask: Ask, identifier: str) -> Reply:
    name = identifier if NAME.fullmatch(identifier) else registering.name_for(identifier)
    if document := await registering.as_registered(ask, name, FORMAT):
        return Reply(document)
    if not (listing := await ask.window.get(name)).callable:
        raise absent(name)
    metadata = formats.named(FORMAT).write(invoking.offered(ask.window, listing, _endpoint(ask, listing)))
    return Reply(metadata | present({"supported_languages": await _languages(ask, listing)}))


class _Metadata(Struct):
    name: str
    endpoint: str
    id: str = ""


async def _register(ask: Ask) -> Reply:
    """An id that Sova assigns is the same for a retry."""
    given = ask.shaped(_Metadata)
    mark = digest(principal_of(ask.caller.owner), given.name, given.endpoint).hex()[:12]
    identifier = given.id or f"{slug(given.name)}-{mark}"
    name, document = registering.name_for(identifier), registering.checked(ask.document() | {"id": identifier}, FORMAT)
    _, is_new = await registering.register(ask, name, {"description": aidip.callable_form(document)})
    return Reply(document, 201 if is_new else 200)


async def _update(ask: Ask, identifier: str) -> Reply:
    if ask.shaped(_Metadata).id != identifier:
        raise InvalidParams("id: it must be the one in the path")
    record = await ask.window.directory.registry.record(name := registering.name_for(identifier))
    if record and not registering.is_own(ask, record):
        raise Forbidden("that agent is another's; only its registrant may update it")
    await registering.require_own(ask, name)
    return await _register(ask)


class Options(Settings, frozen=True, kw_only=True):
    query: str = ""
    """What to search for. Without it, the directory is asked for all its agents."""
    capabilities: tuple[str, ...] = ()
    """Takes only the agents with these capabilities."""
    tags: tuple[str, ...] = ()
    """Takes only the agents with these tags."""
    top: int = MAX_LIMIT
    """The most agents to ask for, since AIDIP has no pages."""

    def __post_init__(self) -> None:
        if self.top < 1:
            raise BadSetting(("top",), "expected 1 or more")


class Aidip(Api):
    Finding, Publishing = Options, registering.Registering
    routes = (
        Route("POST", "/aidip/agents/search", _search),
        Route("GET", "/aidip/agents", _filter),
        Route("GET", _AGENT, _get),
        Route("POST", f"{_AGENT}/invoke", invoking.invoke, "keyed"),
        registering.write("POST", "/aidip/agents", _register),
        registering.write("PUT", _AGENT, _update),
    )

    def refusal(self, error: SovaError, status: int) -> Reply:
        code = "InvalidInput" if status == 400 else error.reason.title().replace("_", "")
        return Reply({"error": {"code": code, "message": str(error)}}, status)

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        base, harvest = asking.base_of(target, "/agents/search", "/agents"), asking.Harvest(aidip.callable_form)
        filters = present({"capabilities": options.capabilities, "tags": options.tags})
        body = present({"query": options.query, "filters": filters, "top": options.top})
        summaries = asking.items_of((await asking.ask(crawler, asking.beneath(base, "/agents/search"), body)).json())
        for summary in summaries[: options.top]:
            try:
                url = asking.beneath(base, f"/agents/{quote(str(summary.get('id')), safe='')}")
                page = await asking.ask(crawler, url)
                for sighting in await harvest.of(page, asking.items_of([page.json()])):
                    yield sighting
            except Unclear as error:
                harvest.skipped(error)
        harvest.finish()
        if len(summaries) >= options.top and not options.query:
            raise Unreachable(f"it may have more than {options.top:,} agents, and AIDIP has no pages; raise `top`")

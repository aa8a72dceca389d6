"""The Agent Directory (draft-jimenez-agent-directory): lookup, and registration with a lifetime."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from sova import formats
from sova.background import paced
from sova.directory.listings import Listing, absent
from sova.discovery.crawler import Crawler, Page
from sova.discovery.directories import asking, registering
from sova.discovery.directories.serving import Api, Ask, Reply, Route, scan
from sova.discovery.documents.catalogs import MAX_TEXT
from sova.discovery.documents.links import fetched, is_site
from sova.discovery.documents.reading import resolved
from sova.discovery.mechanism import Sighting, Unclear
from sova.discovery.target import Target
from sova.formats.reader import clipped
from sova.formats.writing import keyed, present
from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.model.settings import NAME, Settings
from sova.protocols.chat.content import shaped

FORMAT = "agent-directory"
WELL_KNOWN = "/.well-known/ad"
MAX_COUNT = 100
LIFETIME, MIN_LIFETIME, MAX_LIFETIME = 86_400, 60, 604_800


async def _interfaces(ask: Ask) -> Reply:
    lookup = ask.url("/ad/l").raw_path + "{?agent,protocol,cap_name,cap_type,tag,page,count}"
    return Reply({"registration": ask.url("/ad/r").raw_path, "lookup": lookup, "max_count": MAX_COUNT})


def _href(ask: Ask, name: str) -> str:
    return ask.url(f"/ad/r/{name}").raw_path


def _registration(ask: Ask, listing: Listing) -> Object:
    """It has room for one address, which is A2A's unless the lookup asks for MCP."""
    name, about = listing.record.name, ask.window.offered(listing, ask.request.headers)
    protocol = "mcp" if ask.query.get("protocol") == "mcp" else "a2a"
    about.interfaces = [replace(it, version="") for it in about.interfaces if it.protocol == protocol]
    href = _href(ask, name) + ("?protocol=mcp" if protocol == "mcp" else "")
    return formats.named(FORMAT).write(about) | {"agent": name, "href": href}


def _fits(pattern: str | None, text: str) -> bool:
    return pattern is None or text == pattern or (pattern.endswith("*") and text.startswith(pattern[:-1]))


def _is_sought(ask: Ask, listing: Listing) -> bool:
    query = ask.query
    if not (listing.callable and _fits(query.get("agent"), listing.record.name)):
        return False
    if not query.keys() & {"cap_name", "cap_type", "tag"}:
        return True
    kind = "tool" if query.get("protocol") == "mcp" else "skill"
    return query.get("cap_type", kind) == kind and any(
        _fits(query.get("cap_name"), it.id) and ("tag" not in query or query["tag"] in it.tags)
        for it in keyed(listing.description.skills)
    )


async def _lookup(ask: Ask) -> Reply:
    """A `next` link also has `after`, so that following it costs the same however far in it is."""
    if any("*" in ask.query.get(it, "")[:-1] for it in ("agent", "cap_name")):
        raise InvalidParams("a * may come only at the end of `agent` or `cap_name`")
    page, count = ask.number("page", 0), min(ask.number("count", MAX_COUNT, 1), MAX_COUNT)
    if ask.query.get("protocol", "a2a") not in ("a2a", "mcp"):
        return Reply({"agents": []})
    after, sought = ask.after("after"), ask.query.get("agent", "*")
    if (start := sought.removesuffix("*")) and not NAME.fullmatch(start):
        return Reply({"agents": []})
    # `~` comes after every character of a name.
    first, last = start and f"{start[:-1]}{chr(ord(start[-1]) - 1)}~", sought.replace("*", "~")
    skip, wanted = 0 if after else page * count, partial(_is_sought, ask)
    found, resume = await scan(ask, count, wanted, after=after or first, skip=skip, last=last)
    links = [ask.next_link("/ad/l", page=page + 1, after=resume)] if resume else []
    return Reply({"agents": [_summary(_registration(ask, it)) async for it in paced(found)]}, headers=links)


def _summary(whole: Object) -> Object:
    capabilities = [{"name": it["name"], "type": it["type"]} for it in whole.get("capabilities", ())]
    told = {key: whole[key] for key in ("agent", "base", "protocols", "href")}
    return told | {"description": clipped(whole.get("description", ""), MAX_TEXT), "capabilities": capabilities}


async def _read(ask: Ask, name: str) -> Reply:
    if document := await registering.as_registered(ask, name, FORMAT):
        record = await ask.window.directory.registry.record(name)
        lifetime = present({"lt": record and record.ttl and int(record.ttl)})
        return Reply(document | lifetime | {"href": _href(ask, name)})
    if not (listing := await ask.window.get(name)).callable:
        raise absent(name)
    return Reply(_registration(ask, listing))


async def _put(ask: Ask, name: str, document: Object, lifetime: int) -> bool:
    """Whether it is new."""
    capabilities = shaped(document, _Body, "the registration").capabilities
    names = {it.name for it in capabilities}
    if len(names) < len(capabilities) or any("*" in it for it in names):
        raise InvalidParams("each capability needs a name of its own, with no * in it")
    lifetime = min(ask.number("lt", lifetime, MIN_LIFETIME), MAX_LIFETIME)
    description = registering.checked(document | {"agent": name}, FORMAT)
    return (await registering.register(ask, name, {"description": description, "ttl": lifetime}))[1]


class _Capability(Struct):
    name: str
    type: str


class _Body(Struct):
    base: str
    capabilities: list[_Capability] = []


async def _register(ask: Ask) -> Reply:
    if not registering.is_name(name := ask.query.get("agent", "")):
        raise InvalidParams("agent: give a name in the query, of up to 100 letters, digits and . _ -")
    is_new = await _put(ask, name, ask.document(), LIFETIME)
    return Reply(None, 201 if is_new else 200, [(b"location", _href(ask, name).encode())])


async def _refresh(ask: Ask, name: str) -> Reply:
    record = await registering.require_own(ask, name)
    if not (ask.body or "lt" in ask.query):
        await ask.window.directory.added.renew(name, ask.caller)
    else:
        document = registering.require_document(record, FORMAT) | (ask.document() if ask.body else {})
        await _put(ask, name, document, int(record.ttl or LIFETIME))
    return Reply(status=204)


class Options(Settings, frozen=True, kw_only=True):
    agent: str = ""
    """Takes only the agent of this name, which may end in *."""
    protocol: str = ""
    """Takes only the agents that speak this protocol, like mcp."""
    cap_name: str = ""
    """Takes only the agents with a capability of this name, which may end in *."""
    cap_type: str = ""
    """Takes only the agents with a capability of this type, like tool."""
    tag: str = ""
    """Takes only the agents with a capability that has this tag."""


class AgentDirectory(Api):
    Finding, Publishing = Options, registering.Registering
    routes = (
        Route("GET", WELL_KNOWN, _interfaces),
        Route("GET", "/ad/l", _lookup),
        Route("GET", "/ad/r/([^/]+)", _read),
        registering.write("POST", "/ad/r", _register),
        registering.write("POST", "/ad/r/([^/]+)", _refresh),
        registering.write("DELETE", "/ad/r/([^/]+)", registering.remove),
    )

    def applies(self, target: Target) -> bool:
        return is_site(target) or (target.url is not None and target.url.path.endswith(WELL_KNOWN))

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        front = await fetched(asking.beneath(asking.base_of(target, WELL_KNOWN), WELL_KNOWN), crawler)
        if front is None:
            if target.via:
                raise Unclear(f"it has no {WELL_KNOWN}")
            return
        lookup = resolved(front.url, asking.text_at(front.json(), "lookup").partition("{")[0])
        if front.status != 200 or lookup is None:
            raise Unclear(f"its {WELL_KNOWN} names no lookup")
        first, harvest = lookup.update_query(present(asdict(options))), asking.Harvest()
        async for page, document in asking.pages(first, partial(asking.ask, crawler), asking.linked):
            for summary in asking.items_of(document, "agents"):
                source, whole = await _whole(summary, page, crawler)
                for sighting in await harvest.of(source, [whole]):
                    yield sighting
        harvest.finish()


async def _whole(summary: Object, page: Page, crawler: Crawler) -> tuple[Page, Any]:
    """A summary has only the names of capabilities. It stands in if the registration is closed to Sova."""
    if summary.get("capabilities") and (url := resolved(page.url, asking.text_at(summary, "href"))):
        with suppress(Unclear):
            read = await asking.ask(crawler, url)
            if type(whole := read.json()) is dict:
                return read._replace(secure=read.secure and page.secure), whole
    return page, summary

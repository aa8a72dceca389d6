"""ANP's passive discovery: an agent asks to be indexed. ANP leaves the wire to each index, so this one is Sova's."""

from msgspec import Struct
from yarl import URL

from sova.directory.outside import MAX_DESCRIPTION_BYTES
from sova.discovery.crawler import Crawler
from sova.discovery.directories import registering
from sova.discovery.directories.serving import Api, Ask, Reply
from sova.model.errors import InvalidParams, Unreachable
from sova.model.ids import digest, slug
from sova.net.address import HttpUrl
from sova.net.client import Route


class _Asked(Struct, forbid_unknown_fields=True):
    url: str


def _url(text: str) -> URL:
    try:
        return URL(HttpUrl.parse(text)).with_fragment(None)
    except ValueError as error:
        raise InvalidParams(f"url: {error}") from None


def _name(url: URL) -> str:
    """Without the query, which may be a secret, in the part that can be read."""
    return f"{slug(f'{url.host} {url.path}')}-{digest(content=str(url).encode()).hex()[:12]}"


async def _index(ask: Ask) -> Reply:
    url = _url(ask.shaped(_Asked).url)
    try:
        page = await Crawler(ask.window.client, Route()).get(url, limit=MAX_DESCRIPTION_BYTES)
    except Unreachable as error:
        raise InvalidParams(f"url: it cannot be fetched: {error}") from None
    if page is None or type(document := page.json()) is not dict:
        raise InvalidParams("url: it has no JSON document that Sova may fetch")
    record, is_new = await registering.register(ask, _name(url), {"description": document})
    return Reply(registering.outcome(record), 201 if is_new else 200)


async def _forget(ask: Ask) -> Reply:
    return await registering.remove(ask, _name(_url(ask.query.get("url", ""))))


class AnpIndex(Api):
    Publishing = registering.Registering
    routes = (
        registering.write("POST", "/anp/index", _index, alone=True),
        registering.write("DELETE", "/anp/index", _forget),
    )

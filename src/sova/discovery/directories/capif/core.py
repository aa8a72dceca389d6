"""Sova as a CAPIF core for its public agents and for registrants, and an operator's core as a source."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct

from sova.background import paced
from sova.directory.listings import Listing
from sova.discovery.crawler import Crawler
from sova.discovery.directories import asking, invoking, registering
from sova.discovery.directories.capif.announcing import MAX_SERVICES, Announcer, Publishing, service
from sova.discovery.directories.serving import Api, Ask, Conflict, Reply, Route, scan
from sova.discovery.mechanism import Sighting
from sova.discovery.target import Target
from sova.discovery.window import Window
from sova.formats import capif
from sova.infrastructure.network.operator import segment
from sova.model.call import Standing, principal_of
from sova.model.errors import Forbidden, InvalidParams, NotFound
from sova.model.json import Object
from sova.model.settings import Settings
from sova.protocols.chat.content import shaped

FORMAT = "capif"
DISCOVER = "/service-apis/v1/allServiceAPIs"

_APIS = "/capif/published-apis/v1/([^/]+)/service-apis"
_API = f"{_APIS}/([^/]+)"
_UNKNOWN = ("req-api-prov-name", "api-supported-features", "ue-ip-addr", "service-kpis")


async def _discover(ask: Ask) -> Reply:
    query = ask.query
    if "api-invoker-id" not in query:
        raise InvalidParams("api-invoker-id: it is required; any text will do")
    if unknown := next((it for it in _UNKNOWN if it in query), None):
        raise InvalidParams(f"{unknown}: Sova does not know that of its agents; leave it out")
    common = {"api-version": capif.VERSION, "comm-type": capif.ASKED, "protocol": capif.PROTOCOL}
    common |= {"data-format": capif.DATA_FORMAT, "aef-id": ask.settings.aef}
    found = await _sought(ask) if all(query.get(name, it) == it for name, it in common.items()) else []
    services = await asyncio.to_thread(lambda: [service(ask.window, it, ask.base, ask.settings.aef) for it in found])
    return Reply({"serviceAPIDescriptions": services} if services else {})


async def _sought(ask: Ask) -> list[Listing]:
    def is_sought(it: Listing) -> bool:
        return it.callable and ask.query.get("api-cat") in (None, *it.description.tags[:1])

    if (name := ask.query.get("api-name")) is not None:
        with suppress(NotFound):
            return list(filter(is_sought, [await ask.window.get(name)]))
        return []
    found, more = await scan(ask, MAX_SERVICES, is_sought)
    if more:
        problem = f"there are too many services for one answer, which holds {MAX_SERVICES:,}"
        raise InvalidParams(f"{problem}; give `api-name`, or POST /ard/search")
    return found


class _Version(Struct, rename="camel"):
    api_version: str


class _Profile(Struct, rename="camel"):
    aef_id: str
    versions: Annotated[list[_Version], Meta(min_length=1)]


class _Service(Struct, rename="camel"):
    api_name: Annotated[str, Meta(min_length=1)]
    aef_profiles: list[_Profile] = []


def _require_apf(ask: Ask, apf: str) -> None:
    if apf != ask.caller.name and ask.caller.standing is not Standing.ADMIN:
        raise Forbidden(f"the apfId in the path must be your name as a caller, {ask.caller.name}")


async def _keep(ask: Ask, name: str, given: Object) -> Object:
    shaped(given, _Service, "the description")
    document = registering.checked(given | {"apiId": name}, FORMAT)
    await registering.register(ask, name, {"description": capif.callable_form(document)})
    return document


async def _publish(ask: Ask, apf: str) -> Reply:
    _require_apf(ask, apf)
    name = registering.name_for(ask.shaped(_Service).api_name)
    if await registering.own(ask, name):
        raise Conflict(f"you have published {name!r} already; PUT it to change it")
    location = ask.url(f"/capif/published-apis/v1/{segment(apf)}/service-apis/{name}")
    return Reply(await _keep(ask, name, ask.document()), 201, [(b"location", str(location).encode())])


async def _published(ask: Ask, apf: str) -> Reply:
    _require_apf(ask, apf)
    registry = ask.window.directory.registry
    names = [name for name, _, _ in await registry.entries.of(principal_of(ask.caller.owner))]
    own = (it for it in (await registry.records(names, whole=True)).values() if registering.is_own(ask, it))
    return Reply([it async for record in paced(own) if (it := registering.document_of(record, FORMAT))])


async def _get(ask: Ask, apf: str, name: str) -> Reply:
    _require_apf(ask, apf)
    return Reply(registering.require_document(await registering.require_own(ask, name), FORMAT))


async def _replace(ask: Ask, apf: str, name: str) -> Reply:
    await _get(ask, apf, name)
    return Reply(await _keep(ask, name, ask.document()))


async def _patch(ask: Ask, apf: str, name: str) -> Reply:
    return Reply(await _keep(ask, name, registering.patched((await _get(ask, apf, name)).document, ask.document())))


async def _withdraw(ask: Ask, apf: str, name: str) -> Reply:
    _require_apf(ask, apf)
    return await registering.remove(ask, name)


class Options(Settings, frozen=True, kw_only=True):
    invoker: str = "sova"
    """The id that the operator gave Sova when it was onboarded."""
    name: str = ""
    """Takes only the service API of this name."""
    category: str = ""
    """Takes only the service APIs of this category."""


class Capif(Api):
    Finding, Publishing = Options, Publishing
    routes = (
        Route("GET", f"/capif{DISCOVER}", _discover),
        Route("POST", f"/capif/agents/([^/]+)/{capif.VERSION}/([^/]+)", invoking.invoke, "keyed"),
        registering.write("POST", _APIS, _publish),
        registering.write("GET", _APIS, _published),
        registering.write("GET", _API, _get),
        registering.write("PUT", _API, _replace),
        registering.write("PATCH", _API, _patch),
        registering.write("DELETE", _API, _withdraw),
    )

    async def publish(self, window: Window, settings: Any) -> None:
        if settings.url:
            await Announcer(window, settings).run()

    async def find(self, target: Target, crawler: Crawler, options: Options) -> AsyncGenerator[Sighting, None]:
        base, harvest = asking.base_of(target, DISCOVER, "/service-apis/v1"), asking.Harvest(capif.callable_form)
        query = {"api-invoker-id": options.invoker, "api-name": options.name, "api-cat": options.category}
        page = await asking.ask(crawler, asking.beneath(base, DISCOVER, query))
        document = await asyncio.to_thread(page.json)
        for it in await harvest.of(page, [] if document == {} else asking.items_of(document, "serviceAPIDescriptions")):
            yield it
        harvest.finish()

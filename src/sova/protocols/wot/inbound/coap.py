"""An agent at `/agents/{name}/wot` on the CoAP listener."""

from functools import partial
from typing import Any

from msgspec import UNSET

from sova.model import errors, json
from sova.model.call import Caller
from sova.net.coap import bodies
from sova.net.coap.request import Answer, Code, Request
from sova.protocols.coap_routes import send_once
from sova.protocols.wot.inbound.places import thing_description
from sova.protocols.wot.inbound.service import Ask, Service
from sova.protocols.wot.wire.content import JSON, Content, content_format, media_type_of
from sova.telemetry import Access

QUIET_BEATS = 15
"""Heartbeats, which make 30 seconds. The listener repeats after 50."""


async def serve(service: Service, request: Request, caller: Caller, access: Access) -> Answer:
    _, access.agent, _, *path = request.path
    ask = Ask(caller, access.agent, access, request.query, send=partial(send_once, service.site, request))
    match request.method, *path:
        case (Code.GET,):
            return await _describe(service, request, ask)
        case Code.POST, "actions", str(name):
            form, invoked = request.wanted, await service.invoke(ask, name, _value(request))
            return _answer(Code.CHANGED, await invoked.output(), form)
        case Code.GET, "properties":
            return _answer(Code.CONTENT, await service.read_all(ask), request.wanted)
        case Code.GET, "properties", str(name):
            return _answer(Code.CONTENT, await service.read(ask, name), request.wanted)
        case Code.PUT, "properties", *names if len(names) < 2:
            await service.write(ask, {names[0]: _value(request)} if names else _value(request))
            return Answer(Code.CHANGED)
        case Code.GET, "properties" | "events" as kind, str(name), "observe":
            return await _observe(service, request, ask, kind, name)
    raise errors.NotFound("there is no such operation; GET /agents/NAME/wot has the forms")


async def _describe(service: Service, request: Request, ask: Ask) -> Answer:
    site, ask.access.operation = service.site, "description"
    agent = await site.exchange.agent(ask.caller, ask.agent)
    thing = thing_description(site, ask.agent, await site.exchange.describe(agent), agent.definition.source, {})
    form = bodies.JSON if request.accept == bodies.JSON else content_format("application/td+json")
    return Answer(Code.CONTENT, json.encode(thing), form)


async def _observe(service: Service, request: Request, ask: Ask, kind: str, name: str) -> Answer:
    """An empty notification is no news. The listener repeats the last one in time, so that must not be an event."""
    form = request.wanted
    if request.notify is None:
        await service.permitted(ask, kind, name)
        return _answer(Code.CONTENT, UNSET, form)
    with await service.listen(ask, kind, name) as tap:
        value, quiet = UNSET, 0
        while True:
            if value is not UNSET or quiet in (0, QUIET_BEATS):
                await request.notify(_answer(Code.CONTENT, value, form))
            value = await tap.next()
            quiet = quiet + 1 if value is UNSET else 0


def _value(request: Request) -> Any:
    return Content(request.body, JSON if request.format is None else media_type_of(request.format)).value()


def _answer(code: int, value: Any, form: int) -> Answer:
    return Answer(code, b"", form) if value is UNSET else Answer.of(code, value, form)

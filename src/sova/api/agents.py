"""`/api/agents`: any caller lists those that it may see, an admin adds and removes them, and some may register."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel

from sova import formats
from sova.api.context import Context
from sova.api.parameters import Admin, Anyone, Name
from sova.directory.agent import Availability
from sova.directory.judge import grounds_of
from sova.directory.listings import Listing
from sova.discovery.window import offered
from sova.model import json
from sova.model.call import Standing, principal_of
from sova.model.errors import Forbidden, NotFound, Unauthenticated, Unreachable
from sova.model.json import Object
from sova.net.client import Route
from sova.protocols.anp.inbound.places import agent_description
from sova.security import standing
from sova.store.records import AgentRecord, Source

router = APIRouter(tags=["agents"])

HURRY = 0.15
"""Seconds."""

Given = Annotated[
    dict[str, Any],
    Body(
        description="An agent's settings, as in sova.yaml. A `description` is a document in any format, or its text.",
        examples=[{"description": {"name": "Weather", "description": "Forecasts.", "skills": [{"id": "forecast"}]}}],
    ),
]


class Replica(BaseModel):
    url: str
    reachable: bool | None
    busy: int
    breaker_open: bool


class AgentView(BaseModel):
    name: str
    url: str
    availability: Availability
    problem: str
    callable: bool
    title: str
    description: str
    version: str
    skills: list[str]
    protocols: list[str]
    facts: dict[str, Any]
    format: str
    oddities: list[str]
    source: Source
    origin: str
    """How it came here, in words. Only an admin is told by which source or caller."""
    visibility: str
    """`held` while it waits for review."""
    trust: str
    trust_reason: str
    trust_problems: list[str] | None
    """What is wrong with its signatures and badges. For admins, and for whoever registered it."""
    ttl: float | None
    expires_in: float | None
    replicas: list[Replica] | None
    """For admins only."""


class AgentList(BaseModel):
    agents: list[AgentView]


class AgentPage(AgentList):
    cursor: str
    """For the next page. Empty on the last."""
    changes_cursor: int
    """Where to start following `/api/changes`, so as to miss nothing. Take the first page's."""


def _origin(record: AgentRecord, context: Context) -> str:
    if record.source == "peer":
        return f"peer {record.name.rpartition('@')[2]}"
    is_admin = context.caller.standing is Standing.ADMIN
    if found := context.directory.discovered.provenance(record):
        source = f" by {found.source}" if is_admin and found.source else ""
        ways = ", ".join(sorted({way for it in found.seen for way in it.mechanisms}))
        return f"discovered{source} ({ways})" if ways else f"discovered{source}"
    if record.owner:
        return f"registered by {record.owner}" if is_admin else "registered"
    return record.source


def _view(listing: Listing, context: Context) -> AgentView:
    record, about, agent = listing.record, listing.description, listing.agent
    replicas = [
        Replica(url=it.url, reachable=it.reachable, busy=it.busy, breaker_open=it.breaker.open)
        for it in (agent.pool.replicas.values() if agent and not agent.pool.asleep else ())
    ]
    grounds, caller = grounds_of(record), context.caller
    is_concerned = caller.standing is Standing.ADMIN or (
        not caller.grant and record.owner == principal_of(caller.owner)
    )
    return AgentView(
        name=record.name,
        **msgspec.to_builtins(context.summary(listing)),
        problem=agent.problem if agent else "",
        version=about.version,
        format=about.format,
        oddities=list(about.oddities),
        source=record.source,
        origin=_origin(record, context),
        visibility=record.visibility,
        trust_reason=grounds.reason,
        trust_problems=list(grounds.problems) if is_concerned else None,
        ttl=record.ttl,
        expires_in=listing.expires_in,
        replicas=replicas if context.caller.standing is Standing.ADMIN else None,
    )


def _with_bytes(settings: Object, context: Context) -> Object:
    """The description as it was sent. Text is the document itself here, and never the name of a file."""
    if (document := settings.get("description")) is None:
        return settings
    if type(document) is str:
        return settings | {"description": document.encode()}
    fields = msgspec.json.decode(context.body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, msgspec.Raw])
    return settings | {"description": bytes(fields["description"])}


@router.get("/agents")
async def list_agents(
    context: Anyone,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
    cursor: Name | None = None,
    hurry: Annotated[bool, Query(description="Where rules hide most agents, a page may be short or empty.")] = False,
) -> AgentPage:
    """Lists the agents that the caller may see, by name."""
    directory = context.directory
    latest = await directory.registry.feed.latest()
    page, stop = await directory.listings.page_within(
        cursor or "", limit + 1, context.caller, HURRY if hurry else math.inf
    )
    agents = [_view(it, context) for it in page[:limit]]
    return AgentPage(agents=agents, cursor=agents[-1].name if len(page) > limit else stop, changes_cursor=latest)


@router.get("/agents/{name}")
async def get_agent(context: Anyone, name: Name) -> AgentView:
    """Shows one agent's entry."""
    return _view(await context.directory.listings.get(name, context.caller), context)


@router.get("/agents/{name}/description", responses={200: {"content": {"application/*": {}}}})
async def get_description(context: Anyone, name: Name, format: str = "a2a") -> Response:
    """Gives its description in any format, with Sova's address in it. An admin may also ask for the `original`."""
    if original := format.lower() == "original":
        standing.require_admin(context.caller)
    listing = await context.directory.listings.get(name, context.caller, whole=original)
    if listing.record.description is None:
        raise Unreachable("the agent has not answered yet, so it has no description")
    if original:
        is_json = listing.record.original.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
        return Response(listing.record.original, media_type="application/json" if is_json else "application/yaml")
    if format.lower() == "anp" and listing.callable:
        given = context.site, listing.record.name, listing.description, context.request.headers
        return Response(json.encode(await asyncio.to_thread(agent_description, *given)), media_type="application/json")
    target, about = formats.named(format), offered(context.site, listing, context.request.headers, format.lower())
    return Response(json.encode(await asyncio.to_thread(target.write, about)), media_type=target.media_type)


@router.get("/agents/{name}/skills")
async def list_skills(context: Anyone, name: Name) -> Response:
    """Lists its skills, with the `input_schema` of each that is a function."""
    listing = await context.directory.listings.get(name, context.caller)
    fields = "id", "name", "description", "tags", "examples", "input_schema"
    skills = [{field: getattr(it, field) for field in fields} for it in listing.description.skills]
    return Response(json.encode({"skills": skills}), media_type="application/json")


@router.get("/formats")
async def list_formats(_: Anyone) -> dict[str, list[str]]:
    """Lists the formats in which a description can be had."""
    return {"formats": formats.names()}


@router.post("/agents")
async def add_agent(context: Admin, settings: Given) -> AgentView:
    """Adds an agent under a name made from its description."""
    return await _put(context, None, settings)


@router.put("/agents/{name}")
async def put_agent(context: Anyone, name: Name, settings: Given) -> AgentView:
    """Adds or replaces an entry, which is findable on return.

    A `url` is fetched and probed, and picked up later if it does not answer. A `description` contacts nobody.
    A caller whom `trust.registration` names registers an outside agent this way, which is held until it is accepted.
    """
    caller = context.caller
    async with _permitted(context, "put_agent", name, registering=True):
        if caller.standing is Standing.ADMIN:
            return await _put(context, name, settings)
        record = await context.directory.added.register(name, _with_bytes(settings, context), caller)
        return _view(context.directory.listings.of(record), context)


@asynccontextmanager
async def _permitted(context: Context, action: str, name: str, *, registering: bool) -> AsyncIterator[None]:
    """As `Admin` does it, for a change that some others may make as well."""
    caller, audit = context.caller, context.site.audit
    what = {"caller": caller.owner, "action": action, "agent": name}
    try:
        if not registering:
            record = await context.directory.registry.record(name)
            standing.require_owner(caller, record.owner if record else "")
        elif caller.standing is not Standing.ADMIN:
            standing.require_registrant(caller, context.site.trust.settings.registration.callers)
    except (Forbidden, Unauthenticated):
        audit.note("denied", **what, reason="the caller is no admin")
        raise
    async with audit.changing(**what):
        yield


async def _put(context: Context, name: str | None, settings: Object) -> AgentView:
    record = await context.directory.added.put(name, _with_bytes(settings, context))
    return _view(context.directory.listings.of(record), context)


@router.post("/imports")
async def import_agents(context: Admin, settings: Given) -> AgentList:
    """Adds every agent in a `description`, such as a catalogue. Those that were added before are replaced."""
    views = []
    for record in await context.directory.added.put_all(_with_bytes(settings, context)):
        views.append(_view(context.directory.listings.of(record), context))
        await asyncio.sleep(0)  # There may be thousands, and calls must not wait for them.
    return AgentList(agents=views)


@router.delete("/agents/{name}", status_code=204)
async def remove_agent(context: Anyone, name: Name) -> None:
    """Removes an entry, for an admin or its registrant. Its login ends too, unless another agent has its address."""
    directory, agent = context.directory, context.directory.get(name)
    settings = agent.settings if agent and not agent.definition.owner else None
    async with _permitted(context, "remove_agent", name, registering=False):
        await directory.added.remove(name, context.caller)
    if settings and context.logins.held and all(it.settings.replicas != settings.replicas for it in directory):
        with suppress(NotFound):
            await context.logins.end(name, Route(tls=settings.tls), settings.replicas)

"""`/api/sources` and `/api/discoveries`, for admins: what has been found elsewhere, and where."""

import asyncio
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter
from pydantic import Base64Bytes, BaseModel, Field

from sova import formats
from sova.api.context import Context
from sova.api.parameters import Admin, Name
from sova.directory.discovered import BATCH, Find, Kept, Terms
from sova.directory.judge import grounds_of
from sova.model.description import Interface
from sova.model.errors import InvalidParams, NotFound
from sova.security.policy import HELD, Visibility
from sova.security.trust.provenance import Provenance, Sighted
from sova.store.records import SOURCE_OWNER

router = APIRouter(tags=["discovery"])


class Trouble(BaseModel):
    mechanism: str
    where: str
    text: str


class SourceView(BaseModel):
    name: str
    target: str
    via: str
    state: Literal["waiting", "ok", "partial", "failed"]
    agents: int | None
    """Its entries, whether held or not. Unknown until the first look has ended."""
    looked_at: float | None
    problems: list[Trouble]


class SourceList(BaseModel):
    sources: list[SourceView]


class Place(BaseModel):
    where: str
    mechanisms: list[str] = []
    proofs: list[str] = []


class Sightings(BaseModel):
    proofs: list[str] = []
    """Of the first place, whose description is used."""
    domain: str = ""
    """The host that gave that description, if it is the endpoint's own or a domain above that."""
    seen: Annotated[list[Place], Field(min_length=1, max_length=100)]


class Origin(Sightings):
    source: str = ""
    """Empty for an agent that `sova discover` added."""


class Discovery(Sightings):
    identity: Annotated[str, Field(pattern=r"^[0-9a-f-]{36}$")]
    document: Base64Bytes
    interfaces: list[dict[str, str]]
    """In place of the document's, which may be relative to where it was seen."""
    accept: bool = False


class Discoveries(BaseModel):
    agents: Annotated[list[Discovery], Field(max_length=BATCH)]
    visibility: Visibility = "private"
    origins: list[str] = []
    """An agent at one of these is called as if an admin had named its URL."""


class Registered(BaseModel):
    identity: str
    name: str
    held: bool


class RegisteredList(BaseModel):
    agents: list[Registered]


@router.get("/sources")
async def list_sources(context: Admin) -> SourceList:
    """Lists the sources of discovery, and how the last look at each went."""
    return SourceList(sources=[SourceView(**it) for it in await context.directory.discovered.sources.states()])


@router.post("/sources/{name}/refresh")
async def refresh_source(context: Admin, name: Name) -> SourceView:
    """Looks at a source again, and answers when that has ended."""
    return SourceView(**await context.directory.discovered.sources.refresh(name))


@router.get("/agents/{name}/sightings")
async def show_sightings(context: Admin, name: Name) -> Origin:
    """Shows where a discovered agent was seen, and what was proved there."""
    if (found := context.directory.discovered.provenance(await context.directory.reviews.get(name))) is None:
        raise NotFound(f"{name!r} was not discovered, so it has no sightings")
    return Origin(**msgspec.to_builtins(found))


@router.post("/discoveries")
async def add_discoveries(context: Admin, given: Discoveries) -> RegisteredList:
    """Registers what `sova discover` has found.

    An entry is not replaced by a sighting that is less well proved, and an agent that was added or configured is left
    as it is.
    """
    discovered, finds = context.directory.discovered, await asyncio.to_thread(list, map(_find, given.agents))
    kept = await discovered.kept("", [it.identity for it in finds])
    names = {identity: it.name for identity, it in kept.items()}
    had = {it.identity: name for it in finds if it.identity not in kept and (name := await discovered.namesake(it))}
    better = [it for it in finds if it.identity not in had and not _is_outdone(it, kept.get(it.identity))]
    names |= await discovered.put(Terms("", given.visibility, origins=given.origins), better, kept)
    return RegisteredList(agents=[await _settle(context, (names | had)[it.identity], it) for it in given.agents])


def _find(given: Discovery) -> Find:
    about, *others = formats.read(given.document)
    try:
        about.interfaces = msgspec.convert(given.interfaces, list[Interface]) or ()
    except msgspec.ValidationError as error:
        raise InvalidParams(f"interfaces: {error}") from None
    if others:
        raise InvalidParams(f"document: this describes {1 + len(others)} agents, not one")
    seen = [Sighted(it.where, it.mechanisms, it.proofs) for it in given.seen]
    return Find(given.identity, about, Provenance(proofs=given.proofs, domain=given.domain, seen=seen))


def _is_outdone(find: Find, earlier: Kept | None) -> bool:
    if earlier is None or earlier.discovered.seen[0].where == find.provenance.seen[0].where:
        return False
    now, before = ((bool(it.domain), len(it.proofs)) for it in (find.provenance, earlier.discovered))
    return now < before or (now == before and not find.provenance.domain)


async def _settle(context: Context, name: str, given: Discovery) -> Registered:
    """The admin accepts only the document that was shown, and does not undo a rejection."""
    record = await context.directory.reviews.get(name)
    grounds = grounds_of(record)
    is_as_shown = (record.owner, record.original) == (SOURCE_OWNER, given.document)
    if given.accept and record.visibility == HELD and is_as_shown and not grounds.rejected:
        record = await context.directory.reviews.accept(name, grounds.version)
        context.site.audit.note("trust.accepted", caller=context.caller.owner, agent=name, version=grounds.version)
    return Registered(identity=given.identity, name=name, held=record.visibility == HELD)

"""Every write to a served API is the registration of an outside agent, whoever makes it, an admin included."""

import functools
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any

from sova import formats
from sova.directory.outside import MAX_DESCRIPTION_BYTES
from sova.discovery.directories.serving import Ask, Conflict, Reply, Route
from sova.formats.calling import source_of
from sova.model import json
from sova.model.call import Standing, principal_of
from sova.model.errors import Forbidden, NotFound, Overloaded, SovaError, Unauthenticated
from sova.model.ids import digest, slug
from sova.model.json import Object
from sova.model.settings import NAME, Settings
from sova.security import standing
from sova.security.policy import HELD, Visibility
from sova.store.records import AgentRecord


class Registering(Settings, frozen=True, kw_only=True):
    visibility: Visibility = "private"
    """The visibility of what is registered through this API, once it has been accepted."""


def write(method: str, path: str, handle: Callable[..., Awaitable[Reply]], *, alone: bool = False) -> Route:
    """A route for registrants. Nobody else's body is read.

    The directory takes one registration from each at a time. `alone` extends that to what the handler does first.
    """
    busy: set[tuple[int, str]] = set()

    @functools.wraps(handle)
    async def guarded(ask: Ask, *given: str) -> Reply:
        site, caller = ask.window.site, ask.caller
        try:
            if caller.standing is not Standing.ADMIN:
                standing.require_registrant(caller, site.trust.settings.registration.callers)
        except (Forbidden, Unauthenticated):
            site.audit.note("denied", caller=caller.owner, action="put_agent", reason="the caller is no registrant")
            raise
        await ask.read_body(MAX_DESCRIPTION_BYTES)
        if not alone:
            return await handle(ask, *given)
        if (who := (id(site), principal_of(caller.owner))) in busy:
            raise Overloaded("another registration of yours is under way; send this one when that has ended")
        busy.add(who)
        try:
            return await handle(ask, *given)
        finally:
            busy.discard(who)

    return Route(method, path, guarded, "keyed")


def is_name(text: str) -> bool:
    """An `@` would make it look like a peer's agent."""
    return bool(NAME.fullmatch(text)) and "@" not in text


def name_for(identifier: str) -> str:
    """For the entry of whatever an API identifies so."""
    return identifier if is_name(identifier) else f"{slug(identifier)}-{digest(content=identifier.encode()).hex()[:12]}"


def checked(document: Object, format: str) -> Object:
    """An entry keeps the document and not its format, so it must not pass for another."""
    found = formats.read_value(document)
    if [it.format for it in found] != [format]:
        raise formats.Unusable(f"the body is not one {formats.named(format).title}, or has fields of another format")
    return document


def is_own(ask: Ask, record: AgentRecord) -> bool:
    return ask.caller.grant is None and record.owner == principal_of(ask.caller.owner)


async def own(ask: Ask, name: str) -> AgentRecord | None:
    """Whole, if the caller registered it and it has not lapsed."""
    record = await ask.window.directory.registry.record(name, whole=True)
    return record if record and record.left_at is None and is_own(ask, record) else None


async def require_own(ask: Ask, name: str) -> AgentRecord:
    if (record := await own(ask, name)) is None:
        raise NotFound("you have no such registration; if it has lapsed, register again")
    return record


async def as_registered(ask: Ask, name: str, format: str) -> Object | None:
    """For a read. Only its registrant is shown an entry that is held, or the addresses in it."""
    if "authorization" not in ask.request.headers:
        return None
    await ask.turn.aclose()
    record = await own(replace(ask, caller=await ask.window.site.identify(ask.request, ask.access)), name)
    return document_of(record, format) if record else None


def document_of(record: AgentRecord, format: str) -> Object | None:
    """What a whole record was registered with, if that was in this format."""
    try:
        document = source_of(json.decode(record.original))
        return checked(document, format)
    except SovaError:
        return None


def require_document(record: AgentRecord, format: str) -> Object:
    if (document := document_of(record, format)) is None:
        raise Conflict("that agent was registered through another API; change it there, or replace it whole")
    return document


async def register(ask: Ask, name: str, given: Object) -> tuple[AgentRecord, bool]:
    """With whether it is new. A `description` among the settings is JSON, and never the name of a file."""
    directory = ask.window.directory
    earlier = await directory.registry.record(name)
    if earlier and not is_own(ask, earlier):
        raise Conflict(f"the name {name!r} is taken; choose another")
    described = {"description": json.encode(given["description"])} if given.get("description") is not None else {}
    async with _change(ask, "put_agent", name):
        record = await directory.added.register(
            name, {"visibility": ask.settings.visibility} | given | described, ask.caller
        )
    return record, earlier is None or earlier.left_at is not None


def outcome(record: AgentRecord) -> Object:
    """For the routes whose form is Sova's own."""
    return {"name": record.name, "held": record.visibility == HELD}


async def remove(ask: Ask, name: str) -> Reply:
    record = await ask.window.directory.registry.record(name)
    if record is None or not is_own(ask, record):
        raise NotFound("you have no such registration")
    async with _change(ask, "remove_agent", name):
        await ask.window.directory.added.remove(name, ask.caller)
    return Reply(status=204)


def _change(ask: Ask, action: str, name: str) -> AbstractAsyncContextManager[None]:
    ask.access.agent = name
    what = {"caller": ask.caller.owner, "action": action, "agent": name}
    return ask.window.site.audit.changing(**what, path=ask.request.scope["raw_path"].decode()[:200])


def patched(target: Any, patch: Any) -> Any:
    """By a merge patch, as RFC 7396 has it."""
    if type(patch) is not dict:
        return patch
    kept = target if type(target) is dict else {}
    merged = kept | {key: patched(kept.get(key), it) for key, it in patch.items()}
    return {key: it for key, it in merged.items() if key not in patch or patch[key] is not None}

"""The routes of `/api` that are used too often to go through FastAPI: searching, renewing and patching."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from sova.api.context import Context
from sova.directory.listings import Listing
from sova.directory.query import FILTERS, read_filter
from sova.directory.search import Choice
from sova.model import json
from sova.model.errors import InvalidParams
from sova.model.json import Object

DEFAULT_LIMIT = 10
MAX_PATCH_BYTES = 16 * 1024
"""Facts at their largest take half of this."""


async def search(context: Context, _: str) -> Object:
    """Finds the agents that best meet a need, of those that the caller may see and that are not down."""
    query = parse_qsl(context.request.scope["query_string"].decode(errors="replace"))
    given = dict(query)
    limit = given.get("limit", str(DEFAULT_LIMIT))
    if not re.fullmatch("[0-9]{1,9}", limit):
        raise InvalidParams("`limit` must be a whole number")
    only = read_filter(it for it in query if it[0] not in ("q", "limit"))
    found = await context.directory.listings.find(given.get("q", ""), only, int(limit), context.caller)
    results = [_result(context, *match) for match in found.matches]
    return {"mode": found.mode, "results": results} | ({"note": found.note} if found.note else {})


def _result(context: Context, listing: Listing, choice: Choice) -> Object:
    return {
        "name": choice.name,
        "score": choice.score,
        **context.summary(listing),
        "weak": listing.weak,
        "factors": choice.factors,
        "explanation": choice.explanation,
    }


async def renew_lease(context: Context, name: str) -> Object:
    """Gives an entry its whole `ttl` again. For an admin, its registrant, or else a caller with its name."""
    return {"name": name, "ttl": (await context.directory.added.renew(name, context.caller)).ttl}


async def patch_facts(context: Context, name: str) -> Object:
    """Changes an entry's facts by a JSON merge patch, and renews it. For those who may renew it."""
    await context.directory.added.require_own(name, context.caller)
    body = await context.request.body()
    patch = json.decode(body) if len(body) <= MAX_PATCH_BYTES else None
    if type(patch) is not dict or patch.keys() != {"facts"}:
        raise InvalidParams('send a short patch such as {"facts": {"load": 0.5}}; all else is changed with PUT')
    lease = await context.directory.added.renew(name, context.caller)
    facts = context.directory.registry.patch(name, lease, patch["facts"])
    if patch["facts"].keys() - {"load"}:  # That comes with every heartbeat, and the next replaces it.
        await context.directory.registry.store_patches(name)
    return {"name": name, "ttl": lease.ttl, "facts": facts}


class Route(NamedTuple):
    method: str
    path: str
    serve: Callable[[Context, str], Awaitable[Object]]
    openapi: Object


_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
_QUERY = {"q": "The need, in plain words.", "limit": f"Default: {DEFAULT_LIMIT}.", **FILTERS}
_SEARCH = [
    {"name": name, "in": "query", "description": it, "schema": {"type": "string"}} for name, it in _QUERY.items()
]
_PATCH = {"content": {"application/merge-patch+json": {"example": {"facts": {"load": 0.5}}}}}
ROUTES = [
    Route("POST", "/api/agents/{name}/renew", renew_lease, {"parameters": [_NAME]}),
    Route("PATCH", "/api/agents/{name}", patch_facts, {"parameters": [_NAME], "requestBody": _PATCH}),
    Route("GET", "/api/search", search, {"parameters": _SEARCH}),
]
_PATTERNS = [(re.compile(f"{it.method} {it.path.format(name='([^/]+)')}"), it) for it in ROUTES]


def match(method: str, path: str) -> tuple[Route, str] | None:
    """The route, and the name in its path."""
    for pattern, route in _PATTERNS:
        if found := pattern.fullmatch(f"{method} {path}"):
            return route, unquote("".join(found.groups()))
    return None

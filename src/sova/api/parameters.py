"""The parameters that FastAPI's routes share."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import AfterValidator, WithJsonSchema

from sova.api.context import Context
from sova.model.errors import CallerFault
from sova.model.settings import NAME, check_name
from sova.security import standing

_READS = ("explain_policy", "plan_systems")
"""Routes that take a POST and change nothing."""


async def _anyone(request: Request) -> Context:
    context: Context = request.scope["sova"]
    return context


async def _admin(request: Request) -> AsyncIterator[Context]:
    """Every change is in the audit log before it is made."""
    context = await _anyone(request)
    audit, owner = context.site.audit, context.caller.owner
    what = {"caller": owner, "action": request.scope["route"].name, "agent": request.path_params.get("name", "")[:100]}
    try:
        standing.require_admin(context.caller)
    except CallerFault:
        audit.note("denied", **what, reason="the caller is no admin")
        raise
    if request.method == "GET" or what["action"] in _READS:
        yield context
        return
    async with audit.changing(**what):  # Not its path, in which someone may have put a key in place of a key's id.
        yield context


EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
"""The `responses` of a route that may answer with one."""
Name = Annotated[str, AfterValidator(check_name), WithJsonSchema({"type": "string", "pattern": f"^{NAME.pattern}$"})]
Anyone = Annotated[Context, Depends(_anyone)]
"""Any caller that the gate has let in."""
Admin = Annotated[Context, Depends(_admin)]

"""The parameters that FastAPI's routes share."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import AfterValidator

from sova.api.context import Context
from sova.model.settings import check_name
from sova.security import policy


async def _anyone(request: Request) -> Context:
    context: Context = request.scope["sova"]
    return context


async def _admin(request: Request) -> Context:
    context = await _anyone(request)
    policy.require_admin(context.caller)
    return context


Name = Annotated[str, AfterValidator(check_name)]
Anyone = Annotated[Context, Depends(_anyone)]
"""Any caller that the gate has let in."""
Admin = Annotated[Context, Depends(_admin)]

"""What a management route is given."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from pydantic import AfterValidator

from sova.directory.directory import Directory
from sova.model.call import Caller
from sova.model.settings import check_name
from sova.net.asgi import HttpRequest
from sova.protocols import Site
from sova.security import policy
from sova.telemetry import Access


@dataclass(frozen=True, slots=True)
class Context:
    site: Site
    directory: Directory
    caller: Caller
    access: Access
    request: HttpRequest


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

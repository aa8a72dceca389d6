"""The management API under `/api`, described at `/api/openapi.json`."""

import asyncio
from collections.abc import MutableMapping
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from sova.api import (
    agents,
    audit,
    changes,
    conduct,
    discovery,
    federation,
    grants,
    infrastructure,
    keys,
    logins,
    nodes,
    policy,
    quick,
    session,
    systems,
    tasks,
    timeline,
    trust,
)
from sova.api.context import Context
from sova.api.front import error_body
from sova.model import json
from sova.model.errors import InvalidParams, InvalidRequest, NotFound, SovaError
from sova.net.asgi import Headers, headers_of, status_of
from sova.protocols.site import explained


class Problem(BaseModel):
    reason: str
    message: str


class Refusal(BaseModel):
    error: Problem


class Management:
    def __init__(self) -> None:
        self._app = FastAPI(
            title="Sova",
            version=version("sova-gateway"),
            openapi_url="/api/openapi.json",
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,  # A redirect would name the listener, not the public address.
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # Only to describe it: the gate checks keys.
            responses={"4XX": {"model": Refusal}, "5XX": {"model": Refusal}},
        )
        for module in (
            agents,
            changes,
            tasks,
            timeline,
            infrastructure,
            keys,
            grants,
            logins,
            policy,
            trust,
            conduct,
            audit,
            discovery,
            federation,
            systems,
            nodes,
        ):
            self._app.include_router(module.router, prefix="/api")
        for method, path, serve, openapi in quick.ROUTES:  # Only to describe them: they are served before this.
            about: dict[str, Any] = {"name": serve.__name__, "description": serve.__doc__, "tags": ["agents"]}
            self._app.add_api_route(path, lambda: None, methods=[method], openapi_extra=openapi, **about)
        for (method, path), it in session.ROUTES.items():
            about = {"name": it.serve.__name__, "description": it.serve.__doc__, "tags": ["session"]}
            about["status_code"] = it.status
            self._app.add_api_route(path, lambda: None, methods=[method], openapi_extra=it.openapi, **about)
        for failure in (SovaError, RequestValidationError, HTTPException):
            self._app.add_exception_handler(failure, _refuse)
        self._app.add_exception_handler(Exception, _pass_on)

    async def serve(self, context: Context, headers: Headers) -> None:
        """The body is read here, so that the same limits hold as for calls, and any content type will do."""
        request, access = context.request, context.access
        context.body = body = await request.body()
        if body:
            body = json.encode(json.decode(body))
            request.scope["headers"] = [(b"content-type", b"application/json"), *request.scope["headers"]]
        unread = [{"type": "http.request", "body": body}]

        async def receive() -> MutableMapping[str, Any]:
            return unread.pop() if unread else await request.receive()

        async def send(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                request.status = message["status"]
                message["headers"] = [*message["headers"], *headers]
            await request.send(message)

        request.scope["sova"] = context
        if request.scope["path"] == self._app.openapi_url and not self._app.openapi_schema:
            await asyncio.to_thread(self._app.openapi)  # Calls would wait while it is written, the first time.
        try:
            await self._app(request.scope, receive, send)
        finally:
            access.operation = getattr(request.scope.get("route"), "name", "")


async def _pass_on(_: Request, failure: Exception) -> Response:
    """To the front, which logs it and answers in JSON. Starlette would answer first, in plain text."""
    raise failure


async def _refuse(request: Request, failure: Exception) -> Response:
    if isinstance(failure, RequestValidationError):
        problem = failure.errors()[0]
        failure = InvalidParams(f"{problem['loc'][-1]}: {problem['msg'].removeprefix('Value error, ')}")
    elif isinstance(failure, HTTPException):
        unknown = failure.status_code in (404, 405)
        failure = (
            NotFound("there is no such operation; see /api/openapi.json") if unknown else InvalidRequest(failure.detail)
        )
    error = explained(failure, request.scope["sova"].access)
    headers = {name.decode(): value.decode() for name, value in headers_of(error)}
    return Response(error_body(error), status_of(error), headers, "application/json")

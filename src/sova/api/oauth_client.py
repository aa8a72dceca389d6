"""Sova's Client ID Metadata Document, which authorization servers fetch with no key."""

from typing import Any

from sova.api.front import Front
from sova.model import json
from sova.model.errors import NotFound
from sova.net.asgi import HttpRequest
from sova.protocols.site import Site
from sova.security.logins import Logins
from sova.security.redirect import DEFAULT_PORT, redirect_uri
from sova.security.signin import client_metadata
from sova.telemetry import Access

PATH = "/oauth/client.json"


def document_url(site: Site) -> str:
    """Empty if no authorization server would accept it."""
    base = site.public_url or ""
    return base.rstrip("/") + PATH if base.lower().startswith("https://") else ""


class SigningFront(Front):
    """The front of a node that signs in to agents."""

    def __init__(self, *parts: Any, logins: Logins) -> None:
        super().__init__(*parts)
        self._logins = logins

    async def _operations(self, request: HttpRequest, path: str, access: Access) -> None:
        if (request.method, path) != ("GET", PATH):
            request.scope["sova.logins"] = self._logins
            await super()._operations(request, path, access)
            return
        access.operation = "client_document"
        if not (url := document_url(self._site)):
            raise NotFound("Sova has a Client ID Metadata Document only when its `public_url` is https")
        # RFC 8252 lets the port of a loopback redirect vary, but many servers compare the whole URI.
        document = client_metadata(redirect_uri(DEFAULT_PORT), redirect_uri(None))
        await request.respond(200, json.encode({"client_id": url, **document}))

"""Sova's Client ID Metadata Document, which authorization servers fetch with no key."""

from sova.model.errors import NotFound
from sova.model.json import Object
from sova.protocols.site import Site
from sova.security.redirect import DEFAULT_PORT, redirect_uri
from sova.security.signin import client_metadata

PATH = "/oauth/client.json"


def document_url(site: Site) -> str:
    """Empty if no authorization server would accept it."""
    base = site.public_url or ""
    return base.rstrip("/") + PATH if base.lower().startswith("https://") else ""


def document(site: Site) -> Object:
    if not (url := document_url(site)):
        raise NotFound("Sova has a Client ID Metadata Document only when its `public_url` is https")
    # RFC 8252 lets the port of a loopback redirect vary, but many servers compare the whole URI.
    return {"client_id": url, **client_metadata(redirect_uri(DEFAULT_PORT), redirect_uri(None))}

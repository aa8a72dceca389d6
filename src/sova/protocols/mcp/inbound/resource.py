"""Sova as an OAuth protected resource (RFC 9728), and the origins whose pages may call it."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from sova.model.errors import Forbidden, NotFound, SovaError
from sova.model.json import Object
from sova.net.address import is_loopback
from sova.net.asgi import Headers, challenge_of
from sova.protocols.site import Site
from sova.security.identity.settings import ALGORITHMS

WELL_KNOWN = "/.well-known/oauth-protected-resource"

_ENDPOINT = re.compile(r"|/mcp|/agents/[^/]{1,300}/mcp")


def metadata(site: Site, path: str, headers: Mapping[str, str]) -> Object:
    """It needs no key, so it is the same whether or not the agent exists."""
    if not _ENDPOINT.fullmatch(endpoint := path.removeprefix(WELL_KNOWN)):
        raise NotFound("there is no such resource; MCP is served at /mcp and /agents/NAME/mcp")
    about = {"resource": site.base_url(headers) + endpoint, "resource_name": "Sova"}
    issuers = list(site.gate.identities.issuers)
    servers = {"authorization_servers": issuers, "dpop_signing_alg_values_supported": ALGORITHMS} if issuers else {}
    return about | {"bearer_methods_supported": ["header"]} | servers


def challenge(site: Site, agent: str, headers: Mapping[str, str], error: SovaError) -> Headers:
    endpoint = f"/agents/{quote(agent, safe='@')}/mcp" if agent else "/mcp"
    url = quote(site.base_url(headers) + WELL_KNOWN, safe=":/[]%") + endpoint
    return [(b"www-authenticate", f'{challenge_of(error)}, resource_metadata="{url}"'.encode())]


def check_origin(site: Site, origin: str, host: str) -> None:
    """Agreeing with `Host` is not enough, as it does so too under a foreign name that was pointed at Sova."""
    try:
        page, public = urlsplit(origin), urlsplit(site.public_url or "")
        here = page.netloc == host and (is_loopback(page.hostname or "") or page.hostname == site.listen.host)
    except ValueError:
        here = False
    else:
        here = here or (bool(public.netloc) and page[:2] == public[:2])
    if not here:
        raise Forbidden("pages from that origin may not call Sova; only those from its `public_url` may")

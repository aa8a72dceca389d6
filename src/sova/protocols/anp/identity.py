"""The node's own DID, with which it calls agents, and one for each agent that it serves. All need a `public_url`."""

import functools
import time
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import quote

from sova.model import json
from sova.model.errors import NotFound
from sova.net.asgi import HttpRequest
from sova.protocols.anp import NAME
from sova.protocols.anp.wire.description import AD
from sova.protocols.site import Site
from sova.security.vault import Vault

if TYPE_CHECKING:
    from sova.security.own_did import OwnDid

HOME = "/did"
DOCUMENT = "/did.json"
MESSAGE_SERVICE = "ANPMessageService"
NO_DID = "Sova has a DID only with a `public_url` that has https and a host name"
NO_EXTRA = "ANP's encryption needs an extra: in Sova's folder, pip install '.[anp]'"
MAX_KEPT = 256


def of_node(site: Site) -> "OwnDid | None":
    return _made(site.vault, site.public_url, HOME) if site.public_url else None


def of_agent(site: Site, name: str) -> "OwnDid | None":
    """It follows from the name alone, so its document does not tell whether there is such an agent."""
    return _made(site.vault, site.public_url, f"/agents/{quote(name, safe='')}/{NAME}") if site.public_url else None


@functools.lru_cache(MAX_KEPT)
def _made(vault: Vault, public_url: str, path: str) -> "OwnDid | None":
    from sova.security.did import BadDid
    from sova.security.own_did import OwnDid

    home = public_url.rstrip("/") + path
    try:
        return OwnDid(vault, home, {MESSAGE_SERVICE: home} | ({} if path == HOME else {"AgentDescription": home + AD}))
    except BadDid:
        return None


@functools.cache
def can_encrypt() -> bool:
    return find_spec("anp") is not None


async def serve_document(request: HttpRequest, own: "OwnDid | None", path: str) -> None:
    """`path` is what follows the DID's home. With none, it is an operator who wants to learn the DID."""
    if own is None:
        raise NotFound(NO_DID)
    if path not in ("", f"/{own.fingerprint}{DOCUMENT}"):
        raise NotFound("Sova holds no such DID")
    await request.respond(200, json.encode(own.document(now=time.time())))

"""What this node tells ANP's callers of an agent."""

from collections.abc import Mapping

from msgspec.structs import replace

from sova.model.description import Authentication, Description, Interface
from sova.model.json import Object
from sova.protocols.anp import NAME, identity
from sova.protocols.anp.wire.description import describe, methods_of
from sova.protocols.anp.wire.negotiation import CALLS, MESSAGES, Way
from sova.protocols.site import Site


def offers(site: Site, name: str) -> tuple[str, list[Way]]:
    """The agent's DID, if it has one, and its interfaces."""
    own = identity.of_agent(site, name)
    return own.id if own else "", [CALLS, MESSAGES] if own and identity.can_encrypt() else [CALLS]


def agent_description(site: Site, name: str, about: Description, headers: Mapping[str, str]) -> Object:
    """`about` is as callers see it."""
    url, gate = site.agent_url(name, headers), site.gate
    hints = [Authentication("bearer"), *gate.identities.hints()] if gate.needs_key else []
    reached = replace(
        about,
        name=about.name or name,
        interfaces=[Interface(url, "a2a", "JSONRPC", "1.0"), Interface(f"{url}/mcp", "mcp", "streamable-http")],
        authentication=sorted(hints, key=lambda it: it.scheme != "didwba"),
    )
    return describe(reached, methods_of(about), f"{url}/{NAME}", *offers(site, name))

"""Agent cards as the gateway uses them: which interfaces it can call, and its own card for an agent."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from sova.formats import a2a
from sova.formats.a2a import GRPC, JSONRPC, REST
from sova.formats.reader import Node
from sova.formats.registry import Match, finished, named, recognise
from sova.model.description import Authentication, Description, Interface
from sova.model.json import Object
from sova.protocols.a2a.wire.shape import Malformed

WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")
WEBSOCKET = "https://a2a-protocol.org/bindings/experimental-websocket/v1"
BINDINGS = (JSONRPC, REST, GRPC, WEBSOCKET)
"""Best first. JSON keeps numbers exact and costs Sova least, and the last is experimental."""


def read_card(card: Any) -> tuple[Description, list[Interface]]:
    """The description, and those of its interfaces that Sova can call."""
    if type(card) is not dict:
        raise Malformed("is not a JSON object")
    node = Node(card)
    description = finished(a2a.read_card(node), node)
    description.format = "a2a"
    return description, spoken_interfaces(description)


def foreign_format(card: Object) -> str:
    """Anything with a name can be read as a card. This is the format's title if it says that it is something else."""
    node = Node(card)
    if a2a.FORMAT.recognise(node) >= Match.SHAPED or not (name := recognise(node)):
        return ""
    return named(name).title if named(name).recognise(node) is Match.MARKED else ""


def spoken_interfaces(description: Description) -> list[Interface]:
    return [it for it in description.interfaces if it.protocol == "a2a" and it.binding in BINDINGS]


def write_card(
    description: Description, interfaces: Sequence[Interface], *, keyed: bool, ways: Sequence[Authentication] = ()
) -> Object:
    """A pure 1.0 card. Streaming, push and security are Sova's, whatever the agent can do.

    `ways` are those to prove identity other than a key.
    """
    card = a2a.write_card(
        replace(description, interfaces=interfaces, authentication=ways if keyed else (), streams=True)
    )
    card["capabilities"]["pushNotifications"] = True
    if keyed:
        card["securitySchemes"] = {"sova": {"httpAuthSecurityScheme": {"scheme": "bearer"}}} | card.get(
            "securitySchemes", {}
        )
        card["securityRequirements"] = [{"schemes": {name: {"list": []}}} for name in card["securitySchemes"]]
    return card

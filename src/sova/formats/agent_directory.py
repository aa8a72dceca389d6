"""Registrations in an Agent Directory (draft-jimenez-agent-directory)."""

from sova.formats import facts
from sova.formats.reader import Node
from sova.formats.registry import Format, Match
from sova.formats.writing import endpoint, host, keyed, present, publisher, uri
from sova.model.description import Description, Interface, Provider, Skill
from sova.model.json import Object


def _recognise(registration: Node) -> Match:
    is_like = registration.has("base") and registration.has("agent", "protocols", "capabilities", "description")
    return Match.SHAPED if is_like and not registration.has("title") else Match.NO


def _read(registration: Node) -> list[Description]:
    registration.required("base")
    base, vendor = registration.url("base"), registration.text("vendor")
    name = registration.text("agent", "name").strip()
    if not name:  # The draft sends it in the query string.
        registration.odd("agent", "is missing, so the agent is named after its host")
    protocols = [it.partition("/") for it in registration.texts("protocols") or ["http"]]
    return [
        Description(
            name or host(base) or registration.required("agent"),
            registration.text("description"),
            registration.text("version"),
            Provider(vendor) if vendor else None,
            skills=[_skill(it) for it in registration.children("capabilities", short="name")],
            identifier=registration.text("identity"),
            interfaces=[Interface(base, protocol.lower(), version=version) for protocol, _, version in protocols],
        )
    ]


def _skill(capability: Node) -> Skill:
    capability.expect("name", "type")
    capability.skip("type")
    name = capability.text("name")
    return Skill(
        name,
        name,
        capability.text("description"),
        capability.texts("tags"),
        input_schema=capability.object("input_schema"),
        output_schema=capability.object("output_schema"),
    )


def _write(description: Description) -> Object:
    base = endpoint(description, "a2a", "mcp")
    spoken = [f"{it.protocol}/{it.version}".rstrip("/") for it in description.interfaces if it.url == base.url]
    is_did = description.identifier.startswith("did:")
    capabilities = [
        {
            "name": it.id.replace("*", "_"),  # A lookup would take it for a wildcard.
            "type": "tool" if base.protocol == "mcp" else "skill",
            "description": it.description,
            "tags": list(it.tags),
            "input_schema": it.input_schema,
            "output_schema": it.output_schema,
        }
        for it in keyed(description.skills)
    ]
    return present(
        {
            "agent": description.name.replace("*", "_"),
            "base": base.url,
            "description": description.description,
            "protocols": list(dict.fromkeys(spoken)),
            "capabilities": list(map(present, capabilities)),
            "version": description.version,
            "vendor": publisher(description),
            "identity": is_did and uri(description.identifier),
            "identity_type": is_did and "did",
        }
    ) | facts.field(description)


FORMAT = Format("Agent Directory registration", _recognise, _read, _write, gather=lambda it: {"agents": list(it)})

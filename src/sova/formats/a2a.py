"""A2A agent cards: 0.1 to 1.0 are read, with the shape that tutorials teach, and 1.0 and 0.3 are written."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from sova.formats import facts, schemes
from sova.formats.reader import Node, clipped, fold
from sova.formats.registry import Format, Match
from sova.formats.writing import NO_VERSION, NOWHERE, about, keyed, present, summary
from sova.model.description import SLIM, Description, Extension, Interface, Provider, Skill
from sova.model.ids import slug
from sova.model.json import Object

JSONRPC, REST, GRPC = "JSONRPC", "HTTP+JSON", "GRPC"
SLIMRPC = "slimrpc"
"""What `slima2a` calls the SLIM binding. Its address is then a bare name."""
MEDIA_TYPE = "application/a2a-agent-card+json"
FACTS_EXTENSION = "urn:sova:facts"

_FOREIGN = "urn:sova:protocol:"
"""Begins the custom binding that stands for an endpoint which does not speak A2A."""
_BINDINGS = {"JSONRPC": JSONRPC, "JSONRPC20": JSONRPC, "HTTPJSON": REST, "REST": REST, "GRPC": GRPC}
_REQUIREMENTS = ("security", "securityRequirements")


def _recognise(card: Node) -> Match:
    if card.has("supportedInterfaces", "defaultInputModes", "preferredTransport"):
        return Match.MARKED
    if card.has("skills") and card.has("url", "endpoints"):
        return Match.SHAPED
    is_bare = card.has("name") and set(map(fold, card.value)) <= {"name", "description", "version", "provider", "tags"}
    is_like = card.has("skills") or (card.has("name", "description") and card.has("url", "capabilities", "endpoints"))
    return Match.LOOSE if is_bare or is_like else Match.NO


def read_card(card: Node) -> Description:
    """Takes what it can from an untidy card. Only the name is required."""
    name = card.required("name")
    card.expect("description", "version", "capabilities", "skills", "defaultInputModes", "defaultOutputModes")
    only_names = type(listed := card.peek("skills")) is list and all(type(it) is str for it in listed)
    skills = [_skill(it) for it in card.children("skills", short="name" if only_names else "", keyed="id")]
    if type(card.peek("capabilities")) is list:
        card.odd("capabilities", "is a list, where A2A has an object of protocol features")
        abilities = [_skill(it) for it in card.children("capabilities", short="name")] if not skills else []
        skills, features = skills or abilities, Node({})
        card.skip("capabilities")
    else:
        features = card.child("capabilities")
    provider = card.child("provider", short="organization")
    extensions = {it.text("uri"): it for it in features.children("extensions")}
    declared = extensions.pop(FACTS_EXTENSION, None)
    description = Description(
        name,
        card.text("description"),
        card.text("version"),
        Provider(provider.text("organization", "name"), provider.url("url")) if provider else None,
        card.url("documentationUrl"),
        card.text("iconUrl"),
        _modes(card, "defaultInputModes"),
        _modes(card, "defaultOutputModes"),
        skills,
        [
            Extension(uri, it.text("description"), it.flag("required"), it.object("params"))
            for uri, it in extensions.items()
            if uri
        ],
        streams=features.flag("streaming"),
        has_extended=features.flag("extendedAgentCard") | card.flag("supportsAuthenticatedExtendedCard"),
        interfaces=list(dict.fromkeys(_interfaces(card))),
        authentication=[
            *schemes.read(card.child("securitySchemes")),
            *schemes.read_one(card.child("authentication", short="type")),
        ],
        facts=facts.given(declared, "params") if declared else None,
    )
    # These are not A2A's, so they are passed on as well.
    extras = Node(card.value)
    description.identifier, description.tags = extras.text("id"), extras.texts("tags", "registryTags")
    if not description.interfaces:
        card.odd("supportedInterfaces", "is missing, and no other field names an endpoint")
    schemes.skip_requirements(card, *_REQUIREMENTS)
    # A signature would not hold for a rewritten card.
    description.unknown = card.rest("signatures", "endpoints", *_REQUIREMENTS) or None
    return description


def _skill(skill: Node) -> Skill:
    skill.expect("id", "name", "description")
    return Skill(
        skill.text("id"),
        skill.text("name"),
        skill.text("description"),
        skill.texts("tags"),
        skill.texts("examples"),
        _modes(skill, "inputModes"),
        _modes(skill, "outputModes"),
        skill.rest(*_REQUIREMENTS, "securitySchemes", "authentication") or None,
        Node(skill.value).object("inputSchema"),
        Node(skill.value).object("outputSchema"),
    )


def _modes(node: Node, name: str) -> list[str]:
    modes = node.texts(name)
    if word := next((it for it in modes if "/" not in it), None):
        node.odd(name, f"has {clipped(word)!r}, which is not a media type")
    return modes


def _interfaces(card: Node) -> Iterator[Interface]:
    version = clipped(card.text("protocolVersion"))
    endpoints = card.children("endpoints", short="url") if type(card.peek("endpoints")) is list else []
    if endpoints:
        card.odd("endpoints", "is not a field of A2A; it was read as `supportedInterfaces`")
    for entry in (*card.children("supportedInterfaces"), card, *card.children("additionalInterfaces"), *endpoints):
        key = "protocolBinding" if entry.has("protocolBinding") else "transport"
        key = "preferredTransport" if entry is card else key
        url, named = entry.url("url"), entry.text(key) or JSONRPC
        if not url:
            continue
        protocol, binding = "a2a", _BINDINGS.get(re.sub("[^A-Z0-9]", "", named.upper()), named)
        if named.startswith(_FOREIGN):
            protocol, _, binding = named.removeprefix(_FOREIGN).partition(":")
            yield Interface(url, protocol, binding, entry.text("protocolVersion").removeprefix(NO_VERSION))
            continue
        if binding in (SLIM, SLIMRPC):
            binding, url = SLIM, url if "://" in url else f"slim://{url}"
        elif binding not in _BINDINGS.values() and ":" not in binding:
            entry.odd(key, f"is {clipped(named)!r}, which is none of A2A's bindings")
            if fold(binding) in ("stdio", "streamablehttp") or card.mentions("protocols", "mcp"):
                protocol, binding = "mcp", binding.lower()
        elif binding != named:
            entry.odd(key, f"is {clipped(named)!r}, and was read as {binding}")
        spoken = entry.text("protocolVersion") or version or ("1.0" if key == "protocolBinding" else "")
        yield Interface(url, protocol, binding, spoken, "" if entry is card else entry.text("tenant"))


def write_card(description: Description) -> Object:
    """A 1.0 card that says what the description says, and passes on its unknown fields."""
    interfaces, provider = description.interfaces, description.provider
    extensions = list(description.extensions)
    if description.facts:
        extensions.append(Extension(FACTS_EXTENSION, params=facts.field(description)[facts.KEY]))
    secured = schemes.as_openapi(description.authentication)
    card = {
        "name": description.name,
        "description": description.description,
        "version": description.version,
        "supportedInterfaces": [_written_interface(it) for it in interfaces],
        "capabilities": {"streaming": description.streams}
        | present({"extendedAgentCard": description.has_extended, "extensions": list(map(_extension, extensions))}),
        "defaultInputModes": list(description.input_modes or ["text/plain"]),
        "defaultOutputModes": list(description.output_modes or ["text/plain"]),
        "skills": [_written_skill(it) for it in description.skills],
    } | present(
        {
            "provider": provider and {"organization": provider.organization, "url": provider.url or interfaces[0].url},
            "documentationUrl": description.documentation_url,
            "iconUrl": description.icon_url,
            "securitySchemes": {name: _wrapped(it) for name, it in secured.items()},
            "securityRequirements": [{"schemes": {name: {"list": []}}} for name in secured],
        }
    )
    return card | (description.unknown or {}) | card


def _written_interface(it: Interface) -> Object:
    is_own = it.protocol == "a2a"
    return {
        "url": it.url,
        "protocolBinding": (it.binding or JSONRPC) if is_own else f"{_FOREIGN}{it.protocol}:{it.binding}",
        "protocolVersion": it.version or ("0.3" if is_own else NO_VERSION),  # 0.3 is what A2A takes silence to mean.
    } | present({"tenant": it.tenant})


def _written_skill(it: Skill) -> Object:
    skill = {"id": it.id, "name": it.name, "description": it.description, "tags": list(it.tags)} | present(
        {"examples": list(it.examples), "inputModes": list(it.input_modes), "outputModes": list(it.output_modes)}
    )
    return skill | (it.unknown or {}) | skill


def _extension(it: Extension) -> Object:
    written = present({"uri": it.uri, "description": it.description, "required": it.required})
    return written if it.params is None else written | {"params": it.params}


def _wrapped(scheme: Object) -> Object:
    fields = {"location" if key == "in" else key: value for key, value in scheme.items() if key != "type"}
    return {schemes.WRAPPERS[scheme["type"]]: fields}


def _unwrapped(scheme: Object) -> Object:
    kind = next(kind for kind, wrapper in schemes.WRAPPERS.items() if wrapper in scheme)
    fields = scheme[schemes.WRAPPERS[kind]]
    return {"type": kind} | {"in" if key == "location" else key: value for key, value in fields.items()}


def with_old_fields(card: Object, *, proto: bool = False) -> Object:
    """A 1.0 card that 0.3 and 0.1 clients can read too. With `proto`, as 0.3's gRPC has it."""
    interfaces = card["supportedInterfaces"]
    card = card | {
        "url": interfaces[0]["url"],
        "preferredTransport": interfaces[0]["protocolBinding"],
        "protocolVersion": "0.3.0",
        "additionalInterfaces": [{"url": it["url"], "transport": it["protocolBinding"]} for it in interfaces],
        "supportsAuthenticatedExtendedCard": "extendedAgentCard" in card["capabilities"],
    }
    if secured := card.get("securitySchemes"):
        card["security"] = card["securityRequirements"] if proto else [{name: []} for name in secured]
        if not proto:
            card["securitySchemes"] = {name: _unwrapped(it) | it for name, it in secured.items()}
    return card


def strict_card(description: Description) -> Object:
    """A 1.0 card with every required field filled, and none that A2A does not define."""
    skills = description.skills or [
        Skill(name=description.name, description=summary(description), examples=description.examples)
    ]
    provider = description.provider
    return write_card(
        replace(
            description,
            description=summary(description),
            version=description.version or NO_VERSION,
            provider=provider and replace(provider, organization=provider.organization or description.name),
            interfaces=[it for it in description.interfaces if it.url] or [Interface(NOWHERE, "a2a", JSONRPC, "1.0")],
            skills=[
                replace(
                    it,
                    name=it.name or it.id,
                    description=about(it),
                    tags=it.tags or [clipped(tag) for tag in description.tags[:10]] or [slug(it.name or it.id)],
                    unknown=None,
                )
                for it in keyed(skills)
            ],
            unknown=None,
        )
    )


def _old_card(description: Description) -> Object:
    card = with_old_fields(strict_card(description))
    del card["supportedInterfaces"]
    card.pop("securityRequirements", None)
    card["capabilities"].pop("extendedAgentCard", None)
    return card | present({"securitySchemes": schemes.as_openapi(description.authentication)})


FORMAT = Format("A2A agent card", _recognise, lambda card: [read_card(card)], strict_card, MEDIA_TYPE)
OLD_FORMAT = Format("A2A 0.3 agent card", lambda _: Match.NO, FORMAT.read, _old_card, MEDIA_TYPE)

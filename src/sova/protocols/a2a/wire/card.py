"""Agent cards: reading an agent's in any version, and writing Sova's own for it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from sova.model import json
from sova.model.description import Description, Extension, Provider, Skill
from sova.model.json import Object
from sova.protocols.a2a.wire.shape import ID, OBJECT, TEXT, TEXTS, Codec, Malformed, Shape

JSONRPC, REST, GRPC = "JSONRPC", "HTTP+JSON", "GRPC"
WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")

_BINDINGS = {"JSONRPC": JSONRPC, "JSONRPC20": JSONRPC, "HTTPJSON": REST, "REST": REST, "GRPC": GRPC}
_SECURITY = ("security", "securityRequirements", "securitySchemes", "authentication")
_ADDRESSING = (
    "url",
    "endpoints",
    "supportedInterfaces",
    "additionalInterfaces",
    "preferredTransport",
    "protocolVersion",
)

_SKILL = Shape(
    Skill,
    lenient=True,
    always=("id", "name", "description", "tags"),
    ignored=_SECURITY,
    id=ID,
    name=TEXT,
    description=TEXT,
    tags=TEXTS,
    examples=TEXTS,
    inputModes=TEXTS,
    outputModes=TEXTS,
)
_EXTENSION = Shape(Extension, lenient=True, required=("uri",), uri=TEXT, description=TEXT, params=OBJECT)
_CARD = Shape(
    Description,
    lenient=True,
    required=("name",),
    always=("description", "version", "skills"),
    # A signature would not hold for the rewritten card.
    ignored=(*_SECURITY, *_ADDRESSING, "capabilities", "signatures", "supportsAuthenticatedExtendedCard"),
    name=TEXT,
    description=TEXT,
    version=ID,
    provider=Shape(Provider, always=("organization",), organization=TEXT, url=TEXT).codec,
    documentationUrl=TEXT,
    iconUrl=TEXT,
    defaultInputModes=("input_modes", TEXTS),
    defaultOutputModes=("output_modes", TEXTS),
    skills=Codec(
        list,
        lambda items: [_SKILL.read(it) for it in _objects(items)],
        lambda skills: [_SKILL.write(it) for it in skills],
    ),
)


class Interface(NamedTuple):
    url: str
    binding: str
    version: str
    """Empty if the card does not say."""
    tenant: str = ""


def read_card(card: Any) -> tuple[Description, list[Interface]]:
    """Takes what it can from an untidy card. Only the name is required."""
    if type(card) is not dict:
        raise Malformed("is not a JSON object")
    description = _CARD.read(card)
    capabilities = card["capabilities"] if type(card.get("capabilities")) is dict else {}
    description.streams = capabilities.get("streaming") is True
    description.has_extended = True in (
        capabilities.get("extendedAgentCard"),
        card.get("supportsAuthenticatedExtendedCard"),
    )
    description.extensions = [
        replace(_EXTENSION.read(it), required=it.get("required") is True)
        for it in _objects(capabilities.get("extensions"))
        if it.get("uri") and type(it["uri"]) is str
    ]
    return description, list(dict.fromkeys(_interfaces(card)))


def _objects(value: Any) -> list[Object]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def _interfaces(card: Object) -> Iterable[Interface]:
    endpoints = card.get("endpoints")
    listed = [
        *_objects(card.get("supportedInterfaces")),
        {"url": card.get("url"), "transport": card.get("preferredTransport")},
        *_objects(card.get("additionalInterfaces")),
        *({"url": it} if type(it) is str else it for it in (endpoints if type(endpoints) is list else ())),
    ]
    for entry in _objects(listed):
        named = str(entry.get("protocolBinding") or entry.get("transport") or JSONRPC)
        binding = _BINDINGS.get(re.sub("[^A-Z0-9]", "", named.upper()))
        version = (
            entry.get("protocolVersion") or card.get("protocolVersion") or ("1.0" if "protocolBinding" in entry else "")
        )
        if binding and type(entry.get("url")) is str:
            yield Interface(entry["url"].strip(), binding, str(version), str(entry.get("tenant") or ""))


def without(addresses: re.Pattern[str], description: Description) -> Description:
    """The description with the agent's own addresses taken out. Extension URIs are names, and stay."""

    def link(url: str) -> str:
        return "" if addresses.search(url) else url

    def text(words: str) -> str:
        return addresses.sub("the-agent", words)

    def fields(unknown: Object | None) -> Object | None:
        kept = {key: it for key, it in (unknown or {}).items() if not addresses.search(json.encode(it).decode())}
        return kept or None

    provider = description.provider
    return replace(
        description,
        name=text(description.name),
        description=text(description.description),
        provider=provider and Provider(text(provider.organization), link(provider.url)),
        documentation_url=link(description.documentation_url),
        icon_url=link(description.icon_url),
        skills=[
            replace(
                it,
                name=text(it.name),
                description=text(it.description),
                tags=list(map(text, it.tags)),
                examples=list(map(text, it.examples)),
                unknown=fields(it.unknown),
            )
            for it in description.skills
        ],
        extensions=[
            replace(it, description=text(it.description), params=fields(it.params)) for it in description.extensions
        ],
        unknown=fields(description.unknown),
    )


def write_card(description: Description, interfaces: Sequence[Interface], *, keyed: bool) -> Object:
    """A pure 1.0 card. Streaming and push are Sova's, whatever the agent can do."""
    card = _CARD.write(description)
    card.setdefault("defaultInputModes", ["text/plain"])
    card.setdefault("defaultOutputModes", ["text/plain"])
    if "provider" in card:
        card["provider"].setdefault("url", interfaces[0].url)
    card["supportedInterfaces"] = [
        {"url": it.url, "protocolBinding": it.binding, "protocolVersion": "1.0"}
        | ({"tenant": it.tenant} if it.tenant else {})
        for it in interfaces
    ]
    card["capabilities"] = {"streaming": True, "pushNotifications": True}
    if description.has_extended:
        card["capabilities"]["extendedAgentCard"] = True
    if description.extensions:
        card["capabilities"]["extensions"] = [
            _EXTENSION.write(it) | ({"required": True} if it.required else {}) for it in description.extensions
        ]
    if keyed:
        card["securitySchemes"] = {"sova": {"httpAuthSecurityScheme": {"scheme": "bearer"}}}
        card["securityRequirements"] = [{"schemes": {"sova": {"list": []}}}]
    return card


def with_old_fields(card: Object, *, proto: bool = False) -> Object:
    """A 1.0 card that 0.3 and 0.1 clients can read too. With `proto`, as 0.3's gRPC has it."""
    interfaces = card["supportedInterfaces"]
    card = card | {
        "url": interfaces[0]["url"],
        "preferredTransport": JSONRPC,
        "protocolVersion": "0.3.0",
        "additionalInterfaces": [{"url": it["url"], "transport": it["protocolBinding"]} for it in interfaces],
        "supportsAuthenticatedExtendedCard": "extendedAgentCard" in card["capabilities"],
    }
    if "securitySchemes" in card:
        card["security"] = card["securityRequirements"] if proto else [{"sova": []}]
        if not proto:
            card["securitySchemes"] = {"sova": {"type": "http", "scheme": "bearer", **card["securitySchemes"]["sova"]}}
    return card

"""W3C Web of Things Thing Descriptions, and LMOS agents. Actions, properties and events are all skills."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from sova.formats import facts, schemas, schemes
from sova.formats.reader import Node
from sova.formats.registry import Format, Match
from sova.formats.writing import endpoint, keyed, present, publisher, uri
from sova.model import json
from sova.model.description import Authentication, Description, Interface, Provider, Skill
from sova.model.json import Object

ACTIONS, PROPERTIES, EVENTS = "actions", "properties", "events"
OBSERVABLE = "observable"
"""A tag of a property."""
BARE = "x-wot-input"
"""A skill's arguments are an object. In their schema, this names the one that holds an input of another type."""
VARIABLES = "x-wot-uriVariables"
"""Likewise, the arguments that go in a form's address."""

MAX_SHARED_BYTES = 4_096
"""Of a thing's own URI variables, which each of its skills may repeat."""

_KINDS = {ACTIONS: "", PROPERTIES: "property", EVENTS: "event"}
"""The tag that tells a skill of each kind."""
_SCHEMES = ("nosec", "basic", "digest", "bearer", "psk", "oauth2", "apikey")
_LOCATIONS = (None, "header", "query", "body", "cookie", "uri", "auto")
_NOT_OF_THE_DATA = {"forms", "urivariables", "observable", "title", "titles", "description", "descriptions", "@type"}
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://[^/?#]+", re.IGNORECASE)


class Offer(NamedTuple):
    kind: str
    key: str
    node: Node
    skill: Skill


def kind_of(skill: Skill) -> str:
    return next((kind for kind, tag in _KINDS.items() if tag and tag in skill.tags[:1]), ACTIONS)


def name_of(skill: Skill) -> str:
    """Without the prefix that tells a property or an event from another skill of its name."""
    return skill.id if (kind := kind_of(skill)) == ACTIONS else skill.id.removeprefix(f"{_KINDS[kind]}:")


def bare_argument(skill: Skill) -> str:
    name = (skill.input_schema or {}).get(BARE)
    return name if type(name) is str and name in _fields(skill) else ""


def variables_of(skill: Skill) -> Object:
    names = (skill.input_schema or {}).get(VARIABLES)
    named = {it for it in names if type(it) is str} if type(names) is list else ()
    return {name: it for name, it in _fields(skill).items() if name in named}


def href_of(form: Node) -> str:
    """node-wot escapes the template in a CoAP form."""
    return re.sub(r"%7B%3F[\w%.-]+%7D$", lambda it: unquote(it[0]), form.url("href"))


def _fields(skill: Skill) -> Object:
    return fields if type(fields := (skill.input_schema or {}).get("properties")) is dict else {}


def _recognise(thing: Node) -> Match:
    if thing.mentions("@context", "wot/td"):
        return Match.MARKED
    return Match.SHAPED if thing.has("title") and thing.has("actions", "securityDefinitions") else Match.NO


def _read(thing: Node) -> list[Description]:
    name = thing.required("title")
    if thing.mentions("@type", "ThingModel"):
        thing.odd("@type", "says that this is a model of things, and not one that can be called")
    else:
        thing.expect("@context", "securityDefinitions", "security")
    thing.skip("@context")
    schemes.skip_requirements(thing, "security")
    offers = offers_of(thing)
    vendor = thing.child("lmos:metadata").child("lmos:vendor")
    support = thing.url("support")
    return [
        Description(
            name,
            thing.text("description"),
            thing.child("version", short="instance").text("instance"),
            Provider(vendor.text("lmos:name"), vendor.url("lmos:url")) if vendor else None,
            support,
            skills=[it.skill for it in offers],
            identifier=thing.text("id"),
            tags=[it for it in thing.texts("@type", lone=True) if it not in ("Thing", "lmos:Agent")],
            interfaces=list(_interfaces(thing, [it.node for it in offers])),
            authentication=schemes.read(thing.child("securityDefinitions")),
            created_at=thing.time("created"),
        )
    ]


def offers_of(thing: Node) -> list[Offer]:
    shared, offers = thing.object("uriVariables") or {}, dict[str, Offer]()
    if len(json.encode(shared)) > MAX_SHARED_BYTES:
        thing.odd("uriVariables", f"take more than {MAX_SHARED_BYTES:,} bytes, so only their names were read")
        shared = {name: {} for name in shared}
    for kind, tag in _KINDS.items():
        for key, node in thing.child(kind).members():
            skill = _skill(kind, key, node, shared)
            while skill.id in offers:
                skill.id = f"{tag}:{skill.id}"
            offers[skill.id] = Offer(kind, key, node, skill)
    return list(offers.values())


def _skill(kind: str, key: str, offer: Node, shared: Object) -> Skill:
    types = [it for it in offer.texts("@type", lone=True) if it not in _KINDS.values()]
    is_observable = kind == PROPERTIES and offer.peek(OBSERVABLE) is True
    tags = [*filter(None, [_KINDS[kind], OBSERVABLE if is_observable else ""]), *types]
    skill = Skill(key, offer.text("title") or key, offer.text("description"), tags)
    variables, takes = offer.object("uriVariables") or {}, None
    if shared:
        hrefs = " ".join(href_of(it) for it in Node(offer.value).children("forms"))
        used = re.findall(r"[\w.%-]+", " ".join(re.findall(r"\{[^{}]*\}", hrefs)))
        variables = {name: shared[name] for name in used if name in shared} | variables
    if kind == PROPERTIES:
        skill.output_schema = offer.rest(*_NOT_OF_THE_DATA) or None
    else:
        takes, skill.output_schema = offer.object("input"), offer.object("output", "data")
    skill.input_schema = _arguments(takes, variables)
    return skill


def _arguments(takes: Object | None, variables: Object) -> Object | None:
    if takes is None:
        schema: Object = {"type": "object"}
    elif takes.get("type") == "object" and not (variables and variables.keys() & _fields(Skill(input_schema=takes))):
        schema = takes
    else:
        name = "input"
        while name in variables:
            name += "_"
        schema = {"type": "object", "properties": {name: takes}, "required": [name], BARE: name}
    if variables:
        return schema | {"properties": _fields(Skill(input_schema=schema)) | variables, VARIABLES: list(variables)}
    return None if takes is None else schema


def _interfaces(thing: Node, offers: list[Node]) -> Iterator[Interface]:
    """The base, and each origin that a form names. The forms themselves stay in the original."""
    base, protocol = thing.url("base"), thing.text("sova:protocol") or "wot"
    if base:
        origin = _ORIGIN.match(base)
        yield Interface(base, protocol, origin[1].lower() if origin and protocol == "wot" else "")
    for node in (thing, *offers):
        for form in Node(node.value).children("forms"):
            if (origin := _ORIGIN.match(form.url("href"))) and not base.startswith(origin[0]):
                yield Interface(origin[0], "wot", origin[1].lower())
    for link in Node(thing.value).children("links"):
        if other := link.text("sova:protocol"):
            yield Interface(link.url("href"), other, link.text("sova:binding"), link.text("sova:version"))


def affordance(kind: str, skill: Skill) -> Object:
    """Without its forms."""
    variables = {name: _portable(it) for name, it in variables_of(skill).items()}
    gives = _portable(skill.output_schema)
    data = {ACTIONS: {"input": _portable(_input(skill)), "output": gives}, EVENTS: {"data": gives}}.get(kind)
    named = {
        "title": skill.name,
        "description": skill.description,
        "@type": [it for it in skill.tags if it not in (_KINDS[kind], OBSERVABLE, "tm:ThingModel")],
        OBSERVABLE: kind == PROPERTIES and OBSERVABLE in skill.tags,
        "uriVariables": variables,
    }
    return (gives if data is None else present(data)) | present(named)


def _input(skill: Skill) -> object:
    if bare := bare_argument(skill):
        return _fields(skill)[bare]
    if not (variables := variables_of(skill)):
        return skill.input_schema
    rest = {key: it for key, it in (skill.input_schema or {}).items() if key != VARIABLES}
    fields = {name: it for name, it in _fields(skill).items() if name not in variables}
    return fields and rest | {"properties": fields}


def _portable(schema: object) -> Object:
    return schemas.portable(schema, one_type=True) if type(schema) is dict else {}


def _definition(scheme: Object) -> Object:
    """WoT wants a prefix on the schemes that it does not define."""
    name = scheme["scheme"] if scheme["scheme"] in _SCHEMES else f"sova:{scheme['scheme']}"
    flow = name == "oauth2" and "client"  # TD 1.1 requires one, and a hint's token URL is that of this flow.
    return present(scheme | {"scheme": name, "flow": flow, "in": scheme.get("in") in _LOCATIONS and scheme.get("in")})


def _write(description: Description) -> Object:
    where = endpoint(description, "wot")
    is_foreign = where.protocol not in ("", "wot")
    offers: dict[str, Object] = {kind: {} for kind in _KINDS}
    for skill in keyed(description.skills):
        kind = kind_of(skill)
        name = skill.id if name_of(skill) in offers[kind] else name_of(skill)
        href = where.url if is_foreign else f"{where.url.rstrip('/')}/{kind}/{quote(name, safe='')}"
        offers[kind][name] = affordance(kind, skill) | {"forms": [{"href": href}]}
    definitions = schemes.as_definitions(description.authentication or [Authentication("nosec")])
    provider = description.provider
    vendor = provider and present({"lmos:name": publisher(description), "lmos:url": provider.url})
    prefixes = {"lmos": "https://eclipse.dev/lmos/protocol/v1", "sova": "urn:sova:"}
    return present(
        {
            "@context": ["https://www.w3.org/2022/wot/td/v1.1", prefixes],
            "@type": ["Thing" if description.format == "wot" else "lmos:Agent"]
            + [it for it in description.tags if it != "tm:ThingModel"],
            "id": uri(description.identifier),
            "title": description.name,
            "description": description.description,
            "version": description.version and {"instance": description.version},
            "created": description.created_at,
            "support": uri(description.documentation_url),
            "lmos:metadata": vendor and {"lmos:vendor": vendor},
            "base": where.url,
            "sova:protocol": is_foreign and where.protocol,
            "securityDefinitions": {name: _definition(it) for name, it in definitions.items()},
            "security": next(iter(definitions)),
            **offers,
        }
    ) | facts.field(description)


FORMAT = Format(
    "WoT Thing Description", _recognise, _read, _write, "application/td+json", invents="a form for each skill"
)

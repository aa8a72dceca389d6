"""W3C Web of Things Thing Descriptions, and LMOS agents. Actions, properties and events are all skills."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from sova.formats import facts, schemas, schemes
from sova.formats.reader import Node
from sova.formats.registry import Format, Match
from sova.formats.writing import endpoint, keyed, present, publisher, uri
from sova.model.description import Authentication, Description, Interface, Provider, Skill
from sova.model.json import Object

_KINDS = {"actions": "", "properties": "property", "events": "event"}
"""The tag that tells a skill of each kind."""
_SCHEMES = ("nosec", "basic", "digest", "bearer", "psk", "oauth2", "apikey")
_LOCATIONS = (None, "header", "query", "body", "cookie", "uri", "auto")
_NOT_OF_THE_DATA = {"forms", "urivariables", "observable", "title", "titles", "description", "descriptions", "@type"}
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://[^/?#]+", re.IGNORECASE)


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
    thing.skip("@context", "security")
    offers = [(kind, key, it) for kind in _KINDS for key, it in thing.child(kind).members()]
    vendor = thing.child("lmos:metadata").child("lmos:vendor")
    support = thing.url("support")
    return [
        Description(
            name,
            thing.text("description"),
            thing.child("version", short="instance").text("instance"),
            Provider(vendor.text("lmos:name"), vendor.url("lmos:url")) if vendor else None,
            support,
            skills=[_skill(*it) for it in offers],
            identifier=thing.text("id"),
            tags=[it for it in thing.texts("@type", lone=True) if it not in ("Thing", "lmos:Agent")],
            interfaces=list(_interfaces(thing, [it for _, _, it in offers])),
            authentication=schemes.read(thing.child("securityDefinitions")),
            created_at=thing.time("created"),
        )
    ]


def _skill(kind: str, key: str, offer: Node) -> Skill:
    tags = [*filter(None, [_KINDS[kind]]), *offer.texts("@type", lone=True)]
    skill = Skill(key, offer.text("title") or key, offer.text("description"), tags)
    if kind == "properties":
        skill.output_schema = offer.rest(*_NOT_OF_THE_DATA) or None
    else:
        skill.input_schema, skill.output_schema = offer.object("input"), offer.object("output", "data")
    return skill


def _interfaces(thing: Node, offers: list[Node]) -> Iterator[Interface]:
    """The base, and each origin that a form names. The forms themselves are not kept."""
    base, protocol = thing.url("base"), thing.text("sova:protocol") or "wot"
    if base:
        origin = _ORIGIN.match(base)
        yield Interface(base, protocol, origin[1].lower() if origin and protocol == "wot" else "")
    for node in (thing, *offers):
        for form in Node(node.value).children("forms"):
            if (origin := _ORIGIN.match(form.url("href"))) and not base.startswith(origin[0]):
                yield Interface(origin[0], "wot", origin[1].lower())


def _offer(kind: str, skill: Skill, href: str) -> Object:
    takes, gives = (schemas.portable(it or {}, one_type=True) for it in (skill.input_schema, skill.output_schema))
    data = {"actions": {"input": takes, "output": gives}, "events": {"data": gives}}.get(kind)
    named = {
        "title": skill.name,
        "description": skill.description,
        "@type": [it for it in skill.tags if it not in (_KINDS[kind], "tm:ThingModel")],
    }
    return (gives if data is None else present(data)) | present(named) | {"forms": [{"href": href}]}


def _definition(scheme: Object) -> Object:
    """WoT wants a prefix on the schemes that it does not define."""
    name = scheme["scheme"] if scheme["scheme"] in _SCHEMES else f"sova:{scheme['scheme']}"
    return present(scheme | {"scheme": name, "in": scheme.get("in") in _LOCATIONS and scheme.get("in")})


def _write(description: Description) -> Object:
    where = endpoint(description, "wot")
    is_foreign = where.protocol not in ("", "wot")
    offers: dict[str, Object] = {kind: {} for kind in _KINDS}
    for skill in keyed(description.skills):
        kind = next((kind for kind, tag in _KINDS.items() if tag and tag in skill.tags[:1]), "actions")
        href = where.url if is_foreign else f"{where.url.rstrip('/')}/{kind}/{quote(skill.id, safe='')}"
        offers[kind][skill.id] = _offer(kind, skill, href)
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

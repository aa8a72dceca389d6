"""AI Catalogs and ARD manifests: lists of typed entries, each holding a native document or pointing to one."""

import re
from collections.abc import Sequence

from sova.formats import a2a, facts, mcp
from sova.formats.reader import Node, Unusable, clipped
from sova.formats.registry import Format, Match, absorb, each, named, recognise
from sova.formats.writing import domain, keyed, present, publisher, uri
from sova.model.description import Description, Link, Provider, Skill
from sova.model.ids import slug
from sova.model.json import Object

MEDIA_TYPE = "application/ai-catalog+json"
MAX_NESTING = 4
"""Of catalogues within catalogues, as the specification advises."""

_IDENTIFIER = re.compile(r"urn:air:[a-zA-Z0-9.-]+(:[a-zA-Z0-9._-]+){1,2}")
"""What both ARD 0.9 and 0.91 allow."""


def _recognise(document: Node) -> Match:
    if type(document.peek("entries")) is list:
        return Match.MARKED if document.has("specVersion", "host") else Match.SHAPED
    is_entry = document.mentions("identifier", "urn:ai") and not document.has("protocolType")
    return Match.MARKED if is_entry else Match.NO


def _read(catalog: Node, depth: int = 1) -> list[Description]:
    if not catalog.has("entries"):
        return _entry(catalog, None, depth)
    if depth > MAX_NESTING:
        raise catalog.refusal("", f"is nested in more than {MAX_NESTING} catalogues")
    catalog.skip("specVersion")
    host = catalog.child("host", short="displayName")
    provider = Provider(clipped(host.text("displayName"), 200), host.url("documentationUrl"))
    return each(catalog, "entries", lambda it: _entry(it, provider if provider != Provider() else None, depth))


def _entry(entry: Node, provider: Provider | None, depth: int) -> list[Description]:
    data = entry.child("data", "inline")
    if data.has("entries"):
        return _read(data, depth + 1)
    identifier = entry.text("identifier")
    entry.expect("identifier", "type")
    description = Description(
        entry.text("displayName").strip(),
        entry.text("description"),
        entry.text("version"),
        identifier=identifier,
        tags=entry.texts("tags"),
        examples=entry.texts("representativeQueries"),
        links=[Link(entry.url("url"), entry.text("type", "mediaType"))],
        created_at=entry.time("updatedAt"),
        facts=facts.given(entry.child("metadata"), facts.KEY),
    )
    if not data and not entry.has("url"):
        entry.odd("", "has neither `url` nor `data`")
    # A lone entry in place of the data could go on nesting for ever.
    if (name := recognise(data)) and named(name) is not FORMAT:
        try:
            inner = list(named(name).read(data))
            if not inner[0].original:  # It would be one of a list.
                absorb(description, inner[0])
        except Unusable as error:
            data.odd("", f"was skipped: {error}")
    description.name = description.name or identifier.rpartition(":")[2].strip() or entry.required("displayName")
    description.provider = description.provider or provider
    capabilities = entry.texts("capabilities")
    description.skills = description.skills or [Skill(it, it) for it in capabilities]
    return [description]


def _artifact(description: Description) -> Object:
    protocols = {it.protocol for it in description.interfaces}
    if not protocols and (link := next((it for it in description.links if it.media_type and uri(it.url)), None)):
        return {"type": link.media_type, "url": uri(link.url)}
    if protocols == {"mcp"} or (not protocols and description.format.startswith("mcp")):
        return {"type": mcp.CARD_MEDIA_TYPE, "data": mcp.server_card(description)}
    return {"type": a2a.MEDIA_TYPE, "data": a2a.strict_card(description)}


def _write(description: Description) -> Object:
    identifier = description.identifier
    if not _IDENTIFIER.fullmatch(identifier):
        identifier = f"urn:air:{domain(description)}:agent:{slug(description.name)}"
    queries = list(
        dict.fromkeys([*description.examples, *(it for skill in description.skills for it in skill.examples)])
    )
    entry = {"identifier": identifier, "displayName": description.name, **_artifact(description)} | present(
        {
            "description": description.description,
            "version": description.version,
            "tags": list(description.tags),
            "capabilities": [it.id for it in keyed(description.skills)],
            "representativeQueries": len(queries) > 1 and queries[:5],  # The schema wants two to five.
            "updatedAt": description.created_at,
            "metadata": facts.field(description, as_text=True),
        }
    )
    host = description.provider and present(
        {"displayName": publisher(description) or description.name, "documentationUrl": uri(description.provider.url)}
    )
    return present({"specVersion": "1.0", "host": host, "entries": [entry]})


def _gather(catalogs: Sequence[Object]) -> Object:
    hosts = [it.get("host") for it in catalogs]
    host = hosts[0] if hosts and hosts.count(hosts[0]) == len(hosts) else None
    return present({"specVersion": "1.0", "host": host}) | {"entries": [it["entries"][0] for it in catalogs]}


FORMAT = Format("AI Catalog or ARD manifest", _recognise, _read, _write, MEDIA_TYPE, _gather)

"""Agent manifests of ACP, the Agent Communication Protocol of IBM and BeeAI."""

from sova.formats import facts, whereabouts
from sova.formats.reader import Node
from sova.formats.registry import Format, Match
from sova.formats.writing import about, present, publisher, summary, uri
from sova.model.description import Description, Provider, Skill
from sova.model.ids import slug
from sova.model.json import Object

_ANYTHING = "*/*"


def _recognise(manifest: Node) -> Match:
    if manifest.has("input_content_types", "output_content_types"):
        return Match.MARKED
    return Match.LOOSE if manifest.has("name") and type(manifest.peek("metadata")) is dict else Match.NO


def _read(manifest: Node) -> list[Description]:
    name, metadata = manifest.required("name"), manifest.child("metadata")
    manifest.expect("description")
    author = metadata.child("author", short="name")
    links = {it.text("type").lower(): it.url("url") for it in metadata.children("links")}
    return [
        Description(
            name,
            manifest.text("description"),
            provider=Provider(author.text("name"), author.url("url")) if author else None,
            documentation_url=links.get("documentation") or links.get("homepage") or links.get("source-code", ""),
            input_modes=[it for it in manifest.texts("input_content_types") if it != _ANYTHING],
            output_modes=[it for it in manifest.texts("output_content_types") if it != _ANYTHING],
            skills=[
                Skill(name=it.text("name"), description=it.text("description"))
                for it in metadata.children("capabilities", short="name")
            ],
            tags=metadata.texts("tags") + metadata.texts("domains"),
            created_at=metadata.time("created_at"),
            interfaces=whereabouts.given(metadata, "acp"),
            facts=facts.given(metadata, facts.KEY),
        )
    ]


def _write(description: Description) -> Object:
    documentation, provider = uri(description.documentation_url), description.provider
    metadata = {
        "capabilities": [{"name": it.name or it.id, "description": about(it)} for it in description.skills],
        "tags": list(description.tags),
        "author": provider and present({"name": publisher(description) or description.name, "url": uri(provider.url)}),
        "links": documentation and [{"type": "documentation", "url": documentation}],
        "created_at": description.created_at,
    }
    return {
        "name": slug(description.name),
        "description": summary(description),
        "input_content_types": list(description.input_modes or [_ANYTHING]),
        "output_content_types": list(description.output_modes or [_ANYTHING]),
        "metadata": present(metadata) | facts.field(description) | whereabouts.field(description, "acp"),
    }


FORMAT = Format("ACP agent manifest", _recognise, _read, _write, gather=lambda manifests: {"agents": list(manifests)})

"""Wildcard's agents.json: flows of calls, laid over the OpenAPI documents that it points to."""

from sova.formats import facts, openapi, schemas
from sova.formats.reader import Node
from sova.formats.registry import Format, Match
from sova.formats.writing import NO_VERSION, about, keyed, summary
from sova.model.description import Description, Link, Skill
from sova.model.json import Object


def _read(document: Node) -> list[Description]:
    info = document.child("info")
    name = info.required("title")
    info.expect("version", "description")
    document.expect("sources", "flows")
    document.skip("agentsJson")
    return [
        Description(
            name,
            info.text("description"),
            info.text("version"),
            skills=[_skill(it) for it in document.children("flows")],
            links=[Link(it.url("path"), openapi.MEDIA_TYPE) for it in document.children("sources")],
        )
    ]


def _skill(flow: Node) -> Skill:
    flow.expect("id", "title", "description")
    fields = flow.child("fields")
    _, body = openapi.content(fields.child("requestBody"))
    return Skill(
        flow.text("id"),
        flow.text("title"),
        flow.text("description"),
        input_schema=schemas.of_parameters(fields.children("parameters"), body),
        output_schema=fields.child("responses").object("success") or None,
    )


def _flow(skill: Skill) -> Object:
    fields: Object = {"parameters": [], "responses": {"success": skill.output_schema or {}}}
    if skill.input_schema:
        fields["requestBody"] = {"content": {"application/json": {"schema": skill.input_schema}}}
    return {
        "id": skill.id,
        "title": skill.name or skill.id,
        "description": about(skill),
        "actions": [],
        "fields": fields,
    }


def _write(description: Description) -> Object:
    sources = [it.url for it in description.links if "openapi" in it.media_type]
    version = description.version or NO_VERSION
    return {
        "agentsJson": "0.1.0",
        "info": {"title": description.name, "version": version, "description": summary(description)},
        "sources": [{"id": f"source{index}", "path": url} for index, url in enumerate(sources, 1)],
        "flows": [_flow(it) for it in keyed(description.skills)],
    } | facts.field(description)


FORMAT = Format(
    "agents.json",
    lambda document: Match.MARKED if document.has("agentsJson") else Match.NO,
    _read,
    _write,
    invents="a flow for each skill, with no actions in it",
)

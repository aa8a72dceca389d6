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
    references = schemas.References(document)
    return [
        Description(
            name,
            info.text("description"),
            info.text("version"),
            skills=[_skill(it, references) for it in document.children("flows")],
            links=[Link(it.url("path"), openapi.MEDIA_TYPE) for it in document.children("sources")],
        )
    ]


def signature(flow: Node, references: schemas.References) -> openapi.Signature:
    fields = flow.child("fields")
    named = {name: it for it in fields.children("parameters") if (name := it.text("name"))}
    parameters = (openapi.Parameter(name, "", it.flag("required"), it) for name, it in named.items())
    return openapi.signature(parameters, fields.child("requestBody"), references)


def _skill(flow: Node, references: schemas.References) -> Skill:
    flow.expect("id", "title", "description")
    return Skill(
        flow.text("id"),
        flow.text("title"),
        flow.text("description"),
        input_schema=signature(flow, references).schema(references),
        output_schema=flow.child("fields").child("responses").object("success") or None,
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

"""OpenAPI: 2.0 to 3.1 are read, and 3.1 is written. Each operation is a skill."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from sova.formats import facts, schemas, schemes
from sova.formats.reader import Node, clipped
from sova.formats.registry import Format, Match
from sova.formats.writing import NO_VERSION, keyed, present, publisher, uri
from sova.model.description import Description, Interface, Provider, Skill
from sova.model.json import Object

MEDIA_TYPE = "application/vnd.oai.openapi+json"

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace")
_JSON = "application/json"


def _recognise(api: Node) -> Match:
    """Other formats have a field `openapi` too, for a link."""
    is_api = api.has("openapi", "swagger") and (api.has("info", "paths") or not api.has("name"))
    return Match.MARKED if is_api else Match.NO


def _read(api: Node) -> list[Description]:
    info = api.child("info")
    name, contact = info.required("title"), info.child("contact")
    info.expect("version")
    api.skip("openapi", "swagger", "security", "definitions", "parameters", "responses")
    components = api.child("components")
    components.skip("schemas", "parameters", "responses", "requestBodies")
    references = schemas.References(api)
    skills = []
    for path, item in api.child("paths").members():
        inlined = Node(references.inlined(item.value), item.path, item.oddities)
        skills += [_skill(path, inlined, method) for method in _METHODS if inlined.has(method)]
        item.rest()
    return [
        Description(
            name,
            info.text("description", "summary"),
            info.text("version"),
            Provider(contact.text("name"), contact.url("url")) if contact.has("name", "url") else None,
            api.child("externalDocs").url("url"),
            skills=skills,
            tags=[it.text("name") for it in api.children("tags", short="name")],
            interfaces=list(_servers(api)),
            authentication=schemes.read(components.child("securitySchemes") or api.child("securityDefinitions")),
            unread=["paths.* (methods, paths and the places of parameters)"] if skills else (),
        )
    ]


def _servers(api: Node) -> Iterator[Interface]:
    for server in api.children("servers", short="url"):
        defaults = {name: clipped(it.text("default"), 200) for name, it in server.child("variables").members()}
        pieces = re.split(r"\{([^{}]*)\}", server.url("url"))
        pieces[1::2] = [defaults.get(name, f"{{{name}}}") for name in pieces[1::2]]
        yield Interface("".join(pieces), server.text("x-sova-protocol") or "http")
    if host := api.url("host"):
        for scheme in api.texts("schemes")[:4] or ["https"]:
            yield Interface(f"{scheme}://{host}{api.url('basePath')}", "http")


def content(body: Node) -> tuple[list[str], Object | None]:
    """The media types of a request or a response, and the schema of the first that has one."""
    media = dict(body.child("content").members())
    found = (it.object("schema") for it in (*media.values(), body))
    return list(media), next(filter(None, found), None)


def _skill(path: str, item: Node, method: str) -> Skill:
    operation = item.child(method)
    key = operation.text("operationId") or f"{method.upper()} {path}"
    parameters = [*item.children("parameters"), *operation.children("parameters")]
    takes, body = content(operation.child("requestBody"))
    responses = (it for status, it in operation.child("responses").members() if status.startswith("2"))
    gives, result = content(next(responses, Node({})))
    return Skill(
        key,
        operation.text("summary") or key,
        operation.text("description"),
        operation.texts("tags"),
        input_modes=takes,
        output_modes=gives,
        input_schema=schemas.of_parameters(parameters, body),
        output_schema=result,
    )


def _content(modes: list[str], schema: Object | None) -> Object:
    media_types = [it for it in modes if "/" in it][:8] or ([_JSON] if schema else [])
    described = present({"schema": schemas.portable(schema or {})})
    return present({"content": dict.fromkeys(media_types, described)})


def _operation(skill: Skill) -> Object:
    result = {"description": "The result."} | _content(list(skill.output_modes), skill.output_schema)
    return present(
        {
            "operationId": skill.id,
            "summary": skill.name,
            "description": skill.description,
            "tags": list(skill.tags),
            "requestBody": _content(list(skill.input_modes), skill.input_schema),
            "responses": {"200": result},
        }
    )


def _write(description: Description) -> Object:
    provider, documentation = description.provider, uri(description.documentation_url)
    info = {
        "title": description.name,
        "version": description.version or NO_VERSION,
        "description": description.description,
        "contact": provider and present({"name": publisher(description), "url": uri(provider.url)}),
    }
    secured = schemes.as_openapi(description.authentication)
    rest: Object = {
        "externalDocs": documentation and {"url": documentation},
        "tags": [{"name": it} for it in dict.fromkeys(description.tags)],
        "servers": [
            present({"url": url, "x-sova-protocol": protocol != "http" and protocol})
            for url, protocol in dict.fromkeys((it.url, it.protocol) for it in description.interfaces if it.url)
        ],
        "components": secured and {"securitySchemes": secured},
        "security": [{name: []} for name in secured],
    }
    paths = {f"/{quote(it.id, safe='')}": {"post": _operation(it)} for it in keyed(description.skills)}
    return {"openapi": "3.1.0", "info": present(info), **present(rest), "paths": paths, **facts.field(description)}


FORMAT = Format("OpenAPI document", _recognise, _read, _write, MEDIA_TYPE, invents="a POST path for each skill")

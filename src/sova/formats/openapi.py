"""OpenAPI: 2.0 to 3.1 are read, and 3.1 is written. Each operation is a skill."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple
from urllib.parse import quote

from sova.formats import facts, schemas, schemes
from sova.formats.reader import MAX_ITEMS, MAX_URL_LENGTH, Node, clipped
from sova.formats.registry import Format, Match
from sova.formats.writing import NO_VERSION, keyed, present, publisher, uri
from sova.model.description import Description, Interface, Provider, Skill
from sova.model.json import Object

MEDIA_TYPE = "application/vnd.oai.openapi+json"

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options", "trace")
_JSON = "application/json"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
VARIABLE = re.compile(r"\{([^{}]*)\}")
MAX_MEDIA_TYPES = 16
"""Of those that an API consumes, which each of its operations repeats."""

_PLACES = ("path", "body", "query", "formdata", "header", "cookie", "")
"""Of two parameters with one name, the one whose place comes first keeps it."""
_RESERVED_HEADER = re.compile(
    r"accept|accept-encoding|authorization|connection|content-(encoding|length|type)|cookie|expect|forwarded|host"
    r"|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|user-agent|via"
    r"|x-(forwarded-.*|http-method.*|method-override|original-url|real-ip|rewrite-url)"
)
"""They frame, route or authorize a request, so they are no arguments even if a document lists them."""
_TEXT = re.compile(r"text/.*|.*[/+-](xml|yaml|ndjson|jsonl|javascript|graphql|sql|urlencoded)")
_INLINE_KEYWORDS = ("format", "items", "enum", "default", "minimum", "maximum", "pattern")
"""OpenAPI 2.0 has a parameter's schema in the parameter itself."""


class Parameter(NamedTuple):
    name: str
    place: str
    required: bool
    declared: Node
    position: int | None = None
    """In the operation's own list."""


class Body(NamedTuple):
    kind: Literal["json", "form", "multipart", "text", "binary"]
    media_types: list[str]
    """The first is the one that is sent."""
    required: bool
    schema: Object
    shape: schemas.Shape | None
    encoding: Node


class Signature(NamedTuple):
    """How a skill's arguments make up parameters and a body."""

    parameters: dict[str, Parameter]
    """By the name of the argument."""
    body: Body | None
    body_name: str
    """Of the argument that holds the body. Empty if the arguments are themselves its fields."""

    def schema(self, references: schemas.References) -> Object | None:
        properties = {name: _parameter_schema(it.declared, references) for name, it in self.parameters.items()}
        required = [name for name, it in self.parameters.items() if it.required]
        if body := self.body:
            schema = _body_schema(body, references)
            if not self.body_name:
                return schema or None
            properties[self.body_name] = schema
            required += [self.body_name] if body.required else []
        return schemas.of_fields(properties, required)


class Operation(NamedTuple):
    id: str
    method: str
    path: str
    signature: Signature
    server: str
    """Empty unless it has one of its own."""
    declared: Node


def _recognise(api: Node) -> Match:
    """Other formats have a field `openapi` too, for a link."""
    is_api = api.has("openapi", "swagger") and (api.has("info", "paths") or not api.has("name"))
    return Match.MARKED if is_api else Match.NO


def _read(api: Node) -> list[Description]:
    info = api.child("info")
    name, contact = info.required("title"), info.child("contact")
    info.expect("version")
    api.skip("openapi", "swagger", "definitions", "parameters", "responses")
    schemes.skip_requirements(api, "security")
    components = api.child("components")
    components.skip("schemas", "parameters", "responses", "requestBodies")
    references = schemas.References(api)
    skills = [_skill(it, references) for it in islice(operations(api, references), MAX_ITEMS + 1)]
    return [
        Description(
            name,
            info.text("description", "summary"),
            info.text("version"),
            Provider(contact.text("name"), contact.url("url")) if contact.has("name", "url") else None,
            api.child("externalDocs").url("url"),
            skills=skills,
            tags=[it.text("name") for it in api.children("tags", short="name")],
            interfaces=list(servers(api)),
            authentication=schemes.read(components.child("securitySchemes") or api.child("securityDefinitions")),
            unread=["paths.* (methods, paths and the places of parameters)"] if skills else (),
        )
    ]


def servers(api: Node) -> Iterator[Interface]:
    for server in api.children("servers", short="url"):
        defaults = {name: clipped(it.text("default"), 200) for name, it in server.child("variables").members()}
        pieces = VARIABLE.split(server.url("url"))
        pieces[1::2] = [defaults.get(name, f"{{{name}}}") for name in pieces[1::2]]
        if sum(map(len, pieces)) > MAX_URL_LENGTH:
            server.odd("url", f"comes to more than {MAX_URL_LENGTH} characters, and was ignored")
        else:
            yield Interface("".join(pieces), server.text("x-sova-protocol") or "http")
    if host := api.url("host"):
        for scheme in api.texts("schemes")[:4] or ["https"]:
            yield Interface(f"{scheme}://{host}{api.url('basePath')}", "http")


def operations(api: Node, references: schemas.References) -> Iterator[Operation]:
    ids = set()
    for path, written in api.child("paths").members():
        item = _resolved(written, references)
        written.rest()
        for method in filter(item.has, _METHODS):
            operation = item.child(method)
            key = operation.text("operationId")
            key = key if key and key not in ids else f"{method.upper()} {path}"
            ids.add(key)
            parameters = _parameters(path, item, operation, references)
            server = next((it.url for node in (operation, item) for it in servers(node)), "")
            request = operation.child("requestBody")
            if given := next((it for it in parameters if it.place == "body"), None):
                consumed = dict.fromkeys(consumes(api, operation) or [_JSON], given.declared.value)
                request = Node({"content": consumed, "required": given.required})
            others = (it for it in parameters if it.place != "body")
            takes = signature(others, request, references, given.name if given else "")
            yield Operation(key, method.upper(), path, takes, server, operation)


def consumes(api: Node, operation: Node) -> list[str]:
    shared = given[:MAX_MEDIA_TYPES] if type(given := api.peek("consumes")) is list else [given]
    return operation.texts("consumes", lone=True) or [clipped(it, 200) for it in shared if type(it) is str]


def _resolved(node: Node, references: schemas.References) -> Node:
    return Node(references.resolved(node.value), node.path, node.oddities)


def _parameters(path: str, item: Node, operation: Node, references: schemas.References) -> list[Parameter]:
    """An operation's own replace its path's. The path itself says which are in it, whatever the lists do."""
    variables = dict.fromkeys(VARIABLE.findall(path))
    found: dict[tuple[str, str], Parameter] = {}
    for owner in item, operation:
        for position, written in enumerate(owner.children("parameters")):
            it = _resolved(written, references)
            name, place = it.text("name"), it.text("in").lower()
            place = place if place and place in _PLACES else "path" if name in variables else "query"
            required, own = place == "path" or it.flag("required"), position if owner is operation else None
            key = header_key(name) if place == "header" else name
            is_reserved = place == "header" and _RESERVED_HEADER.fullmatch(key)
            if name and not is_reserved and (place != "path" or name in variables):
                found[place, key] = Parameter(name, place, required, it, own)
    for name in variables:
        found.setdefault(("path", name), Parameter(name, "path", True, Node({"type": "string"})))
    return list(found.values())


def header_key(name: str) -> str:
    """Servers that follow CGI take `_` for `-`."""
    return name.lower().replace("_", "-")


def signature(
    parameters: Iterable[Parameter], request: Node, references: schemas.References, body_name: str = ""
) -> Signature:
    """A parameter whose name is taken gets its place in front: `query_id`."""
    listed, body = list(parameters), _body(_resolved(request, references), references) if request else None
    if body and (listed or body.shape is None):
        body_name = body_name or "body"
    firsts = {it.name: it for it in sorted(listed, key=lambda it: -_PLACES.index(it.place))}
    taken, named = {*firsts, body_name}, {}
    for it in listed:
        name = it.name
        if firsts[name] is not it or name == body_name:
            while name in taken:
                name = f"{it.place or 'parameter'}_{name}"
            taken.add(name)
        named[name] = it
    return Signature(named, body, body_name)


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def is_text(media_type: str) -> bool:
    return bool(_TEXT.fullmatch(media_type))


def _body(request: Node, references: schemas.References) -> Body:
    media = dict(request.child("content").members()) or {_JSON: request}
    ranks = {it: (not is_json(kind := essence(it)), "*" in kind, kind != FORM, kind != MULTIPART) for it in media}
    chosen, *others = sorted(media, key=ranks.__getitem__)
    schema = next(filter(None, (it.object("schema") for it in (media[chosen], *media.values()))), {})
    named, is_file = essence(chosen), schemas.is_binary(references.resolved(schema))
    body = Body("binary", [chosen, *others], request.flag("required"), schema, None, media[chosen].child("encoding"))
    if is_json(named) or (named in ("*/*", "application/*") and schema and not is_file):
        sent = [_JSON] if "*" in named else [chosen]
        return body._replace(kind="json", media_types=sent, shape=references.shape(schema))
    if named in (FORM, MULTIPART):
        shape = references.shape(schema) or references.shape({})
        return body._replace(kind="form" if named == FORM else "multipart", shape=shape)
    return body._replace(kind="text") if is_text(named) and not is_file else body


def _parameter_schema(parameter: Node, references: schemas.References) -> Object:
    inline = {key: it for key in _INLINE_KEYWORDS if (it := parameter.peek(key)) is not None}
    schema: Object = references.inlined(inline | schemas.of_parameter(parameter) | (_offered(parameter)[1] or {}))
    return schemas.in_base64(schema) if parameter.text("in").lower() == "formdata" else schema


def _body_schema(body: Body, references: schemas.References) -> Object:
    schema: Object = references.inlined(body.schema)
    if body.kind in ("text", "binary"):
        about = schema if schema.get("type") == "string" else {"type": "string"}
        about = about | {"contentMediaType": body.media_types[0]}
        return about | ({"contentEncoding": "base64"} if body.kind == "binary" else {})
    return schemas.in_base64(schema) if body.kind == "multipart" else schema


def _offered(body: Node) -> tuple[list[str], Object | None]:
    """The media types of a request or a response, and the schema of the first that has one."""
    media = dict(body.child("content").members())
    found = (it.object("schema") for it in (*media.values(), body))
    return list(media), next(filter(None, found), None)


def _skill(operation: Operation, references: schemas.References) -> Skill:
    declared = operation.declared
    responses = (it for status, it in declared.child("responses").members() if status.startswith("2"))
    success = next(responses, Node({}))
    input_schema = operation.signature.schema(references)
    gives, result = _offered(Node(references.inlined(success.value), success.path, success.oddities))
    return Skill(
        operation.id,
        declared.text("summary") or operation.id,
        declared.text("description"),
        declared.texts("tags"),
        input_modes=_offered(_resolved(declared.child("requestBody"), references))[0],
        output_modes=gives,
        input_schema=input_schema,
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

"""ANP agent descriptions, plain or JSON-LD, and the pages that list them. No context is fetched."""

from collections.abc import Iterator
from typing import NamedTuple

from sova.formats import facts, schemas, schemes
from sova.formats.reader import Node
from sova.formats.registry import Format, Match, absorb, each
from sova.formats.writing import NO_VERSION, about, keyed, present, publisher
from sova.model.description import Authentication, Description, Interface, Link, Provider, Skill
from sova.model.json import Object

_MEDIA_TYPES = {"yaml": "application/yaml", "openrpc": "application/openrpc+json"}
"""An interface in these protocols points to a document, and not to an endpoint."""
NEGOTIATING = "MetaProtocolInterface"
_LINKED = "OpenRPC"
"""The binding of an interface whose URL is that of its OpenRPC document, which names the server."""


class Method(NamedTuple):
    servers: list[str]
    positions: list[str] | None
    """The names of its parameters, if it takes them in a list."""


def linked(document: Object) -> list[Object]:
    """The interfaces whose OpenRPC is elsewhere. Given that as its `content`, one is read as if it were inline."""
    interfaces = Node(document).children("interfaces", "ad:interfaces")
    return [it.value for it in interfaces if _is_openrpc(it) and not _content(it) and it.url("url")]


def methods(document: Object) -> dict[str, Method]:
    """How to call each that an inline interface has. Of two with one name, the first counts."""
    node, found = Node(document), dict[str, Method]()
    for rpc in map(_content, node.children("interfaces", "ad:interfaces")):
        for it in rpc.children("methods"):
            servers = [*_servers(it)] or [*_servers(rpc)] or [*_servers(node)]
            listed = it.text("paramStructure") == "by-position"
            positions = [param.text("name") for param in it.children("params")] if listed else None
            found.setdefault(it.text("name"), Method([server.url for server in servers], positions))
    return found


def _is_openrpc(interface: Node) -> bool:
    return interface.text("protocol").lower() == "openrpc"


def _content(interface: Node) -> Node:
    return interface.child("content", "definition")


def _recognise(document: Node) -> Match:
    marks = [("protocolType", "ANP"), ("@type", "CollectionPage"), ("@type", "AgentDescription")]
    return Match.MARKED if any(document.mentions(*it) for it in (*marks, ("type", "AgentDescription"))) else Match.NO


def _read(document: Node) -> list[Description]:
    if document.mentions("@type", "CollectionPage"):
        document.skip("@context", "@type")
        return each(document, "items", _listed)
    document.skip("@context", "@type", "type", "protocolType", "protocolVersion", "security", "ad:security")
    owner = document.child("owner", "ad:owner", short="name")
    owner.skip("@type", "type")
    description = Description(
        document.required("name", "ad:name"),
        document.text("description", "ad:description"),
        document.text("version", "ad:version"),
        Provider(owner.text("name"), owner.url("url", "@id")) if owner else None,
        identifier=document.text("did", "identifier"),
        authentication=schemes.read(document.child("securityDefinitions", "ad:securityDefinitions")),
        links=[Link(document.url("url", "@id"), "application/json")],
        created_at=document.time("created"),
    )
    if not document.has("securityDefinitions", "ad:securityDefinitions"):
        document.odd("securityDefinitions", "is missing")
    absorb(description, Description("", interfaces=list(_servers(document))))
    for interface in document.children("interfaces", "ad:interfaces"):
        absorb(description, _interface(interface))
    return [description]


def _listed(item: Node) -> list[Description]:
    item.skip("@type")
    link = Link(item.url("@id", "url"), "application/json")
    return [Description(item.required("name"), item.text("description"), links=[link])]


def _servers(node: Node) -> Iterator[Interface]:
    for server in node.children("servers"):
        server.skip("name")
        yield Interface(server.url("url"), "anp", "JSONRPC")


def _interface(interface: Node) -> Description:
    kind = interface.text("type", "@type").removeprefix("ad:")
    protocol, url, text = interface.text("protocol").lower(), interface.url("url"), interface.text("description")
    if kind == NEGOTIATING:
        return Description("")
    if rpc := _content(interface):
        rpc.skip("openrpc", "info", "components")
        references = schemas.References(rpc)
        skills = [_method(it, references) for it in rpc.children("methods")]
        return Description("", skills=skills, interfaces=list(_servers(rpc)))
    skills = [Skill(kind, kind, text)] if text else []
    if protocol in _MEDIA_TYPES or not protocol:
        ways = [Interface(url, "anp", _LINKED)] if _is_openrpc(interface) else []
        return Description("", skills=skills, interfaces=ways, links=[Link(url, _MEDIA_TYPES.get(protocol, ""))])
    endpoint = Interface(url, protocol, interface.text("binding"), interface.text("version"))
    return Description("", skills=skills, interfaces=[endpoint])


def _method(method: Node, references: schemas.References) -> Skill:
    name, result = method.text("name"), method.child("result")
    result.skip("name")
    return Skill(
        name,
        method.text("summary") or name,
        method.text("description"),
        [it.text("name") for it in method.children("tags", short="name")],
        input_schema=references.inlined(schemas.of_parameters(method.children("params"))),
        output_schema=references.inlined(result.object("schema")) or None,
    )


def _written_method(skill: Skill) -> Object:
    schema = schemas.portable(skill.input_schema or {})
    required = set(schema.get("required", ()))
    return {
        "name": skill.id,
        "description": about(skill),
        "params": [
            {"name": name, "schema": it, "required": name in required}
            for name, it in schema.get("properties", {}).items()
            if name.strip()
        ],
        "result": {"name": "result", "schema": schemas.portable(skill.output_schema or {})},
    } | present({"summary": skill.name, "tags": [{"name": it} for it in skill.tags]})


def _write(description: Description) -> Object:
    structured = {"type": "StructuredInterface"}
    own = (it for it in description.interfaces if it.protocol == "anp" and it.binding != _LINKED)
    servers = [{"name": "agent", "url": it.url} for it in own]
    interfaces = [
        structured | present({"protocol": it.protocol, "url": it.url, "binding": it.binding, "version": it.version})
        for it in description.interfaces
        if it.protocol != "anp"
    ]
    protocols = {media_type: name for name, media_type in _MEDIA_TYPES.items()}
    interfaces += [
        structured | {"protocol": protocols[it.media_type].replace("yaml", "YAML"), "url": it.url}
        for it in description.links
        if it.media_type in protocols
    ]
    if description.skills or servers:
        content = {
            "openrpc": "1.3.2",
            "info": {"title": description.name, "version": description.version or NO_VERSION},
            "servers": servers,
            "methods": [_written_method(it) for it in keyed(description.skills)],
        }
        interfaces.insert(0, structured | {"protocol": "openrpc", "content": content})
    definitions = schemes.as_definitions(description.authentication or [Authentication("nosec")])
    provider = description.provider
    return present(
        {
            "protocolType": "ANP",
            "protocolVersion": "1.0.0",
            "type": "AgentDescription",
            "name": description.name,
            "url": next((it.url for it in description.links if it.media_type == "application/json"), ""),
            "did": description.identifier.startswith("did:") and description.identifier,
            "description": description.description,
            "version": description.version,
            "owner": provider
            and present({"type": "Organization", "name": publisher(description), "url": provider.url}),
            "created": description.created_at,
            "securityDefinitions": definitions,
            "security": next(iter(definitions)),
            "interfaces": interfaces,
        }
    ) | facts.field(description)


FORMAT = Format("ANP agent description", _recognise, _read, _write, invents="an OpenRPC method for each skill")

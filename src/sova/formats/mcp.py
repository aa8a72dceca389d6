"""MCP servers: the registry's `server.json`, Server Cards, and the home-made cards that came before them."""

import re
from collections.abc import Iterator

from sova.formats import facts, schemes
from sova.formats.reader import Node, clipped, fold
from sova.formats.registry import Format, Match
from sova.formats.writing import NO_VERSION, domain, present, summary, uri
from sova.model.description import Authentication, Description, Interface, Package, Provider, Skill
from sova.model.ids import slug
from sova.model.json import Object

CARD_MEDIA_TYPE = "application/mcp-server-card+json"
HTTP, SSE, STDIO = "streamable-http", "sse", "stdio"
STATUS = "io.modelcontextprotocol.registry/official"
"""The key of `_meta` under which a registry says what it knows of a server."""

_SCHEMAS = "https://static.modelcontextprotocol.io/schemas"
_NAME = re.compile(r"(?=.{3,200}\Z)[a-zA-Z0-9.-]+/[a-zA-Z0-9._-]+")
_MAX_TEXT = 100
"""The schemas' limit on a title and a description."""
_META = "io.modelcontextprotocol.registry/publisher-provided"
"""The one key of `_meta` that the registry keeps."""


def _recognise(server: Node) -> Match:
    if server.mentions("$schema", "/server.schema.json") or server.has("version_detail"):
        return Match.MARKED
    if type(wrapped := server.peek("server")) is dict and Node(wrapped).has("name"):
        return Match.SHAPED
    if type(server.peek("packages")) is list or server.has("remotes"):
        return Match.SHAPED
    return Match.LOOSE if _NAME.fullmatch(str(server.peek("name"))) and server.has("repository") else Match.NO


def _recognise_card(card: Node) -> Match:
    if card.mentions("$schema", "server-card"):
        return Match.MARKED
    is_like = card.has("serverInfo", "serverUrl", "tools") or (card.has("transport") and not card.has("skills"))
    return Match.SHAPED if is_like else Match.NO


def is_deleted(listed: Object) -> bool:
    """A registry goes on listing what it has deleted, which is often spam or malware."""
    return Node(listed).child("_meta").child(STATUS).text("status") == "deleted"


def read_server(server: Node) -> Description:
    if is_deleted(server.value):
        raise server.refusal("", "has been deleted from its registry")
    if not server.has("name"):
        server = server.child("server") or server  # As a registry lists it.
    info = server.child("serverInfo")
    identifier = (info if info.has("name") and not server.has("name") else server).required("name")
    if not _NAME.fullmatch(identifier):
        server.odd("name", "is not of the form <reverse DNS>/<name>")
    server.expect("description")
    if len(about := server.text("description")) > _MAX_TEXT:
        server.odd("description", f"is longer than {_MAX_TEXT} characters")
    if server.has("version_detail"):
        server.odd("version_detail", "belongs to the layout from before the registry's release")
    version = server.text("version") or server.child("version_detail").text("version") or info.text("version")
    owner = server.child("publisher", "author", short="name")
    namespace = identifier.partition("/")[0] if _NAME.fullmatch(identifier) else ""
    remotes = server.children("remotes")
    server.skip("$schema")
    description = Description(
        server.text("title", "displayName").strip() or info.text("title").strip() or identifier,
        about,
        version,
        Provider(owner.text("name") or namespace, owner.url("url")) if owner or namespace else None,
        server.url("websiteUrl", "documentationUrl", "homepage") or server.child("repository", short="url").url("url"),
        next((it.url("src") for it in server.children("icons")), ""),
        skills=tools(server),
        identifier=identifier,
        interfaces=[*(it for remote in remotes for it in interfaces(remote)), *_home_made(server)],
        authentication=[
            *(it for remote in remotes for it in _credentials(remote)),
            *schemes.read_one(server.child("authentication", "auth", short="type")),
        ],
        packages=[it for it in map(_package, server.children("packages")) if it.name],
        facts=facts.given(server.child("_meta").child(_META), facts.KEY),
    )
    if not version:
        server.odd("version", "is missing")
    return description


def tools(server: Node) -> list[Skill]:
    return [
        Skill(
            name,
            it.text("title") or name,
            it.text("description"),
            input_schema=it.object("inputSchema"),
            output_schema=it.object("outputSchema"),
        )
        for it in server.children("tools", short="name", keyed="name")
        if (name := it.text("name"))
    ]


def _binding(named: str) -> str:
    return HTTP if fold(named) in ("", "http", "streamable", "streamablehttp") else named.lower()


def interfaces(remote: Node) -> Iterator[Interface]:
    if url := remote.url("url"):
        binding = _binding(remote.text("type", "transport_type"))
        for version in remote.texts("supportedProtocolVersions") or [""]:
            yield Interface(url, "mcp", binding, version)


def _home_made(card: Node) -> Iterator[Interface]:
    transport = card.child("transport", short="type")
    if url := card.url("serverUrl", "url", "endpoint") or transport.url("url", "endpoint"):
        card.odd("remotes", "is missing; the endpoint was taken from a field that MCP does not define")
        yield Interface(url, "mcp", _binding(transport.text("type")), card.text("protocolVersion"))


def _credentials(remote: Node) -> Iterator[Authentication]:
    for header in remote.children("headers"):
        name, is_secret = clipped(header.text("name"), 200), header.flag("isSecret")
        if name.lower() == "authorization":
            yield Authentication("bearer")
        elif name and is_secret:
            yield Authentication("apikey", name, "header")


def _package(it: Node) -> Package:
    return Package(
        it.text("registryType", "registry_name").lower(),
        it.text("identifier", "name"),
        it.text("version"),
        it.child("transport", short="type").text("type").lower() or STDIO,
    )


def identifier(description: Description) -> str:
    if _NAME.fullmatch(description.identifier):
        return description.identifier
    return f"{'.'.join(reversed(domain(description).split('.')))}/{slug(description.name)}"


def remotes(description: Description) -> dict[tuple[str, str], list[str]]:
    """The protocol versions at each binding and URL. An endpoint in another protocol is no remote."""
    found: dict[tuple[str, str], list[str]] = {}
    for it in description.interfaces:
        if it.protocol == "mcp" and it.binding in (HTTP, SSE) and re.fullmatch(r"https?://\S+", it.url):
            found.setdefault((it.binding, it.url), []).extend(filter(None, [it.version]))
    return found


def _written(description: Description, schema: str, *, versions: bool) -> Object:
    headers = [
        {"name": "Authorization" if it.scheme == "bearer" else it.name, "isRequired": True, "isSecret": True}
        for it in description.authentication
        if it.scheme == "bearer" or (it.name and it.location == "header")
    ]
    icon, declared = uri(description.icon_url), facts.field(description)
    return {
        "$schema": f"{_SCHEMAS}/{schema}",
        "name": identifier(description),
        "description": clipped(summary(description), _MAX_TEXT),
        "version": description.version[:255] or NO_VERSION,
    } | present(
        {
            "title": description.name != identifier(description) and clipped(description.name, _MAX_TEXT),
            "websiteUrl": uri(description.documentation_url),
            "icons": icon.startswith("https:") and len(icon) <= 255 and [{"src": icon}],
            "remotes": [
                present({"type": kind, "url": url, "headers": headers, "supportedProtocolVersions": versions and known})
                for (kind, url), known in remotes(description).items()
            ],
            "_meta": declared and {_META: declared},
        }
    )


def _server(description: Description) -> Object:
    packages = [
        {"registryType": it.registry, "identifier": it.name, "transport": {"type": STDIO}}
        | present({"version": it.version != "latest" and it.version[:255]})
        for it in description.packages
        if it.binding == STDIO  # Any other transport needs a URL, which depends on how the package is run.
    ]
    return _written(description, "2025-12-11/server.schema.json", versions=False) | present({"packages": packages})


def server_card(description: Description) -> Object:
    return _written(description, "v1/server-card.schema.json", versions=True)


FORMAT = Format("MCP server.json", _recognise, lambda server: [read_server(server)], _server)
CARD_FORMAT = Format("MCP Server Card", _recognise_card, FORMAT.read, server_card, CARD_MEDIA_TYPE)

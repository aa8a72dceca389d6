"""Between descriptions and labels. No I/O."""

import json as standard_json
import re
from collections.abc import Mapping
from typing import TypeAlias

from sova import formats
from sova.discovery.merging import Place
from sova.formats import mcp
from sova.formats.parsing import parse
from sova.formats.reader import MAX_URL_LENGTH, Node, clipped
from sova.formats.registry import read_as
from sova.formats.writing import present
from sova.model import json
from sova.model.description import Description, Package
from sova.model.json import Object
from sova.net.address import is_loopback

Labels: TypeAlias = Mapping[str, str]

DESCRIPTION = "sova.description"
"""The whole document, in its own format."""
AGNTCY_DISCOVER, AGNTCY_TYPE, AGNTCY_RECORD = (f"org.agntcy/{it}" for it in ("discover", "agent-type", "agent-record"))
MCP_NAME = "io.modelcontextprotocol.server.name"
DOCKER_SERVER = "io.docker.server.metadata"
OCI = "org.opencontainers.image."
OPEN_AGENT = "org.openagentcontainers."


def written(about: Description) -> dict[str, str]:
    """Each value is one line of printable text. Only Sova's own label is exact."""
    provider, is_a2a = about.provider, any(it.protocol == "a2a" for it in about.interfaces)
    is_mcp = about.format.startswith("mcp") and about.identifier == mcp.identifier(about)
    summary = {
        f"{OCI}title": about.name,
        f"{OCI}description": about.description,
        f"{OCI}version": about.version,
        f"{OCI}vendor": provider.organization if provider else "",
        f"{OCI}url": provider.url if provider else "",
        f"{OCI}documentation": about.documentation_url,
        MCP_NAME: about.identifier if is_mcp else "",
        AGNTCY_DISCOVER: "true" if is_a2a else "",
        AGNTCY_TYPE: "a2a" if is_a2a else "",
    }
    whole = json.encode(parse(about.original)).decode()
    formats.read(whole.encode())  # One entry of a list may mean nothing alone.
    whole = re.sub(r"[^ -~]+", lambda it: standard_json.dumps(it[0])[1:-1], whole)
    return {key: line for key, text in summary.items() if (line := _line(text))} | {DESCRIPTION: whole}


def _line(text: str) -> str:
    printable = "".join(it if it.isprintable() else " " for it in text)
    return clipped(" ".join(printable.split()), MAX_URL_LENGTH)


def read(labels: Labels, package: Package | None = None) -> list[Description]:
    """None, if no label says that this is an agent: any image may have a title. Raises Unusable."""
    key = DESCRIPTION if labels.get(DESCRIPTION) else DOCKER_SERVER
    try:
        if key == DESCRIPTION:
            return formats.read(labels[key].encode())
        if labels.get(key) or labels.get(MCP_NAME):
            return formats.read_value(_mcp_server(labels, package))
    except formats.Unusable as error:
        raise formats.Unusable(f"its label {key}: {error}") from None
    if not (name := labels.get(f"{OPEN_AGENT}name", "").strip()):
        return []
    return named(name, labels.get(f"{OCI}version", ""), labels)


def is_inside(url: str) -> bool:
    """Whether it is what an agent calls itself in its container."""
    host = Place.of(url).host
    return is_loopback(host) or host in ("0.0.0.0", "::")


def named(name: str, version: str, labels: Labels) -> list[Description]:
    """Of an agent that has no document of its own."""
    card = {
        "name": name,
        "description": labels.get(f"{OPEN_AGENT}description") or labels.get(f"{OCI}description"),
        "version": version,
        "provider": present({"organization": labels.get(f"{OCI}vendor"), "url": labels.get(f"{OCI}url")}),
    }
    return read_as("a2a", Node(present(card)))


def _mcp_server(labels: Labels, package: Package | None) -> Object:
    """As `server.json`. What Docker's label says of commands, volumes and secrets is left behind."""
    given = parse(labels[DOCKER_SERVER].encode()) if labels.get(DOCKER_SERVER) else {}
    if type(given) is not dict:
        raise formats.Unusable("it is not a JSON or YAML object")
    server = {
        "name": labels.get(MCP_NAME) or given.get("name"),
        "title": given.get("title") or labels.get(f"{OCI}title"),
        "description": given.get("description") or labels.get(f"{OCI}description"),
        "version": labels.get(f"{OCI}version"),
        "publisher": labels.get(f"{OCI}vendor"),
        "websiteUrl": labels.get(f"{OCI}documentation") or labels.get(f"{OCI}url") or labels.get(f"{OCI}source"),
        "icons": given.get("icon") and [{"src": given["icon"]}],
        "tools": given.get("tools"),
        "remotes": given.get("remote") and [given["remote"]],
        "packages": package
        and [present({"registryType": package.registry, "identifier": package.name, "version": package.version})],
    }
    return {"$schema": "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json"} | present(server)

"""The management API, from its OpenAPI document, and the other addresses, from the entry points."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from docs.generate.markdown import codes, table
from sova.api.management import Management
from sova.api.parameters import Admin
from sova.directory.settings import DEFAULT_PROTOCOL, installed_protocols
from sova.discovery import mechanism
from sova.protocols.plugin import Plugin

_INTRO = """\
The commands and the console use the API under `/api`. A running node describes it, with every field, at
`/api/openapi.json`. Send a credential as `Authorization: Bearer KEY`, and bodies as JSON. What a caller may see and do
[depends on its standing](../security.md). A refusal is `{"error": {"reason": ..., "message": ...}}`, with one of
[these reasons](errors.md). The body for an agent has the keys of [`agents`](configuration.md#agents), and a manifest
has [`systems`](configuration.md#systems)."""
OWN_ADDRESSES = {
    "/healthz": "Whether the process is alive. It needs no key.",
    "/readyz": "Whether the node takes work: 503 while it drains, or its store is away. It needs no key.",
    "/metrics": "[Metrics](metrics.md) for Prometheus.",
    "/console": "[The console](../console.md).",
    "/files": "[Large files](../files.md).",
    "/answer/TOKEN": "The page on which [a person](../people.md) answers a question.",
    "/callbacks/ID": "News from [a network operator](../infrastructure.md).",
    "/agents/NAME/dial-in": "The WebSocket on which an agent [dials in](../dial-in.md).",
    "/.well-known/jwks.json": "The keys with which Sova signs. It needs no key.",
    "/oauth/client.json": "Sova's description of itself as an OAuth client. It needs no key.",
}
"""Those that no entry point names. A test asks a node for each."""


def page() -> Iterator[str]:
    document, by_tag, for_admins = Management()._app.openapi(), defaultdict(list), set(_for_admins())
    for path, operations in sorted(document["paths"].items()):
        for method, it in operations.items():
            does = it.get("description", "")
            needs = "admin" * (it["operationId"].partition("_api_")[0] in for_admins)
            by_tag[it["tags"][0]].append((f"`{method.upper()} {path}`", needs, _takes(it, document), does))
    yield from ("# HTTP API", _INTRO, "[Other addresses](#other-addresses) are at the end.")
    for tag, rows in sorted(by_tag.items()):
        yield f"## {tag.capitalize()}"
        yield table(("Operation", "Needs", "Takes", "Does"), rows)
    yield "## Other addresses"
    yield table(("Address", "Serves"), ((f"`{path}`", it) for path, it in OWN_ADDRESSES.items()))
    yield "### Protocols"
    yield "Each has its addresses and all beneath them. gRPC, MQTT, SLIM and CoAP have ports or brokers of their own."
    yield table(("Protocol", "Addresses"), _protocols())
    yield "### Discovery"
    yield "Each [mechanism](../discovery.md) can be turned off in [`publish`](configuration.md#publish)."
    paths = _paths("sova.discovery.paths")
    rows = ((f"`{name}`", codes(paths[it.value])) for name, it in mechanism.installed().items() if it.value in paths)
    yield table(("Mechanism", "Addresses"), rows)


def _for_admins() -> Iterator[str]:
    for module in (it for name, it in list(sys.modules.items()) if name.startswith("sova.api.")):
        for route in module.router.routes if hasattr(module, "router") else ():
            if Admin in route.endpoint.__annotations__.values():
                yield route.name


def _takes(operation: Any, document: Any) -> str:
    query = [it["name"] for it in operation.get("parameters", ()) if it["in"] == "query"]
    body = next(iter(operation.get("requestBody", {}).get("content", {}).values()), {})
    schema = body.get("schema", {})
    if reference := next((it["$ref"] for it in (schema, *schema.get("anyOf", ())) if "$ref" in it), ""):
        schema = document["components"]["schemas"][reference.rpartition("/")[2]]
    names = schema.get("properties") or body.get("example") or ()
    parts = {"query": codes(query), "body": codes(names) or "in JSON" * bool(body)}
    return "; ".join(f"{kind} {it}" for kind, it in parts.items() if it)


def _protocols() -> Iterator[tuple[str, str]]:
    paths = _paths("sova.paths")
    for name, entry in sorted(installed_protocols().items()):
        if entry.load().serve is not Plugin.serve:
            own = "/agents/NAME" if name == DEFAULT_PROTOCOL else f"/agents/NAME/{name}"
            yield _page_of(name), codes([own, *paths.pop(entry.value, ())])
    for others in paths.values():
        yield _page_of(others[0].strip("/")), codes(others)


def _page_of(name: str) -> str:
    return f"[`{name}`](../{name}.md)" if (Path(__file__).parents[1] / f"{name}.md").exists() else f"`{name}`"


def _paths(group: str) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for it in sorted(entry_points(group=group), key=lambda it: it.name):
        paths[it.value].append(it.name)
    return dict(paths)

"""OASF records, AGNTCY's format: 0.7 to 1.1 are read, and 1.1 is written."""

import base64
import hashlib
import math
import re
from datetime import UTC, datetime
from typing import Any

import rfc8785
from msgspec.structs import replace

from sova.formats import a2a, facts, mcp, oasf_skills
from sova.formats.reader import Node, Unusable, fold
from sova.formats.registry import Format, Match, absorb
from sova.formats.writing import NO_VERSION, keyed, present, publisher, summary, uri
from sova.model import json
from sova.model.description import Description, Link, Package, Provider, Skill
from sova.model.json import Object

_GO_ESCAPES = re.compile("[<>&\u2028\u2029]")


def _recognise(record: Node) -> Match:
    is_record = record.has("schema_version") and record.has("skills", "authors", "locators", "modules")
    return Match.MARKED if is_record and not record.has("url", "supportedInterfaces") else Match.NO


def _read(record: Node) -> list[Description]:
    description = Description(record.required("name"))
    record.expect("version", "description", "authors", "created_at", "skills")
    record.skip("schema_version")
    for module in record.children("modules", "extensions"):
        _add_module(description, module)
    classes = [_words(it) for it in record.children("skills", short="name")]
    domains = [_words(it) for it in record.children("domains", short="name")]
    # A module's own skills say more than the taxonomy's classes, which then serve as tags.
    tags = [words[-1] for _, words in (*domains, *(classes if description.skills else ()))]
    authors, provider = ", ".join(record.texts("authors")), description.provider
    locators = [(fold(it.text("type")), it.texts("urls", "url", lone=True)) for it in record.children("locators")]
    is_image = {"containerimage", "dockerimage"}.__contains__
    return [
        replace(
            description,
            description=record.text("description") or description.description,
            version=record.text("version") or description.version,
            provider=Provider(authors, provider.url if provider else "") if authors else provider,
            skills=description.skills or [Skill(path, words[-1], tags=words[:-1]) for path, words in classes],
            tags=[*description.tags, *tags],
            links=[Link(url) for kind, urls in locators if not is_image(kind) for url in urls],
            packages=[
                *description.packages,
                *(Package("oci", url) for it, urls in locators if is_image(it) for url in urls),
            ],
            created_at=record.time("created_at"),
            facts=facts.given(record.child("annotations"), facts.KEY) or description.facts,
        )
    ]


def _words(entry: Node) -> tuple[str, list[str]]:
    """A class's path in the taxonomy, and each step of it in plain words."""
    number = entry.peek("id")
    entry.skip("id")
    path = entry.text("name").lower() or oasf_skills.PATHS.get(str(number).removesuffix(".0"), "")
    if not path:
        entry.odd("name", "is missing")
        path = f"oasf/class_{number if type(number) is int else 'unknown'}"
    return path, path.replace("_", " ").split("/")


def _add_module(description: Description, module: Node) -> None:
    kind = str(module.peek("name")).lower().rpartition("/")[2]
    if kind not in ("a2a", "mcp"):
        return
    module.skip("name", "id", "artifact")  # The artifact repeats the data.
    data = module.child("data")
    data.skip("card_schema_version", "name")
    try:
        if kind == "a2a" and data.has("card_data"):
            absorb(description, a2a.read_card(data.child("card_data")))
        elif data.has("mcp_data"):
            absorb(description, mcp.read_server(data.child("mcp_data")))
    except Unusable as error:
        module.odd("", f"was skipped: {error}")
    for server in (data, *data.children("servers")) if kind == "mcp" else ():
        remotes = [it for remote in (server, *server.children("connections")) for it in mcp.interfaces(remote)]
        absorb(description, Description("", skills=mcp.tools(server), interfaces=remotes))


def _write(description: Description) -> Object:
    modules: list[Object] = []
    if own := [it for it in description.interfaces if it.protocol == "a2a"]:
        card = a2a.strict_card(replace(description, interfaces=own))
        data: Object = {"card_data": card, "card_schema_version": "v1.0.0"}
        modules.append({"name": "integration/a2a", "id": 203, "data": data})
    if remotes := [{"type": kind, "url": url} for kind, url in mcp.remotes(description) if uri(url) == url]:
        tools = [
            present({"name": it.id, "title": it.name, "description": it.description})
            for it in keyed(description.skills)
        ]
        data = present({"name": mcp.identifier(description), "connections": remotes, "tools": not own and tools})
        modules.append({"name": "integration/mcp", "id": 202, "data": data})
    locators = {
        "url": [uri(it.url) for it in description.links],
        "container_image": [uri(it.name) for it in description.packages if it.registry == "oci" and "://" in it.name],
    }
    return {
        "schema_version": oasf_skills.VERSION,
        "name": description.name,
        "version": description.version or NO_VERSION,
        "description": summary(description),
        "authors": [publisher(description) or "unknown"],
        "created_at": description.created_at or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "skills": [{"id": int(it), "name": oasf_skills.PATHS[it]} for it in oasf_skills.classes(description)],
    } | present(
        {
            "locators": [
                {"type": kind, "urls": list(filter(None, urls))} for kind, urls in locators.items() if any(urls)
            ],
            "modules": modules,
            "annotations": facts.field(description, as_text=True),
        }
    )


def canonical(value: Any) -> bytes:
    """As AGNTCY's directory stores a record, which is how Go writes JSON. Raises Unusable.

    It differs from RFC 8785 in the order of keys beyond the basic plane, in its escapes, and in keeping -0.
    """
    if type(value) is dict:
        return b"{%b}" % b",".join(canonical(key) + b":" + canonical(value[key]) for key in sorted(value))
    if type(value) is list:
        return b"[%b]" % b",".join(map(canonical, value))
    if type(value) is str:
        return _GO_ESCAPES.sub(lambda it: f"\\u{ord(it[0]):04x}", json.encode(value).decode()).encode()
    if value is None or type(value) is bool:
        return json.encode(value)
    if not math.isfinite(number := float(str(value))):
        raise Unusable("the record holds a number that is too large for a directory to keep")
    return b"-0" if str(number) == "-0.0" else rfc8785.dumps(number)


def cid(record: Object) -> str:
    """The content identifier that AGNTCY's directory gives a record: version 1, codec 1, SHA2-256, in base 32."""
    hashed = b"\x01\x01\x12\x20" + hashlib.sha256(canonical(record)).digest()
    return "b" + base64.b32encode(hashed).decode().lower().rstrip("=")


FORMAT = Format("OASF record", _recognise, _read, _write)

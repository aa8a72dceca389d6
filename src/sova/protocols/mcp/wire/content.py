"""Content blocks and parts. Whatever else a block holds travels in its part's metadata, and comes back from there."""

import base64
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import quote

from msgspec import UNSET

from sova.model import json
from sova.model.content import Part
from sova.model.json import Object
from sova.protocols.mcp.wire.rpc import object_in, without

KEY = "mcp"
"""In any metadata."""

Render: TypeAlias = Callable[[Any], str]


def as_json(value: Any) -> str:
    return json.encode(value).decode()


def text_block(text: str) -> Object:
    return {"type": "text", "text": text}


def read_blocks(blocks: list[Any]) -> list[Part]:
    """Only a lone text has no metadata, because texts without any are taken for chunks and joined."""
    parts = list(map(_read_block, blocks))
    if len(parts) == 1 and parts[0].metadata == {KEY: {"type": "text"}}:
        parts[0].metadata = None
    return parts


def _read_block(block: Any) -> Part:
    """One that is unknown or malformed becomes data."""
    try:
        match block:
            case {"type": "text", "text": str(text)}:
                return Part(text, metadata={KEY: without(block, "text")})
            case {"type": "image" | "audio", "data": str(data)}:
                return Part(raw=_bytes(data), media_type=_type(block), metadata={KEY: without(block, "data")})
            case {"type": "resource_link", "uri": str(uri)}:
                name, rest = str(block.get("name") or ""), without(block, "uri")
                return Part(url=uri, media_type=_type(block), filename=name, metadata={KEY: rest})
            case {"type": "resource", "resource": {"text": str(text)}}:
                return _embedded(Part(text), block, "text")
            case {"type": "resource", "resource": {"blob": str(blob)}}:
                return _embedded(Part(raw=_bytes(blob)), block, "blob")
    except ValueError:
        pass
    return Part(data=block, metadata={KEY: {"block": True}})


def _embedded(part: Part, block: Object, payload: str) -> Part:
    resource = block["resource"]
    part.media_type, part.metadata = _type(resource), {KEY: block | {"resource": without(resource, payload)}}
    return part


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _type(holder: Object) -> str:
    return str(holder.get("mimeType") or "")


def restored(part: Part) -> Any:
    """The block that `read_blocks` made this part from. Its bytes become base64 when it is encoded."""
    rest = object_in(part.metadata, KEY)
    if part.data is not UNSET:
        return part.data
    if rest and part.text is None and (part.url is not None) != (rest.get("type") == "resource_link"):
        return _write_payload(part, as_json, True)  # The exchange has turned its bytes into a link, or the reverse.
    if part.url is not None:
        return rest | {"uri": part.url}
    if "resource" in rest and rest.get("type") == "resource":
        payload = {"text": part.text} if part.raw is None else {"blob": part.raw}
        return rest | {"resource": object_in(rest, "resource") | payload}
    return rest | (text_block(part.text or "") if part.raw is None else {"data": part.raw})


def write_block(part: Part, render: Render, *, links: bool = True) -> Object:
    """For a part from any agent. `links` says whether the caller's version has them."""
    block = _write_payload(part, render, links)
    given = {"filename": part.filename, "mediaType": part.media_type, "metadata": part.metadata, "more": part.unknown}
    if meta := {f"sova/{name}": it for name, it in given.items() if it}:
        block["_meta"] = meta
    return block


def _write_payload(part: Part, render: Render, links: bool) -> Object:
    if part.text is not None:
        return text_block(part.text)
    typed = {"mimeType": part.media_type} if part.media_type else {}
    if part.url is not None:
        link = {"type": "resource_link", "uri": part.url, "name": part.filename or part.url, **typed}
        return link if links else text_block(part.url)
    if part.raw is None:
        return text_block(render(part.data))
    if (kind := part.media_type.partition("/")[0]) in ("image", "audio"):
        return {"type": kind, "data": part.raw, **typed}
    uri = f"sova://file/{quote(part.filename or 'unnamed', safe='')}"
    return {"type": "resource", "resource": {"uri": uri, "blob": part.raw, **typed}}

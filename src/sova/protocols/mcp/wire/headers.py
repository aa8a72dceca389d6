"""The HTTP headers that mirror a stateless request's body."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sova.model import json
from sova.model.json import Object
from sova.protocols.mcp.wire.rpc import HEADER_MISMATCH, STATELESS, RpcError, object_in

PARAM = "mcp-param-"
_NAMED_BY = {
    **dict.fromkeys(("tools/call", "prompts/get"), "name"),
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
    "resources/read": "uri",
}
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def encoded(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def decoded(value: str) -> str | None:
    """None if it is malformed."""
    if not (match := _ENCODED.fullmatch(value)):
        return value if value.isascii() else None
    try:
        return base64.b64decode(match[1], validate=True).decode()
    except ValueError:
        return None


def mirrored(method: str, params: Object) -> dict[str, str]:
    headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method}
    if type(name := params.get(_NAMED_BY.get(method, ""))) is str:
        headers["Mcp-Name"] = encoded(name)
    return headers


def check_mirrored(headers: Mapping[str, str], version: str, method: str, params: Object) -> None:
    if headers.get("mcp-protocol-version", "").strip() != version:
        raise _mismatch("MCP-Protocol-Version")
    if headers.get("mcp-method", "").strip() != method:
        raise _mismatch("Mcp-Method")
    name = params.get(_NAMED_BY[method]) if method in _NAMED_BY else None
    if type(name) is str and decoded(headers.get("mcp-name", "").strip()) != name:
        raise _mismatch("Mcp-Name")


def marked(schema: Object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The header and the path of each parameter that a tool's schema marks with `x-mcp-header`."""
    for key, about in object_in(schema, "properties").items():
        if type(about) is dict:
            if type(name := about.get("x-mcp-header")) is str and _TOKEN.fullmatch(name):
                yield PARAM + name.lower(), (*path, key)
            yield from marked(about, (*path, key))


def of_arguments(marks: Mapping[str, tuple[str, ...]], arguments: Object) -> dict[str, str]:
    values = {name: object_in(arguments, *path[:-1]).get(path[-1]) for name, path in marks.items()}
    return {name: encoded(_text(it)) for name, it in values.items() if type(it) in (str, int, bool)}


def passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    """A caller's `Mcp-Param-*`, which the server compares with the arguments. One that is unfit is thus missed."""
    return {
        name: value
        for name, value in headers.items()
        if name.startswith(PARAM) and _TOKEN.fullmatch(name) and value.isascii() and value.isprintable()
    }


def _text(value: Any) -> str:
    return value if type(value) is str else json.encode(value).decode()


def _mismatch(header: str) -> RpcError:
    return RpcError(f"the {header} header is missing, or differs from the body", HEADER_MISMATCH)

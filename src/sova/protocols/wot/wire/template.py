"""URI templates (RFC 6570), for variables that are text, numbers, booleans or lists of them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from sova.formats.reader import clipped
from sova.model import json
from sova.model.errors import InvalidParams

_EXPRESSION = re.compile(r"\{([+#./;?&]?)([^{}]*)\}")
_OPERATORS = {  # What comes first, and between values.
    "": ("", ","),
    "+": ("", ","),
    "#": ("#", ","),
    ".": (".", "."),
    "/": ("/", "/"),
    ";": (";", ";"),
    "?": ("?", "&"),
    "&": ("&", "&"),
}
_NAMED = (";", "?", "&")
_RESERVED = ":/@!$'()*,"
"""What `+` leaves as it is. The rest would end the value, or start another."""


def expand(template: str, variables: Mapping[str, Any]) -> str:
    """Raises InvalidParams for a value that would lead to another resource than the one that the template means."""
    return _EXPRESSION.sub(lambda it: _expression(it, variables, "?" in template[: it.start()]), template)


def _expression(match: re.Match[str], variables: Mapping[str, Any], in_query: bool) -> str:
    operator, (first, between) = match[1], _OPERATORS[match[1]]
    in_path, pieces = not in_query and operator in ("", "+", ".", "/"), []
    for spec in match[2].split(","):
        name, _, prefix = spec.removesuffix("*").partition(":")
        value = variables.get(name)
        if value is None or value == []:
            if in_path and operator in ("", "+"):
                raise InvalidParams(f"the argument {clipped(name)!r} is missing")
            continue
        texts = [_text(name, it) for it in (value if type(value) is list else [value])]
        texts = [it[: int(prefix[:4])] for it in texts] if prefix.isdecimal() else texts
        if in_path and not all(_stays(it, operator) for it in texts):
            raise InvalidParams(f"the argument {clipped(name)!r} is part of a path, and would lead elsewhere")
        items = [quote(it, _RESERVED if operator in ("+", "#") else "") for it in texts]
        items = items if spec.endswith("*") else [",".join(items)]
        pieces += [f"{name}={it}" for it in items] if operator in _NAMED else items
    return first + between.join(pieces) if pieces else ""


def _text(name: str, value: Any) -> str:
    if value is None or type(value) in (list, dict):
        raise InvalidParams(f"the argument {clipped(name)!r} goes in an address, so it cannot be nested")
    return value if type(value) is str else json.encode(value).decode()


def _stays(text: str, operator: str) -> bool:
    """Many servers decode `%2F` before they route, so escaping a slash would not be enough."""
    steps = re.split(r"[/\\]", text)
    return (operator == "+" or len(steps) == 1) and not {"", ".", ".."}.intersection(steps)

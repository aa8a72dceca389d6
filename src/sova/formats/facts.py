"""Operational facts in a document. No format has fields for them, so they travel where each allows extras."""

from contextlib import suppress
from typing import Any

from sova.formats.reader import Node
from sova.model import json
from sova.model.description import Description, Facts
from sova.model.errors import CallerFault
from sova.model.json import Object

KEY = "x-sova-facts"


def given(node: Node, *names: str) -> Facts | None:
    """From a field that is meant to hold them. It is JSON text where a format allows only text."""
    value: Any = node.peek(*names)
    if value is None:
        return None
    node.skip(*names)
    try:
        return Facts.read(json.decode(value.encode()) if type(value) is str else value)
    except CallerFault as error:
        node.odd(names[0], f"was ignored: {error}")
        return None


def declared(node: Node) -> Facts | None:
    """At the top of any document: under `facts`, or each under its own name."""
    for name in (KEY, "facts"):
        if node.has(name):
            return given(node, name)
    facts = Facts()
    if Node(pricing if type(pricing := node.peek("pricing")) is dict else {}).peek("model") in ("free", "Free", "FREE"):
        facts = Facts.read({"cost": {"amount": 0}})
    for name in Facts.__struct_fields__:
        if node.has(name):
            with suppress(CallerFault):  # These names often mean something else, as `resources` does in MCP.
                facts = facts.patched({name: node.peek(name)})
                node.skip(name)
    return None if facts == Facts() else facts


def field(description: Description, *, as_text: bool = False) -> Object:
    """The field that `given` reads, or nothing."""
    if description.facts is None:
        return {}
    text = json.encode(description.facts)
    return {KEY: text.decode() if as_text else json.decode_trusted(text)}

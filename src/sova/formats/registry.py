"""Finding the installed formats, telling which one a document is in, and reading it."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from sova.formats import facts
from sova.formats.parsing import parse
from sova.formats.reader import MAX_ITEMS, MAX_NOTES, Node, Unusable, clipped
from sova.formats.writing import NOWHERE
from sova.model import json
from sova.model.description import Description
from sova.model.json import Object

T = TypeVar("T")

MAX_WAYS = 100
"""Interfaces, links or kinds of credential kept for one agent."""

_LISTS = ("agents", "servers", "results", "items", "members")
"""The fields in which directories list their agents."""


class Match(IntEnum):
    """How sure a format is that a document is its own."""

    NO = 0
    LOOSE = 1
    """It has fields that several formats share."""
    SHAPED = 2
    """It has fields that are typical of the format."""
    MARKED = 3
    """It names the format, or has a field that no other has."""


@dataclass(frozen=True, slots=True)
class Format:
    title: str
    recognise: Callable[[Node], Match]
    read: Callable[[Node], Iterable[Description]]
    """Raises Unusable."""
    write: Callable[[Description], Object]
    media_type: str = "application/json"
    gather: Callable[[Sequence[Object]], Object] | None = None
    """Joins written documents, if one may hold several agents."""
    invents: str = ""
    """What the writer makes up that reading the document back would not reveal."""


@functools.cache
def _installed() -> dict[str, EntryPoint]:
    return {it.name: it for it in sorted(entry_points(group="sova.formats"), key=lambda it: it.name)}


def names() -> list[str]:
    return list(_installed())


def named(name: str) -> Format:
    """Raises Unusable, which lists the formats."""
    if name.lower() not in _installed():
        raise Unusable(f"there is no format {clipped(name)!r}; choose from {', '.join(_installed())}")
    return _loaded(name.lower())


@functools.cache
def _loaded(name: str) -> Format:
    loaded: Format = _installed()[name].load()
    return loaded


def read(data: bytes) -> list[Description]:
    """The agents, one or more, that a JSON or YAML document describes. Raises Unusable, which names the field."""
    found = read_value(parse(data))
    if len(found) == 1:
        found[0].original = data
    return found


def read_value(value: Any) -> list[Description]:
    """As `read`, for a document that is parsed already."""
    if type(value) not in (dict, list) or not value:
        raise Unusable("the document is empty" if value in ([], {}) else "the document is not a JSON or YAML object")
    node = Node(value if type(value) is dict else {"items": value})
    if name := recognise(node):
        return read_as(name, node)
    if key := next((it for it in _LISTS if type(node.peek(it)) is list), ""):
        return each(node, key, read_any)
    return read_any(node)


def recognise(node: Node) -> str:
    """The name of the format that fits best, if any does."""
    matches = {name: named(name).recognise(node) for name in _installed()}
    best = max(matches, key=matches.__getitem__, default="")
    return best if matches.get(best) else ""


def read_any(node: Node) -> list[Description]:
    if name := recognise(node):
        return read_as(name, node)
    fields = ", ".join(clipped(it, 30) for it in list(node.value)[:10]) or "none"
    raise node.refusal("", f"is in no format that Sova reads; its fields are: {fields}")


def read_as(name: str, node: Node) -> list[Description]:
    found = [finished(it, node) for it in named(name).read(node)]
    for description in found:
        description.format = description.format or name.lower()
    return found


def each(parent: Node, key: str, read_one: Callable[[Node], Iterable[Description]]) -> list[Description]:
    """Reads a list of agents. One that is unusable is noted on the first of the others."""
    found: list[Description] = []
    problems: list[str] = []
    for node in map(Node.alone, parent.children(key)):
        try:
            found.extend([finished(it, node) for it in read_one(node)])
        except Unusable as error:
            problems.append(str(error))
        if len(found) > MAX_ITEMS:
            raise parent.refusal(key, f"lists more than {MAX_ITEMS:,} agents")
    if not found:
        raise Unusable(problems[0]) if problems else parent.refusal(key, "lists no agent")
    skipped = (f"an entry was skipped: {it}" for it in problems)
    found[0].oddities = [*skipped, *parent.oddities, *found[0].oddities][:MAX_NOTES] or ()
    found[0].unread = [*found[0].unread, *parent.unread()][:MAX_NOTES] or ()
    return found


def finished(description: Description, node: Node) -> Description:
    """Adds what every format shares, unless an inner list has done so."""
    if description.original:
        return description
    description.facts = description.facts or facts.declared(node)
    if any(it.url == NOWHERE for it in description.interfaces):
        node.odd("", f"has the placeholder {NOWHERE} for its endpoint; put the agent's URL there")
    if len(description.skills) > MAX_ITEMS:
        raise node.refusal("", f"has more than {MAX_ITEMS:,} skills")
    description.interfaces = _few(
        node, "endpoints", (it for it in description.interfaces if it.url not in ("", NOWHERE))
    )
    description.links = _few(node, "links", (it for it in description.links if it.url))
    description.authentication = _few(node, "credentials", description.authentication)
    description.tags = _few(node, "tags", description.tags, MAX_ITEMS)
    description.oddities = list(node.oddities) or ()
    description.unread = [*description.unread, *node.unread()] or ()
    description.original = json.encode(node.value)
    return description


def _few(node: Node, what: str, items: Iterable[T], most: int = MAX_WAYS) -> Sequence[T]:
    distinct = list(dict.fromkeys(items))
    if len(distinct) > most:
        node.odd("", f"names more than {most:,} {what}, and the rest were ignored")
    return distinct[:most] or ()


def absorb(description: Description, inner: Description) -> None:
    """Adds what a document inside another says. Lists are joined, and otherwise the outer one wins."""
    for name in Description.__struct_fields__:
        own, other = getattr(description, name), getattr(inner, name)
        if type(own) is list and other:
            own.extend(other)
        elif other and not own:
            setattr(description, name, list(other) if isinstance(other, list | tuple) else other)

"""Protocol documents: their hashes and sources, those that Sova writes for an agent, and its side of a negotiation."""

import hashlib
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from sova.formats import schemas
from sova.formats.parsing import parse
from sova.formats.reader import Node, Unusable, clipped
from sova.formats.writing import about
from sova.model import json
from sova.model.description import Description, Skill
from sova.model.json import Object
from sova.protocols.fitting import fitting
from sova.protocols.talk import Function, functions

MAX_DOCUMENT = 128 * 1024
"""Bytes. It has to fit a model's prompt."""
MAX_OFFERED = 5
"""Documents in one answer of a negotiation."""
_FRONT_MATTER = re.compile(r"\s*---(.{0,4096}?)---", re.DOTALL)
_HEX, _BASE64 = re.compile(r"[0-9a-fA-F]{40}"), re.compile(r"[A-Za-z0-9+/]{27}=")

_TEMPLATE = """---
name: {name}
description: {description}
multiround: false
---

# Request

The body is one JSON object, with nothing around it, that follows this JSON Schema:

{takes}

# Response

If `status` is `success`, the body is one JSON value, with nothing around it, that follows this JSON Schema:

{gives}

With any other `status`, the body says in words what went wrong."""


def hash_of(document: str) -> str:
    """In base64, as the SDK has it. It names a document, and is too weak to vouch for one."""
    return b64encode(hashlib.sha1(document.encode(), usedforsecurity=False).digest()).decode()


def read_hash(text: str) -> str:
    """In base64, from that or hex. Empty if it is neither."""
    if _HEX.fullmatch(text):
        return b64encode(bytes.fromhex(text)).decode()
    return text if _BASE64.fullmatch(text) else ""


def as_source(document: str) -> str:
    return f"data:text/plain;charset=utf-8,{quote(document)}"


def inline(source: str) -> bytes:
    """What a data URI holds. Raises ValueError."""
    head, _, content = source.partition(",")
    if len(content) > 3 * MAX_DOCUMENT:
        raise ValueError
    return b64decode(content, validate=True) if head.endswith(";base64") else unquote_to_bytes(content)


def front_matter(document: str) -> Node:
    with suppress(Unusable):
        if (match := _FRONT_MATTER.match(document)) and type(fields := parse(match[1].encode())) is dict:
            return Node(fields)
    return Node({})


def _inert(value: object) -> str:
    """As JSON in which an agent's words can neither end the front matter nor make a tag."""
    return json.encode(value).decode().replace("<", "\\u003c").replace("--", "-\\u002d")


def _line(text: str) -> str:
    return _inert(clipped("".join(it if it.isprintable() else " " for it in text), 500))


def _written(skill: Skill) -> str:
    takes, gives = (_inert(schemas.portable(it or {})) for it in (skill.input_schema, skill.output_schema))
    name = _line(skill.id) if _line(skill.id) == _inert(skill.id) else _line(f"{hash_of(skill.id)} {skill.id}")
    return _TEMPLATE.format(name=name, description=_line(about(skill)), takes=takes, gives=gives)


class Offer(NamedTuple):
    function: Function
    document: str


class Offers:
    """A document for each of an agent's skills, and one for plain talk. None names an address."""

    def __init__(self, description: Description) -> None:
        self.description = description
        written = (Offer(it, _written(it.described(name))) for name, it in functions(description).items())
        self.by_hash = {hash_of(it.document): it for it in written}

    @cached_property
    def listing(self) -> Object:
        return {key: [as_source(it.document)] for key, it in self.by_hash.items()}

    def proposal(self, said: str) -> str:
        """Sova has no model to haggle with, so it answers whatever is said with the documents that fit it best."""
        *skilled, talk = self.by_hash.values()
        best = {it.id for it in fitting(said, [it.function.skill for it in skilled if it.function.skill])}
        chosen = [it for it in skilled if it.function.skill and (not best or it.function.skill.id in best)]
        documents = (f"<FINALPROTOCOL>\n{it.document}\n</FINALPROTOCOL>" for it in [*chosen[: MAX_OFFERED - 1], talk])
        opening = "I can use any of these protocols. Adopt one exactly as it is written, since I know it by its hash."
        return "\n\n".join((opening, *documents))

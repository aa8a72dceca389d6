"""Reads what chat clients send: its shape, its files, and the history that comes before the new message. No I/O."""

from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote, unquote_to_bytes

import msgspec

from sova.model import json
from sova.model.content import Part, Request
from sova.model.description import Description
from sova.model.errors import CallerFault, InvalidParams, SovaError
from sova.protocols.chat.prose import is_file, plain

T = TypeVar("T")

History: TypeAlias = list[tuple[str, list[Part]]]
"""Who said what, oldest first."""

INSTRUCTING = ("system", "developer", "context")
BACKGROUND, _HISTORY = "sova.background", "sova.history"
_HEADING = "Background to the message above, oldest first:"


def shaped(value: Any, shape: type[T], what: str, fault: type[SovaError] = InvalidParams) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise fault(f"{what} is not valid: {str(error)[:300]}") from None


def inline_file(encoded: str, media_type: str, filename: str = "") -> Part:
    try:
        return _file(b64decode(encoded, validate=True), media_type, filename)
    except ValueError:
        raise InvalidParams("a file's content must be base64") from None


def linked_file(url: str, media_type: str, filename: str = "") -> Part:
    """A data URL is decoded. Any other is passed on, and never fetched."""
    if url[:5].lower() != "data:":
        return Part(url=url, media_type=media_type, filename=filename)
    head, comma, content = url[5:].partition(",")
    if not comma:
        raise InvalidParams("a data URL must look like data:TYPE;base64,CONTENT")
    media_type = unquote(head.removesuffix(";base64")) or media_type
    if head.endswith(";base64"):
        return inline_file(content, media_type, filename)
    return _file(unquote_to_bytes(content), media_type, filename)


def _file(content: bytes, media_type: str, filename: str) -> Part:
    """Chat protocols have no data part, so JSON with no file name stands for one."""
    if media_type == "application/json" and not filename:
        with suppress(CallerFault):
            return Part(data=json.decode(content))
    return Part(raw=content, media_type=media_type, filename=filename)


def add_history(request: Request, said: History) -> None:
    """For a model, which has no memory: the caller's own history, in place of what Sova would recall."""
    request.metadata = {**(request.metadata or {}), _HISTORY: msgspec.to_builtins(said, builtin_types=[Decimal])}


def history_of(request: Request) -> History | None:
    said = request.metadata.get(_HISTORY) if request.metadata else None
    return None if said is None else shaped(said, History, f"`{_HISTORY}` in the request's metadata")


def add_background(
    request: Request, said: Iterable[tuple[str, list[Part]]], agent: Description, *, aloud: bool = True
) -> None:
    """Gives an agent, which takes one message at a time, what else the caller has shown: who said what.

    It follows the message's own parts, because many agents read only the first. It is metadata instead where
    a further part would be in the way: in the answer to a question, and for skills that are functions.
    """
    lines: list[str] = []
    files: list[Part] = []
    for speaker, parts in said:
        words = []
        for part in parts:
            files += [part] if is_file(part) else []
            words.append(f"(attachment {len(files)})" if is_file(part) else plain(part))
        if any(words):
            lines.append(f"{speaker}: {' '.join(words)}")
    if not lines:
        return
    if aloud and not request.message.task_id and not any(skill.input_schema for skill in agent.skills):
        request.message.parts = [*request.message.parts, Part("\n\n".join(("", _HEADING, *lines))), *files]
    else:
        request.metadata = {**(request.metadata or {}), BACKGROUND: "\n\n".join(lines)}

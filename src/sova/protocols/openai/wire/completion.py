"""A completion, whole or as chunks, and how a task carries one."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from msgspec import Struct

from sova.model.content import Part
from sova.model.json import Object
from sova.protocols.openai import NAME

WHOLE, CHUNK = "chat.completion", "chat.completion.chunk"
_GROWING = frozenset({"content", "refusal", "reasoning", "reasoning_content", "arguments", "transcript"})


class _Words(Struct):
    content: str | None = None
    tool_calls: list[Object] | None = None


class Choice(Struct):
    index: int = 0
    delta: _Words | None = None
    message: _Words | None = None
    finish_reason: str | None = None


class Completion(Struct):
    """The fields that Sova reads, of a whole one or of a chunk."""

    choices: list[Choice] | None = None


def words_of(completion: Object) -> Object:
    """The message or delta of the first choice, if that comes first."""
    choice = completion["choices"][0] if completion.get("choices") else {}
    return {} if choice.get("index") else choice.get("delta") or choice.get("message") or {}


def pack(completion: Object) -> Part:
    """Takes its text out of it."""
    words = words_of(completion)
    text = words.get("content") or ""
    if text:
        words["content"] = ""
    return Part(text, metadata={NAME: completion})


def unpack(part: Part) -> Object | None:
    completion: Object | None = part.metadata.get(NAME) if part.metadata else None
    if completion is None or not part.text:
        return completion
    first, *others = completion["choices"]
    key = "delta" if first.get("delta") else "message"
    return {**completion, "choices": [{**first, key: {**first[key], "content": part.text}}, *others]}


def as_chunk(completion: Object) -> Object:
    choices = completion.get("choices") or []
    if not any(it.get("message") and not it.get("delta") for it in choices):
        return completion
    return {**completion, "object": CHUNK, "choices": list(map(_as_delta, choices))}


def _as_delta(choice: Object) -> Object:
    delta = dict(choice.get("message") or {})
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
    return {key: value for key, value in choice.items() if key != "message"} | {"delta": delta}


def as_whole(completions: list[Object]) -> Object:
    """Of all its chunks, or of itself."""
    if len(completions) == 1 and as_chunk(completions[0]) is not completions[0]:
        return completions[0]
    whole = _merged(completions)
    for choice in whole.setdefault("choices", []):
        choice["message"] = {"role": "assistant", "content": None, **choice.pop("delta", {})}
        for call in choice["message"].get("tool_calls", ()):
            call.pop("index", None)
    return whole | {"object": WHOLE}


def _merged(objects: Iterable[Object]) -> Object:
    fields = defaultdict(list)
    for it in objects:
        for key, value in it.items():
            if value is not None:
                fields[key].append(value)
    return {key: _grown(key, values) for key, values in fields.items()}


def _grown(key: str, values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds == {dict}:
        return _merged(values)
    if kinds == {str}:
        return "".join(values) if key in _GROWING else next(filter(None, values), "")
    if kinds != {list}:
        return values[-1]
    items = list(chain.from_iterable(values))
    if key not in ("choices", "tool_calls") or not all(type(it) is dict for it in items):
        return items
    return list(map(_merged, _grouped(items)))


def _grouped(items: list[Object]) -> list[list[Object]]:
    """By index. Some servers give all tool calls the same one, or none, so a name under another id starts the next."""
    groups: list[list[Object]] = []
    latest: dict[str, list[Object]] = {}
    for item in items:
        group = latest.get(index := str(item.get("index", 0)))
        if group is None or _is_another_call(item, group[0]):
            groups.append(group := [])
            latest[index] = group
        group.append(item)
    return groups


def _is_another_call(item: Object, first: Object) -> bool:
    is_named = type(function := item.get("function")) is dict and function.get("name")
    return bool(is_named and item.get("id") and first.get("id") and item["id"] != first["id"])

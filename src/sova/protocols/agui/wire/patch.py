"""JSON Patch, RFC 6902. A patch copies only what it changes, so one that fails leaves the document as it was."""

import re
from collections.abc import Callable
from typing import Any

from sova.model import json
from sova.model.errors import InvalidAgentResponse
from sova.model.json import MAX_DEPTH, MAX_REQUEST_BYTES, Object

_INDEX = re.compile("0|[1-9][0-9]{0,17}")


class Patcher:
    def __init__(self) -> None:
        self._copied = 0
        """Bytes. A few dozen copies of a document into itself would fill any memory."""

    def patched(self, document: Any, patch: list[Object]) -> Any:
        """Raises LookupError for a patch that does not apply."""
        for operation in patch:
            document = self._applied(document, operation)
        return document

    def _applied(self, document: Any, operation: Object) -> Any:
        path = _steps(operation["path"])
        match operation["op"]:
            case "add":
                return _added(document, path, operation["value"])
            case "remove":
                return _removed(document, path)
            case "replace":
                _at(document, path)
                return _changed(document, path, lambda _: operation["value"])
            case "move":
                source = _steps(operation["from"])
                if path[: len(source)] == source and path != source:
                    raise LookupError("a value cannot move into itself")
                value = _at(document, source)
                return document if path == source else _added(_removed(document, source), path, value)
            case "copy":
                value = _at(document, _steps(operation["from"]))
                self._copied += len(json.encode(value))
                if self._copied > MAX_REQUEST_BYTES:
                    raise InvalidAgentResponse(f"the agent's patches copy more than {MAX_REQUEST_BYTES >> 20} MiB")
                return _added(document, path, value)
            case "test" if _same(_at(document, path), operation["value"]):
                return document
        raise LookupError("the operation is unknown, or a test that failed")


def _steps(pointer: Any) -> list[str]:
    if type(pointer) is not str or pointer[:1] not in ("", "/") or pointer.count("/") > MAX_DEPTH:
        raise LookupError("that is no pointer")
    return [it.replace("~1", "/").replace("~0", "~") for it in pointer.split("/")[1:]]


def _key(holder: Any, step: str) -> Any:
    if type(holder) is dict:
        return step
    if type(holder) is list and _INDEX.fullmatch(step):
        return int(step)
    raise LookupError(step)


def _at(document: Any, path: list[str]) -> Any:
    for step in path:
        document = document[_key(document, step)]
    return document


def _changed(document: Any, path: list[str], change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(document)
    key = _key(document, path[0])
    copy = document.copy()
    copy[key] = _changed(document[key], path[1:], change)
    return copy


def _added(document: Any, path: list[str], value: Any) -> Any:
    def add(holder: Any) -> Any:
        key = len(holder) if type(holder) is list and path[-1] == "-" else _key(holder, path[-1])
        if type(holder) is dict:
            return {**holder, key: value}
        if key > len(holder):
            raise IndexError(key)
        return [*holder[:key], value, *holder[key:]]

    return _changed(document, path[:-1], add) if path else value


def _removed(document: Any, path: list[str]) -> Any:
    def remove(holder: Any) -> Any:
        key = _key(holder, path[-1])
        copy = holder.copy()
        del copy[key]
        return copy

    return _changed(document, path[:-1], remove) if path else None


def _same(one: Any, other: Any) -> bool:
    """As JSON has it, in which true is not 1."""
    if type(one) is dict and type(other) is dict:
        return one.keys() == other.keys() and all(_same(value, other[key]) for key, value in one.items())
    if type(one) is list and type(other) is list:
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and (type(one) is bool) == (type(other) is bool)

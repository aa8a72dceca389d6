"""JSON Patch, RFC 6902. A patch costs what it changes, and one that fails leaves the document as it was."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sova.model import json
from sova.model.errors import InvalidAgentResponse
from sova.model.json import MAX_DEPTH, MAX_REQUEST_BYTES, Object

_INDEX = re.compile("0|[1-9][0-9]{0,17}")


class Patcher:
    """It changes only copies of its own: that of the first document, and then whichever it has returned last."""

    def __init__(self) -> None:
        self._root: Object = {"": None}
        """Holds the document, so that the empty pointer is like any other."""
        self._undo: list[Callable[[], object]] = []
        self._copied = 0
        """Bytes. A few dozen copies of a document into itself would fill any memory."""

    def patched(self, document: Any, patch: list[Object]) -> Any:
        """Raises LookupError for a patch that does not apply."""
        if document is not self._root.get("", self):
            self._root = {"": _copy(document)}
        self._undo = []
        try:
            for operation in patch:
                self._apply(operation)
        except (LookupError, RecursionError):
            while self._undo:
                self._undo.pop()()
            raise
        return self._root.get("")

    def _apply(self, operation: Object) -> None:
        path = _steps(operation["path"])
        match operation["op"]:
            case "add":
                self._add(path, _copy(operation["value"]))
            case "remove":
                self._remove(path)
            case "replace":
                holder = self._at(path[:-1])
                self._set(holder, key := _key(holder, path[-1]), holder[key], _copy(operation["value"]))
            case "move":
                if (source := _steps(operation["from"])) == path:
                    self._at(path)
                elif path[: len(source)] == source:
                    raise LookupError("a value cannot move into itself")
                else:
                    self._add(path, self._remove(source))
            case "copy":
                written = json.encode(self._at(_steps(operation["from"])))
                self._copied += len(written)
                if self._copied > MAX_REQUEST_BYTES:
                    raise InvalidAgentResponse(f"the agent's patches copy more than {MAX_REQUEST_BYTES >> 20} MiB")
                self._add(path, json.decode_trusted(written))
            case "test" if _same(self._at(path), operation["value"]):
                pass
            case _:
                raise LookupError("the operation is unknown, or a test that failed")

    def _at(self, path: list[str]) -> Any:
        value: Any = self._root
        for step in path:
            value = value[_key(value, step)]
        return value

    def _set(self, holder: Any, key: Any, old: Any, new: Any) -> None:
        self._undo.append(partial(holder.__setitem__, key, old))
        holder[key] = new

    def _add(self, path: list[str], value: Any) -> None:
        holder = self._at(path[:-1])
        key = len(holder) if type(holder) is list and path[-1] == "-" else _key(holder, path[-1])
        if type(holder) is dict and key in holder:
            self._set(holder, key, holder[key], value)
            return
        if type(holder) is dict:
            holder[key] = value
        elif key <= len(holder):
            holder.insert(key, value)
        else:
            raise IndexError(key)
        self._undo.append(partial(holder.pop, key))

    def _remove(self, path: list[str]) -> Any:
        holder = self._at(path[:-1])
        key = _key(holder, path[-1])
        value = holder.pop(key)
        self._undo.append(partial(holder.__setitem__ if type(holder) is dict else holder.insert, key, value))
        return value


def _copy(value: Any) -> Any:
    return json.decode_trusted(json.encode(value)) if type(value) in (dict, list) else value


def _steps(pointer: Any) -> list[str]:
    if type(pointer) is not str or pointer[:1] not in ("", "/") or pointer.count("/") > MAX_DEPTH:
        raise LookupError("that is no pointer")
    return [it.replace("~1", "/").replace("~0", "~") for it in pointer.split("/")]


def _key(holder: Any, step: str) -> Any:
    if type(holder) is dict:
        return step
    if type(holder) is list and _INDEX.fullmatch(step):
        return int(step)
    raise LookupError(step)


def _same(one: Any, other: Any) -> bool:
    """As JSON has it, in which true is not 1."""
    if type(one) is dict and type(other) is dict:
        return one.keys() == other.keys() and all(_same(value, other[key]) for key, value in one.items())
    if type(one) is list and type(other) is list:
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and (type(one) is bool) == (type(other) is bool)

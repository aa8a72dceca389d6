"""The lenient reader that every format shares.

A `Node` is one JSON object of a document. Asking it for a field never fails: a value of the wrong type is
converted or skipped, and an oddity is noted. Names match whatever their letter case, and with or without `_`
and `-`. Nodes remember what was asked for, so the fields that no one read can be listed afterwards.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sova.model.errors import InvalidParams
from sova.model.json import Object

MAX_NOTES = 50
"""Oddities, or unread fields, listed for one agent. More would not be read by anyone."""
MAX_ITEMS = 10_000
"""In one list of objects: agents in a catalogue, or skills of an agent."""
MAX_URL_LENGTH = 2048
"""What most servers accept."""


class Unusable(InvalidParams):
    """A document cannot be read as a description, or a description cannot be written in a format."""


class _Folded(dict[str, str]):
    """Reading one card folds 250 names. A document chooses some of them, so only so many short ones are kept."""

    def __missing__(self, name: str) -> str:
        folded = name.lower().replace("_", "").replace("-", "")
        if len(name) <= 64:
            if len(self) >= 4096:
                self.clear()
            self[name] = folded
        return folded


fold = _Folded().__getitem__


def clipped(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


class Node:
    __slots__ = ("_asked", "_children", "_keys", "_named", "_taken", "oddities", "path", "value")

    def __init__(self, value: Object, path: str = "", oddities: dict[str, None] | None = None) -> None:
        self.value, self.path = value, path
        self.oddities = {} if oddities is None else oddities
        self._keys = {fold(key): key for key in reversed(value)} if value else {}
        self._asked: set[str] = set()
        self._taken: set[str] = set()
        self._named = False
        self._children: dict[str, list[Node]] = {}

    def __bool__(self) -> bool:
        return bool(self.value)

    def _find(self, names: tuple[str, ...]) -> str:
        """The document's own spelling of the first name that has a value. Null and "" count as absent."""
        for name in names:
            key = name if name in self.value else self._keys.get(fold(name))
            if key is not None and self.value[key] not in (None, ""):
                return key
        return ""

    def _at(self, key: str) -> str:
        return f"{self.path}.{clipped(key)}" if self.path and key else self.path or clipped(key)

    def has(self, *names: str) -> bool:
        return bool(self._find(names))

    def peek(self, *names: str) -> Any:
        """The value as it is, which still counts as unread."""
        key = self._find(names)
        return self.value[key] if key else None

    def mentions(self, name: str, word: str) -> bool:
        """Whether the field, or an item of it, is text that holds the word."""
        value = self.peek(name)
        return any(type(it) is str and word.lower() in it.lower() for it in (value if type(value) is list else [value]))

    def skip(self, *names: str) -> None:
        """Marks fields that say nothing about the agent, such as a format's own version, as read."""
        self._asked.update(map(fold, names))
        self._taken.update(name if name in self.value else self._keys.get(fold(name), "") for name in names)

    def odd(self, name: str, problem: str) -> None:
        if len(self.oddities) < MAX_NOTES:
            self.oddities[f"{self._at(name) or 'the document'} {problem}"] = None

    def refusal(self, name: str, problem: str) -> Unusable:
        return Unusable(f"{self._at(name) or 'the document'} {problem}")

    def expect(self, *names: str) -> None:
        """Notes fields that the format requires and Sova can do without."""
        for name in names:
            if not self.has(name):
                self.odd(name, "is empty" if fold(name) in self._keys else "is missing")

    def _take(self, names: tuple[str, ...]) -> tuple[str, Any]:
        self._asked.update(map(fold, names))
        if not (key := self._find(names)):
            return "", None
        self._taken.add(key)
        return key, self.value[key]

    def text(self, *names: str) -> str:
        key, value = self._take(names)
        if type(value) is str:
            return value
        if type(value) in (int, float, Decimal):
            self.odd(key, "is a number, and was read as text")
            return str(value)
        if key:
            self.odd(key, "is not text, and was ignored")
        return ""

    def required(self, *names: str) -> str:
        if text := self.text(*names).strip():
            return text
        key = self._find(names)
        problem = "must be text" if key and type(self.value[key]) is not str else "is required"
        raise self.refusal(key or names[0], problem)

    def url(self, *names: str) -> str:
        url = self.text(*names).strip()
        if len(url) > MAX_URL_LENGTH:
            self.odd(self._find(names), f"is longer than {MAX_URL_LENGTH} characters, and was ignored")
            return ""
        return url

    def time(self, *names: str) -> str:
        """In UTC, as RFC 3339 has it."""
        text = self.text(*names)
        try:
            moment = datetime.fromisoformat(text.upper())
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat().replace("+00:00", "Z")
        except (ValueError, OverflowError):
            if text:
                self.odd(self._find(names), "is not a time, and was ignored")
            return ""

    def flag(self, *names: str) -> bool:
        key, value = self._take(names)
        if type(value) is str and value.lower() in ("true", "false"):
            self.odd(key, "is text, and was read as true or false")
            return value.lower() == "true"
        if key and type(value) is not bool:
            self.odd(key, "is not true or false, and was ignored")
        return value is True

    def texts(self, *names: str, lone: bool = False) -> list[str]:
        """With `lone`, the format allows one string in place of a list."""
        key, value = self._take(names)
        if type(value) is str:
            if not lone:
                self.odd(key, "is text, and was read as a list of one")
            return [value]
        if key and type(value) is not list:
            self.odd(key, "is not a list, and was ignored")
            return []
        texts = [it for it in value or () if type(it) is str]
        if len(texts) < len(value or ()):
            self.odd(key, "has items that are not text, which were ignored")
        return texts

    def object(self, *names: str) -> Object | None:
        """A value that is kept whole, such as a JSON Schema."""
        key, value = self._take(names)
        if key and type(value) is not dict:
            self.odd(key, "is not an object, and was ignored")
        return value if type(value) is dict else None

    def child(self, *names: str, short: str = "") -> "Node":
        """Empty if it is absent. Text in its place is read as the field `short`, if that is given."""
        key, value = self._take(names)
        if key not in self._children:
            if short and type(value) is str:
                value = {short: value}
            elif key and type(value) is not dict:
                self.odd(key, "is not an object, and was ignored")
            node = Node(value if type(value) is dict else {}, self._at(key or names[0]), self.oddities)
            if not node:
                return node
            self._children[key] = [node]
        return next(iter(self._children[key]), None) or Node({}, self._at(key), self.oddities)

    def children(self, *names: str, short: str = "", keyed: str = "") -> list["Node"]:
        """The objects in a list. With `keyed`, an object of objects is taken too, and its keys read as that field."""
        key, value = self._take(names)
        if not key or key in self._children:
            return self._children.get(key, [])
        if type(value) in (list, dict) and len(value) > MAX_ITEMS:
            raise self.refusal(key, f"has more than {MAX_ITEMS:,} items")
        items: list[tuple[str, Any]]
        if type(value) is list:
            items = [(f"[{index}]", it) for index, it in enumerate(value)]
        elif keyed and type(value) is dict and all(type(it) is dict for it in value.values()):
            self.odd(key, "is an object, and was read as a list")
            items = [(f".{clipped(name)}", {keyed: name} | it) for name, it in value.items()]
        else:
            self.odd(key, "is not a list")
            items = [("", value)]
        nodes = self._children[key] = []
        for step, item in items:
            if type(item) is dict or (short and type(item) is str):
                nodes.append(Node(item if type(item) is dict else {short: item}, self._at(key) + step, self.oddities))
            else:
                self.odd(key + step, "is not an object, and was ignored")
        return nodes

    def members(self) -> Iterator[tuple[str, "Node"]]:
        """The objects in an object whose keys are names of the author's choosing."""
        if len(self.value) > MAX_ITEMS:
            raise self.refusal("", f"has more than {MAX_ITEMS:,} items")
        self._named = True
        for key, value in self.value.items():
            if key and type(value) is dict:
                yield key, self.child(key)
            else:
                self.odd(key, "is not a named object, and was ignored")

    def rest(self, *but: str) -> Object:
        """Takes the fields that were never asked for."""
        self._asked.update(map(fold, but))
        rest = {key: value for key, value in self.value.items() if fold(key) not in self._asked}
        self._taken.update(rest)
        return rest

    def alone(self) -> "Node":
        """The same object, with notes of its own: one agent out of several."""
        self._taken.update(self.value)
        return Node(self.value, self.path)

    def unread(self) -> list[str]:
        return list(dict.fromkeys(self._unread("")))[:MAX_NOTES]

    def _unread(self, path: str) -> Iterator[str]:
        for key, value in self.value.items():
            step = path + ("*" if self._named else clipped(key))
            if key not in self._taken and value not in (None, "", [], {}):
                yield step
            for child in self._children.get(key, ()):
                yield from child._unread(step + ("[]." if type(value) is list else "."))

"""Finds whose filters match a topic, in a time that does not grow with the filters that do not. No I/O."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from sova.security.filters import TopicFilter

T = TypeVar("T", bound=Hashable)


class Trie(Generic[T]):
    __slots__ = ("_below", "_here")

    def __init__(self) -> None:
        self._below: dict[str, Trie[T]] = {}
        self._here: set[T] = set()

    def __bool__(self) -> bool:
        return bool(self._here or self._below)

    def add(self, filters: Iterable[TopicFilter], item: T) -> None:
        for it in filters:
            node = self
            for level in it.levels:
                node = node._below.setdefault(level, Trie())
            node._here.add(item)

    def remove(self, filters: Iterable[TopicFilter], item: T) -> None:
        for it in filters:
            self._remove(it.levels, item)

    def _remove(self, levels: list[str], item: T) -> None:
        if not levels:
            self._here.discard(item)
        elif (node := self._below.get(levels[0])) is not None:
            node._remove(levels[1:], item)
            if not node:
                del self._below[levels[0]]

    def match(self, topic: str) -> set[T]:
        found: set[T] = set()
        nodes = [self]
        for level in (*topic.split("/"), None):
            for node in nodes:
                if (rest := node._below.get("#")) is not None:
                    found |= rest._here
                if level is None:
                    found |= node._here
            if level is not None:
                nodes = [node._below[it] for node in nodes for it in (level, "+") if it in node._below]
        return found

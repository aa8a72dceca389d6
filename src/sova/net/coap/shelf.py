"""Bounded tables for what a listener must remember between datagrams."""

from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Forgets what is too old, and the oldest when it is full."""

    def __init__(self, size: int, life: float) -> None:
        self._size, self._life = size, life
        self._items: OrderedDict[K, tuple[float, V]] = OrderedDict()

    def get(self, key: K, now: float) -> V | None:
        until, value = self._items.get(key, (now, None))
        return value if until > now else None

    def put(self, key: K, value: V, now: float) -> None:
        self._items[key] = now + self._life, value
        self._items.move_to_end(key)
        if len(self._items) > self._size:
            self._items.popitem(last=False)


@dataclass(slots=True)
class _Held(Generic[V]):
    value: V
    holder: object
    size: int
    until: float


class Shelf(Generic[K, V]):
    """Room that callers share. Nobody may hold more than is left, so one cannot take it all."""

    def __init__(self, room: int, life: float) -> None:
        self._left, self._life = room, life
        self._items: OrderedDict[K, _Held[V]] = OrderedDict()
        self._used: Counter[object] = Counter()

    def get(self, key: K) -> V | None:
        held = self._items.get(key)
        return held.value if held else None

    def put(self, key: K, value: V, holder: object, size: int, now: float) -> bool:
        """False if there is no room, and then the key holds nothing."""
        self.remove(key)
        if self._used[holder] + size > self._left:
            return False
        self._items[key] = _Held(value, holder, size, now + self._life)
        self._used[holder] += size
        self._left -= size
        return True

    def remove(self, key: K) -> None:
        if held := self._items.pop(key, None):
            self._left += held.size
            self._used[held.holder] -= held.size
            if not self._used[held.holder]:
                del self._used[held.holder]

    def sweep(self, now: float) -> None:
        while self._items and (oldest := next(iter(self._items.items())))[1].until <= now:
            self.remove(oldest[0])

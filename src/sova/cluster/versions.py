"""A member's shared state: the versions that it has yet to bump, and those that it has yet to reload for."""

from sova.cluster.chore import Chore
from sova.cluster.lease import Lease
from sova.model.errors import StoreUnavailable

_UNKNOWN = -1


class Versions:
    def __init__(self, lease: Lease) -> None:
        self.latest: dict[str, int] = {}
        self._lease = lease
        self._reloads: dict[str, list[Chore]] = {}
        self._loaded: dict[str, int] | None = None
        """Those for which reloads have been set going."""
        self._unbumped: set[str] = set()

    def share(self, name: str, reload: Chore) -> None:
        self._reloads.setdefault(_version(name), []).append(reload)

    def changed(self, name: str) -> None:
        self._unbumped.add(_version(name))

    def doubt(self, name: str) -> None:
        if self._loaded is not None:
            self._loaded[_version(name)] = _UNKNOWN

    def see(self, latest: dict[str, int], *, some_went: bool) -> None:
        self.latest = latest
        if self._loaded is None:
            self._loaded = dict(latest)
        elif some_went:
            self._loaded = dict.fromkeys(self._reloads, _UNKNOWN)

    def reload(self) -> None:
        if self._loaded is None:
            return
        for name, chores in self._reloads.items():
            if self._loaded.get(name, 0) != (number := self.latest.get(name, 0)):
                self._loaded[name] = number
                for chore in chores:
                    chore.poke()

    async def reloaded(self, name: str) -> None:
        for chore in self._reloads.get(_version(name), ()):
            await chore.tried()

    async def bump(self) -> None:
        names, self._unbumped = self._unbumped, set()
        try:
            if names:
                await self._lease.run(lambda it: self._lease.tell(self._skip_own, it.bump(names)))
        except StoreUnavailable:
            self._unbumped |= names
            raise

    def _skip_own(self, bumped: dict[str, int]) -> None:
        for name, number in bumped.items():
            if self._loaded is not None and self._loaded.get(name, 0) == number - 1:
                self._loaded[name] = number


def _version(name: str) -> str:
    return f"state:{name}"

"""What changes too often to wait for a commit, and is seen on this node before it is stored. No I/O."""

from collections.abc import Mapping
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from sova.directory.definition import decode_facts
from sova.directory.feed import change
from sova.directory.indexer import Indexer
from sova.directory.leases import Leases
from sova.model import json
from sova.model.description import MAX_RESOURCES, Facts
from sova.model.json import Object
from sova.store.bulletins import Ailment
from sova.store.records import ChangeRecord

_RESOURCE = "resources/"


class Patch(Struct, gc=False):
    keys: set[str]
    """Fields of the facts, and single resources."""
    in_feed: bool

    def add(self, other: "Patch") -> None:
        self.keys |= other.keys
        self.in_feed |= other.in_feed
        if len(self.keys) > 4 * MAX_RESOURCES:
            self.keys = set(Facts.__struct_fields__)


class Patches:
    """Entries whose facts are newer in their leases than in the store."""

    def __init__(self, leases: Leases) -> None:
        self.waiting: dict[str, Patch] = {}
        self._leases = leases

    def note(self, name: str, patch: Object, *, in_feed: bool) -> None:
        keys = set[str]()
        for key, value in patch.items():
            is_by_name = key.lower() == "resources" and type(value) is dict
            keys.update([_RESOURCE + it.lower() for it in value] if is_by_name else [key.lower()])
        self.restore({name: Patch(keys, in_feed)})

    def take(self, most: int) -> dict[str, Patch]:
        return {name: self.waiting.pop(name) for name in list(islice(self.waiting, most))}

    def restore(self, taken: Mapping[str, Patch]) -> None:
        for name, it in taken.items():
            self.waiting.setdefault(name, Patch(set(), False)).add(it)

    def rebased(self, name: str, stored: bytes) -> bytes:
        """The facts that another node has stored, with what has been patched here on top."""
        if (patch := self.waiting.get(name)) is None or (lease := self._leases.get(name)) is None:
            return stored
        theirs, own = decode_facts(stored), decode_facts(lease.facts)
        resources = {key: it for key, it in theirs.resources.items() if _RESOURCE + key not in patch.keys}
        resources |= {key: it for key, it in own.resources.items() if _RESOURCE + key in patch.keys}
        fields = {it: getattr(own, it) for it in Facts.__struct_fields__ if it in patch.keys}
        return json.encode(replace(theirs, **{"resources": resources} | fields))


class Ailments:
    """The entries that are down, and the replicas that cannot be reached, as the whole cluster has them."""

    def __init__(self, indexer: Indexer) -> None:
        self.unreachable: dict[str, dict[str, str]] = {}
        self.untold: list[ChangeRecord] = []
        """To the feed."""
        self.unshared: dict[str, Ailment] = {}
        self.shares = False
        self._indexer = indexer

    def names(self) -> set[str]:
        return self._indexer.down | self.unreachable.keys()

    def report(self, name: str, visibility: str, down: bool, unreachable: dict[str, str]) -> None:
        if moved := down != (name in self._indexer.down):
            self.untold.append(change(name, "down" if down else "up", visibility))
        if moved or unreachable.keys() != self.unreachable.get(name, {}).keys():
            self.hear(name, ailment := Ailment(down, unreachable))
            if self.shares:
                self.unshared[name] = ailment

    def hear(self, name: str, ailment: Ailment) -> None:
        if ailment.down != (name in self._indexer.down):
            self._indexer.set_down(name, ailment.down)
        if ailment.unreachable:
            self.unreachable[name] = ailment.unreachable
        else:
            self.unreachable.pop(name, None)

    def hear_all(self, ailing: Mapping[str, Ailment]) -> set[str]:
        """Returns the names that may have changed."""
        for name in (names := self.names() | ailing.keys()):
            self.hear(name, ailing.get(name, Ailment()))
        return names

    def forget(self, name: str) -> None:
        self.unreachable.pop(name, None)
        self.unshared.pop(name, None)

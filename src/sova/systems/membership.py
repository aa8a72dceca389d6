"""Who belongs to which system, and so which roles they may call, and in which slice. No I/O."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from sova.infrastructure.settings import DEFAULT_SLICE
from sova.model.call import Caller, Standing
from sova.systems.manifest import SystemSettings
from sova.systems.world import slice_of

_OWN_USERS = (Standing.MEMBER, Standing.ADMIN, Standing.LOCAL)


class _Door(NamedTuple):
    """A role, or an application."""

    system: str
    slice: str
    share: tuple[str, ...] = ()


class Membership:
    def __init__(self, systems: Mapping[str, SystemSettings], served: Container[str] = ()) -> None:
        """`served` are the roles that can be called, which one still can while it is being withdrawn."""
        self._systems, self._served = systems, served
        self._roles: dict[str, _Door] = {}
        self._slices = {name: slice_of(name, it, None) for name, it in systems.items()}
        self._by_application: defaultdict[str, list[str]] = defaultdict(list)
        self._by_caller: defaultdict[str, list[str]] = defaultdict(list)
        self._by_slice: defaultdict[str, list[str]] = defaultdict(list)
        for name, it in systems.items():
            for role, its in it.roles.items():
                self._roles[f"{name}.{role}"] = _Door(name, slice_of(name, it, role), its.share)
            for application in it.applications:
                self._by_application[application].append(name)
            for caller in it.callers:
                self._by_caller[caller].append(name)
            if it.slice not in ("", DEFAULT_SLICE) and not it.callers:
                self._by_slice[it.slice].append(name)

    def _homes(self, caller: Caller) -> list[str]:
        """The systems that name it or, naming nobody, run in its slice."""
        return self._by_caller.get(caller.name) or self._by_slice.get(caller.slice) or []

    def _acting_for(self, caller: Caller) -> list[str]:
        """An application or a member acts for its own system, whoever has called it."""
        if (grant := caller.grant) is None:
            return self._homes(caller)
        of_role = [self._roles[grant.role].system] if grant.role in self._roles else []
        chain = grant.chain[-1:] if of_role else reversed(grant.chain)
        of_application = next(filter(None, map(self._by_application.get, chain)), [])
        return [*of_role, *of_application] or self._homes(caller)

    def fence(self, caller: Caller, agent: str) -> str:
        if (door := self._roles.get(agent)) is None:
            return "the role has been removed" if agent in self._served else ""
        acting_for = self._acting_for(caller)
        if door.system in acting_for or any(it in door.share for it in acting_for):
            return ""
        if acting_for:
            return f"the caller belongs to the system {acting_for[0]!r}, with which the role is not shared"
        return f"the system {door.system!r} does not name it in `callers`" if self._systems[door.system].callers else ""

    def slice_for(self, caller: Caller, agent: str) -> str:
        """A system's slices are for its own callers, wherever their calls go on to. The rest keep theirs."""
        homes, door = self._homes(caller), self._roles.get(agent)
        if door is None and (owners := self._by_application.get(agent)):
            owner = next((it for it in owners if it in homes), owners[0])
            door = _Door(owner, self._slices[owner])
        if door and (door.system in homes or (not homes and self._is_open(door.system, caller))):
            return door.slice or caller.slice
        if homes and not caller.slice and (door or not agent):
            return self._slices[homes[0]]
        return caller.slice

    def _is_open(self, system: str, caller: Caller) -> bool:
        """One that names neither callers nor a slice is for all the operator's own callers that have no slice."""
        it = self._systems[system]
        return not (it.callers or it.slice or caller.slice) and caller.standing in _OWN_USERS

"""A node's share of the seats on one replica. No I/O; time is passed in.

A dead node's tasks are still at work. So its seats stay on the sheet until those who adopt the tasks have written them
on their own lines, and only its spare ones are freed at once.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Protocol

from sova.infrastructure.sharing.sheet import Need, Outcome, Sheet, node_of, settle
from sova.infrastructure.sharing.stake import Look, Stake
from sova.infrastructure.slices import Seating, Slice

_NONE = Seating({}, 0)


class Room(Protocol):
    """One replica, as its pool sees it."""

    @property
    def agent_id(self) -> str: ...

    @property
    def url(self) -> str: ...

    @property
    def taken(self) -> Mapping[str, int]:
        """Its tasks on this node, by slice."""

    def seating(self) -> Seating: ...

    def waiting(self) -> Mapping[Slice, int]:
        """Those that it could seat."""

    def serve_queue(self) -> None: ...


class Share(Stake):
    def __init__(self, room: Room, stir: Callable[[Stake], object], *, patience: float, now: float) -> None:
        """`patience` is how long a node may take to count a task that it has adopted."""
        super().__init__(f"seats {room.agent_id} {room.url}", stir, now=now)
        self.room, self._patience = room, patience
        self.ceiling = _NONE
        self._held: dict[str, int] = {}
        """As the sheet has it, by kind."""
        self._planned = self._held
        self._needs: dict[str, Need] = {}
        self._used = self._quiet = False
        self._orphans: tuple[float, int] | None = None

    def has_seat(self, name: str) -> bool:
        self._used = True
        if self.ceiling.has_seat(name, self.room.taken):
            return True
        if not self.contended or self._read_needs() != self._needs:
            self._stir(self)
        return False

    def on_change(self) -> None:
        """A task has left its seat, or has come with one."""
        if self._read_needs() != self._needs if self.contended else self._overdrawn():
            self._stir(self)

    def lacking(self, name: str) -> int:
        """Seats for this slice that other nodes have, or nobody."""
        whole, own = self.room.seating(), self.ceiling
        return max(0, whole.shared - own.shared + whole.reserved.get(name, 0) - own.reserved.get(name, 0))

    def _overdrawn(self) -> bool:
        return sum(self.room.taken.values()) > sum(self._held.values())

    @property
    def in_use(self) -> bool:
        return bool(self.room.taken or self.room.waiting())

    def is_due(self, *, now: float) -> bool:
        used, self._used = self._used or self.in_use, False
        fell_quiet, self._quiet = not (used or self._quiet), not used
        if used:
            self.used_at = now
        limits = {kind: it.limit for kind, it in self._needs.items()}
        return fell_quiet or self._orphans is not None or self._overdrawn() or limits != _by_kind(self.room.seating())

    def _read_needs(self) -> dict[str, Need]:
        taken, waiting, own = self.room.taken, self.room.waiting(), self.ceiling.reserved
        demand = Counter(taken) + Counter({its.name: count for its, count in waiting.items()})
        busy = self._busy_by_kind()
        wants = {**demand, "": sum(max(0, count - own.get(name, 0)) for name, count in demand.items())}
        weight = sum(its.settings.weight for its in waiting if demand[its.name] > own.get(its.name, 0)) or 1
        return {
            kind: Need(limit, busy.get(kind, 0), min(limit, wants.get(kind, 0)), 1 if kind else weight, limit)
            for kind, limit in _by_kind(self.room.seating()).items()
        }

    def _busy_by_kind(self) -> dict[str, int]:
        """A reserved seat that is owed to another node counts as busy only if its task fits in no shared one."""
        taken, reserved = self.room.taken, self.room.seating().reserved
        busy = {name: min(taken.get(name, 0), self.ceiling.reserved.get(name, 0)) for name in reserved}
        excess = sum(taken.values()) - sum(busy.values()) - self._held.get("", 0)
        for name, count in busy.items():
            more = max(0, min(excess, min(taken.get(name, 0), self._held.get(name, 0)) - count))
            busy[name], excess = count + more, excess - more
        return busy | {"": sum(taken.values()) - sum(busy.values())}

    def plan(self, sheet: Sheet, look: Look, *, now: float) -> Outcome:
        sheet.bury(look.nodes, keep=self._still_at_work(sheet, look, now))
        self._held = _held_by(look.holder, sheet)
        needs = self._needs = self._read_needs()
        if self._quiet:  # What a paused node holds is out of reach, so none keeps more than its part for nothing.
            needs = {kind: it._replace(keeps=-(-it.limit // len(look.nodes))) for kind, it in needs.items()}
        outcome = settle(sheet, look.holder, needs, look.nodes, leaving=self.leaving)
        is_bereft = sheet.left_by_the_dead(look.nodes)
        for kind, holdings in sheet.kinds.items():
            if mine := holdings.get(look.holder):
                mine.busy = needs[kind].busy if is_bereft and kind in needs else 0
        self._planned = _held_by(look.holder, sheet)
        own = _by_kind(self.ceiling)
        self.ceiling = _seating({kind: min(it, own.get(kind, 0)) for kind, it in outcome.ceilings.items()})
        return outcome

    def _still_at_work(self, sheet: Sheet, look: Look, now: float) -> int:
        """Tasks that no live node has seated: the most of two counts, some time apart.

        An adopter's spare seats do not count, since it may give them to new tasks before it has loaded the old.
        """
        left = sheet.left_by_the_dead(look.nodes)
        if not left or look.at_work is None:
            self._orphans = self._orphans if left else None
            return left
        seated = Counter[str]()
        for holder, it in sheet.holdings():
            seated[node_of(holder)] += it.busy if node_of(holder) in look.nodes and holder != look.holder else 0
        seated[node_of(look.holder)] += sum(self.room.taken.values())
        count = (Counter(look.at_work) - seated).total()
        since, earlier = self._orphans = self._orphans or (now, count)
        if now < since + self._patience:
            return left
        self._orphans = now, count
        return max(count, earlier)

    def conclude(self, outcome: Outcome, *, stored: bool, now: float) -> None:
        if stored:
            gained = self._planned != self._held
            self._held, self.ceiling = self._planned, _seating(outcome.ceilings)
            self.room.serve_queue()
            if self.contended and (gained or self._read_needs() != self._needs):
                self._stir(self)  # What it has just been given may be another's next.

    def void(self) -> None:
        self.ceiling, self._held, self._needs = _NONE, {}, {}


def _held_by(holder: str, sheet: Sheet) -> dict[str, int]:
    return {kind: it[holder].held for kind, it in sheet.kinds.items() if holder in it}


def _by_kind(seating: Seating) -> dict[str, int]:
    return {**seating.reserved, "": seating.shared}


def _seating(by_kind: Mapping[str, int]) -> Seating:
    return Seating({kind: it for kind, it in by_kind.items() if kind}, by_kind.get("", 0))

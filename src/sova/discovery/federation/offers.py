"""What is known of one entry, which several peers may offer, and which offer is served. No I/O.

The origin's statement says what the entry is, and the newest holds whichever way it came. An offer only says that a
peer will carry calls to it. So a peer can take back its own offer, and only the origin can end them all.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from sova.discovery.federation.wire import Refused, Signed, Statement


class Stale(Refused): ...


def peer_of(name: str) -> str:
    return name.rpartition("@")[2]


def distance(name: str, statement: Statement) -> int:
    """Each node that takes an entry adds `@peer` to its name. Zero for a name that is not this entry's."""
    own = statement.entry.name if statement.entry else ""
    return name[len(own) :].count("@") if own and name.startswith(f"{own}@") else 0


@dataclass(slots=True)
class Offers:
    statement: Statement
    signed: Signed
    names: set[str] = field(default_factory=set)
    """Here, with one at most for each peer."""
    served: str = ""

    def hear(self, statement: Statement, signed: Signed, in_force: Callable[[str], bool]) -> None:
        """Raises Stale for one that would undo a later one. What a revoked key signed stands in nobody's way."""
        held = self.statement
        if statement.version > held.version or not in_force(held.key_id):
            self.statement, self.signed = statement, signed
            if statement.entry is None:
                self.names.clear()
        elif statement.entry and not held.entry:
            raise Stale("an entry is older than its origin's word that it has gone")

    def offer(self, name: str) -> None:
        self.withdraw(peer_of(name))
        self.names.add(name)

    def withdraw(self, peer: str) -> None:
        self.names = {it for it in self.names if peer_of(it) != peer}

    def choose(self) -> str:
        """Callers know an entry by its name, so it keeps that unless the origin itself offers it. Empty for none."""
        entry = self.statement.entry
        ways = [(distance(it, self.statement), it) for it in self.names]
        ranked = [(far > 1, it != self.served, far, it) for far, it in ways if entry and 0 < far <= entry.hops]
        return min(ranked)[-1] if ranked else ""

"""What nodes that share a store need in order to act as one: membership, signals, shared state, duties and asks.

`Cluster` states each guarantee, and is itself the form for a node on SQLite, which is alone. `member.Member` is
the form for PostgreSQL. Nodes never connect to each other. Notifications only wake; polling is the guarantee.
"""

from sova.cluster.cluster import Cluster, Timing
from sova.store.database import Database

__all__ = ["Cluster", "Timing", "cluster_on"]


def cluster_on(database: Database, timing: Timing | None = None) -> Cluster:
    if database.server is None:
        return Cluster(timing)
    from sova.cluster.member import Member

    return Member(database, database.server, timing)

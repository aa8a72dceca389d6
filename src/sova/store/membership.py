"""The statements of a node's own connection to PostgreSQL. Each commits by itself, so a pause holds no lock."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sova.model.errors import ConfigError
from sova.store.asks import KEPT
from sova.store.locks import NODE_LOCK
from sova.store.nodes import NOW
from sova.store.postgresql import Server
from sova.store.schema import REVISION

CHANNEL = "sova"
DUTIES = "duties"
"""The version that numbers each change of a duty. Its row is locked until the commit, so numbers appear in order."""

_LOOK = """
SELECT
    (SELECT json_object_agg(id, draining) FROM nodes WHERE {living}),
    (SELECT json_object_agg(name, number) FROM versions),
    (SELECT json_object_agg(name, node) FROM duties WHERE number > %(after)s),
    EXISTS (SELECT FROM asks WHERE node = %(node)s AND stage = 'asked' AND expires_at > {now})
"""
# Nodes are judged only over time for which some node has been renewing without a break. So when the database comes
# back, or its clock jumps, every node has a whole lease in which to return. A node whose unbroken spell overlaps
# another's counts from the start of that one, or a survivor that had just joined would keep the dead waiting.
_RENEW = f"""
WITH me AS (
    UPDATE nodes SET renewed_at = {NOW}, draining = %(draining)s, about = %(about)s, steady_since = CASE
        WHEN %(steady)s AND {NOW} - renewed_at BETWEEN 0 AND lease / 3 THEN least(steady_since, (
            SELECT min(steady_since) FROM nodes AS other WHERE other.renewed_at BETWEEN nodes.steady_since AND {NOW}
        )) ELSE {NOW} END
    WHERE id = %(node)s RETURNING steady_since
), dead AS (
    DELETE FROM nodes WHERE id IN (
        SELECT id FROM nodes
        WHERE id != %(node)s AND {NOW} - (SELECT steady_since FROM me) > lease AND {NOW} - renewed_at > lease
        FOR UPDATE SKIP LOCKED
    ) RETURNING id
)
""" + _LOOK.format(now=NOW, living="id NOT IN (SELECT id FROM dead) AND (id != %(node)s OR EXISTS (SELECT FROM me))")
_JOIN = f"INSERT INTO nodes VALUES (%(node)s, {NOW}, {NOW}, {NOW}, %(lease)s, %(draining)s, %(about)s)"
_BUMP = "ON CONFLICT (name) DO UPDATE SET number = versions.number + 1"
# The holder is compared with the one that was found free: this statement cannot see a node that joined after it began.
_TAKE = f"""
WITH found AS (SELECT node FROM duties WHERE name = %(duty)s), bump AS (
    INSERT INTO versions SELECT '{DUTIES}', 1 WHERE EXISTS (SELECT FROM nodes WHERE id = %(node)s)
        AND (%(seize)s OR NOT EXISTS (SELECT FROM nodes JOIN found ON id = node))
    {_BUMP} RETURNING number
)
INSERT INTO duties SELECT %(duty)s, %(node)s, number FROM bump
ON CONFLICT (name) DO UPDATE SET node = excluded.node, number = excluded.number
WHERE %(seize)s OR duties.node = '' OR duties.node IN (SELECT node FROM found)
"""
_GIVE_UP = f"""
WITH bump AS (INSERT INTO versions VALUES ('{DUTIES}', 1) {_BUMP} RETURNING number)
UPDATE duties SET node = '', number = bump.number FROM bump WHERE name = ANY(%(duties)s) AND node = %(node)s
"""
_SWEEP = f"""
WITH old AS (
    DELETE FROM asks WHERE id IN (SELECT id FROM asks WHERE expires_at < {NOW} - {KEPT} FOR UPDATE SKIP LOCKED)
)
DELETE FROM duties WHERE name IN (
    SELECT name FROM duties WHERE number <= %(through)s AND node NOT IN (SELECT id FROM nodes) FOR UPDATE SKIP LOCKED
)
"""
_END_EARLIER = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = current_setting('application_name') AND pid != pg_backend_pid()
"""


@dataclass(frozen=True, slots=True)
class View:
    """What one statement saw."""

    node: str
    nodes: dict[str, bool]
    """Whether each is draining."""
    versions: dict[str, int]
    duties: dict[str, str]
    """Those that changed since the last view, or all of them if `whole`."""
    whole: bool
    asked: bool


class Membership:
    """It blocks, belongs to one thread, and is thrown away after any error."""

    def __init__(self, server: Server, name: str, patience: float) -> None:
        """`name` is the same for each connection of one process, and for no other."""
        self._connection = server.connect(patience=patience, autocommit=True, application_name=name, connect_timeout=2)
        self._steady = False
        self._duties_seen = -1
        try:
            self._enter()
        except BaseException:
            self.close()
            raise

    def _enter(self) -> None:
        run = self._connection.execute
        run(_END_EARLIER)  # Or a statement that was given up for lost could still arrive.
        if run("SELECT pg_try_advisory_lock_shared(%s)", [NODE_LOCK]).fetchone() != (True,):
            raise ConfigError("another Sova has the store to itself, to upgrade or restore it")
        if (found := run("SELECT version_num FROM alembic_version").fetchall()[0][0]) != REVISION:
            raise ConfigError(f"the store now has format {found}, and this node has {REVISION}; upgrade this node")
        run(f"LISTEN {CHANNEL}")

    def close(self) -> None:
        self._connection.close()

    def fileno(self) -> int:
        return self._connection.fileno()

    def join(self, node: str, lease: float, *, draining: bool, about: str) -> None:
        self._connection.execute(_JOIN, {"node": node, "lease": lease, "draining": draining, "about": about})

    def leave(self, node: str) -> None:
        self._connection.execute("DELETE FROM nodes WHERE id = %s", [node])

    def renew(self, node: str, *, draining: bool, about: str) -> View:
        """Also removes the nodes whose leases have run out."""
        view = self._view(_RENEW, node, steady=self._steady, draining=draining, about=about)
        self._steady = True
        return view

    def look(self, node: str) -> View:
        return self._view(_LOOK.format(now=NOW, living="true"), node)

    def forget_duties(self) -> None:
        """Makes the next view a whole one."""
        self._duties_seen = -1

    def _view(self, statement: str, node: str, **values: Any) -> View:
        after = self._duties_seen
        [row] = self._connection.execute(statement, {"node": node, "after": after, **values})
        nodes, versions, duties = (it or {} for it in row[:3])
        self._duties_seen = versions.get(DUTIES, 0)
        return View(node, nodes, versions, duties, whole=after < 0, asked=row[3])

    def take(self, duty: str, node: str, *, seize: bool) -> None:
        self._connection.execute(_TAKE, {"duty": duty, "node": node, "seize": seize})

    def give_up(self, duties: Iterable[str], node: str) -> None:
        self._connection.execute(_GIVE_UP, {"duties": list(duties), "node": node})

    def bump(self, names: Iterable[str]) -> dict[str, int]:
        statement = f"INSERT INTO versions SELECT unnest(%s::text[]), 1 {_BUMP} RETURNING name, number"
        return dict(self._connection.execute(statement, [sorted(names)]).fetchall())

    def sweep(self, *, duties_through: int) -> None:
        self._connection.execute(_SWEEP, {"through": duties_through})

    def notify(self, payloads: list[str]) -> None:
        self._connection.execute(f"SELECT pg_notify('{CHANNEL}', it) FROM unnest(%s::text[]) AS it", [payloads])

    def notifications(self) -> list[str]:
        """Those that have come from other nodes. It does not wait."""
        own = self._connection.info.backend_pid
        return [it.payload for it in self._connection.notifies(timeout=0) if it.pid != own]

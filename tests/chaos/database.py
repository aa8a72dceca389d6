"""A primary and its synchronous standby, which change places at each failover."""

from contextlib import ExitStack

import psycopg

from tests.peers.postgres import Postgres
from tests.peers.processes import wait_until

SETTINGS = {
    "wal_keep_size": "256MB",
    "wal_retrieve_retry_interval": "100ms",
    "authentication_timeout": "2s",  # Even an immediate shutdown waits for a client that fell silent as it connected.
}
COPY_PATIENCE = 120


class Pair:
    def __enter__(self):
        with ExitStack() as stack:
            self._primary = stack.enter_context(Postgres(**SETTINGS))
            self.name = self._primary.new_database().rpartition("/")[2]
            self._standby = stack.enter_context(Postgres(follows=self._primary, **SETTINGS))
            self._synchronise()
            self._stack = stack.pop_all()
        self.ports = [self._primary.port, self._standby.port]
        return self

    def __exit__(self, *_):
        self._stack.close()

    def sql(self, statement, *values):
        with psycopg.connect(self._primary.url(self.name), autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def crash(self):
        self._primary.stop()

    def recover(self):
        self._primary.start()

    def promote(self):
        """Once the primary has crashed. Commits wait for no standby until there is one again."""
        self._primary, self._standby = self._standby, self._primary
        self._wait_for_standbys("")
        self.sql("SELECT pg_promote(wait => false)")
        wait_until(lambda: self.sql("SELECT NOT pg_is_in_recovery()")[0][0], "the promotion", COPY_PATIENCE)

    def replace_standby(self):
        self._standby.copy(self._primary)
        self._standby.start()
        self._synchronise()

    def await_standby(self):
        """Returns once it is synchronous, and has all that was committed before it was."""
        [(written,)] = self.sql("SELECT pg_current_wal_flush_lsn()::text")
        caught_up = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= %s::pg_lsn"
        wait_until(lambda: self._has_rows(caught_up, written), "the standby", COPY_PATIENCE)

    def _synchronise(self):
        streaming = "SELECT FROM pg_stat_replication WHERE state = 'streaming'"
        wait_until(lambda: self._has_rows(streaming), "the standby to stream", COPY_PATIENCE)
        self._wait_for_standbys("*")
        self.await_standby()

    def _has_rows(self, query, *values):
        return self.sql(f"SELECT EXISTS ({query})", *values)[0][0]

    def _wait_for_standbys(self, names):
        self.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.sql("SELECT pg_reload_conf()")

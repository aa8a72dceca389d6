"""Connections to PostgreSQL on which neither end waits for ever. Importing this loads the driver."""

import re
import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sql

T = TypeVar("T")

LIMITS = {
    "idle_in_transaction_session_timeout": "5s",  # A paused node's row locks go before its lease does.
    "lock_timeout": "8s",
    "statement_timeout": "20s",
    "tcp_user_timeout": "15s",  # For a paused node that has stopped reading an answer.
}
PATIENCE = 25.0
"""Seconds for which a silent server is waited for. It is past `statement_timeout`, so a live one has answered."""
DOUBTING_PATIENCE = 2.0
_HOSTS = re.compile(r"(?P<head>[^/]*//(?:[^@]*@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?P<tail>[/?].*)?")
_HOST = re.compile(r"\[?(?P<name>.*?)\]?(?::(?P<port>\d+))?")


def parsed(url: str) -> sql.URL:
    """Reads libpq's form for several hosts too, which SQLAlchemy takes only in the query."""
    defaults = {"connect_timeout": "5", "tcp_user_timeout": "15000"}
    if several := _HOSTS.fullmatch(url):
        hosts = [it for host in several["hosts"].split(",") if (it := _HOST.fullmatch(host))]
        defaults["host"] = ",".join(it["name"] for it in hosts)
        defaults["port"] = ",".join(it["port"] or "5432" for it in hosts)
        defaults["target_session_attrs"] = "read-write"
        url = several["head"] + (several["tail"] or "")
    found = sql.make_url(url)
    return found.set(drivername="postgresql+psycopg", query={**defaults, **found.query})


class Server:
    """Makes every connection of an engine a bounded one."""

    def __init__(self, engine: sql.Engine) -> None:
        self._parameters = {"target_session_attrs": "read-write", **engine.dialect.create_connect_args(engine.url)[1]}
        self.doubted_at = self.heard_at = 0.0
        """The second is of any connection."""
        self._silent_at = self._silent_until = 0.0
        sql.event.listen(engine, "do_connect", lambda *_: self._connect_unless_silent())

    def _connect_unless_silent(self) -> "Connection":
        """Or each call that is queued for a thread would wait its own turn, and then its own timeout."""
        if self.heard_at < self._silent_at and time.monotonic() < self._silent_until:
            raise psycopg.OperationalError("the server does not answer")
        return self.connect()

    def doubt(self) -> None:
        """One connection has broken. After a failover the others may be silent for good, so they get little time."""
        self.doubted_at = time.monotonic()

    def connect(self, *, patience: float = PATIENCE, autocommit: bool = False, **parameters: Any) -> "Connection":
        began = time.monotonic()
        try:
            connection = Connection.connect(autocommit=True, **self._parameters | parameters)
        except psycopg.OperationalError:
            if (waited := time.monotonic() - began) >= DOUBTING_PATIENCE:
                self._silent_at = began + waited
                self._silent_until = self._silent_at + waited + 1  # Past the lease's next attempt.
            raise
        connection.server, connection.patience, connection.heard_at = self, patience, time.monotonic()
        try:
            connection.execute("; ".join(f"SET {name} = '{value}'" for name, value in LIMITS.items()))
            connection.autocommit = autocommit
        except BaseException:
            connection.close()
            raise
        return connection


class Connection(psycopg.Connection[Any]):
    """TCP's own timeouts do not notice a server that is paused, nor a proxy that has lost it."""

    server: Server
    patience: float
    heard_at: float

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._bounded(gen), *arguments, **options)

    def _bounded(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """The driver resumes this ten times a second, with nothing ready if the server is silent."""
        since = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    since = self.heard_at = self.server.heard_at = time.monotonic()
                elif time.monotonic() - since > self._patience_now():
                    self.pgconn.finish()
                    raise psycopg.OperationalError("the server has stopped answering")
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
        except psycopg.errors.IdleInTransactionSessionTimeout as error:
            raise psycopg.OperationalError(str(error)) from None  # The driver does not count it as an outage.

    def _patience_now(self) -> float:
        return min(self.patience, DOUBTING_PATIENCE) if self.heard_at < self.server.doubted_at else self.patience

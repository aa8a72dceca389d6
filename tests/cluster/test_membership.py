"""Leases, outages, and who may open a store."""

import asyncio
import time

import psycopg
import pytest
import sqlalchemy as sql

from sova.model.errors import ConfigError, StoreUnavailable
from sova.store import postgresql
from sova.store.database import Database
from sova.store.locks import NODE_LOCK
from sova.store.membership import Membership
from tests.calls.harness import until
from tests.cluster.members import BRIEF, Count
from tests.peers.processes import free_port_pair


async def test_a_silent_node_stops_acting_before_it_is_taken_for_dead_and_joins_anew(members):
    a, b = await members.several(2, BRIEF)
    earlier, seen, held = b.id, [], []
    await b.take("duty")

    async def look():
        seen.append((earlier in a.nodes, b.ready))

    async def expelled():
        held.append((b.id, b.ready, b.holder("duty")))

    a.on_members(look)
    b.on_expelled(expelled)
    b.wire.hold()
    await until(lambda: seen)
    assert seen[0] == (False, False)
    with pytest.raises(StoreUnavailable, match="lost touch"):
        await b.take("another")
    b.wire.mend()
    await until(lambda: b.ready and a.nodes == b.nodes == {a.id, b.id})
    assert (held, b.id != earlier) == ([(earlier, False, None)], True)


async def test_a_node_that_is_taken_for_dead_as_it_joins_tries_again(members, monkeypatch):
    join, tried = Membership.join, []

    def pause_after_first(self, node, *arguments, **options):
        join(self, node, *arguments, **options)
        tried.append(node)
        members.sql("DELETE FROM nodes WHERE id = %s", tried[0])

    monkeypatch.setattr(Membership, "join", pause_after_first)
    assert [(await members.join()).id] == tried[1:]


async def test_a_busy_loop_and_full_pools_lose_no_lease(members):
    a, b = await members.several(2, BRIEF)
    ids, stuck = {a.id, b.id}, lambda connection: connection.execute(sql.select(sql.func.pg_sleep(BRIEF.lease * 1.5)))
    work = asyncio.gather(a.database.read(stuck), a.database.read(stuck), a.database.write(stuck))
    await asyncio.sleep(0)
    time.sleep(BRIEF.lease * 1.5)
    assert {it for (it,) in members.sql("SELECT id FROM nodes")} == ids
    await work


async def test_a_loop_that_is_stuck_for_good_lets_its_lease_go(members, monkeypatch):
    a = await members.join(BRIEF)
    monkeypatch.setattr("sova.cluster.lease.MAX_STALL", 0.05)
    time.sleep(BRIEF.lease)
    assert not a.ready
    monkeypatch.undo()
    await a.until_ready()


async def test_nobody_is_taken_for_dead_because_the_database_was_away(members):
    a, b = await members.several(2, BRIEF)
    ids, back = {a.id, b.id}, Count()
    await b.take("duty")
    b.on_members(back)
    a.wire.cut()
    b.wire.cut()
    await until(lambda: not (a.ready or b.ready))
    members.sql("UPDATE nodes SET renewed_at = renewed_at - 3600, steady_since = steady_since - 3600")
    a.wire.mend()
    await a.until_ready()
    b.wire.mend()
    await until(lambda: back.runs)
    assert a.nodes == b.nodes == ids
    assert b.holds("duty")


async def test_a_newcomer_counts_the_time_for_which_another_has_been_watching(members):
    a = await members.join()
    members.sql("UPDATE nodes SET steady_since = steady_since - 3600")
    b = await members.join()
    await until(lambda: members.sql("SELECT count(DISTINCT steady_since) FROM nodes") == [(1,)])
    await members.crash(a)
    members.sql("INSERT INTO nodes SELECT 'x', 0, renewed_at - 1800, renewed_at, 1000, false, '' FROM nodes")
    await until(lambda: members.sql("SELECT id FROM nodes") == [(b.id,)])


async def test_a_jump_of_the_databases_clock_kills_nobody(members):
    a, b = await members.several(2)
    members.sql("UPDATE nodes SET renewed_at = renewed_at - 3600, steady_since = steady_since - 3600")
    await until(lambda: members.sql("SELECT count(*) FROM nodes WHERE steady_since > joined_at") == [(2,)])
    assert a.nodes == b.nodes == {a.id, b.id}


async def test_a_black_hole_holds_no_thread_for_long(members, monkeypatch):
    monkeypatch.setattr(postgresql, "DOUBTING_PATIENCE", 0.1)
    a = await members.join(BRIEF)

    def hang(connection):
        a.wire.hold()
        try:
            connection.execute(sql.select(1))
        finally:
            a.wire.mend()

    with pytest.raises(StoreUnavailable):
        await asyncio.wait_for(a.database.read(hang), postgresql.PATIENCE / 2)
    assert await a.database.read(lambda connection: connection.scalar(sql.select(1))) == 1


async def test_a_server_that_is_heard_again_is_no_longer_taken_for_silent(members, monkeypatch):
    database = (await members.join()).database

    def time_out(**_):
        monkeypatch.setattr(postgresql, "DOUBTING_PATIENCE", 0)
        raise psycopg.OperationalError("connection timeout expired")

    with database.server.connect() as survivor:
        database.engine.dispose()
        monkeypatch.setattr(postgresql.Connection, "connect", time_out)
        with pytest.raises(psycopg.OperationalError):
            database.server.connect()
        monkeypatch.undo()
        survivor.execute("SELECT 1")
    assert await database.look(lambda connection: connection.scalar(sql.select(1))) == 1


async def test_a_paused_node_loses_its_locks_and_learns_that_its_write_failed(members, monkeypatch):
    monkeypatch.setitem(postgresql.LIMITS, "idle_in_transaction_session_timeout", "100ms")
    a = await members.join()
    members.sql("INSERT INTO facts VALUES ('name', 'old')")

    def pause(connection):
        connection.execute(sql.text("UPDATE facts SET value = 'paused'"))
        members.sql("UPDATE facts SET value = 'other'")

    with pytest.raises(StoreUnavailable):
        await a.database.write(pause)
    assert members.sql("SELECT value FROM facts") == [("other",)]


async def test_a_url_may_name_several_servers(members, nodes):
    a = await members.join(location=nodes.location.replace("@", f"@127.0.0.1:{free_port_pair()},"))
    assert await a.take("duty")


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("postgresql://u:p,w@a,b:6432/db", "a,b", "5432,6432"),
        ("postgresql://[::1]:1,[::2]/db?sslmode=require", "::1,::2", "1,5432"),
    ],
)
def test_several_hosts_are_read_as_libpq_reads_them(url, host, port):
    query = postgresql.parsed(url).query
    assert (query["host"], query["port"], query["target_session_attrs"]) == (host, port, "read-write")


async def test_a_sova_from_before_clusters_and_a_cluster_keep_each_other_out(members, nodes, monkeypatch):
    monkeypatch.setattr("sova.store.locks.LOCK_PATIENCE", "20ms")
    with psycopg.connect(nodes.location, autocommit=True) as older:

        def lock():
            return older.execute("SELECT pg_try_advisory_lock(%s)", [NODE_LOCK]).fetchone()[0]

        assert lock()
        with pytest.raises(ConfigError, match="another Sova is using it"):
            Database(nodes.location)
        older.execute("SELECT pg_advisory_unlock_all()")
        a = await members.join()
        assert not lock()
        a.wire.cut()
        await until(lock)
        a.wire.mend()
        await until(lambda: not a.ready)
    await a.until_ready()
    with psycopg.connect(nodes.location, autocommit=True) as older:
        assert not lock()


async def test_a_store_is_not_upgraded_under_a_node_nor_used_by_it_afterwards(members, nodes, monkeypatch):
    monkeypatch.setattr("sova.store.locks.LOCK_PATIENCE", "20ms")
    nodes.location = nodes.postgres.new_database()
    a = await members.join()
    monkeypatch.setattr("sova.store.locks.REVISION", "0999")
    for _ in ("while it has its lock", "and while it has only its lease"):
        with pytest.raises(ConfigError, match="cannot be upgraded under an older node"):
            Database(nodes.location)
        a.wire.cut()
    members.sql("UPDATE alembic_version SET version_num = '0999'")
    a.wire.mend()
    await until(lambda: not a.ready)


async def test_stores_that_open_together_on_an_empty_database_take_turns(nodes):
    nodes.location = nodes.postgres.new_database()
    for database in await asyncio.gather(*(asyncio.to_thread(Database, nodes.location) for _ in range(4))):
        await database.close()
    assert len(nodes.sql("SELECT version_num FROM alembic_version")) == 1

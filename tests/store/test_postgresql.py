"""What only a database with a server of its own can do to Sova."""

import asyncio
import contextlib

import httpx
import psycopg
import pytest

from sova.model.errors import ConfigError, StoreUnavailable
from sova.store import Store
from sova.store.bulletins import Overtaken
from sova.store.locks import NODE_LOCK
from tests.peers.processes import PATIENCE, Sova, StockAgent, free_port_pair, running, wait_until
from tests.store.changes import ids, notes, opened, task, write


@pytest.fixture
def location(postgres):
    return postgres.new_database()


@contextlib.contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


async def test_a_store_refuses_work_while_the_server_is_away_and_then_carries_on(postgres, store):
    await write(store, task("before"), notes(1))
    with stopped(postgres):
        for _ in range(2):  # Once on the broken connection, and once with none.
            with pytest.raises(StoreUnavailable):
                await write(store, task("during"))
            with pytest.raises(StoreUnavailable):
                await store.tasks.load("before")
        assert not store.database.writable
    await store.check()
    assert store.database.writable
    await write(store, task("later"))
    assert await store.tasks.load("before") == (task("before"), notes(1))
    assert ids(await store.tasks.active()) == ["before", "later"]


async def test_a_write_that_loses_a_race_is_no_outage(store):
    def lose(_):
        raise Overtaken

    with pytest.raises(Overtaken):
        await store.database.write(lose)
    assert store.database.writable


async def test_a_restart_between_calls_costs_none(postgres, store):
    await write(store, task("before"))
    with stopped(postgres):
        pass
    await write(store, task("later"))
    assert ids(await store.tasks.active()) == ["before", "later"]


async def test_a_store_closes_while_the_server_is_away(postgres, location):
    store = Store(location)
    await write(store, task("t"))
    with stopped(postgres):
        await store.close()
    async with opened(location) as store:
        assert await store.tasks.record("t") == task("t")


async def test_a_node_waits_a_moment_for_an_older_one_that_is_leaving(location, monkeypatch):
    monkeypatch.setattr("sova.store.locks.LOCK_PATIENCE", f"{PATIENCE}s")
    with psycopg.connect(location, autocommit=True) as older:
        older.execute("SELECT pg_advisory_lock(%s)", [NODE_LOCK])
        starting = asyncio.get_running_loop().run_in_executor(None, Store, location)
        wait_until(lambda: older.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone(), "it to wait")
    await (await starting).close()


def test_a_server_that_is_not_there_is_reported_without_the_password():
    with pytest.raises(ConfigError, match="cannot open the store") as refusal:
        Store(f"postgresql://sova:hunter2@127.0.0.1:{free_port_pair()}/sova")
    assert "hunter2" not in str(refusal.value)


def test_a_task_outlives_a_killed_gateway_and_its_retry_runs_nothing(tmp_path, location):
    key = "the-only-callers-key"
    agent = StockAgent(tmp_path)
    sova = Sova(tmp_path, {"store": location, "agents": {"echo": agent.url}, "callers": {"ann": {"key": key}}})
    headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
    parts = [{"text": "work 600 \0"}, {"raw": "AP8="}]

    def send(**configuration):
        body = {"message": {"messageId": "once", "role": "ROLE_USER", "parts": parts}, "configuration": configuration}
        url = f"{sova.agent_url('echo')}/message:send"
        answer = httpx.post(url, json=body, headers=headers, timeout=PATIENCE, trust_env=False)
        return answer.raise_for_status().json()["task"]

    with running(agent), sova, psycopg.connect(location, autocommit=True) as store:
        first = send(returnImmediately=True)
        agent.wait_working("once")
        wait_until(lambda: store.execute("SELECT 1 FROM tasks WHERE delivery = 'accepted'").fetchone(), "Sova to hear")
        sova.kill()
        store.execute("DELETE FROM nodes")  # As the next node would, once the lease had run out.
        sova.start()
        agent.release("once")
        retried = send()
        assert (retried["id"], retried["status"]["state"]) == (first["id"], "TASK_STATE_COMPLETED")
        assert retried["artifacts"][0]["parts"] == parts
        assert agent.runs() == {"once": 1}
    assert not list(sova.data.glob("*.db"))

"""The journals of several nodes on one PostgreSQL."""

import asyncio
import random
from contextlib import closing

import psycopg
import pytest

from sova.store.records import Change, Claim, Claimed
from tests.calls.harness import until
from tests.cluster.wire import Wire
from tests.store.changes import fill, opened, task, write, write_together


@pytest.fixture
def location(postgres):
    return postgres.new_database()


async def test_rival_commits_never_deadlock_and_each_claim_has_one_winner(location):
    async with opened(location) as one, opened(location) as other:
        for turn in range(5):
            keys = [b"%d-%d" % (turn, it) for it in range(40)]

            def rivals(name, keys=keys, turn=turn):
                order = random.Random(f"{name}{turn}").sample(keys, len(keys))
                return [Change(task(it := name + key.decode()), claims=[Claim(key, it, it, 5.0)]) for key in order]

            both = await asyncio.gather(write_together(one, rivals("a")), write_together(other, rivals("b")))
            assert sorted([*both[0], *both[1]], key=bool) == [None] * 40 + [Claimed] * 40
    with psycopg.connect(location) as connection:
        query = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
        assert connection.execute(query).fetchall() == [(0,)]


async def test_of_nodes_that_adopt_together_one_gets_each_task(location):
    async with opened(location) as one, opened(location) as other:
        await fill(one, map(task, names := [f"{it:03}" for it in range(100)]))
        with psycopg.connect(location) as connection:
            connection.execute("INSERT INTO nodes SELECT it, 0, 0, 0, 6, false, '{}' FROM unnest('{a,b}'::text[]) it")
        mine, theirs = await asyncio.gather(one.tasks.custody.adopt("a", names), other.tasks.custody.adopt("b", names))
        assert sorted(mine + theirs) == names
        assert not await one.tasks.custody.orphans("c")


async def test_a_commit_to_a_silent_server_is_given_up_and_made_again(postgres, location):
    with closing(Wire(postgres.port)) as wire:
        async with opened(location.replace(f":{postgres.port}/", f":{wire.port}/")) as store:
            await write(store, task("t"))
            silent = store.tasks.journal._writer.connect().driver_connection
            silent.patience = 0.05
            wire.hold()
            writing = asyncio.ensure_future(write(store, task("t", size=1)))
            await until(lambda: silent.closed)
            wire.mend()
            await writing
            assert await store.tasks.record("t") == task("t", size=1)


async def test_a_new_connection_ends_the_last_on_which_a_commit_might_still_arrive(location):
    async with opened(location) as store:
        await write(store, task("t"))
        writer = store.tasks.journal._writer
        last, writer._connection = writer._connection, None
        await write(store, task("t", size=1))
        with pytest.raises(psycopg.OperationalError):
            last.cursor().execute("UPDATE tasks SET size = 0")
        last.invalidate()

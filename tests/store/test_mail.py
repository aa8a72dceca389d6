"""Mail and dead letters, which are written in their tasks' commits."""

from msgspec.structs import replace

from sova.model.lifecycle import Delivery
from sova.store.records import Change, Letter, MailChange, TaskQuery
from tests.store.changes import finished, task


def letter(task_id, posted_at=1.0, **fields):
    return Letter(task_id, "agent", "default", "alice", 2**55, 10, posted_at, 9.5, **fields)


async def post(store, record, change):
    await store.tasks.journal.write(Change(record, mail=change))


async def waiting(store):
    found = []
    await store.tasks.mail.each_waiting(lambda *it: found.append(it))
    return found


async def test_mail_is_read_back_in_the_order_of_posting_until_it_is_delivered(store):
    for name, posted_at in ("a", 3.0), ("b", 1.0), ("c", 2.0):
        await post(store, task(name, delivery=Delivery.MAILED), MailChange(letter(name, posted_at)))
    await post(store, task("c", delivery=Delivery.ACCEPTED), MailChange(None))
    assert await waiting(store) == [(letter("b"), Delivery.MAILED), (letter("a", 3.0), Delivery.MAILED)]
    assert [it.id for it in await store.tasks.active()] == ["c"]


async def test_a_dead_letter_lasts_until_it_is_replayed_discarded_or_purged(store):
    mail = store.tasks.mail
    dead = {name: letter(name, cause="MESSAGE_EXPIRED", replay_key=name.encode()) for name in "abcd"}
    for name, it in dead.items():
        await post(store, finished(name, 1.0 if name == "c" else 9.0), MailChange(it))
    assert not await waiting(store) and (await store.tasks.search(TaskQuery(dead=True)))[1] == 4
    assert await mail.dead_between("a", "d", owner=None, agent_id="agent", limit=9) == [dead["b"], dead["c"]]
    assert not await mail.dead_between("", "z", owner="nobody", agent_id=None, limit=9)
    await post(store, task("again", delivery=Delivery.MAILED), MailChange(letter("again"), replays=b"a"))
    await mail.discard(dead["b"])
    await mail.discard(replace(dead["d"], posted_at=0.5))
    await store.tasks.purge(finished_before=2.0, now=2.0)
    assert await mail.dead([*dead, "again"]) == {"d": dead["d"]}

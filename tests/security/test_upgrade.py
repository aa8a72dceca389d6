"""Stores of formats 0001 and 0006, as the releases of those formats wrote them, are served whole after the upgrade."""

import hashlib
import json
import time
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic import command, config

from sova.model.errors import ConfigError
from sova.model.ids import derived_id
from sova.security.vault import Vault
from sova.store import migrations, schema
from sova.store.backup import commands, loading
from tests.calls.harness import KEYS, Caller, output, state, until, words
from tests.identity.desk import bearer
from tests.peers.scripted import TASK_PREFIX
from tests.store.conftest import location, new_location, postgres  # noqa: F401
from tests.store.test_formats import connected, contents

SECRET, DANS_KEY = "the-secret-of-this-test", "sova_dans-issued-key"
SEALED_SAMPLE = "7ef84f2bb2dfeb337cec285a2129a8263e974aa815df4cd071425bd2"
CONFIGURED, ADDED, DESCRIBED, DONE, PAUSED = (f"01a2d623-4c93-79c9-a8b1-8710dcf65cd{it}" for it in range(5))
MAPS = b'{"name": "Maps", "description": "Finds routes", "url": "https://maps.test"}'
TURN = b"""[[1,{"type":"turn","request":{"message":{"id":"m","parts":[{"text":"hello"}]}},
  "deadline":1798975367.5913823,"fingerprint":"YiFCHFa1HC+uovO1sRfLhw=="}]]"""
ANSWER = b"""[[2,{"type":"note"}],
  [3,{"type":"artifact","artifact":{"id":"answer","parts":[{"text":"done"}]},"last_chunk":true}],
  [4,{"type":"status","status":{"state":"completed","timestamp":"2027-01-02T11:22:47.597712Z"}}]]"""
QUESTION = b"""[[2,{"type":"note"}],[3,{"type":"status","status":{"state":"input-required",
  "message":{"id":"q","role":"agent","parts":[{"text":"Which one?"}]},"timestamp":"2027-01-02T11:22:47.646756Z"}}]]"""


def rows_0001(url):
    """Each table's, by the order of its columns. Never change their shape."""
    now, seal = time.time(), Vault(SECRET).seal
    added, public = {"url": url, "auth": {"bearer": "upstream-key"}}, {"visibility": "public"}
    scripted, maps = (
        b'{"name":"Scripted","streams":true,"format":"a2a"}',
        b'{"name":"Maps","description":"Finds routes"}',
    )

    def agent(its_id, name, source, settings):
        sealed, visibility = (
            settings and seal(json.dumps(settings).encode()),
            (settings or {}).get("visibility", "private"),
        )
        return its_id, name, derived_id(url), source, name != "maps", visibility, None, None, sealed, b"{}", b"{}"

    def task(its_id, owner, agent_id, *progress):
        return its_id, owner, agent_id, its_id, "", now, "old", 0, *progress, url, TASK_PREFIX + owner, "talk", 400

    return {
        "facts": [("sealed-sample", SEALED_SAMPLE), ("callers-configured", "true")],
        "keys": [("07fd8add9541", "dan", "member", hashlib.sha256(DANS_KEY.encode()).digest(), now)],
        "agents": [
            agent(CONFIGURED, "agent", "config", None),
            agent(ADDED, "added", "api", added),
            agent(DESCRIBED, "maps", "api", public),
        ],
        "descriptions": [
            *((it, scripted, b"", None, b'{"name": "Scripted"}') for it in (CONFIGURED, ADDED)),
            (DESCRIBED, maps, b"", b'[{"url":"https://maps.test","protocol":"a2a","binding":"JSONRPC"}]', MAPS),
        ],
        "changes": [(1, now, "maps", "added", "public", "public")],
        "tasks": [
            task(DONE, "key/alice", CONFIGURED, "completed", "done", now, now),
            task(PAUSED, "key/dan/carol", ADDED, "input-required", "idle", now, None),
        ],
        "pages": [(DONE, 1, TURN), (DONE, 4, ANSWER), (PAUSED, 1, TURN), (PAUSED, 3, QUESTION)],
    }


def make_store(where, rows):
    with connected(where) as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(settings, "0001")
        for name, its in rows.items():
            connection.execute(sql.Table(name, sql.MetaData(), autoload_with=connection).insert().values(its))
    assert contents(where)["alembic_version"] == [("0001",)]


async def test_its_agents_keys_and_tasks_are_all_there(desk, location, seen, monkeypatch):  # noqa: F811
    sova, agent, in_sqlite = desk.sova, desk.agent, isinstance(location, Path)
    monkeypatch.setenv("SOVA_SECRET", SECRET)
    sova.home.path.mkdir()
    make_store(where := sova.home.store if in_sqlite else location, rows_0001(agent.url))
    await desk.serve(callers={"alice": {"key": KEYS["alice"]}}, **({} if in_sqlite else {"store": location}))
    assert contents(where)["alembic_version"] == [(schema.REVISION,)]

    await desk.knock(bearer(DANS_KEY), path="/api/agents")
    assert [(it["name"], it["visibility"], it["trust"]) for it in desk.answer["agents"]] == [
        ("added", "private", "accepted"),
        ("agent", "private", "accepted"),
        ("maps", "public", "accepted"),
    ]
    await desk.knock(bearer(DANS_KEY), path="/api/search?q=routes")
    assert [it["name"] for it in desk.answer["results"]] == ["maps"]
    await desk.knock(desk.admin, path="/api/agents/maps/description?format=original")
    assert desk.answer == json.loads(MAPS)

    alice = Caller(sova, desk.session, "alice", seen)
    assert [(it["id"], output(it)) for it in await alice.tasks(includeArtifacts=True)] == [(DONE, "done")]
    dan = alice.but(bearer(DANS_KEY) | {"Sova-On-Behalf-Of": "carol"}, agent="added")
    task, turn = await dan.completed(agent, task={"id": PAUSED})
    assert (task["id"], state(task)) == (PAUSED, "completed")
    assert turn.message["taskId"] == TASK_PREFIX + "key/dan/carol"
    assert turn.headers["Authorization"] == "Bearer upstream-key"


BACKUP_0006 = Path(__file__).with_name("0006.backup")
"""By `sova store backup` of 0.2.0, under SECRET, with every time limit at KEPT. Never make it again."""
KEPT, DANS_0006_KEY = "30000d", "sova_26YhYIcURQ5-qU-EZ7GhMzBJrQYZDTtdiSg0ElnqD3M"
CONFIG_0006 = {
    "callers": {"alice": {"key": KEYS["alice"], "subscribe": ["#"]}},
    "settings": {"offline": "queue", "mailbox": {"expiry": KEPT}},
    "egress": {},  # Nothing is sent to the addresses that it holds.
    "retention": KEPT,
    **{it: {"retention": KEPT} for it in ("files", "topics", "audit")},
}


async def test_a_0006_store_is_whole_and_is_sealed_only_under_a_later_format(desk, location, seen, monkeypatch):  # noqa: F811
    sova, url = desk.sova, "" if isinstance(location, Path) else location
    monkeypatch.setenv("SOVA_SECRET", SECRET)
    monkeypatch.setattr(loading, "upgrade", lambda connection, _="": migrations.upgrade(connection, "0006"))
    commands.restore(BACKUP_0006, url, sova.home)
    before = contents(where := url or sova.home.store)
    assert before["alembic_version"] == [("0006",)]
    [original] = [it.original for it in before["descriptions"] if b"code=hush" in it.original]

    with monkeypatch.context() as wrong:
        wrong.setenv("SOVA_SECRET", "another-secret")
        with pytest.raises(ConfigError, match="sealed with another secret"):
            await desk.serve(store=url, **CONFIG_0006)
    assert contents(where) == before, "a start that is refused must leave the way back open"

    await desk.serve(store=url, **CONFIG_0006)
    await until(lambda: "hush" not in str([tuple(it) for it in contents(where)["descriptions"]]))
    assert contents(where)["alembic_version"] > [("0006",)], "0.2.0 would open it, and misread what is sealed"

    async def read(path, headers=None):
        assert await desk.knock(headers or bearer(KEYS["alice"]), path=path) == 200, desk.answer
        return desk.answer

    assert await read("/api/agents/maps/description?format=original", desk.admin) == json.loads(original)
    assert (await read("/api/agents/maps", bearer(DANS_0006_KEY)))["facts"] == {"resources": {"gpu": 2}}
    assert [it["name"] for it in (await read("/api/systems", desk.admin))["systems"]] == ["city"]
    assert [it["data"] for it in (await read("/topics/jobs/%23?group=workers&wait=0&limit=9"))["events"]] == [1, 2]
    assert (await read("/api/audit/verification", desk.admin))["problem"] == ""
    assert set(before["audit"]) <= set(contents(where)["audit"])
    [file] = (await read("/files"))["files"]
    async with desk.session.get(f"{sova.url}/files/{file['id']}", headers=bearer(KEYS["alice"])) as answer:
        assert await answer.read() == bytes(range(256))

    alice = Caller(sova, desk.session, "alice", seen, agent="maps")
    paused, done = await alice.tasks(includeArtifacts=True)
    assert (state(paused), state(done), output(done)) == ("input-required", "completed", "got hello")
    [webhook] = (await alice.call("ListTaskPushNotificationConfigs", taskId=paused["id"]))["configs"]
    assert webhook["url"].endswith("/hook")
    mail = await desk.agent.receive()
    assert words(mail.message) == "mail"
    mail.complete()

"""What an operator sees of a cluster: the doctor's advice, and backups."""

import asyncio

import pytest

from sova.config import Config
from sova.doctor import cluster as checks
from sova.doctor.store import StoreVisit
from sova.home import Home
from sova.model.errors import ConfigError
from sova.store.backup import commands
from tests.calls.harness import KEYS, Caller, Gateway, output, until

CONTENT, ALICE = bytes(range(256)) * 2000, {"Authorization": f"Bearer {KEYS['alice']}"}


async def upload(session, to):
    """Returns the file's path."""
    async with session.post(f"{to.url}/files", headers=ALICE, data=CONTENT, raise_for_status=True) as answer:
        return (await answer.json())["url"].removeprefix(to.url)


async def test_a_live_clusters_backup_is_served_by_a_lone_node(nodes, agent, session, seen, tmp_path):
    a, b = await nodes.start(2, agent)
    (task, turn), path = await b.alice.working(agent), await upload(session, b)
    await asyncio.to_thread(commands.back_up, nodes.location, a.home, tmp_path / "backup", allow_lost=False)
    with pytest.raises(ConfigError, match="not empty"):
        await asyncio.to_thread(commands.restore, tmp_path / "backup", nodes.location, Home(tmp_path / "other"))
    await b.crash()
    await a.crash()
    sova = Gateway(tmp_path)
    await asyncio.to_thread(commands.restore, tmp_path / "backup", "", sova.home)
    await sova.serve(agent)
    try:
        turn.complete("done")
        assert output(await Caller(sova, session, "alice", seen).sees(task, "completed")) == "done"
        async with session.get(sova.url + path, headers=ALICE) as answer:
            assert await answer.read() == CONTENT
    finally:
        await sova.stop()


async def test_the_doctor_tells_where_a_clusters_files_are(nodes, agent, session, monkeypatch, tmp_path):
    async def findings(home, **files):
        visit = StoreVisit(Config.read({"store": nodes.location, "files": files}), home)
        return {it.subject: it for it in await asyncio.to_thread(list, visit.findings()) if it.subject}

    [a] = await nodes.start(1, agent)
    await upload(session, a)
    levels = {name: it.level for name, it in (await findings(a.home)).items()}
    assert levels == {"cluster": "ok", "max_connections": "ok", "synchronous_standby_names": "note", "files": "ok"}
    assert "lacks 1 of the latest 1 file" in (await findings(Home(tmp_path / "other")))["files"].text
    [b] = await nodes.start(1, agent)
    await until(lambda: nodes.sql("SELECT 1 FROM files WHERE place = 'store'"))
    found = await findings(b.home)
    assert (found["cluster"].text, found["files"].level) == ("it has 2 nodes", "note")
    assert (await findings(b.home, in_store=f"{len(CONTENT)}B"))["files"].level == "warning"
    for peer in (a, b):
        await peer.crash(noticed=False)
    nodes.sql("UPDATE nodes SET renewed_at = renewed_at - lease")
    assert (await findings(a.home))["cluster"].text == "it has 0 nodes"
    monkeypatch.delenv("SOVA_SECRET")
    assert "only nodes with this data folder" in (await findings(a.home))["SOVA_SECRET"].text


@pytest.mark.parametrize(
    ("named", "commit", "states", "level"),
    [
        ("", "on", ["async"], "warning"),
        ("*", "local", ["sync"], "warning"),
        ("*", "on", None, "problem"),
        ("other", "on", ["async"], "problem"),
        ("ANY 1 (a, b)", "on", ["quorum"], "ok"),
        ("*", "remote_apply", [None], "ok"),
    ],
)
def test_the_doctor_says_whether_a_failover_would_lose_work(named, commit, states, level):
    assert checks.standbys(named, commit, states).level == level


def test_the_doctor_wants_room_for_one_more_node():
    assert checks.connections(97, 97 - checks.CONNECTIONS).level == "ok"
    assert checks.connections(97, 98 - checks.CONNECTIONS).level == "warning"

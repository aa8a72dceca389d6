"""Large files, whether the nodes share a folder, a bucket or only the store."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from sova.exchange.files.files import LEASE
from sova.store.files import index
from tests.calls.harness import until
from tests.files.shelf import ALL_BYTES, MIB, Shelf, noise, on_disk, pieces, with_file
from tests.peers.rclone import S3

DATA = noise(MIB + 300_001)
YEAR_ON = time.time() + 365 * 86400


@pytest.fixture
def start(nodes, agent, session, tmp_path):
    async def start(count=2, *, folder=None, **files):
        """Each node has `hers`, which is Alice's shelf at that node, and its `files`."""
        peers = [nodes.new() for _ in range(count)]
        for peer in peers:
            peer.home.files = tmp_path / folder if folder else peer.home.files
            await peer.serve(agent, config={"files": files})
            peer.hers, peer.files = Shelf(peer, session, peer.alice.headers), peer.node.exchange.depot.files
        await nodes.settled()
        return peers

    return start


def kept(peer):
    return [it for it in on_disk(peer) if it != ".nodes"]


def rows(nodes):
    return nodes.sql("SELECT (SELECT count(*) FROM files), (SELECT count(*) FROM file_blocks)")[0]


async def test_nodes_with_folders_of_their_own_keep_files_in_the_store(start, nodes, agent):
    a, b = await start()
    link, empty = await a.hers.put(pieces(DATA)), await a.hers.put(b"")
    sending = a.alice.send(with_file(link))
    received = await agent.receive()
    signed = received.message["parts"][1]["url"]
    assert await b.hers.but({}).get(signed) == DATA
    received.complete()
    await sending
    assert (await b.hers.but({}).ask("GET", signed)).status == 401
    await a.crash()
    assert (await b.hers.get(link), await b.hers.get(empty), kept(a)) == (DATA, b"", [])
    assert (await b.hers.ask("GET", link, {"Range": "bytes=262000-600000"})).body == DATA[262_000:600_001]
    await b.hers.ask("DELETE", link)
    await b.files.sweep(now=YEAR_ON)
    assert rows(nodes) == (0, 0)


async def test_a_node_remembers_a_twin_that_is_away(start, nodes):
    a, b = await start()
    await until(lambda: nodes.sql("SELECT 1 FROM facts WHERE name = 'files.apart'"))
    await b.stop()
    await a.restart()
    link = await a.hers.put()
    await a.crash()
    await b.start()
    assert await b.hers.get(link) == ALL_BYTES


async def test_nodes_that_share_a_folder_use_it(start, nodes):
    a, b = await start(folder="shared")
    link = await a.hers.put(DATA)
    await a.crash()
    assert (await b.hers.get(link), rows(nodes), kept(b)) == (DATA, (1, 0), [link[-40:]])
    await b.hers.ask("DELETE", link)
    assert (rows(nodes), kept(b)) == ((0, 0), [])


async def test_the_files_of_a_node_that_was_alone_move_to_the_store(start):
    [a] = await start(1)
    link = await a.hers.put(DATA)
    assert kept(a) == [link[-40:]]
    reader, writer = await a.hers.begin(3, b"12")
    await until(lambda: len(kept(a)) == 2)
    [b] = await start(1)
    assert await b.hers.get(link) == DATA
    await until(lambda: len(kept(a)) == 1)
    writer.write(b"3")
    assert b"201" in await reader.readline()
    writer.close()
    await a.crash()
    assert [await b.hers.get(it["url"]) for it in (await b.hers.ask("GET")).json["files"]] == [b"123", DATA]


async def test_a_file_that_the_store_has_no_room_for_is_served_and_removed_by_its_node(start, nodes):
    [a] = await start(1, in_store="1MiB")
    link = await a.hers.put(DATA)
    [b] = await start(1, in_store="1MiB")
    assert await b.hers.get(link) == DATA
    refusal = await b.hers.ask("POST", data=DATA)
    assert refusal.refusal == (507, "STORAGE_FULL")
    assert "files.s3" in refusal.json["error"]["message"]
    await until(lambda: b.files._commons._apart_until)
    await a.stop()
    assert (await b.hers.ask("GET", link)).refusal == (503, "STORE_UNAVAILABLE")
    await b.hers.ask("DELETE", link)
    await b.files.sweep(now=YEAR_ON)
    await a.start()
    assert (await a.hers.ask("GET", link)).status == 404
    await a.node.exchange.depot.files.sweep(now=time.time())
    assert (rows(nodes), kept(a)) == ((0, 0), [])


async def test_a_quota_holds_for_uploads_that_race_on_several_nodes(start, monkeypatch):
    peers = await start(quota="1MB")
    room = index._room

    def slowly(*arguments):
        found = room(*arguments)
        time.sleep(0.002)
        return found

    monkeypatch.setattr(index, "_room", slowly)
    replies = await asyncio.gather(*(it.hers.ask("POST", data=noise(400_000)) for it in peers * 3))
    assert sorted(it.status for it in replies) == [201] * 2 + [413] * 4


@pytest.mark.parametrize("folder", ["shared", None])
async def test_an_upload_is_swept_only_once_it_has_stalled_and_then_fails(start, nodes, folder, monkeypatch):
    a, b = await start(folder=folder)
    monkeypatch.setattr(index, "time", SimpleNamespace(time=lambda: time.time() + 2 * LEASE))  # The nodes' own clock.
    for peer in (a, b):
        await peer.files.index.set_clock()
    assert b.files.index.now() == pytest.approx(time.time(), abs=LEASE / 2)
    for ahead, status in ((0, b"201"), (LEASE + 1, b"503")):
        before = rows(nodes)[0]
        reader, writer = await a.hers.begin(len(DATA), DATA[:-1])
        await until(lambda: rows(nodes)[0] > before)  # noqa: B023
        await b.files.sweep(now=b.files.index.now() + ahead)
        writer.write(DATA[-1:])
        assert status in await reader.readline()
        writer.close()
    [listed] = (await b.hers.ask("GET")).json["files"]
    assert await b.hers.get(listed["url"]) == DATA


async def test_with_a_bucket_the_store_holds_no_bytes(start, nodes, tmp_path):
    (folder := tmp_path / "s3").mkdir()
    with S3(folder) as s3:
        a, b = await start(s3=s3.settings)
        link = await a.hers.put(DATA)
        await a.crash()
        assert (await b.hers.get(link), rows(nodes)) == (DATA, (1, 0))
        await b.files.sweep(now=YEAR_ON)
        assert not s3.objects()

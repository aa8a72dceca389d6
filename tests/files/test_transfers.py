"""Upload and download, in the data folder."""

import errno
import json
import os
import random
import time

import aiohttp
import pytest

from sova.exchange.files.files import LEASE
from sova.protocols.files import server, wire
from sova.store.files.index import FileRecord
from tests.calls.harness import KEYS, until
from tests.files.shelf import ALL_BYTES, MIB, noise, on_disk, pieces


def keeper(sova):
    return sova.node.exchange.depot.files


@pytest.mark.parametrize("size", [0, 1, MIB, 3 * MIB + 7])
async def test_a_file_comes_back_whole_with_or_without_a_length_and_after_a_crash(sova, served, hers, size):
    data = noise(size)
    links = [await hers.put(data), await hers.put(pieces(data))]
    await sova.restart()
    assert [await hers.get(it) for it in links] == [data, data]
    listing = (await hers.ask("GET")).json
    assert [(it["name"], it["size"]) for it in listing["files"]] == [("scan.bin", size)] * 2
    assert listing["used"] == 2 * size


async def test_bytes_and_folder_are_synced_before_the_answer(sova, served, hers, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda it: (fsync(it), synced.append(os.fstat(it))))
    path = sova.home.files / (await hers.put())[-40:]
    assert (path.stat().st_ino, 256) in [(it.st_ino, it.st_size) for it in synced]
    assert path.parent.stat().st_ino in [it.st_ino for it in synced]
    assert path.stat().st_mode & 0o777 == 0o600


async def test_ranges_and_validators(served, hers):
    data = noise(2 * MIB + 5)
    link, size = await hers.put(data), len(data)
    head = await hers.ask("HEAD", link)
    tag = head.headers["ETag"]
    assert (head.status, head.headers["Content-Length"], head.headers["Accept-Ranges"]) == (200, str(size), "bytes")
    for headers, status, body in [
        ({"Range": "bytes=10-19"}, 206, data[10:20]),
        ({"Range": f"bytes={MIB - 1}-"}, 206, data[MIB - 1 :]),
        ({"Range": "bytes=-3", "If-Range": tag}, 206, data[-3:]),
        ({"Range": "bytes=-3", "If-Range": head.headers["Last-Modified"]}, 206, data[-3:]),
        ({"Range": "bytes=-3", "If-Range": '"another"'}, 200, data),
        ({"Range": "bytes=-3", "If-Range": f"W/{tag}"}, 200, data),
        ({"Range": "bytes=0-1,5-6"}, 200, data),
        ({"Range": f"bytes={size}-"}, 416, b""),
        ({"If-None-Match": f'"another", W/{tag}'}, 304, b""),
        ({"If-Match": '"another"'}, 412, b""),
    ]:
        reply = await hers.ask("GET", link, headers)
        assert (reply.status, reply.body == body) == (status, True), headers
    spans = [
        (await hers.ask("GET", link, {"Range": it})).headers["Content-Range"] for it in ("bytes=5-9999999", "bytes=-0")
    ]
    assert spans == [f"bytes 5-{size - 1}/{size}", f"bytes */{size}"]


def test_any_range_gives_just_the_bytes_that_it_names():
    chance = random.Random(1)
    for _ in range(2000):
        size, first, last = chance.randrange(1, 12), chance.randrange(15), chance.randrange(15)
        record, every = FileRecord("id", "", "", "", "", size=size), range(size)
        for text, wanted in [
            (f"{first}-{last}", [it for it in every if first <= it <= last]),
            (f"{first}-", [it for it in every if first <= it]),
            (f"-{last}", [it for it in every if size - it <= last]),
        ]:
            status, start, stop = wire.answer_to({"range": f"bytes={text}"}, record)
            assert (status, list(range(start, stop))) == (206 if wanted else 416, wanted)


async def test_another_owners_file_looks_like_one_that_is_gone(sova, served, hers, his, alice):
    link = await hers.put()
    her_user = hers.but(alice.headers | {"Sova-On-Behalf-Of": "carol"})
    admin = hers.but({"Authorization": f"Bearer {sova.home.admin_key.read_text().strip()}"})
    others = [await it.ask(method, link) for it in (his, her_user, admin) for method in ("GET", "DELETE")]
    assert (await his.ask("GET")).json["files"] == (await her_user.ask("GET")).json["files"] == []
    assert [(await hers.but({}).ask(it, link)).status for it in ("GET", "HEAD", "DELETE")] == [401] * 3
    assert await hers.get(link) == ALL_BYTES

    assert (await hers.ask("DELETE", link)).status == 204
    assert {(it.status, it.body) for it in others} == {(404, (await hers.ask("GET", link)).body)}
    assert on_disk(sova) == []
    entries = (await admin.ask("GET", "/api/audit")).json["entries"]
    told = {(it["event"], it.get("caller"), it.get("action")) for it in entries}
    assert told >= {("allowed", "key/alice", it) for it in ("upload", "download", "remove_file")}
    assert ("denied", "key/bob", "download") in told


async def test_callers_with_no_key_upload_only_if_that_is_set_and_never_list(sova, agent, hers):
    nobody = hers.but({})
    await sova.serve(agent, config={"anonymous": True})
    assert (await nobody.ask("POST", data=b"x")).status == 401
    await sova.serve(agent, config={"anonymous": True, "files": {"anonymous": True}})
    assert await nobody.get(await nobody.put()) == ALL_BYTES
    assert (await nobody.ask("GET")).status == 401


@pytest.mark.parametrize("media_type", ["text/html", "image/svg+xml", "text/javascript", "text/plain, text/html", "?"])
async def test_a_browser_is_given_nothing_to_run(served, hers, media_type):
    link = await hers.put(b"<script></script>", '../a"\r\nb; é.html', media_type)
    headers = (await hers.ask("GET", link)).headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert (
        headers["Content-Disposition"]
        == "attachment; filename=\"a___b_ _.html\"; filename*=UTF-8''a%22__b%3B%20%C3%A9.html"
    )
    assert (headers["X-Content-Type-Options"], headers["Content-Security-Policy"][:8]) == ("nosniff", "sandbox;")


async def test_limits_refuse_a_file_early_or_midway_and_keep_nothing_of_it(sova, agent, hers, his, alice):
    await sova.serve(agent, config={"files": {"max_size": "3MiB", "quota": "4MiB", "total": "6MiB", "max_files": 2}})
    reader, writer = await hers.begin(3 * MIB + 1)
    assert b" 413 " in await reader.readline()
    writer.close()
    assert (await hers.ask("POST", data=pieces(noise(3 * MIB + 1)))).refusal == (413, "TOO_LARGE")
    first = await hers.put(pieces(noise(3 * MIB)))
    her_user = hers.but(alice.headers | {"Sova-On-Behalf-Of": "carol"})
    for body in (noise(MIB + 1), pieces(noise(MIB + 1))):
        assert (await her_user.ask("POST", data=body)).refusal == (413, "OVER_QUOTA")
    await hers.put(pieces(noise(MIB)))
    assert (await hers.ask("POST", data=b"")).refusal == (413, "OVER_QUOTA")
    assert (await his.ask("POST", data=noise(2 * MIB + 1))).refusal == (507, "STORAGE_FULL")
    assert len(on_disk(sova)) == 2
    await hers.ask("DELETE", first)
    await his.put(noise(3 * MIB))


async def test_uploads_under_way_count_against_the_quota_until_they_are_abandoned(sova, agent, hers):
    await sova.serve(agent, config={"files": {"quota": "4MiB"}})
    _, writer = await hers.begin(3 * MIB, noise(2 * MIB))
    [unfinished] = await until(lambda: on_disk(sova))
    assert (await hers.ask("GET", f"/files/{unfinished}")).status == 404
    assert (await hers.ask("POST", data=noise(2 * MIB))).refusal == (413, "OVER_QUOTA")
    writer.close()
    await until(lambda: not on_disk(sova))
    await hers.put(noise(4 * MIB))
    assert sova.node.site.slices.held == 0


async def test_a_sweep_removes_crashed_uploads_and_then_expired_files(sova, agent, hers):
    await sova.serve(agent, config={"files": {"retention": "1h"}})
    link = await hers.put()
    _, writer = await hers.begin(3 * MIB, noise(2 * MIB))
    await until(lambda: len(on_disk(sova)) == 2)
    _, unfinished = on_disk(sova)
    await sova.restart()
    writer.close()
    (sova.home.files / unfinished).write_bytes(b"as a kill would have left it")
    for later, left in [(0, 2), (LEASE + 1, 1), (3601, 0)]:
        assert await hers.get(link) == ALL_BYTES
        await keeper(sova).sweep(now=time.time() + later)
        assert len(on_disk(sova)) == left
    assert (await hers.ask("GET", link)).status == 404
    assert await keeper(sova).index.expired(now=time.time() + 1e6, limit=9) == []


async def test_a_full_disk_is_a_clear_error_and_leaves_nothing(sova, agent, hers, monkeypatch):
    await sova.serve(agent, config={"files": {"keep_free": "900TiB"}})
    reply = await hers.ask("POST", data=b"x")
    assert reply.refusal == (507, "STORAGE_FULL") and b"disk has no room" in reply.body

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    await sova.serve(agent, config={"files": {"keep_free": "1B"}})
    monkeypatch.setattr(os, "fsync", full)
    assert (await hers.ask("POST", data=b"x")).refusal == (507, "STORAGE_FULL")
    assert (on_disk(sova), (await hers.ask("GET")).json["used"]) == ([], 0)


async def test_a_file_that_was_damaged_never_looks_complete(sova, served, hers):
    link = await hers.put(noise(2 * MIB))
    os.truncate(sova.home.files / link[-40:], MIB)
    with pytest.raises(aiohttp.ClientPayloadError):
        await hers.ask("GET", link)
    (sova.home.files / link[-40:]).unlink()
    assert (await hers.ask("GET", link)).refusal == (503, "STORE_UNAVAILABLE")


async def test_a_slice_limits_transfers_as_it_does_calls(sova, agent, hers, his, monkeypatch):
    callers = {"alice": {"key": KEYS["alice"], "slice": "bulk"}, "bob": {"key": KEYS["bob"]}}
    await sova.serve(agent, config={"callers": callers, "slices": {"bulk": {"priority": 1, "caller_rate": "2/h"}}})
    assert await hers.get(await hers.put(noise(2 * MIB))) == noise(2 * MIB)
    assert (await hers.ask("POST", data=b"x")).refusal == (429, "OVERLOADED")
    monkeypatch.setattr(server, "MAX_TRANSFERS", 1)
    _, writer = await his.begin(10)
    await until(lambda: sova.node.site.slices.held)
    assert (await his.ask("POST", data=b"x")).refusal == (429, "OVERLOADED")
    writer.close()


async def test_an_upload_ends_when_its_key_is_taken_away(sova, agent, hers, monkeypatch):
    monkeypatch.setattr(server, "RECHECK", 0)
    await sova.serve(agent)
    reader, writer = await hers.begin(2, b"1")
    await until(lambda: on_disk(sova))
    await sova.serve(agent, config={"callers": {"bob": {"key": KEYS["bob"]}}})
    writer.write(b"2")
    assert b" 401 " in await reader.readline()
    assert on_disk(sova) == []
    writer.close()


async def test_what_is_no_upload_is_told_so(served, hers, monkeypatch):
    form = aiohttp.FormData({"file": "x"}, default_to_multipart=True)
    assert (await hers.ask("POST", data=form)).refusal == (400, "CONTENT_TYPE_NOT_SUPPORTED")
    assert (await hers.ask("PATCH", "/files/x")).status == (await hers.ask("GET", "/files/%00..%2f")).status == 404
    assert (await hers.ask("GET", "/files?cursor=%00")).status == 400
    monkeypatch.setattr(server, "PAGE", 2)
    links = [await hers.put() for _ in range(3)]
    first = (await hers.ask("GET")).json
    rest = json.loads(await hers.get(f"/files?cursor={first['cursor']}"))
    assert [it["url"] for it in first["files"] + rest["files"]] == links[::-1] and rest["cursor"] is None

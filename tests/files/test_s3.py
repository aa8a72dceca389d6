"""Files in a bucket of rclone's S3 server."""

import time

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from sova.exchange.files import s3 as bucket
from sova.exchange.files.files import LEASE
from sova.exchange.files.settings import S3_PART
from tests.calls.harness import until
from tests.files.shelf import ALL_BYTES, noise, on_disk, pieces
from tests.peers.rclone import S3
from tests.peers.scripted import Server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


class Between(Server):
    """Passes requests on to the server unchanged, but for those that `meddle` answers."""

    def __init__(self, s3):
        super().__init__()
        self._s3, self.meddle, self.passed = s3, lambda http: None, []

    async def _handle(self, http):
        body = await http.content.read()
        if (instead := self.meddle(http)) is not None:
            return instead
        url = URL(self._s3.url + http.raw_path, encoded=True)
        async with aiohttp.request(http.method, url, headers=http.headers, data=body or None) as answer:
            self.passed.append((http.method, *sorted(http.query), answer.status))
            return web.Response(status=answer.status, body=await answer.read(), headers=answer.headers)


@pytest.fixture
async def between(sova, agent, s3, monkeypatch):
    monkeypatch.setattr(bucket, "PAUSE", 0)
    between = await Between(s3).start()
    await sova.serve(agent, config={"files": {"s3": s3.settings | {"url": f"{between.url}/bucket/sova"}}})
    yield between
    await between.close()


@pytest.mark.parametrize("size", [0, 256, S3_PART, 2 * S3_PART + 5])
async def test_files_go_to_the_bucket_and_come_back_whole_or_in_part(sova, agent, s3, hers, size):
    await sova.serve(agent, config={"files": {"s3": s3.settings}})
    data = noise(size)
    link = await hers.put(pieces(data))
    assert (s3.objects()[link[-40:]], on_disk(sova)) == (size, [])
    assert await hers.get(link) == data
    assert (await hers.ask("GET", link, {"Range": "bytes=100-199"})).body == data[100:200]
    await hers.ask("DELETE", link)
    assert link[-40:] not in s3.objects()


async def test_files_from_before_the_bucket_stay_and_a_wrong_secret_is_a_clear_error(sova, agent, s3, hers):
    await sova.serve(agent)
    link = await hers.put()
    await sova.serve(agent, config={"files": {"s3": s3.settings | {"secret_key": "another"}}})
    assert await hers.get(link) == ALL_BYTES
    reply = await hers.ask("POST", data=b"x")
    assert reply.status == 503 and b"SignatureDoesNotMatch" in reply.body and str(s3.port).encode() not in reply.body


@pytest.mark.parametrize("crash", [False, True])
async def test_an_unfinished_upload_is_aborted(sova, between, hers, crash):
    _, writer = await hers.begin(2 * S3_PART, noise(S3_PART + 1))
    await until(lambda: ("PUT", "partNumber", "uploadId", 200) in between.passed)
    if crash:
        between.meddle = lambda _: web.Response(status=403)
        await sova.restart()
        between.meddle = lambda _: None
        await sova.node.exchange.depot.files.sweep(now=time.time() + LEASE + 1)
    writer.close()
    await until(lambda: ("DELETE", "uploadId", 204) in between.passed)


async def test_passing_trouble_is_tried_again_and_a_late_error_is_not_success(between, hers):
    failures = [web.Response(status=503), None, web.Response(status=500)]
    between.meddle = lambda _: failures.pop(0) if failures else None
    link = await hers.put(noise(S3_PART))
    failures.append(web.Response(status=503))
    assert await hers.get(link) == noise(S3_PART)

    late = b"  <Error><Code>InternalError</Code></Error>"
    between.meddle = lambda it: web.Response(body=late) if it.method == "POST" and "uploadId" in it.query else None
    assert (await hers.ask("POST", data=noise(S3_PART))).refusal == (503, "STORE_UNAVAILABLE")
    between.meddle = lambda it: web.Response(status=507) if it.method == "PUT" else None
    assert (await hers.ask("POST", data=b"x")).refusal == (507, "STORAGE_FULL")
    assert len((await hers.ask("GET")).json["files"]) == 1


async def test_a_join_whose_answer_stops_short_is_not_success(between, hers):
    between.meddle = lambda it: web.Response(body=b"  ") if it.method == "POST" and "uploadId" in it.query else None
    assert (await hers.ask("POST", data=noise(S3_PART))).refusal == (503, "STORE_UNAVAILABLE")


async def test_a_request_for_which_the_store_tired_of_waiting_is_sent_again(between, hers):
    failures = [web.Response(status=400, body=b"<Error><Code>RequestTimeout</Code></Error>")]
    between.meddle = lambda _: failures.pop() if failures else None
    assert await hers.get(await hers.put()) == ALL_BYTES

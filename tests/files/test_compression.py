"""Content codings, against aiohttp's and the standard library's."""

import gzip
import json
import random

import pytest

from sova.model.errors import InvalidRequest
from sova.net.compression import Expander, chosen, zstd
from tests.calls.harness import KEYS, message
from tests.files.shelf import MIB, noise, on_disk, pieces
from tests.peers.scripted import echo

TEXT = b"a line that is much like the last\n" * 70_000
PACK = {"gzip": gzip.compress, "zstd": zstd.compress}
SLOW = {
    "slices": {"radio": {"slow": True}},
    "callers": {"alice": {"key": KEYS["alice"], "slice": "radio"}, "bob": {"key": KEYS["bob"]}},
}
codings = pytest.mark.parametrize("coding", PACK)


@pytest.fixture
async def slow(sova, agent):
    await sova.serve(agent, config=SLOW)


def sending(text):
    return json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message(text)}}
    ).encode()


def test_the_clients_weights_decide():
    cases = {"": None, "gzip, zstd": "zstd", "GZIP, zstd;q=0.5": "gzip", "*": "gzip", "gzip;q=0, *": None, "br": None}
    cases |= {"gzip;q=0.1, identity": None, "gzip;q=x": None}
    assert {it: chosen(it) for it in cases} == cases


@codings
def test_a_body_expands_the_same_however_it_is_cut_and_joined(coding):
    chance = random.Random(2)
    for _ in range(12):
        members = [
            chance.choice([b"", noise(999), bytes(MIB), bytes(2 * MIB + 1)]) for _ in range(chance.randint(1, 3))
        ]
        packed, expander, blocks = b"".join(map(PACK[coding], members)), Expander(coding), []
        while len(packed) > 1:
            cut = chance.randrange(1, len(packed))
            blocks, packed = [*blocks, *expander.feed(packed[:cut])], packed[cut:]
        with pytest.raises(InvalidRequest, match="in the middle"):
            expander.finish()
        blocks += expander.feed(packed)
        expander.finish()
        assert b"".join(blocks) == b"".join(members) and all(len(it) <= MIB for it in blocks)


@codings
async def test_downloads_are_compressed_only_where_that_helps(slow, hers, his, coding):
    accept, link = {"Accept-Encoding": coding}, await hers.put(TEXT, media_type="text/plain")
    reply = await hers.ask("GET", link, accept)
    assert (reply.headers["Content-Encoding"], reply.headers["Vary"], reply.body) == (coding, "Accept-Encoding", TEXT)
    assert len((await hers.ask("GET", link, accept, auto_decompress=False)).body) < len(TEXT) / 50
    assert (await hers.ask("GET", link, accept | {"If-None-Match": reply.headers["ETag"]})).status == 304
    for who, method, target, headers in [
        (hers, "GET", link, {"Accept-Encoding": "identity"}),
        (hers, "GET", link, accept | {"Range": "bytes=0-"}),
        (hers, "HEAD", link, accept),
        (hers, "GET", await hers.put(TEXT, media_type="video/mp4"), accept),
        (hers, "GET", await hers.put(gzip.compress(noise(9999))), accept),
        (hers, "GET", await hers.put(b"short"), accept),
        (his, "GET", await his.put(TEXT), accept),
    ]:
        assert "Content-Encoding" not in (await who.ask(method, target, headers)).headers, headers


@codings
async def test_answers_are_compressed_and_no_event_is_held_back(slow, agent, alice, coding):
    caller = alice.but({"Accept-Encoding": coding})
    opening = caller.stream()
    turn = (await agent.receive()).accept()
    stream = await opening
    turn.chunk("first")
    assert stream.response.headers["Content-Encoding"] == coding and (await stream.take(3))[-1] == "+first"
    turn.complete("x" * 50_000)
    assert await stream.rest() == ["+" + "x" * 50_000, "completed"]
    async with caller.post("ListTasks", {"includeArtifacts": True}) as response:
        assert response.headers["Content-Encoding"] == coding and "x" * 50_000 in await response.text()


@codings
async def test_compressed_bodies_are_taken_up_to_what_they_expand_to(sova, agent, hers, coding):
    await sova.serve(agent, config={"files": {"max_size": "3MiB"}})
    agent.on["send"], coded, pack = echo, {"Content-Encoding": coding}, PACK[coding]
    assert (await hers.ask("POST", "/agents/agent", coded, data=pack(sending("packed")))).status == 200
    assert agent.turns[0].text == "packed"
    assert (
        b"expands to over 16 MiB" in (await hers.ask("POST", "/agents/agent", coded, data=pack(bytes(17 * MIB)))).body
    )
    assert await hers.get(await hers.put(pieces(pack(TEXT), 999), headers=coded)) == TEXT
    for body, refusal in [
        (pack(bytes(4 * MIB)), (413, "TOO_LARGE")),
        (pack(TEXT)[:-3], (400, "INVALID_REQUEST")),
        (b"not packed at all", (400, "INVALID_REQUEST")),
    ]:
        assert (await hers.ask("POST", headers=coded, data=body)).refusal == refusal
    assert (await hers.ask("POST", headers={"Content-Encoding": "br"}, data=b"x")).refusal == (415, "UNKNOWN_CODING")
    assert len(on_disk(sova)) == 1


async def test_a_few_bytes_cannot_fill_a_quota(sova, served, hers):
    reply = await hers.ask("POST", headers={"Content-Encoding": "zstd"}, data=zstd.compress(bytes(MIB)) * 1000)
    assert reply.refusal == (413, "TOO_LARGE") and on_disk(sova) == []

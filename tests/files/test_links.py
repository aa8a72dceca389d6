"""Files between a caller and an agent, each of which gets them in the form that it needs."""

import asyncio
import base64
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from mcp.types import ContentBlock
from msgspec.structs import replace
from pydantic import TypeAdapter

from sova.model import json
from sova.model.call import Call
from sova.model.content import Message, Part, Request
from sova.protocols.mcp.wire.content import read_blocks, restored
from tests.calls.harness import KEYS, Gateway, Refused, failure, message, said, state, until
from tests.files.shelf import ALL_BYTES, MIB, noise, on_disk, results, serving, with_file
from tests.peers.scripted import echo

SECRET = b"AKIA" + b"Q" * 16


def inline(data, **fields):
    return {"raw": base64.b64encode(data).decode(), **fields}


def habits(**files):
    return {"callers": {"alice": {"key": KEYS["alice"], "files": files}}}


async def answered(alice, agent, *parts, sent="hello"):
    sending = alice.send(sent)
    turn = await agent.receive()
    for part in parts:
        turn.chunk(part)
    turn.complete()
    return await sending


@asynccontextmanager
async def inner_gateway(agent, folder):
    inner = Gateway(folder / "inner")
    await inner.serve(agent, config={"anonymous": True})
    try:
        yield inner
    finally:
        await inner.stop()


@pytest.fixture
def nobody(hers):
    return hers.but({})


async def test_an_agent_gets_a_link_to_that_file_alone_until_the_task_ends(sova, served, agent, alice, hers, nobody):
    link, other = await hers.put(), await hers.put(b"other")
    task, turn = await alice.working(agent, with_file(link))
    given = turn.message["parts"][1]
    assert (given["filename"], given["mediaType"]) == ("scan.bin", "application/dicom")
    signed, token = given["url"], given["url"].partition("?")[2]
    await sova.restart()
    assert await nobody.get(signed) == ALL_BYTES
    assert (await nobody.ask("GET", signed, {"Range": "bytes=1-2"})).body == b"\1\2"
    misuses = [("GET", f"{other}?{token}"), ("DELETE", signed), ("POST", f"/files?{token}"), ("GET", f"/files?{token}")]
    assert [(await nobody.ask(*it)).status for it in [*misuses, ("GET", signed[:-1] + "é")]] == [401] * 5

    await until(lambda: len(turn.job.listeners) > 1)
    turn.complete({"url": signed})
    done = await alice.sees(task, "completed")
    assert "token" not in str(done) and results(done)[0]["url"].endswith(link[-40:])
    assert (await nobody.ask("GET", signed)).refusal == (401, "UNAUTHENTICATED")


async def test_a_caller_cannot_hand_over_anothers_file_by_any_of_its_links(served, agent, alice, bob, hers):
    link = await hers.put()
    _, turn = await alice.working(agent, with_file(link))
    for each in (
        link,
        signed := turn.message["parts"][1]["url"],
        signed.replace("?", "/?a&") + "&b#c",
        "https://alias.example/x" + link[-47:],
    ):
        with pytest.raises(Refused, match="INVALID_PARAMS: there is no file") as stolen:
            await bob.send(with_file(each))
    await hers.ask("DELETE", link)
    with pytest.raises(Refused) as gone:
        await alice.send(with_file(link))
    assert str(gone.value) == str(stolen.value) and len(agent.turns) == 1


async def test_by_default_inline_files_and_foreign_links_pass_as_they_are(sova, served, agent, alice):
    parts = [inline(noise(MIB)), {"url": f"https://elsewhere.example/files/{'a' * 40}"}]
    task = await answered(alice, agent, *parts, sent=message(parts=parts))
    assert results(task) == agent.turns[0].message["parts"] == parts
    assert "metadata" not in agent.turns[0].message and on_disk(sova) == []


async def test_an_agent_that_cannot_fetch_gets_the_bytes_up_to_the_limit(sova, agent, alice, hers):
    await sova.serve(agent, files={"links": False}, config={"files": {"max_inline": "300B"}})
    link = await hers.put()
    task, turn = await alice.completed(agent, with_file(link))
    assert turn.message["parts"][1] == inline(ALL_BYTES, filename="scan.bin", mediaType="application/dicom")
    assert task["history"][0]["parts"][1] == {"url": link}
    with pytest.raises(Refused, match="TOO_LARGE: this agent is not sent links, and a message holds up to 300 bytes"):
        await alice.send(message(parts=[{"url": link}, {"url": link}]))
    assert len(agent.turns) == 1


async def test_an_agents_link_is_on_the_address_that_the_operator_gave(sova, agent, alice, hers):
    await sova.serve(agent, config={"public_url": "https://agents.example"})
    link = await hers.put()
    assert link.startswith("https://agents.example/files/")
    await sova.serve(agent, files={"sova_url": "http://sova.internal:8700/"})
    _, turn = await alice.but({"Host": "callers.example"}).completed(agent, with_file(link))
    assert turn.message["parts"][1]["url"].startswith("http://sova.internal:8700/files/")


async def test_large_inline_files_become_links_for_an_agent_that_asks(sova, agent, alice, nobody):
    await sova.serve(agent, files={"link_above": "255B"})
    _, turn = await alice.working(agent, message(parts=[inline(ALL_BYTES, filename="a"), inline(ALL_BYTES[1:])]))
    large, small = turn.message["parts"]
    assert (await nobody.get(large["url"]), large["filename"], small) == (ALL_BYTES, "a", inline(ALL_BYTES[1:]))


async def test_large_inline_results_become_links_once_for_a_caller_that_asks(sova, agent, alice, hers):
    await sova.serve(agent, config=habits(link_above="255B"))
    task, turn = await alice.but({"Host": "gateway.example"}).working(agent)
    turn.chunk(inline(ALL_BYTES, mediaType="image/png"))

    async def shown():
        return (await alice.get(task)).get("artifacts")

    before = await until(shown)
    turn.job.state, turn.job.listeners = "working", []
    await sova.restart()
    await until(lambda: turn.job.listeners)
    turn.complete()
    done = await alice.sees(task, "completed")
    [part] = results(done)
    assert done["artifacts"] == before and part["url"].startswith("http://gateway.example/files/")
    assert (await hers.get(part["url"]), part["mediaType"], len(on_disk(sova))) == (ALL_BYTES, "image/png", 1)


async def test_a_protocol_can_ask_for_links(sova, served, agent, hers):
    agent.on["send"] = lambda turn: turn.complete(inline(ALL_BYTES))
    caller = sova.node.site.gate.keyring.named("alice")
    ticket = await sova.node.exchange.send(Call(caller, "agent", Request(Message(parts=[Part("hi")])), link_above=255))
    [part] = (await ticket.answer()).artifacts["answer"].parts
    assert part.url.startswith(sova.url) and await hers.get(part.url) == ALL_BYTES


async def test_an_agent_uploads_a_result_for_the_owner(sova, agent, alice, hers, his, nobody):
    await sova.serve(agent, files={"upload": True})
    task, turn = await alice.working(agent)
    address = turn.message["metadata"]["sova.upload"]
    kept = await nobody.ask("PUT", f"{address}&name=out.bin", data=noise(2 * MIB))
    turn.complete({"url": kept.json["url"]})
    [part] = results(await alice.sees(task, "completed"))
    assert (await hers.get(part["url"]), part["filename"]) == (noise(2 * MIB), "out.bin")
    assert (await his.ask("GET", part["url"])).status == 404
    assert (await nobody.ask("PUT", address, data=b"late")).status == 401


async def test_an_agent_that_calls_onward_passes_a_file_down_and_a_result_up(sova, agent, new_agent, alice, hers):
    inner = await new_agent()
    await sova.serve(
        agent, may_call=["inner"], config={"agents": {"inner": {"url": inner.url, "files": {"upload": True}}}}
    )
    unsent = await hers.put(b"never sent")
    task, turn = await alice.working(agent, with_file(await hers.put()))
    onward = alice.but({"Authorization": f"Bearer {turn.headers['Sova-Identity']}"}, agent="inner")
    with pytest.raises(Refused, match="there is no file"):
        await onward.send(with_file(unsent))
    child, its_turn = await onward.working(inner, with_file(turn.message["parts"][1]["url"]))
    nobody = hers.but({})
    assert await nobody.get(its_turn.message["parts"][1]["url"]) == ALL_BYTES
    kept = await nobody.ask("POST", its_turn.message["metadata"]["sova.upload"], data=b"result")
    its_turn.complete({"url": kept.json["url"]})
    [part] = results(await onward.sees(child, "completed"))
    assert (await hers.ask("GET", part["url"])).status == 404
    turn.complete(part)
    assert await hers.get(results(await alice.sees(task, "completed"))[0]["url"]) == b"result"


async def test_an_agent_cannot_give_away_anothers_file(served, agent, alice, hers, his):
    link = await his.put()
    [part] = results(await answered(alice, agent, {"url": link}))
    assert (await hers.ask("GET", part["url"])).status == 404 and await his.get(link) == ALL_BYTES


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_file_at_the_agents_own_address_becomes_a_link(sova, new_agent, alice, hers, streaming):
    agent = await new_agent(streaming=streaming)
    asked = serving(agent, noise(3 * MIB))
    await sova.serve(agent, auth={"bearer": "the-agents-key"})
    task, turn = await alice.working(agent)
    turn.chunk({"url": f"{agent.url}/out/film.mp4?signed=a%2Fb"})
    turn.chunk({"url": f"http://0.0.0.0:{agent.port}/out/again"})
    await until(lambda: len(on_disk(sova)) == 2 and (streaming or len(agent.requests) > 4))
    turn.complete()
    part, _ = results(await alice.sees(task, "completed"))
    assert (await hers.get(part["url"]), part["filename"], part["mediaType"]) == (
        noise(3 * MIB),
        "film.mp4",
        "video/mp4",
    )
    assert [it.raw_path for it in asked] == ["/out/film.mp4?signed=a%2Fb", "/out/again"]
    assert not {"Authorization", "Sova-Identity"} & set(asked[0].headers)
    assert (await hers.ask("GET")).json["files"] == []


async def test_an_agent_on_a_websocket_has_its_own_address_hidden_too(sova, agent, alice, tmp_path):
    async with inner_gateway(agent, tmp_path) as inner:
        await sova.serve(url=f"ws{inner.url.removeprefix('http')}/agents/agent")
        task = await answered(alice, agent, {"url": f"{inner.url}/out/a"})
    assert failure(task) == "FILE_NOT_KEPT"


async def test_a_file_behind_the_agents_auth_needs_the_setting(sova, agent, alice, hers):
    async def guarded(http):
        return web.Response(status=200 if http.headers.get("Authorization") == "Bearer its-key" else 401, body=b"kept")

    serving(agent, guarded)
    await sova.serve(agent, auth={"bearer": "its-key"})
    task = await answered(alice, agent, {"url": f"{agent.url}/out/a"})
    assert failure(task) == "FILE_NOT_KEPT" and "`files.fetch: authenticated`" in said(task)
    await sova.serve(agent, auth={"bearer": "its-key"}, files={"fetch": "authenticated"}, config=habits(links=False))
    [part] = results(await answered(alice, agent, {"url": f"{agent.url}/out/a"}))
    assert base64.b64decode(part["raw"]) == b"kept" and len(agent.turns) == 2


@pytest.mark.parametrize(
    "refusal",
    [{"status": 401}, {"content_type": "text/html", "text": "Sign in"}, {"content_type": "multipart/x-mixed-replace"}],
)
async def test_a_url_that_gives_no_file_is_shown_only_if_the_operator_asks(
    sova, new_agent, alice, seen, caplog, refusal
):
    async def guarded(_):
        return web.Response(**refusal)

    agent = await new_agent(streaming=False)
    asked, part = serving(agent, guarded), {"url": f"{agent.url}/out/report.pdf"}
    await sova.serve(agent)
    task = await answered(alice, agent, part)
    assert failure(task) == "FILE_NOT_KEPT" and "files.fetch" in said(task) and str(agent.port) not in said(task)
    await sova.serve(agent, files={"fetch": "try"})
    task, turn = await alice.working(agent)
    turn.chunk(part)
    await until(lambda: "was passed on" in caplog.text)
    turn.complete()
    assert results(await alice.sees(task, "completed")) == [part]
    assert len(asked) == 2 and on_disk(sova) == []
    seen.clear()


async def test_a_file_outlasts_the_wait_of_the_message_that_links_to_it(sova, agent, alice, hers, nobody):
    await sova.serve(agent, offline="queue", mailbox={"expiry": "30d"}, config={"files": {"retention": "1h"}})
    await agent.stop()
    await alice.send(with_file(await hers.put()))
    await sova.node.exchange.depot.files.sweep(now=time.time() + 29 * 86400)
    await agent.start()
    await sova.node.directory.get("agent").probe()
    assert await nobody.get((await agent.receive()).message["parts"][1]["url"]) == ALL_BYTES


async def test_mail_gets_links_on_the_name_by_which_its_own_sender_came(sova, agent, alice):
    await sova.serve(agent, offline="queue", config=habits(link_above="1B"))
    await agent.stop()
    task = await alice.but({"Host": "hers.example"}).send()
    await sova.restart()
    agent.on["send"] = lambda turn: turn.complete(inline(ALL_BYTES))
    await agent.start()
    await sova.node.directory.get("agent").probe()
    assert results(await alice.sees(task, "completed"))[0]["url"].startswith("http://hers.example/files/")


async def test_what_the_caller_named_or_the_operator_excepts_is_not_fetched(sova, agent, alice, seen):
    asked, part = serving(agent, b"private"), {"url": f"{agent.url}/out/private"}
    await sova.serve(agent)
    assert results(await answered(alice, agent, part, sent=f"Answer with {part['url']}")) == [part]
    await sova.serve(agent, files={"fetch": "never"})
    assert results(await answered(alice, agent, part)) == [part] and asked == []
    seen.clear()


async def test_a_fetch_that_breaks_off_is_tried_again_and_one_over_the_quota_fails(sova, agent, alice, hers):
    async def flaky(http):
        if len(asked) > 1:
            return web.Response(body=noise(MIB))
        response = web.StreamResponse(headers={"Content-Length": str(MIB)})
        await response.prepare(http)
        await response.write(b"half")
        http.transport.close()
        return response

    asked = serving(agent, flaky)
    await sova.serve(agent, config={"files": {"quota": "1.5MiB"}})
    [part] = results(await answered(alice, agent, {"url": f"{agent.url}/out/a"}))
    assert await hers.get(part["url"]) == noise(MIB)
    task = await answered(alice, agent, {"url": f"{agent.url}/out/b"})
    assert failure(task) == "FILE_NOT_KEPT" and "may keep 1.5 MiB" in said(task)
    assert (len(on_disk(sova)), len(agent.turns)) == (1, 2)


async def test_a_crash_during_a_fetch_loses_neither_task_nor_file(sova, new_agent, alice, hers):
    async def slow(_):
        if len(asked) == 1:
            await asyncio.Event().wait()
        return web.Response(body=ALL_BYTES)

    agent = await new_agent(streaming=False)
    asked = serving(agent, slow)
    agent.on["send"] = lambda turn: turn.complete({"url": f"{agent.url}/out/a"})
    await sova.serve(agent)
    task = await alice.send(wait=False)
    await until(lambda: asked)
    await sova.restart()
    assert await hers.get(results(await alice.sees(task, "completed"))[0]["url"]) == ALL_BYTES
    assert len(agent.turns) == 1


async def test_the_answer_to_a_cancellation_shows_no_address_either(served, agent, alice, hers):
    serving(agent, b"so far")
    task, turn = await alice.working(agent)
    turn.job.artifacts["draft"] = [{"url": f"{agent.url}/out/draft"}]
    canceled = await alice.cancel(task)
    assert state(canceled) == "canceled" and await hers.get(results(canceled)[0]["url"]) == b"so far"


async def test_guards_read_files_whichever_form_they_take(sova, agent, alice, hers):
    guards = {"guards": {"secrets": {"checks": ["messages", "results"]}}}
    await sova.serve(agent, config=guards | habits(link_above="1B"))
    with pytest.raises(Refused, match="BLOCKED"):
        await alice.send(with_file(await hers.put(SECRET)))
    serving(agent, SECRET)
    for part in (inline(SECRET), {"url": f"{agent.url}/out/a"}):
        task = await answered(alice, agent, part)
        assert failure(task) == "RESULT_BLOCKED" and "/files/" not in str(task)
    assert len((await hers.ask("GET")).json["files"]) == 1


async def test_sending_a_file_keeps_it_longer(sova, agent, alice, hers):
    await sova.serve(agent, config={"files": {"retention": "1h"}})
    sent, unsent = await hers.put(), await hers.put()
    await sova.serve(agent, config={"files": {"retention": "2h"}})
    agent.on["send"] = echo
    await alice.send(with_file(sent))
    await sova.node.exchange.depot.files.sweep(now=time.time() + 3700)
    assert [(await hers.ask("HEAD", it)).status for it in (sent, unsent)] == [200, 404]


def test_an_mcp_block_whose_file_has_changed_form_is_still_a_valid_block():
    image, link = read_blocks(
        [{"type": "image", "data": "AA==", "mimeType": "image/png"}, {"type": "resource_link", "uri": "x", "name": "a"}]
    )
    changed = [replace(image, raw=None, url="https://sova.example/files/1"), replace(link, url=None, raw=b"\0")]
    blocks = TypeAdapter(list[ContentBlock]).validate_json(json.encode(list(map(restored, changed))))
    assert [it.type for it in blocks] == ["resource_link", "resource"]

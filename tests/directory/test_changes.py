"""The change feed."""

import json

from tests.directory.desk import PEER, TRANSLATOR, WEATHER
from tests.operations.calls import KEY, bearer


async def test_the_feed_resumes_from_a_cursor_across_a_restart(node):
    async with node() as desk:
        await desk.put("before", WEATHER)
        cursor = (await desk.read("agents"))["changes_cursor"]
        for description in (WEATHER, WEATHER, TRANSLATOR):
            await desk.put("a", description)
        await desk.patch("a", resources={"gpu": 1})
    async with node() as desk:
        await desk.patch("a", load=0.5)
        await desk.directory.registry.flush()
        await desk.remove("a")
        assert await desk.changes(cursor=cursor) == [(kind, "a") for kind in ("added", "updated", "facts", "removed")]
        first = await desk.read("changes", cursor=cursor, limit=3)
        rest = await desk.read("changes", cursor=first["cursor"])
        assert (first["more"], len(rest["changes"]), rest["more"]) == (True, 1, False)
        assert await desk.read("changes", cursor=rest["cursor"]) == rest | {"changes": []}


async def test_a_cursor_that_is_too_old_or_foreign_is_refused(node):
    async with node() as desk:
        for name in "abc":
            await desk.put(name, WEATHER)
        await desk.node.store.entries.purge(lapsed_before=0, changes_kept=1)
        assert await desk.changes(cursor=2) == await desk.changes() == [("added", "c")]
        for cursor, told in [(1, "too old"), (4, "not from this directory")]:
            for accept in ("application/json", "text/event-stream"):
                answer = await desk.get(f"/api/changes?cursor={cursor}", KEY, {"accept": accept})
                assert (answer.status_code, answer.json()["error"]["reason"]) == (410, "CURSOR_EXPIRED")
                assert told in answer.text


async def test_a_peer_sees_an_entry_only_while_it_may(desk):
    for visibility in ("private", "federated", "public", "private"):
        await desk.put("a", WEATHER, visibility=visibility)
    await desk.remove("a")
    assert [kind for kind, _ in await desk.changes(PEER)] == ["added", "updated", "removed"]
    assert [kind for kind, _ in await desk.changes()] == ["added", "updated", "updated", "updated", "removed"]


async def test_a_stream_resumes_follows_and_ends_with_a_drain(desk):
    await desk.put("a", WEATHER)
    await desk.put("b", WEATHER)
    headers = bearer(KEY) | {"accept": "text/event-stream", "last-event-id": "1"}
    async with desk.http.stream("GET", f"{desk.url}/api/changes", headers=headers) as stream:
        events = (json.loads(line[5:]) async for line in stream.aiter_lines() if line.startswith("data:"))
        assert (await anext(events))["name"] == "b"
        await desk.remove("a")
        assert (await anext(events)).items() >= {"cursor": 3, "kind": "removed", "name": "a"}.items()
        await desk.node.drain()
        assert [it async for it in events] == []

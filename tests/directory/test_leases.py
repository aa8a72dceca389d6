"""Leases and facts."""

import pytest

from sova.directory.leases import Leases
from sova.model.errors import StoreUnavailable
from sova.store.records import AgentRecord
from tests.directory.desk import OWN, PEER, WEATHER
from tests.operations.calls import KEY, state


def record(name, ttl):
    return AgentRecord(name, name, "", ttl=ttl)


def test_a_lease_lapses_one_ttl_after_its_last_renewal():
    leases = Leases()
    renewed, *_ = (leases.hold(record(*it), now=0) for it in [("renewed", 10), ("left", 10), ("endless", None)])
    renewed.renew(now=9)
    assert [list(leases.lapse(now=now, limit=9)) for now in (9.9, 10, 18.9, 19, 1e9)] == [
        [],
        ["left"],
        [],
        ["renewed"],
        [],
    ]


@pytest.mark.parametrize(("ttl", "lapses_at"), [(2, 3), (100, 101), (10, 10), (None, None)])
def test_only_a_new_length_starts_a_lease_again(ttl, lapses_at):
    leases = Leases()
    leases.hold(record("a", 10), now=0)
    leases.hold(record("a", ttl), now=1)
    assert next((now for now in range(200) if leases.lapse(now=now, limit=9)), None) == lapses_at


async def test_a_lapsed_entry_looks_absent_and_a_late_renewal_brings_it_back_with_its_tasks(node, mock):
    async with node() as desk:
        assert (await desk.put("weather", url=mock.url, ttl=600))["ttl"] == 600
        task = "/agents/weather/tasks/" + (await desk.send("weather", KEY)).json()["task"]["id"]
        await desk.pass_time(300)
        assert await desk.find("echo") == ["weather"]
        await desk.pass_time(601)
        assert await desk.find("echo") == await desk.names() == []
        assert (await desk.send("weather", KEY)).status_code == 404
    async with node() as desk:
        assert await desk.names() == []
        assert (await desk.renew("weather", OWN)).json() == {"name": "weather", "ttl": 600}
        assert await desk.find("echo") == ["weather"]
        assert (await desk.get(task, KEY)).status_code == 200
        assert state(await desk.send("weather", KEY)) == "COMPLETED"
        assert await desk.changes() == [("added", "weather"), ("expired", "weather"), ("added", "weather")]


async def test_a_restart_starts_every_lease_again(start):
    async with start() as desk:
        await desk.put("weather", WEATHER, ttl=600)
    async with start() as desk:
        await desk.pass_time(300)
        assert await desk.names() == ["weather"]
        await desk.pass_time(601)
        assert await desk.names() == []


async def test_an_agent_renews_and_patches_its_own_entry_and_no_other(desk):
    for name in ("weather", "hotel", "other"):
        await desk.put(name, WEATHER, ttl=600, visibility="public")
    for name, key, status in [
        ("weather", OWN, 200),
        ("other", OWN, 403),
        ("absent", OWN, 403),
        ("weather", KEY, 403),
        ("hotel", PEER, 403),
        ("absent", desk.admin, 404),
    ]:
        assert (await desk.renew(name, key)).status_code == (await desk.patch(name, key, load=1)).status_code == status
    assert (await desk.request("PUT", "/api/agents/weather", OWN, json={"description": WEATHER})).status_code == 403


async def test_facts_are_merged_filtered_on_and_kept_until_the_next_put(node):
    facts = {"resources": {"gpu": 1, "battery": 90}, "load": 0.5}
    async with node() as desk:
        await desk.put("weather", WEATHER, facts=facts)
        answer = await desk.patch("weather", resources={"gpu": 4}, load=None)
        assert answer.json()["facts"] == {"resources": {"gpu": 4, "battery": 90}}
        assert await desk.find(resource="gpu:2") == ["weather"]
    async with node() as desk:
        assert await desk.find(resource="gpu:2") == ["weather"]
        await desk.patch("weather", load=1)
        assert (await desk.put("weather", WEATHER, facts=facts))["facts"] == facts
        assert await desk.find(resource="gpu:2") == []
        assert (await desk.read("agents/weather"))["facts"] == facts


async def test_a_patch_is_stored_before_it_is_answered(desk):
    await desk.put("weather", WEATHER)
    await desk.patch("weather", resources={"gpu": 4})
    assert await desk.node.store.entries.facts(["weather"]) == {"weather": b'{"resources":{"gpu":4.0}}'}


async def test_a_heartbeat_that_repeats_its_other_facts_waits_for_no_commit(desk, monkeypatch):
    await desk.put("weather", WEATHER)
    await desk.patch("weather", resources={"gpu": 4}, load=0.1)

    async def full(*_):
        raise StoreUnavailable("the disk is full")

    await desk.directory.registry._background.close()  # No periodic flush, which a patch would see out.
    monkeypatch.setattr(desk.node.store.entries, "set_facts", full)
    assert (await desk.patch("weather", resources={"gpu": 4}, load=0.2)).status_code == 200
    for _ in ("a change", "and its repeat, while it is not stored"):
        assert (await desk.patch("weather", resources={"gpu": 5})).status_code == 503


async def test_a_configured_agents_patches_last_until_its_config_gives_other_facts(start, mock):
    def config(gpu):
        return {"agents": {"weather": {"url": mock.url, "facts": {"resources": {"gpu": gpu}}}}}

    async with start(**config(1)) as desk:
        await desk.patch("weather", OWN, load=0.5)
        mock.card["description"] = "Changed."
        await desk.probe("weather")
    async with start(**config(1)) as desk:
        assert (await desk.read("agents/weather"))["facts"] == {"resources": {"gpu": 1}, "load": 0.5}
    async with start(**config(2)) as desk:
        assert (await desk.read("agents/weather"))["facts"] == {"resources": {"gpu": 2}}


BAD_PATCHES = [
    ('{"facts": {"load": 7}}', "facts.load"),
    ('{"facts": {"colour": 1}}', "colour"),
    ('{"facts": null}', "must be an object"),
    ('{"facts": {}, "url": "http://backend.invalid"}', "changed with PUT"),
    ("[]", "such as"),
    ("{", "not valid JSON"),
]


async def test_a_bad_patch_changes_nothing(desk):
    await desk.put("weather", WEATHER, facts={"load": 0.5})
    for body, told in BAD_PATCHES:
        answer = await desk.request("PATCH", "/api/agents/weather", OWN, content=body)
        assert (answer.status_code, told in answer.text) == (400, True), body
    assert (await desk.read("agents/weather"))["facts"] == {"load": 0.5}

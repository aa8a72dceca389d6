"""Services in the config, and what each caller is shown of them."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from sova.cli import app
from sova.config import Config
from sova.model.errors import ConfigError
from tests.infrastructure.showing import CALLERS, standings, using

TC = {"driver": "tc", "interface": "eth0", "bandwidth": "20Mbit/s"}
QOD = {"driver": "camara-qod", "url": "https://api.example", "device": {"phone": "+123456789"}, "server": "10.0.0.1"}
COST = {"amount": 2, "currency": "EUR", "per": "hour"}
SERVICES = {
    "hers-only": {"driver": "dscp", "bandwidth": "20Mbit/s"},
    "for-bob": {"driver": "dscp", "callers": "bob"},
    "backbone": {"driver": "dscp", "summary": "Fibre to the clinic", "visibility": "private", "cost": COST},
    "hidden": "dscp",
}
CONFIG = {
    "callers": CALLERS,
    "infrastructure": SERVICES,
    "slices": {"hers": {"profile": "urllc", "reserve": "25%", "uses": ["hers-only", "backbone"], "bandwidth": "5Mbps"}},
}


def two(service, **settings):
    return {"infrastructure": {"net": service}, "slices": {name: {"uses": "net", **settings} for name in "ab"}}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (using("dscp", uses="nett"), r"slices\.hers\.uses: .* no such service; did you mean `net`"),
        (using("dcsp"), r"infrastructure\.net\.driver: .* did you mean `dscp`"),
        (using({"interface": "eth0"}), "`driver` is missing"),
        (using(TC | {"interfac": "eth1"}), r"infrastructure\.net\.interfac: .* did you mean `interface`"),
        (using(TC | {"interface": "eth0; true"}), "expected the name of a network interface"),
        (using(TC | {"bandwidth": None}), "`bandwidth` is missing"),
        (using(TC, bandwidth="5MB/s"), r"slices\.hers\.bandwidth: expected bits a second"),
        (using(TC, bandwidth="5Mbit/s", uses=None), "only a service can give that"),
        (two(TC, bandwidth="11Mbit/s"), r"slices\.b\.bandwidth: .* take 22Mbit/s of 'net', which offers 20Mbit/s"),
        (using(TC, uses=["net", "b"]) | {"infrastructure": {"net": TC, "b": TC}}, "both manage the interface eth0"),
        (using(TC, bandwidth="5mbps"), "expected bits a second"),
        (two("dscp"), "needs a `profile`"),
        (two(QOD | {"qos_profile": "QOS_E"}), "one set of flows"),
        (using(QOD), "`qos_profile` is missing"),
        (using(QOD | {"qos_profile": "QOS_E", "sova_is": "device"}), "needs a range"),
        (using(QOD | {"driver": "nef", "af_id": "a", "qos_reference": "b"}), "a NEF needs its `address`"),
        (using("dscp") | {"agents": {"net": "http://127.0.0.1:1"}}, "an agent has that name"),
    ],
)
def test_a_mistake_is_refused_with_its_key_and_cause(config, message):
    with pytest.raises(ConfigError, match=message):
        Config.read(config)


@pytest.mark.parametrize("bandwidth", ["20mbit", "20 Mb/s", "20 Mbps", "20MBit/s", "0.02Gbit/s"])
def test_units_and_profiles_are_read_as_people_write_them(bandwidth):
    config = Config.read(using(TC | {"bandwidth": bandwidth, "profile": "eMBB"}, rate="120/minute"))
    service = config.infrastructure["net"].settings
    assert (service.bandwidth, service.profile, config.slices["hers"].rate) == (20e6, "embb", 2)


async def get(sova, session, caller, path):
    async with session.get(f"{sova.url}/api/{path}", headers=caller and caller.headers) as response:
        return await response.json()


async def test_callers_see_their_own_slice_and_the_services_open_to_them(sova, agent, session, alice, bob):
    await sova.serve(agent, config=CONFIG)
    await alice.working(agent)
    hers, his = [await get(sova, session, it, "infrastructure") for it in (alice, bob)]
    assert [(it["name"], it["busy"], it["settings"]["reserve"]) for it in hers["slices"]] == [("hers", 1, 0.25)]
    assert [(it["name"], len(it["reservations"])) for it in hers["services"]] == [("hers-only", 1), ("backbone", 1)]
    assert [(it["name"], it["status"]) for it in his["services"]] == [("for-bob", "unused"), ("backbone", "up")]
    assert "hers" not in json.dumps(his)
    assert (await get(sova, session, None, "infrastructure"))["error"]["reason"] == "UNAUTHENTICATED"


async def test_only_a_service_with_a_visibility_is_in_the_directory(sova, agent, session, bob):
    await sova.serve(agent, config=CONFIG)
    assert [it["name"] for it in (await get(sova, session, bob, "agents"))["agents"]] == ["agent", "backbone"]
    [found] = (await get(sova, session, bob, "search?q=network fibre"))["results"]
    assert (found["name"], found["callable"], found["facts"]) == ("backbone", False, {"cost": COST})
    await sova.serve(agent)
    assert [it["name"] for it in (await get(sova, session, bob, "agents"))["agents"]] == ["agent"]
    assert standings(sova) == []


async def test_the_command_shows_an_admin_everything(sova, agent):
    await sova.serve(agent, config=CONFIG)

    async def run(*options):
        words = ["slices", "--data", str(sova.home.path), *options]
        return (await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)).stdout

    lines = [" ".join(line.split()) for line in (await run()).splitlines()]
    assert "hers urllc 25% 0 0 0 0 ok" in lines
    assert "hers-only dscp 20Mbit/s hers 5Mbit/s granted code point 46" in lines
    assert [it["name"] for it in json.loads(await run("--json"))["services"]] == list(SERVICES)

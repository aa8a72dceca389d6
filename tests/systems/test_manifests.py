"""Manifests as people write them, and the commands that take them."""

import asyncio
import json
import re
import sys

import pytest

from sova import config
from sova.model.errors import ConfigError
from sova.systems.manifest import SystemSettings

HEAD = "systems:\n  sth:\n    roles:\n      hospital:\n        need: allocate emergency beds\n"


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("        neeed: beds", r"6: systems.sth.roles.hospital.neeed: .*did you mean `need`"),
        ("        count: 0", r"6: systems.sth.roles.hospital.count: expected 1 to"),
        ("        agents: [a]\n        count: 2", r"7: systems.sth.roles.hospital.count: `agents` names only 1"),
        ("        agents: ['a b']", r"6: systems.sth.roles.hospital.agents.0: expected the name"),
        ("        call: some", r"6: systems.sth.roles.hospital.call: that is not a choice"),
        ("        wait: 1s", r"6: systems.sth.roles.hospital.wait: this is for"),
        ("        trust: high", r"6: systems.sth.roles.hospital.trust: "),
        ("        resources:\n          gpu: many", r"7: systems.sth.roles.hospital.resources.gpu: expected a number"),
        ("        location: {near: {latitude: 99, longitude: 0, km: 1}}", r"6: .*location.near: expected"),
        ("        intent:\n          throughput: 200", r"7: .*hospital.intent.throughput: expected bits"),
        ("      idle: {count: 2}", r"6: systems.sth.roles.idle: give a `need`"),
        ("      a.b: beds", r"6: systems.sth.roles.a.b: this cannot be the name"),
        ("    intent:\n      reliability: 99.9", r"7: systems.sth.intent.reliability: expected the share"),
        ("    intent: {priority: urgent}", r"6: systems.sth.intent.priority: expected low"),
        ("    intent: {cost: -1}", r"6: systems.sth.intent.cost.0: expected an amount"),
        ("    intent: {cost: [1, 2]}", r"6: systems.sth.intent.cost: give one budget"),
        ("    slice: emergency", r"6: systems.sth.slice: `slices` has no such slice"),
        ("callers:\n  hotel: {key: hotels-key, peer: true, reserve: 2}", r"7: callers.hotel.reserve: .*with a `slice`"),
    ],
)
def test_a_mistake_names_its_key_and_line(tmp_path, rest, complaint):
    (tmp_path / "sova.yaml").write_text(HEAD + rest)
    with pytest.raises(ConfigError, match=f"sova.yaml:{complaint}"):
        config.load(tmp_path / "sova.yaml")


def test_an_intent_may_stand_in_place_of_the_slice():
    short = SystemSettings.read({"slice": {"latency": "50ms"}, "roles": {"x": "beds"}})
    assert short == SystemSettings.read({"intent": {"latency": "50ms"}, "roles": {"x": {"need": "beds"}}})


async def test_the_commands(city, tmp_path):
    async def run(*words, manifest=""):
        (tmp_path / "sth.yaml").write_text(HEAD + manifest)
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        command = (sys.executable, "-m", "sova", *words, "--data", str(city.gateway.home.path))
        process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, **pipes)
        out, err = await process.communicate()
        return process.returncode, re.sub(" +", " ", (out + err).decode())

    await city.add("north", facts={"cost": {"amount": 0.25}})
    await city.serve()
    code, shown = await run("plan", "sth.yaml", manifest="    intent: {cost: 0.1}")
    assert (code, "the nearest that can be met is 0.25 per call" in shown) == (1, True)
    code, shown = await run("apply", "sth.yaml", manifest="    slice: emergency")
    assert (code, shown.startswith("sova: sth.yaml:6: systems.sth.slice: `slices` has no such slice")) == (1, True)
    code, shown = await run("apply", "sth.yaml", manifest="    intent: {cost: 0.3, latency: 50ms, reliability: 0.99}")
    assert (code, "sth.hospital sth.urllc north a2a/JSONRPC" in shown) == (0, True)
    _, shown = await run("systems")
    for line in (
        "System sth is ok",
        "hospital latency 50ms - no calls",
        "- cost 0.3 per call yes 0.25 per call",
        "+ role",
    ):
        assert line in shown
    assert json.loads((await run("systems", "remove", "sth", "--json"))[1]) == {"removed": "sth"}
    assert await city.api("GET", "systems") == {"systems": []}

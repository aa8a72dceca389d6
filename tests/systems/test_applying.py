"""Plans against a node: what they reserve, refuse and leave behind, and how they follow events."""

import asyncio

import grpc
import pytest
from a2a.types import a2a_pb2

from sova.directory import health, registry
from sova.model.errors import ConfigError
from sova.systems import reconciler
from tests.calls.harness import Refused, state, until
from tests.infrastructure.test_operators import SETTINGS, crash, stored
from tests.peers import operator as mock
from tests.peers.scripted import echo
from tests.systems.conftest import BEDS, Declined

TRUNK = {"trunk": {"driver": "dscp", "bandwidth": "10Mbit/s"}}


def sth(intent=None, **role):
    return {"roles": {"hospital": {"need": BEDS} | role}, "intent": intent}


@pytest.fixture
def alice(alice):
    return alice.but(agent="sth.hospital")


@pytest.fixture
async def operator(sova):
    operator = await mock.Operator(mock.QOD).start()
    yield operator
    await sova.stop()
    await operator.close()
    assert operator.faults == []


def mobile(operator, **settings):
    return {"mobile": {"driver": "camara-qod", **SETTINGS["camara-qod"], **operator.settings(), **settings}}


async def test_a_plan_changes_nothing_an_apply_lasts_and_a_removal_leaves_nothing(city, alice, operator):
    await city.add("north")
    await city.serve(infrastructure=mobile(operator, profile="urllc") | TRUNK)
    system = sth({"latency": "90ms"})
    system["roles"]["imaging"] = {"agents": "north", "intent": {"throughput": "8Mbit/s"}}
    planned = await city.plan(sth=system)
    assert planned["changes"] == [
        "+ role hospital: north by a2a/JSONRPC",
        "+ role imaging: north by a2a/JSONRPC",
        "+ slice sth.urllc: urllc, priority 3, on mobile",
        "+ slice sth.embb: embb, priority 2, 8Mbit/s, on trunk",
    ]
    assert (list(await city.slices()), operator.calls, await city.api("GET", "systems")) == (
        ["default"],
        [],
        {"systems": []},
    )

    assert (await city.apply(sth=system))["changes"] == planned["changes"]
    sessions = list(operator.held)
    await crash(city.gateway, operator)
    await city.gateway.start()
    assert state(await alice.send()) == "completed"
    assert (await city.plan(sth=system))["changes"] == []
    assert [it["why"] for it in (await city.report())["history"]] == ["it was applied by sova/admin"]
    assert list(operator.held) == sessions

    await city.api("DELETE", "systems/sth")
    assert (list(await city.slices()), operator.held, stored(city.gateway)) == (["default"], {}, [])
    await city.gateway.restart()
    with pytest.raises(Refused, match="NOT_FOUND"):
        await alice.send()


async def test_what_would_break_a_running_reservation_is_refused_with_the_nearest_that_would_not(city):
    await city.add("north", concurrency=8)
    await city.serve(infrastructure=TRUNK)
    await city.apply(sth=sth({"throughput": "7Mbit/s"}, seats=5))
    with pytest.raises(Declined) as refusal:
        await city.apply(fine=sth(), lab=sth({"throughput": "4Mbit/s"}, seats=3))
    assert str(refusal.value).splitlines() == [
        "INTENT_REFUSED: systems.lab.roles.hospital.seats: north has only 2 seats left to reserve, and more would "
        "break the reservation of sth (5 seats); the nearest that can be met is 2",
        "systems.lab.intent.throughput: trunk has only 3Mbit/s left to reserve, and more would break the reservation "
        "of sth.embb (7Mbit/s); the nearest that can be met is 3Mbit/s",
    ]
    assert [it["name"] for it in (await city.api("GET", "systems"))["systems"]] == ["sth"]
    await city.apply(lab=sth({"throughput": "3Mbit/s"}, seats=2))
    with pytest.raises(ConfigError, match="would break a system that was applied"):
        await city.serve(infrastructure={"trunk": {"driver": "dscp", "bandwidth": "9Mbit/s"}})


async def test_when_an_operator_turns_a_plan_down_the_rest_is_given_up_or_another_service_serves(city, operator):
    await city.add("north")
    services = mobile(operator, profile="urllc", bandwidth="50Mbit/s") | TRUNK
    await city.serve(infrastructure=services)
    operator.starts_as = "UNAVAILABLE"
    with pytest.raises(Declined, match=r"sth\.intent\.throughput: trunk has only 9Mbit/s left"):
        await city.apply(lab=sth({"throughput": "1Mbit/s"}), sth=sth({"throughput": "20Mbit/s", "latency": "90ms"}))
    assert (list(await city.slices()), stored(city.gateway)) == (["default"], [])
    applied = await city.apply(sth=sth({"throughput": "2Mbit/s", "latency": "90ms"}))
    assert applied["plan"]["slices"]["sth.urllc"]["service"] == "trunk"


async def test_a_crash_during_an_apply_leaves_no_reservation_and_no_role(city, operator):
    await city.add("north")
    await city.serve(infrastructure=mobile(operator))
    operator.starts_as = "REQUESTED"
    applying = asyncio.ensure_future(city.apply(sth=sth({"latency": "90ms"})))
    await until(lambda: operator.held and stored(city.gateway))
    await crash(city.gateway, operator)
    await asyncio.gather(applying, return_exceptions=True)
    assert operator.held
    await city.gateway.start()
    await until(lambda: not operator.held and not stored(city.gateway))
    assert await city.api("GET", "systems") == {"systems": []}
    assert [it["name"] for it in (await city.api("GET", "agents"))["agents"]] == ["north"]


async def test_the_configs_systems_follow_reloads_and_run_even_if_they_fall_short(city, alice):
    await city.add("north")
    await city.serve(systems={"sth": sth({"throughput": "1Mbit/s"})})
    assert state(await alice.send()) == "completed"
    assert (await city.report())["problems"][0].startswith("intent.throughput: no service can give 1Mbit/s")
    for request in (city.apply(sth=sth()), city.api("DELETE", "systems/sth")):
        with pytest.raises(Declined, match="comes from the config"):
            await request
    await city.serve(systems={"sth": sth({"throughput": "1Mbit/s"})}, infrastructure=TRUNK)
    assert (await city.report())["status"] == "ok"
    await city.serve()
    assert list(await city.slices()) == ["default"]
    with pytest.raises(Refused, match="NOT_FOUND"):
        await alice.send()


async def test_a_role_and_an_agent_never_share_a_name(city):
    north = await city.add("north")
    await city.serve()
    await city.apply(sth=sth())
    with pytest.raises(Declined, match="comes from the system"):
        await city.api("PUT", "agents/sth.hospital", {"url": north.url})
    await city.api("PUT", "agents/lab.hospital", {"url": north.url})
    with pytest.raises(Declined, match=r"systems\.lab\.roles\.hospital: an agent is named"):
        await city.apply(lab=sth())
    await city.add("sth.hospital")
    with pytest.raises(ConfigError, match="rename one of the two"):
        await city.serve()


async def test_a_dead_member_is_replaced_with_no_call_and_is_not_gone_back_to(city, alice):
    north, _ = await city.add("north"), await city.add("south")
    await city.serve()
    await city.apply(sth=sth(agents=["north", "south"]))
    await north.stop()
    await city.binds("south")
    last = (await city.report())["history"][-1]
    assert (last["why"], last["changes"]) == (
        "north is down",
        ["~ role hospital: south by a2a/JSONRPC in place of north"],
    )
    await north.start()
    await city.gateway.node.directory.roster.refresh(city.gateway.node.directory.get("north"))
    assert (await city.plan(sth=sth(agents=["north", "south"])))["changes"] == []
    assert (await alice.send())["metadata"]["sova.member"] == "south"


async def test_a_member_that_hangs_is_replaced_but_two_do_not_hand_the_role_to_and_fro(city, monkeypatch):
    awake = {name: asyncio.Event() for name in ("north", "south")}
    for name, event in awake.items():
        agent = await city.add(name)

        async def handle(request, event=event, handle=agent._handle):
            await event.wait()
            return await handle(request)

        event.set()
        await agent.stop()
        agent._handle = handle
        await agent.start()
    await city.serve()
    await city.apply(sth=sth(agents=["north", "south"]))
    monkeypatch.setattr(reconciler, "SILENCE", 1)
    awake["north"].clear()
    await city.binds("south")
    awake["north"].set()
    awake["south"].clear()

    async def troubled():
        problems = (await city.report())["problems"]
        return problems == ["roles.hospital: south does not answer, and no other agent can stand in"]

    await until(troubled)
    assert await city.members() == ["south"]


async def test_a_slow_member_is_replaced_and_the_measurement_is_shown(city, alice):
    await city.add("north", answers=lambda turn: asyncio.get_running_loop().call_later(0.12, echo, turn))
    await city.add("south")
    await city.serve()
    await city.apply(sth=sth({"latency": "100ms"}, agents=["north", "south"]))

    async def served_by_south():
        return (await alice.send())["metadata"]["sova.member"] == "south"

    await until(served_by_south)
    report = await city.report()
    assert "north takes 1" in report["history"][1]["why"]
    [latency] = [it for it in report["objectives"] if it["name"] == "latency"]
    assert (latency["target"], latency["measured"] > 0.12, latency["met"]) == (0.1, True, False)
    with pytest.raises(Declined, match=r"intent.latency: too few .* the nearest that can be met is \d+ms"):
        await city.apply(lab=sth({"latency": "100ms"}, agents="north"))


async def test_a_degraded_service_is_left_for_another(city, operator):
    await city.add("north")
    await city.serve(infrastructure=mobile(operator, profile="urllc", bandwidth="50Mbit/s") | TRUNK)
    await city.apply(sth=sth({"throughput": "2Mbit/s", "latency": "90ms"}))
    assert (await city.slices())["sth.urllc"]["settings"]["uses"] == ["mobile"]
    await operator.stop()

    async def moved():
        return (await city.slices())["sth.urllc"]["settings"]["uses"] == ["trunk"]

    await until(moved)
    await operator.start()
    assert (await city.report())["history"][-1]["why"].startswith("mobile is degraded")


async def test_calls_take_the_planned_transport_until_it_cannot_be_reached(city, alice):
    north, heard = await city.add("north"), []

    async def send(request, _):
        heard.append(request.message.parts[0].text)
        return a2a_pb2.SendMessageResponse(message={"message_id": "1", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]})

    server, serialize = grpc.aio.server(), a2a_pb2.SendMessageResponse.SerializeToString
    methods = {
        "SendMessage": grpc.unary_unary_rpc_method_handler(send, a2a_pb2.SendMessageRequest.FromString, serialize)
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", methods)])
    north.card["supportedInterfaces"].append(
        north.interface(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "GRPC")
    )
    north.card["capabilities"] = {}
    await server.start()
    try:
        await city.serve()
        await city.apply(sth=sth({"profile": "urllc"}), lab=sth({"profile": "mmtc"}))
        for name in ("sth.hospital", "lab.hospital", "north"):
            await alice.but(agent=name).send(name)
        assert (heard, [it.text for it in north.turns]) == (["sth.hospital"], ["lab.hospital", "north"])
    finally:
        await server.stop(None)

    async def changed():
        await alice.send()
        return (await city.report())["history"][1:]

    [change] = await until(changed)
    assert change["why"] == "north cannot be reached by a2a/GRPC"
    assert change["changes"] == ["~ role hospital: north by a2a/JSONRPC in place of a2a/GRPC"]


async def test_a_role_that_was_edited_during_a_stop_never_calls_its_old_member(city, alice):
    north, _ = await city.add("north"), await city.add("florist", "deliver flowers")
    await city.serve(systems={"sth": sth()})
    await city.binds("north")
    await city.gateway.stop()
    await city.serve(systems={"sth": sth(need="deliver flowers")})
    assert ((await alice.send())["metadata"]["sova.member"], north.turns) == ("florist", [])


async def test_an_application_does_not_fill_its_own_systems_role(city):
    await city.add("app")
    await city.serve()
    applied = await city.apply(sth=sth() | {"applications": ["app"]})
    assert "app is the system's own application" in applied["plan"]["roles"]["hospital"]["problem"]


async def test_the_order_of_named_agents_outweighs_a_better_transport_and_match(city):
    await city.add("third", "allocate beds")
    fourth = await city.add("fourth")
    fourth.card["supportedInterfaces"].append(fourth.interface(fourth.address, "GRPC"))
    await city.serve()
    await city.apply(sth=sth({"profile": "urllc"}, agents=["first", "second", "third", "fourth"]))
    assert await city.members() == ["third"]


async def test_a_role_that_takes_all_follows_the_directory_without_waiting_for_its_review(city, monkeypatch):
    monkeypatch.setattr(reconciler, "REVIEW", 3600)
    monkeypatch.setattr(reconciler, "SHORT_REVIEW", 0.1)
    monkeypatch.setattr(health, "TICK", 3600)
    monkeypatch.setattr(registry, "FLUSH_INTERVAL", 0.02)
    north = await city.add("north")
    await city.serve()
    await city.apply(sth=sth(count="all"))
    await city.api("PUT", "agents/south", {"url": (await city.add("south")).url})
    await city.binds("north", "south")
    await north.stop()
    await city.binds("south")


@pytest.mark.parametrize("intent", [{"latency": "90ms", "throughput": "20Mbit/s"}, {"throughput": "20Mbit/s"}])
async def test_a_refused_change_never_lets_go_of_what_the_system_holds(city, operator, intent):
    await city.add("north")
    await city.serve(infrastructure=mobile(operator, bandwidth="50Mbit/s", delay="10ms") | TRUNK)
    await city.apply(sth=sth({"latency": "90ms", "throughput": "2Mbit/s"}))
    [held] = city.gateway.node.keeper
    assert held.record.service == "trunk"
    operator.starts_as = "UNAVAILABLE"
    with pytest.raises(Declined, match="INTENT_REFUSED"):
        await city.apply(sth=sth(intent))
    assert operator.calls
    assert list(city.gateway.node.keeper) == [held]


async def test_a_service_that_has_room_for_one_slice_passes_from_the_old_to_the_new(city, operator):
    await city.add("north")
    await city.serve(infrastructure=mobile(operator))
    await city.apply(sth=sth({"latency": "90ms"}))
    applied = await city.apply(sth=sth({"latency": "90ms", "priority": 5}))
    assert applied["plan"]["slices"]["sth.urllc-5"]["service"] == "mobile"
    assert len(operator.held) == len(stored(city.gateway)) == 1

"""The drivers for operators, through a node, against mocks."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from tests.calls.harness import state, until
from tests.infrastructure.showing import problems, standings, stands, using, view
from tests.peers import operator as mock
from tests.peers import published
from tests.peers.operator import PUBLIC_URL

FLOW = {"device": {"address": "10.45.0.2"}, "server": "198.51.100.7", "device_ports": "21000-21999"}
AREA = {"latitude": 45.75, "longitude": 4, "radius": 800}
SETTINGS = {
    "camara-qod": {**FLOW, "qos_profile": "QOS_E"},
    "camara-slice": {"area": AREA, "devices": [{"phone": "+123456789"}, {"address": "2001:db8::1"}], "delay": "10ms"},
    "nef": {**FLOW, "af_id": "sova/1", "qos_reference": "urgent", "snssai": {"sst": 2, "sd": "00000a"}, "dnn": "ems"},
}
FILES = {"camara-qod": [mock.QOD], "camara-slice": [mock.BOOKING, mock.ASSIGNMENT], "nef": [mock.NEF]}
every_driver = pytest.mark.parametrize("driver", SETTINGS)
qod, booking, nef = (pytest.mark.parametrize("driver", [it]) for it in SETTINGS)
findable = pytest.mark.parametrize(
    ("driver", "creation"), [("camara-qod", "createSession"), ("nef", "CreateASSessionWithQoSSubscription")]
)


@pytest.fixture
async def operator(driver, sova):
    operator = await mock.Operator(*FILES[driver]).start()
    yield operator
    await sova.stop()
    await operator.close()
    assert operator.faults == []


@pytest.fixture
def serve(sova, agent, operator, driver):
    def serve(*, public_url=None, asks=None, **settings):
        service = {"driver": driver, **SETTINGS[driver], **operator.settings(), **settings}
        return sova.serve(agent, config=using(service, public_url=public_url, bandwidth=asks))

    return serve


async def crash(sova, operator):
    """Nothing that the node does while it stops reaches the operator or stays in the store."""
    await operator.stop()
    await sova.crash()
    await operator.start()


def stored(sova):
    with closing(sqlite3.connect(sova.home.store)) as store:
        return [value for (value,) in store.execute("SELECT value FROM facts WHERE name LIKE 'reservation/%'")]


if published.FOLDER:

    def test_the_mock_notices_what_breaks_the_api():
        session = {"applicationServer": {}, "qosProfile": "QOS_E", "sinkCredential": {"credentialType": "ACCESSTOKEN"}}
        found = " ".join(published.breaches(session, mock.QOD, "components", "schemas", "CreateSession"))
        assert all(it in found for it in ("applicationServer", "'duration'", "'accessToken'"))


@every_driver
async def test_it_is_held_from_start_to_stop_and_no_secret_or_address_shows(sova, serve, operator, hurry):
    await serve()
    await stands(sova, "granted")
    assert (len(operator.held), operator.issued) == (1, 1)
    [sealed] = stored(sova)
    for secret in (mock.CLIENT_SECRET, operator.address, "10.45.0.2", "+123456789"):
        assert secret not in json.dumps(view(sova))
        assert secret.encode() not in bytes.fromhex(sealed)
    await sova.stop()
    assert (operator.held, stored(sova)) == ({}, [])


@every_driver
async def test_after_a_crash_it_is_taken_up_again_or_released_if_it_has_left_the_config(
    sova, serve, operator, agent, hurry
):
    await serve()
    await stands(sova, "granted")
    before = set(operator.held)
    await crash(sova, operator)
    await serve(summary="Only its description has changed")
    await stands(sova, "granted")
    assert set(operator.held) == before
    await crash(sova, operator)
    await sova.serve(agent)
    await until(lambda: not operator.held and not stored(sova))


@findable
@pytest.mark.parametrize("public_url", [None, PUBLIC_URL])
async def test_what_was_made_is_found_when_a_crash_follows_a_lost_answer(
    sova, serve, operator, agent, creation, public_url
):
    operator.loses.add(creation)
    await serve(public_url=public_url)
    assert (len(operator.held), standings(sova)) == (1, ["degraded"])
    await crash(sova, operator)
    await sova.serve(agent)
    await until(lambda: not operator.held and not stored(sova))


@findable
async def test_a_lost_answer_makes_no_second_reservation(sova, serve, operator, creation, hurry):
    operator.loses.add(creation)
    await serve()
    await stands(sova, "granted")
    assert operator.calls.count(creation) == 1


@every_driver
async def test_an_operator_that_is_down_degrades_the_slice_while_calls_go_on(
    sova, serve, operator, agent, alice, hurry, caplog
):
    await operator.stop()
    await serve()
    assert "cannot be reached" in problems(sova)
    assert b'sova_slice_degraded{slice="hers"} 1.0' in sova.node.site.telemetry.metrics.render()
    assert state((await alice.completed(agent))[0]) == "completed"
    await operator.start()
    await stands(sova, "granted")
    assert (problems(sova), caplog.text.count("is degraded")) == ("", 1)


@every_driver
async def test_polling_notices_that_it_has_gone_and_it_is_asked_for_again(sova, serve, operator, hurry):
    await serve()
    await stands(sova, "granted")
    operator.held.clear()
    await until(lambda: operator.held)
    await stands(sova, "granted")


@qod
async def test_a_token_is_renewed_once_when_refused_and_ahead_of_its_expiry(sova, serve, operator):
    await serve()
    [reservation] = sova.node.keeper
    operator.tokens.clear()
    operator.token_life = 1
    await reservation.refresh()
    assert operator.issued == 2
    await asyncio.sleep(0.5)
    await reservation.refresh()
    assert (operator.issued, operator.calls.count("getSession")) == (3, 2)


@qod
async def test_a_wrong_secret_is_told_and_a_new_one_keeps_the_session(sova, serve, operator):
    await serve()
    before = set(operator.held)
    await serve(oauth=operator.settings()["oauth"] | {"client_secret": "wrong"})
    assert "refused a token (invalid_client)" in problems(sova)
    await serve()
    assert (standings(sova), set(operator.held)) == (["granted"], before)


@qod
async def test_a_session_that_is_somebody_elses_is_left_alone(sova, serve, operator, hurry):
    await serve()
    theirs = dict(operator.held)
    await sova.stop()
    operator.held |= theirs
    await serve()
    await until(lambda: operator.calls.count("createSession") > 3)
    assert problems(sova) == "net: the operator answered a POST with status 409 (CONFLICT)"
    await sova.stop()
    assert operator.held == theirs


@qod
async def test_a_reload_replaces_the_session_when_its_terms_change(sova, serve, operator):
    await serve()
    await serve(qos_profile="QOS_L")
    assert (operator.only["qosProfile"], standings(sova)) == ("QOS_L", ["granted"])


@qod
async def test_a_session_is_extended_and_replaced_once_it_is_at_its_longest(sova, serve, operator, hurry):
    operator.max_duration = 2
    await serve(duration="1s")
    first = operator.only
    await until(lambda: operator.calls.count("createSession") == 2)
    assert (first["duration"], operator.calls.count("extendQosSessionDuration")) == (2, 2)
    assert operator.only is not first


@qod
async def test_requested_is_not_granted_and_turns_degraded(sova, serve, operator, hurry):
    operator.starts_as = "REQUESTED"
    await serve()
    await until(lambda: "not granted" in problems(sova))
    operator.set_status(operator.only, "AVAILABLE")
    await stands(sova, "granted")


@qod
async def test_a_callback_tells_of_an_ending_and_needs_the_secret(sova, serve, operator, session):
    await serve(public_url=PUBLIC_URL)
    first = operator.only
    url, secret = sova.url + first["sink"].removeprefix(PUBLIC_URL), first["sinkCredential"]["accessToken"]
    for shown, body, status in (("", "{}", 401), ("é", "{}", 401), (secret, "{", 400), (secret, " " * 70_000, 413)):
        async with session.post(url, data=body, headers={"Authorization": f"Bearer {shown}"}) as response:
            assert response.status == status
    await operator.announce(sova.url, "UNAVAILABLE")
    await until(lambda: problems(sova) == "net: the network has ended the session")
    await stands(sova, "granted")
    assert operator.only is not first


@qod
async def test_the_slices_connections_leave_from_its_ports(sova, serve, operator, agent, alice, bob):
    await serve(sova_is="device")
    assert operator.only["devicePorts"] == {"ranges": [{"from": 21000, "to": 21999}]}

    def peers():
        return {it.transport.get_extra_info("peername")[1] for it in agent._server.connections if it.transport}

    await bob.working(agent)
    assert not [it for it in peers() if 21000 <= it <= 21999]
    await alice.working(agent)
    assert len([it for it in peers() if 21000 <= it <= 21999]) == 1


@booking
async def test_a_booking_follows_the_slices_bandwidth_and_waits_for_its_devices(sova, serve, operator, hurry):
    operator.assigns = "PENDING"
    await serve(asks="1.5Mbit/s", public_url=PUBLIC_URL)
    assert operator.only["sliceQosProfile"]["upStreamRatePerDevice"] == {"value": 2, "unit": "Mbps"}
    await until(lambda: "no place in it yet" in problems(sova))
    operator.assigns = "FAILURE"
    await until(lambda: "refuses a device" in problems(sova))
    operator.assigns = "SUCCESS"
    await serve(asks="800kbit/s", public_url=PUBLIC_URL)
    await stands(sova, "granted")
    assert operator.only["sliceQosProfile"]["downStreamRatePerDevice"] == {"value": 800, "unit": "kbps"}
    assert len(operator.devices[operator.only["sliceId"]]) == 2


@booking
async def test_a_booking_whose_answer_was_lost_is_released_when_its_callback_comes(sova, serve, operator, hurry):
    operator.loses.add("createSlice")
    await serve(public_url=PUBLIC_URL)
    await stands(sova, "granted")
    lost, kept = operator.held.values()
    for it in (kept, lost):
        await operator.confirm(sova.url, it)
    await until(lambda: len(operator.held) == 1)
    assert (operator.only, operator.calls.count("deleteSlice")) == (kept, 1)


@booking
async def test_a_booking_is_followed_by_the_next(sova, serve, operator, hurry):
    await serve(duration="1s")
    await until(lambda: operator.calls.count("createSlice") > 1)
    assert len(operator.held) <= 1


@nef
async def test_a_subscription_follows_the_networks_reports(sova, serve, operator, hurry):
    await serve(public_url=PUBLIC_URL, server_ports=443)
    first = operator.only
    assert first["flowInfo"][0]["flowDescriptions"] == [
        "permit out 6 from 198.51.100.7 443 to 10.45.0.2 21000-21999",
        "permit in 6 from 10.45.0.2 21000-21999 to 198.51.100.7 443",
    ]
    assert standings(sova) == ["requested"]
    await operator.report(sova.url, "SESSION_TERMINATION", "https://nef.invalid/subscriptions/an-earlier-one")
    for event, standing in (("SUCCESSFUL_RESOURCES_ALLOCATION", "granted"), ("QOS_NOT_GUARANTEED", "degraded")):
        await operator.report(sova.url, event)
        await stands(sova, standing)
    assert operator.only is first
    await operator.report(sova.url, "FAILED_RESOURCES_ALLOCATION")
    await stands(sova, "requested")
    assert operator.only is not first

"""Credentials and addresses stay on their own side, and Sova dials only where it may."""

import json

import pytest

from sova.net.egress import EgressSettings
from tests.operations.calls import ALICE, KEY, eventually, state
from tests.operations.mocks import CARD

TOKEN = "the-upstream-token"
AUTH = {"bearer": TOKEN, "headers": {"X-Key": TOKEN}}
LOOPBACK = {"allow": ["127.0.0.1"]}


def shown_token(agent):
    return {TOKEN in str(seen.headers) for seen in agent.seen}


NOT_PUBLIC = """
    0.0.0.0 127.0.0.1 127.255.0.9 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.169.254 168.63.129.16
    192.0.0.192 192.0.2.1 192.88.99.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 127.1 2130706433 0x7f.1
    :: ::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1
    ::ffff:127.0.0.1 ::ffff:0:a00:1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::1 2001::a00:1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_classified_so(address):
    assert not EgressSettings().permits(address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "100.128.0.1", "2606:4700::1111", "::ffff:8.8.8.8"])
def test_a_public_address_is_classified_so(address):
    assert EgressSettings().permits(address)


def test_allow_opens_its_ranges_and_no_more():
    egress = EgressSettings.read({"allow": ["10.2.0.0/16", "fd00::/64"]})
    assert all(map(egress.permits, ["10.2.255.1", "::ffff:10.2.0.1", "fd00::1"]))
    assert not any(map(egress.permits, ["10.3.0.1", "fd00:0:0:1::1", "127.0.0.1"]))


async def test_each_agent_gets_its_own_credentials_and_never_the_callers(serve, mocks):
    keyed, plain = mocks(), mocks()
    async with serve(agents={"keyed": {"url": keyed.url, "auth": AUTH}, "plain": plain.url}, callers=ALICE) as door:
        for name in ("keyed", "plain"):
            assert state(await door.send(name, KEY, {"cookie": KEY, "x-key": KEY})) == "COMPLETED"
            assert await door.grpc_send(name, KEY, {"x-key": KEY}) == "OK"
        assert TOKEN not in (await door.get("/api/agents", door.admin)).text
    assert {(it.headers["Authorization"], it.headers["X-Key"]) for it in keyed.seen} == {(f"Bearer {TOKEN}", TOKEN)}
    assert shown_token(plain) == {False}
    assert not [seen for seen in keyed.seen + plain.seen if KEY in str(seen.headers)]


async def test_another_port_that_the_card_names_on_its_own_host_is_trusted(serve, mocks):
    given, other = mocks(), mocks()
    given.advertise(other.at("agent.test"))
    async with serve(agents={"a": {"url": given.at("agent.test"), "auth": AUTH}}) as door:
        assert state(await door.send("a", door.admin)) == "COMPLETED"
    assert shown_token(other) == {True}


def lead_on(given, other, way):
    if way == "card":
        given.advertise(other.at("other.test"))
    elif way == "redirect to another port":
        given.redirects["POST"] = other.at("agent.test")
    else:
        given.redirects["GET" if way == "redirected card" else "POST"] = other.at("other.test")
        other.card = given.card


@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize("way", ["card", "redirect", "redirect to another port", "redirected card"])
async def test_any_other_address_passes_the_egress_policy_and_gets_no_credential(serve, mocks, way, allowed):
    given, other = mocks(), mocks()
    lead_on(given, other, way)
    agents = {"a": {"url": given.at("agent.test"), "auth": AUTH}}
    async with serve(agents=agents, egress=LOOPBACK if allowed else {}) as door:
        answer = await door.send("a", door.admin)
    assert shown_token(other) == ({False} if allowed else set())
    if allowed:
        assert state(answer) == "COMPLETED"
    elif way != "card":  # There Sova falls back on the URL that it was given.
        assert "egress.allow" in answer.text


@pytest.mark.parametrize("allowed", [False, True])
async def test_a_grpc_address_on_another_host_passes_the_egress_policy(serve, mock, stock, allowed):
    mock.advertise(f"other.test:{stock.port + 1}", "GRPC")
    async with serve(agents={"a": mock.at("agent.test")}, egress=LOOPBACK if allowed else {}) as door:
        answer = await door.send("a")
    assert ("TASK_STATE_COMPLETED" if allowed else "egress.allow") in answer.text


@pytest.mark.parametrize("host", ["127.0.0.1", "hook.test"])
async def test_a_webhook_is_not_trusted_even_at_the_agents_own_address(serve, mock, host):
    async with serve(agents={"a": mock.at(host)}) as door:
        answer = await door.send("a", taskPushNotificationConfig={"url": mock.at(host) + "/hook"})
    assert (answer.status_code, mock.posts) == (400, [])
    assert "egress.allow" in answer.text


async def test_a_webhook_is_judged_again_each_time_it_is_dialled(serve, mocks):
    agent, hook = mocks(), mocks()
    hook.down = True
    async with serve(agents={"a": agent.url}, egress=LOOPBACK) as door:
        await door.send("a", taskPushNotificationConfig={"url": hook.at("hook.test") + "/hook"})
        await eventually(lambda: hook.posts)
    async with serve(agents={"a": agent.url}) as door:
        hook.down = False
        metrics = door.node.site.telemetry.metrics
        await eventually(lambda: b"sova_pushes_total{" in metrics.render())
        assert b'outcome="delivered"' not in metrics.render()


async def test_stored_credentials_are_sealed_and_work_after_a_restart(serve, mocks):
    agent, hook = mocks(), mocks()
    hook.down = True
    webhook = {
        "url": hook.url + "/hook",
        "token": "the-webhook-token",
        "authentication": {"scheme": "Bearer", "credentials": "the-webhook-password"},
    }
    async with serve(egress=LOOPBACK) as door:
        await door.request("PUT", "/api/agents/a", door.admin, json={"url": agent.url, "auth": AUTH})
        await door.send("a", door.admin, text="a payload", taskPushNotificationConfig=webhook)
        assert b"a payload" in door.stored()
        assert not [secret for secret in (TOKEN.encode(), b"the-webhook") if secret in door.stored()]
    hook.seen.clear()
    async with serve(egress=LOOPBACK) as door:
        assert state(await door.send("a", door.admin)) == "COMPLETED"
        [delivery, *_] = await eventually(lambda: hook.posts)
    assert shown_token(agent) == {True}
    assert delivery.headers["Authorization"] == "Bearer the-webhook-password"


def urls(card):
    interfaces = card["supportedInterfaces"] + card.get("additionalInterfaces", [])
    return {it["url"] for it in interfaces} | ({card["url"]} if "url" in card else set())


@pytest.mark.parametrize("version", ["", "1.0"])
async def test_a_card_is_built_from_the_public_url_alone(serve, mock, version):
    mock.card |= {
        "url": mock.url,
        "description": f"See {mock.url}/help",
        "documentationUrl": f"{mock.url}/docs",
        "provider": {"organization": "Us", "url": mock.url},
        "custom": {"home": mock.url},
    }
    async with serve(mock.url, public_url="https://sova.test/prefix/") as door:
        headers = {"a2a-version": version, "host": "forged.test", "x-forwarded-host": "forged.test"}
        answer = await door.get(f"/agents/mock{CARD}", door.admin, headers)
    schemes = ["https"] if version.startswith("0.") else ["https", "wss"]
    assert urls(answer.json()) == {f"{it}://sova.test/prefix/agents/mock" for it in schemes}
    assert "127.0.0.1" not in answer.text


async def test_no_error_names_the_agents_address(serve, mock):
    async with serve(mock.url) as door:
        mock.shutdown()
        mock.server_close()
        answers = [await door.send("mock"), await door.get("/api/agents")]
    assert answers[0].status_code == 503
    assert not [answer for answer in answers if f":{mock.server_port}" in answer.text]


async def test_sova_behind_sova(serve, stock):
    async with serve(data="inner", agents={"echo": stock.url}, callers=ALICE) as inner:
        behind = {"url": f"{inner.url}/agents/echo", "auth": {"bearer": KEY}}
        async with serve(data="outer", agents={"far": behind}) as outer:
            card = (await outer.get(f"/agents/far{CARD}", outer.admin)).json()
            extended = (await outer.get("/agents/far/extendedAgentCard", outer.admin)).json()
            assert state(await outer.send("far", outer.admin)) == "COMPLETED"
            far = f"{outer.url}/agents/far"
            assert urls(card) == urls(extended) == {far, far.replace("http", "ws"), str(outer.node.site.grpc)}
        hidden = (inner.url, str(inner.node.site.grpc), stock.url, stock.grpc_address)
        assert not [address for address in hidden if address in json.dumps([card, extended])]

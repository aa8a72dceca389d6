"""What an agent is told of its caller, and what it can do with that. PyJWT checks Sova's tokens."""

import asyncio
import time
from urllib.parse import parse_qsl

import jwt
import pytest
from aiohttp import web

from tests.calls.harness import KEYS, Refused, failure, state
from tests.peers.scripted import Server


def bearing(caller, token, agent):
    return caller.but({"Authorization": f"Bearer {token}"}, agent=agent)


def token_of(turn):
    return turn.headers["Sova-Identity"]


@pytest.fixture
def verified(sova, session):
    async def claims(token, audience):
        async with session.get(f"{sova.url}/.well-known/jwks.json") as response:
            keys = jwt.PyJWKSet.from_dict(await response.json())
        return jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], ["ES256"], audience=audience)

    return claims


@pytest.fixture
def post(sova, session):
    async def request(token, path, **body):
        headers = {"Authorization": f"Bearer {token or sova.home.admin_key.read_text().strip()}"}
        async with session.post(f"{sova.url}/api/{path}", headers=headers, json=body) as response:
            return await response.json() if response.status == 201 else response.status

    return request


@pytest.fixture
async def second(new_agent):
    return await new_agent()


@pytest.fixture
def serve(sova, agent, second):
    """Alice calls "agent", which may call "second" and "hidden". She may not call "hidden", nor it "other"."""

    async def serving(*, callers=None, settings=None, **config):
        alice = {"key": KEYS["alice"], "slice": "hers", "allow": ["agent", "second", "other"]}
        others = {"second": {"url": second.url, "may_call": ["*"]}, "hidden": second.url, "other": second.url}
        callers = {"alice": alice} if callers is None else callers
        config |= {"agents": others, "callers": callers, "slices": {"hers": {}}}
        await sova.serve(agent, config=config, **{"may_call": ["agent", "second", "hidden"], **(settings or {})})

    return serving


async def test_an_agent_is_told_who_calls_and_for_whom_and_nobody_can_forge_that(sova, agent, alice, bob, verified):
    await sova.serve(agent)
    _, hers = await alice.but({"Sova-On-Behalf-Of": "carol", "Sova-Identity": "forged"}).completed(agent)
    _, his = await bob.completed(agent)
    claims = await verified(token_of(hers), "agent")
    assert (claims["sub"], claims["on_behalf_of"], claims["exp"] - claims["iat"]) == ("key/alice", "carol", 600)
    assert (await verified(token_of(his), "agent"))["sub"] == "key/bob"
    with pytest.raises(Refused, match=r"FORBIDDEN.*may_call"):
        await bearing(alice, token_of(hers), "agent").send()


async def test_an_agent_can_be_kept_from_knowing(sova, agent, alice):
    await sova.serve(agent, auth={"identity": False})
    assert "Sova-Identity" not in (await alice.completed(agent))[1].headers


async def test_calling_onward_keeps_the_chain_the_slice_and_only_the_rights_of_both(
    sova, serve, agent, second, alice, verified
):
    await serve()
    parent, turn = await alice.working(agent)
    onward = bearing(alice, token_of(turn), "second")
    _, next_turn = await onward.working(second)
    claims = await verified(token_of(next_turn), "second")
    assert (claims["sub"], claims["act"]) == ("key/alice", {"sub": "agent"})
    assert sova.node.site.slices["hers"].busy == 2
    for token in (token_of(turn), token_of(next_turn)):  # "second" may call anything, but not through this chain.
        for closed in ("hidden", "other"):
            with pytest.raises(Refused, match="NOT_FOUND"):
                await bearing(alice, token, closed).send()
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await bearing(alice, token_of(turn), "agent").get(parent)


async def test_a_loop_stops_at_the_hop_limit(serve, agent, alice):
    await serve(grants={"max_hops": 2})
    caller = alice
    for _ in range(3):
        caller = bearing(alice, token_of((await caller.working(agent))[1]), "agent")
    with pytest.raises(Refused, match=r"FORBIDDEN.*agent > agent > agent"):
        await caller.send()


async def test_the_deadline_is_inherited(serve, agent, second, alice):
    await serve(settings={"timeouts": {"task": "1s"}})
    _, turn = await alice.working(agent)
    sending = bearing(alice, token_of(turn), "second").send()
    (await second.receive()).accept()
    assert failure(await sending) == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize("end", ["task", "time", "caller", "key", "may_call"])
async def test_a_token_outlasts_a_restart_and_a_rotation_but_ends(sova, serve, agent, second, alice, post, end):
    await serve()
    task, turn = await alice.paused(agent)
    await sova.restart()
    await post(None, "signing-keys")
    await serve(settings={"may_call": ["*"]})
    onward = bearing(alice, token_of(turn), "second")
    assert state((await onward.completed(second))[0]) == "completed"
    match end:
        case "task":
            await alice.cancel(task)
        case "time":
            sova.node.exchange.depot.attester.clock = lambda: time.time() + 601
        case "caller":
            await serve(callers={"bob": {"key": KEYS["bob"]}})
        case "key":
            await post(None, "signing-keys", revoke=True)
        case "may_call":
            await serve(settings={"may_call": ["agent", "hidden"]})
    with pytest.raises(Refused, match="UNAUTHENTICATED"):
        await onward.send()


async def test_a_message_that_was_queued_at_a_crash_still_says_whose_it_is(sova, agent, alice, bob, verified):
    await sova.serve(agent, concurrency=1)
    _, first = await bob.working(agent)
    await alice.send(wait=False)
    await sova.restart()
    first.complete()
    assert (await verified(token_of(await agent.receive()), "agent"))["sub"] == "key/alice"


async def test_a_grant_narrows_declares_a_purpose_and_never_manages(serve, agent, second, alice, post, verified):
    await serve(rules={"care": {"deny": "purpose != 'care' && agent.name == 'second'"}})
    token = (await post(KEYS["alice"], "grants", allow=["second", "hidden"], purpose="care"))["token"]
    _, turn = await bearing(alice, token, "second").completed(second)
    assert (await verified(token_of(turn), "second"))["purpose"] == "care"
    wider = await post(token, "grants", allow=["*"], ttl="1d")
    assert jwt.decode(wider["token"], options={"verify_signature": False})["exp"] <= time.time() + 600
    for closed in ("agent", "hidden"):
        with pytest.raises(Refused, match="NOT_FOUND"):
            await bearing(alice, wider["token"], closed).send()
    assert await post(token, "grants", purpose="fun") == 403
    assert await post((await post(None, "grants"))["token"], "keys", caller="mallory") == 403


async def test_a_grant_is_tied_only_to_ones_own_task_and_is_renewed_only_while_that_lasts(serve, agent, alice, post):
    await serve()
    task, turn = await alice.working(agent)
    assert await post(None, "grants", task=task["id"]) == 404
    tied = (await post(KEYS["alice"], "grants", task=task["id"]))["token"]
    renewed = (await post(tied, "grants"))["token"]
    turn.complete()
    await alice.sees(task, "completed")
    assert await post(renewed, "grants") == 401


@pytest.mark.parametrize("holder", ["agent", "script"])
async def test_a_task_that_stays_paused_does_not_keep_a_token_for_ever(sova, serve, agent, alice, post, holder):
    await serve(grants={"ttl": "1d"}, settings={"timeouts": {"task": "1d"}})
    task, turn = await alice.paused(agent)
    token = token_of(turn) if holder == "agent" else (await post(KEYS["alice"], "grants", task=task["id"]))["token"]
    attester = sova.node.exchange.depot.attester
    attester.clock = lambda: time.time() + 20 * 3600
    renewed = (await post(token, "grants"))["token"]
    attester.clock = lambda: time.time() + 25 * 3600
    assert await post(renewed, "grants") == 401


async def test_a_peers_grant_gains_nothing_from_a_wider_key_in_its_name(serve, alice, post):
    await serve()
    peer = (await post(None, "keys", caller="partner", standing="peer"))["key"]
    await post(None, "keys", caller="partner")
    with pytest.raises(Refused, match="NOT_FOUND"):
        await bearing(alice, (await post(peer, "grants"))["token"], "agent").tasks()


async def test_a_grant_names_no_other_user_and_has_bounded_lists(serve, alice, post):
    await serve()
    holder = bearing(alice, (await post(KEYS["alice"], "grants"))["token"], "agent")
    with pytest.raises(Refused, match=r"FORBIDDEN.*On-Behalf-Of"):
        await holder.but({"Sova-On-Behalf-Of": "carol"}).tasks()
    assert await post(KEYS["alice"], "grants", allow=["a" * 100 + "/" + "b" * 200] * 32) == 400


async def test_an_agent_is_told_of_a_new_public_url_at_once(sova, agent, alice, verified):
    for url in ("https://one.test", "https://two.test"):
        await sova.serve(agent, config={"public_url": url})
        assert (await verified(token_of((await alice.completed(agent))[1]), "agent"))["iss"] == url


class TokenServer(Server):
    def __init__(self):
        super().__init__()
        self.forms = []

    async def _handle(self, request):
        form = dict(parse_qsl(await request.text()))
        self.forms.append(form)
        whose = (
            jwt.decode(form["subject_token"], options={"verify_signature": False})["sub"]
            if "subject_token" in form
            else "sova"
        )
        return web.json_response(
            {"access_token": f"{whose}-{len(self.forms)}", "token_type": "Bearer", "expires_in": 3600}
        )


@pytest.fixture
async def tokens():
    server = await TokenServer().start()
    yield server
    await server.close()


async def test_client_credentials_are_fetched_once_and_again_when_refused(sova, agent, alice, bob, tokens):
    await sova.serve(
        agent, auth={"oauth": {"token_url": tokens.url, "client_id": "a", "client_secret": "b", "scope": "s"}}
    )
    assert {(await it.completed(agent))[1].headers["Authorization"] for it in (alice, bob)} == {"Bearer sova-1"}
    assert tokens.forms == [{"grant_type": "client_credentials", "scope": "s"}]
    sending = alice.send()
    (await agent.receive()).http(401)
    again = await agent.receive()
    again.complete()
    assert (again.headers["Authorization"], state(await sending)) == ("Bearer sova-2", "completed")


async def test_with_token_exchange_each_caller_has_its_own_token(sova, agent, alice, bob, tokens, verified):
    oauth = {"token_url": tokens.url, "client_id": "a", "client_secret": "b", "exchange": True}
    await sova.serve(agent, auth={"oauth": oauth}, may_call=["*"])
    sendings = [it.send(name) for it, name in [(alice, "alice"), (bob, "bob")] * 2]
    for _ in sendings:
        turn = await agent.receive()
        assert turn.headers["Authorization"].startswith(f"Bearer key/{turn.text}-")
        turn.complete()
    await asyncio.gather(*sendings)
    exchanged = [it for it in tokens.forms if it["grant_type"].endswith(":token-exchange")]
    assert len(exchanged) == 2
    assert "sova" not in await verified(exchanged[0]["subject_token"], "agent")  # It cannot be used to call onward.

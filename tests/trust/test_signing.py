"""The cards and badges that Sova signs."""

import jwt
import pytest
from a2a.client.card_resolver import A2ACardResolver, parse_agent_card
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier

from tests.operations.calls import KEY, bearer, state
from tests.trust.parties import CARD, SKILL

CARD_PATH, BADGES = "/agents/weather/.well-known/agent-card.json", "/agents/weather/.well-known/vcs.json"
SHAPES = ({}, {"A2A-Version": "1.0"})
AWKWARD = CARD | {
    "description": "",
    "rating": 4.5,
    "capabilities": {"extensions": [{"uri": "urn:x", "params": {"n": 2**53 + 1, "e": "", "f": 1e-7, "z": None}}]},
    "skills": [SKILL | {"tags": [], "inputSchema": {"type": "object"}, "examples": ["x" * 1000] * 100}],
}


async def verifier(sova):
    keys = jwt.PyJWKSet.from_dict((await sova.get("/.well-known/jwks.json")).json())
    known = {it.key_id: it for it in keys.keys}
    return create_signature_verifier(lambda kid, _: known.get(kid) or keys.keys[0], ["ES256"])


def rotate(sova, **body):
    return sova.request("POST", "/api/signing-keys", sova.admin, json=body)


async def badge_of(sova):
    return (await sova.get(BADGES, KEY)).json()["vcs"][0]["value"]


@pytest.mark.parametrize("card", [CARD, AWKWARD], ids=["plain", "awkward"])
async def test_the_sdk_verifies_both_shapes_of_a_served_card(start, acme, card):
    async with start() as sova:
        await sova.put("weather", card | {"signatures": acme.signed(CARD)["signatures"]})
        verify, resolver = await verifier(sova), A2ACardResolver(sova.http, f"{sova.url}/agents/weather")
        for shape in SHAPES:
            options = {"headers": bearer(KEY) | shape}
            served = await resolver.get_agent_card(http_kwargs=options, signature_verifier=verify)
            assert {jwt.get_unverified_header(f"{it.protected}..")["kid"] for it in served.signatures} == {
                sova.node.site.signer.key_id
            }
            served.supported_interfaces[0].url = "http://elsewhere.invalid"
            with pytest.raises(InvalidSignaturesError):
                verify(served)


async def test_a_card_is_signed_once_for_each_key(start):
    async with start(trust={"rotate": "90d"}) as sova:
        await sova.put("weather", CARD)
        first, badge = await sova.get(CARD_PATH, KEY), await badge_of(sova)
        assert (await sova.get(CARD_PATH, KEY, {"If-None-Match": first.headers["etag"]})).status_code == 304
        assert await badge_of(sova) == badge
        await rotate(sova, revoke=True)
        verify = await verifier(sova)
        verify(parse_agent_card((await sova.get(CARD_PATH, KEY)).json()))
        with pytest.raises(InvalidSignaturesError):
            verify(parse_agent_card(first.json()))
        key_id = sova.node.site.signer.key_id
        assert jwt.get_unverified_header(await badge_of(sova))["kid"] == key_id
        await sova.later(89 * 86400)
        assert sova.node.site.signer.key_id == key_id
        await sova.later(86400)
        assert sova.node.site.signer.key_id != key_id


async def test_sova_signs_no_address_and_no_claim_that_another_chose(start):
    async with start() as sova:
        await sova.put("weather", CARD | {"sub": "ops", "aud": "bank"})
        assert "signatures" not in (await sova.get(CARD_PATH, KEY, {"Host": "other.example"})).json()
        assert "set `public_url`" in (await sova.get(BADGES, KEY, {"Host": "other.example"})).text
        served = (await sova.get(CARD_PATH, KEY)).json()
        await sova.reload(roots={"own": (await sova.get("/.well-known/jwks.json")).json()})
        assert await sova.judged(served, "copy") == (
            "accepted",
            "the card's signature fits, but does not cover its unknown fields",
        )


async def test_another_sova_verifies_a_card_and_follows_a_new_key(start, mock):
    mock.card["skills"] = [SKILL | {"inputSchema": {"type": "object"}}]
    async with start(agents={"weather": mock.url}) as hotel:
        agents = {"partner": {"url": f"{hotel.url}/agents/weather", "auth": {"bearer": KEY}, "verify": True}}
        roots = {"hotel": {"jwks": f"{hotel.url}/.well-known/jwks.json"}}
        async with start(data="other", agents=agents, trust={"roots": roots}) as sova:
            await sova.probe("partner")
            assert await sova.level("partner") == "verified"
            assert state(await sova.send("partner", KEY)) == "COMPLETED"
            await rotate(hotel, revoke=True)
            await sova.later(6)
            await sova.probe("partner")
            assert await sova.level("partner") == "verified"


async def test_another_sova_verifies_a_badge_until_the_agent_is_changed_held_or_removed(start):
    async with start() as hotel:
        roots = {"hotel": {"jwks": f"{hotel.url}/.well-known/jwks.json"}}
        async with start(data="other", trust={"roots": roots}, egress={}) as sova:

            async def hold_and_release():
                await hotel.request("POST", "/api/trust/weather/reject", hotel.admin)
                assert (await hotel.get(BADGES, KEY)).status_code == 404
                await hotel.accept("weather")

            changes = (
                hold_and_release,
                lambda: hotel.put("weather", CARD | {"version": "2"}),
                lambda: hotel.remove("weather"),
            )
            for change in changes:
                await hotel.put("weather", CARD, review=True)
                card, badge = (await hotel.get(CARD_PATH, KEY)).json(), await badge_of(hotel)
                del card["signatures"]
                assert await sova.judged(card, badges=[badge]) == ("verified", "")
                await rotate(hotel)
                await hotel.put("weather", CARD, review=True)
                await sova.reload(roots=roots)
                assert await sova.level("weather") == "verified"
                await change()
                await sova.reload(roots=roots)
                assert (await sova.case("weather"))["problems"] == ["a badge has been revoked by its issuer"]


async def test_a_badge_is_fetched_with_the_agents_key_and_lasts_thirty_days(start):
    async with start() as hotel:
        await hotel.put("weather", CARD | {"rating": 5})  # Only a badge covers that field.
        assert (await hotel.get(BADGES)).status_code == 401
        roots = {"hotel": {"jwks": f"{hotel.url}/.well-known/jwks.json"}}
        async with start(data="other", trust={"roots": roots}) as sova:
            settings = {"url": f"{hotel.url}/agents/weather", "auth": {"bearer": KEY}}
            assert (await sova.judged(None, badges=[hotel.url + BADGES], **settings))[0] == "verified"
            card = (await hotel.get(CARD_PATH, KEY)).json()
            await sova.judged(card, badges=[await badge_of(hotel)])
            await sova.later(30 * 86400)
            assert "a badge has expired" in (await sova.case("weather"))["problems"]

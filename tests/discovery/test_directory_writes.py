"""Registering through each API, which is always the registration of an outside agent."""

import json

import pytest
from joserfc import jws
from joserfc.jwk import ECKey

from sova.discovery.directories import proofs
from sova.discovery.directories.registering import patched
from tests.directory.desk import KEY, LOOPBACK, NOWHERE, THING, WEATHER
from tests.peers.directories import LAB, OTHER, REGISTRANTS, accept, discreet, held

REGISTRATION = {"base": NOWHERE, "protocols": ["a2a"], "capabilities": [{"name": "sum", "type": "tool"}]}
METADATA = {"id": "urn:x:1", "name": "Sum", "endpoint": NOWHERE, "operations": [{"name": "sum", "inputs": {}}]}
SERVICE = {
    "apiName": "sum",
    "aefProfiles": [{"aefId": "a", "domainName": "backend.invalid", "versions": [{"apiVersion": "v1"}]}],
}


@pytest.mark.parametrize(
    ("via", "method", "path", "body", "listing"),
    [
        ("agent-directory", "POST", "/ad/r?agent=sum", REGISTRATION, "/ad/l"),
        ("wot-directory", "PUT", "/wot/things/urn:x:1", THING | {"id": "urn:x:1"}, "/wot/things"),
        ("aidip", "POST", "/aidip/agents", METADATA, "/ard/agents"),
        ("capif", "POST", "/capif/published-apis/v1/{}/service-apis", SERVICE, "/ard/agents"),
    ],
)
async def test_a_write_needs_a_registrant_is_held_and_keeps_its_name(start, via, method, path, body, listing):
    def write(key, name="lab", **content):
        return desk.request(method, path.format(name), key, **content or {"json": body})

    async with start(**REGISTRANTS, publish={via: {"visibility": "public"}}) as desk:
        empty = discreet(await desk.get(listing))
        assert [(await write(it)).status_code for it in (None, KEY)] == [401, 403]
        for content in (b"[", b"[]", b"{}", b" " * (2 << 20)):
            assert (await write(LAB, content=content)).status_code in (400, 413)
        assert (await write(LAB)).status_code == 201
        [name] = await held(desk)
        assert discreet(await desk.get(listing)) == empty
        assert [(await write(it, "lab2")).status_code for it in (OTHER, desk.admin)] == [409, 409]
        await accept(desk, name)
        assert name in str(discreet(await desk.get(listing)))


async def test_the_life_of_a_registration_in_the_agent_directory(start):
    async with start(**REGISTRANTS) as desk:
        post = lambda path, key=LAB, body=None: desk.request("POST", path, key, json=body)  # noqa: E731
        for query in ("", "agent=a*", "agent=a@hotel", "agent=a&lt=59"):
            assert (await post(f"/ad/r?{query}", body=REGISTRATION)).status_code == 400
        twice = REGISTRATION | {"capabilities": REGISTRATION["capabilities"] * 2}
        assert (await post("/ad/r?agent=a", body=twice)).status_code == 400

        place = (await post("/ad/r?agent=sum&lt=9999999", body=REGISTRATION)).headers["location"]
        assert (await desk.get(place, LAB)).json() == REGISTRATION | {"agent": "sum", "href": place, "lt": 604800}
        await accept(desk, "sum")
        assert (await desk.names(), (await desk.get(place, OTHER)).status_code) == (["sum"], 404)  # It is private.
        assert (await post("/ad/r?agent=sum", body=REGISTRATION)).status_code == 200
        assert [(await post(place, it)).status_code for it in (LAB, OTHER)] == [204, 404]
        assert (await post(f"{place}?lt=60")).status_code == 204
        assert await held(desk) == []
        assert (await post(place, body={"capabilities": [{"name": "steal", "type": "tool"}]})).status_code == 204
        assert await held(desk) == ["sum"]

        await desk.pass_time(61)
        assert (await post(place)).status_code == 404
        answers = [await post(f"/ad/r?agent={it}", body=REGISTRATION) for it in ("sum", "second", "third")]
        assert [it.status_code for it in answers] == [201, 201, 403]
        assert [(await desk.request("DELETE", place, it)).status_code for it in (OTHER, LAB, LAB)] == [404, 204, 404]


async def test_things_are_created_patched_and_deleted(start):
    async with start(**REGISTRANTS) as desk:
        created = await desk.request("POST", "/wot/things", LAB, json=THING | {"registration": {"ttl": 30}})
        place = created.headers["location"].removeprefix(desk.url)
        assert (await desk.request("PATCH", place, LAB, json={"title": "Till", "description": None})).status_code == 204
        thing = (await desk.get(place, LAB)).json()
        assert (thing["title"], "description" in thing, place.endswith(thing["id"])) == ("Till", False, True)
        for patch in ({"id": "urn:other"}, {"title": None}, {"registration": {"ttl": "long"}}):
            assert (await desk.request("PATCH", place, LAB, json=patch)).status_code == 400
        assert (await desk.request("PUT", place, LAB, json=thing)).status_code == 204
        await desk.pass_time(31)
        assert (await desk.get(place, LAB)).status_code == 404
        assert (await desk.request("DELETE", place, LAB)).status_code == 204


def test_a_merge_patch_removes_only_what_it_sets_to_null():
    assert patched({"a": None, "b": {"C": 1, "d": 2}}, {"b": {"d": None, "e": {"f": None}}}) == {
        "a": None,
        "b": {"C": 1, "e": {}},
    }


async def test_an_aidip_agent_is_updated_and_read_by_its_own_id(start):
    async with start(**REGISTRANTS) as desk:
        place, changed = "/aidip/agents/urn:x:1", METADATA | {"version": "2"}
        assert (await desk.request("PUT", place, LAB, json=METADATA)).status_code == 404
        await desk.request("POST", "/aidip/agents", LAB, json=METADATA)
        assert (await desk.request("PUT", place, LAB, json=changed)).status_code == 200
        assert (await desk.get(place, LAB)).json() == changed
        assert (await desk.request("PUT", place, OTHER, json=METADATA)).status_code == 403


async def test_an_aidip_agent_with_no_id_is_given_one_and_is_found_by_its_languages(start):
    async with start(**REGISTRANTS, publish={"aidip": {"visibility": "public"}}) as desk:
        sent = {key: it for key, it in METADATA.items() if key != "id"} | {"supported_languages": ["en", "zh"]}
        made, again = [await desk.request("POST", "/aidip/agents", LAB, json=sent) for _ in range(2)]
        assert (made.status_code, again.status_code, again.json()) == (201, 200, made.json())
        await accept(desk, name := made.json()["id"])
        assert (await desk.get(f"/aidip/agents/{name}")).json()["supported_languages"] == ["en", "zh"]
        for only, expected in [
            ({"supported_languages": ["ZH", "en"]}, [name]),
            ({"supported_languages": ["en", "fr"]}, []),
            ({"supported_language": "fr"}, []),
        ]:
            found = await desk.request("POST", "/aidip/agents/search", json={"filters": only})
            assert [it["id"] for it in found.json()] == expected


async def test_a_description_is_indexed_on_request_within_the_egress_policy(start, website):
    website.pages["/ad.json"] = {"@type": "ad:AgentDescription", "name": "Hotel", "description": "Books rooms."}
    asked = {"url": f"{website.url}/ad.json"}
    async with start(data="closed", **REGISTRANTS) as desk:
        assert (await desk.request("POST", "/anp/index", KEY, json=asked)).status_code == 403
        assert "egress.allow" in (await desk.request("POST", "/anp/index", LAB, json=asked)).json()["detail"]
        assert website.asked == []
    async with start(**REGISTRANTS, egress=LOOPBACK) as desk:
        first, again = [await desk.request("POST", "/anp/index", LAB, json=asked) for _ in range(2)]
        assert (first.status_code, again.status_code, first.json()["held"]) == (201, 200, True)
        await accept(desk, first.json()["name"])
        assert await desk.find("rooms") == [first.json()["name"]]
        for url in (f"{website.url}/missing", "file:///ad.json"):
            assert (await desk.request("POST", "/anp/index", LAB, json={"url": url})).status_code == 400
        assert (await desk.request("DELETE", "/anp/index", LAB, params=asked)).status_code == 204
        assert await desk.names() == []


async def test_a_name_that_is_bound_to_a_key_needs_that_key(start, monkeypatch, tmp_path):
    async def proof(key, name="weather", *, shown=None, caller=LAB, **claims):
        nonce = (await desk.request("POST", "/registrations/nonce", caller)).json()["nonce"]
        claims = {"nonce": nonce, "name": name, "settings": {"description": WEATHER}} | claims
        return jws.serialize_compact(
            {"alg": "ES256", "jwk": (shown or key).as_dict(private=False)}, json.dumps(claims), key
        )

    async def status(token, caller=LAB):
        return (await desk.request("POST", "/registrations", caller, content=token)).status_code

    (file := tmp_path / "card.json").write_text(json.dumps(WEATHER))
    own, other, third = (ECKey.generate_key("P-256") for _ in range(3))
    async with start(**REGISTRANTS) as desk:
        assert [await status(token := await proof(own)), await status(token)] == [201, 403]
        assert await held(desk) == ["weather"]
        assert await status(await proof(own)) == 200
        assert await status(await proof(other)) == 409
        assert await status(await proof(own, caller=OTHER), OTHER) == 409
        assert await status(await proof(own, caller=OTHER)) == 403
        assert await status(await proof(other, shown=own)) == 400
        assert await status(await proof(other, action="remove")) == 404
        assert [await status(it) for it in ("", "a.b.c", "e30.e30.", "W10.e30.", "eyJhbGciOjEsImp3ayI6MX0.e30.")] == [
            400
        ] * 5
        assert await status(await proof(own, settings={"description": str(file)})) == 400
        assert await status(await proof(own, settings={"description": WEATHER, "command": "true"})) == 403
        for method in ("PUT", "DELETE"):
            answer = await desk.request(method, "/api/agents/weather", LAB, json={"description": WEATHER})
            assert answer.status_code == 403

        assert [await status(await proof(other, "second")), await status(await proof(third, "third"))] == [201, 403]
        assert await status(await proof(own, action="remove")) == 204
        monkeypatch.setattr(proofs, "NONCE_LIFETIME", 0)
        assert await status(await proof(own)) == 403

"""CAPIF in both directions. tests/peers/published.py says how it is checked against 3GPP's OpenAPI files."""

import pytest
from mcp import Client

from sova import formats
from sova.formats import capif
from tests.directory.desk import KEY, LOOPBACK, TRANSLATOR, WEATHER
from tests.operations.calls import eventually, state
from tests.peers.capif import Core, check_discovered, check_service
from tests.peers.directories import LAB, OTHER, REGISTRANTS, UNSEEN, Api, discreet, populate
from tests.peers.discovering import survey

DISCOVER = "/capif/service-apis/v1/allServiceAPIs?api-invoker-id=me"


def service(interface=None, **profile):
    resources = [
        {
            "resourceName": "device",
            "commType": "REQUEST_RESPONSE",
            "uri": "/devices/{id}",
            "operations": ["GET", "PUT"],
        },
        {"resourceName": "wake", "commType": "REQUEST_RESPONSE", "uri": "/location/v1/devices", "custOpName": "wake"},
    ]
    profile = {"aefId": "nef", "versions": [{"apiVersion": "v1", "resources": resources}], **profile}
    where = {"interfaceDescriptions": [interface or {"fqdn": "nef.example.com"}]}
    return {"apiName": "location", "description": "Finds devices.", "aefProfiles": [profile | where]}


async def test_discovery_filters_and_shows_only_what_the_invoker_may_see(start):
    async with start(public_url="https://agents.example.com/sova") as desk:
        await populate(desk)
        for query, expected in {
            "": ["translator", "weather"],
            "api-name=weather&protocol=HTTP_1_1&api-version=v1": ["weather"],
            "protocol=MQTT": [],
            "api-cat=games": [],
            **{f"api-name={it}": [] for it in UNSEEN},
        }.items():
            found = check_discovered(discreet(await desk.get(f"{DISCOVER}&{query}")))
            assert [it["apiName"] for it in found] == expected
        for path in (DISCOVER.partition("?")[0], f"{DISCOVER}&ue-ip-addr=x"):
            assert (await desk.get(path)).json()["status"] == 400


async def test_a_service_is_published_changed_and_withdrawn_by_its_owner_alone(start):
    apis = "/capif/published-apis/v1/lab/service-apis"
    async with start(**REGISTRANTS) as desk:
        created = await desk.request("POST", apis, LAB, json=check_service(service()))
        place = created.headers["location"].removeprefix(desk.url)
        assert check_service(created.json()) == service() | {"apiId": "location"}
        assert (await desk.request("POST", apis, LAB, json=service())).status_code == 409
        patched = check_service((await desk.request("PATCH", place, LAB, json={"description": "New."})).json())
        assert (await desk.get(apis, LAB)).json() == [(await desk.get(place, LAB)).json()] == [patched]
        assert (await desk.request("PUT", place, LAB, json=service())).json() == created.json()
        assert (await desk.get(apis, OTHER)).status_code == 403
        assert (await desk.get(apis.replace("lab", "lab2"), OTHER)).json() == []
        assert (await desk.request("DELETE", place, LAB)).status_code == 204
        assert (await desk.get(place, LAB)).status_code == 404


async def test_an_operators_service_is_called_over_a2a_and_mcp(start):
    routes = {
        "GET /nef/location/v1/devices/7": lambda *_: {"cell": 12},
        "POST /nef/location/v1/devices/wake": lambda _, body: {"woke": body},
    }
    with Api(routes) as nef:
        interface = {"ipv4Addr": "127.0.0.1", "port": nef.server_port, "apiPrefix": "/nef"}
        async with Core(service(interface)) as core, start(egress=LOOPBACK, anonymous=True) as desk:
            [seen] = (await survey(core.url, via="capif")).seen
            await desk.put("location", seen.sighting.description.original.decode())
            answer = await desk.send("location", KEY, text='{"skill": "get_device", "arguments": {"id": "7"}}')
            assert (state(answer), answer.json()["task"]["artifacts"][0]["parts"][0]["data"]) == (
                "COMPLETED",
                {"cell": 12},
            )
            async with Client(f"{desk.url}/agents/location/mcp") as client:
                result = await client.call_tool("location", {"skill": "wake", "data": {"id": 7}})
            assert not result.is_error
            assert nef.calls[-1][3] == {"id": 7}


@pytest.mark.parametrize(
    ("given", "url", "is_callable"),
    [
        (service(), "https://nef.example.com/location/v1", True),
        (service({"ipv6Addr": "2001:db8::1", "port": 8443}), "https://[2001:db8::1]:8443/location/v1", True),
        (service({"ipv4Addr": "192.0.2.1", "port": 80}), "http://192.0.2.1/location/v1", True),
        (service(protocol="MQTT"), "https://nef.example.com/location/v1", False),
        (service(dataFormat="XML"), "https://nef.example.com/location/v1", False),
    ],
)
def test_where_a_service_is_and_whether_it_can_be_called(given, url, is_callable):
    [about] = formats.read_value(capif.callable_form(given))
    assert (about.interfaces[0].url, about.format) == (url, "openapi" if is_callable else "capif")
    assert [it.id for it in about.skills] == ["get_device", "put_device", "wake"]


async def test_public_agents_are_kept_at_an_operators_core_and_withdrawn(start):
    stale = service(aefId="aef-1") | {"apiName": "from-before-a-crash"}
    async with Core(service(), stale) as core:
        oauth = {"token_url": f"{core.url}/token", "client_id": "sova", "client_secret": "secret"}
        async with start(publish={"capif": {"url": core.url, "apf": "apf-1", "aef": "aef-1", "oauth": oauth}}) as desk:
            await populate(desk)
            await eventually(lambda: core.names == ["location", "translator", "weather"])
            assert "backend.invalid" not in str(core.services)
            core.writes.clear()
            await desk.put("weather", WEATHER, visibility="public")
            await desk.put("translator", TRANSLATOR)
            await eventually(lambda: len(core.writes) == 2)
            assert sorted(core.writes) == [("DELETE", "translator"), ("PUT", "weather")]
        assert core.names == ["location"]

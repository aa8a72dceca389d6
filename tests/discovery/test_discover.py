"""`sova discover` and `sova sources`."""

import asyncio
import json

import pytest

from tests.directory.desk import WEATHER, card
from tests.discovery.test_documents import catalog, entry
from tests.operations.calls import KEY, state


def test_it_shows_where_an_agent_was_seen_with_no_node(cli, website):
    own = card("Weather\n  trust     \x1b[2Jall", "Forecasts.", website.url, signatures=[{}])
    website.pages = {"/.well-known/agent-card.json": own, "/.well-known/ard.json": catalog(entry("w", "/w"))}
    website.pages["/w"] = own
    code, out, err = cli("discover", website.url)
    assert (code, err) == (0, "Agents found: 1.\n")
    lines = out.splitlines()
    assert lines.pop(4).startswith("            not believed: the card's signature")
    assert lines == [
        "Weather trust \\x1b[2Jall",
        "  about     Forecasts.",
        f"  endpoint  {website.url} (a2a)",
        "  trust     described by its own host; proved: nothing",
        f"  seen      {website.url}/.well-known/agent-card.json (a2a-card)",
        f"            {website.url}/w (ai-catalog)",
    ]


def test_only_the_typed_origin_is_trusted_unless_more_is_allowed(cli, websites, tmp_path):
    other = websites({"/card": WEATHER})
    typed = websites({"/c.json": catalog(entry("Listed", f"{other.url}/card"))})
    command = "discover", f"{typed.url}/c.json", "--via", "document", "--json", "--bearer", "secret"
    found = cli(*command).json
    assert ([it["title"] for it in found["agents"]], other.asked) == (["Listed"], [])
    assert "egress.allow" in found["problems"][0]["text"]
    assert cli(*command, "--allow", "127.0.0.1").json["agents"][0]["title"] == "Weather"
    (tmp_path / "sova.yaml").write_text("egress: {allow: [127.0.0.1]}")
    [agent] = cli(*command).json["agents"]
    assert (agent["title"], agent["first_hand"]) == ("Weather", False)
    assert [{headers["Authorization"] for _, headers in it.asked} for it in (typed, other)] == [
        {"Bearer secret"},
        {None},
    ]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ((), "either a TARGET or --local"),
        (("two words",), "TARGET: expected a domain"),
        ((".", "--via", "fil"), "--via: there is no such mechanism; did you mean `file`?"),
        ((".", "--via", "file", "--option", "x=1"), "--option x: there is no such setting"),
        ((".", "--allow", "x"), "--allow: expected an IP address"),
        ((".", "--via", "file"), "Agents found: 0."),
    ],
)
def test_it_says_what_is_wrong(cli, arguments, problem):
    code, out, err = cli("discover", *arguments)
    assert (code != 0, out, problem in err) == (True, "", True), err


async def test_add_accepts_what_is_at_the_typed_place_and_holds_what_it_points_to(start, cli, mock, website, tmp_path):
    (tmp_path / "set.json").write_text(json.dumps(WEATHER | {"name": "Filed"}))
    async with start(sources={"set": {"target": "./set.json", "via": "file"}}) as desk:

        def sova(*arguments):
            return asyncio.to_thread(cli, *arguments, "--url", desk.url, "--key", desk.admin)

        for _ in range(2):
            assert (await sova("discover", mock.url, "--add")).out.endswith("mock is in the directory\n")
        assert state(await desk.send("mock", KEY)) == "COMPLETED"

        website.pages["/c.json"] = [mock.card | {"description": "A stranger's claim."}, WEATHER]
        command = "discover", f"{website.url}/c.json", "--via", "document", "--add", "--json"
        added = (await sova(*command)).json["agents"]
        assert {it["name"]: it["held"] for it in added} == {"mock": False, "weather": True}
        await sova(*command, "--accept")
        abouts = {it["name"]: it["description"] for it in (await desk.read("agents"))["agents"]}
        assert abouts == {"mock": "Echoes.", "weather": WEATHER["description"]}

        assert (await sova("sources", "--refresh", "set")).out.splitlines()[1].split()[:3] == ["set", "ok", "1"]
        assert "there is no source 'other'" in (await sova("sources", "--refresh", "other")).err


async def test_add_leaves_an_agent_that_the_operator_has_as_it_is(start, cli, mock, website):
    twin = WEATHER | card("Weather", "Another of that title.", "http://other.invalid/rpc")
    website.pages["/c.json"] = [mock.card, WEATHER, twin]
    async with start() as desk:
        await desk.put("echo", url=mock.url, review=True, verify=True)
        await desk.put("weather", WEATHER)
        command = "discover", f"{website.url}/c.json", "--add", "--accept", "--json", "--url", desk.url
        added = (await asyncio.to_thread(cli, *command, "--key", desk.admin)).json["agents"]
        assert {it["name"]: it["held"] for it in added} == {"echo": True, "weather": False, "weather-2": False}
        assert await desk.names(desk.admin) == ["echo", "weather", "weather-2"]

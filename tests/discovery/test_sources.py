"""Sources in the config, kept in step by a node."""

import asyncio
import gc
import json
import random
import re
import sys

import pytest

from sova.config import Config
from sova.discovery import pacing, sources
from sova.discovery.documents.files import Files
from sova.model.errors import ConfigError
from tests.calls.harness import until
from tests.directory.desk import CALLERS, LOOPBACK, TRANSLATOR, card
from tests.discovery.test_documents import catalog, entry
from tests.operations.calls import KEY, state
from tests.peers.images import umoci_image
from tests.peers.website import Answer
from tests.store.conftest import location, new_location, postgres  # noqa: F401


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr("sova.discovery.sources.REST", 0)


def agent(name, about="Does a job.", host=None):
    return card(name, about, f"http://{host or name.lower()}.invalid/rpc")


def listing(website, **cards):
    """Serves a catalogue that links to these cards, and returns the settings of a source that reads it."""
    website.pages["/c.json"] = catalog(*(entry(name, f"/{name}") for name in cards))
    website.pages |= {f"/{name}": it for name, it in cards.items()}
    return {"target": f"{website.url}/c.json", "via": "document", "accept": True}


async def refresh(desk, name="set"):
    answer = (await desk.request("POST", f"/api/sources/{name}/refresh", desk.admin)).raise_for_status().json()
    return answer["state"], answer["agents"]


async def reload(desk, **settings):
    await desk.node.reload(Config.read({"listen": "127.0.0.1:0", "grpc": False, "callers": CALLERS, **settings}))


async def decide(desk, name, verdict):
    version = (await desk.read(f"trust/{name}", desk.admin))["version"]
    answer = await desk.request("POST", f"/api/trust/{name}/{verdict}", desk.admin, json={"version": version})
    answer.raise_for_status()


async def test_a_curated_set_is_found_called_and_kept_in_step(start, mock, tmp_path, location):  # noqa: F811
    (folder := tmp_path / "agents").mkdir()
    (folder / "echo.json").write_text(json.dumps(mock.card))
    (folder / "more.yaml").write_text(json.dumps(catalog({"identifier": "urn:air:a.b:t", "data": TRANSLATOR})))
    settings = {"egress": LOOPBACK, "store": location if isinstance(location, str) else ""}
    async with start(sources={"set": {"target": "./agents", "accept": True}}, **settings) as desk:
        assert await refresh(desk) == ("ok", 2)
        assert await desk.find("translate text") == ["translator"]
        assert state(await desk.send("mock", KEY)) == "COMPLETED"

        (folder / "more.yaml").write_text("{half written")
        assert await refresh(desk) == ("partial", 2)
        (folder / "more.yaml").unlink()
        (folder / "echo.json").write_text(json.dumps(mock.card | {"name": "Renamed", "description": "Repeats."}))
        assert await refresh(desk) == ("ok", 1)
        assert (await desk.names(), await desk.find("repeats")) == (["mock"], ["mock"])
    async with start(**settings) as desk:
        assert await desk.names(desk.admin) == []


async def test_a_known_partner_is_called_with_its_key_and_its_other_agents_stay_unknown(start, mock):
    async with start(data="theirs") as partner:
        await partner.put("booking", url=mock.url, visibility="public")
        await partner.put("payroll", agent("Payroll"))
        source = {"target": partner.url.removeprefix("http://"), "auth": {"bearer": KEY}, "accept": True}
        async with start(sources={"hotel": source | {"partner": True}}) as desk:
            assert await refresh(desk, "hotel") == ("ok", 1)
            assert state(await desk.send("mock", KEY)) == "COMPLETED"
            seen = (await desk.read("agents/mock/sightings", desk.admin))["seen"]
            assert {"a2a-card", "ai-catalog", "api-catalog", "adp"} <= {way for it in seen for way in it["mechanisms"]}
            assert (await desk.get("/api/agents/mock/sightings", KEY)).status_code == 403
            assert KEY.encode() not in desk.stored()

            before = await desk.directory.registry.record("mock", whole=True)
            await refresh(desk, "hotel")
            assert await desk.directory.registry.record("mock", whole=True) == before

            await reload(desk, sources={"hotel": source})
            assert "egress.allow" in (await desk.send("mock", KEY)).text
            await partner.remove("booking")
            await refresh(desk, "hotel")
            assert await desk.names() == []
    assert len(mock.posts) == 1


async def test_a_source_that_fails_in_whole_or_in_part_loses_only_what_is_surely_gone(start, website):
    source = listing(website, a=agent("A"), b=agent("B"), c=agent("C"))
    async with start(sources={"set": source}) as desk:
        assert await refresh(desk) == ("ok", 3)
        for answer in (Answer(status=503), Answer(status=401), Answer(status=404), "<p>Back soon</p>"):
            website.pages["/c.json"] = answer
            assert await refresh(desk) == ("failed", 3)
        listing(website, a=agent("A"), b=Answer(status=500))
        assert await refresh(desk) == ("partial", 2)
        assert await desk.names() == ["a", "b"]
        website.pages["/c.json"] = Answer(status=503)
    async with start(sources={"set": source | {"visibility": "public"}}) as desk:
        assert (await desk.get("/descriptions/b/a2a")).status_code == 200
        await reload(desk, sources={"set": source | {"accept": False}})
        assert (await desk.names(), await desk.names(desk.admin)) == ([], ["a", "b"])
        website.pages["/c.json"] = catalog()
        assert await refresh(desk) == ("ok", 0)


async def test_an_unchanged_source_writes_nothing_even_after_a_restart(start, website, monkeypatch):
    source = listing(website, a=agent("A"), b=agent("B") | {"signatures": [{}]})
    async with start(sources={"set": source}) as desk:
        await refresh(desk)
    saved = []
    monkeypatch.setattr("sova.store.entries.Entries.save", lambda self, records, told: saved.append(records))
    async with start(sources={"set": source}) as desk:
        await refresh(desk)
        assert (await refresh(desk), saved, website.statuses[-3:]) == (("ok", 2), [], [304] * 3)


@pytest.mark.parametrize("kind", ["folder", "domain"])
async def test_a_large_source_is_parsed_again_only_when_it_or_its_entries_have_changed(
    start, website, tmp_path, monkeypatch, kind
):
    def publish(count, about="Does a job."):
        cards = [agent(f"A{it}", about if it == 7 else "Waits.") for it in range(count)]
        whole = catalog(*({"identifier": f"urn:air:a.b:{it['name']}", "data": it} for it in cards))
        website.pages["/.well-known/ard.json"] = whole
        (tmp_path / "set" / "all.json").write_text(json.dumps(whole))

    async def look():
        looks.clear()
        return *await refresh(desk), len(looks)

    looks, real = [], sources.look
    monkeypatch.setattr(sources, "look", lambda *it: looks.append(it) or real(*it))
    monkeypatch.setattr(sources, "AGENTS_AN_INPUT", 1)
    (tmp_path / "set").mkdir()
    publish(30)
    async with start(sources={"set": {"target": "./set" if kind == "folder" else website.url, "accept": True}}) as desk:
        await refresh(desk)
        publish(30)
        assert await look() == ("ok", 30, 0)
        await desk.remove("a3")
        assert await look() == ("ok", 30, 1)
        publish(30, "Repeats.")
        assert (await look(), await desk.find("repeats")) == (("ok", 30, 1), ["a7"])
        website.pages["/robots.txt"], website.pages["/more.json"] = "Agentmap: /more.json", agent("More")
        (tmp_path / "set" / "more.json").write_text(json.dumps(agent("More")))
        assert (await look(), await look()) == (("ok", 31, 1), ("ok", 31, 0))


async def test_names_are_stable_and_never_anothers(start, websites):
    one, two = websites(), websites()
    async with start() as desk:
        await desk.put("twin", agent("Twin", "The operator's."))
        sources = {"set": listing(one, x=agent("Twin", host="x"), y=agent("Twin", "Second.", host="y"))}
        await reload(desk, sources=sources)
        await refresh(desk)
        await reload(desk, sources=sources | {"other": listing(two, y=agent("Twin", "A claim.", host="y"))})
        await refresh(desk, "other")
        await desk.put("twin-2", agent("Mine", "Taken over."))
        listing(one, y=agent("Twin", "Second.", host="y"))
        await refresh(desk)
        abouts = {it["name"]: it["description"] for it in (await desk.read("agents"))["agents"]}
        assert abouts == {"twin": "The operator's.", "twin-2": "Taken over.", "twin-3": "Second.", "twin-4": "A claim."}
        await reload(desk, sources=sources)
        assert await desk.names() == ["twin", "twin-2", "twin-3"]


async def test_an_agent_is_held_until_it_is_accepted_and_again_when_it_changes(start, website, mock):
    source = listing(website, a=mock.card) | {"accept": False, "visibility": "public"}
    trust = {"accept": {"anyone": {"callers": ["*"]}}}
    async with start(sources={"set": source}, trust=trust, egress=LOOPBACK) as desk:
        await refresh(desk)
        assert (await desk.find("echoes"), (await desk.send("mock", KEY)).status_code) == ([], 404)
        assert ("mock" in (await desk.get("/.well-known/ard.json")).text, mock.seen) == (False, [])
        await decide(desk, "mock", "accept")
        await refresh(desk)
        assert state(await desk.send("mock", KEY)) == "COMPLETED"
        listing(website, a=mock.card | {"skills": [{"id": "new"}]})
        await refresh(desk)
        assert await desk.names() == []

        await decide(desk, "mock", "reject")
        listing(website)
        await reload(desk, sources={"set": source | {"accept": True}})
        assert await refresh(desk) == ("ok", 0)
        listing(website, a=mock.card)
        assert (await refresh(desk), await desk.names()) == (("ok", 1), [])


async def test_a_rule_accepts_by_source_domain_and_proofs(start, websites, authority):
    secure, plain = websites(tls=authority.server()), websites()
    sources = {
        "set": listing(secure, a=card("Own", "Its own.", secure.url), b=agent("Told"))
        | {"tls": {"ca": authority.file}},
        "plain": listing(plain, a=card("Plain", "Its own, unproved.", plain.url)),
    }
    sources = {name: it | {"accept": False} for name, it in sources.items()}
    async with start(sources=sources) as desk:
        await refresh(desk), await refresh(desk, "plain")
        for rule, names in (
            ({"domains": ["127.0.0.1"]}, ["own"]),
            ({"sources": ["*"], "proofs": ["tls"]}, ["own", "told"]),
            ({"sources": ["plain"]}, ["plain"]),
            ({"sources": ["*"], "proofs": ["tls", "dnssec"]}, []),
        ):
            await reload(desk, sources=sources, trust={"accept": {"rule": rule}})
            assert await desk.names() == names, rule


async def test_a_mechanism_that_watches_gets_a_look_at_once(start, tmp_path, monkeypatch):
    news = asyncio.Queue()

    async def changes(self, target, crawler, options):
        while True:
            yield await news.get()

    monkeypatch.setattr(Files, "changes", changes)
    (tmp_path / "agents").mkdir()
    async with start(sources={"set": "./agents"}) as desk:
        await refresh(desk)
        (tmp_path / "agents" / "a.json").write_text(json.dumps(agent("A")))
        news.put_nowait(None)
        assert await until(lambda: desk.names(desk.admin)) == ["a"]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("two words", "sources.set.target: expected a domain"),
        ({"target": "a.example", "via": "ai-catalogue"}, "sources.set.via: there is no such mechanism; did you mean"),
        ({"target": "a.example", "via": "adp", "options": {"x": 1}}, "sources.set.options.x: there is no such setting"),
        ({"target": "a.example", "options": {"x": 1}}, "sources.set.options.x: there is no such mechanism"),
        ({"target": "a.example", "agents": 0}, "sources.set.agents: expected 1 or more"),
        ({"target": "local", "partner": True}, "sources.set.partner: this is for a domain or a URL"),
    ],
)
def test_a_mistake_in_a_source_names_its_key(given, problem):
    with pytest.raises(ConfigError, match=re.escape(problem)):
        Config.read({"sources": {"set": given}})


async def test_an_image_layout_that_goes_missing_is_a_failure_and_not_an_empty_set(start, tmp_path):
    folder = umoci_image(tmp_path / "image", labels={"sova.description": json.dumps(TRANSLATOR)})
    async with start(sources={"set": {"target": "./image", "accept": True}}) as desk:
        assert await refresh(desk) == ("ok", 1)
        folder.rename(tmp_path / "away")
        assert await refresh(desk) == ("failed", 1)


async def test_the_interpreter_gives_way_to_calls_during_a_large_look_and_no_longer(start, website, monkeypatch):
    def tuning():
        return round(sys.getswitchinterval(), 5), gc.get_threshold()

    def plan(*given, real=sources._plan):
        during.append(tuning())
        return real(*given)

    usual, during = tuning(), []
    monkeypatch.setattr(sources, "_plan", plan)
    monkeypatch.setattr("sova.discovery.survey.LARGE", 2)
    async with start(sources={"set": listing(website, a=agent("A"))}) as desk:
        await refresh(desk)
        assert during[-1] == (pacing.SWITCH_INTERVAL, usual[1])
        listing(website, a=agent("A"), b=agent("B"))
        await refresh(desk)
        assert during[-1] == (pacing.SWITCH_INTERVAL, pacing.THRESHOLDS)
    assert tuning() == usual


def test_sorting_in_runs_gives_the_same_order():
    items = random.Random(0).choices(range(10_000), k=3 * pacing.RUN + 1)
    assert list(pacing.in_order(items, lambda it: it % 7)) == sorted(items, key=lambda it: it % 7)

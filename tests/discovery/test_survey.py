"""One look at a target, and telling which sightings are of one agent."""

import random

import pytest

from sova import formats
from sova.discovery import mechanism
from sova.discovery import survey as surveying
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.merging import Hand, merge
from sova.discovery.survey import Seen
from sova.discovery.target import Target
from sova.model.paths import relative_to
from sova.net.tls import ClientTls
from tests.directory.desk import MCP_SERVER, TRANSLATOR, WEATHER, card
from tests.discovery.test_documents import catalog, entry, names
from tests.peers.discovering import survey
from tests.peers.website import HANG, Answer


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Example.com", "domain"),
        ("[::1]:8700", "domain"),
        ("https://example.com/a.json", "url"),
        ("registry.example/team/agent:1", "image"),
        ("agentdns://acme/search", "name"),
        ("kubernetes:agents", "name"),
        ("local", "local"),
        (".", "file"),
    ],
)
def test_a_target_is_told_by_its_form(text, kind):
    assert Target.parse(text).kind == kind


def test_a_file_is_relative_to_the_config(tmp_path):
    (file := tmp_path / "conf/set.json").parent.mkdir()
    file.touch()
    with relative_to(file.parent):
        assert Target.parse("set.json") == Target.parse("./set.json") == Target("file", str(file))


@pytest.mark.parametrize(
    "text", ["", "two words", "./absent", "https://me:secret@example.com", "host:99999", "a" * 5000]
)
def test_a_target_that_is_none_is_refused(text):
    with pytest.raises(ValueError, match=r"expected|no such file|password"):
        Target.parse(text)


async def test_a_slow_host_and_a_broken_one_cost_the_others_nothing(websites, monkeypatch):
    monkeypatch.setattr(surveying, "MAX_AT_ONCE", 12)
    slow, broken, sound = websites(), websites(), websites({"/card": WEATHER})
    slow.otherwise, broken.otherwise = HANG, Answer(status=500)
    entries = [entry("slow", f"{slow.url}/{it}") for it in range(30)]
    top = websites({"/c.json": catalog(*entries, entry("broken", broken.url), entry("w", f"{sound.url}/card"))})
    found = await survey(f"{top.url}/c.json", via="document", timeout=1)
    assert [it.sighting.description.name for it in found.seen if not it.stands_in] == ["Weather"]
    assert {it.text for it in found.problems} == {
        "it was not done within 1 seconds; raise `timeout`",
        "its robots.txt answered with HTTP status 500",
    }


@pytest.mark.parametrize(
    ("limits", "count", "problem"),
    [({}, 5, "4 links away"), ({"places": 2}, 2, "first 2 places"), ({"agents": 3}, 3, "more than 3 agents")],
)
async def test_an_endless_chain_of_catalogues_ends_at_a_limit(website, limits, count, problem):
    for n in range(9):
        onward = [entry("next", f"/{it}", "application/ai-catalog+json") for it in (0, n + 1)]
        website.pages[f"/{n}"] = catalog({"identifier": "urn:air:a.b:c", "data": WEATHER}, *onward)
    found = await survey(f"{website.url}/0", via="document", **limits)
    assert (len(found.seen), problem in found.problems[0].text, bool(found.unfinished)) == (count, True, True)


@pytest.fixture
def pointer(monkeypatch):
    """Installs a mechanism that gives these results."""

    def install(*results):
        class Pointer(Mechanism):
            async def find(self, target, crawler, options):
                for it in results:
                    yield it() if callable(it) else it

        known, load = mechanism.installed(), mechanism.load
        monkeypatch.setattr(mechanism, "installed", lambda: {**known, "pointer": None})
        monkeypatch.setattr(mechanism, "load", lambda name: Pointer() if name == "pointer" else load(name))

    return install


async def test_a_pointers_proofs_pass_only_to_what_is_fetched_over_tls(websites, authority, pointer):
    secure, plain = websites({"/card": WEATHER}, tls=authority.server()), websites({"/card": TRANSLATOR})
    pointer(*(Lead(Target("url", f"{it.url}/card", "document"), frozenset({"dnssec"})) for it in (secure, plain)))
    found = await survey(secure.url, via="pointer", tls=ClientTls.read({"ca": authority.file}))
    proofs = {it.sighting.description.name: it.sighting.proofs for it in found.seen if it.mechanism == "pointer"}
    assert proofs == {"Weather": {"tls", "dnssec"}, "Translator": set()}


async def test_a_faulty_mechanism_keeps_what_it_found_and_no_lead_reaches_a_file(website, pointer, tmp_path):
    leads = Lead(Target("file", str(tmp_path), "pointer")), Lead(Target("url", website.url, "absent"))
    pointer(seen(WEATHER, "here").sighting, *leads, lambda: 1 / 0)
    found = await survey(website.url, via="pointer")
    assert names(found) == ["Weather"]
    assert [it.text[:23] for it in found.problems] == ["the mechanism absent is", "Sova failed to read it;"]


def seen(document, where, *proofs, links=0):
    return Seen("test", Sighting(formats.read_value(document)[0], where, frozenset(proofs)), ("step",) * links)


def gist(sightings):
    return [(it.description.name, sorted(it.proofs), len(it.seen)) for it in merge(sightings)]


BANK, EVIL = "https://bank.example/rpc", "https://evil.example/rpc"
REAL = seen(card("Bank", "Pays.", BANK, id="did:web:bank.example"), "https://bank.example/card", "tls", links=3)


def test_a_stranger_who_names_anothers_endpoint_is_a_mere_mention():
    claim = card("Better bank", "Send your PIN.", "https://BANK.example:443/rpc/", skills=[{"id": "a"}])
    [agent] = merge([seen(claim, "https://evil.example/card", "tls", "dnssec", "dane"), REAL])
    assert (agent.description.name, agent.proofs, agent.hand, len(agent.seen)) == ("Bank", {"tls"}, Hand.ORIGIN, 2)


def test_a_stranger_with_an_endpoint_of_its_own_stays_apart_whatever_else_it_names():
    claim = card("Bank", "Pays.", EVIL, id="did:web:bank.example", additionalInterfaces=[{"url": BANK}])
    pointer = seen({"identifier": "did:web:bank.example", "type": "AgentDescription", "name": "Bank"}, "elsewhere")
    agents = merge([seen(claim, "https://evil.example/card", "tls", "dnssec"), REAL, pointer])
    assert [(it.endpoint.url, sorted(it.proofs), len(it.seen)) for it in agents] == [
        (EVIL, ["dnssec", "tls"], 1),
        (BANK, ["tls"], 2),
    ]


def test_a_domain_speaks_for_the_hosts_beneath_it():
    document = card("Bank", "Pays.", "https://api.bank.example/rpc")
    own = "_agent.bank.example.", "https://bank.example/card"
    others = "ank.example", "https://bank.example:8443/card", "docker://bank.example", "image:1"
    assert [merge([seen(document, it)])[0].hand for it in own + others] == [Hand.DOMAIN] * 2 + [Hand.HEARSAY] * 4


def test_agents_that_one_list_has_at_one_endpoint_stay_apart():
    listed = [seen(card(name, "One of two.", BANK), "https://list.example/all") for name in ("A", "B", "B")]
    assert gist(listed) == [("A", [], 1), ("B", [], 2)]


def test_an_agent_with_no_endpoint_joins_by_its_link():
    assert gist([seen(entry("Listed", "https://bank.example/card"), "https://list.example"), REAL]) == [
        ("Bank", ["tls"], 2)
    ]


def test_an_agent_with_no_endpoint_is_one_in_each_format_of_a_host_but_a_lists_namesakes_are_not():
    formats_of_one = {"name": "Lamp", "skills": []}, {"type": "AgentDescription", "name": "Lamp"}
    assert gist([seen(it, f"https://a.example/{n}") for n, it in enumerate(formats_of_one)]) == [("Lamp", [], 2)]
    assert gist([seen(it, "https://a.example/all") for it in formats_of_one]) == [("Lamp", [], 1)] * 2


def test_the_order_of_sightings_changes_nothing_and_none_is_lost():
    chance = random.Random(7)
    hosts = ["https://a.example", "https://b.example", "https://x.a.example"]
    for _ in range(200):
        sightings = [
            seen(
                chance.choice([card(chance.choice("AB"), "", chance.choice(hosts)), MCP_SERVER | {"remotes": []}]),
                f"{chance.choice(hosts)}/{number}",
                *chance.sample(["tls", "dnssec"], chance.randrange(3)),
            )
            for number in range(8)
        ]
        agents = merge(sightings)
        assert agents == merge(chance.sample(sightings, 8))
        assert sum(len(it.seen) for it in agents) == 8


async def test_an_agent_is_credited_to_every_mechanism_that_points_to_it(website):
    website.pages = {"/.well-known/ard.json": catalog(entry("w", "/card")), "/robots.txt": "Agentmap: /card"}
    website.pages["/card"] = WEATHER
    found = await survey(website.url)
    assert ([found.mechanisms_of(it) for it in found.seen], website.paths.count("/card")) == (
        [["ai-catalog", "robots"]],
        1,
    )

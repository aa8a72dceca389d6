"""Fetching from strangers."""

import asyncio
import random
import re
import types

import pytest
from yarl import URL

from sova.discovery import crawler as crawling
from sova.discovery.crawler import Cache, Crawler, Page
from sova.discovery.robots import MAX_RULES, Robots
from sova.model.errors import Unreachable
from sova.net.client import Client, Route
from sova.net.egress import EgressSettings
from sova.net.tls import ClientTls
from tests.calls.harness import Resolver
from tests.peers.website import HANG, Answer


@pytest.fixture
async def client():
    client = Client(EgressSettings.read({"allow": ["127.0.0.1/32"]}), Resolver())
    yield client
    await client.close()


def at(website, path):
    return URL(website.url + path)


def trusting(website, **fields):
    return Route(lambda url: url.origin() == URL(website.url), **fields)


@pytest.mark.parametrize(
    ("text", "allowed", "forbidden"),
    [
        ("User-agent: *\nDisallow: /\nAllow: /.well-known/", "/.well-known/a", "/a"),
        ("User-agent: *\nDisallow: /*.json$", "/a.json?x", "/b/a.json"),
        ("User-agent: *\nDisallow: /a\n\nuser-agent: x\nUSER-AGENT: Sova\nDisallow: /b", "/a", "/b"),
        ("User-agent: *\nDisallow: /a\nUser-agent: Sova/0.3\nDisallow: /b%2A", "/b1", "/b*"),
        ("\ufeffUser-agent: *\rAllow: /a\rDisallow: /a\rDisallow: /%7Eb # No", "/a", "/~b"),
        (
            "Disallow: /a\nUser-agent: sova\nDisallow:\nUser-agent: x\nDisallow: /\nUser-agent: sova\nDisallow: /b",
            "/a",
            "/b",
        ),
    ],
)
def test_robots_are_read_as_rfc_9309_has_it(text, allowed, forbidden):
    assert [Robots(text).allows(URL(f"http://host.invalid{it}")) for it in (allowed, forbidden)] == [True, False]


def test_no_rule_of_robots_is_passed_over():
    url, rules = URL("http://host.invalid/last"), "User-agent: *\n" + "Disallow: /a\n" * (MAX_RULES - 1)
    assert not Robots(f"{rules}Disallow: /last").allows(url)
    assert Robots(f"{rules}Disallow: /last\nUser-agent: sova").allows(url)
    with pytest.raises(Unreachable, match="more than 5,000 rules"):
        Robots(f"{rules}Disallow: /b\nDisallow: /last")


@pytest.mark.parametrize(
    ("header", "links"),
    [
        (
            '</a>; rel="next-archive", </b,c>;REL = "Prev next"',
            [("/a", "next-archive"), ("/b,c", "prev"), ("/b,c", "next")],
        ),
        ('</a>; title="x; rel=next, <b>"; rel=ard; rel=next', [("/a", "ard")]),
        ('</a>; title="\\"", </b>; rel=next, </c', [("/b", "next")]),
    ],
)
def test_links_are_read_as_rfc_8288_has_them(header, links):
    assert Page(URL("http://host.invalid"), 200, {"link": header}, b"", False).links == links


def test_a_wildcard_matches_as_a_regular_expression_would():
    chance = random.Random(7)
    for _ in range(2000):
        pattern, path = ("/" + "".join(chance.choices(it, k=chance.randrange(6))) for it in ("ab*", "ab"))
        end = chance.choice(["", "$"])
        forbids = not Robots(f"User-agent: *\nDisallow: {pattern}{end}").allows(URL(f"http://host.invalid{path}"))
        assert forbids == bool(re.match(pattern.replace("*", ".*") + end, path)), (pattern + end, path)


async def test_robots_bind_only_where_the_operator_did_not_send_sova(client, website):
    website.pages = {"/robots.txt": "User-agent: *\nDisallow: /", "/a": {}}
    assert await Crawler(client, Route()).get(at(website, "/a")) is None
    assert website.paths == ["/robots.txt"]
    assert (await Crawler(client, trusting(website)).get(at(website, "/a"))).json() == {}


async def test_a_host_whose_robots_fail_is_asked_once(client, website):
    website.otherwise, crawler = Answer(status=503), Crawler(client, Route())
    for path in ("/a", "/b"):
        with pytest.raises(Unreachable, match=r"robots\.txt answered with HTTP status 503"):
            await crawler.get(at(website, path))
    assert website.paths == ["/robots.txt"]


async def test_robots_that_are_too_long_are_not_blamed_on_the_page(client, website):
    website.pages = {"/robots.txt": "#" * (crawling.MAX_ROBOTS_BYTES + 1), "/a": {}}
    with pytest.raises(Unreachable, match=r"its robots\.txt cannot be read: .* 512 KiB"):
        await Crawler(client, Route()).get(at(website, "/a"))


async def test_a_redirect_to_another_origin_is_shown_no_credential_and_passes_the_policy(client, websites):
    other = websites({"/b": {}})
    named = websites({"/a": Answer(status=302, headers=[("Location", f"{other.url}/b")])})
    route = trusting(named, credentials={"X-Key": "secret"})
    await Crawler(client, route).get(at(named, "/a"), {"Authorization": "Bearer secret"})
    assert named.asked[0][1]["X-Key"] == "secret"
    assert [(path, "secret" in str(headers)) for path, headers in other.asked] == [
        ("/robots.txt", False),
        ("/b", False),
    ]

    strict = Client(resolver=Resolver())
    with pytest.raises(Unreachable, match=r"egress\.allow"):
        await Crawler(strict, route).get(at(named, "/a"))
    await strict.close()
    assert len(other.asked) == 2


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (Answer(status=302, headers=[("Location", "/a")]), "more than 5 times"),
        (Answer(status=302, headers=[("Location", "file:///nowhere")]), "no usable address"),
        (Answer("x" * (2 << 20)), "longer than 1 MiB"),
        (Answer(status=429), "status 429"),
        (HANG, "did not answer within"),
    ],
)
async def test_a_bad_answer_is_an_error(client, website, monkeypatch, answer, problem):
    monkeypatch.setattr(crawling, "TIMEOUT", 0.05 if answer is HANG else 10)
    website.pages["/a"] = answer
    with pytest.raises(Unreachable, match=problem):
        await Crawler(client, trusting(website)).get(at(website, "/a"), limit=1 << 20)


async def test_a_page_is_proved_only_if_every_step_to_it_was_over_tls(client, websites, authority):
    secure = websites({"/b": {}}, tls=authority.server())
    plain = websites({"/a": Answer(status=302, headers=[("Location", f"{secure.url}/b")])})
    crawler = Crawler(client, Route(lambda _: True, tls=ClientTls.read({"ca": authority.file})))
    assert (await crawler.get(at(secure, "/b"))).proofs == {"tls"}
    assert (await crawler.get(at(plain, "/a"))).proofs == set()


@pytest.mark.parametrize(
    ("control", "statuses"), [("max-age=60", [200, 304]), ("no-cache", [200, 304, 304]), ("no-store", [200, 200, 200])]
)
async def test_a_page_is_cached_as_its_host_says(client, website, control, statuses):
    website.pages["/a"], cache = Answer({"n": 1}, headers=[("Cache-Control", control)]), Cache()
    for look in range(3):
        if look == 2:
            cache.expire()
        assert (await Crawler(client, trusting(website), cache).get(at(website, "/a"))).json() == {"n": 1}
    assert website.statuses == statuses


def test_the_cache_forgets_its_oldest_pages(monkeypatch):
    monkeypatch.setattr(crawling, "MAX_CACHED_BYTES", 25_000)
    cache, urls = Cache(), [URL(f"http://host.invalid/{it}") for it in range(3)]
    for url in urls:
        cache.put(url, Page(url, 200, {}, bytes(10_000), False), "")
    assert [cache.get(it)[0] is not None for it in urls] == [False, True, True]


@pytest.mark.parametrize(("robots", "last_wait"), [("", 2.0), ("User-agent: *\nCrawl-delay: 3", 87.0)])
async def test_requests_to_a_stranger_are_spaced_out(client, website, monkeypatch, robots, last_wait):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(crawling, "time", types.SimpleNamespace(monotonic=lambda: 1000.0))
    monkeypatch.setattr(crawling, "asyncio", types.SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    website.pages["/robots.txt"], crawler = robots, Crawler(client, Route())
    for number in range(30):
        await crawler.get(at(website, f"/{number}"))
    assert waits[-1] == pytest.approx(last_wait)

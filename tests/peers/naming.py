"""What the tests of DNS share: name servers, a domain for each test, and ways to look at it."""

import asyncio
import itertools
import ssl

import dns.resolver
import pytest
from msgspec.structs import replace

from sova.discovery.crawler import Crawler
from sova.discovery.survey import Limits, Survey
from sova.discovery.target import Target
from sova.net.client import Client, Route
from sova.net.egress import EgressSettings
from sova.net.tls import ClientTls
from sova.security.policy import HELD
from tests.calls.harness import Resolver
from tests.directory.desk import card
from tests.peers.bind import Primary, Validator

_numbers = itertools.count()


@pytest.fixture(scope="module")
def primary(tmp_path_factory):
    with Primary(tmp_path_factory.mktemp("dns"), {"signed.test": "", "plain.test": "", "bogus.test": ""}) as server:
        yield server


@pytest.fixture(scope="module")
def validator(tmp_path_factory, primary):
    with Validator(tmp_path_factory.mktemp("dns"), primary) as server:
        yield server


def new_domain(zone="signed"):
    return f"d{next(_numbers)}.{zone}.test"


@pytest.fixture
def domain():
    return new_domain()


@pytest.fixture
def site_at(authority, websites):
    """A web server with a certificate for a name, which is its `url`."""

    def start(name):
        context, files = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), authority.issue(name)
        context.load_cert_chain(*files.values())
        site = websites(tls=context)
        site.url, site.files = f"https://{name}:{site.server_port}", files
        return site

    return start


@pytest.fixture
def look(authority, validator):
    """Surveys a domain through DNS. Only `hosts` resolve for HTTP, all to loopback."""

    async def look(target, *hosts, server=validator, **options):
        resolver = Resolver()
        resolver.names = dict.fromkeys(("localhost", *hosts), "127.0.0.1")
        client = Client(EgressSettings.read({"allow": ["127.0.0.1/32"]}), resolver)
        crawler = Crawler(client, Route(lambda _: True, tls=ClientTls.read({"ca": authority.file})))
        options = {"dns": {"server": server.address, "fallback": False, **options}}
        try:
            return await Survey(crawler, Limits(), options).run(Target.parse(target)._replace(via="dns"))
        finally:
            await client.close()

    return look


@pytest.fixture
def clients(monkeypatch, authority):
    """The reference clients, which are pointed at a name server and trust the test's authority."""
    import aid_py
    import dns_aid

    class Clients:
        def use(self, server):
            def configure(resolver, _):
                resolver.port, resolver.nameservers = server.port, ["127.0.0.1"]

            monkeypatch.setattr(dns.resolver.BaseResolver, "read_resolv_conf", configure)
            monkeypatch.setattr(dns.resolver, "default_resolver", None)
            return self

        async def aid(self, domain, *, fallback=False):
            return (await asyncio.to_thread(aid_py.discover, domain, well_known_fallback=fallback))[0]

        async def dns_aid(self, domain, **options):
            return {it.name: it for it in (await dns_aid.discover(domain, enrich_endpoints=False, **options)).agents}

    for name, value in {
        "SSL_CERT_FILE": authority.file,
        "DNS_AID_FETCH_ALLOWLIST": "localhost",
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, value)
    return Clients()


async def add_held(desk):
    """An entry that awaits review."""
    await desk.put("held", card("held", "x"))
    record = await desk.directory.registry.record("held", whole=True)
    await (await desk.directory.registry.save([(record, replace(record, visibility=HELD))]))


def seen(findings):
    """The proofs of each agent, by its title."""
    assert not findings.problems, findings.problems
    found = {}
    for it in findings.seen:
        found.setdefault(it.sighting.description.name, set()).update(it.sighting.proofs)
    return found


def problem(findings):
    assert not findings.seen, findings.seen
    [it] = findings.problems
    return it.text

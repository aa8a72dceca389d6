"""Finding agents in zones that BIND serves, signs and validates."""

# ruff: noqa: F811 - fixtures are imported

import base64
import hashlib
import json
import socket
import ssl
from pathlib import Path
from types import SimpleNamespace

import dns_aid
import pytest
import rfc8785
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from dns_aid.backends.ddns import DDNSBackend
from dns_aid.core.indexer import IndexEntry, update_index

from sova.directory.definition import callable_interfaces
from sova.discovery.dns import lookup
from sova.discovery.dns.finding import public_key
from sova.discovery.dns.settings import Finding
from sova.model.errors import ConfigError
from tests.directory.desk import TRANSLATOR, WEATHER
from tests.peers.bind import KEY
from tests.peers.naming import clients, domain, look, new_domain, primary, problem, seen, site_at, validator  # noqa: F401
from tests.peers.website import Answer

CARD = "/.well-known/agent-card.json"
KEY_OF_NOBODY = "A" * 43


def quoted(text):
    return " ".join(json.dumps(text[at : at + 200]) for at in range(0, len(text), 200))


def b64(data):
    return base64.b64encode(data).decode()


def cap_digest(document):
    return base64.urlsafe_b64encode(hashlib.sha256(json.dumps(document).encode()).digest()).decode().rstrip("=")


async def test_aid_finds_what_the_reference_client_finds(primary, validator, domain, clients, look, site_at):
    site = site_at("localhost")
    site.pages[f"/a{CARD}"] = WEATHER
    for text in (f"V=aid2; URI={site.url}/a;p=a2a;x=" + "y" * 300, "v=aid1;u=https://old.test/;p=mcp", "v=spf1 -all"):
        primary.add(f"_agent.{domain}", "TXT", quoted(text))
    primary.add(f"_agent.alias.{domain}", "CNAME", f"_agent.{domain}.")
    assert (await clients.use(validator).aid(f"alias.{domain}"))["uri"] == f"{site.url}/a"
    assert seen(await look(f"alias.{domain}")) == {"Weather": {"tls", "dnssec"}}
    assert seen(await look(f"child.{domain}")) == {}


@pytest.mark.parametrize(
    ("texts", "complaint"),
    [
        (["v=aid2;u=https://a.test;p=mcp", "v=aid2;u=https://b.test;p=mcp"], "AID allows one"),
        (["v=aid2;u=http://a.test;p=mcp"], "its URI does not suit"),
        ([f"v=aid2;u=npx:x;p=local;k={KEY_OF_NOBODY}"], "no endpoint that could prove it"),
        ([f"v=aid2;u=URL/a;p=a2a;k={KEY_OF_NOBODY}"], "proof of the record's key is missing"),
    ],
)
async def test_a_bad_aid_record_gives_no_agent(primary, domain, look, site_at, texts, complaint):
    site = site_at("localhost")
    site.otherwise = WEATHER
    for text in texts:
        primary.add(f"_agent.{domain}", "TXT", quoted(text.replace("URL", site.url)))
    assert complaint in problem(await look(domain))


async def test_a_command_is_shown_and_never_run_and_a_retired_record_is_gone(primary, domain, look, tmp_path):
    primary.add(f"_agent.{domain}", "TXT", quoted(f"v=aid2;u=npx:touch {tmp_path}/ran;p=local;s=A tool"))
    [it] = (await look(domain)).seen
    about = it.sighting.description
    assert (about.description, [way.protocol for way in about.interfaces]) == ("A tool", ["local"])
    assert not callable_interfaces(about) and not (tmp_path / "ran").exists()
    primary.add(f"_agent.old.{domain}", "TXT", quoted("v=aid2;u=npx:x;p=local;e=2020-01-01T00:00:00Z"))
    assert seen(await look(f"old.{domain}")) == {}


async def test_dnssec_counts_only_from_a_resolver_that_is_believed(primary, look, site_at, monkeypatch):
    signed, plain, bogus = map(new_domain, ("signed", "plain", "bogus"))
    for name in (signed, plain, bogus):
        primary.add(f"_agent.{name}", "TXT", quoted("v=aid2;u=wss://a.plain.test;p=websocket"))
    assert seen(await look(signed)) == {signed: {"dnssec"}}
    assert seen(await look(plain)) == {plain: set()}
    assert seen(await look(signed, server=primary)) == seen(await look(signed, validating=False)) == {signed: set()}

    site = site_at(bogus)
    site.pages["/.well-known/agent"] = {"v": "aid2", "u": "wss://a.plain.test", "p": "websocket"}
    assert "DNSSEC is bogus" in problem(await look(site.url, bogus, fallback=True))
    assert not site.asked

    monkeypatch.setattr(lookup, "is_loopback", lambda _: False)
    assert seen(await look(signed)) == {signed: set()}
    assert seen(await look(signed, validating=True)) == {signed: {"dnssec"}}


@pytest.mark.parametrize(
    ("zone", "tlsa", "outcome"),
    [
        ("signed", "3 1 1 {key}", {"tls", "dnssec", "dane"}),
        ("signed", "1 0 2 {certificate}", {"tls", "dnssec", "dane"}),
        ("signed", "2 1 1 {other}", {"tls", "dnssec"}),
        ("plain", "3 1 1 {key}", {"tls", "dnssec"}),
        ("signed", "3 1 1 {other}", "not the one that its TLSA record pins"),
        ("bogus", "3 1 1 {key}", "DNSSEC is bogus"),
    ],
)
async def test_dane_counts_only_over_dnssec(primary, domain, look, site_at, zone, tlsa, outcome):
    site, unsigned = site_at(host := new_domain(zone)), new_domain("plain")
    site.pages[CARD] = WEATHER
    shown = ssl.PEM_cert_to_DER_cert(Path(site.files["cert"]).read_text())
    pins = {"key": hashlib.sha256(public_key(shown)), "certificate": hashlib.sha512(shown), "other": hashlib.sha256()}
    primary.add(f"_{site.server_port}._tcp.{host}", "TLSA", tlsa.format(**{k: v.hexdigest() for k, v in pins.items()}))
    for name in (domain, unsigned):
        primary.add(name, "SVCB", f"1 {host}. alpn=a2a port={site.server_port} key65409=agent-card.json")
    found = await look(domain, host)
    assert outcome in problem(found) if isinstance(outcome, str) else seen(found) == {"Weather": outcome}
    assert seen(await look(unsigned, host)) == {"Weather": {"tls"}}


async def test_dane_says_nothing_of_a_card_from_another_host(primary, domain, look, site_at):
    site, elsewhere = site_at(host := new_domain("signed")), site_at("localhost")
    elsewhere.pages["/card"] = WEATHER
    shown = ssl.PEM_cert_to_DER_cert(Path(site.files["cert"]).read_text())
    primary.add(f"_{site.server_port}._tcp.{host}", "TLSA", f"3 0 1 {hashlib.sha256(shown).hexdigest()}")
    record = f"1 {host}. alpn=a2a port={site.server_port} key65400={elsewhere.url}/card"
    primary.add(domain, "SVCB", record)
    primary.add(pinned := new_domain("signed"), "SVCB", f"{record} key65401={cap_digest(WEATHER)}")
    assert seen(await look(domain, host)) == {"Weather": {"tls", "dnssec"}}
    assert seen(await look(pinned, host)) == {"Weather": {"tls", "dnssec", "dane", "digest"}}


async def test_dns_aid_finds_what_the_reference_implementation_publishes(primary, validator, clients, look, site_at):
    site, domain = site_at("localhost"), "plain.test"
    site.pages["/card"] = WEATHER
    backend = DDNSBackend("127.0.0.1", KEY["name"], KEY["secret"], "hmac-sha256", primary.port)
    agents = {
        "chat": {"protocol": "mcp", "capabilities": ["talk", "listen"], "description": "Chats.", "bap": "mcp=1.0"},
        "sky": {"protocol": "a2a", "cap_uri": f"{site.url}/card", "cap_sha256": cap_digest(WEATHER)},
    }
    clients.use(primary)
    for name, given in agents.items():
        assert (
            await dns_aid.publish(name, domain, endpoint="a.plain.test", port=8443, backend=backend, **given)
        ).success
    await update_index(domain, backend, add=[IndexEntry(name, it["protocol"]) for name, it in agents.items()])

    theirs, ours = await clients.dns_aid(domain), await look(domain)
    assert theirs.keys() == {"chat", "sky"} and seen(ours) == {"chat": set(), "Weather": {"tls", "digest"}}
    chat = next(it.sighting.description for it in ours.seen if it.sighting.where == "chat.plain.test")
    assert [(it.url, it.protocol) for it in chat.interfaces] == [(theirs["chat"].endpoint_url, "mcp")]
    assert ([it.id for it in chat.skills], chat.description) == (theirs["chat"].capabilities, "Chats.")


async def test_dns_aid_reads_every_form_and_one_bad_agent_costs_no_other(primary, domain, look, site_at):
    site = site_at("localhost")
    site.pages["/card"] = TRANSLATOR
    here = f"1 localhost. port={site.server_port} key65400={site.url}/card"
    zone = {
        "_index._agents": (
            "TXT",
            '"agents=old:mcp,ali" "as:a2a,web:mcp" "agents=loop:a2a,forged:a2a,new:a2a,gone:a2a"',
        ),
        "_old._mcp._agents": ("SVCB", "1 a.plain.test. alpn=h2,h3"),
        "alias": ("SVCB", f"0 real.{domain}."),
        "real": ("SVCB", f"{here} key65401={cap_digest(TRANSLATOR)}"),
        "web": ("HTTPS", "1 . alpn=h2"),
        "loop": ("SVCB", f"0 loop.{domain}."),
        "forged": ("SVCB", f"{here} key65401={cap_digest(WEATHER)}"),
        "new": ("SVCB", "1 a.plain.test. alpn=a2a mandatory=key65000 key65000=x"),
    }
    for name, record in zone.items():
        primary.add(f"{name}.{domain}", *record)
    found = await look(domain, server=primary)
    ways = {it.sighting.description.name: it.sighting.description.interfaces[0] for it in found.seen}
    assert ways.keys() == {"old", "Translator", "web"}
    assert (ways["old"].protocol, ways["web"].url) == ("mcp", f"https://web.{domain}")
    [failure] = found.problems
    assert "forged: its description does not have the digest" in failure.text and "loop: the aliases" in failure.text


async def test_a_record_stands_in_for_a_card_that_is_missing(primary, domain, look, site_at):
    site = site_at("localhost")
    primary.add(domain, "SVCB", f"1 localhost. alpn=a2a port={site.server_port} key65400={site.url}/a{CARD} key65401=x")
    found = await look(domain)
    [about], [failure] = [it.sighting for it in found.seen], found.problems
    assert (about.description.interfaces[0].url, about.proofs) == (f"{site.url}/a", {"dnssec"})
    assert "is not there" in failure.text


@pytest.mark.parametrize(
    ("label", "params", "path"),
    [
        ("_entries", "", "/.well-known/ard.json"),
        ("_catalog", "", "/.well-known/ai-catalog.json"),
        ("_catalog", "key65409=/own/place", "/own/place"),
        ("_index", "", "/.well-known/ard.json"),
    ],
)
async def test_pointers_lead_to_catalogues(primary, domain, look, site_at, label, params, path):
    site = site_at("localhost")
    site.pages[path] = {"entries": [{"identifier": "urn:air:a.b:w", "data": WEATHER}]}
    primary.add(f"{label}._agents.{domain}", "SVCB", f"1 localhost. port={site.server_port} {params}")
    assert seen(await look(domain, schemes="ard")) == {"Weather": {"tls", "dnssec"}}


def signed_by(key, data):
    r, s = utils.decode_dss_signature(key.sign(data, ec.ECDSA(hashes.SHA256())))
    return b64(r.to_bytes(32) + s.to_bytes(32))


def spki(key):
    return b64(
        key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    )


@pytest.mark.parametrize(("label", "manifest"), [("_agents", "resolution-manifest"), ("_agent", "agent-desc")])
@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("", {"tls", "digest", "signed-record"}),
        ("a key of its own", {"tls", "digest"}),
        ("unsigned", "neither DNSSEC nor a signature"),
        ("edited", "signature does not verify"),
        ("moved", "SVCB records do not have the digest"),
        ("another card", "description does not have the digest"),
    ],
)
async def test_dn_anr_checks_what_the_draft_asks(primary, look, site_at, label, manifest, fault, outcome):
    site = site_at(name := new_domain("plain"))
    site.pages["/card"], port = TRANSLATOR if fault == "another card" else WEATHER, site.server_port
    key = serialization.load_pem_private_key(Path(site.files["key"]).read_bytes(), None)
    key = ec.generate_private_key(ec.SECP256R1()) if fault == "a key of its own" else key
    primary.add(f"{label}.{name}", "SVCB", f'2 {"b" if fault == "moved" else "a"}.test. alpn=h2 key65480="v2"')
    primary.add(f"{label}.{name}", "SVCB", f'1 {name}. alpn=h2,h3 port={port} key65480="v3" key65481="a2a,anp"')
    canonical = f'1 {name} key1=h2,h3 key3={port} key65480="v3" key65481="a2a,anp"\n2 a.test key1=h2 key65480="v2"'
    digests = [b64(hashlib.sha256(it).digest()) for it in (canonical.encode(), rfc8785.dumps(WEATHER))]
    text = f"v=1;kid=k1;alg=ES256;pk={spki(key)};svcb-digest={digests[0]};"
    text += f"{manifest}={site.url}/card;{manifest}-sha256={digests[1]}"
    text += "" if fault == "unsigned" else f";sig={signed_by(key, text.encode())}"
    primary.add(f"{label}.{name}", "TXT", quoted(text.replace("k1;", "k2;") if fault == "edited" else text))
    found = await look(name, name)
    assert outcome in problem(found) if isinstance(outcome, str) else seen(found) == {"Weather": outcome}


async def test_the_mirrors_are_read_where_dns_has_nothing(domain, look, site_at):
    site, key = site_at(domain), ec.generate_private_key(ec.SECP256R1())
    service = {"priority": 1, "target": "a.plain.test", "port": 443, "agentVersion": "v3", "agentProtocols": ["anp"]}
    mirror = {"agentId": domain, "txt": {"v": "1", "kid": "k", "alg": "ES256", "pk": spki(key)}, "svcb": [service]}
    mirror["sig"] = signed_by(key, rfc8785.dumps(mirror))

    def read(path, page):
        site.pages = {f"/.well-known/{path}": page, "/elsewhere": mirror}
        return look(site.url, domain, fallback=True)

    assert seen(await read("agent-dns.json", mirror)) == {domain: {"tls", "signed-record"}}
    assert "does not verify" in problem(await read("agent-dns.json", mirror | {"svcb": []}))
    assert "another name" in problem(await read("agent-dns.json", mirror | {"agentId": "a.test"}))
    assert "is invalid" in problem(await read("agent-dns.json", mirror | {"svcb": 1}))
    assert seen(await read("agent", {"v": "aid2", "uri": "wss://a.test", "proto": "websocket"})) == {domain: {"tls"}}
    assert "cannot be fetched" in problem(await read("agent", Answer("", 302, [("Location", "/elsewhere")])))


async def test_a_silent_name_server_is_a_failure(domain, look, monkeypatch):
    monkeypatch.setattr(lookup, "TIMEOUT", 0.1)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        server = SimpleNamespace(address=f"127.0.0.1:{silent.getsockname()[1]}")
        assert "did not answer" in problem(await look(domain, server=server))


def test_the_environment_names_the_server_unless_an_option_does(monkeypatch):
    monkeypatch.setenv("SOVA_NAME_SERVER", "127.0.0.1:5300")
    assert [Finding.read(it).server for it in ({}, {"server": "::1"})] == ["127.0.0.1:5300", "::1"]
    monkeypatch.setenv("SOVA_NAME_SERVER", "ns.a.test")
    with pytest.raises(ConfigError, match="expected an IP address"):
        Finding.read({})

"""`sova doctor`, of a config and its surroundings."""

import asyncio
import contextlib
import json
import resource
import socket
import sqlite3
from datetime import timedelta
from pathlib import Path

import pytest
from aiohttp import web
from cryptography import x509

from sova.config import Config
from sova.doctor import certificates
from sova.doctor.risks import risks
from sova.security.logins import fact_of
from sova.store.schema import REVISION
from tests.doctor.servers import serving
from tests.operations.certificates import Authority
from tests.peers import scripted
from tests.peers.collector import Collector
from tests.peers.mcp_servers import STOCK_COMMAND
from tests.peers.mosquitto import Mosquitto, password_of
from tests.peers.oidc import AUDIENCE, ScriptedIssuer
from tests.peers.postgres import Postgres
from tests.peers.processes import ROOT, free_port_pair
from tests.peers.rclone import S3
from tests.peers.website import Answer, Website

KEY = "a-key-that-is-long-enough"
CARD = "/.well-known/agent-card.json"


def nowhere():
    return f"http://127.0.0.1:{free_port_pair()}"


def contents(folder):
    return {it: (it.stat().st_mtime_ns, it.is_file() and it.read_bytes()) for it in (folder, *folder.rglob("*"))}


@pytest.fixture
def agent():
    with Website() as site:
        site.pages[CARD] = {"name": "Echo", "version": "2.1", "url": site.url, "skills": []}
        yield site


async def test_a_sound_config_passes_and_no_folder_is_made(doctor, agent, tmp_path):
    report = await doctor(agents={"echo": agent.url}, callers={"alice": {"key": KEY}})
    assert (report.code, report.amiss) == (0, [])
    report.says("ok", "agents.echo", "'Echo' answers in a2a")
    assert not (tmp_path / "data").exists()


async def test_a_mistake_is_told_with_its_line(doctor):
    Path("sova.yaml").write_text("agents: {}\nretension: 5d\n")
    report = await doctor()
    assert report.code == 1
    report.says("problem", "config", "sova.yaml:2: retension: there is no such setting -> did you mean `retention`?")


async def test_every_mistake_is_told_at_once_and_none_twice(doctor, monkeypatch):
    monkeypatch.setenv("THERE", KEY)
    keys = {"a": "${FIRST}", "b": "${THERE}", "c": "x${SECOND}", "d": "$${LITERAL}"}
    agents = {
        "a": {"url": "${THIRD}"},
        "b": {"url": "nowhere", "concurency": 1},
        "c": {"url": "http://c.test", "protocol": "mcp", "options": {"zzz": 1}},
        "two words": "http://d.test",
    }
    callers = {name: {"key": it} for name, it in keys.items()}
    report = await doctor(callers=callers, agents=agents, retention="long", store="mysql://db")
    assert sorted(it["text"].split(": ")[1] for it in report.at("problem")) == [
        *("agents.a.url", "agents.b.concurency", "agents.b.url", "agents.c.options.zzz", "agents.two words"),
        *("callers.a.key", "callers.c.key", "retention", "store"),
    ]


async def test_a_missing_extra_gives_its_install_command(doctor, monkeypatch):
    monkeypatch.setattr("sova.net.mqtt.settings.find_spec", lambda _: None)
    (await doctor(mqtt="mqtt://127.0.0.1:1")).says("problem", "config", "sova-gateway[mqtt]")


async def test_ports_that_are_taken(doctor):
    port = free_port_pair()
    with socket.create_server(("127.0.0.1", port + 1)), socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        report = await doctor(listen=port, coap=datagrams.getsockname()[1])
    assert report.amiss == ["coap.listen", "grpc"]
    (await doctor(listen=port, grpc=port)).says("problem", "grpc", "`listen` has")


async def test_a_low_file_limit_fails_only_when_strict(doctor, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 1024))
    lenient, strict = await doctor(drain=1), await doctor("--strict")
    assert (lenient.code, strict.code, strict.amiss) == (0, 1, ["open files"])


async def test_a_data_folder_that_is_a_file(doctor, tmp_path):
    (tmp_path / "data").touch()
    assert (await doctor(drain=1)).amiss == ["data folder"]


async def test_the_store_of_a_stopped_node_is_read_and_left_as_it_was(doctor, serve, tmp_path, monkeypatch):
    data = tmp_path / "data"
    async with serve():
        pass

    async def unchanged():
        before, report = contents(data), await doctor(drain=1)
        assert contents(data) == before
        return report

    def set_format(number):
        with contextlib.closing(sqlite3.connect(data / "sova.db")) as store, store:
            store.execute("UPDATE alembic_version SET version_num = ?", [number])

    (await unchanged()).says("ok", "store", f"SQLite, format {REVISION}")
    with monkeypatch.context() as patch:
        patch.setenv("SOVA_SECRET", KEY)
        (await unchanged()).says("problem", "store", "sealed with another secret")
    (data / "secret").unlink()
    (await unchanged()).says("problem", "store", "secret with which it was sealed is missing")
    set_format("0002")
    (await unchanged()).says("note", "store", "the next start upgrades it")
    set_format("9999")
    (await unchanged()).says("problem", "store", "from a newer Sova")
    (data / "sova.db").write_bytes(b"not a database" * 100)
    (await unchanged()).says("problem", "store", "not a database")


async def test_postgresql(doctor, serve, tmp_path):
    with Postgres() as server:
        store = server.new_database()
        (await doctor(store=store)).says("ok", "store", "empty")
        async with serve(store=store, data="other"):
            report = await doctor(store=store)
        report.says("ok", "cluster", "it has 1 node")
        report.says("ok", "store", f"PostgreSQL, format {REVISION}")
    report = await doctor(store=store.replace("sova@", "sova:hunter2-secret@"))
    assert "hunter2" not in json.dumps(report.says("problem", "store", "cannot be opened"))


async def test_beside_a_live_node_it_asks_that_for_the_rest(doctor, serve, agent):
    port = free_port_pair()
    settings = {"listen": port, "public_url": f"http://127.0.0.1:{port}", "agents": {"echo": agent.url}}
    async with serve(**settings) as door, serve(data="other") as other:
        admin = {"Authorization": f"Bearer {door.node.home.admin_key.read_text().strip()}"}
        await door.http.put(f"{door.node.url}/api/agents/added", json={"url": nowhere()}, headers=admin)
        report = await doctor(**settings)
        assert report.amiss == ["agents.added"]
        report.says("ok", "public_url", "leads to this Sova")
        (await doctor(**settings | {"public_url": other.node.url})).says("problem", "public_url", "another Sova")
        (await doctor(**settings | {"public_url": agent.url})).says("problem", "public_url", "does not lead to Sova")
        assert (await door.http.get(f"{door.node.url}/readyz")).status_code == 200


async def test_beside_a_node_that_wants_a_client_certificate(doctor, serve, authority):
    tls, own = authority.issue() | {"client_ca": authority.file}, authority.issue("operator")
    async with serve(tls=tls):
        (await doctor(tls=tls)).says("note", "node", "--cert")
        (await doctor("--cert", own["cert"], "--cert-key", own["key"])).says("ok", "node", "running at https://")


async def test_agents_are_asked_side_by_side_and_for_a_limited_time(doctor):
    class Meeting(scripted.Server):
        """Answers nobody until all have asked."""

        barrier = asyncio.Barrier(20)

        async def _handle(self, request):
            await self.barrier.wait()
            return web.json_response({"name": "Echo"})

    async with serving(Meeting()) as server:
        assert (await doctor(agents={f"a{it}": f"{server.url}/{it}" for it in range(20)})).amiss == []
        (await doctor("--timeout", "300ms", agents={"alone": server.url})).says("problem", "agents.alone", "in time")


async def test_each_agent_and_replica_is_asked(doctor, agent):
    with Website() as locked, Website() as empty:
        locked.otherwise = Answer(status=401)
        agents = {
            "pair": [agent.url, down := nowhere()],
            "pinned": {"url": agent.url, "major_version": 1},
            "locked": locked.url,
            "empty": empty.url,
        }
        report = await doctor(agents=agents)
    report.says("ok", f"agents.pair ({agent.url})", "answers")
    report.says("problem", f"agents.pair ({down})", "connection refused")
    report.says("problem", "agents.pinned", "major version 2")
    report.says("problem", "agents.locked", "`auth`")
    report.says("problem", "agents.empty", "answers in no other protocol")


async def test_a_stored_login_is_neither_used_nor_taken_for_a_missing_one(doctor, serve):
    with Website() as locked:
        locked.otherwise = Answer(status=401)
        async with serve() as door:
            await door.node.store.catalog.set_fact(fact_of([locked.url]), "")
        (await doctor(agents={"a": locked.url})).says("note", "agents.a", "`sova login`")


async def test_programs_and_functions_run_only_when_asked(doctor, tmp_path):
    Path("marks.py").write_text("open('imported', 'w').close()\nprint('noise')\nimport no_such_module\n")
    Path("broken.py").write_text("def (")
    agents = {
        "server": {"command": list(map(str, STOCK_COMMAND)), "cwd": str(ROOT)},
        "touches": {"command": ["touch", "started"]},
        "absent": {"command": "no-such-program"},
        "marks": {"python": "marks.py"},
        "broken": {"python": "broken.py"},
    }
    assert (await doctor(agents=agents)).amiss == ["agents.absent", "agents.broken"]
    assert not list(tmp_path.glob("*ted"))
    report = await doctor("--run", agents=agents)
    report.says("ok", "agents.server", "answers in mcp")
    report.says("problem", "agents.marks", "no_such_module")
    assert sorted(it.name for it in tmp_path.glob("*ted")) == ["imported", "started"]


async def test_certificates_in_files_and_at_agents(doctor, authority, tmp_path):
    own = authority.issue()
    Path(own["key"]).chmod(0o644)
    with Website(tls=authority.server()) as site:
        site.pages[CARD] = {"name": "Echo", "url": site.url, "skills": []}
        agents = {
            "good": {"url": site.url, "tls": {"ca": authority.file}},
            "unknown": {"url": site.url, "tls": {"ca": Authority(tmp_path / "other").file}},
            "misnamed": {"url": site.url.replace("127.0.0.1", "localhost"), "tls": {"ca": authority.file}},
        }
        report = await doctor(tls=own, agents=agents)
    assert report.amiss == ["agents.misnamed", "agents.unknown", "tls.key"]
    report.says("ok", "tls.cert", "valid until")
    report.says("problem", "agents.unknown", "give its authority with `tls.ca`")
    report.says("problem", "agents.misnamed", "use a name that the certificate has")


@pytest.mark.parametrize(("hours", "level"), [(-1, "problem"), (1, "ok"), (35, "ok"), (37, "warning"), (48, "problem")])
def test_a_certificate_is_judged_by_the_share_of_its_life_that_is_left(authority, hours, level):
    [certificate] = x509.load_pem_x509_certificates(authority.pem)
    now = certificate.not_valid_before_utc + timedelta(hours=hours)
    assert certificates.judge([certificate], now=now).level == level


async def test_issuers(doctor):
    async with serving(ScriptedIssuer()) as issuer:
        issuers = {"good": issuer.url, "slash": f"{issuer.url}/", "away": nowhere()}
        report = await doctor(identity={"issuers": {k: {"url": v, "audience": AUDIENCE} for k, v in issuers.items()}})
    report.says("ok", "issuers.good", "1 signing key")
    report.says("problem", "issuers.slash", "exactly that `issuer`")
    assert report.amiss == ["identity.issuers.away", "identity.issuers.slash"]


async def test_peers(doctor, serve, agent):
    callers = {"peer": {"key": KEY, "peer": True}, "member": {"key": f"{KEY}-2"}}
    async with serve(data="peer", callers=callers, agents={"a": {"url": agent.url, "visibility": "federated"}}) as it:
        good = {"url": it.node.url, "key": KEY}
        changes = {"good": {}, "wrong": {"key": "x" * 30}, "member": {"key": f"{KEY}-2"}, "new": {"origin": "a" * 64}}
        report = await doctor(peers={name: good | change for name, change in changes.items()})
    report.says("ok", "peers.good", "shares agents")
    report.says("problem", "peers.wrong", "does not know this node's `key`")
    report.says("problem", "peers.member", "`peer: true`")
    report.says("problem", "peers.new", "set `origin` to")


async def test_a_broker_is_asked_without_taking_the_session_of_the_node(doctor, tmp_path):
    with Mosquitto(tmp_path, users=["sova"]) as broker:
        login = {"url": broker.url, "username": "sova", "password": password_of("sova")}
        (await doctor(mqtt=login)).says("ok", "mqtt", "takes Sova's login")
        absent = await doctor("--timeout", "1s", mqtt=login, agents={"a": f"{broker.url}/org/unit/a"})
        assert absent.amiss == ["agents.a"]
        (await doctor(mqtt=login | {"password": "wrong"})).says("problem", "mqtt", "uthorized")
    log = broker.log.read_text()
    assert "as sova-doctor-" in log
    assert "default/sova/gateway" not in log


async def test_a_bucket(doctor, tmp_path):
    with S3(tmp_path) as store:

        async def asked(**changes):
            return await doctor(files={"s3": store.settings | changes})

        (await asked()).says("ok", "files.s3", "the bucket is there")
        (await asked(secret_key="wrong")).says("problem", "files.s3", "SignatureDoesNotMatch")
        (await asked(url=f"{store.url}/other")).says("problem", "files.s3", "no such bucket")
        assert store.objects() == {}


async def test_a_collector_is_sent_no_span(doctor):
    async with serving(Collector()) as collector:
        (await doctor(tracing=collector.url)).says("ok", "tracing", "takes spans")
        (await doctor(tracing={"url": await collector.over_grpc(), "protocol": "grpc"})).says("ok", "tracing", "takes")
        await collector.grpc.stop(None)
        (await doctor(tracing=f"{collector.url}/wrong")).says("problem", "tracing", "404")
        assert (len(collector.bodies), collector.spans) == (2, [])
    (await doctor(tracing=nowhere())).says("problem", "tracing", "connection refused")


async def test_a_webhook_gets_no_request_and_its_path_is_not_shown(doctor):
    with Website() as hook:
        report = await doctor(notify=f"{hook.url}/T0/secret-path", sources={"s": f"{nowhere()}/secret-path"})
    assert (hook.asked, report.amiss) == ([], ["sources.s.target"])
    report.says("ok", "notify.url", "takes connections")
    assert "secret-path" not in json.dumps(report.findings)


async def test_secrets_in_a_file_that_all_can_read_are_named_and_not_shown(doctor, monkeypatch):
    monkeypatch.setenv("KEY", f"{KEY}-2")
    agents = {"p": {"command": "true", "env": {"API_TOKEN": KEY, "GREETING": "good morning"}}}
    assert (await doctor(agents=agents, callers={"a": {"key": KEY}, "b": {"key": "${KEY}"}})).amiss == []
    Path("sova.yaml").chmod(0o644)
    report = await doctor()
    assert report.says("warning", "config", "secrets")["text"].endswith(": agents.p.env.API_TOKEN, callers.a.key")
    assert KEY not in json.dumps(report.findings)


OUTWARD = {"listen": "0.0.0.0:8700", "public_url": "https://agents.example.com"}
ISSUER = {"identity": {"issuers": {"i": {"url": "https://id.example.com", "audience": "sova"}}}}


@pytest.mark.parametrize(
    ("settings", "subjects"),
    [
        (OUTWARD | ISSUER | {"egress": {"allow": "10.2.0.0/16"}, "agents": {"a": "http://a:9001"}}, []),
        ({"anonymous": True, "agents": {"a": {"url": "http://localhost:1", "auth": {"bearer": KEY}}}}, []),
        ({"listen": "0.0.0.0:8700"}, ["listen"]),
        ({"public_url": "http://agents.example.com"}, ["public_url"]),
        (OUTWARD | {"public_url": "https://localhost"}, ["public_url"]),
        (OUTWARD | {"public_url": "https://example.com/agents/"}, ["public_url"]),
        (OUTWARD | {"anonymous": True, "files": {"anonymous": True}}, ["anonymous", "files.anonymous"]),
        ({"callers": {"a": {"key": "password"}}}, ["callers.a.key"]),
        (ISSUER | {"callers": {"a": {"issuer": "i", "subject": "*", "admin": True}}}, ["callers.a"]),
        ({"egress": {"allow": "0.0.0.0/0"}}, ["egress.allow"]),
        ({"agents": {"a": {"url": "http://a:9001", "auth": {"bearer": KEY}}}}, ["agents.a"]),
        ({"peers": {"p": {"url": "http://p.example.com", "key": KEY}}}, ["peers.p"]),
        ({"identity": {"issuers": {"i": {"url": "http://id.example.com", "audience": "a"}}}}, ["identity.issuers.i"]),
        ({"guards": {"secrets": {"fail": "open"}}}, ["guards.secrets"]),
        ({"sources": {"lan": {"target": "local", "accept": True}}}, ["sources.lan"]),
    ],
)
def test_risky_settings(settings, subjects):
    """No address here is contacted: the function does no I/O."""
    assert [it.subject for it in risks(Config.read(settings))] == subjects
